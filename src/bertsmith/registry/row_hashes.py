"""64-bit hashes of a version's rows, to detect leakage and changed labels.

They are stored beside the version's folder and not in it, because people copy that folder.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import BertsmithError
from bertsmith.registry import Version
from bertsmith.store import Store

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


class LabelHashes(NamedTuple):
    """The input and the label of every train and validation row."""

    inputs: Hashes
    labels: Hashes
    # In place of the labels, for regression.
    values: NDArray[np.float64]
    # For entities: each one's row and text, and its type.
    spans: Hashes
    types: Hashes


def fingerprints(texts: Iterable[str]) -> Hashes:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def save_hashes(store: Store, version: Version, rows: RowHashes, labels: LabelHashes) -> None:
    row_arrays: dict[str, Any] = dict(zip(_ROW_ARRAYS, rows, strict=True))
    for suffix, arrays in ((".npz", row_arrays), (_LABELS_SUFFIX, labels._asdict())):
        content = io.BytesIO()
        np.savez(content, **arrays)
        store.root.write(version.folder + suffix, content.getvalue())


def load_row_hashes(store: Store, version: Version) -> RowHashes:
    return RowHashes(*_read_arrays(store, f"{version.folder}.npz", _ROW_ARRAYS))


def load_label_hashes(store: Store, version: Version) -> LabelHashes | None:
    """None for a version from before these were stored."""
    if store.root.size(name := version.folder + _LABELS_SUFFIX) is None:
        return None
    return LabelHashes(*_read_arrays(store, name, LabelHashes._fields))


def _read_arrays(store: Store, name: str, keys: Sequence[str]) -> list[NDArray[Any]]:
    content = io.BytesIO(store.root.read(name) or b"")
    try:
        with np.load(content) as arrays:
            return [arrays[key] for key in keys]
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
        raise BertsmithError(
            f"{store.root.uri}/{name} is missing or damaged, so the gate cannot tell which rows "
            "that version trained on. Restore it, or promote another version."
        ) from None
