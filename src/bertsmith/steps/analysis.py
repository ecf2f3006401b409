"""A scored split's interval, scores by class, and baselines."""

from pathlib import Path
from typing import cast

from bertsmith.data.arrow import load_examples
from bertsmith.metrics import intervals
from bertsmith.objectives import baselines, get_objective, metric_range
from bertsmith.objectives.analysis import MIN_GROUPS, MIN_ROWS, Analysis, analyse
from bertsmith.objectives.examples import group_keys
from bertsmith.objectives.predictions import PREDICTIONS_FILE, read_predictions
from bertsmith.objectives.scores import mark_undefined, score_with_abstention
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.splitting import sample_examples
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store


def analyse_evaluation(store: Store, recipe: Recipe, splits: Splits, scores: Artifact) -> Analysis:
    scored = splits.encoded[splits.scored].examples

    def build(_: Path) -> StepOutput:
        units = group_keys(scored.load_with_groups(store))
        rows = read_predictions(store.local_path(scores))
        return StepOutput(dict(analyse(splits.settings.objective, splits.metric, rows, units)))

    inputs = {
        "the predictions": scores.digest_of(PREDICTIONS_FILE),
        "the scored split": scored.digest,
        "metric": splits.metric,
    }
    if scored.groups_digest:
        inputs["the groups"] = scored.groups_digest
    step = Step("analysis", 1, inputs, f"{recipe.name}: analyse")
    return cast(Analysis, store.get_or_build(step, build).metadata)


def add_scores(
    result: Result, store: Store, recipe: Recipe, splits: Splits, scores: Artifact
) -> None:
    """The metrics, the interval and the baselines, with a warning for any reason to doubt them."""
    objective = get_objective(splits.settings.objective)
    metric, raw = splits.metric, scores.metadata["metrics"]
    min_score = recipe.predict.min_score if "predict.min_score" in objective.recipe_keys else None
    # An undefined metric is stored as 0, so most runs need not read their predictions again.
    needed = min_score is not None or not all(raw.values())
    rows = read_predictions(store.local_path(scores)) if needed else []
    undefined = objective.undefined_metrics(rows) if rows else {}
    analysis = analyse_evaluation(store, recipe, splits, scores)

    result.split, result.metric = splits.scored, metric
    result.metrics = mark_undefined(raw, undefined)
    if analysis["interval"] and metric not in undefined:
        result.interval = intervals.clip_interval(analysis["interval"], *metric_range(metric))
    fitted = fit_baselines(store, recipe, splits)
    result.baselines = {name: mark_undefined(x, undefined) for name, x in fitted.items()}
    for export in (result.exports or {}).values():
        for metrics in filter(None, (export.metrics, export.checkpoint_metrics)):
            for name in undefined:
                del metrics[name]
    if min_score is not None:
        result.answered = score_with_abstention(objective.name, rows, min_score)

    count = result.data[splits.scored].rows
    for why in dict.fromkeys(undefined.values()):
        names = " and ".join(name for name in undefined if undefined[name] == why)
        verb = "are" if " and " in names else "is"
        result.warnings.append(f"{splits.scored}: {names} {verb} undefined, because {why}.")
    evidence = {"rows": count}
    if objective.scored_items:
        evidence[objective.scored_items] = sum(each["rows"] for each in analysis["classes"])
    few = next((f"{n} {noun}" for noun, n in evidence.items() if n < MIN_ROWS), None)
    if not few and not analysis["interval"]:
        few = f"fewer than {MIN_GROUPS} distinct texts or groups"
    if few:
        result.warnings.append(f"{splits.scored}: the scores rest on {few}, too few to trust.")
    elif result.answered and result.answered.rows < MIN_ROWS:
        result.warnings.append(
            f"{splits.scored}: {result.answered.rows} rows reach predict.min_score, too few to say "
            "how good the answered rows are."
        )


def fit_baselines(store: Store, recipe: Recipe, splits: Splits) -> dict[str, dict[str, float]]:
    objective = splits.settings.objective
    if not get_objective(objective).constant_baseline or "train" not in splits.encoded:
        return {}
    train, scored = splits.encoded["train"].examples, splits.encoded[splits.scored].examples

    def build(_: Path) -> StepOutput:
        examples = sample_examples(load_examples(train.path(store)), baselines.MAX_ROWS)
        return StepOutput(
            baselines.score_baselines(objective, examples, load_examples(scored.path(store)))
        )

    inputs = {"the train split": train.digest, "the scored split": scored.digest}
    return store.get_or_build(
        Step("baselines", 1, inputs, f"{recipe.name}: baselines"), build
    ).metadata
