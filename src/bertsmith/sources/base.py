"""The interface of a data source: recognise an address, list its files and fetch them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeVar

from bertsmith.redaction import redact_url
from bertsmith.sources.retry import UnreachableError, with_retries
from bertsmith.sources.snapshot import Snapshot, SourceFile
from bertsmith.store import Artifact

TIMEOUT_SECONDS = 30
ACCESS_HINT = "Check the address, and that you may read it."

# Given the path or address of a file that a glob or folder matches, whether to skip it.
Exclude = Callable[[str], bool]
File = TypeVar("File")


def exclude_nothing(_: str) -> bool:
    return False


@dataclass(frozen=True, repr=False)  # the address may hold a secret
class Source(ABC):
    address: str
    # For a database.
    query: str | None = None

    prefixes: ClassVar[tuple[str, ...]] = ()
    # How to write its addresses, for error messages.
    syntax: ClassVar[str]

    @classmethod
    def recognises(cls, address: str) -> bool:
        return address.startswith(cls.prefixes)

    @property
    def title(self) -> str:
        """The address with its secrets redacted, for messages."""
        return redact_url(self.address)

    @property
    def is_glob_or_folder(self) -> bool:
        """If so, it may match files that an earlier run wrote."""
        return False

    def identity(self, split: str) -> str:
        """The key under which the store records the last download's fingerprints."""
        return self.address

    @abstractmethod
    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        """The split's files with their fingerprints, in a stable order. Downloads none of them."""

    def check(self, split: str) -> None:
        """Raise now what fetching would, if that is quick to find out."""
        with suppress(UnreachableError):  # the download step retries
            with_retries(partial(self.list_files, split), self.title, ACCESS_HINT, attempts=1)

    def fetch(
        self, snapshot: Snapshot, split: str, exclude: Exclude, allow_stale: bool
    ) -> tuple[Artifact, list[str]]:
        """Store the split's files. Returns them, and a title for each."""
        names: list[str] = []

        def list_files() -> dict[str, SourceFile]:
            files = self.list_files(split, exclude)
            names[:] = [file.name for file in files]
            return number_files(files)

        identity = self.identity(split)
        artifact = snapshot.from_remote(identity, list_files, self.title, ACCESS_HINT, allow_stale)
        if (count := len(artifact.files)) == 1:
            return artifact, [self.title]
        if len(names) != count:  # a stale copy
            names = [f"file {n + 1}" for n in range(count)]
        return artifact, [x if "://" in x else f"{x} of {self.title}" for x in names]


def number_files(files: list[File]) -> dict[str, File]:
    """Files are stored under numbers, so that renaming one is no cache miss."""
    return {f"{number:06}": file for number, file in enumerate(files)}
