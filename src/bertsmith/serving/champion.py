"""The model in service. It follows the registry, and is replaced only by one that has answered."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

from pydantic import BaseModel

from bertsmith.errors import BertsmithError, InputError
from bertsmith.inference.drift import Traffic, detect_drift
from bertsmith.inference.held_out import Observation
from bertsmith.inference.lookup import PinnedModel, pin_model
from bertsmith.inference.model import LoadedModel, load_model
from bertsmith.objectives.base import NO_OPTIONS, PredictOptions
from bertsmith.results import Drift
from bertsmith.serving.settings import Parameters, Settings

POLL_SECONDS = 1.0
# For a version that would not load. Its files may be restored, or its bucket may come back.
RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class ModelId(BaseModel):
    name: str
    version: int | None
    format: str


class UpdateFailure(NamedTuple):
    # None if the registry itself cannot be read.
    version: int | None
    error: str


class ServedModel:
    """One version, and the latest rows that it has predicted."""

    def __init__(self, pinned: PinnedModel, settings: Settings) -> None:
        self.pinned, self.defaults = pinned, settings.defaults
        self.model: LoadedModel = load_model(pinned.address, settings.format, settings.device)
        self.id = ModelId(name=pinned.name, version=pinned.version, format=self.model.export.format)
        self.recent: deque[Observation] = deque(maxlen=settings.drift_window)
        self.model.runner.warm_up()
        self.resolve(Parameters())  # refuses defaults that this version cannot honour
        self.self_test()

    def resolve(self, given: Parameters) -> tuple[str | None, PredictOptions]:
        """A request's question and options."""
        values = vars(self.defaults) | {key: getattr(given, key) for key in given.model_fields_set}
        if values["question"] is not None and not self.model.objective.takes_question:
            name = self.model.config.objective
            raise InputError(f"question has no meaning for {name}. Leave it out.")
        return values.pop("question"), self.model.options(**values)

    def self_test(self) -> None:
        model = self.model
        sample = model.objective.placeholder_input(model.config, lambda: model.tokenizer)
        model.predict([sample], self.defaults.question, NO_OPTIONS)

    def drift(self) -> Drift | None:
        if not (held_out := self.model.held_out):
            return None
        return detect_drift(held_out, Traffic.of(self.recent.copy(), held_out))


class Champion:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.current = ServedModel(pin_model(settings.model), settings)
        self.failure: UpdateFailure | None = None
        self._retry_at = 0.0
        self._stopped = threading.Event()

    def follow(self) -> None:
        """Until `stop`, in the background. Any other model than models:/NAME never changes."""
        if self.current.pinned.follows:
            threading.Thread(target=self._poll, name="champion", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def update(self) -> None:
        version = None
        try:
            pinned = pin_model(self.settings.model)
            if (version := pinned.version) != self.current.pinned.version:
                failed_before = self.failure and self.failure.version == version
                if failed_before and time.monotonic() < self._retry_at:
                    return
                # Requests that were accepted before this line finish on the old version.
                self.current = ServedModel(pinned, self.settings)
                log.info("Now serving %s.", pinned.address)
            self.failure = None
        except Exception as error:  # whatever it is, the old version must go on
            cause = str(error) if isinstance(error, BertsmithError) else repr(error)
            if (failure := UpdateFailure(version, cause)) != self.failure:
                what = (
                    f"Version {version} is not loaded" if version else "The registry cannot be read"
                )
                log.warning("%s, so %s stays. %s", what, self.current.pinned.address, cause)
            self.failure, self._retry_at = failure, time.monotonic() + RETRY_SECONDS

    def _poll(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            self.update()
