"""A cached step: its inputs, its output, and references to its stored files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel, Field

from bertsmith.errors import BertsmithError
from bertsmith.store.digests import FileDigest, digest_of_files, digest_of_values, hash_file
from bertsmith.store.folder import Folder, is_remote

Metadata = TypeVar("Metadata", bound=Mapping[str, Any])


@dataclass(frozen=True)
class Step:
    """One piece of cached work.

    `inputs` holds every setting that the work reads and the digests of its files: never a path or
    a URL. Raise `version` when the same inputs would give another result.
    """

    name: str
    version: int
    inputs: Mapping[str, Any]
    # For log lines, and not hashed. A miss is explained against the last step of the same title.
    title: str

    @property
    def key(self) -> str:
        return digest_of_values([self.name, self.version, dict(self.inputs)])


@dataclass
class StepOutput:
    """What a step returns besides its files. It is stored as JSON, so a cache hit has it too."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class FileRef(BaseModel):
    """Stored files, which any machine with the same store can resolve."""

    uri: str
    files: dict[str, FileDigest]
    # One of the files, or empty for the whole folder.
    name: str = ""

    @property
    def file(self) -> FileDigest:
        return self.files[self.name]

    def local_path(self) -> Path:
        return Folder(self.uri).local_path(self.files) / self.name

    def verified_path(self) -> Path:
        """For what is delivered or resumed from, since a cache lookup compares only sizes."""
        folder = Folder(self.uri).local_path(self.files)  # which verifies what it fetches
        for name in [self.name] if self.name else self.files:
            if not is_remote(self.uri) and hash_file(folder / name) != self.files[name]:
                raise BertsmithError(
                    f"{folder / name} does not match its checksum. "
                    "Run `bertsmith store verify --repair`, and run again."
                )
        return folder / self.name


class Artifact(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """A reference to a finished step's files."""

    step: str
    key: str
    uri: str
    files: dict[str, FileDigest]
    metadata: dict[str, Any] = Field(alias="facts")  # its name in manifests and job specs
    warnings: list[str]
    cached: bool

    @property
    def digest(self) -> str:
        return digest_of_files(self.files)

    def digest_of(self, name: str) -> str:
        return self.files[name].sha256

    def metadata_as(self, schema: type[Metadata]) -> Metadata:
        """The metadata, typed as the TypedDict that its step declares. It is not validated."""
        return cast(Metadata, self.metadata)

    def file_ref(self, name: str = "") -> FileRef:
        return FileRef(uri=self.uri, files=self.files, name=name)

    def with_warning(self, warning: str) -> "Artifact":
        return self.model_copy(update={"warnings": [*self.warnings, warning]})


def fetch_json_files(model: Artifact) -> Path:
    """A local folder with the config and tokenizer, without fetching weights from a bucket."""
    json_files = {name: file for name, file in model.files.items() if name.endswith(".json")}
    return Folder(model.uri).local_path(json_files)
