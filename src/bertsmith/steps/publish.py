"""The end of a run: its result, its report, and its copy in `output`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bertsmith import report
from bertsmith.evaluation import MISTAKES_FILE, PREDICTIONS_FILE, SQUAD_FILE
from bertsmith.export.package import FORMAT_VERSION as EXPORT_VERSION
from bertsmith.export.package import RECORD_FILE
from bertsmith.recipe import Recipe
from bertsmith.results import Result, StepResult
from bertsmith.steps.analysis import analysis_of, baselines_of
from bertsmith.steps.download import Downloads
from bertsmith.steps.export import Exports
from bertsmith.steps.fine_tune import training_result
from bertsmith.steps.outcome import Outcome, Stored
from bertsmith.steps.tokenizing import Splits
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import describe_folder, digest_of_files, digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.output import CARD_FILE, copy_out, read_record
from bertsmith.store.place import Place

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
        result.split, result.metrics = splits.scored, evaluation.facts["metrics"]
        interval = analysis_of(store, recipe, splits, evaluation)["interval"]
        result.metric, result.interval = splits.metric, interval and tuple(interval)
        result.baselines = baselines_of(store, recipe, splits)
        result.findings = splits.findings
        result.predictions = f"{evaluation.uri}/{PREDICTIONS_FILE}"
        if SQUAD_FILE in evaluation.files:
            result.squad_predictions = f"{evaluation.uri}/{SQUAD_FILE}"
    return result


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


def _pages(store: Store, recipe: Recipe, run: Run, result: Result) -> Artifact:
    evaluation = run.scores.artifact
    shown = {"objective", "data", "split", "metrics", "metric", "interval", "baselines"}
    context: dict[str, Any] = {key: getattr(result, key) for key in shown} | {
        "data": {name: counts.model_dump() for name, counts in result.data.items()},
        "warnings": result.warnings,
        "promotion": result.promotion and result.promotion.model_dump(),
        "name": recipe.name,
        "base": run.trained and run.downloads.origin(recipe),
        "findings": result.findings and result.findings.model_dump(),
        "history": run.trained and run.model.facts,
        "wrong": evaluation.facts["wrong"],
        "exports": {
            k: v.model_dump(exclude={"uri", "triton"}) for k, v in (result.exports or {}).items()
        },
    }

    def build(folder: Path) -> Built:
        mistakes = json.loads((store.local(evaluation) / MISTAKES_FILE).read_text())
        whole = analysis_of(store, recipe, run.splits, evaluation) | context
        page = report.page(whole | {"mistakes": mistakes})
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        if run.trained:
            (folder / CARD_FILE).write_text(report.card(whole), encoding="utf-8")
        return Built()

    inputs = {
        "the results": digest_of_values([context, evaluation.digest]),
        "the templates": digest_of_files(describe_folder(report.TEMPLATES)),
    }
    return store.cached(Step("report", 2, inputs, f"{recipe.name}: report"), build)
