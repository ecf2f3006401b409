"""From files to checked splits: the training file, and the files that a model is scored on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from bertsmith.data import labels
from bertsmith.data.columns import Columns
from bertsmith.data.examples import Example, Reading, read_examples
from bertsmith.data.findings import findings_of
from bertsmith.data.limits import LABELS
from bertsmith.data.splits import content_of, cut_newest, cut_validation, sample
from bertsmith.errors import InputError, listed
from bertsmith.recipe import Data
from bertsmith.results import Findings

_WITH_CLASSES = ("classification", "multi_label", "ner")


class Schema(BaseModel):
    """What the training file, or a finished model, settles for the other splits."""

    objective: str
    columns: Columns | None = None
    classes: list[str] = []
    unanswerable: bool = False
    pairs: bool | None = None
    scale: tuple[float, float] | None = None


@dataclass
class Split:
    examples: list[Example]
    dropped: int
    warnings: list[str]
    # Of the whole file, before any cut or sample.
    findings: Findings | None = None


def read_training(
    files: Mapping[str, Path], data: Data, objective: str | None
) -> tuple[Schema, Split]:
    """The whole file."""
    reading = read_examples(files, data, objective, for_training=True)
    columns, kind = reading.columns, reading.objective
    schema = Schema(objective=kind, columns=columns)
    schema.pairs = None if kind == "qa" else columns.text_pair is not None
    if kind in _WITH_CLASSES:
        schema.classes = _classes(reading, data)
    if kind == "regression" and len({example["value"] for example in reading.examples}) == 1:
        raise InputError(
            f"Every score in {columns.label!r} of {reading.title} is the same. Name another column "
            "with --label."
        )
    findings = findings_of(reading)
    return schema, Split(reading.examples, reading.dropped, reading.warnings, findings)


def training_splits(
    files: Mapping[str, Path], data: Data, objective: str | None
) -> tuple[Schema, dict[str, Split]]:
    """The train split, and the validation split when the recipe names no file for it."""
    schema, train = read_training(files, data, objective)
    splits = {"train": train}
    if data.validation is None:
        cut = cut_validation if data.time is None else cut_newest
        train.examples, held = cut(train.examples)
        held = sample(held, data.max_eval_rows)
        splits["validation"] = Split(held, 0, _absent_classes(held, schema.classes))
        if unseen := sorted(set(schema.classes) - labels.counted(train.examples).keys()):
            train.warnings.append(
                f"only validation has rows of {listed(unseen)}, so none is learned."
            )
    train.examples = sample(train.examples, data.max_train_rows)
    schema.unanswerable = any(example.get("answers") == [] for example in train.examples)
    if schema.objective == "regression":
        mean = fmean(example["value"] for example in train.examples)
        spread = fmean((example["value"] - mean) ** 2 for example in train.examples) ** 0.5
        schema.scale = mean, spread or 1.0
    return schema, splits


def scoring_split(files: Mapping[str, Path], data: Data, schema: Schema) -> Split:
    reading = read_examples(files, data, schema.objective, schema.columns, pairs=schema.pairs)
    if schema.objective in _WITH_CLASSES:
        _rename(reading, *labels.merge_spellings(labels.counted(reading.examples)))
        present = labels.counted(reading.examples)
        _rename(reading, *labels.match_to_model(present, schema.classes, reading.title))
    findings, examples = findings_of(reading), sample(reading.examples, data.max_eval_rows)
    warnings = reading.warnings + _absent_classes(examples, schema.classes)
    return Split(examples, reading.dropped, warnings, findings)


def count_shared(split: Split, train: Collection[int]) -> int:
    """Also warns of them. `train` holds the hashes of the training rows' contents."""
    shared = sum(hash(content_of(example)) in train for example in split.examples)
    if shared:
        split.warnings.append(
            f"{shared:,} of {len(split.examples):,} rows also occur in train, which flatters the "
            "scores."
        )
    return shared


def _rename(reading: Reading, names: Mapping[str, str], warnings: Sequence[str]) -> None:
    for example in reading.examples:
        labels.rename(example, names)
    reading.warnings += warnings


def _classes(reading: Reading, data: Data) -> list[str]:
    _rename(reading, *labels.merge_spellings(labels.counted(reading.examples)))
    counts, single = labels.counted(reading.examples), reading.objective == "classification"
    where = f"{reading.columns.label!r} of {reading.title}"
    if not counts:
        raise InputError(f"No row has a label in {where}. Name another column with --label.")
    if len(counts) == 1 and single:
        raise InputError(
            f"Every label in {where} is {listed(counts)}, and a classifier needs two classes. "
            "Add rows of another class, or name another column with --label."
        )
    if len(counts) > 10 and sum(count == 1 for count in counts.values()) * 2 > counts.total():
        raise InputError(
            f"Most labels in {where} occur only once ({listed(counts, 3)}), so they are not "
            "classes. Name the right column with --label, or pass --objective regression."
        )
    if len(counts) > LABELS:
        raise InputError(
            f"There are {len(counts):,} labels in {where}, and the limit is {LABELS:,}. Merge the "
            "rare ones, or name another column with --label."
        )
    if single and data.max_train_rows and data.max_train_rows < len(counts):
        raise InputError(
            f"data.max_train_rows is {data.max_train_rows}, fewer than the {len(counts)} classes. "
            "Raise it."
        )
    declared = list(dict.fromkeys(name for name in reading.declared_classes if name in counts))
    return declared if len(declared) == len(counts) else labels.ordered(counts)


def _absent_classes(examples: Sequence[Example], classes: Sequence[str]) -> list[str]:
    present = labels.counted(examples)
    absent = [name for name in classes if name not in present]
    return [f"no row has the class {listed(absent)}, so scores leave it out."] if absent else []
