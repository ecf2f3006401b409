"""Gate: register the run's model, promote it if it has earned that, and bring `output` along."""

import logging
import uuid
from collections.abc import Iterator

from bertsmith.objectives import merit
from bertsmith.objectives.scores import defined
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.registry import Ledger, Version
from bertsmith.registry.changes import deliver
from bertsmith.registry.entries import State
from bertsmith.registry.ledger import PREFIX
from bertsmith.registry.rules import Verdict
from bertsmith.results import ChampionScore, Promotion, Result
from bertsmith.runtime import hardware
from bertsmith.steps.compare import Evaluate, Judge
from bertsmith.steps.evaluate import evaluate as evaluate_here
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.projects import Project, delivering_to, replacement_warning
from bertsmith.steps.publish import Run, files_of, result_of
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.output import copy_out

log = logging.getLogger(__name__)


class Decided(Outcome):
    result: Result

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        return iter(())

    @property
    def cached(self) -> bool:
        return bool(self.result.promotion and self.result.promotion.decision == "unchanged")


def gate(store: Store, recipe: Recipe, run: Run, evaluate: Evaluate = evaluate_here) -> Decided:
    project, judge = Project(store, recipe, run.splits), None
    while True:
        ledger = project.ledger()
        if not judge or judge.recipe.name != ledger.name:
            judge = Judge(store, recipe._with({"name": ledger.name}), run, evaluate)
        if result := _attempt(judge, ledger, project):
            break
        log.info("Another run has changed the history of %s, so the gate looks again.", ledger.name)
    # On every run, so that a copy that was cut short is finished by the next.
    delivered = deliver(store, ledger.name)
    if recipe.output and delivered == Folder(recipe.output).uri:
        result.output = delivered
        rivals = (each for each in delivering_to(store, delivered) if each.name != ledger.name)
        result.warnings += map(replacement_warning, rivals)
    elif recipe.output:
        why = "the champion is for another task" if delivered else "there is no champion"
        result.warnings.append(f"output: nothing was written to {recipe.output}, because {why}.")
    return Decided(result=result)


def _attempt(judge: Judge, ledger: Ledger, project: Project) -> Result | None:
    store, recipe, run, state = judge.store, judge.recipe, judge.run, ledger.state
    result = result_of(store, recipe, run)
    if ledger.name != (taken := project.recipe.name):
        result.warnings.append(
            f"{PREFIX}{taken} is another project's model, so this one is {PREFIX}{ledger.name}. "
            f"Give the recipe a `name` of its own; or if they are one model, the name {taken!r}."
        )
    unfit, wanted = _unfit(recipe, result), recipe.output and Folder(recipe.output).uri
    formats = sorted(kind for kind, export in (result.exports or {}).items() if export.uri)
    rows = run.splits.encoded["validation"].examples.digest
    case = digest_of_values([run.model.key, rows, recipe.gate.model_dump(), formats, unfit])
    champion = ledger.champion() if state.champion else None
    same = bool(champion and champion.checkpoint == run.model.files)
    # A folder that asks for one task's model must never get another's.
    foreign = (
        champion and wanted not in (None, state.output) and not project.is_like(ledger, champion)
    )
    output = state.output if foreign else wanted
    gained = [x for x in formats if champion and "uri" not in champion.exports.get(x, {})]

    if case == state.last_case or (same and not unfit and not gained):
        numbers = range(len(state.entries), 0, -1)
        twins = (n for n in numbers if ledger.version(n).checkpoint == run.model.files)
        scored = state.champion if same else next(twins, None)
        reason = "The data and the recipe give the champion's own model."
        if not same:
            standing = f"Version {state.champion} stays" if champion else "There is no"
            reason = f"Nothing has changed since the last decision. {standing} champion"
            last = ledger.entry(state.entries[-1])
            kept = f". Version {last.version} was not promoted: {last.reason}"
            reason += (
                kept if last.action == "kept" else "; `bertsmith models show` has the history."
            )
        promotion = Promotion(decision="unchanged", version=state.champion, reason=reason)
        _attach(result, promotion, ledger, scored)
        files_of(store, recipe, run, result)
        moved = ledger.next_entry(
            action="unchanged",
            version=state.champion or len(state.entries),
            reason=f"The output is now {output or 'nowhere'}.",
            state=state.model_copy(update={"output": output}),
        )
        return result if output == state.output or ledger.append(moved) else None

    found = None
    if unfit:
        verdict = Verdict(False, unfit)
    elif same:
        verdict = Verdict(True, f"It is the champion's own model, with {', '.join(gained)} added")
    elif run.model.digest in state.withdrawn:
        verdict = Verdict(False, "Someone has replaced this model by hand, so it stays out")
    else:
        verdict, found = judge.verdict(ledger)
    number = len(state.entries) + 1
    if verdict.promote:
        state, output = state.crowned(number, verdict.new_benchmark), wanted
    promotion = Promotion(
        decision="promoted" if verdict.promote else "kept",
        version=state.champion,
        reason=f"{verdict.reason}.{_beside_tfidf(result)}",
        challenger=number,
        previous=ledger.state.champion,
        comparison=found,
    )
    _attach(result, promotion, ledger, number)
    changes = {"entries": [*state.entries, ledger.length + 1], "last_case": case, "output": output}
    version = _version(judge, ledger, result, project)
    return _registered(judge, ledger, result, version, state.model_copy(update=changes))


