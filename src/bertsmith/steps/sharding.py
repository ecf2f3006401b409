"""Predict in shards: split the inputs, score each shard as a cached step, and merge in order.

A shard is a whole number of the parts that one machine reads at a time. So each row meets the same
batch, and the merged file is the one that a single machine writes.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.export import triton
from bertsmith.export.lookup import find_export
from bertsmith.export.package import RECORD_FILE, checked_copy, read_export_record
from bertsmith.formats import tensorrt
from bertsmith.inference.batch import Batch
from bertsmith.inference.predictor import Predictor
from bertsmith.inference.selection import Device, Export
from bertsmith.objectives.base import Prediction
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import Child, Send, serve
from bertsmith.runtime.threads import side_by_side
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.training.progress import listener

SHARD_FILE = "predictions.jsonl"
# Shards start small, so that a short file can be shared out, and grow, so that a long one has few.
_SHARDS_OF_A_SIZE = 16
_MOST_PARTS = 50
_MOST_BYTES = 64 * 2**20


class ShardedModel(BaseModel):
    """What scores the shards, all of it in the store."""

    export: Artifact
    device: Device
    # On a GPU, a TensorRT engine runs if it fits, and else the checkpoint.
    checkpoint: Artifact | None = None
    tensorrt: Artifact | None = None


class Shards(BaseModel):
    model: ShardedModel
    # A file a shard, and in it a line of JSON a part.
    inputs: Artifact

    def step(self, recipe: Recipe, name: str) -> Step:
        model, asked = self.model, recipe.predict
        inputs = {
            "the shard": self.inputs.digest_of(name),
            "the export": model.export.digest,
            "the TensorRT engine": model.tensorrt and model.tensorrt.digest,
            "the device": model.device,
            **{
                f"predict.{k}": getattr(asked, k)
                for k in ("format", "top_k", "min_score", "question")
            },
        }
        return Step(
            "predict_shard", 1, inputs, f"{recipe.name}: shard {Path(name).stem.lstrip('0')}"
        )

    def unfinished(self, store: Store, recipe: Recipe, workers: int) -> list["Shards"]:
        """Each worker's share, if any of it is left. Shares are fixed, so a run can re-attach."""
        names, shares = sorted(self.inputs.files), []
        for own in (names[first::workers] for first in range(workers)):
            if not all(store.find("predict_shard", self.step(recipe, name).key) for name in own):
                files = {name: self.inputs.files[name] for name in own}
                inputs = self.inputs.model_copy(update={"files": files})
                shares.append(Shards(model=self.model, inputs=inputs))
        return shares


def in_store(store: Store, export: Export, subject: str) -> Artifact:
    """A pool's machines reach nothing else."""
    if artifact := store.artifact_at(export.folder.uri):
        return artifact

    def build(folder: Path) -> Built:
        with checked_copy(export.folder, export.record) as source:
            for name in export.record.files:
                if not name.startswith(f"{triton.FOLDER}/"):
                    Folder(str(folder)).put(source / name, name)
        (folder / RECORD_FILE).write_text(export.record.model_dump_json(), encoding="utf-8")
        return Built()

    inputs = {"the export": digest_of_files(export.record.files)}
    return store.cached(Step("copy_export", 1, inputs, f"{subject}: copy the export"), build)


