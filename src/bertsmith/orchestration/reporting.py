"""Report a run to Prefect: its log lines, progress, scores, outputs and final task states."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.artifacts import (
    create_link_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import MissingContextError
from prefect.settings import get_current_settings

from bertsmith.components import POOLS
from bertsmith.errors import translate_disk_full
from bertsmith.objectives.scores import drop_undefined
from bertsmith.orchestration.mlflow_tracking import log_to_mlflow
from bertsmith.orchestration.unused_keys import objective_key_warnings, unused_key_warnings
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_text
from bertsmith.report.markdown import escape_markdown, escape_table_cell
from bertsmith.results import PredictResult, Result, describe_format, format_scores
from bertsmith.steps.publish import Run, champion_overwrite_warnings
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback
from bertsmith.training.resolve import device_warnings

_TASK_STATE_TIMEOUT_SECONDS = 15
_PROGRESS_INTERVAL_SECONDS = 5

_task_run_ids: ContextVar[list[UUID]] = ContextVar("task_runs")

log = logging.getLogger("bertsmith")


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


def register_task_run() -> None:
    if context := TaskRunContext.get():
        _task_run_ids.get([]).append(context.task_run.id)


@contextmanager
def progress_bar(step: str) -> Iterator[None]:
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


def report_result(recipe: Recipe, run: Run, result: Result, warnings: list[str]) -> Result:
    """Put the scores and the outputs' locations on the run's page, and in MLflow."""
    extra = [*warnings, *objective_key_warnings(recipe, run.splits.settings)]
    result.warnings = list(dict.fromkeys(result.warnings + extra))
    log_to_mlflow(recipe, result, run.model.metadata if run.trained else {}, str(recipe.name))
    if result.mlflow and result.mlflow.startswith("http"):
        key = artifact_key(str(recipe.name), "mlflow")
        create_link_artifact(result.mlflow, "This run in MLflow", key, "MLflow")
    if result.metrics:
        _create_scores_artifact(recipe, result)
    promotion = result.promotion
    role = "model" if promotion is None or promotion.challenger_serves else "challenger"
    locations = {role: result.model, "report": result.report, "predictions": result.predictions}
    locations["champion"] = promotion.in_service.model if promotion and promotion.in_service else ""
    locations["output"] = result.output or ""
    for name, export in (result.exports or {}).items():
        locations[name] = export.uri or f"{export.status}: {export.reason}"
    _report_outputs(recipe, locations, result.warnings)
    return result


def _create_scores_artifact(recipe: Recipe, result: Result) -> None:
    model, rows = result._scored_model_label, result.data[result.split].rows
    metrics = drop_undefined(result.metrics)
    scores = [
        {
            "split": result.split,
            "metric": name,
            "score": round(metrics[name], 6) if name in metrics else None,
            "rows": rows,
            "model": escape_table_cell(model),
        }
        for name in result.metrics
    ]
    summary = f"{model}: {format_scores(result.metrics)} on {rows:,} {result.split} rows."
    if result.answered:
        summary += f" With abstention, {result.answered}."
    if result.promotion and result.promotion.in_service:
        summary += f" In service is {result.promotion.in_service}."
    key = artifact_key(str(recipe.name), "scores")
    create_table_artifact(scores, key=key, description=escape_markdown(summary))


def log_early_warnings(recipe: Recipe, flow: str) -> list[str]:
    """Warn, before any work, of what the run will ignore or replace. Its result repeats these."""
    warnings = [
        *unused_key_warnings(recipe, flow),
        *champion_overwrite_warnings(Store(), recipe, flow),
    ]
    if POOLS[recipe.compute.pool].is_local and flow != "predict":
        warnings += device_warnings(recipe)
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def report_predictions(recipe: Recipe, result: PredictResult, warnings: list[str]) -> PredictResult:
    result.warnings += warnings
    get_run_logger().info(
        "Predicted %s rows with %s.", f"{result.rows:,}", describe_format(result.format)
    )
    _report_outputs(recipe, {"predictions": result.output or result.predictions}, result.warnings)
    return result


def _report_outputs(recipe: Recipe, locations: dict[str, str], warnings: list[str]) -> None:
    for warning in warnings:
        get_run_logger().warning("%s", redact_text(warning))
    outputs = [
        {"output": name, "where": escape_table_cell(uri)} for name, uri in locations.items() if uri
    ]
    key = artifact_key(str(recipe.name), "outputs")
    create_table_artifact(outputs, key=key, description="Outputs")


def artifact_key(name: str, suffix: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "model"
    return f"{slug}-{suffix}"


def _wait_for_task_states(ids: list[UUID]) -> None:
    """Task states travel as events, and a temporary server is stopped without waiting for them."""
    if not ids or get_current_settings().api.url or not FlowRunContext.get():
        return
    deadline = time.monotonic() + _TASK_STATE_TIMEOUT_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(
                task_run_filter=TaskRunFilter(id=TaskRunFilterId(any_=ids))
            )
            if sum(bool(run.state and run.state.is_final()) for run in runs) == len(ids):
                return
            time.sleep(0.1)
