"""What every registered objective must do, from a file to scores. The logits are random."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from bertsmith import InputError, Recipe
from bertsmith.components import OBJECTIVES
from bertsmith.data.arrow import load_examples, write_examples
from bertsmith.export.verify import Reference
from bertsmith.models.inference_config import FORMAT_VERSION, InferenceConfig, read_inference_config
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_metric
from bertsmith.objectives.base import (
    NO_OPTIONS,
    OPTIONAL_KEYS,
    ModelOutput,
    Objective,
    PredictOptions,
)
from bertsmith.objectives.baselines import score_baselines
from bertsmith.objectives.decoding import decode_all
from bertsmith.objectives.examples import group_keys
from bertsmith.objectives.resolve_config import config_for_training
from bertsmith.objectives.scores import read_predictions
from bertsmith.objectives.windows import StoredWindows, write_windows
from bertsmith.recipe.schema import dotted_keys
from bertsmith.steps.dataset import training_splits
from bertsmith.steps.evaluate import analyse, write_evaluation
from runs import write_json_lines
from small_models import tickets

TICKETS = tickets()[:40]
# An objective without rows of its own here gets the first that it can read.
ROWS = {
    "classification": [{"text": text, "label": label} for text, label in TICKETS],
    "multi_label": [{"text": text, "labels": [label, "all"]} for text, label in TICKETS],
    "regression": [{"text": text, "score": len(text)} for text, _ in TICKETS],
    "ner": [{"text": x, "label": [[0, x.index(" "), label]]} for x, label in TICKETS],
    "qa": [
        {"question": "Which?", "context": text, "answers": [text.split()[1]]} for text, _ in TICKETS
    ],
    "masked_lm": [{"text": text} for text, _ in TICKETS],
}


class Case(NamedTuple):
    objective: Objective
    examples: list
    config: InferenceConfig
    tokenizer: object

    def logits(self, examples):
        windows = self.objective.encode(examples, self.tokenizer, self.config)
        rng, outputs = np.random.default_rng(0), self.objective.num_outputs(self.config)
        per_token = self.objective.head != "sequence"
        shapes = [(*[len(window.tokens)] * per_token, outputs) for window in windows]
        return windows, [rng.normal(size=shape).astype(np.float32) for shape in shapes]

    def predict(self, examples, options=NO_OPTIONS):
        return decode_all(examples, *self.logits(examples), self.config, options)


@pytest.fixture(scope="module", params=list(OBJECTIVES))
def case(request, small_model, tmp_path_factory):
    name, path = request.param, tmp_path_factory.mktemp("rows") / "rows.jsonl"
    recipe = Recipe(objective=name, data={"train": str(path), "validation": "unused"})
    for rows in [ROWS[name]] if name in ROWS else ROWS.values():
        try:
            schema, splits = training_splits(
                {"rows": write_json_lines(path, rows)}, recipe.data, name
            )
        except InputError:
            continue
        assert (schema.objective, len(splits["train"].examples)) == (name, len(rows))
        config = config_for_training(recipe, {"model_type": "bert"}, schema)
        return Case(
            OBJECTIVES[name], splits["train"].examples, config, load_tokenizer(small_model())
        )
    pytest.fail(f"{name} reads none of ROWS. Add rows for it.")


@pytest.mark.parametrize("name", list(OBJECTIVES))
def test_what_it_declares(name):
    objective = OBJECTIVES[name]
    assert objective.name == name
    assert objective.hub_task
    assert 1 <= objective.min_format_version <= FORMAT_VERSION
    assert set(objective.recipe_keys) <= set(OPTIONAL_KEYS) <= set(dotted_keys())
    assert objective.metrics
    assert all(get_metric(metric.name) == metric for metric in objective.metrics)


@pytest.mark.parametrize("name", ["classification", "multi_label", "regression", "ner", "qa"])
def test_those_that_are_inferred_recognize_their_rows(name, tmp_path):
    files = {"rows": write_json_lines(tmp_path / "rows.jsonl", ROWS[name])}
    assert training_splits(files, Recipe(data={"train": "rows"}).data, None)[0].objective == name


def test_its_targets_are_what_its_loss_takes(case):
    objective, (windows, _) = case.objective, case.logits(case.examples)
    targets, outputs = [x.targets for x in windows], objective.num_outputs(case.config)
    if objective.loss == "squared":
        assert {len(row) for row in targets} == {outputs}
    elif objective.head in ("sequence", "token"):  # class ids, or the positive outputs' indices
        assert 0 <= np.concatenate(targets).max() < outputs


def test_examples_windows_and_config_survive_storage(case, tmp_path):
    windows, _ = case.logits(case.examples)
    assert list(dict.fromkeys(x.example for x in windows)) == list(range(len(case.examples)))
    assert max(len(window.tokens) for window in windows) <= case.config.max_length
    write_windows(tmp_path / "windows", [windows])
    np.testing.assert_equal(list(StoredWindows(tmp_path / "windows")), windows)
    write_examples(tmp_path / "examples", case.examples, case.objective.list_fields)
    assert load_examples(tmp_path / "examples") == case.examples
    case.config.write(tmp_path)
    assert read_inference_config(tmp_path) == case.config


@pytest.mark.parametrize(
    "options", [NO_OPTIONS, PredictOptions(top_k=2), PredictOptions(min_score=0.01)]
)
def test_a_prediction_has_the_declared_fields_or_the_options_are_refused(case, options):
    objective = case.objective
    try:
        fields = objective.prediction_fields(case.config, options)
    except InputError:
        assert options != NO_OPTIONS
        return
    [sample] = objective.sample_inputs(["where is my [MASK] parcel"], ["late"], case.config)
    example = objective.check_input(sample, case.tokenizer)
    [window] = objective.encode([example], case.tokenizer, case.config)
    logits = case.logits([example])[1]
    if objective.head == "masked":  # the vocabulary's logits, for the one mask
        logits = [np.zeros((1, case.tokenizer.get_vocab_size()), np.float32)]
    prediction = objective.decode(ModelOutput(example, [window], logits, case.config), options)
    assert json.loads(json.dumps(prediction)).keys() == fields.keys()
    assert "\n" not in objective.format_prediction(prediction)


def test_a_jackknife_score_is_the_score_of_the_other_rows(case):
    objective, predictions = case.objective, case.predict(case.examples)
    assert all(objective.predictions_agree(x, x, case.config) for x in predictions)
    pairs, groups = list(zip(case.examples, predictions, strict=True)), np.arange(40) % 3
    jackknife = objective.jackknife_scores([objective.score_row(*pair) for pair in pairs], groups)
    for group in range(4):
        kept = [pair for pair, own in zip(pairs, groups, strict=True) if own != group]
        scores = objective.score(*zip(*kept, strict=True))
        assert {name: values[group] for name, values in jackknife.items()} == pytest.approx(scores)
        assert all(x.range[0] <= scores[x.name] <= x.range[1] for x in objective.metrics)


def test_an_evaluation_is_written_and_analysed(case, tmp_path):
    objective, examples = case.objective, case.examples
    built = write_evaluation(
        tmp_path, Reference(examples, *case.logits(examples), case.config, None)
    )
    rows, metrics = read_predictions(tmp_path), built.metadata["metrics"]
    assert list(metrics) == [metric.name for metric in objective.metrics]
    assert objective.undefined_metrics(rows).keys() <= metrics.keys()
    for name, score in metrics.items():
        low, high = analyse(objective.name, name, rows, group_keys(examples))["interval"]
        assert low - 1e-9 <= score <= high + 1e-9
    if "predict.min_score" in objective.recipe_keys:
        assert objective.apply_min_score(rows, 0) == (rows, 1)
    if objective.constant_baseline:
        fitted = score_baselines(objective.name, examples, examples)
        assert fitted[objective.constant_baseline[0]].keys() == metrics.keys()


def test_random_logits_are_at_chance(case):
    objective, predictions = case.objective, case.predict(case.examples)
    rows = list(map(objective.score_row, case.examples, predictions))
    assert objective.why_at_chance(objective.metrics[0].name, case.examples, rows, lambda: -1.0)


def test_examples_with_different_targets_have_different_annotations(case):
    annotations = {str(case.objective.annotation(example)) for example in case.examples}
    assert (len(annotations) > 1) == case.objective.is_supervised
