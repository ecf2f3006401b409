"""From files to checked splits: the training file, and the files that a model is scored on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bertsmith.data.splits import split_by_hash, split_by_time, stratified_sample
from bertsmith.errors import format_list
from bertsmith.objectives import get_objective
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import (
    Example,
    count_classes,
    duplicate_key,
    group_keys,
    input_key,
    strata_of,
)
from bertsmith.recipe import Data
from bertsmith.results import Findings, SplitResult
from bertsmith.steps.dataset import read_examples
from bertsmith.steps.findings import inspect_dataset


@dataclass
class Split:
    examples: list[Example]
    dropped: int
    warnings: list[str]
    # Of the whole file, before it is split or sampled.
    findings: Findings | None = None
    also_in_train: int | None = None

    @property
    def counts(self) -> SplitResult:
        rows = len(self.examples)
        return SplitResult(rows=rows, dropped=self.dropped, also_in_train=self.also_in_train)

    def check_leakage(self, train: Iterable[Example]) -> None:
        seen = {hash(duplicate_key(example)) for example in train}
        self.also_in_train = sum(hash(duplicate_key(example)) in seen for example in self.examples)
        if self.also_in_train:
            self.warnings.append(
                f"{self.also_in_train:,} of {len(self.examples):,} rows also occur in train, which "
                "inflates the scores."
            )


def read_training_file(
    files: Mapping[str, Path], data: Data, objective_name: str | None
) -> tuple[Schema, Split]:
    dataset = read_examples(files, data, objective_name, for_training=True)
    objective = get_objective(dataset.objective)
    schema = Schema(
        objective=objective.name,
        columns=dataset.columns,
        classes=objective.fit_classes(dataset, data),
        pairs=None if objective.takes_question else dataset.columns.text_pair is not None,
    )
    findings = inspect_dataset(dataset)
    return schema, Split(dataset.examples, dataset.dropped, dataset.warnings, findings)


def training_splits(
    files: Mapping[str, Path], data: Data, objective_name: str | None
) -> tuple[Schema, dict[str, Split]]:
    """The train split, and the validation split when the recipe names no file for it."""
    schema, train = read_training_file(files, data, objective_name)
    splits = {"train": train}
    if data.validation is None:
        train.examples, held_out = hold_out_validation(train.examples)
        held_out = sample_examples(held_out, data.max_eval_rows)
        splits["validation"] = Split(held_out, 0, _absent_class_warnings(held_out, schema.classes))
        if unseen := sorted(set(schema.classes) - count_classes(train.examples).keys()):
            train.warnings.append(
                f"only validation has rows of {format_list(unseen)}, so none is learned."
            )
    train.examples = sample_examples(train.examples, data.max_train_rows)
    get_objective(schema.objective).fit_schema(schema, train.examples)
    return schema, splits


def scoring_split(files: Mapping[str, Path], data: Data, schema: Schema) -> Split:
    dataset = read_examples(files, data, schema.objective, schema.columns, pairs=schema.pairs)
    if get_objective(schema.objective).has_classes:
        dataset.match_classes(schema.classes)
    findings = inspect_dataset(dataset)
    examples = sample_examples(dataset.examples, data.max_eval_rows)
    warnings = dataset.warnings + _absent_class_warnings(examples, schema.classes)
    return Split(examples, dataset.dropped, warnings, findings)


def hold_out_validation(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """(train, validation): by date if the examples have one, else stratified by class."""
    if "time" in examples[0]:
        return split_by_time(examples, group_keys(examples), (x["time"] for x in examples))
    return split_by_hash(examples, group_keys(examples), strata_of(examples))


def sample_examples(examples: list[Example], max_rows: int | None) -> list[Example]:
    if max_rows is None or len(examples) <= max_rows:
        return examples
    return stratified_sample(examples, map(input_key, examples), strata_of(examples), max_rows)


def _absent_class_warnings(examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    present = count_classes(examples)
    absent = [name for name in classes if name not in present]
    return (
        [f"no row has the class {format_list(absent)}, so scores leave it out."] if absent else []
    )
