"""Gate: register the run's model, promote it if it passes, and sync `output` to the champion."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bertsmith.models.config import read_config, why_unsupported_architecture
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives.examples import ScoredRow, group_keys
from bertsmith.objectives.scores import drop_undefined, read_predictions
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import strip_secrets
from bertsmith.registry import changes, leakage
from bertsmith.registry.comparison import Challenger, assess, load_config
from bertsmith.registry.ledger import MODEL_URI_PREFIX, Ledger, Version
from bertsmith.registry.projects import Project, models_synced_to, overwrite_warning
from bertsmith.registry.row_hashes import save_hashes
from bertsmith.registry.rules import Verdict
from bertsmith.report import BASELINE_TITLES, unbeaten_baseline
from bertsmith.report.links import page_link
from bertsmith.report.model_page import model_page_uri, write_model_page
from bertsmith.results import ChampionScore, Promotion, Result
from bertsmith.runtime import hardware
from bertsmith.steps.breakdown import slice_indices
from bertsmith.steps.evaluate import evaluate as evaluate_locally
from bertsmith.steps.fine_tune import FineTuneMetadata
from bertsmith.steps.outcome import ArtifactOutcome, Outcome
from bertsmith.steps.publish import Run, build_output_files, build_result
from bertsmith.steps.tokenize import Splits, encode_split
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.output import write_output

Evaluate = Callable[[Store, Recipe, Artifact, Splits], ArtifactOutcome]

log = logging.getLogger(__name__)


class GateOutcome(Outcome):
    result: Result

    @property
    def cached(self) -> bool:
        return bool(self.result.promotion and self.result.promotion.decision == "unchanged")


def gate(
    store: Store, recipe: Recipe, run: Run, evaluate: Evaluate = evaluate_locally
) -> GateOutcome:
    splits = [run.splits.encoded[name].examples.file_ref for name in ("train", "validation")]
    project, registration = Project(store, recipe, run.splits.config, splits), None
    while True:
        ledger = project.find_ledger()
        if not registration or registration.recipe.name != ledger.name:
            renamed = recipe._with_overrides({"name": ledger.name})
            registration = _Registration(store, renamed, run, project, evaluate)
        if result := registration.attempt(ledger):
            break
        log.info("Another run has changed the history of %s, so the gate retries.", ledger.name)
    # On every run, so that an interrupted copy is finished by the next.
    output = changes.sync_output(store, ledger.name)
    write_model_page(store, ledger.name)
    result.links["model_page"] = page_link(store, model_page_uri(ledger))
    if recipe.output and output == Folder(recipe.output).uri:
        result.output = output
        others = (other for other in models_synced_to(store, output) if other.name != ledger.name)
        result.warnings += map(overwrite_warning, others)
    elif recipe.output:
        why = "the champion is for another task" if output else "there is no champion"
        result.warnings.append(f"output: nothing was written to {recipe.output}, because {why}.")
    return GateOutcome(result=result)


@dataclass
class _Registration:
    """Registers a run's model in one ledger. Its predictions and hashes are reused on a retry."""

    store: Store
    # With the ledger's name.
    recipe: Recipe
    run: Run
    project: Project
    evaluate: Evaluate

    def attempt(self, ledger: Ledger) -> Result | None:
        """None if another run has added to the history first."""
        recipe, model, state = self.recipe, self.run.model, ledger.state
        result = build_result(self.store, recipe, self.run)
        if ledger.name != (taken := self.project.recipe.name):
            result.warnings.append(
                f"{MODEL_URI_PREFIX}{taken} is another project's model, so this one is "
                f"{MODEL_URI_PREFIX}{ledger.name}. Give the recipe a `name` of its own; or if they "
                f"are one model, the name {taken!r}."
            )
        blocker = _check_required_exports(recipe, result)
        formats = sorted(name for name, export in (result.exports or {}).items() if export.uri)
        rows = self.run.splits.encoded["validation"].examples.digest
        inputs = digest_of_values([model.key, rows, recipe.gate.model_dump(), formats, blocker])
        champion = ledger.champion() if state.champion else None
        is_champion = bool(champion and champion.checkpoint == model.files)
        new_formats = [x for x in formats if champion and "uri" not in champion.exports.get(x, {})]
        output = requested = recipe.output and Folder(recipe.output).uri
        output_moved = requested not in (None, state.output)
        if champion and output_moved and not self.project.has_same_task(ledger, champion):
            output = state.output  # never copy another task's champion to this recipe's output
        if inputs == state.last_case or (is_champion and not blocker and not new_formats):
            return result if self._record_unchanged(ledger, result, is_champion, output) else None

        comparison = None
        if blocker:
            verdict = Verdict(False, blocker)
        elif is_champion:
            added = ", ".join(new_formats)
            verdict = Verdict(True, f"It is the champion's own model, with {added} added")
        elif model.digest in state.withdrawn:
            verdict = Verdict(False, "This model was replaced manually, so it is not promoted")
        else:
            verdict, comparison = assess(ledger, recipe.gate, self._challenger)
        number = ledger.latest_number + 1
        if verdict.promote:
            state, output = state.promote(number, verdict.new_benchmark), requested
        promotion = Promotion(
            decision="promoted" if verdict.promote else "kept",
            version=state.champion,
            reason=f"{verdict.reason}.{_baseline_note(result)}",
            challenger=number,
            previous=ledger.state.champion,
            comparison=comparison,
        )
        _attach_promotion(result, promotion, ledger, number)
        entries = [*state.entries, ledger.length + 1]
        state = state.model_copy(update={"entries": entries, "last_case": inputs, "output": output})
        version = self._store_version(ledger, result, blocker)
        entry = ledger.next_entry(promotion.decision, number, promotion.reason, state)
        entry.by, entry.added = "the gate", version
        if ledger.append(entry):
            return result
        ledger.version_folder(version).remove_all()
        return None

    def _record_unchanged(
        self, ledger: Ledger, result: Result, is_champion: bool, output: str | None
    ) -> bool:
        state, files = ledger.state, self.run.model.files
        scored, reason = state.champion, "The data and the recipe give the champion's own model."
        if not is_champion:
            identical = (x for x in ledger.versions_newest_first() if x.checkpoint == files)
            scored = next((version.number for version in identical), None)
            status = f"Version {state.champion} stays" if state.champion else "There is no"
            reason = f"Nothing has changed since the last decision. {status} champion"
            if (last := ledger.entry(state.entries[-1])).action == "kept":
                reason += f". Version {last.version} was not promoted: {last.reason}"
            else:
                reason += "; `bertsmith models show` has the history."
        promotion = Promotion(decision="unchanged", version=state.champion, reason=reason)
        _attach_promotion(result, promotion, ledger, scored)
        build_output_files(self.store, self.recipe, self.run, result)  # for the report
        if output == state.output:
            return True
        number, moved = state.champion or ledger.latest_number, {"output": output}
        reason, state = f"The output is now {output or 'nowhere'}.", state.model_copy(update=moved)
        return ledger.append(ledger.next_entry("unchanged", number, reason, state))

    def _store_version(self, ledger: Ledger, result: Result, blocker: str | None) -> Version:
        run, base, number = self.run, self.run.downloads, ledger.latest_number + 1
        exports = {k: x.model_dump(exclude={"triton"}) for k, x in (result.exports or {}).items()}
        for name in (name for name in exports if "uri" in exports[name]):
            exports[name]["uri"] = f"exports/{name}"
        data = {f"{name}_file": x.digest for name, x in run.downloads.data.items()}
        data |= {f"{name}_rows": x.examples.digest for name, x in run.splits.encoded.items()}
        libraries = hardware.package_versions("prefect", "onnx", "onnxruntime")
        scores = self._challenger.scores | {result.split: result.metrics}
        counts = {name: len(rows) for name, rows in self._challenger.scored_rows.items()}
        version = Version(
            number=number,
            folder=f"registry/models/{ledger.slug}/{number}-{uuid.uuid4().hex[:8]}",
            objective=result.objective,
            metric=result.metric,
            checkpoint=run.model.files,
            recipe=strip_secrets(self.recipe).model_dump(mode="json"),
            data=data,
            base_model=base.provenance(self.recipe) | {"digest": base.model.digest},
            libraries=libraries | run.model.metadata_as(FineTuneMetadata)["libraries"],
            scores={name: drop_undefined(metrics) for name, metrics in scores.items()},
            rows=counts | {result.split: result.data[result.split].rows},
            exports=exports,
            unfit=blocker,
            source=self.project.source,
            output=self.project.output,
            default_name=self.project.default_name,
        )
        files = build_output_files(self.store, self.recipe, run, result)
        write_output(ledger.version_folder(version), files, hardlink=True)
        save_hashes(self.store, version, self._challenger.row_hashes, self._challenger.label_hashes)
        return version

    @cached_property
    def _challenger(self) -> Challenger:
        store, splits, base = self.store, self.run.splits, self.run.downloads
        validation = splits.encoded["validation"].examples
        examples = validation.load_with_groups(store)
        seen = [x.examples.file_ref for x in (splits.encoded["train"], splits.selection_split)]
        inherited = leakage.inherited_rows(store, str(self.recipe.name), base.model, base.name)
        return Challenger(
            tokenizer=self.run.model.files["tokenizer.json"],
            config=splits.config,
            metric=splits.metric,
            examples=examples,
            group_ids=list(group_keys(examples)),
            predictions=self._predict(self.recipe, self.run.model, splits.without_test()),
            row_hashes=leakage.hash_rows(seen, inherited, examples),
            splits=self.project.splits,
            unigram_loss=self._unigram_loss,
            predict_version=self._predict_version,
            sources=[base.titles("train"), base.titles("validation")],
            slices=slice_indices(validation.load_sidecar("slices")),
        )

    def _predict_version(self, ledger: Ledger, version: Version) -> list[ScoredRow]:
        """On this run's validation rows, with the version's own tokenizer."""
        splits, model = self.run.splits, ledger.checkpoint(version)
        overrides = {"name": f"{self.recipe.name}/{version.number}"}
        if why_unsupported_architecture(read_config(fetch_json_files(model))):
            overrides["train.engine"] = "auto"
        recipe, config = self.recipe._with_overrides(overrides), load_config(ledger, version)
        examples = splits.encoded["validation"].examples
        encoded = encode_split(self.store, recipe, "validation", examples, model, config)
        validation = Splits(config=config, metric=splits.metric, encoded={"validation": encoded})
        return self._predict(recipe, model, validation)

    def _predict(self, recipe: Recipe, model: Artifact, splits: Splits) -> list[ScoredRow]:
        evaluation = self.evaluate(self.store, recipe, model, splits).artifact
        return read_predictions(self.store.local_path(evaluation))

    def _unigram_loss(self) -> float:
        """The validation cross-entropy of train's token counts, with Witten-Bell smoothing."""
        paths = (self.run.splits.encoded[name].path(self.store) for name in ("train", "validation"))
        size = load_tokenizer(fetch_json_files(self.run.model)).get_vocab_size()
        train, scored = (StoredWindows(path).target_counts(size) for path in paths)
        smoothed = train + max(int(np.count_nonzero(train)), 1) / len(train)
        return float(-(scored * np.log(smoothed / smoothed.sum())).sum() / max(scored.sum(), 1))


