"""Read a folder of text files: one text a file, with its class as its folder's name."""

import posixpath
from collections.abc import Iterator

from bertsmith.data.limits import FIELD_CHARACTERS
from bertsmith.data.readers.archives import Members
from bertsmith.data.readers.text import decoded_together
from bertsmith.data.table import Row, Source
from bertsmith.errors import InputError, listed

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".gz", ".conll", ".arrow")
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}
_SPLITS = {"train", "test", "dev", "val", "valid", "validation"}


def open_folder(members: Members, title: str, encoding: str | None) -> Source:
    if not members:
        raise InputError(f"{title} holds no files. Name a file, or a folder of text files.")
    if tables := [name for name in members if name.lower().endswith(_TABLES)]:
        if 2 * len(tables) >= len(members):
            raise InputError(
                f"{title} holds {listed(tables, 3)}. Name one of these files, or several with a "
                "glob such as 'FOLDER/*.csv'."
            )
        members = {name: each for name, each in members.items() if name not in tables}
    root = posixpath.commonpath([posixpath.dirname(name).lstrip("/") for name in members])
    paths = {name: name.lstrip("/")[len(root) :].lstrip("/").split("/") for name in members}
    classes = {parts[0] for parts in paths.values() if len(parts) > 1}
    if splits := sorted(classes & _SPLITS):
        raise InputError(f"{title} holds the splits {listed(splits)}. Name one of those folders.")
    # Beside the classes' folders lie files such as a README.
    kept = classes - _UNLABELLED
    names = [name for name, parts in paths.items() if parts[0] in kept or not kept]
    warnings = []
    if len(names) < len(members):
        others = listed(sorted(set(members) - set(names)), 3)
        warnings.append(f"files in no class's folder are left out: {others}.")

    def contents() -> Iterator[bytes]:
        for name in names:
            with members[name]() as file:
                yield file.read(FIELD_CHARACTERS + 1)

    def rows() -> Iterator[Row]:
        texts = decoded_together(contents, title, encoding, warnings)
        for number, (name, text) in enumerate(zip(names, texts, strict=True), start=1):
            if text is None:
                yield Row(number, (), f"{name}: it is not text, or is too long. Remove it.")
            else:
                yield Row(number, [name.removeprefix(root).lstrip("/"), text, paths[name][0]])

    columns = ["file", "text", "label"] if kept else ["file", "text"]
    return Source(title, ["a folder of text files"], columns, rows, warnings=warnings)
