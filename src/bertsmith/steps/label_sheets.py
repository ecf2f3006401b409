"""The spreadsheets of `labels check` and `labels next`, which can be corrected and trained on."""

import codecs
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertsmith.data.column_names import sheet_columns
from bertsmith.data.writers import open_writer, output_format
from bertsmith.errors import InputError
from bertsmith.objectives.dataset import Schema
from bertsmith.results import NextRow
from bertsmith.sources.own_outputs import canonical_path
from bertsmith.store import Store
from bertsmith.store.folder import Folder

_NOTE_KIND = "sheets"


class Sheet:
    """Checks its place before any work is done."""

    def __init__(self, store: Store, output: str) -> None:
        self.store, self.output, self.format = store, output, output_format(output)
        parent, self.name = os.path.split(output)
        self.folder = Folder(parent or ".")
        if os.path.isdir(output):
            raise InputError(f"--output: {output} is a folder. Name a file.")
        self.folder.check_writable("the folder", "Name another file with --output.")
        self._refuse_to_overwrite()

    def write(
        self, rows: Sequence[NextRow], others: Iterable[Mapping[str, Any]], schema: Schema
    ) -> None:
        """The text and the label have the data's own column names, which its recipe may use."""
        assert schema.columns
        text = _own_name(schema.columns.text, "text")
        label = _own_name(schema.columns.label, "label")
        types: dict[str, Any] = (
            {"row": int, "source": str} if rows and rows[0].source else {"row": int}
        )
        types |= {"text": str, "label": str, "suggested": str, "score": float}
        names = {x: f"{x}_" if x in (text, label) else x for x in types} | {
            "text": text,
            "label": label,
        }
        types, records = {names[key]: kind for key, kind in types.items()}, []
        for row, cells in zip(rows, others, strict=True):
            ours = {name: getattr(row, key, None) for key, name in names.items()}
            # Those of an earlier sheet are replaced.
            is_sheet = sheet_columns(cells)
            theirs = {
                f"input_{k}" if k in ours else k: x
                for k, x in cells.items()
                if not (is_sheet and k in ours)
            }
            types |= {name: str for name in theirs if name not in types}
            records.append(ours | {names["score"]: round(row.score, 4)} | theirs)
        is_text = self.format in ("csv", "tsv")
        with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            with open_writer(path := Path(scratch, "sheet"), self.format, types) as write:
                write(records)
            self._refuse_to_overwrite()
            # Without a byte order mark, Excel takes UTF-8 for the local code page.
            self.folder.write(self.name, codecs.BOM_UTF8 * is_text + path.read_bytes())
        self.store.put_record(_NOTE_KIND, canonical_path(self.output), {"sha256": self._digest()})

    def _digest(self) -> str | None:
        file = self.folder.hash_file(self.name)
        return file.sha256 if file else None

    def _refuse_to_overwrite(self) -> None:
        written = self.store.get_record(_NOTE_KIND, canonical_path(self.output)).get("sha256")
        if self._digest() not in (None, written):
            raise InputError(
                f"--output: {self.output} exists, and may hold someone's labels. Name another "
                "file, or delete that one."
            )


def _own_name(columns: str | list[str] | None, default: str) -> str:
    """Not where several columns were joined, or the file has no header."""
    names = [columns] if isinstance(columns, str) else columns or []
    return names[0] if len(names) == 1 and not names[0].isdecimal() else default
