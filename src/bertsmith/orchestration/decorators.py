"""Prefect's flows and tasks, wrapped to use our secrets, log, cache and progress."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import ParameterTypeError
from prefect.settings import get_current_settings
from prefect.states import Completed, Failed
from pydantic import TypeAdapter, ValidationError, WithJsonSchema

from bertsmith.errors import BertsmithError, InputError, translate_disk_full
from bertsmith.orchestration.forms import form_schema, from_form
from bertsmith.orchestration.naming import name_run, task_title
from bertsmith.orchestration.run_log import forward_log, hide_traceback
from bertsmith.orchestration.server import bypass_proxy_for_server, connect, use_running_up
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import format_errors
from bertsmith.recipe.secrets import expand_variables, mask_secrets
from bertsmith.recipe.tables import snapshot_tables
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

bypass_proxy_for_server()  # for Prefect's own commands, which load a flow and then call the server


class _SecretMaskingFlow(Flow[P, R]):
    """Keeps secrets and rows out of the parameters that the server stores."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Before Prefect sees them, or it would store the rows as a parameter.
        args = tuple(map(snapshot_tables, args))
        kwargs = {name: snapshot_tables(value) for name, value in kwargs.items()}
        bypass_proxy_for_server()
        with use_running_up():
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


def recipe_flow(function: Callable[[Recipe], R]) -> Flow[..., R]:
    """A flow of one recipe, with a short form. Bad input fails it with a message, no traceback."""
    [parameter] = inspect.signature(function).parameters.values()
    adapter = TypeAdapter[Recipe](parameter.annotation)

    def validate(values: Any) -> Recipe:
        try:
            return adapter.validate_python(from_form(values))
        except (ValidationError, InputError) as error:
            message = format_errors(error) if isinstance(error, ValidationError) else str(error)
            raise ParameterTypeError(message) from None

    @wraps(function)
    def run(recipe: Any) -> Any:
        context = FlowRunContext.get()
        if not (context and context.flow and context.flow.fn is run):  # called as `train.fn`
            with run_reporting():
                return function(validate(recipe))
        try:
            name_run(context, recipe := validate(recipe))
            with run_reporting():
                return function(recipe)
        except (BertsmithError, ParameterTypeError) as error:
            hide_traceback(error, as_last_line=True)
            return Failed(message=str(error), data=error)  # which the caller gets raised

    # Validated above, since Prefect would wrap the message in its own.
    form = Annotated[Any, WithJsonSchema(form_schema(function.__name__, enforced=True))]
    run.__annotations__ = {"recipe": form}
    run.__signature__ = inspect.Signature([parameter.replace(annotation=form)])  # type: ignore[attr-defined]
    return flow(run)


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


@contextmanager
def run_reporting() -> Iterator[None]:
    """Wrap a flow's body: forward our log to the run, and wait for its task states at the end."""
    forward_log()
    token = _task_run_ids.set([])
    try:
        with translate_disk_full():
            yield
    except BertsmithError as error:
        hide_traceback(error, as_last_line=False)
        raise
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
    name: str,
    step: Callable[Concatenate[Store, Recipe, P], OutcomeT],
    subject: Callable[..., str],
) -> Callable[Concatenate[Recipe, P], OutcomeT]:
    """Make a step a task whose cache is the store.

    Prefect's own cache pickles, and stays Cached after the files behind it are deleted. So it is
    off, and a task that computed nothing names its own state Cached. `subject` takes the task's
    arguments, and says what it works on.
    """

    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run(recipe: Recipe, *inputs: Any, **options: Any) -> Any:
        if context := TaskRunContext.get():
            _task_run_ids.get([]).append(context.task_run.id)
        start, store = time.perf_counter(), Store()
        try:
            with translate_disk_full(), _progress_bar(name):
                outcome = step(store, recipe, *inputs, **options)
        except BertsmithError as error:
            hide_traceback(error, as_last_line=True)
            return Failed(message=str(error), data=error)
        outcome.seconds = time.perf_counter() - start
        if outcome.cached:
            return Completed(name="Cached", data=outcome)
        outcome.reason = "; ".join(dict.fromkeys(store.rerun_reasons))
        message = f"Ran again, because {outcome.reason}." if outcome.reason else None
        return Completed(message=message, data=outcome)

    def call(recipe: Recipe, /, *inputs: P.args, **options: P.kwargs) -> OutcomeT:
        title = task_title(name, recipe, subject(recipe, *inputs))
        named: Any = run.with_options(task_run_name=lambda: title)  # a str would be a template
        # Without return_state, a task that returns a state would give that state, not its data.
        state = named(recipe, *inputs, **options, return_state=True)
        return cast(OutcomeT, state.result())

    return call


@contextmanager
def _progress_bar(step: str) -> Iterator[None]:
    """A progress bar on the run's page, for a step that reports its progress."""
    bar: Any = None
    next_update, shown = 0.0, -1

    def update(_: str, fraction: float) -> None:
        nonlocal bar, next_update, shown
        # Each update is a write, for which the server's other writers wait.
        if int(100 * fraction) == shown or (fraction < 1 and time.monotonic() < next_update):
            return
        next_update, shown = time.monotonic() + _PROGRESS_INTERVAL_SECONDS, int(100 * fraction)
        with suppress(httpx.HTTPError):  # never worth failing a step for
            if bar:
                update_progress_artifact(bar, 100 * fraction)
            elif fraction < 1:
                bar = create_progress_artifact(100 * fraction, description=step)

    token = progress_callback.set(update if get_current_settings().api.url else None)
    try:
        yield
        if bar:
            update("", 1)
    finally:
        progress_callback.reset(token)
