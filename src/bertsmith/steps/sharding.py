"""Predict in shards: split the inputs, score each shard as a cached step, and merge in order.

A shard is a whole number of the parts that one machine reads at a time. So each row is in the same
batch, and the merged file is the one that a single machine writes.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bertsmith.components import FORMATS
from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.formats.base import Device
from bertsmith.formats.package import RECORD_FILE, Export, open_export, read_export
from bertsmith.inference import selection
from bertsmith.inference.batch import BatchScorer, Part, options_key
from bertsmith.inference.drift import Traffic
from bertsmith.inference.model import LoadedModel
from bertsmith.objectives.examples import Prediction
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import strip_secrets
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.threads import run_parallel
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.training.progress import progress_callback

SHARD_FILE = "predictions.jsonl"
# Shards start small, so that a short file can be divided, and grow, so that a long one has few.
_SHARDS_PER_SIZE = 16
_MAX_PARTS = 50
_MAX_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class ShardedModel(BaseModel):
    """What scores the shards, all of it in the store."""

    export: Artifact
    device: Device
    # On a GPU, a TensorRT engine runs if it fits, and else the checkpoint.
    checkpoint: Artifact | None = None
    tensorrt: Artifact | None = None


class Shards(BaseModel):
    model: ShardedModel
    # One file for each shard, with one line of JSON for each part.
    inputs: Artifact

    def step(self, recipe: Recipe, name: str) -> Step:
        model = self.model
        inputs = {
            "the shard": self.inputs.digest_of(name),
            "the export": model.export.digest,
            "the TensorRT engine": model.tensorrt and model.tensorrt.digest,
            "the device": model.device,
            "predict.format": recipe.predict.format,
            **options_key(recipe),
        }
        number = Path(name).stem.lstrip("0")
        return Step("predict_shard", 1, inputs, f"{recipe.name}: shard {number}")


RunJobs = Callable[[Store, Recipe, Sequence[Shards]], None]


def copy_to_store(store: Store, export: Export, title: str) -> Artifact:
    """A pool's machines can read only the store."""
    if artifact := store.artifact_at(export.folder.uri):
        return artifact

    def build(folder: Path) -> StepOutput:
        with open_export(export) as source:
            for name in export.inference_files:
                Folder(str(folder)).put(source / name, name)
        (folder / RECORD_FILE).write_text(export.record.model_dump_json(), encoding="utf-8")
        return StepOutput()

    inputs = {"the export": digest_of_files(export.record.files)}
    return store.get_or_build(Step("copy_export", 1, inputs, f"{title}: copy the export"), build)


