"""The `output` folder: a copy of a run's results that stands alone.

Its record lists the files that bertsmith wrote there. No other file is ever replaced or deleted.
"""

import fcntl
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bertsmith.errors import BertsmithError, InputError, listed
from bertsmith.store.digests import File
from bertsmith.store.file_ref import Place
from bertsmith.store.folder import Folder, Listed

RECORD_FILE = "bertsmith-output.json"
CARD_FILE = "README.md"
FORMAT_VERSION = 1
_WORTH_SHARING = 10_000_000
_STAGE = ".bertsmith-incoming"
# A bucket has no locks, so there a reader waits this long for a copy that is under way.
_BUCKET_SECONDS = 300
_EDITABLE = (".md", ".json", ".pbtxt", ".jsonl", ".csv", ".tsv")
# Another tool may save its own over these. They are restored, but what it saved is kept.
_REPLACEABLE = (".safetensors", ".parquet")

log = logging.getLogger(__name__)


class _Record(BaseModel):
    complete: bool = False
    since: float = 0
    files: dict[str, File]


def read_record(folder: Folder) -> dict[str, Any] | None:
    """None when it is absent or damaged."""
    record = folder.read_json(RECORD_FILE, FORMAT_VERSION)
    try:
        return None if record is None else _Record.model_validate(record).model_dump()
    except ValidationError:
        return None


def contents(folder: Folder) -> dict[str, Place]:
    """The files that bertsmith wrote there, as sources for another copy."""
    record = read_record(folder) or {}
    files = {name: File(**file) for name, file in record.get("files", {}).items()}
    if not record.get("complete") or not folder.holds(files):
        raise BertsmithError(f"Files are missing from {folder.uri}. Restore them.")
    return {name: Place(uri=folder.uri, files=files, name=name) for name in files}


def is_intact(folder: Folder, files: Mapping[str, File]) -> bool:
    """But for the files that a person may edit."""
    record = folder.listed(RECORD_FILE)
    return all(n.endswith(_EDITABLE) or _holds(folder, n, x, record) for n, x in files.items())


def changed_files(folder: Folder, files: Mapping[str, File]) -> list[str]:
    """Those that are there, with other content."""
    record = folder.listed(RECORD_FILE)
    present = (name for name in files if folder.size(name) is not None)
    return [name for name in present if not _holds(folder, name, files[name], record)]


def refuse_foreign_files(folder: Folder, names: Iterable[str]) -> None:
    names = list(names)
    _refuse_links(folder, [*names, f"{_STAGE}/file", *(read_record(folder) or {}).get("files", {})])
    if foreign := [name for name in _foreign(folder, names) if name != CARD_FILE]:
        raise InputError(
            f"output: {folder.uri} holds {listed(foreign)}, which bertsmith did not write and will "
            "not replace. Name another folder, or move those files."
        )


def copy_out(
    folder: Folder,
    sources: Mapping[str, Place],
    kept: Iterable[str] = (),
    *,
    afresh: bool = False,
    linked: bool = False,
) -> None:
    """Our earlier files there are removed, but for those in `kept`.

    `afresh` trusts nothing that is in a bucket already. `linked` shares the sources' space.
    """
    if not folder.remote:
        os.makedirs(folder.uri, exist_ok=True)
    with _locked(folder, fcntl.LOCK_EX):
        refuse_foreign_files(folder, sources)
        if _foreign(folder, [CARD_FILE]):  # the user's own README stays
            sources = {name: place for name, place in sources.items() if name != CARD_FILE}
        record = read_record(folder) or {}
        before = record.get("files", {})
        after = {name: place.file.model_dump() for name, place in sources.items()}
        trusted = before if record.get("complete") and not (afresh and folder.remote) else {}
        recorded = folder.listed(RECORD_FILE)
        stale = {
            name: place
            for name, place in sources.items()
            if trusted.get(name) != after[name] or not _holds(folder, name, place.file, recorded)
        }
        after = {name: trusted[name] for name in kept if name in trusted} | after
        if stale or trusted != after:
            going = {name for name in trusted if name in stale or name not in after}
            _set_edits_aside(folder, {name: File(**trusted[name]) for name in going})
            _replace(folder, stale, before, after, linked)


@contextmanager
def steady(location: str) -> Iterator[None]:
    """While a model is read from here, no run on this machine replaces it."""
    parts = location.rstrip("/").split("/")
    if "exports" in parts[-3:-1]:  # one of an output folder's exports
        location = "/".join(parts[: len(parts) - 1 - parts[::-1].index("exports")]) or "."
    if "://" in location:
        yield
        return
    with _locked(Folder(location), fcntl.LOCK_SH):
        yield


