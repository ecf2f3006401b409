"""What a parent flow and its job tell each other, through the store and never through Prefect."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Literal, TypedDict, cast

from pydantic import BaseModel

from bertsmith.engines.config import DeviceType, EngineName
from bertsmith.errors import InputError
from bertsmith.recipe import Recipe
from bertsmith.steps.export import Exports
from bertsmith.steps.sharding import Shards
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_values

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 10
_HEARTBEAT_NOTES = "pulses"  # the stored name

log = logging.getLogger(__name__)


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


class ModelJobSpec(JobSpec):
    work: Literal["train", "score", "tensorrt"]
    model: Artifact
    splits: Splits
    scores: Artifact | None = None
    onnx: Exports | None = None


class PredictJobSpec(JobSpec):
    work: Literal["predict"] = "predict"
    shards: Shards


class DoctorJobSpec(JobSpec):
    work: Literal["doctor"] = "doctor"
    # Those that the image must have.
    engines: list[EngineName]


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
