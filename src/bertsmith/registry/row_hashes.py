"""64-bit hashes of a version's rows, stored with it to detect leakage and changed labels."""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import BertsmithError
from bertsmith.store.folder import Folder

Hashes = NDArray[np.uint64]

# The stored names of RowHashes' fields.
_ROW_ARRAYS = "learned", "held", "answers"
# Its number is the format's version.
_LABELS_SUFFIX = ".labels-1.npz"


class RowHashes(NamedTuple):
    # The train and selection splits, and those of any registered model that it started from.
    seen: Hashes
    validation: Hashes
    validation_labels: Hashes

    def write(self, folder: Folder) -> None:
        _write_arrays(folder, ".npz", dict(zip(_ROW_ARRAYS, self, strict=True)))

    @classmethod
    def read(cls, folder: Folder) -> "RowHashes":
        return cls(*_read_arrays(folder, ".npz", _ROW_ARRAYS))


class LabelHashes(NamedTuple):
    """The input and the label of every train and validation row."""

    inputs: Hashes
    labels: Hashes
    # In place of the labels, for regression.
    values: NDArray[np.float64]
    # For entities: each one's row and text, and its type.
    spans: Hashes
    types: Hashes

    def write(self, folder: Folder) -> None:
        _write_arrays(folder, _LABELS_SUFFIX, self._asdict())

    @classmethod
    def read(cls, folder: Folder) -> "LabelHashes | None":
        """None for a version from before these were stored."""
        parent, name = _sidecar(folder, _LABELS_SUFFIX)
        if parent.size(name) is None:
            return None
        return cls(*_read_arrays(folder, _LABELS_SUFFIX, cls._fields))


def fingerprints(texts: Iterable[str]) -> Hashes:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _write_arrays(folder: Folder, suffix: str, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    parent, name = _sidecar(folder, suffix)
    parent.write(name, content.getvalue())


def _read_arrays(folder: Folder, suffix: str, keys: Sequence[str]) -> list[NDArray[Any]]:
    parent, name = _sidecar(folder, suffix)
    content = io.BytesIO(parent.read(name) or b"")
    try:
        with np.load(content) as arrays:
            return [arrays[key] for key in keys]
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
        raise BertsmithError(
            f"{parent.uri}/{name} is missing or damaged, so the gate cannot tell which rows "
            "that version trained on. Restore it, or promote another version."
        ) from None


def _sidecar(folder: Folder, suffix: str) -> tuple[Folder, str]:
    """Beside the version's folder and not in it, because people copy that folder to serve it."""
    parent, _, name = folder.uri.rpartition("/")
    return Folder(parent), name + suffix
