"""Publish: a run's result, its report, and its copy in `output`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from bertsmith import report
from bertsmith.formats.package import FORMAT_VERSION as EXPORT_VERSION
from bertsmith.formats.package import RECORD_FILE
from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.objectives.decoding import VALIDATION_TOKENS
from bertsmith.objectives.qa import SQUAD_FILE
from bertsmith.objectives.scores import PREDICTIONS_FILE
from bertsmith.recipe import Recipe
from bertsmith.registry.leakage import count_leaked_rows, record_training_split
from bertsmith.registry.ledger import MODEL_URI_PREFIX
from bertsmith.registry.projects import models_synced_to, overwrite_warning
from bertsmith.report.links import page_link, tensorboard_link
from bertsmith.report.rendering import templates_digest
from bertsmith.results import Result, StepResult
from bertsmith.sources.own_outputs import canonical_path
from bertsmith.steps.breakdown import join_predictions, score_slices
from bertsmith.steps.download import Downloads
from bertsmith.steps.evaluate import EvaluationMetadata, add_scores, analyse_evaluation
from bertsmith.steps.export import Exports
from bertsmith.steps.fine_tune import training_result
from bertsmith.steps.outcome import ArtifactOutcome, Outcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import MODEL_CARD_FILE, read_output_manifest, write_output


class Run(BaseModel):
    """The outcome of each step of a flow."""

    downloads: Downloads
    splits: Splits
    scores: ArtifactOutcome
    trained: ArtifactOutcome | None = None
    exports: list[Exports] = []
    # Out-of-fold predictions. `scores` are then of the training rows, only to verify exports by.
    cross_validation: ArtifactOutcome | None = None

    @property
    def evaluation(self) -> Artifact:
        """The one that is reported."""
        return (self.cross_validation or self.scores).artifact

    @property
    def model(self) -> Artifact:
        return self.trained.artifact if self.trained else self.downloads.model

    @property
    def steps(self) -> dict[str, Sequence[Outcome]]:
        steps: dict[str, Sequence[Outcome]] = {
            "download": [self.downloads],
            "choose_model": [self.downloads.choice] if self.downloads.choice else [],
            "tokenize": [self.splits],
            "fine_tune": [self.trained] if self.trained else [],
            "evaluate": [self.cross_validation or self.scores],
            "export": self.exports,
        }
        return {name: parts for name, parts in steps.items() if parts}


def publish(store: Store, recipe: Recipe, run: Run) -> Result:
    result = build_result(store, recipe, run)
    files = build_output_files(store, recipe, run, result)
    if recipe.output:
        output = Folder(recipe.output)
        kept = _files_to_keep(output, run.model, result) if run.exports and not run.trained else []
        folders = tuple({f"exports/{n.split('/')[1]}/" for n in kept if n.startswith("exports/")})
        new = {n: x for n, x in files.items() if n not in kept and not n.startswith(folders)}
        write_output(output, new, kept)
        result.output = output.uri
    return result


def build_result(store: Store, recipe: Recipe, run: Run, baselines: bool = True) -> Result:
    splits, evaluation = run.splits, run.evaluation
    warnings = [text for parts in run.steps.values() for part in parts for text in part.warnings]
    exports = {name: export for part in run.exports for name, export in part.results.items()}
    result = Result(
        steps={name: summarize_step(parts) for name, parts in run.steps.items()},
        objective=splits.config.objective,
        base_model=run.downloads.choice and run.downloads.choice.result,
        training=training_result(store, run.model) if run.trained else None,
        model=run.model.uri if run.trained else recipe.model,
        exports=exports if run.exports else None,
        warnings=list(dict.fromkeys(warnings)),
    )
    log_dir = result.training and result.training.tensorboard
    if log_dir and (curves := tensorboard_link(store, log_dir)):
        result.links["tensorboard"] = curves
    if splits.labelled:
        result.data = {name: split.examples.counts for name, split in splits.encoded.items()}
        result.scored_model, result.findings = _identify_model(recipe, run), splits.findings
        if not baselines:  # for a sweep's trial; without a train split, none is fitted
            scored_only = {splits.scored: splits.encoded[splits.scored]}
            splits = splits.model_copy(update={"encoded": scored_only})
        add_scores(result, store, recipe, splits, evaluation)
        _check_leakage(result, store, recipe, run)
        for export in exports.values() if result.folds else ():
            export.metrics = export.checkpoint_metrics = None  # they are of the training rows
        result.slices = score_slices(store, splits, evaluation)
        result.predictions = f"{_predictions(store, recipe, run).uri}/{PREDICTIONS_FILE}"
        if SQUAD_FILE in evaluation.files:
            result.squad_predictions = f"{evaluation.uri}/{SQUAD_FILE}"
    return result


def build_output_files(
    store: Store, recipe: Recipe, run: Run, result: Result
) -> dict[str, FileRef]:
    """The files of an `output` folder, by name. Writes the report, and notes it in the result."""
    evaluation, files = run.evaluation, dict[str, FileRef]()
    if run.splits.labelled:
        pages = _build_report(store, recipe, run, result)
        result.report = f"{pages.uri}/{report.REPORT_FILE}"
        result.links["report"] = page_link(store, result.report)
        files |= {name: pages.file_ref(name) for name in pages.files}
        files[PREDICTIONS_FILE] = _predictions(store, recipe, run).file_ref(PREDICTIONS_FILE)
        if SQUAD_FILE in evaluation.files:
            files[SQUAD_FILE] = evaluation.file_ref(SQUAD_FILE)
    if run.exports:
        files |= {name: run.model.file_ref(name) for name in run.model.files}
    for format, export in (item for part in run.exports for item in part.built.items()):
        files |= {f"exports/{format}/{name}": export.file_ref(name) for name in export.files}
    if run.trained:
        # Outside the checkpoint's manifest: its digest must not depend on a name or a test file.
        card, folder = files[MODEL_CARD_FILE].local_path().read_bytes(), Folder(run.model.uri)
        if folder.read(MODEL_CARD_FILE) != card:
            folder.write(MODEL_CARD_FILE, card)
    return files


def _predictions(store: Store, recipe: Recipe, run: Run) -> Artifact:
    titles = run.downloads.titles(run.splits.scored)
    return join_predictions(store, recipe, run.splits, run.evaluation, titles)


def summarize_step(parts: Sequence[Outcome]) -> StepResult:
    seconds = round(sum(part.seconds for part in parts), 3)
    return StepResult(cached=all(part.cached for part in parts), seconds=seconds)


def champion_overwrite_warnings(store: Store, recipe: Recipe, flow: str) -> list[str]:
    """A warning, if this run will write another model over a champion in its output folder."""
    if flow in ("evaluate", "predict"):  # those two refuse such a folder
        return []
    for ledger in models_synced_to(store, recipe.output):
        champion = ledger.champion()
        if flow == "retrain" and recipe.name in (ledger.name, champion.default_name):
            continue  # the gate will know whose it is
        folders = Folder(str(recipe.output)), ledger.version_folder(champion)
        copies = [canonical_path(folder.uri) for folder in folders]
        source = resolve_checkpoint(store, recipe.model) if flow == "export" else None
        if not source or canonical_path(source) not in copies:
            return [overwrite_warning(ledger)]
    return []


def _identify_model(recipe: Recipe, run: Run) -> str:
    name = str(recipe.name) if run.trained else run.downloads.name
    if not run.trained and name.startswith(MODEL_URI_PREFIX):
        return name
    if not run.trained and (revision := run.downloads.revision) and not is_remote(name):
        return f"{name.partition('@')[0]}@{revision}"
    return f"{name} (checkpoint {run.model.digest[:8]})"


def _check_leakage(result: Result, store: Store, recipe: Recipe, run: Run) -> None:
    splits, base, counts = run.splits, run.downloads, result.data[run.splits.scored]
    if run.trained:
        train = splits.encoded["train"].examples
        record_training_split(store, run.model, base.model, train.artifact, train.part)
    scored = splits.encoded[splits.scored].examples.file_ref
    if leaked := count_leaked_rows(store, base.model, base.name, scored, str(recipe.name)):
        counts.also_in_train = max(leaked, counts.also_in_train or 0)
        result.warnings.append(
            f"{splits.scored}: the {'base ' * bool(run.trained)}model was trained on {leaked:,} of "
            f"these {counts.rows:,} rows, which inflates the scores. Score it on other rows."
        )


def _files_to_keep(output: Folder, model: Artifact, result: Result) -> list[str]:
    """Exporting into a model's own folder adds to it. Unverified never replaces verified."""
    files = manifest.files if (manifest := read_output_manifest(output)) else {}
    if not model.files.items() <= files.items():
        return []
    replaced = []
    for format, export in (result.exports or {}).items():
        earlier = (output / f"exports/{format}").read_json(RECORD_FILE, EXPORT_VERSION) or {}
        verified = earlier.get("check", {}).get("status") == "verified"
        if export.status in ("verified", "rejected") or (export.uri and not verified):
            replaced.append(f"exports/{format}/")
    return [name for name in files if not name.startswith((*replaced, *model.files))]


