"""Pick a split's files from a data set on the hub."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from bertsmith.errors import InputError, listed
from bertsmith.sources.base import SPECIAL_REVISION, SourceFile, hub_files

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval"},
}
_FORMATS = (".parquet", ".jsonl", ".csv", ".tsv", ".json")


def hub_data_files(source: str, split: str) -> list[SourceFile]:
    """`source` is hf://datasets/OWNER/NAME[@REVISION][/FOLDER, FILE or GLOB]."""
    path = SPECIAL_REVISION.sub(lambda found: found[0].replace("/", "%2F"), source, count=1)
    parts = path.removeprefix("hf://").rstrip("/").split("/", 3)
    if len(parts) < 3 or parts[0] != "datasets":
        raise InputError(f"{source} is not a hub data set. Write hf://datasets/OWNER/NAME.")
    files = hub_files(f"{parts[1]}/{parts[2]}", "dataset")
    inner = parts[3] if len(parts) == 4 else ""
    if named := [file for file in files if fnmatchcase(file.name, inner)]:
        return named

    folder = f"{inner}/" if inner else ""
    tables = [
        file
        for file in files
        if file.name.startswith(folder)
        and _format(file) in _FORMATS
        and not file.name.endswith(("dataset_infos.json", "dataset_info.json"))
    ]
    chosen = [file for file in tables if _words(file.name[len(folder) :]) & _SPLIT_WORDS[split]]
    # A lone file is the training split, unless its name says otherwise.
    any_split = set().union(*_SPLIT_WORDS.values())
    if split == "train" and len(tables) == 1 and not _words(tables[0].name) & any_split:
        chosen = tables
    # Shards differ only in their numbers. Anything else is another subset or another format.
    kinds = sorted({re.sub(r"\d{2,}(-of-\d+)?(-[0-9a-f]{8,})?", "*", file.name) for file in chosen})
    if len(kinds) == 1:
        return chosen
    found = f"several sets of {split} files" if kinds else f"no {split} files"
    choices = listed(kinds or [file.name for file in tables or files])
    raise InputError(f"{source} has {found}. Add a folder, file or glob to its end: {choices}.")


def _format(file: SourceFile) -> str:
    return PurePosixPath(file.name.removesuffix(".gz")).suffix


def _words(path: str) -> set[str]:
    return set(re.split(r"[^a-z]+", path.lower()))
