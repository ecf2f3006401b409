"""Report a run to Prefect: its warnings, scores, outputs and promotion decisions."""

import logging
import re

from prefect import get_client, get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.client.schemas.actions import ArtifactCreate
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.runtime import flow_run

from bertsmith.components import POOLS
from bertsmith.inference.lookup import pin_model
from bertsmith.objectives.scores import drop_undefined
from bertsmith.orchestration.mlflow_tracking import log_to_mlflow
from bertsmith.orchestration.server import connect
from bertsmith.orchestration.summary import (
    Summary,
    summarize_predictions,
    summarize_run,
    summarize_sweep,
)
from bertsmith.orchestration.unused_keys import objective_key_warnings, unused_key_warnings
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_text
from bertsmith.registry import Entry, Ledger
from bertsmith.report.markdown import escape_markdown, escape_table_cell
from bertsmith.results import (
    PredictResult,
    Promotion,
    Result,
    SweepResult,
    format_scores,
)
from bertsmith.steps.predict import PredictInputs
from bertsmith.steps.publish import Run, champion_overwrite_warnings
from bertsmith.store import Store
from bertsmith.training.resolve import device_warnings

log = logging.getLogger("bertsmith")


def report_result(recipe: Recipe, run: Run, result: Result, warnings: list[str]) -> Result:
    record_result(recipe, run, result, warnings)
    _report_summary(recipe, summarize_run(result, run, Store()))
    return result


def record_result(recipe: Recipe, run: Run, result: Result, warnings: list[str]) -> Result:
    """Put the scores and the outputs' locations on the run's page, and in MLflow."""
    extra = [*warnings, *objective_key_warnings(recipe, run.splits.config)]
    result.warnings = list(dict.fromkeys(result.warnings + extra))
    log_to_mlflow(recipe, result, run.model.metadata if run.trained else {}, str(recipe.name))
    if result.mlflow and result.mlflow.startswith("http"):
        key = _artifact_key(recipe.name, "mlflow")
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
    _report_outputs(recipe, locations)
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
    summary = f"{model}: {format_scores(result.metrics)} on {result._scored_rows}."
    if result.answered:
        summary += f" With abstention, {result.answered}."
    if result.promotion and result.promotion.in_service:
        summary += f" In service is {result.promotion.in_service}."
    create_table_artifact(scores, _artifact_key(recipe.name, "scores"), escape_markdown(summary))


def hint_at_auto(recipe: Recipe) -> None:
    if "model" not in recipe.model_fields_set:
        log.info(
            "No model is named, so DistilBERT is used. `--model auto` is often better and faster."
        )


def log_early_warnings(recipe: Recipe, flow: str) -> list[str]:
    """Warn, before any work, of what the run will ignore or replace. Its result repeats these."""
    warnings = unused_key_warnings(recipe, flow)
    warnings += champion_overwrite_warnings(Store(), recipe, flow)
    if POOLS[recipe.compute.pool].is_local and flow != "predict":
        warnings += device_warnings(recipe)
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def report_predictions(
    recipe: Recipe, inputs: PredictInputs, result: PredictResult, warnings: list[str]
) -> PredictResult:
    result.warnings += warnings
    if result.drift and result.drift.detected:
        pinned = pin_model(recipe.model)
        name = pinned.name if pinned.version else recipe.name
        payload = {"name": name, "model": recipe.model, **result.drift.model_dump()}
        emit_event("bertsmith.drift.detected", _model_resource(str(name)), payload=payload)
    _report_outputs(recipe, {"predictions": result.output or result.predictions})
    _report_summary(recipe, summarize_predictions(result, inputs.files))
    return result


def report_trials(recipe: Recipe, result: SweepResult) -> None:
    rows = [
        {
            "rank": trial.rank,
            "settings": escape_table_cell(trial.summary),
            result.metric: drop_undefined(trial.metrics).get(result.metric),
            "status": escape_table_cell(trial.error or trial.status),
        }
        for trial in result.trials
    ]
    description = f"Trials, ranked on {result.rows:,} validation rows"
    create_table_artifact(rows, _artifact_key(recipe.name, "trials"), description)


def report_sweep(recipe: Recipe, result: SweepResult, best: Run) -> None:
    _report_summary(recipe, summarize_sweep(result, best, Store()))


def _report_summary(recipe: Recipe, summary: Summary) -> None:
    for warning in summary.warnings:
        get_run_logger().warning("%s", redact_text(warning))
    get_run_logger().info("%s", redact_text(summary.as_text()))
    key = _artifact_key(recipe.name, "summary")
    create_markdown_artifact(redact_text(summary.as_markdown()), key, summary.as_caption())


def _report_outputs(recipe: Recipe, locations: dict[str, str]) -> None:
    outputs = [
        {"output": name, "where": escape_table_cell(uri)} for name, uri in locations.items() if uri
    ]
    create_table_artifact(outputs, _artifact_key(recipe.name, "outputs"), "Outputs")


def _artifact_key(name: str | None, suffix: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", str(name).lower()).strip("-") or "model"
    return f"{slug}-{suffix}"


def emit_decision(promotion: Promotion) -> None:
    versions = promotion.model_dump(include={"challenger", "previous"})
    _emit(promotion.name, promotion.decision, promotion.version, promotion.reason, **versions)


def emit_manual_change(entry: Entry, previous: int | None) -> None:
    """A manual promotion or rollback, made outside any flow."""
    connect()
    action = entry.action.replace("_", "-")
    _emit(entry.name, action, entry.version, entry.reason, previous=previous)
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # it warns of every wait
    EventsWorker.drain_all()


def _model_resource(name: str) -> dict[str, str]:
    return {"prefect.resource.id": f"bertsmith.model.{name}", "prefect.resource.name": name}


def _emit(name: str, decision: str, version: int | None, reason: str, **others: int | None) -> None:
    """An event for automations to act on, and an artifact."""
    payload = {"name": name, "decision": decision, "version": version, "reason": reason, **others}
    if version:
        ledger = Ledger(Store(), name)
        folder = ledger.version_folder(ledger.version(version)).uri
        payload |= {"model": ledger.model_uri(version), "folder": folder}
    emit_event(f"bertsmith.model.{decision}", _model_resource(name), payload=payload)
    status = f"The champion is version {version}." if version else "There is no champion."
    artifact = ArtifactCreate(
        type="markdown",
        key=_artifact_key(name, "decision"),
        description=f"{decision.capitalize()}. {status}",
        data=f"## {escape_markdown(name)}: {decision}\n\n{status}\n\n{escape_markdown(reason)}",
        flow_run_id=flow_run.id,
    )
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)
