"""What a step is asked, and what it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bertsmith.store.digests import File, digest_of_files, digest_of_values
from bertsmith.store.file_ref import Place
from bertsmith.store.folder import Folder


@dataclass(frozen=True)
class Step:
    """One piece of cached work.

    `inputs` holds every setting that the work reads and the digests of its files: never a path or
    an address. Raise `version` when the same inputs would give another result.
    """

    name: str
    version: int
    inputs: Mapping[str, Any]
    # Not hashed. A miss is explained against the last step with the same subject.
    subject: str

    @property
    def key(self) -> str:
        return digest_of_values([self.name, self.version, dict(self.inputs)])


@dataclass
class Built:
    """What a step has to say besides its files. A hit says it again."""

    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Artifact(BaseModel):
    """A reference to a finished step's files."""

    step: str
    key: str
    uri: str
    files: dict[str, File]
    facts: dict[str, Any]
    warnings: list[str]
    cached: bool

    @property
    def digest(self) -> str:
        return digest_of_files(self.files)

    def digest_of(self, name: str) -> str:
        return self.files[name].sha256

    def place(self, name: str = "") -> Place:
        return Place(uri=self.uri, files=self.files, name=name)

    def with_warning(self, warning: str) -> "Artifact":
        return self.model_copy(update={"warnings": [*self.warnings, warning]})


def small_files(model: Artifact) -> Path:
    """The config and tokenizer, without fetching the weights from a bucket."""
    small = {name: file for name, file in model.files.items() if name.endswith(".json")}
    return Folder(model.uri).local(small)
