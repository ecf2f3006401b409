"""The `output` folder: a self-contained copy of a run's results.

Its manifest lists the files that bertsmith wrote there. No other file is ever replaced or deleted.
"""

import fcntl
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bertsmith.errors import BertsmithError, InputError, format_list
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import FileDigest
from bertsmith.store.folder import Folder

OUTPUT_MANIFEST_FILE = "bertsmith-output.json"
MODEL_CARD_FILE = "README.md"
FORMAT_VERSION = 1
_MIN_HARDLINK_BYTES = 10_000_000
_STAGING_FOLDER = ".bertsmith-incoming"
# A bucket has no locks, so there a reader waits this long for a copy that is under way.
_BUCKET_WAIT_SECONDS = 300
_EDITABLE = (".md", ".json", ".pbtxt", ".jsonl", ".csv", ".tsv")
# Another tool may save its own over these. They are restored, but what it saved is kept.
_REPLACEABLE = (".safetensors", ".parquet")

log = logging.getLogger(__name__)


class OutputManifest(BaseModel):
    complete: bool = False
    since: float = 0  # when an incomplete copy began
    files: dict[str, FileDigest]


def read_output_manifest(folder: Folder) -> OutputManifest | None:
    """None when it is absent or corrupt."""
    try:
        return OutputManifest.model_validate(folder.read_json(OUTPUT_MANIFEST_FILE, FORMAT_VERSION))
    except ValidationError:
        return None


def output_files(folder: Folder) -> dict[str, FileRef]:
    """The files that bertsmith wrote there, as sources for another copy."""
    manifest = read_output_manifest(folder)
    if not manifest or not manifest.complete or not folder.has_files(files := manifest.files):
        raise BertsmithError(f"Files are missing from {folder.uri}. Restore them.")
    return {name: FileRef(uri=folder.uri, files=files, name=name) for name in files}


def is_intact(folder: Folder, files: Mapping[str, FileDigest]) -> bool:
    """Ignores the files that a person may edit."""
    fixed = {name: file for name, file in files.items() if not name.endswith(_EDITABLE)}
    return not any(_mismatches(folder, fixed))


def changed_files(folder: Folder, files: Mapping[str, FileDigest]) -> list[str]:
    """Those that exist, but with other content."""
    return [name for name in _mismatches(folder, files) if folder.stat(name)]


def check_no_overwrite(folder: Folder, names: Iterable[str]) -> None:
    """Refuse to replace a file that is not ours, or to write or remove through a link."""
    names, manifest = list(names), read_output_manifest(folder)
    managed = manifest.files if manifest else {}
    parents = {_STAGING_FOLDER, *map(os.path.dirname, [*names, *managed])}
    for parent in () if folder.remote else parents:
        inside, root = (folder / parent).uri, os.path.realpath(folder.uri)
        if not Path(os.path.realpath(inside)).is_relative_to(root):
            raise InputError(f"output: {inside} is a link out of that folder. Remove the link.")
    new = (name for name in names if name not in managed and name != MODEL_CARD_FILE)
    if unmanaged := list(filter(folder.stat, new)):
        raise InputError(
            f"output: {folder.uri} holds {format_list(unmanaged)}, which bertsmith did not write "
            "and will not replace. Name another folder, or move those files."
        )


def write_output(
    folder: Folder,
    sources: Mapping[str, FileRef],
    kept: Iterable[str] = (),
    *,
    force: bool = False,
    hardlink: bool = False,
) -> None:
    """Our earlier files there are removed, except those in `kept`.

    `force` uploads even what a bucket seems to have. `hardlink` hard-links the sources if it can.
    """
    if not folder.remote:
        os.makedirs(folder.uri, exist_ok=True)
    with _flock(folder, fcntl.LOCK_EX):
        check_no_overwrite(folder, sources)
        manifest = read_output_manifest(folder) or OutputManifest(files={})
        before = manifest.files
        if MODEL_CARD_FILE not in before and folder.stat(MODEL_CARD_FILE):  # the user's own stays
            sources = {name: ref for name, ref in sources.items() if name != MODEL_CARD_FILE}
        after = {name: ref.file for name, ref in sources.items()}
        trusted = before if manifest.complete and not (force and folder.remote) else {}
        unchanged = {name: file for name, file in after.items() if trusted.get(name) == file}
        current = unchanged.keys() - _mismatches(folder, unchanged)
        stale = {name: ref for name, ref in sources.items() if name not in current}
        after = {name: trusted[name] for name in kept if name in trusted} | after
        if stale or trusted != after:
            outgoing = {name for name in trusted if name in stale or name not in after}
            gone = {x.split("/")[1] for x in trusted if x.startswith("exports/")}
            if gone := gone - {x.split("/")[1] for x in after if x.startswith("exports/")}:
                log.warning(
                    "Removing the earlier model's %s export from %s. List it in export.formats to "
                    "have it built again.",
                    *(" and ".join(sorted(gone)), folder.uri),
                )
            _back_up_edits(folder, {name: trusted[name] for name in outgoing})
            _replace_files(folder, stale, before, after, hardlink)


