"""Prefect's flows and tasks, wrapped to use our secrets, log, cache and progress."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import MissingContextError
from prefect.settings import get_current_settings
from prefect.states import Completed

from bertsmith.errors import InputError, translate_disk_full
from bertsmith.orchestration.server import bypass_proxy_for_server, connect
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables, mask_secrets
from bertsmith.recipe.tables import snapshot_tables
from bertsmith.redaction import redact_text
from bertsmith.runtime import environment
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback

P = ParamSpec("P")
R = TypeVar("R")
OutcomeT = TypeVar("OutcomeT", bound=Outcome)

_TASK_STATE_TIMEOUT_SECONDS = 15
_PROGRESS_INTERVAL_SECONDS = 5
_task_run_ids: ContextVar[list[UUID]] = ContextVar("task_runs")

log = logging.getLogger("bertsmith")

bypass_proxy_for_server()  # for Prefect's own commands, which load a flow and then call the server


class _SecretMaskingFlow(Flow[P, R]):
    """Keeps secrets and rows out of the parameters that the server stores."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Before Prefect sees them, or it would store the rows as a parameter.
        args = tuple(map(snapshot_tables, args))
        kwargs = {name: snapshot_tables(value) for name, value in kwargs.items()}
        bypass_proxy_for_server()
        if not get_current_settings().api.url and not FlowRunContext.get():
            connect()
        return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect returns a plain Flow
        return changed

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(mask_secrets(super().serialize_parameters(parameters)))


def flow(function: Callable[P, R]) -> Flow[P, R]:
    return _SecretMaskingFlow(function, name=function.__name__, persist_result=False)


@contextmanager
def with_secrets(recipe: Recipe) -> Iterator[Recipe]:
    """Load the recipe's Secret blocks as this run's variables, and expand each ${NAME}."""
    secrets = {}
    for variable, block in recipe.secrets.items():
        try:
            secret: Any = Secret.load(block, _sync=True)  # type: ignore[call-arg]
        except ValueError:
            raise InputError(
                f"secrets.{variable}: the Prefect server has no Secret block of that name. Create "
                "one under Blocks in its UI."
            ) from None
        secrets[variable] = str(secret.get())
    with environment.use_secrets(secrets):
        yield expand_variables(recipe)


class _RunLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            get_run_logger().log(record.levelno, "%s", redact_text(record.getMessage()))
        except MissingContextError:
            if log.handlers == [self]:  # such as a Predictor, after the flow
                logging.getLogger().handle(record)


_RUN_LOG_HANDLER = _RunLogHandler()


@contextmanager
def run_reporting() -> Iterator[None]:
    """Wrap a flow's body: forward our log to the run, and wait for its task states at the end."""
    log.addHandler(_RUN_LOG_HANDLER)
    log.propagate = False  # Prefect prints the run's copy
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    token = _task_run_ids.set([])
    try:
        with translate_disk_full():
            yield
    finally:
        _wait_for_task_states(_task_run_ids.get())
        _task_run_ids.reset(token)


def _wait_for_task_states(ids: list[UUID]) -> None:
    """Task states travel as events, and a temporary server is stopped without waiting for them."""
    if not ids or get_current_settings().api.url or not FlowRunContext.get():
        return
    deadline = time.monotonic() + _TASK_STATE_TIMEOUT_SECONDS
    ours = TaskRunFilter(id=TaskRunFilterId(any_=ids))
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(task_run_filter=ours)
            if sum(bool(run.state and run.state.is_final()) for run in runs) == len(ids):
                return
            time.sleep(0.1)


def cached_task(
    name: str, step: Callable[Concatenate[Store, Recipe, P], OutcomeT]
) -> Callable[Concatenate[Recipe, P], OutcomeT]:
    """Make a step a task whose cache is the store.

    Prefect's own cache pickles, and stays Cached after the files behind it are deleted. So it is
    off, and a task that computed nothing names its own state Cached.
    """

    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def run(recipe: Recipe, *inputs: Any, **options: Any) -> Any:
        if context := TaskRunContext.get():
            _task_run_ids.get([]).append(context.task_run.id)
        start = time.perf_counter()
        with _progress_bar(name):
            outcome = step(Store(), recipe, *inputs, **options)
        outcome.seconds = time.perf_counter() - start
        return Completed(name="Cached", data=outcome) if outcome.cached else outcome

    def call(recipe: Recipe, /, *inputs: P.args, **options: P.kwargs) -> OutcomeT:
        # Without return_state, a task that returns a state would give that state, not its data.
        state = cast(Any, run)(recipe, *inputs, **options, return_state=True)
        return cast(OutcomeT, state.result())

    return call


@contextmanager
def _progress_bar(step: str) -> Iterator[None]:
    """A progress bar on the run's page, for a step that reports its progress."""
    bar: Any = None
    next_update = 0.0

    def update(_: str, fraction: float) -> None:
        nonlocal bar, next_update
        if fraction < 1 and time.monotonic() < next_update:
            return
        next_update = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        with suppress(httpx.HTTPError):  # never worth failing a step for
            if bar is None:
                bar = create_progress_artifact(100 * fraction, description=step)
            else:
                update_progress_artifact(bar, 100 * fraction)

    token = progress_callback.set(update if get_current_settings().api.url else None)
    try:
        yield
        if bar:
            update("", 1)
    finally:
        progress_callback.reset(token)
