"""Download one split's data files."""

from pathlib import Path

from pydantic import BaseModel

from bertsmith.sources import source_for
from bertsmith.sources.local import local_paths
from bertsmith.sources.own_outputs import OwnOutputs
from bertsmith.sources.snapshot import Snapshot
from bertsmith.store import Artifact, Store
from bertsmith.store.folder import is_remote


class DataFiles(BaseModel):
    artifact: Artifact
    # For messages, since the files are stored under numbers.
    titles: list[str]

    def open(self, store: Store) -> dict[str, Path]:
        folder = store.local_path(self.artifact)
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
    """`output` is the run's output folder, whose files a glob must not match."""
    snapshot, exclude = Snapshot(store, "data", subject), OwnOutputs(store, source, output)
    artifact, titles = source_for(source).fetch(snapshot, split, exclude, allow_stale)
    return DataFiles(artifact=artifact, titles=titles)


def resolve_data_files(
    store: Store, source: str, split: str, allow_stale: bool = False
) -> dict[str, Path]:
    """Paths by title: local files in place, and remote ones in the store."""
    if is_remote(source):
        return download_data(store, source, split, allow_stale).open(store)
    return {str(path): path for path in local_paths(source, OwnOutputs(store, source, None))}
