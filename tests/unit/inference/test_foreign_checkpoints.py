"""Another tool's checkpoint gives transformers' prediction, or a refusal that says why."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from bertsmith import InputError, Predictor
from bertsmith.examples import TICKETS
from fine_tuning import recipe, run_all_steps
from learnable import run_train, save
from small_models import tickets

TEXTS = [text for text, _ in tickets()]
LONG = " ".join(TEXTS[:12])
ONE_LOGIT = {"id2label": {0: "LABEL_0"}}


@pytest.fixture
def checkpoint(small_model, store, in_process, tmp_path):
    def make(config=(), tokenizer=(), family="bert", head="sequence", **options):
        folder = shutil.copytree(small_model(family, head, **options), tmp_path / "theirs")
        for name, changes in {"config.json": config, "tokenizer_config.json": tokenizer}.items():
            values = json.loads((folder / name).read_text()) | dict(changes)
            (folder / name).write_text(json.dumps(values))
        return folder

    return make


def assert_as_transformers(folder, inputs, ours=None):
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    for item, prediction in zip(inputs, Predictor(ours or folder).predict(inputs), strict=True):
        [theirs] = pipeline([item], truncation=True)
        assert prediction.get("score", prediction.get("value")) == pytest.approx(
            theirs["score"], abs=1e-4
        )
        assert prediction.get("label", theirs["label"]) == theirs["label"]


@pytest.mark.parametrize(
    "tokenizer",
    [
        {"truncation_side": "left", "model_max_length": 40},
        {"model_max_length": 40},
        {"model_input_names": ["input_ids", "attention_mask"]},
        {"tokenizer_class": "PreTrainedTokenizerFast"},
    ],
    ids=str,
)
def test_what_the_tokenizer_declares_is_honoured(checkpoint, tokenizer):
    pairs = [{"text": LONG, "text_pair": TEXTS[0]}, {"text": TEXTS[1], "text_pair": TEXTS[2]}]
    assert_as_transformers(checkpoint(tokenizer=tokenizer), [LONG, TEXTS[3], *pairs])


def test_a_model_trained_from_such_a_tokenizer_predicts_as_it_does_in_transformers(
    checkpoint, tmp_path
):
    declared = {"truncation_side": "left", "model_input_names": ["input_ids", "attention_mask"]}
    rows = [(text, TEXTS[place - 1], label) for place, (text, label) in enumerate(tickets()[:80])]
    settings = {"data.train": save(tmp_path / "pairs.csv", rows, ("text", "text_pair", "label"))}
    settings["tokenize.max_length"] = 40
    result = run_train(recipe(checkpoint(tokenizer=declared), settings, engine="torch"))
    assert_as_transformers(result.model, [{"text": LONG, "text_pair": TEXTS[0]}])
    assert json.loads(Path(result.model, "bertsmith.json").read_text())["format_version"] == 3


@pytest.mark.parametrize("problem_type", [None, "regression"])
def test_one_logit_is_squashed_unless_it_is_a_regression(checkpoint, problem_type):
    assert_as_transformers(checkpoint({"problem_type": problem_type}, **ONE_LOGIT), TEXTS[:3])


@pytest.mark.parametrize(
    ("family", "label"),
    [
        ("bert", lambda logit, middle: 50 - 7 * logit),
        ("bert", lambda logit, middle: "match" if logit > middle else "other"),
        ("electra", lambda logit, middle: int(logit > middle)),
    ],
)
def test_fine_tuning_a_cross_encoder_starts_from_its_head(checkpoint, tmp_path, family, label):
    folder = checkpoint(family=family, **ONE_LOGIT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        logits = model(**tokens).logits[:, 0].numpy()
        model.classifier.get_parameter("bias" if family == "bert" else "out_proj.bias").sub_(
            middle := float(np.median(logits))
        )
    model.save_pretrained(folder)
    rows = [(text, label(float(logit), middle)) for text, logit in zip(TEXTS, logits, strict=True)]
    settings = {"data.train": save(tmp_path / "rows.csv", rows), "export.formats": []}
    run = run_all_steps(recipe(folder, settings, engine="torch", learning_rate=1e-9))
    scores = run.scores.artifact.metadata["metrics"]
    assert scores["rmse"] < 1e-3 if "rmse" in scores else scores["accuracy"] == 1
    assert not run.trained.warnings


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"id2label": {"0": "a", "1": "b"}}, "has 3 outputs, but its config.json calls for 2"),
        ({"id2label": dict(enumerate("abcd"))}, "has 3 outputs, but its config.json calls for 4"),
        ({"id2label": {"0": "a", "1": "b", "3": "c"}}, "Number them from 0"),
        ({"problem_type": "regression"}, "a regression with 3 outputs"),
    ],
)
def test_a_head_that_its_config_does_not_describe_is_refused(checkpoint, config, words):
    with pytest.raises(InputError, match=words):
        Predictor(checkpoint(config)).predict(TEXTS)


def test_settings_left_behind_by_another_model_are_refused(checkpoint, tmp_path):
    folder, output = checkpoint(), tmp_path / "out"
    run_train(recipe(folder, {"data.train": str(TICKETS), "output": str(output)}, engine="torch"))
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(folder / name, output / name)
    with pytest.raises(InputError, match=r"delete bertsmith\.json"):
        Predictor(output)
    (output / "bertsmith.json").unlink()
    assert_as_transformers(folder, TEXTS[:2], output)
