"""Labelled rows as a frozen encoder's features, ready for a head to be fitted and scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from bertsmith.data.splits import assign_folds, stratified_ranks
from bertsmith.fitting.class_names import names_as_texts
from bertsmith.fitting.cross_validation import NO_FOLD, CrossValidation
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LOSSES, Floats
from bertsmith.models.pooling import Pooler, Pooling
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import decoding, get_objective
from bertsmith.objectives.examples import Example, Examples, group_keys, input_key, strata
from bertsmith.objectives.windows import Window
from bertsmith.recipe import Recipe
from bertsmith.steps.embed import embed
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files


@dataclass
class FrozenRows:
    config: InferenceConfig
    examples: Examples
    # In `validation`, the windows of the classes' names follow these.
    windows: Sequence[Window]
    pooler: Pooler
    validation: CrossValidation

    @property
    def uses_class_names(self) -> bool:
        return len(self.validation.folds) > len(self.windows)

    def windows_in(self, folds: Sequence[int]) -> list[Window]:
        return list(compress(self.windows, np.isin(self.validation.folds, folds)))

    def in_data_units(self, logits: Floats) -> Floats:
        mean, deviation = self.config.scale or (0, 1)
        return logits * deviation + mean

    def score(self, folds: Sequence[int], logits: Floats, metric: str) -> dict[str, float]:
        """Of these folds' logits, at the thresholds that suit them."""
        rows = self.examples, self.windows_in(folds), list(self.in_data_units(logits))
        return decoding.score_windows(*rows, decoding.tune_thresholds(*rows, self.config, metric))[
            1
        ]


def freeze(
    store: Store,
    recipe: Recipe,
    model: Artifact,
    pooling: Pooling,
    config: InferenceConfig,
    examples: Examples,
) -> FrozenRows:
    objective, folder = get_objective(config.objective), fetch_json_files(model)
    names = _name_examples(examples[0], config)
    encoded = objective.encode([*examples, *names], load_tokenizer(folder), config)
    windows = [window for window in encoded if window.example < len(examples)]
    vectors = embed(store, recipe, model, pooling, encoded)
    pooler = Pooler(parse_architecture(read_config(folder)), pooling, vectors)

    owners, classes = [window.example for window in encoded], list(strata(examples))
    folds = [*assign_folds(group_keys(examples), classes), *[NO_FOLD] * len(names)]
    ranks = [*stratified_ranks(map(input_key, examples), classes), *[0.0] * len(names)]
    loss, targets = (
        LOSSES[objective.loss](objective.num_outputs(config)),
        [x.targets for x in encoded],
    )
    if weights := recipe.train.class_weights:
        counts = np.bincount(np.concatenate(targets), minlength=loss.outputs)
        loss.weigh_classes(weights, config.labels, counts, len(targets))
    validation = CrossValidation(
        pooler.features(vectors), targets, np.array(folds)[owners], np.array(ranks)[owners], loss
    )
    return FrozenRows(config, examples, windows, pooler, validation)


def _name_examples(like: Example, config: InferenceConfig) -> list[Example]:
    if config.pairs or not get_objective(config.objective).has_classes:
        return []
    return [
        {"text": text, "labels": [name]} if "labels" in like else {"text": text, "label": name}
        for name, text in names_as_texts(config.labels).items()
    ]
