import pytest

from bertsmith import cli
from runs import command

SITECUSTOMIZE = """
from bertsmith.components import FORMATS, OBJECTIVES, POOLS
OBJECTIVES.register("toy_objective", "never_imported:Objective")
FORMATS.register("toy_format", "never_imported:Format")
POOLS.register("toy_pool", "never_imported:Pool")
"""
TRAINING_FLAGS = (
    "--model a/b --objective ner --validation v.csv --test t.csv --text body --label 1 --epochs 2 "
    "--pool vertex --output out --set train.seed=7 --set data.text=title --json"
)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("train", ["toy_objective", "toy_pool"]),
        ("export", ["toy_format"]),
        ("predict", ["toy_format", "toy_pool"]),
        ("deploy", ["toy_pool"]),
    ],
)
def test_help_lists_registered_names_without_importing_their_classes(tmp_path, name, choices):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    text = command(name, "--help", PYTHONPATH=tmp_path).stdout
    assert [choice for choice in choices if choice not in text] == []


@pytest.mark.parametrize(
    ("name", "runner"),
    [
        ("train", "run_flow.train"),
        ("retrain", "run_flow.train"),
        ("sweep", "run_flow.sweep"),
        ("inspect", "inspect.print_inspection"),
    ],
)
def test_every_training_flag_reaches_the_recipe(monkeypatch, name, runner):
    calls = []
    monkeypatch.setattr(f"bertsmith.cli.{runner}", lambda *arguments: calls.append(arguments[:2]))
    monkeypatch.setattr(cli, "_configure_logging", lambda: None)  # it would outlive this test
    assert cli.run([name, "a.csv", *TRAINING_FLAGS.split()]) == cli.run([name, "a.csv"]) == 0
    (recipe, as_json), (default, default_as_json) = calls
    assert (as_json, default_as_json) == (True, False)
    assert default.model_dump(exclude_defaults=True) == {"name": "a", "data": {"train": "a.csv"}}
    assert recipe.model_dump(exclude_defaults=True) == {
        "name": "a",
        "model": "a/b",
        "objective": "ner",
        "data": {
            "train": "a.csv",
            "validation": "v.csv",
            "test": "t.csv",
            "text": "title",
            "label": "1",
        },
        "train": {"epochs": 2, "seed": 7},
        "compute": {"pool": "vertex"},
        "output": "out",
    }


@pytest.mark.parametrize(
    ("line", "runner", "expected"),
    [
        (
            "sweep a.csv --trials 3 --parallel 2",
            "run_flow.sweep",
            {"sweep.trials": 3, "sweep.parallel": 2},
        ),
        (
            "evaluate a/b a.csv --objective ner --text t --label l --output out",
            "run_flow.evaluate",
            {"model": "a/b", "objective": "ner", "data.label": "l", "output": "out"},
        ),
        (
            "export a/b --data a.csv --format onnx,onnx_int8",
            "run_flow.export",
            {"data.train": "a.csv", "export.formats": ["onnx", "onnx_int8"]},
        ),
        (
            "predict a/b hello --question q --top-k 2 --min-score 0.5 --format onnx --device cpu",
            "predict.predict",
            {
                "predict.question": "q",
                "predict.top_k": 2,
                "predict.min_score": 0.5,
                "predict.format": "onnx",
                "predict.device": "cpu",
            },
        ),
        (
            "predict a/b --input a.csv --text t --pool vertex --workers 2",
            "predict.predict",
            {"data.text": "t", "compute.pool": "vertex", "compute.workers": 2},
        ),
    ],
)
def test_a_flag_sets_the_recipe_key_of_its_name(monkeypatch, line, runner, expected):
    recipes = []
    monkeypatch.setattr(f"bertsmith.cli.{runner}", lambda recipe, *_: recipes.append(recipe))
    monkeypatch.setattr(cli, "_configure_logging", lambda: None)
    assert cli.run(line.split()) == 0
    assert {key: recipes[0]._get(key) for key in expected} == expected
