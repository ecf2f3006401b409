"""The examples of one split's files, and the schema that is fitted on the training split."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from bertsmith.data import labels
from bertsmith.data.columns import Columns
from bertsmith.data.limits import MAX_LABELS
from bertsmith.data.source_columns import SourceColumns
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import (
    Example,
    count_classes,
    duplicate_key,
    example_classes,
    input_key,
    rename_classes,
    row_name,
)
from bertsmith.results import Findings, SplitResult

# What a table's row becomes: an example, or the reason to drop it.
Parsed = Example | UnusableRowError

EMPTY_TEXT = UnusableRowError("an empty text")
_IMBALANCE_RATIO = 50


class Schema(BaseModel):
    """What the training file, or a trained model, fixes for the other splits."""

    objective: str
    columns: Columns | None = None
    classes: list[str] = []
    unanswerable: bool = False
    pairs: bool | None = None
    scale: tuple[float, float] | None = None


@dataclass
class Split:
    examples: list[Example] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: int = 0
    # Of the whole file, before it is split or sampled.
    findings: Findings | None = None
    also_in_train: int | None = None
    # One for each file.
    sources: list[SourceColumns] = field(default_factory=list)

    @property
    def counts(self) -> SplitResult:
        rows = len(self.examples)
        return SplitResult(rows=rows, dropped=self.dropped, also_in_train=self.also_in_train)

    @property
    def slice_error(self) -> str | None:
        return next(filter(None, (source.slice_error for source in self.sources)), None)

    def row_name(self, example: Example) -> str:
        """What follows "row" in a message."""
        return row_name(example, [source.title for source in self.sources])

    def check_leakage(self, train: Iterable[Example]) -> None:
        seen, groups = set(), set()
        for example in train:
            seen.add(hash(duplicate_key(example)))
            groups.add(example.get("group"))
        if shared := [x["group"] for x in self.examples if x.get("group") and x["group"] in groups]:
            total = len({example["group"] for example in self.examples} - {""})
            self.warnings.append(
                f"{len(set(shared)):,} of {total:,} groups in data.group, with {len(shared):,} "
                "rows, also occur in train, which inflates the scores."
            )
        self.also_in_train = sum(hash(duplicate_key(example)) in seen for example in self.examples)
        if self.also_in_train:
            self.warnings.append(
                f"{self.also_in_train:,} of {len(self.examples):,} rows also occur in train, which "
                "inflates the scores."
            )


@dataclass(kw_only=True)
class Dataset(Split):
    """A split that was read from files of its own."""

    objective: str
    title: str
    columns: Columns
    # How the first file was read, in one line.
    read_as: str
    # The order of classes, when the file itself declares one.
    declared_classes: list[str] = field(default_factory=list)

    @property
    def label_column(self) -> str:
        """For messages."""
        return f"{self.columns.label!r} of {self.title}"

    def fit_classes(self) -> list[str]:
        """The classes in the order of their ids. Refuses a column that holds no classes."""
        self._rename(*labels.merge_spellings(count_classes(self.examples)))
        counts, where = count_classes(self.examples), self.label_column
        if not counts:
            raise InputError(f"No row has a label in {where}. Name another column with --label.")
        if len(counts) > 10 and sum(count == 1 for count in counts.values()) * 2 > counts.total():
            raise InputError(
                f"Most labels in {where} occur only once ({format_list(counts, 3)}), so they are "
                "not classes. Name the right column with --label, or pass --objective regression."
            )
        if len(counts) > MAX_LABELS:
            raise InputError(
                f"There are {len(counts):,} labels in {where}, and the limit is {MAX_LABELS:,}. "
                "Merge the rare ones, or name another column with --label."
            )
        declared = list(dict.fromkeys(name for name in self.declared_classes if name in counts))
        return declared if len(declared) == len(counts) else labels.sort_classes(counts)

    def match_classes(self, classes: Sequence[str]) -> None:
        """Spell the labels as a model's classes are spelled."""
        self._rename(*labels.merge_spellings(count_classes(self.examples)))
        self._rename(*labels.match_to_model(count_classes(self.examples), classes, self.title))

    def inspect(self) -> None:
        """Set `findings`, and warn of duplicates, conflicts, lookalike labels and imbalance."""
        first: dict[int, Example] = {}
        duplicates, conflicts = 0, []
        for example in self.examples:
            if (earlier := first.setdefault(hash(input_key(example)), example)) is example:
                continue
            duplicates += 1
            # Only classes conflict: two scores or two answers may differ, and both be right.
            if sorted(example_classes(earlier)) != sorted(example_classes(example)):
                conflicts.append(f"{self.row_name(earlier)} and {self.row_name(example)}")
        if duplicates:
            rows = f"{duplicates:,} duplicate row{'s' * (duplicates > 1)}"
            self.warnings.append(f"{rows} (ignoring case and whitespace).")
        if conflicts:
            self.warnings.append(
                f"duplicate texts with conflicting labels: {len(conflicts):,} (rows "
                f"{'; '.join(conflicts[:3])}{'; …' * (len(conflicts) > 3)})."
            )
        counts = count_classes(self.examples)
        if lookalikes := "; ".join(map(format_list, labels.find_lookalikes(counts)[:5])):
            self.warnings.append(
                f"labels that look alike are kept apart: {lookalikes}. If they mean the same, "
                "spell them the same."
            )
        if nulls := [name for name in counts if name.casefold() in ("null", "nan")]:
            self.warnings.append(
                f"{format_list(nulls)} is read as a class. If it means no label, leave those "
                "cells empty."
            )
        self._warn_of_unshared_labels()
        largest = max(counts.values(), default=0)
        if rare := [name for name, count in counts.items() if _IMBALANCE_RATIO * count < largest]:
            self.warnings.append(
                f"the commonest label has over {_IMBALANCE_RATIO} times the rows of "
                f"{format_list(rare, 5)}."
                + " If those matter, set metric to macro_f1, or train.class_weights to balanced."
                * get_objective(self.objective).classifies_texts
            )
        self.findings = Findings(
            read_as=self.read_as,
            labels=dict(counts.most_common()),
            repeats=duplicates,
            conflicts=len(conflicts),
        )

    def _warn_of_unshared_labels(self) -> None:
        """As when one source has names and another ids. A file for each class is no such case."""
        if len(self.sources) < 2:
            return
        classes: list[set[str]] = [set() for _ in self.sources]
        for example in self.examples:
            classes[example["file"] - 1].update(example_classes(example))
        sources_of = Counter(name for names in classes for name in names)
        for source, names in reversed(list(zip(self.sources, classes, strict=True))):
            if 1 < len(names) < len(sources_of) and all(sources_of[x] == 1 for x in names):
                self.warnings.append(
                    f"{source.title} shares no label with the other sources, so its "
                    f"{format_list(sorted(names), 3)} are classes of their own. If they stand for "
                    "the same classes, spell them the same, or name ids in data.label_names."
                )
                return

    def _rename(self, names: Mapping[str, str], warnings: Sequence[str]) -> None:
        for example in self.examples:
            rename_classes(example, names)
        self.warnings += warnings


def join_texts(table: Table, columns: Sequence[str]) -> Iterator[str]:
    rows = zip(*(table.columns[name] for name in columns), strict=True)
    return ("\n".join(filter(None, map(cell_text, cells))) for cells in rows)
