"""What a parent and its job tell each other. It goes through the store, never through Prefect."""

import logging
import threading
import time
from importlib.metadata import version
from typing import Any, Literal, Self

from pydantic import BaseModel

from bertsmith.errors import InputError
from bertsmith.recipe import Recipe
from bertsmith.steps.export import Exports
from bertsmith.steps.sharding import Shards
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.jobs import Device, EngineName

FORMAT_VERSION = 1
PULSE_SECONDS = 10

log = logging.getLogger(__name__)


class Order(BaseModel):
    format_version: int = FORMAT_VERSION
    bertsmith: str = version("bertsmith")
    work: str
    # Where the parent will look for the result.
    key: str
    device: Device
    recipe: Recipe

    def name_in(self, store: Store) -> str:
        """The same for every parent that wants this work, so that they share one job."""
        return digest_of_values([store.root.uri, self.work, self.key])

    def write(self, store: Store) -> None:
        store.root.write_json(f"jobs/{self.name_in(store)}.json", self.model_dump(mode="json"))

    @staticmethod
    def read(store: Store, name: str) -> "Order":
        record = store.root.read_json(f"jobs/{name}.json", FORMAT_VERSION)
        if record is None:
            raise InputError(
                f"This machine does not find its job in the store {store.root.uri}. Give the pool "
                "access to that bucket, or mount that folder at the same path."
            )
        check_version(record["bertsmith"])
        kinds: dict[str, type[Order]] = {"predict": PredictOrder, "doctor": DoctorOrder}
        return kinds.get(record["work"], ModelOrder)(**record)


class ModelOrder(Order):
    work: Literal["train", "score", "tensorrt"]
    model: Artifact
    splits: Splits
    scores: Artifact | None = None
    onnx: Exports | None = None


class PredictOrder(Order):
    work: Literal["predict"] = "predict"
    shards: Shards


class DoctorOrder(Order):
    work: Literal["doctor"] = "doctor"
    # Those that this image must have.
    engines: list[EngineName]


def check_version(parents: str) -> None:
    if parents != version("bertsmith"):
        raise InputError(
            f"The pool's image has bertsmith {version('bertsmith')}, and the flow that sent this "
            f"job has {parents}. Build the image again with `bertsmith deploy --pool POOL --build`."
        )


class Pulse:
    """A job's sign of life and its progress. A dead host leaves its run Running for ever."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._progress: dict[str, Any] = {}
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def set(self, text: str, share: float) -> None:
        self._progress = {"text": text, "share": share}

    def read(self) -> dict[str, Any]:
        return self.store.read_note("pulses", self.name)

    def _beat(self) -> None:
        while not self._ended.is_set():
            try:
                self.store.write_note("pulses", self.name, {"time": time.time(), **self._progress})
            except Exception as error:  # a bucket client has many kinds; none should end the job
                log.debug("No pulse: %s", error)
            self._ended.wait(PULSE_SECONDS)
