"""What is worked out from a scored split: the interval, each class, and the baselines."""

from pathlib import Path
from typing import Any

from bertsmith.data.arrow import load_examples
from bertsmith.data.splits import sample, units_of
from bertsmith.evaluation import PREDICTIONS_FILE, baselines, read_predictions
from bertsmith.evaluation.analysis import analyse
from bertsmith.recipe import Recipe
from bertsmith.steps.tokenizing import Splits
from bertsmith.store import Artifact, Built, Step, Store


def analysis_of(store: Store, recipe: Recipe, splits: Splits, scores: Artifact) -> dict[str, Any]:
    scored = splits.encoded[splits.scored].examples

    def build(_: Path) -> Built:
        units = list(units_of(load_examples(scored.path(store))))
        rows = read_predictions(store.local(scores))
        return Built(analyse(splits.settings.objective, splits.metric, rows, units))

    inputs = {
        "the predictions": scores.digest_of(PREDICTIONS_FILE),
        "the scored split": scored.digest,
        "metric": splits.metric,
    }
    return store.cached(Step("analysis", 1, inputs, f"{recipe.name}: analyse"), build).facts


def baselines_of(store: Store, recipe: Recipe, splits: Splits) -> dict[str, dict[str, float]]:
    objective = splits.settings.objective
    if objective not in baselines.WITH_BASELINES or "train" not in splits.encoded:
        return {}
    train, scored = splits.encoded["train"].examples, splits.encoded[splits.scored].examples

    def build(_: Path) -> Built:
        known = sample(load_examples(train.path(store)), baselines.MOST_ROWS)
        return Built(baselines.baselines(objective, known, load_examples(scored.path(store))))

    inputs = {"the train split": train.digest, "the scored split": scored.digest}
    return store.cached(Step("baselines", 1, inputs, f"{recipe.name}: baselines"), build).facts
