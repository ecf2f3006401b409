"""The end of a run: its result, its report, and its copy in `output`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bertsmith import report
from bertsmith.export.package import FORMAT_VERSION as EXPORT_VERSION
from bertsmith.export.package import RECORD_FILE
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import VALIDATION_TOKENS
from bertsmith.objectives.predictions import (
    MISTAKES_FILE,
    PREDICTIONS_FILE,
    SQUAD_FILE,
    read_predictions,
)
from bertsmith.recipe import Recipe
from bertsmith.registry.ledger import PREFIX
from bertsmith.results import Result, StepResult
from bertsmith.steps.analysis import add_scores, analysis_of
from bertsmith.steps.download import Downloads
from bertsmith.steps.export import Exports
from bertsmith.steps.fine_tune import training_result
from bertsmith.steps.leakage import note_training_rows, rows_trained_on
from bertsmith.steps.outcome import Outcome, Stored
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import describe_folder, digest_of_files, digest_of_values
from bertsmith.store.file_ref import Place
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import CARD_FILE, copy_out, read_record

REPORT_FILE = "report.html"


class Run(BaseModel):
    """What each step of a flow gave."""

    downloads: Downloads
    splits: Splits
    scores: Stored
    trained: Stored | None = None
    exports: list[Exports] = []

    @property
    def model(self) -> Artifact:
        return self.trained.artifact if self.trained else self.downloads.model

    @property
    def steps(self) -> dict[str, Sequence[Outcome]]:
        steps: dict[str, Sequence[Outcome]] = {
            "download": [self.downloads],
            "tokenize": [self.splits],
            "fine_tune": [self.trained] if self.trained else [],
            "evaluate": [self.scores],
            "export": self.exports,
        }
        return {name: parts for name, parts in steps.items() if parts}


def publish(store: Store, recipe: Recipe, run: Run) -> Result:
    result = result_of(store, recipe, run)
    sources = files_of(store, recipe, run, result)
    if recipe.output:
        output = Folder(recipe.output)
        kept = _still_good(output, run.model, result) if run.exports and not run.trained else []
        whole = tuple({f"exports/{n.split('/')[1]}/" for n in kept if n.startswith("exports/")})
        new = {n: x for n, x in sources.items() if n not in kept and not n.startswith(whole)}
        copy_out(output, new, kept)
        result.output = output.uri
    return result


def result_of(store: Store, recipe: Recipe, run: Run) -> Result:
    splits, evaluation = run.splits, run.scores.artifact
    warnings = [text for parts in run.steps.values() for part in parts for text in part.warnings]
    exports = {kind: x for part in run.exports for kind, x in part.results.items()}
    result = Result(
        steps={name: summed(parts) for name, parts in run.steps.items()},
        objective=splits.settings.objective,
        training=training_result(store, run.model) if run.trained else None,
        model=run.model.uri if run.trained else recipe.model,
        exports=exports if run.exports else None,
        warnings=list(dict.fromkeys(warnings)),
    )
    if splits.labelled:
        result.data = {name: split.examples.counts for name, split in splits.encoded.items()}
        result.scored_model = _identity(recipe, run)
        add_scores(result, store, recipe, splits, evaluation)
        _check_leakage(result, store, recipe, run)
        result.findings = splits.findings
        result.predictions = f"{evaluation.uri}/{PREDICTIONS_FILE}"
        if SQUAD_FILE in evaluation.files:
            result.squad_predictions = f"{evaluation.uri}/{SQUAD_FILE}"
    return result


def _identity(recipe: Recipe, run: Run) -> str:
    name = str(recipe.name) if run.trained else run.downloads.name
    if not run.trained and name.startswith(PREFIX):
        return name
    if not run.trained and (revision := run.model.facts.get("revision")) and not is_remote(name):
        return f"{name.partition('@')[0]}@{revision}"
    return f"{name} (checkpoint {run.model.digest[:8]})"


def _check_leakage(result: Result, store: Store, recipe: Recipe, run: Run) -> None:
    splits, counts = run.splits, result.data[run.splits.scored]
    if run.trained:
        note_training_rows(store, run.model, run.downloads.model, splits.encoded["train"].examples)
    shared = rows_trained_on(store, recipe, run.downloads, splits.encoded[splits.scored].examples)
    if not shared:
        return
    counts.also_in_train = max(shared, counts.also_in_train or 0)
    result.warnings.append(
        f"{splits.scored}: the {'base ' * bool(run.trained)}model was trained on {shared:,} of "
        f"these {counts.rows:,} rows, which flatters the scores. Score it on other rows."
    )


def files_of(store: Store, recipe: Recipe, run: Run, result: Result) -> dict[str, Place]:
    """What an `output` folder gets, by name. Writes the report, and notes it in the result."""
    evaluation, sources = run.scores.artifact, dict[str, Place]()
    if run.splits.labelled:
        pages = _pages(store, recipe, run, result)
        result.report = f"{pages.uri}/{REPORT_FILE}"
        sources |= {name: pages.place(name) for name in pages.files}
        for name in evaluation.files.keys() & {PREDICTIONS_FILE, SQUAD_FILE}:
            sources[name] = evaluation.place(name)
    if run.exports:
        sources |= {name: run.model.place(name) for name in run.model.files}
    for kind, export in (item for part in run.exports for item in part.built.items()):
        sources |= {f"exports/{kind}/{name}": export.place(name) for name in export.files}
    if run.trained:
        # Outside the checkpoint's manifest: its digest must not depend on a name or a test file.
        card, folder = sources[CARD_FILE].local().read_bytes(), Folder(run.model.uri)
        if folder.read(CARD_FILE) != card:
            folder.write(CARD_FILE, card)
    return sources


def summed(parts: Sequence[Outcome]) -> StepResult:
    seconds = round(sum(part.seconds for part in parts), 3)
    return StepResult(cached=all(part.cached for part in parts), seconds=seconds)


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


def _curve_rows(splits: Splits) -> dict[str, Any]:
    """What training was validated on, which need not be what is scored."""
    held = splits.for_picking
    sampled = held.windows.facts["tokens"] > VALIDATION_TOKENS
    scored = held.examples.digest == splits.encoded[splits.scored].examples.digest
    return {"rows": held.examples.counts.rows, "sampled": sampled, "scored": scored and not sampled}


def _pages(store: Store, recipe: Recipe, run: Run, result: Result) -> Artifact:
    evaluation = run.scores.artifact
    champion = result.promotion and result.promotion.in_service
    shown = {"objective", "data", "split", "metrics", "metric", "interval", "baselines"}
    context: dict[str, Any] = {key: getattr(result, key) for key in shown} | {
        "data": {name: counts.model_dump() for name, counts in result.data.items()},
        "warnings": result.warnings,
        "promotion": result.promotion and result.promotion.model_dump(),
        "name": recipe.name,
        "scored_model": result._scored_in_words,
        "in_service": str(champion or ""),
        "answered": str(result.answered or ""),
        "kept_last": run.splits.too_few_to_pick,
        "curve": _curve_rows(run.splits) if run.trained else None,
        "base": run.trained and run.downloads.origin(recipe),
        "findings": result.findings and result.findings.model_dump(),
        "history": run.trained and run.model.facts,
        "wrong": evaluation.facts["wrong"],
        "exports": {
            k: v.model_dump(exclude={"uri", "triton"}) for k, v in (result.exports or {}).items()
        },
    }

    def build(folder: Path) -> Built:
        folder_of_scores = store.local(evaluation)
        mistakes = json.loads((folder_of_scores / MISTAKES_FILE).read_text())
        whole = analysis_of(store, recipe, run.splits, evaluation) | context
        marks = map(objective_named(result.objective).marks, read_predictions(folder_of_scores))
        given = {mark.given for row in marks for mark in row}
        page = report.page(whole | {"mistakes": mistakes, "predicted": given})
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        if run.trained:
            (folder / CARD_FILE).write_text(report.card(whole), encoding="utf-8")
        return Built()

    inputs = {
        "the results": digest_of_values([context, evaluation.digest]),
        "the templates": digest_of_files(describe_folder(report.TEMPLATES)),
    }
    return store.cached(Step("report", 2, inputs, f"{recipe.name}: report"), build)
