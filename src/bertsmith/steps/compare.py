"""Compare two models on the same rows, leaving out any that either has seen."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.errors import InputError, format_list
from bertsmith.metrics.intervals import MIN_GROUPS, MIN_ROWS, assign_groups
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective, resolve_metric, signed_score
from bertsmith.objectives.examples import (
    Example,
    ScoredRow,
    duplicate_key,
    group_keys,
)
from bertsmith.objectives.resolve_config import config_for_checkpoint
from bertsmith.objectives.scores import drop_undefined, read_predictions, score_rows
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import flatten_recipe
from bertsmith.registry import leakage, resolve_model
from bertsmith.registry.comparison import (
    class_names,
    compare_classes,
    paired_difference,
    respell_classes,
)
from bertsmith.registry.row_hashes import Hashes, fingerprints, load_row_hashes
from bertsmith.report import REPORT_FILE
from bertsmith.report.rendering import render, templates_digest
from bertsmith.results import ChangedRows, ComparedModel, ComparisonResult
from bertsmith.steps.download import download, scoring_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.tokenize import Splits, StoredExamples, encode_split, tokenize_for_scoring
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_values

CHANGES_FILE = "changes.jsonl"
_ROWS_SHOWN = 50
_INPUT_KEYS = ("file", "row", "text", "text_pair", "question")
# They say where a run's files went, or what followed training.
_IRRELEVANT_KEYS = ("name", "output", "secrets", "gate.", "sweep.", "predict.", "export.")


@dataclass
class _Model:
    """What the store knows of a model. Of one from elsewhere, that is only its checkpoint."""

    store: Store
    recipe: Recipe

    def __post_init__(self) -> None:
        recipe = self.recipe
        self.downloads = download(self.store, recipe, scoring_sources(recipe))
        self.name, self.checkpoint = self.downloads.name, self.downloads.model
        self.version = resolve_model(self.name, self.store).version
        folder = self.store.local_path(self.checkpoint)
        self.config = config_for_checkpoint(folder, self.name, recipe.tokenize, recipe.objective)
        self.training_splits = leakage.training_splits(self.store, self.checkpoint)

    @cached_property
    def seen(self) -> Hashes | None:
        if self.version:
            return load_row_hashes(self.store, self.version).seen
        return np.unique(leakage.hash_texts(self.training_splits)) if self.training_splits else None

    def held_out(self) -> StoredExamples | None:
        """Its test rows, or else its validation rows."""
        if not self.version:
            own = self.training_splits and self.store.artifact_at(self.training_splits[0].uri)
            if own and "validation.arrow" in own.files:
                return StoredExamples(artifact=own, part="validation")
            return None
        part = "test" if "test_rows" in self.version.data else "validation"
        for artifact in self.store.iter_artifacts("examples"):
            file = artifact.files.get(f"{part}.arrow")
            if file and file.sha256 == self.version.data[f"{part}_rows"]:
                return StoredExamples(artifact=artifact, part=part)
        return None

    def predict(self, examples: StoredExamples, metric: str) -> list[ScoredRow]:
        store, recipe, config = self.store, self.recipe, self.config
        encoded = encode_split(store, recipe, examples.part, examples, self.checkpoint, config)
        splits = Splits(config=config, metric=metric, encoded={examples.part: encoded})
        scores = evaluate(store, recipe, self.checkpoint, splits).artifact
        return read_predictions(store.local_path(scores))

    def settings(self) -> dict[str, Any]:
        """Its recipe, with what that left open as training resolved it."""
        settings = flatten_recipe(self.version.recipe) if self.version else {}
        if trained := leakage.find_fine_tune(self.store, self.checkpoint):
            inputs = self.store.manifest(trained.step, trained.key)["inputs"]
            settings |= {key: x for key, x in inputs.items() if key.startswith("train.")}
            if not self.version:
                settings["the base model's digest"] = inputs["the base model"][:12]
        if self.version:
            settings["the base model's revision"] = self.version.base_model["revision"]
            settings |= {f"{name}'s version": x for name, x in self.version.libraries.items()}
        settings |= {
            f"tokenize.{x}": getattr(self.config, x) for x in ("max_length", "stride", "keep")
        }
        return {key: x for key, x in settings.items() if not key.startswith(_IRRELEVANT_KEYS)}


def compare(store: Store, first: Recipe, second: Recipe) -> tuple[ComparisonResult, Artifact]:
    """The recipes differ only in their model. The artifact holds the report."""
    a, b = _Model(store, first), _Model(store, second)
    _check_comparable(a, b)
    objective = get_objective(b.config.objective)
    metric = resolve_metric(
        objective.name, second.metric or (b.version.metric if b.version else None)
    )
    stored, owner, source, warnings = _choose_rows(a, b)
    examples = stored.load_with_groups(store)
    unseen, hashes = np.ones(len(examples), bool), fingerprints(map(duplicate_key, examples))
    for model in (a, b):
        if model.seen is None:
            warnings.append(f"This store does not know which rows {model.name} was trained on.")
        else:
            unseen &= ~np.isin(hashes, model.seen)
    groups = list(compress(group_keys(examples), unseen))
    if len(set(groups)) < MIN_GROUPS:
        raise InputError(
            f"Of the {len(examples):,} rows of {source}, only {len(groups):,} are new to both "
            f"models, and a comparison takes {MIN_GROUPS} distinct texts. Name others with --data."
        )
    if len(groups) < MIN_ROWS:
        warnings.append(f"The scores rest on {len(groups)} rows, too few to trust.")

    old, new = (list(compress(x.predict(stored, metric), unseen)) for x in (a, b))
    for rows, model in ((old, a), (new, b)):
        respell_classes(rows, model.config, owner.config)
    assigned = assign_groups(groups)
    before, after = (objective.jackknife_scores(x, assigned)[metric] for x in (old, new))
    difference = paired_difference(before, after, len(new), metric)
    low, high = sorted(signed_score(metric, end) for end in difference.interval)
    changes = _changed_rows(old, new, list(compress(examples, unseen)), b.config)
    result = ComparisonResult(
        a=ComparedModel(model=a.name, metrics=drop_undefined(score_rows(objective.name, old))),
        b=ComparedModel(model=b.name, metrics=drop_undefined(score_rows(objective.name, new))),
        metric=metric,
        source=source,
        rows=len(new),
        left_out=int((~unseen).sum()),
        difference=difference.difference,
        interval=difference.interval,
        better="b" if low > 0 else "a" if high < 0 else None,
        changed=ChangedRows(**{kind: len(rows) for kind, rows in changes.items()}),
        recipe=_differences(a.settings(), b.settings()),
        data=_data_differences(a, b),
        warnings=warnings,
    )
    classes = compare_classes(objective.name, old, new, groups)
    variables = {
        "result": result,
        "overall": difference,
        "classes": {name: x for name, x in classes.items() if x.difference},
        "changes": {kind: rows[:_ROWS_SHOWN] for kind, rows in changes.items()},
    }

    def build(folder: Path) -> StepOutput:
        (folder / REPORT_FILE).write_text(render("comparison.html.jinja", variables), "utf-8")
        lines = (json.dumps(row) + "\n" for rows in changes.values() for row in rows)
        (folder / CHANGES_FILE).write_text("".join(lines), "utf-8")
        return StepOutput()

    inputs = {
        "the results": digest_of_values([result.model_dump(), changes, stored.digest]),
        "the templates": templates_digest(),
    }
    return result, store.get_or_build(Step("comparison", 1, inputs, "Comparison: report"), build)


def _check_comparable(a: _Model, b: _Model) -> None:
    first, second = a.config, b.config
    objective = get_objective(second.objective)
    tokenizers = {model.checkpoint.digest_of("tokenizer.json") for model in (a, b)}
    if first.objective != second.objective:
        cause = f"one is for {first.objective}, and the other for {second.objective}"
    elif {first.pairs, second.pairs} == {True, False}:
        cause = "one reads pairs of texts, and the other single ones"
    elif objective.scores_depend_on_tokenizer and len(tokenizers) > 1:
        cause = "their tokenizers differ, and so do the units of their losses"
    elif class_names(first) and class_names(first).keys().isdisjoint(class_names(second)):
        names = (format_list(class_names(config).values(), 3) for config in (first, second))
        cause = "they have no class in common: {} against {}".format(*names)
    else:
        return
    raise InputError(f"{a.name} and {b.name} cannot be compared: {cause}. Name two for one task.")


def _choose_rows(a: _Model, b: _Model) -> tuple[StoredExamples, _Model, str, list[str]]:
    """The rows, the model whose class names they have, their source, and any warnings."""
    if b.downloads.data:
        splits = tokenize_for_scoring(b.store, b.recipe, b.downloads)
        source = ", ".join(b.downloads.titles(splits.scored))
        return splits.encoded[splits.scored].examples, b, source, splits.warnings
    for model in (b, a):
        if examples := model.held_out():
            chosen = f"{model.name} selected its checkpoint on these rows, which favours it."
            warnings = [] if model.version else [f"{chosen} Name others with --data."]
            return examples, model, f"the {examples.part} split of {model.name}", warnings
    raise InputError("This store has the held-out rows of neither model. Name some with --data.")


def _changed_rows(
    old: Sequence[ScoredRow],
    new: Sequence[ScoredRow],
    examples: list[Example],
    config: InferenceConfig,
) -> dict[str, list[dict[str, Any]]]:
    """By whether the second model's prediction is better, worse, or as wrong."""
    objective = get_objective(config.objective)
    changes: dict[str, list[dict[str, Any]]] = {kind: [] for kind in ChangedRows.model_fields}
    for before, after, example in zip(old, new, examples, strict=True):
        if not objective.predictions_agree(before, after, config):
            was, now = objective.row_loss(before), objective.row_loss(after)
            kind = "other" if now == was else "better" if now < was else "worse"
            (_, _, first), (_, expected, second) = map(objective.describe_mistake, (before, after))
            inputs = {key: x for key in _INPUT_KEYS if (x := example.get(key))}
            changes[kind].append(
                {**inputs, "expected": expected, "a": first, "b": second, "change": kind}
            )
    return changes


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Among what is known of both."""
    return {key: (a[key], b[key]) for key in a if key in b and a[key] != b[key]}


def _data_differences(a: _Model, b: _Model) -> dict[str, tuple[Any, Any]]:
    differences: dict[str, tuple[Any, Any]] = {}
    if a.version and b.version:
        for split in ("train", "validation", "test"):
            first, second = (x.data.get(f"{split}_file") for x in (a.version, b.version))
            if first != second:
                differences[f"digest of data.{split}"] = (
                    first and first[:12],
                    second and second[:12],
                )
    if a.seen is not None and b.seen is not None and not np.array_equal(a.seen, b.seen):
        only = len(np.setdiff1d(a.seen, b.seen)), len(np.setdiff1d(b.seen, a.seen))
        differences["distinct texts seen"] = len(a.seen), len(b.seen)
        differences["texts that the other has not seen"] = only
    old, new = class_names(a.config), class_names(b.config)
    if old.keys() != new.keys():
        own = [old[x] for x in old if x not in new], [new[x] for x in new if x not in old]
        differences["classes that the other lacks"] = own
    return differences
