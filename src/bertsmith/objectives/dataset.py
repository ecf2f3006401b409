"""The examples of one split's files, and the schema that is fitted on the training split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from bertsmith.data import labels
from bertsmith.data.columns import Columns
from bertsmith.data.limits import MAX_LABELS
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.objectives.examples import Example, count_classes, rename_classes

# What a table's row becomes: an example, or the reason to drop it.
Parsed = Example | UnusableRowError

EMPTY_TEXT = UnusableRowError("an empty text")


class Schema(BaseModel):
    """What the training file, or a trained model, fixes for the other splits."""

    objective: str
    columns: Columns | None = None
    classes: list[str] = []
    unanswerable: bool = False
    pairs: bool | None = None
    scale: tuple[float, float] | None = None


@dataclass
class Dataset:
    objective: str
    title: str
    columns: Columns
    # How the first file was read, in one line.
    read_as: str
    examples: list[Example] = field(default_factory=list)
    dropped: int = 0
    # The order of classes, when the file itself declares one.
    declared_classes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
                f"Most labels in {where} occur only once ({format_list(counts, 3)}), so they are not "
                "classes. Name the right column with --label, or pass --objective regression."
            )
        if len(counts) > MAX_LABELS:
            raise InputError(
                f"There are {len(counts):,} labels in {where}, and the limit is {MAX_LABELS:,}. Merge "
                "the rare ones, or name another column with --label."
            )
        declared = list(dict.fromkeys(name for name in self.declared_classes if name in counts))
        return declared if len(declared) == len(counts) else labels.sort_classes(counts)

    def match_classes(self, classes: Sequence[str]) -> None:
        """Spell the labels as a model's classes are spelled."""
        self._rename(*labels.merge_spellings(count_classes(self.examples)))
        self._rename(*labels.match_to_model(count_classes(self.examples), classes, self.title))

    def _rename(self, names: Mapping[str, str], warnings: Sequence[str]) -> None:
        for example in self.examples:
            rename_classes(example, names)
        self.warnings += warnings


def join_texts(table: Table, columns: Sequence[str]) -> Iterator[str]:
    rows = zip(*(table.columns[name] for name in columns), strict=True)
    return ("\n".join(filter(None, map(cell_text, cells))) for cells in rows)
