"""Stored files, named so that any machine with the same store can find them."""

from pathlib import Path

from pydantic import BaseModel

from bertsmith.store.digests import File
from bertsmith.store.folder import Folder


class Place(BaseModel):
    uri: str
    files: dict[str, File]
    # One of the files, or nothing for the whole folder.
    name: str = ""

    @property
    def file(self) -> File:
        return self.files[self.name]

    def local(self) -> Path:
        return Folder(self.uri).local(self.files) / self.name
