"""Emit each promotion decision as a Prefect event and an artifact, for automations to act on."""

import logging

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.runtime import flow_run

from bertsmith.orchestration.reporting import artifact_key
from bertsmith.orchestration.server import connect
from bertsmith.registry import Entry, Ledger
from bertsmith.report.markdown import escape_markdown
from bertsmith.results import Promotion
from bertsmith.store import Store


def emit_decision(name: str, promotion: Promotion) -> None:
    versions = promotion.model_dump(include={"challenger", "previous"})
    _emit(name, promotion.decision, promotion.version, promotion.reason, versions)


def emit_manual_change(entry: Entry, previous: int | None) -> None:
    """A manual promotion or rollback, made outside any flow."""
    connect()
    action = entry.action.replace("_", "-")
    _emit(entry.name, action, entry.version, entry.reason, {"previous": previous})
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # it warns of every wait
    EventsWorker.drain_all()


def _emit(
    name: str, decision: str, version: int | None, reason: str, versions: dict[str, int | None]
) -> None:
    payload: dict[str, object] = {"name": name, "decision": decision, "version": version}
    payload |= {"reason": reason, **versions}
    if version:
        ledger = Ledger(Store(), name)
        folder = ledger.version_folder(ledger.version(version)).uri
        payload |= {"model": ledger.model_uri(version), "folder": folder}
    resource = {"prefect.resource.id": f"bertsmith.model.{name}", "prefect.resource.name": name}
    emit_event(f"bertsmith.model.{decision}", resource, payload=payload)
    status = f"The champion is version {version}." if version else "There is no champion."
    artifact = ArtifactCreate(
        type="markdown",
        key=artifact_key(name, "decision"),
        description=f"{decision.capitalize()}. {status}",
        data=f"## {escape_markdown(name)}: {decision}\n\n{status}\n\n{escape_markdown(reason)}",
        flow_run_id=flow_run.id,
    )
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)