def write_shards(folder: Path, parts: Iterator[Part]) -> StepOutput:
    number, part_count, rows = 1, 0, 0
    for _, part in parts:
        line = json.dumps([str(x) if isinstance(x, InputError) else x for x in part])
        with (folder / f"{number:06}.jsonl").open("a", encoding="ascii") as file:
            file.write(line + "\n")
            part_count, rows, size = part_count + 1, rows + len(part), file.tell()
        max_parts = min(_MAX_PARTS, 1 + (number - 1) // _SHARDS_PER_SIZE)
        if part_count >= max_parts or size >= _MAX_BYTES:
            number, part_count = number + 1, 0
    return StepOutput({"rows": rows})


def score(store: Store, recipe: Recipe, shards: Shards) -> None:
    @cache
    def scorer() -> BatchScorer:
        return BatchScorer(LoadedModel(_choose_export(store, recipe, shards.model)), recipe)

    def build(name: str, folder: Path) -> StepOutput:
        scorer().traffic = Traffic()
        with (folder / SHARD_FILE).open("w", encoding="ascii") as file:
            for part in _read_json_lines(shards.inputs, name):
                inputs = [InputError(x) if isinstance(x, str) else x for x in part]
                file.write(json.dumps(scorer().predict(inputs)) + "\n")
        return StepOutput(
            {"format": scorer().model.export.format, "traffic": scorer().traffic.model_dump()}
        )

    names = sorted(shards.inputs.files)
    for done, name in enumerate(names, 1):
        store.get_or_build(shards.step(recipe, name), partial(build, name))
        if report := progress_callback.get():
            report(f"Scoring: shard {done} of {len(names)}", done / len(names))


def score_in_jobs(store: Store, recipe: Recipe, shards: Shards, run: RunJobs) -> list[Artifact]:
    """Every shard's result, in order. Each worker's shards are fixed, so a run can re-attach."""

    def find(name: str) -> Artifact | None:
        step = shards.step(recipe, name)
        return store.find(step.name, step.key)

    names, workers, jobs = sorted(shards.inputs.files), recipe.compute.workers, []
    for assigned in (names[first::workers] for first in range(workers)):
        if not all(map(find, assigned)):
            files = {name: shards.inputs.files[name] for name in assigned}
            inputs = shards.inputs.model_copy(update={"files": files})
            jobs.append(Shards(model=shards.model, inputs=inputs))
    rows = f"{shards.inputs.metadata['rows']:,}"
    log.info("Rows: %s. Shards: %d. Workers with shards left: %d.", rows, len(names), len(jobs))
    run(store, recipe, jobs)
    found = list(filter(None, map(find, names)))
    if len(found) < len(names):
        raise BertsmithError(
            f"The jobs succeeded, but a shard is missing from {store.root.uri}. Run again."
        )
    return found


def read_predictions(results: Sequence[Artifact]) -> Iterator[list[Prediction]]:
    return (part for result in results for part in _read_json_lines(result, SHARD_FILE))


def score_in_processes(store: Store, recipe: Recipe, jobs: Sequence[Shards]) -> None:
    """On the local pool. Each process gets a fraction of the cores, and one of the GPUs."""
    gpus, values = hardware.gpus(), strip_secrets(recipe).model_dump(mode="json")
    with ExitStack() as stack:
        children = []
        for number, job in enumerate(jobs):
            request = [store.root.uri, values, job.model_dump(mode="json"), number, len(jobs)]
            env = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)].uuid} if gpus else {}
            child = ChildProcess(f"Worker {number}", __name__, request, env)
            children.append(stack.enter_context(child))
        try:
            run_parallel({child.title: partial(list, child.events()) for child in children})
        except InterruptionError as error:
            raise InterruptionError(
                f"{error}\nRun again, perhaps with fewer workers. Finished shards are kept."
            ) from None


def _choose_export(store: Store, recipe: Recipe, model: ShardedModel) -> Export:
    def read(artifact: Artifact) -> Export:
        if export := read_export(Folder(artifact.uri), model.device):
            return export
        raise BertsmithError(f"{artifact.uri} is gone from the store. Run the recipe again.")

    if not (checkpoint := model.checkpoint):
        return read(model.export)
    stored = selection.stored_exports(store, checkpoint.digest, selection.gpu_only_formats())
    format, problem = recipe.predict.format, None
    for engine in map(read, filter(None, [model.tensorrt, *stored])):
        if (engine.verified or format) and not (problem := engine.why_unusable("cuda")):
            return engine
    if format:
        raise InputError(
            f"No {FORMATS[format].title} can be used on this machine: "
            f"{FORMATS[format].why_unavailable() or problem or 'the model has none'}. "
            "Export the model on this pool, or leave predict.format out."
        )
    return selection.use_checkpoint(read(model.export), checkpoint)


def _read_json_lines(artifact: Artifact, name: str) -> Iterator[Any]:
    content = Folder(artifact.uri).read(name) or b""
    if hashlib.sha256(content).hexdigest() != artifact.digest_of(name):
        raise BertsmithError(
            f"{artifact.uri}/{name} does not match its checksum. Run `bertsmith store verify "
            "--repair`, and then the recipe again."
        )
    return map(json.loads, content.splitlines())


def _work(request: Any, _: SendEvent) -> None:
    location, recipe, shards, number, count = request
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[number % len(cores) :: count])
    score(Store(location), Recipe(**recipe), Shards(**shards))


if __name__ == "__main__":
    child_main(_work)
