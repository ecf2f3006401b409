"""Choose the base model for `model: auto`, on the training rows alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from bertsmith.components import POOLS
from bertsmith.data.arrow import load_examples
from bertsmith.errors import BertsmithError
from bertsmith.models.download import download_model, download_tokenizer
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import Examples, count_classes, example_classes, sample_examples
from bertsmith.objectives.fitted_head import frozen_pooling
from bertsmith.objectives.resolve_config import config_for_base
from bertsmith.objectives.shortlist import (
    ENGLISH_VOCABULARIES,
    BaseModel,
    Shortlist,
    TextProfile,
    profile_texts,
    shortlist,
)
from bertsmith.recipe import Recipe
from bertsmith.registry import resolve_model
from bertsmith.registry.projects import Project
from bertsmith.results import BaseModelChoice, Candidate
from bertsmith.runtime.threads import run_parallel
from bertsmith.steps.download import DataDownloads, ModelChoice
from bertsmith.steps.frozen import freeze
from bertsmith.steps.tokenize import ExamplesMetadata, StoredExamples, read_training_rows
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.processes import warm_workers
from bertsmith.training.resolve import on_this_machine, resolve_runtime

_PROBE_ROWS, _PROBE_TOKENS, _PROBE_CLASSES = 900, 40_000, 150
# A later candidate must win by more than noise.
_TIE = 0.01
# Fine-tuning gains more for a model that was not trained for sentence embeddings.
_FINE_TUNING_ALLOWANCE = 0.04

log = logging.getLogger(__name__)


def choose_model(store: Store, recipe: Recipe, downloads: DataDownloads) -> ModelChoice:
    artifact = read_training_rows(store, recipe, downloads.data["train"], True)
    schema = Schema(**artifact.metadata_as(ExamplesMetadata)["schema"])
    train, chooser = StoredExamples(artifact=artifact, part="train"), Chooser(store, recipe, schema)
    choice = chooser.keep_champions_base(train) or chooser.choose(load_examples(train.path(store)))
    log.info("The base model is %s. %s", choice.result.id, choice.result.reason)
    return choice


@dataclass
class Chooser:
    store: Store
    recipe: Recipe
    schema: Schema
    # By id, all that was tried.
    tried: dict[str, Candidate] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def keep_champions_base(self, train: StoredExamples) -> ModelChoice | None:
        """Programs depend on its inputs, and a choice that flipped each night would be noise."""
        labels = get_objective(self.schema.objective).output_labels(self.schema.classes)
        config = InferenceConfig(objective=self.schema.objective, max_length=0, labels=labels)
        ledger = Project(self.store, self.recipe, config, [train.file_ref]).find_ledger()
        if not ledger.state.champion:
            return None
        name = str(ledger.champion().base_model["model"])
        reason = (
            f"It is the base of the champion, {ledger.model_uri(ledger.state.champion)}. To change "
            "that, name a model, or give the recipe another name."
        )
        model = self._fetch(name)
        return self._choice(name, model, reason) if model else None

    def choose(self, examples: Examples, frozen: bool = False) -> ModelChoice:
        text = self._profile(examples)
        listed = self.shortlist(examples, text, frozen)
        fetched = run_parallel({x.id: partial(self._fetch, x.id) for x in listed.candidates})
        models = {x: model for x in listed.candidates if (model := fetched[x.id])}
        self.tried = self._in_order(listed.candidates)
        if len(models) > 1:
            return self._compare(models, _probe_sample(examples, text), listed.reason)
        for base, model in models.items():
            return self._choice(base.id, model, listed.reason)
        for base in (x for x in listed.fallbacks if x.id not in self.tried):
            if model := self._fetch(base.id):
                return self._choice(
                    base.id, model, f"{listed.reason} None better could be fetched."
                )
        raise BertsmithError(
            f"model: auto could fetch none of its base models. {self.warnings[0]} If this machine "
            "is offline, name a model's folder with --model."
        )

    def shortlist(
        self, examples: Examples, text: TextProfile | None = None, frozen: bool = False
    ) -> Shortlist:
        recipe, text = self.recipe, text or self._profile(examples)
        pool = POOLS[recipe.compute.pool]
        device = resolve_runtime(recipe)[0].device if pool.is_local else pool.device
        accelerator = device != "cpu" and recipe.compute.devices != 0
        return shortlist(
            self.schema, examples, text, accelerator, frozen or recipe.train.epochs == 0
        )

    def _profile(self, examples: Examples) -> TextProfile:
        errors = []
        # With the hub out of reach, a whole model may be in this machine's Hugging Face cache.
        for whole, base in product((False, True), ENGLISH_VOCABULARIES):
            try:
                if whole:
                    folder = fetch_json_files(download_model(self.store, base.id))
                else:
                    folder = download_tokenizer(self.store, base.id)
            except BertsmithError as error:
                errors.append(error)
            else:
                return profile_texts(examples, load_tokenizer(folder))
        raise type(errors[0])(
            f"model: auto needs the hub. {errors[0]} Or name a model's folder with --model."
        )

    def _fetch(self, name: str) -> Artifact | None:
        self.tried[name] = Candidate(id=name)
        try:
            location = resolve_model(name, self.store).location
            pickled = self.recipe.allow_pickled_weights
            return download_model(self.store, location, f"Download {name}", pickled)
        except BertsmithError as error:
            self.tried[name].note = "could not be fetched"
            self.warnings.append(f"{name} is passed over. {error}")
            return None

    def _in_order(self, candidates: Sequence[BaseModel]) -> dict[str, Candidate]:
        """Threads fetch them in any."""
        self.warnings.sort()
        listed = {x.id: self.tried.pop(x.id) for x in candidates}
        return self.tried | listed

    def _compare(
        self, models: dict[BaseModel, Artifact], sample: Examples, reason: str
    ) -> ModelChoice:
        metric = get_objective(self.schema.objective).metrics[0].name
        with warm_workers():
            probes = {x: self._probe(x.id, model, sample, metric) for x, model in models.items()}
        scores = {base: float(probe.metadata["score"]) for base, probe in probes.items()}
        allowed = {
            x: scores[x] + _FINE_TUNING_ALLOWANCE * (not x.is_sentence_encoder) for x in scores
        }
        winner = next(x for x in allowed if allowed[x] >= max(allowed.values()) - _TIE)
        for base, score in scores.items():
            self.tried[base.id].score = score
        results = ", ".join(f"{x.id.partition('/')[2]} {score:.3f}" for x, score in scores.items())
        reason += (
            f" Cross-validated {metric} of frozen features on {len(sample):,} rows: {results}."
        )
        short_name = winner.id.partition("/")[2]
        if all(scores[winner] > score for base, score in scores.items() if base != winner):
            reason += f" The best is {short_name}."
        elif winner.is_sentence_encoder:
            reason += f" None is clearly better than {short_name}, which is tried first."
        else:
            reason += f" {short_name} is close to the best, and gains more from fine-tuning."
        choice = self._choice(winner.id, models[winner], reason)
        choice.probes = list(probes.values())
        return choice

    def _probe(self, name: str, model: Artifact, sample: Examples, metric: str) -> Artifact:
        folder, recipe = fetch_json_files(model), on_this_machine(self.recipe)
        config = config_for_base(recipe, folder, self.schema)

        def build(_: Path) -> StepOutput:
            rows = freeze(self.store, recipe, model, frozen_pooling(folder)[0], config, sample)
            if not (folds := rows.validation.first_folds(len(rows.windows))):
                return StepOutput({"score": 0.0})
            scores = rows.score(folds, rows.validation.out_of_fold(folds), metric)
            return StepOutput({"score": scores[metric]})

        inputs = {
            "the base model": model.digest,
            "the sample of rows": digest_of_values([{**x, "row": 0, "file": 0} for x in sample]),
            "train.class_weights": recipe.train.class_weights,
            **config.model_dump(),
        }
        return self.store.get_or_build(
            Step("probe", 1, inputs, f"{recipe.name}: probe {name}"), build
        )

    def _choice(self, name: str, model: Artifact, reason: str) -> ModelChoice:
        result = BaseModelChoice(id=name, reason=reason, candidates=list(self.tried.values()))
        return ModelChoice(result=result, model=model, notes=self.warnings)


def _probe_sample(examples: Examples, text: TextProfile) -> Examples:
    """Of the commonest classes, if there are too many for each to get a few rows."""
    mean_length = sum(min(x, 512) for x in text.lengths) / len(text.lengths)
    kept = {name for name, _ in count_classes(examples).most_common(_PROBE_CLASSES)}
    rows = [x for x in examples if kept.issuperset(example_classes(x)[:1])]
    return sample_examples(rows, min(_PROBE_ROWS, int(_PROBE_TOKENS / mean_length)))
