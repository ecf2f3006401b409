"""A reference to stored files, which any machine with the same store can resolve."""

from pathlib import Path

from pydantic import BaseModel

from bertsmith.errors import BertsmithError
from bertsmith.store.digests import File, describe
from bertsmith.store.folder import Folder, is_remote


class Place(BaseModel):
    uri: str
    files: dict[str, File]
    # One of the files, or empty for the whole folder.
    name: str = ""

    @property
    def file(self) -> File:
        return self.files[self.name]

    def local(self) -> Path:
        return Folder(self.uri).local(self.files) / self.name

    def checked(self) -> Path:
        """For what is delivered or resumed from, since a cache lookup compares only sizes."""
        folder = Folder(self.uri).local(self.files)  # which verifies what it fetches
        for name in [self.name] if self.name else self.files:
            if not is_remote(self.uri) and describe(folder / name) != self.files[name]:
                raise BertsmithError(
                    f"{folder / name} does not match its checksum. "
                    "Run `bertsmith store verify --repair`, and run again."
                )
        return folder / self.name
