"""Read a sheet of an Excel or OpenDocument workbook."""

import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from bertsmith.data.limits import MAX_WORKBOOK_CELLS
from bertsmith.data.readers.archives import Members, explain_corruption
from bertsmith.data.readers.grid import open_grid
from bertsmith.data.table import RawRow, TableReader, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.recipe import Data

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')


def is_workbook(members: Members) -> bool:
    return any(name.startswith("xl/workbook.") or name == "content.xml" for name in members)


def check_sheet_size(members: Members, title: str) -> None:
    """calamine allocates a sheet's whole rectangle, however few cells are filled."""
    for name in (x for x in members if x.startswith("xl/worksheets/") or x == "content.xml"):
        with members[name]() as file:
            cells = _ods_cells(file, title) if name == "content.xml" else _xlsx_cells(file)
        if cells > MAX_WORKBOOK_CELLS:
            raise InputError(
                f"A sheet of {title} spans more than {MAX_WORKBOOK_CELLS:,} cells, which is the "
                "limit. Delete the stray cells far from the table, or save it as CSV."
            )


def _xlsx_cells(file: IO[bytes]) -> int:
    rows, columns = 0, set()
    while block := file.read(2**22):
        if cells := _FILLED_CELL.findall(block):
            columns |= {column for column, _ in cells}
            rows = max(rows, *(int(row) for _, row in cells))
    return rows * max((reduce(lambda n, x: 26 * n + x - 64, x, 0) for x in columns), default=0)


def _ods_cells(file: IO[bytes], title: str) -> int:
    """Over all sheets. One element may stand for any number of equal rows or cells."""
    total = area = row = column = width = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal total, area, row, column, width
        own = {name.rpartition(":")[2]: value for name, value in attributes.items()}
        match tag.rpartition(":")[2]:
            case "table":
                total, area, row, width = total + area, 0, 0, 0
            case "table-row":
                row, column = row + int(own.get("number-rows-repeated", 1)), 0
            case "table-cell" | "covered-table-cell":
                column += int(own.get("number-columns-repeated", 1))
                if "value-type" in own or "formula" in own:
                    width = max(width, column)
                    area = row * width

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with explain_corruption(title, expat.ExpatError, ValueError):
        parser.ParseFile(file)
    return total + area


def open_workbook(path: Path, title: str, data: Data) -> TableReader:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
        if data.sheet is not None:
            names = [_find_sheet(book.sheet_names, data.sheet, title)]
        sheets = {x: book.get_sheet_by_name(x).to_python(skip_empty_area=False) for x in names}
    except CalamineError as error:
        raise InputError(
            f"{title} is not a workbook that can be read ({error}). Save it again, without a "
            "password, or as CSV."
        ) from None
    name = _choose_sheet(sheets, title)

    def grid() -> Iterator[RawRow]:
        for number, row in enumerate(sheets[name], start=1):
            yield RawRow(number, list(map(_format_cell, row)))

    return open_grid(title, [f"the sheet {name!r} of a workbook"], grid, "", data)


def _find_sheet(names: list[str], sheet: str | int, title: str) -> str:
    if str(sheet) in names:
        return str(sheet)
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    raise InputError(f"data.sheet: {title} has no sheet {sheet!r}, only {format_list(names)}.")


def _choose_sheet(sheets: dict[str, list[Any]], title: str) -> str:
    """A sheet of notes or a short legend does not compete with the data."""
    tables = {name: rows for name, rows in sheets.items() if _is_table(rows)} or sheets
    sizes = {name: sum(len(str(x)) for row in rows for x in row) for name, rows in tables.items()}
    candidates = [name for name in sizes if 20 * sizes[name] > max(sizes.values())]
    if len(candidates) > 1:
        raise InputError(
            f"In {title}, the data could be on any of the sheets {format_list(candidates)}. "
            "Name one with --set data.sheet=NAME."
        )
    if not candidates:
        raise InputError(f"{title} is empty. It needs rows of text.")
    return candidates[0]


def _is_table(rows: list[Any]) -> bool:
    return sum(sum(cell != "" for cell in row) > 1 for row in rows) > 1


def _format_cell(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return str(int(value)) if whole else cell_text(value).replace("_x000D_", "\r")
