"""The interface of a data source: recognise an address, list its files and fetch them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from bertsmith.redaction import redact_url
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

    def fetch(
        self, snapshot: Snapshot, split: str, exclude: Exclude, allow_stale: bool
    ) -> tuple[Artifact, list[str]]:
        """Store the split's files. Returns them, and a title for each."""
        artifact = snapshot.from_remote(
            self.identity(split),
            lambda: number_files(self.list_files(split, exclude)),
            self.title,
            ACCESS_HINT,
            allow_stale,
        )
        if (count := len(artifact.files)) == 1:
            return artifact, [self.title]
        return artifact, [f"file {n + 1} of {self.title}" for n in range(count)]


def number_files(files: list[File]) -> dict[str, File]:
    """Files are stored under numbers, so that renaming one is no cache miss."""
    return {f"{number:06}": file for number, file in enumerate(files)}
