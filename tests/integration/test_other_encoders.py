"""Encoders outside the four families, which transformers builds for the PyTorch engine."""

import json
import shutil

import pytest
import torch

from bertsmith import InputError, Predictor
from bertsmith.engines.torch.transformers_model import load_fine_tuned
from bertsmith.examples import TICKETS
from bertsmith.models.config import check_supported, parse_sizes
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.training.initialization import init_network
from runs import command, qa_rows, write_json_lines
from small_models import LABELS, auto_class, tickets


@pytest.fixture
def train(store, prefect_server):
    def run(*arguments):
        result = json.loads(
            command("train", *arguments, "--json", PREFECT_API_URL=prefect_server).stdout
        )
        assert result["training"]["engine"] == "torch"
        assert result["exports"]["onnx"]["status"] == "verified"
        return result

    return run


def test_modernbert_trains_exports_and_predicts(train, small_model):
    from transformers import pipeline

    rate = "--set=train.learning_rate=3e-3"
    int8 = ["--set=export.formats=[onnx_int8]", "--set=export.max_drop=0.05"]
    result = train(TICKETS, "--test", TICKETS, "--model", small_model("modernbert"), rate, *int8)
    quantized = result["exports"]["onnx_int8"]
    assert (quantized["status"], quantized["largest_logit_difference"] > 1e-3) == ("verified", True)
    assert result["metrics"]["accuracy"] > 0.7
    texts = [text for text, _ in tickets()[:8]]
    texts.append(" ".join(texts * 2))  # beyond its sliding window
    theirs = pipeline("text-classification", result["model"], device="cpu")(texts)
    ours = Predictor(result["model"], format="onnx").predict(texts)
    assert [x["label"] for x in ours] == [x["label"] for x in theirs]
    assert [a["score"] for a in ours] == pytest.approx([a["score"] for a in theirs], abs=1e-4)


def test_deberta_answers_questions_with_two_workers(train, small_model, tmp_path):
    data = write_json_lines(tmp_path / "questions.jsonl", qa_rows(150))
    settings = ["--set=train.learning_rate=5e-3", "--set=compute.workers=2"]
    result = train(data, "--model", small_model("deberta-v2"), *settings)
    assert result["metrics"]["exact_match"] > 0.9
    _, report = auto_class("span").from_pretrained(result["model"], output_loading_info=True)
    assert not any(report.values())
    passage = "Where is my parcel? 7 Thank you."
    assert Predictor(result["model"]).predict([passage], "Which?")[0]["answer"] == "7"


def test_a_head_is_kept_by_label_name_or_replaced_with_a_warning(small_model):
    base = small_model("modernbert", "sequence")
    old = load_fine_tuned(base, "sequence").model.classifier.weight

    def start(labels):
        settings = InferenceConfig(objective="classification", max_length=99, labels=labels)
        network, warnings = init_network(base, settings, 0, None)
        return network.model.classifier.weight, warnings

    kept, warnings = start(LABELS[::-1])
    assert torch.equal(kept, old.flip(0))
    assert not warnings
    for labels in (["a", "b"], ["a", "b", "c"]):
        new, warnings = start(labels)
        assert len(new) == len(labels)
        assert not torch.isin(new, old).any()
        assert "new head" in warnings[0]


def test_missing_weights_are_refused_and_never_made_up(small_model, tmp_path):
    with pytest.raises(InputError, match="weights of its task head"):
        load_fine_tuned(small_model("modernbert"), "sequence")
    folder = shutil.copytree(small_model("bert", "sequence", hidden_act="relu"), tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="lack weights"):
        load_fine_tuned(folder, "sequence")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "relative positions"),
        ({"model_type": "bert", "auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"model_type": "bart", "is_encoder_decoder": True}, "has a decoder"),
        ({"model_type": "vit"}, "no text encoder"),
    ],
)
def test_a_model_that_would_be_run_wrongly_is_refused(config, reason):
    with pytest.raises(InputError, match=reason):
        check_supported(config)


@pytest.mark.parametrize(
    ("kind", "positions", "limit"), [("camembert", 514, 512), ("modernbert", 8192, 8192)]
)
def test_the_length_limit_is_read_from_any_config(kind, positions, limit):
    config = {"model_type": kind, "max_position_embeddings": positions}
    assert parse_sizes(config).length_limit == limit
