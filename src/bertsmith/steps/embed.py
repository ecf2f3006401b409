"""Embed: a frozen encoder's vector for each window, cached by the window's tokens.

Each run stores the vectors that it had to compute as one shard, and a record lists a model's
shards. So a file that has grown by a few rows costs only those.
"""

import hashlib
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.arrow import CHUNK_ROWS
from bertsmith.errors import BertsmithError, format_count
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.models.losses import Floats
from bertsmith.models.pooling import Pooling
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.folder import Folder
from bertsmith.training.distributed.launch import run_in_worker
from bertsmith.training.jobs import EmbedJob
from bertsmith.training.resolve import scoring_runtime

Keys = NDArray[np.bytes_]

_STEP = "embeddings"
_KEYS_FILE, _VECTORS_FILE = "keys.npy", "vectors.npy"
# A run that reads from more shards stores all its vectors as a new one.
_MAX_SHARDS_READ = 8
_MAX_SHARDS_LISTED = 64

log = logging.getLogger(__name__)


def embed(
    store: Store, recipe: Recipe, model: Artifact, pooling: Pooling, windows: Sequence[Window]
) -> Floats:
    all_keys = np.array([_key(window) for window in windows], "S16")
    keys, first, inverse = np.unique(all_keys, return_index=True, return_inverse=True)
    hidden = parse_sizes(read_config(fetch_json_files(model))).hidden
    vectors, index = np.zeros((len(keys), hidden), np.float32), [model.digest, pooling]
    missing, shards_read = _read_shards(store, _list_shards(store, index), keys, vectors)
    if missing.any():
        reused = f", and {np.count_nonzero(~missing):,} are cached" * (not missing.all())
        log.info("Embedding %s%s.", format_count(int(missing.sum()), "text"), reused)
        vectors[missing] = _compute(
            store, recipe, model, pooling, [windows[n] for n in first[missing]]
        )
        stored = missing | (shards_read >= _MAX_SHARDS_READ)
        shard = _write_shard(store, index, keys[stored], vectors[stored])
        shards = list(dict.fromkeys([shard.key, *_list_shards(store, index)]))
        store.put_record(_STEP, index, {"shards": shards[:_MAX_SHARDS_LISTED]})
    return np.asarray(vectors[inverse])


def _key(window: Window) -> bytes:
    content = window.tokens.tobytes() + window.segments.tobytes()
    return hashlib.blake2b(content, digest_size=16).digest()


def _list_shards(store: Store, index: list[str]) -> list[str]:
    """The newest first."""
    return list(store.get_record(_STEP, index).get("shards", []))


def _read_shards(
    store: Store, shards: list[str], keys: Keys, vectors: Floats
) -> tuple[NDArray[np.bool_], int]:
    """Fills in `vectors`. Returns which are still missing, and how many shards had any."""
    missing, count = np.ones(len(keys), bool), 0
    for key in shards:
        if not missing.any():
            break
        # Not `find`, which would keep every shard from ageing out of the store.
        shard = store.load_step(_STEP, key)[1]
        if not shard or not (folder := Folder(shard.uri)).has_files(shard.files):
            continue
        stored = np.load(folder.local_path({_KEYS_FILE: shard.files[_KEYS_FILE]}) / _KEYS_FILE)
        rows = np.searchsorted(stored, keys).clip(max=len(stored) - 1)
        if (found := missing & (stored[rows] == keys)).any() and store.find(_STEP, key):
            path = store.local_path(shard) / _VECTORS_FILE
            vectors[found] = np.load(path, mmap_mode="r")[rows[found]]
            missing, count = missing & ~found, count + 1
    return missing, count


def _write_shard(store: Store, index: list[str], keys: Keys, vectors: Floats) -> Artifact:
    def build(folder: Path) -> StepOutput:
        np.save(folder / _KEYS_FILE, keys, allow_pickle=False)
        np.save(folder / _VECTORS_FILE, vectors, allow_pickle=False)
        return StepOutput()

    inputs = {"the encoder": index, "the texts": hashlib.sha256(keys.tobytes()).hexdigest()}
    return store.get_or_build(Step(_STEP, 1, inputs, "Storing the embeddings"), build, quiet=True)


def _compute(
    store: Store, recipe: Recipe, model: Artifact, pooling: Pooling, windows: Sequence[Window]
) -> Floats:
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        job = EmbedJob(
            runtime=scoring_runtime(recipe, read_config(fetch_json_files(model))),
            checkpoint=store.local_path(model),
            pooling=pooling,
            windows=Path(scratch, "windows.arrow"),
            target=Path(scratch, _VECTORS_FILE),
        )
        starts = range(0, len(windows), CHUNK_ROWS)
        write_windows(job.windows, (windows[start : start + CHUNK_ROWS] for start in starts))
        run_in_worker(job)
        vectors: Floats = np.load(job.target)
    if not np.isfinite(vectors).all():
        raise BertsmithError("The model's embeddings are NaN or infinite: its weights are damaged.")
    return vectors
