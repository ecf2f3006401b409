"""Fingerprints of the rows that a version has met, so that the gate can leave them out."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import BertsmithError
from bertsmith.store.folder import Folder

Prints = NDArray[np.uint64]
Record = TypeVar("Record")

# Its number is the format's version.
_LABELS = ".labels-1.npz"


class Seen(NamedTuple):
    # Texts that it, or a registered model that it started from, trained on or was picked on.
    learned: Prints
    # Its validation texts, and a print of each one's classes.
    held: Prints
    answers: Prints

    def write(self, folder: Folder) -> None:
        _write(folder, ".npz", self._asdict())

    @classmethod
    def read(cls, folder: Folder) -> "Seen":
        return _read(folder, ".npz", cls)


class Labelled(NamedTuple):
    """Fingerprints of every row that a version had, in training or validation, and of its label."""

    inputs: Prints
    labels: Prints
    # In place of the labels, for regression.
    values: NDArray[np.float64]
    # For entities: each one's text and place, and its type.
    spans: Prints
    types: Prints

    def write(self, folder: Folder) -> None:
        _write(folder, _LABELS, self._asdict())

    @classmethod
    def read(cls, folder: Folder) -> "Labelled | None":
        """None for a version from before these were kept."""
        parent, name = _beside(folder, _LABELS)
        return None if parent.size(name) is None else _read(folder, _LABELS, cls)


def _write(folder: Folder, suffix: str, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    parent, name = _beside(folder, suffix)
    parent.write(name, content.getvalue())


def _read(folder: Folder, suffix: str, kind: Callable[..., Record]) -> Record:
    parent, name = _beside(folder, suffix)
    content = io.BytesIO(parent.read(name) or b"")
    try:
        with np.load(content) as arrays:
            return kind(**arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise BertsmithError(
            f"{parent.uri}/{name} is missing or damaged, so the gate cannot tell which rows "
            "that version trained on. Restore it, or promote another version."
        ) from None


def prints_of(texts: Iterable[str]) -> Prints:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _beside(folder: Folder, suffix: str) -> tuple[Folder, str]:
    """Not in the version's folder, which people copy to where it serves."""
    parent, _, name = folder.uri.rpartition("/")
    return Folder(parent), name + suffix