def _attach_promotion(
    result: Result, promotion: Promotion, ledger: Ledger, scored: int | None
) -> None:
    """Say which version the result's scores are of, and which one is in service if it is not."""
    result.promotion, promotion.name = promotion, ledger.name
    if scored:
        result.scored_model = ledger.model_uri(scored)
    if promotion.version and promotion.version != scored:
        champion = ledger.version(promotion.version)
        promotion.in_service = ChampionScore(
            model=ledger.model_uri(champion.number),
            metric=champion.metric,
            score=champion.scores.get("validation", {}).get(champion.metric),
            rows=champion.rows.get("validation"),
        )


def _baseline_note(result: Result) -> str:
    if not (name := unbeaten_baseline(result)):
        return ""
    metric = result.metric
    scores = f"{metric} {result.metrics[metric]:.4f} against {result.baselines[name][metric]:.4f}"
    rows = f"{result.data[result.split].rows:,} {result.split} rows"
    return f" The challenger is no better than {BASELINE_TITLES[name]}: {scores} on {rows}."


def _check_required_exports(recipe: Recipe, result: Result) -> str | None:
    required = ["onnx"] if recipe.export.formats is None else recipe.export.formats
    for name, export in (result.exports or {}).items():
        if name in required and not export.uri:
            # This text is hashed into the ledger's `last_case`.
            return f"Its {name} export is required, and was {export.status}: {export.reason}"
    return None