@contextmanager
def read_lock(location: str) -> Iterator[None]:
    """While a model is read from here, no run on this machine replaces it."""
    parts = location.rstrip("/").split("/")
    if "exports" in parts[-3:-1]:  # one of an output folder's exports
        location = "/".join(parts[: len(parts) - 1 - parts[::-1].index("exports")]) or "."
    with nullcontext() if "://" in location else _flock(Folder(location), fcntl.LOCK_SH):
        yield


def check_complete(folder: Folder) -> None:
    logged = False
    while (manifest := read_output_manifest(folder)) and not manifest.complete:
        if not folder.remote or abs(time.time() - manifest.since) > _BUCKET_WAIT_SECONDS:
            raise InputError(
                f"{folder.uri} is only partly written. Wait for its run to end, or run it again."
            )
        if not logged:
            log.info("%s is being written. Waiting up to five minutes for that.", folder.uri)
            logged = True
        time.sleep(1)


def _back_up_edits(folder: Folder, written: Mapping[str, FileDigest]) -> None:
    editable = {n: x for n, x in written.items() if n.endswith((*_EDITABLE, *_REPLACEABLE))}
    for name in changed_files(folder, editable):
        actual = None if _is_corrupt(folder, name) else folder.hash_file(name)
        if actual and actual.size and actual != written[name]:
            folder.copy(name, copy := f"{name}.edited-{actual.sha256[:8]}")
            path = f"{folder.uri}/{name}"
            log.warning("%s has been edited. That version is kept as %s.", path, copy)


def _is_corrupt(folder: Folder, name: str) -> bool:
    """Truncated weights are not an edit worth keeping."""
    if folder.remote or not name.endswith(".safetensors"):
        return False
    from safetensors import SafetensorError, safe_open

    with suppress(SafetensorError), safe_open(f"{folder.uri}/{name}", "numpy"):
        return False
    return True


def _replace_files(
    folder: Folder,
    stale: Mapping[str, FileRef],
    before: dict[str, FileDigest],
    after: dict[str, FileDigest],
    hardlink: bool,
) -> None:
    """On a disk, new files are copied in beside the old ones, and only then take their names."""

    def write_manifest(complete: bool) -> None:
        files = after if complete else before | after
        manifest = OutputManifest(complete=complete, since=time.time(), files=files)
        record = manifest.model_dump(exclude={"since"} if complete else None)
        folder.write_json(OUTPUT_MANIFEST_FILE, {"format_version": FORMAT_VERSION, **record})

    # First, so that a damaged source cannot cost a bucket its good output.
    paths = {name: ref.verified_path() for name, ref in stale.items()}
    staging = folder if folder.remote else folder / _STAGING_FOLDER
    with ExitStack() as stack:
        if folder.remote:
            write_manifest(False)  # so readers refuse the folder, which may mix two models
        else:
            stack.callback(staging.remove_all)
        copied: dict[FileDigest, str] = {}
        for name, ref in stale.items():
            source = paths[name]
            staging.put(source, name, source if hardlink else copied.get(ref.file))
            if ref.file.size > _MIN_HARDLINK_BYTES and not folder.remote:  # as Triton's copy does
                copied[ref.file] = f"{staging.uri}/{name}"
        if not folder.remote:
            write_manifest(False)
            # Freeing a large file takes far longer than renaming it. Holding it open defers that.
            for name in filter(folder.size, stale):
                stack.enter_context(open(f"{folder.uri}/{name}", "rb"))
            for name in stale:
                os.renames(f"{staging.uri}/{name}", f"{folder.uri}/{name}")
        for name in before.keys() - after.keys():
            folder.remove(name)
            folder.remove_empty_parents(name)
        write_manifest(True)


@contextmanager
def _flock(folder: Folder, mode: int) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # not there, or a network volume that has no such locks
            if not folder.remote:
                stack.callback(os.close, handle := os.open(folder.uri, os.O_RDONLY))
                fcntl.flock(handle, mode)
                # Closing is not enough: a process forked meanwhile would go on holding the lock.
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)
        yield


def _mismatches(folder: Folder, files: Mapping[str, FileDigest]) -> Iterator[str]:
    """Those that are missing, or have other content."""
    manifest_stat = folder.stat(OUTPUT_MANIFEST_FILE)

    def matches(name: str) -> bool:
        actual = folder.stat(name)
        if not actual or not manifest_stat or actual.size != files[name].size:
            return False
        if folder.remote:  # to hash it we would have to fetch it, but the manifest is written last
            return actual.modified <= manifest_stat.modified
        return folder.hash_file(name) == files[name]

    return (name for name in files if not matches(name))
