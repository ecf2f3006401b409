"""What `auto` stands for on each kind of machine, and what is refused there."""

import pytest

from bertsmith import InputError, Recipe
from bertsmith.runtime import hardware
from bertsmith.training import resolve
from bertsmith.training.resolve import resolve_runtime

A100, T4 = hardware.Gpu("A100", 8.0), hardware.Gpu("T4", 7.5)
RELU = {"model_type": "bert", "hidden_act": "relu"}


@pytest.fixture
def choose(monkeypatch):
    def on(gpus=(), cards=0, missing=(), config=None, steps=0, train=None, no_gpu=(), **compute):
        why = {engine: f"{engine} has no GPU." for engine in no_gpu}
        monkeypatch.setattr(resolve, "why_no_gpu", why.get)
        monkeypatch.setattr(hardware, "gpus", lambda: list(gpus))
        monkeypatch.setattr(hardware, "gaudi_cards", lambda: ["HL-225"] * cards)
        monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)
        monkeypatch.setattr(hardware, "is_installed", lambda module: module not in missing)
        recipe = Recipe(data={"train": "a.csv"}, train=train, compute=compute)
        runtime, warnings = resolve_runtime(recipe, config, steps)
        chosen = runtime.engine, runtime.device, runtime.precision, runtime.processes
        return (
            " ".join(map(str, chosen)) + " compiled" * runtime.compiled + " warned" * len(warnings)
        )

    return on


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"steps": 1e6}, "tensorflow cpu float32 1"),
        ({"workers": 3}, "tensorflow cpu float32 3"),
        ({"missing": ["tensorflow"]}, "torch cpu float32 1"),
        ({"config": RELU}, "torch cpu float32 1"),
        ({"gpus": [A100] * 4}, "tensorflow cuda bfloat16 4"),
        ({"gpus": [A100] * 4, "devices": 1, "workers": 2}, "tensorflow cuda bfloat16 2"),
        ({"gpus": [A100], "steps": 1e6}, "tensorflow cuda bfloat16 1 compiled"),
        ({"gpus": [A100], "devices": 0}, "tensorflow cpu float32 1"),
        ({"gpus": [A100, T4]}, "tensorflow cuda float16 2"),
        ({"gpus": [A100], "no_gpu": ["tensorflow"]}, "torch cuda bfloat16 1"),
        ({"gpus": [A100], "no_gpu": ["tensorflow", "torch"]}, "tensorflow cpu float32 1 warned"),
        (
            {"gpus": [A100], "no_gpu": ["tensorflow"], "missing": ["torch"]},
            "tensorflow cpu float32 1 warned",
        ),
        ({"gpus": [A100], "no_gpu": ["torch"], "config": RELU}, "torch cpu float32 1 warned"),
        (
            {"gpus": [A100], "no_gpu": ["torch"], "train": {"engine": "torch"}},
            "torch cpu float32 1 warned",
        ),
        ({"cards": 8}, "torch hpu bfloat16 8 compiled"),
        ({"cards": 8, "gaudi_mode": "lazy"}, "torch hpu bfloat16 8"),
    ],
)
def test_auto(choose, case, expected):
    assert choose(**case) == expected


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"train": {"precision": "float16"}}, "CPU has no float16"),
        ({"gpus": [T4], "train": {"precision": "bfloat16"}}, "T4 has no bfloat16"),
        ({"cards": 1, "train": {"precision": "float16"}}, "HL-225 has no float16"),
        ({"cards": 1, "train": {"engine": "tensorflow"}}, "Gaudi card needs PyTorch"),
        ({"cards": 1, "train": {"compile": True}, "gaudi_mode": "lazy"}, "cannot compile"),
        ({"config": RELU, "train": {"engine": "tensorflow"}}, "sets hidden_act to 'relu'"),
        ({"config": RELU, "missing": ["torch"]}, "`torch` extra"),
        ({"missing": ["tensorflow"], "train": {"engine": "tensorflow"}}, "not installed"),
        ({"devices": 1}, "it can use 0"),
        ({"gpus": [T4], "devices": 1, "no_gpu": ["tensorflow", "torch"]}, "torch has no GPU"),
        ({"gpus": [T4], "workers": 2}, "ask for 2 accelerators"),
    ],
)
def test_what_the_machine_lacks_is_refused(choose, case, message):
    with pytest.raises(InputError, match=message):
        choose(**case)
