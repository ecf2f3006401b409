"""Download one split's data files."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.readers.archives import pack_folder
from bertsmith.errors import InputError
from bertsmith.redaction import shown
from bertsmith.sources.base import SourceFile, bucket_files, local_paths, web_file
from bertsmith.sources.hub_data import hub_data_files
from bertsmith.sources.own_outputs import OwnOutputs
from bertsmith.sources.snapshot import Snapshot
from bertsmith.store import Artifact, Store
from bertsmith.store.folder import is_remote

FIX = "Check the address, and that you may read it."


class DataFiles(BaseModel):
    artifact: Artifact
    # The files are stored under numbers, so that a renamed one is a hit. These are for messages.
    titles: list[str]

    def open(self, store: Store) -> dict[str, Path]:
        folder = store.local(self.artifact)
        names = sorted(self.artifact.files)
        return {title: folder / name for title, name in zip(self.titles, names, strict=True)}


def download_data(
    store: Store,
    source: str,
    split: str,
    allow_stale: bool = False,
    subject: str = "download",
    output: str | None = None,
) -> DataFiles:
    """`output` is the run's, whose files are no input."""
    snapshot, ours = Snapshot(store, "data", subject), OwnOutputs(store, source, output)
    if not is_remote(source):
        paths = local_paths(source, ours)
        with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            named = {f"{number:06}": path for number, path in enumerate(paths)}
            if paths[0].is_dir():
                named = {"000000": Path(scratch, "folder")}
                pack_folder(paths[0], named["000000"], ours)
            artifact = snapshot.of_local(named)
        return DataFiles(artifact=artifact, titles=[str(path) for path in paths])

    def numbered() -> dict[str, SourceFile]:
        return {
            f"{number:06}": file for number, file in enumerate(remote_files(source, split, ours))
        }

    title = shown(source)
    # The hub has one address for all of a data set's splits.
    identity = f"{source} {split}" if source.startswith("hf://") else source
    artifact = snapshot.of_remote(identity, numbered, title, FIX, allow_stale)
    count = len(artifact.files)
    titles = [title] if count == 1 else [f"file {n + 1} of {title}" for n in range(count)]
    return DataFiles(artifact=artifact, titles=titles)


def files_here(store: Store, source: str, split: str, allow_stale: bool = False) -> dict[str, Path]:
    """Local files where they are, and remote ones from the store, by their titles."""
    if is_remote(source):
        return download_data(store, source, split, allow_stale).open(store)
    return {str(path): path for path in local_paths(source, OwnOutputs(store, source, None))}


def remote_files(
    source: str, split: str, leave_out: Callable[[str], bool] = lambda _: False
) -> list[SourceFile]:
    if source.startswith(("https://", "http://")):
        return [web_file(source)]
    if source.startswith("gs://"):
        return bucket_files(source, leave_out)
    if source.startswith("hf://"):
        return hub_data_files(source, split)
    raise InputError(
        f"Cannot read from {source.partition('://')[0]}://. "
        "Use a path, a glob, https://, gs:// or hf://datasets/OWNER/NAME."
    )