def _training_details(recipe: Recipe, run: Run) -> report.TrainingDetails:
    selection, scored = run.splits.selection_split, run.splits.encoded[run.splits.scored]
    sampled = selection.tokens > VALIDATION_TOKENS
    return report.TrainingDetails(
        base=run.downloads.provenance(recipe),
        history=run.model.metadata,
        kept_last=run.splits.selection_too_small,
        cross_validated=run.splits.cross_validated,
        curve_rows=selection.examples.counts.rows,
        curve_is_sampled=sampled,
        curve_is_scored=selection.examples.digest == scored.examples.digest and not sampled,
    )


def _build_report(store: Store, recipe: Recipe, run: Run, result: Result) -> Artifact:
    evaluation = run.evaluation
    training = _training_details(recipe, run) if run.trained else None
    wrong = evaluation.metadata_as(EvaluationMetadata)["wrong"]
    titles = run.downloads.titles(run.splits.scored)
    pages = report.Report(str(recipe.name), result, training, wrong, titles)

    def build(folder: Path) -> StepOutput:
        analysis = analyse_evaluation(store, recipe, run.splits, evaluation)
        pages.write(folder, analysis, store.local_path(evaluation))
        return StepOutput()

    inputs = {
        "the results": digest_of_values([pages.context, evaluation.digest]),
        "the templates": templates_digest(),
    }
    return store.get_or_build(Step("report", 2, inputs, f"{recipe.name}: report"), build)
