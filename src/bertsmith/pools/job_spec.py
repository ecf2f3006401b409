"""The kinds of job. A parent flow and its job talk through the store, never through Prefect."""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Literal, TypedDict, cast

from pydantic import BaseModel

from bertsmith.engines.config import DeviceType, EngineName
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats import tensorrt
from bertsmith.models.config import read_config
from bertsmith.recipe import Recipe
from bertsmith.runtime import hardware
from bertsmith.steps.evaluate import evaluate, scoring_step
from bertsmith.steps.export import Exports, export_tensorrt
from bertsmith.steps.fine_tune import fine_tune, fine_tune_step
from bertsmith.steps.sharding import Shards, score
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.digests import digest_of_values
from bertsmith.training.resolve import pool_runtime

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 10
_HEARTBEAT_NOTES = "pulses"  # the stored name

log = logging.getLogger(__name__)


class RunCancelledError(BertsmithError):
    """The parent's own run was cancelled, so not even an optional step is skipped."""


class JobSpec(BaseModel):
    format_version: int = FORMAT_VERSION
    bertsmith: str = version("bertsmith")
    work: str
    # Where the parent will look for the result.
    key: str
    device: DeviceType
    recipe: Recipe

    def job_id(self, store: Store) -> str:
        """The same for every parent that needs this work, so that they share one job."""
        return digest_of_values([store.root.uri, self.work, self.key])

    def write(self, store: Store) -> None:
        store.root.write_json(f"jobs/{self.job_id(store)}.json", self.model_dump(mode="json"))

    @abstractmethod
    def run(self, store: Store) -> None:
        """On the pool: check that this machine is what the parent expects, and do the work."""


class ModelJobSpec(JobSpec):
    work: Literal["train", "score", "tensorrt"]
    model: Artifact
    splits: Splits
    scores: Artifact | None = None
    onnx: Exports | None = None

    def run(self, store: Store) -> None:
        if self.work == "tensorrt":
            self._build_tensorrt_engine(store)
            return
        recipe, model, splits = self.recipe, self.model, self.splits
        if not hardware.is_installed(engine := recipe.train.engine):
            raise InputError(
                f"The pool's image has no {engine}, which this run needs. Build an image for each "
                f"engine with `bertsmith deploy --pool {recipe.compute.pool} --build`, or set "
                "train.engine to the one that it has."
            )
        runtime = pool_runtime(recipe, read_config(fetch_json_files(model)), self.device)
        if self.work == "train":
            step = fine_tune_step(recipe, model, splits, runtime.engine, runtime.precision)
        else:
            step = scoring_step(recipe, model, splits, runtime.engine)
        if step.key != self.key:
            raise InputError(
                "The pool's image has different bertsmith code from the flow that sent this job. "
                "Build the image again with `bertsmith deploy --pool POOL --build`."
            )
        if self.work == "train":
            model = fine_tune(store, recipe, model, splits).artifact
            if splits.selection:  # saves the promotion gate a job of its own
                evaluate(store, recipe, model, splits.without_test())
        evaluate(store, recipe, model, splits)

    def _build_tensorrt_engine(self, store: Store) -> None:
        """The engine's key holds this machine's GPU, so a record tells the parent where it is."""
        assert self.scores
        assert self.onnx
        if reason := tensorrt.why_unavailable():
            store.put_record("engines", self.key, {"skipped": f"on the pool, {reason}"})
            return
        recipe = self.recipe._with_overrides({"export.formats": None})
        exports = export_tensorrt(store, recipe, self.model, self.splits, self.scores, self.onnx)
        if exports.not_built:
            raise BertsmithError(exports.not_built["tensorrt"].reason)
        store.put_record("engines", self.key, {"key": exports.built["tensorrt"].key})


class PredictJobSpec(JobSpec):
    work: Literal["predict"] = "predict"
    shards: Shards

    def run(self, store: Store) -> None:
        score(store, self.recipe, self.shards)


class DoctorJobSpec(JobSpec):
    work: Literal["doctor"] = "doctor"
    # Those that the image must have.
    engines: list[EngineName]

    def run(self, store: Store) -> None:
        from bertsmith.doctor import check_machine

        checks = check_machine(store, self.recipe, self.engines, self.device)
        store.put_record("doctor", self.key, {"checks": [asdict(check) for check in checks]})


def read_job_spec(store: Store, job_id: str) -> JobSpec:
    record = store.root.read_json(f"jobs/{job_id}.json", FORMAT_VERSION)
    if record is None:
        raise InputError(
            f"This machine does not find its job in the store {store.root.uri}. Give the pool "
            "access to that bucket, or mount that folder at the same path."
        )
    check_version(record["bertsmith"])
    classes: dict[str, type[JobSpec]] = {"predict": PredictJobSpec, "doctor": DoctorJobSpec}
    return classes.get(record["work"], ModelJobSpec)(**record)


def check_version(parent_version: str) -> None:
    if parent_version != version("bertsmith"):
        raise InputError(
            f"The pool's image has bertsmith {version('bertsmith')}, and the flow that sent this "
            f"job has {parent_version}. Build the image again with `bertsmith deploy --pool POOL "
            "--build`."
        )


class Heartbeat(TypedDict, total=False):
    """Shows that a job is alive: Prefect leaves the run of a dead host Running for ever."""

    time: float
    text: str
    share: float  # the fraction that is done


def read_heartbeat(store: Store, job_id: str) -> Heartbeat:
    return cast(Heartbeat, store.get_record(_HEARTBEAT_NOTES, job_id))


@contextmanager
def send_heartbeats(store: Store, job_id: str) -> Iterator[Callable[[str, float], None]]:
    """Yields the callback that sets the progress in them."""
    progress, ended = Heartbeat(), threading.Event()

    def beat() -> None:
        while not ended.is_set():
            try:
                store.put_record(_HEARTBEAT_NOTES, job_id, {"time": time.time(), **progress})
            except Exception as error:  # a bucket client has many kinds; none should end the job
                log.debug("No heartbeat: %s", error)
            ended.wait(HEARTBEAT_SECONDS)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield lambda text, fraction: progress.update({"text": text, "share": fraction})
    finally:
        ended.set()
