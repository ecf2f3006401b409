"""A reference to stored files, which any machine with the same store can resolve."""

from pathlib import Path

from pydantic import BaseModel

from bertsmith.errors import BertsmithError
from bertsmith.store.digests import FileDigest, hash_file
from bertsmith.store.folder import Folder, is_remote


class FileRef(BaseModel):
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