def check_complete(folder: Folder) -> None:
    announced = False
    while (record := read_record(folder)) and not record.get("complete"):
        if not folder.remote or abs(time.time() - record.get("since", 0)) > _BUCKET_SECONDS:
            raise InputError(
                f"{folder.uri} is only partly written. Wait for its run to end, or run it again."
            )
        if not announced:
            log.info("%s is being written. Waiting up to five minutes for that.", folder.uri)
            announced = True
        time.sleep(1)


def _set_edits_aside(folder: Folder, written: Mapping[str, File]) -> None:
    editable = {n: x for n, x in written.items() if n.endswith((*_EDITABLE, *_REPLACEABLE))}
    for name in changed_files(folder, editable):
        found = None if _is_damaged(folder, name) else folder.describe(name)
        if found and found.size and found != written[name]:
            folder.copy(name, copy := f"{name}.edited-{found.sha256[:8]}")
            log.warning(
                "%s/%s has been edited. That version is kept as %s.", folder.uri, name, copy
            )


def _is_damaged(folder: Folder, name: str) -> bool:
    """Weights that were cut short are nobody's work."""
    if folder.remote or not name.endswith(".safetensors"):
        return False
    from safetensors import SafetensorError, safe_open

    with suppress(SafetensorError), safe_open(f"{folder.uri}/{name}", "numpy"):
        return False
    return True


def _replace(
    folder: Folder,
    stale: Mapping[str, Place],
    before: dict[str, Any],
    after: dict[str, Any],
    linked: bool,
) -> None:
    """On a disk, new files are copied in beside the old ones, and only then take their names."""

    def mark(complete: bool) -> None:
        state = {"files": after} if complete else {"since": time.time(), "files": before | after}
        record = {"format_version": FORMAT_VERSION, "complete": complete, **state}
        folder.write_json(RECORD_FILE, record)

    # First, so that a damaged source cannot cost a bucket its good output.
    checked = {name: place.checked() for name, place in stale.items()}
    stage = folder if folder.remote else folder / _STAGE
    with ExitStack() as stack:
        if folder.remote:
            mark(False)  # while it says so, readers refuse the folder: it may mix two models
        else:
            stack.callback(stage.remove_all)
        copied: dict[File, str] = {}
        for name, place in stale.items():
            source = checked[name]
            stage.put(source, name, source if linked else copied.get(place.file))
            if place.file.size > _WORTH_SHARING and not folder.remote:  # as Triton's copy does
                copied[place.file] = f"{stage.uri}/{name}"
        if not folder.remote:
            mark(False)
            # Freeing a large file takes far longer than renaming one, so that is put off.
            for name in filter(folder.size, stale):
                stack.enter_context(open(f"{folder.uri}/{name}", "rb"))
            for name in stale:
                os.renames(f"{stage.uri}/{name}", f"{folder.uri}/{name}")
        for name in before.keys() - after.keys():
            folder.remove(name)
            folder.remove_empty_parents(name)
        mark(True)


@contextmanager
def _locked(folder: Folder, kind: int) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # not there, or a network volume that has no such locks
            if not folder.remote:
                stack.callback(os.close, handle := os.open(folder.uri, os.O_RDONLY))
                fcntl.flock(handle, kind)
                # Closing is not enough: a process forked meanwhile would go on holding the lock.
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)
        yield


def _refuse_links(folder: Folder, names: Iterable[str]) -> None:
    """Through a link to a folder, a write or a removal would land outside."""
    for parent in () if folder.remote else {os.path.dirname(name) for name in names}:
        inside, root = (folder / parent).uri, os.path.realpath(folder.uri)
        if not Path(os.path.realpath(inside)).is_relative_to(root):
            raise InputError(f"output: {inside} is a link out of that folder. Remove the link.")


def _foreign(folder: Folder, names: Iterable[str]) -> list[str]:
    ours = (read_record(folder) or {}).get("files", {})
    return [name for name in names if name not in ours and folder.size(name) is not None]


def _holds(folder: Folder, name: str, file: File, record: Listed | None) -> bool:
    found = folder.listed(name)
    if not found or not record or found.size != file.size:
        return False
    if folder.remote:  # to hash it we would have to fetch it, but our record is written last
        return found.modified <= record.modified
    return folder.describe(name) == file
