"""The `output` folder: a copy of a run's results that stands alone.

Its record lists the files that bertsmith wrote there. No other file is ever replaced or deleted.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from bertsmith.errors import InputError, listed
from bertsmith.store.artifact import Artifact
from bertsmith.store.cache import Store
from bertsmith.store.digests import File, describe
from bertsmith.store.folder import Folder

RECORD_FILE = "bertsmith-output.json"
FORMAT_VERSION = 1
_WORTH_SHARING = 10_000_000


def read_record(folder: Folder) -> dict[str, Any] | None:
    return folder.read_json(RECORD_FILE, FORMAT_VERSION)


def refuse_foreign_files(folder: Folder, names: Iterable[str]) -> None:
    ours = (read_record(folder) or {}).get("files", {})
    if foreign := [name for name in names if name not in ours and folder.size(name) is not None]:
        raise InputError(
            f"output: {folder.uri} holds {listed(foreign)}, which bertsmith did not write and will "
            "not replace. Name another folder, or move those files."
        )


def copy_out(
    store: Store,
    folder: Folder,
    sources: Mapping[str, tuple[Artifact, str]],
    kept: Iterable[str] = (),
) -> None:
    """`sources` maps each name in the output to an artifact and one of its files.

    Our earlier files there are removed, but for those in `kept`.
    """
    refuse_foreign_files(folder, sources)
    record = read_record(folder) or {}
    before = record.get("files", {})
    after = {name: source.files[own].model_dump() for name, (source, own) in sources.items()}
    trusted = before if record.get("complete") else {}
    stale = [
        name
        for name, file in after.items()
        if trusted.get(name) != file or not _holds(folder, name, File(**file))
    ]
    after = {name: trusted[name] for name in kept if name in trusted} | after
    if not stale and trusted == after:
        return
    # While this says incomplete, readers refuse the folder: it may mix two models.
    version = {"format_version": FORMAT_VERSION}
    folder.write_json(RECORD_FILE, {**version, "complete": False, "files": before | after})
    copied: dict[File, str] = {}
    for name in stale:
        source, own = sources[name]
        folder.put(store.local(source) / own, name, copied.get(source.files[own]))
        if source.files[own].size > _WORTH_SHARING:  # a model, and Triton's copy of it
            copied[source.files[own]] = name
    for name in before.keys() - after.keys():
        folder.remove(name)
        folder.remove_empty_parents(name)
    folder.write_json(RECORD_FILE, {**version, "complete": True, "files": after})


def check_complete(folder: Folder) -> None:
    record = read_record(folder)
    if record and not record.get("complete"):
        raise InputError(
            f"{folder.uri} is only partly written. Wait for its run to end, or run it again."
        )


def _holds(folder: Folder, name: str, file: File) -> bool:
    if folder.size(name) != file.size:
        return False
    return folder.remote or describe(folder.local({}) / name) == file
