"""Download one split's data files, from each of its sources."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Data, Sources, as_list
from bertsmith.sources import source_for
from bertsmith.sources.base import number_files
from bertsmith.sources.local import local_paths
from bertsmith.sources.own_outputs import OwnOutputs
from bertsmith.sources.snapshot import Snapshot
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import FileDigest, digest_of_files
from bertsmith.store.folder import is_remote


class DataFiles(BaseModel):
    # One for each source, so that a source which has not changed is not stored again.
    artifacts: list[Artifact]
    # For messages, since the files are stored under numbers.
    titles: list[str]

    @property
    def files(self) -> list[FileDigest]:
        """In the order of `titles`."""
        return [x.files[name] for x in self.artifacts for name in sorted(x.files)]

    @property
    def digest(self) -> str:
        return digest_of_files(number_files(self.files))

    def open(self, store: Store) -> dict[str, Path]:
        folders = [(store.local_path(x), sorted(x.files)) for x in self.artifacts]
        paths = (folder / name for folder, names in folders for name in names)
        return dict(zip(self.titles, paths, strict=True))


def download_data(
    store: Store,
    sources: Sources,
    split: str,
    data: Data | None = None,
    subject: str = "download",
    output: str | None = None,
    ordered: bool = False,
) -> DataFiles:
    """`output` is the run's output folder, whose files a glob must not match."""
    query, allow_stale = (data._query_for(split), data.allow_stale) if data else (None, False)
    files, addresses = DataFiles(artifacts=[], titles=[]), as_list(sources)
    for number, address in enumerate(addresses, start=1):
        title = f"{subject}, source {number}" if len(addresses) > 1 else subject
        snapshot = Snapshot(store, "data", title, ordered=ordered)
        exclude = OwnOutputs(store, address, output)
        artifact, titles = source_for(address, query).fetch(snapshot, split, exclude, allow_stale)
        files.artifacts.append(artifact)
        files.titles += titles
    _refuse_repeats(files.titles)
    return files


def resolve_data_files(
    store: Store,
    sources: Sources,
    split: str,
    data: Data,
    output: str | None = None,
    ordered: bool = False,
) -> dict[str, Path]:
    """Paths by title: local files in place, and remote ones in the store."""
    files: list[tuple[str, Path]] = []
    for address in as_list(sources):
        if is_remote(address):
            files += download_data(store, address, split, data, ordered=ordered).open(store).items()
        else:
            files += [(str(x), x) for x in local_paths(address, OwnOutputs(store, address, output))]
    _refuse_repeats([title for title, _ in files])
    return dict(files)


def _refuse_repeats(titles: Sequence[str]) -> None:
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise InputError(f"The list of sources has {repeated[0]} twice. Name it once.")