def _attach(result: Result, promotion: Promotion, ledger: Ledger, scored: int | None) -> None:
    """Say which version the result's scores are of, and which one is in service if it is not."""
    result.promotion, promotion.name = promotion, ledger.name
    if scored:
        result.scored_model = f"{PREFIX}{ledger.name}/{scored}"
    if promotion.version and promotion.version != scored:
        champion = ledger.version(promotion.version)
        promotion.in_service = ChampionScore(
            model=f"{PREFIX}{ledger.name}/{champion.number}",
            metric=champion.metric,
            score=champion.scores.get("validation", {}).get(champion.metric),
            rows=champion.rows.get("validation"),
        )


def _beside_tfidf(result: Result) -> str:
    metric, theirs = result.metric, result.baselines.get("tfidf")
    if not (theirs and merit(metric, theirs[metric]) > merit(metric, result.metrics[metric])):
        return ""
    scores = f"{metric} {result.metrics[metric]:.4f} against {theirs[metric]:.4f}"
    rows = f"{result.data[result.split].rows:,} {result.split} rows"
    return f" The challenger loses to TF-IDF with a linear model: {scores} on {rows}."


def _registered(
    judge: Judge, ledger: Ledger, result: Result, version: Version, state: State
) -> Result | None:
    """None if another run has added to the history first."""
    assert result.promotion
    folder = ledger.files_of(version)
    copy_out(folder, files_of(judge.store, judge.recipe, judge.run, result), linked=True)
    judge.seen.write(folder)
    judge.labelled[0].write(folder)
    entry = ledger.next_entry(
        action=result.promotion.decision,
        version=version.number,
        reason=result.promotion.reason,
        by="the gate",
        added=version,
        state=state,
    )
    if ledger.append(entry):
        return result
    folder.remove_all()
    return None


def _unfit(recipe: Recipe, result: Result) -> str | None:
    required = ["onnx"] if recipe.export.formats is None else recipe.export.formats
    for kind, export in (result.exports or {}).items():
        if kind in required and not export.uri:
            return f"Its {kind} export is required, and was {export.status}: {export.reason}"
    return None


def _version(judge: Judge, ledger: Ledger, result: Result, project: Project) -> Version:
    run = judge.run
    path = f"registry/models/{ledger.slug}/{len(ledger.state.entries) + 1}-{uuid.uuid4().hex[:8]}"
    exports = {k: x.model_dump(exclude={"triton"}) for k, x in (result.exports or {}).items()}
    for kind in (kind for kind in exports if "uri" in exports[kind]):
        exports[kind]["uri"] = f"exports/{kind}"
    files = {f"{name}_file": each.artifact.digest for name, each in run.downloads.data.items()}
    scores, asked = judge.scores | {result.split: result.metrics}, project.recipe
    return Version(
        number=len(ledger.state.entries) + 1,
        folder=path,
        objective=result.objective,
        metric=result.metric,
        checkpoint=run.model.files,
        recipe=without_tokens(judge.recipe).model_dump(mode="json"),
        data=files | {f"{name}_rows": x.examples.digest for name, x in run.splits.encoded.items()},
        base_model=run.downloads.origin(judge.recipe) | {"digest": run.downloads.model.digest},
        libraries=hardware.versions("prefect", "onnx", "onnxruntime")
        | run.model.facts["libraries"],
        scores={name: defined(x) for name, x in scores.items()},
        rows={name: len(x) for name, x in judge.rows.items()}
        | {result.split: result.data[result.split].rows},
        exports=exports,
        unfit=_unfit(judge.recipe, result),
        source=project.source,
        output=project.output,
        default_name=asked.name if asked._has_default_name else None,
    )
