"""From files to checked splits: the training file, and the files that a model is scored on."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data import labels
from bertsmith.data.columns import Columns
from bertsmith.data.examples import Example, Reading, read_examples, rename_labels
from bertsmith.data.splits import content_of, cut_validation, sample
from bertsmith.errors import InputError, listed
from bertsmith.recipe import Data


class Schema(BaseModel):
    """What the training file settles for the other splits."""

    objective: str
    columns: Columns | None = None
    classes: list[str] = []
    unanswerable: bool = False


@dataclass
class Split:
    examples: list[Example]
    dropped: int
    warnings: list[str]


def training_splits(
    files: Mapping[str, Path], data: Data, objective: str | None
) -> tuple[Schema, dict[str, Split]]:
    """The train split, and the validation split when the recipe names no file for it."""
    reading = read_examples(files, data, objective, for_training=True)
    classes = _classes(reading, data) if reading.columns else []
    train, held = reading.examples, None
    if data.validation is None:
        train, held = cut_validation(train)
    splits = {"train": Split(sample(train, data.max_train_rows), reading.dropped, reading.warnings)}
    if held is not None:
        held = sample(held, data.max_eval_rows)
        splits["validation"] = Split(held, 0, _absent_classes(held, classes))
    schema = Schema(objective=reading.objective, columns=reading.columns, classes=classes)
    schema.unanswerable = any(example.get("answers") == [] for example in splits["train"].examples)
    return schema, splits


def scoring_split(files: Mapping[str, Path], data: Data, schema: Schema) -> Split:
    reading = read_examples(files, data, schema.objective, schema.columns)
    if reading.columns:
        rename_labels(reading, *labels.merge_spellings(_labels(reading)))
        rename_labels(
            reading, *labels.match_to_model(_labels(reading), schema.classes, reading.title)
        )
    examples = sample(reading.examples, data.max_eval_rows)
    warnings = reading.warnings + _absent_classes(examples, schema.classes)
    return Split(examples, reading.dropped, warnings)


def count_shared(examples: Sequence[Example], contents: Collection[str]) -> int:
    return sum(content_of(example) in contents for example in examples)


def _labels(reading: Reading) -> list[str]:
    return [example["label"] for example in reading.examples]


def _classes(reading: Reading, data: Data) -> list[str]:
    assert reading.columns is not None
    rename_labels(reading, *labels.merge_spellings(_labels(reading)))
    counts = Counter(_labels(reading))
    where = f"{reading.columns.label!r} of {reading.title}"
    if len(counts) == 1:
        raise InputError(
            f"Every label in {where} is {listed(counts)}, and a classifier needs two classes. "
            "Add rows of another class, or name another column with --label."
        )
    if len(counts) > 10 and sum(count == 1 for count in counts.values()) * 2 > counts.total():
        raise InputError(
            f"Most labels in {where} occur only once ({listed(counts, 3)}), so they are not "
            "classes. Name the right column with --label."
        )
    if data.max_train_rows and data.max_train_rows < len(counts):
        raise InputError(
            f"data.max_train_rows is {data.max_train_rows}, fewer than the {len(counts)} classes. "
            "Raise it."
        )
    declared = list(dict.fromkeys(name for name in reading.declared_classes if name in counts))
    return declared if len(declared) == len(counts) else labels.ordered(counts)


def _absent_classes(examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    present = {example.get("label") for example in examples}
    absent = [name for name in classes if name not in present]
    return [f"no row has the class {listed(absent)}, so scores leave it out."] if absent else []
