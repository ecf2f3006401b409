"""Read a folder of text files: one text a file, with its class as its folder's name."""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from bertsmith.data.column_names import LABEL_NAMES, normalize
from bertsmith.data.limits import MAX_FIELD_CHARS
from bertsmith.data.readers.archives import Members
from bertsmith.data.readers.text import choose_encoding
from bertsmith.data.table import KNOWN_SHAPES, RawRow, TableReader, unknown_shape_error
from bertsmith.errors import InputError, format_list

_TABLE_FILE = re.compile(r"(?i)\.([ct]sv|jsonl?|parquet|xlsx|gz|conll|arrow)\Z")
_UNLABELLED_FOLDERS = {"unsup", "unlabeled", "unlabelled"}
_SPLIT_FOLDERS = {"train", "test", "dev", "val", "valid", "validation"}


def open_folder(members: Members, title: str, encoding: str | None) -> TableReader:
    if not members:
        raise InputError(f"{title} holds no files. Name a file, or a folder of text files.")
    warnings = []
    if tables := [name for name in members if _TABLE_FILE.search(name)]:
        if 2 * len(tables) >= len(members):
            raise InputError(
                f"{title} holds {format_list(tables, 3)}. Name one of these files, or several "
                f"with a glob such as 'FOLDER/*.csv'. {KNOWN_SHAPES}"
            )
        members = {name: opener for name, opener in members.items() if not _TABLE_FILE.search(name)}
        warnings.append(f"files that hold tables are left out: {format_list(tables, 3)}.")
    _refuse_companions(members, title)
    root = posixpath.commonpath([posixpath.dirname(name).lstrip("/") for name in members])
    paths = {name: name.lstrip("/")[len(root) :].lstrip("/").split("/") for name in members}
    classes = {parts[0] for parts in paths.values() if len(parts) > 1}
    if splits := format_list(sorted(classes & _SPLIT_FOLDERS)):
        raise InputError(f"{title} holds the splits {splits}. Name one of those folders.")
    # Files beside the class folders, such as a README, are left out.
    classes -= _UNLABELLED_FOLDERS
    names = [name for name, parts in paths.items() if parts[0] in classes or not classes]
    if len(names) < len(members):
        others = format_list(sorted(set(members) - set(names)), 3)
        warnings.append(f"files in no class's folder are left out: {others}.")

    if classes and any(len(paths[name]) > 2 for name in names):
        warnings.append("a file's class is its top folder, and not the folders within that.")
    guessed: set[str] = set()

    def read_text(name: str) -> str | None:
        with members[name]() as file:
            content = file.read(MAX_FIELD_CHARS + 1)
        chosen, warning = choose_encoding(io.BytesIO(content), f"{name} in {title}", encoding)
        if warning and chosen not in guessed:  # one warning for each encoding, not for each file
            guessed.add(chosen)
            warnings.append(f"{name}: {warning}")
        try:
            text = content.decode(chosen).removeprefix("\ufeff")
        except UnicodeError:
            return None
        return None if "\0" in text or len(content) > MAX_FIELD_CHARS else text

    def rows() -> Iterator[RawRow]:
        for number, name in enumerate(names, start=1):
            if (text := read_text(name)) is None:
                hint = "Remove it, or check data.encoding."
                yield RawRow(number, (), f"{name}: it is not text, or is too long. {hint}")
            else:
                yield RawRow(number, [name.removeprefix(root).lstrip("/"), text, paths[name][0]])

    columns = ["file", "text", "label"] if classes else ["file", "text"]
    return TableReader(title, ["a folder of text files"], columns, rows, warnings=warnings)


def _refuse_companions(members: Members, title: str) -> None:
    """Files that differ only in their extension, such as brat's, annotate one another."""
    split = {name: posixpath.splitext(name) for name in members}
    stems = Counter(stem for stem, suffix in split.values() if suffix[1:2].isalpha())
    companions = [name for name, (stem, _) in split.items() if stems[stem] > 1]
    # Or a file of labels lies beside a file of texts, line by line.
    labels = [x for x, (stem, _) in split.items() if normalize(stem.split("/")[-1]) in LABEL_NAMES]
    companions += labels if len(members) <= 4 * len(labels) else []
    if 5 * len(companions) > len(members):
        seen = f"its files belong together, such as {format_list(companions[:2])}"
        raise unknown_shape_error(title, seen)
