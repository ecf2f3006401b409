"""`bertsmith labels`: find wrong labels, and pick the rows to label next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter

from bertsmith.cli import terminal
from bertsmith.cli.commands import LabelColumn, TextColumn, recipe_from_flags
from bertsmith.cli.flags import Json, Overrides
from bertsmith.errors import format_count

if TYPE_CHECKING:
    from bertsmith.results import LabelCheck, NextLabels, NextRow

_ROWS_SHOWN = 20


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class LabelFlags:
    """How the labelled rows are read and embedded.

    Args:
        model: The encoder whose features are used. By default auto.
        overrides: Any recipe key, such as --set data.header=false. May be repeated.
    """

    model: str | None = None
    text: TextColumn = None
    label: LabelColumn = None
    overrides: Overrides = None
    json: Json = False


def check(
    data: str,
    /,
    *,
    count: int | None = None,
    output: str | None = None,
    flags: LabelFlags = LabelFlags(),
) -> None:
    """Rank the rows whose label is probably wrong, and name classes that are hard to tell apart.

    Args:
        data: A recipe, or a file or address of labelled text.
        count: How many rows to give. By default all for which another class is likelier.
        output: A .csv, .tsv, .jsonl or .parquet file with all rows, the most suspect first.
    """
    from bertsmith import labels

    result = labels.check(recipe_from_flags(data, flags), count=count, output=output)
    share = result.estimated_errors / result.checked
    pairs = (f"{x.classes[0]!r} and {x.classes[1]!r}: {x.rows:,} rows" for x in result.confused)
    fields = {
        "Suspects": not count
        and f"another class is likelier for {format_count(len(result.rows), 'row')}",
        "Wrong labels": f"about {result.estimated_errors:,} of {result.checked:,} ({share:.1%})",
        "Confused": terminal.FIELD_NEWLINE.join(pairs),
        "Encoder": result.model,
        "Sheet": f"{output}. Correct its labels from the top, then train on it."
        if output
        else "add --output FILE.csv to get one that you can correct and train on",
    }
    _show(result, fields, count or _ROWS_SHOWN, flags.json)


def next_rows(
    data: str,
    /,
    *,
    unlabelled: str,
    count: int = 50,
    output: str | None = None,
    flags: LabelFlags = LabelFlags(),
) -> None:
    """Pick the unlabelled rows that are most worth labelling, with no near-duplicates.

    Args:
        data: A recipe, or a file or address of the text that is labelled so far.
        unlabelled: A data file, or a .txt file with one text a line.
        count: How many rows to pick.
        output: A .csv, .tsv, .jsonl or .parquet file for them, with an empty label column.
    """
    from bertsmith import labels

    recipe = recipe_from_flags(data, flags)
    result = labels.next(recipe, unlabelled=unlabelled, count=count, output=output)
    fields = {
        "Picked": f"{len(result.rows):,} of {result.candidates:,} new texts",
        "Encoder": result.model,
        "Sheet": f"{output}. Fill in its labels, then add it with --train."
        if output
        else "add --output FILE.csv to get one that you can fill in and train on",
    }
    _show(result, fields, count, flags.json)


def _show(
    result: "LabelCheck | NextLabels", fields: Mapping[str, object], rows: int, as_json: bool
) -> None:
    for warning in result.warnings:
        terminal.err(f"Warning: {warning}")
    if as_json:
        terminal.out(result.model_dump_json(indent=2, ensure_ascii=True))
        return
    terminal.out("\n".join([*_format_rows(result.rows[:rows]), terminal.format_fields(fields)]))


def _format_rows(rows: Sequence["NextRow"]) -> list[str]:
    lines = []
    for row in rows:
        label = getattr(row, "label", row.suggested)
        given = f"{label!r} -> " if label != row.suggested else ""
        source = f" of {row.source}" if row.source else ""
        lines.append(f"row {row.row}{source}: {given}{row.suggested!r} ({row.score:.2f})")
        lines.append(f"    {' '.join(row.text.split())[:160]}")
    return [*lines, ""] if lines else []
