"""The end of a run: its report, its copy in `output`, and its result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bertsmith.evaluation import MISTAKES_FILE, PREDICTIONS_FILE, SQUAD_FILE
from bertsmith.export.package import FORMAT_VERSION as EXPORT_VERSION
from bertsmith.export.package import RECORD_FILE
from bertsmith.recipe import Recipe
from bertsmith.report import TEMPLATE, render
from bertsmith.results import Result, StepResult
from bertsmith.steps.download import Downloads
from bertsmith.steps.export import Exports
from bertsmith.steps.fine_tune import training_result
from bertsmith.steps.outcome import Outcome, Stored
from bertsmith.steps.tokenizing import Splits
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import describe, digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.output import copy_out, read_record

REPORT_FILE = "report.html"

Sources = dict[str, tuple[Artifact, str]]


def publish(
    store: Store,
    recipe: Recipe,
    downloads: Downloads,
    splits: Splits,
    scores: Stored,
    trained: Stored | None = None,
    exports: Sequence[Exports] = (),
) -> Result:
    steps: dict[str, Sequence[Outcome]] = {
        "download": [downloads],
        "tokenize": [splits],
        "fine_tune": [trained] if trained else [],
        "evaluate": [scores],
        "export": exports,
    }
    warnings = [text for parts in steps.values() for part in parts for text in part.warnings]
    evaluation = scores.artifact
    result = Result(
        steps={name: _summed(parts) for name, parts in steps.items() if parts},
        objective=splits.settings.objective,
        training=training_result(store, trained.artifact) if trained else None,
        model=trained.artifact.uri if trained else recipe.model,
        exports={k: v for part in exports for k, v in part.results.items()} if exports else None,
        warnings=list(dict.fromkeys(warnings)),
    )
    sources: Sources = {}
    if splits.labelled:
        result.data = {name: split.examples.counts for name, split in splits.encoded.items()}
        result.split, result.metrics = splits.scored, evaluation.facts["metrics"]
        result.findings = splits.findings
        result.predictions = f"{evaluation.uri}/{PREDICTIONS_FILE}"
        if SQUAD_FILE in evaluation.files:
            result.squad_predictions = f"{evaluation.uri}/{SQUAD_FILE}"
        report = _report(store, recipe, result, evaluation, trained)
        result.report = f"{report.uri}/{REPORT_FILE}"
        sources[REPORT_FILE] = report, REPORT_FILE
        for name in evaluation.files.keys() & {PREDICTIONS_FILE, SQUAD_FILE}:
            sources[name] = evaluation, name
    if recipe.output:
        output, model = Folder(recipe.output), trained.artifact if trained else downloads.model
        if exports:
            sources |= {name: (model, name) for name in model.files}
        for kind, export in (item for part in exports for item in part.built.items()):
            sources |= {f"exports/{kind}/{name}": (export, name) for name in export.files}
        kept = _still_good(output, model, result) if exports and not trained else []
        whole = tuple({f"exports/{n.split('/')[1]}/" for n in kept if n.startswith("exports/")})
        new = {n: x for n, x in sources.items() if n not in kept and not n.startswith(whole)}
        copy_out(store, output, new, kept)
        result.output = output.uri
    return result


def _still_good(output: Folder, model: Artifact, result: Result) -> list[str]:
    """Exporting into a model's own folder adds to it. A scored export gives way to no unscored."""
    files = (read_record(output) or {}).get("files", {})
    if any(files.get(name) != file.model_dump() for name, file in model.files.items()):
        return []
    redone = []
    for kind, export in (result.exports or {}).items():
        earlier = (output / f"exports/{kind}").read_json(RECORD_FILE, EXPORT_VERSION) or {}
        verified = earlier.get("check", {}).get("status") == "verified"
        if export.status in ("verified", "rejected") or (export.uri and not verified):
            redone.append(f"exports/{kind}/")
    return [name for name in files if not name.startswith((*redone, *model.files))]


def _summed(parts: Sequence[Outcome]) -> StepResult:
    seconds = round(sum(part.seconds for part in parts), 3)
    return StepResult(cached=all(part.cached for part in parts), seconds=seconds)


def _report(
    store: Store, recipe: Recipe, result: Result, evaluation: Artifact, trained: Stored | None
) -> Artifact:
    shown = {"objective", "data", "split", "metrics", "warnings"}
    context: dict[str, Any] = result.model_dump(include=shown) | {
        "name": recipe.name,
        "findings": result.findings and result.findings.model_dump(),
        "history": trained and trained.artifact.facts,
        "wrong": evaluation.facts["wrong"],
        "exports": {
            k: v.model_dump(exclude={"uri", "triton"}) for k, v in (result.exports or {}).items()
        },
    }

    def build(folder: Path) -> Built:
        mistakes = json.loads((store.local(evaluation) / MISTAKES_FILE).read_text())
        page = render(context | {"mistakes": mistakes})
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        return Built()

    inputs = {
        "the results": digest_of_values([context, evaluation.digest]),
        "the template": describe(TEMPLATE).sha256,
    }
    return store.cached(Step("report", 1, inputs, f"{recipe.name}: report"), build)