def write_shards(folder: Path, parts: Iterator[list[Any]]) -> Built:
    number, held, rows = 1, 0, 0
    for part in parts:
        with (folder / f"{number:06}.jsonl").open("a", encoding="ascii") as file:
            file.write(
                json.dumps([str(x) if isinstance(x, InputError) else x for x in part]) + "\n"
            )
            held, rows, size = held + 1, rows + len(part), file.tell()
        if held >= min(_MOST_PARTS, 1 + (number - 1) // _SHARDS_OF_A_SIZE) or size >= _MOST_BYTES:
            number, held = number + 1, 0
    return Built({"rows": rows})


def score(store: Store, recipe: Recipe, shards: Shards) -> None:
    @cache
    def batch() -> Batch:
        return Batch(Predictor._of(_export_here(store, recipe, shards.model), recipe.model), recipe)

    def build(name: str, folder: Path) -> Built:
        with (folder / SHARD_FILE).open("w", encoding="ascii") as file:
            for part in _lines(shards.inputs, name):
                inputs = [InputError(x) if isinstance(x, str) else x for x in part]
                file.write(json.dumps(list(batch().answers(inputs))) + "\n")
        return Built({"format": batch().predictor.format})

    names = sorted(shards.inputs.files)
    for done, name in enumerate(names, 1):
        store.cached(shards.step(recipe, name), partial(build, name))
        if listen := listener.get():
            listen(f"Scoring: shard {done} of {len(names)}", done / len(names))


def finished(store: Store, recipe: Recipe, shards: Shards) -> list[Artifact]:
    steps = [shards.step(recipe, name) for name in sorted(shards.inputs.files)]
    found = [artifact for step in steps if (artifact := store.find(step.name, step.key))]
    if len(found) < len(steps):
        raise BertsmithError(
            f"The jobs ended well, but a shard is missing from {store.root.uri}. Run again."
        )
    return found


def predictions(results: Sequence[Artifact]) -> Iterator[list[Prediction]]:
    return (part for result in results for part in _lines(result, SHARD_FILE))


def score_in_processes(store: Store, recipe: Recipe, shares: Sequence[Shards]) -> None:
    """On the local pool. Each process gets its share of the cores, and one of the GPUs."""
    gpus, values = hardware.gpus(), without_tokens(recipe).model_dump(mode="json")
    with ExitStack() as stack:
        children = []
        for number, share in enumerate(shares):
            request = [store.root.uri, values, share.model_dump(mode="json"), number, len(shares)]
            own = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)].uuid} if gpus else {}
            children.append(stack.enter_context(Child(f"Worker {number}", __name__, request, own)))
        try:
            side_by_side({child.title: partial(list, child.events()) for child in children})
        except InterruptionError as error:
            raise InterruptionError(
                f"{error}\nRun again, perhaps with fewer workers. Finished shards are kept."
            ) from None


def _export_here(store: Store, recipe: Recipe, model: ShardedModel) -> Export:
    def opened(artifact: Artifact) -> Export:
        record = read_export_record(Folder(artifact.uri))
        if not record:
            raise BertsmithError(f"{artifact.uri} is gone from the store. Run the recipe again.")
        return Export(Folder(artifact.uri), record, model.device)

    if not model.checkpoint:
        return opened(model.export)
    if not (problem := tensorrt.why_unavailable()):
        stored = find_export(store, model.checkpoint.digest, "tensorrt", tensorrt.platform())
        for export in map(opened, filter(None, [model.tensorrt, stored])):
            trusted = export.record.check.status == "verified" or recipe.predict.format
            if trusted and not (problem := tensorrt.why_unfit(export.record.platform)):
                return export
    if recipe.predict.format == "tensorrt":
        raise InputError(
            f"No TensorRT engine can be used on this machine: {problem or 'the model has none'}. "
            "Export the model on this pool, or leave predict.format out."
        )
    return opened(model.export).on_gpu(model.checkpoint)


def _lines(artifact: Artifact, name: str) -> Iterator[Any]:
    content = Folder(artifact.uri).read(name) or b""
    if hashlib.sha256(content).hexdigest() != artifact.digest_of(name):
        raise BertsmithError(
            f"{artifact.uri}/{name} does not match its checksum. Run `bertsmith store verify "
            "--repair`, and then the recipe again."
        )
    return map(json.loads, content.splitlines())


def _work(request: Any, _: Send) -> None:
    location, recipe, shards, number, count = request
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[number % len(cores) :: count])
    score(Store(location), Recipe(**recipe), Shards(**shards))


if __name__ == "__main__":
    serve(_work)
