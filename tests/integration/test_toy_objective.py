"""An objective that is one file and one registration works wherever the built-in ones do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from runs import command, write_csv
from small_models import tickets

TESTS = Path(__file__).parents[1]
PATHS = [str(TESTS / "toys" / "objective"), *filter(None, [os.environ.get("PYTHONPATH")])]
TOY = {"PYTHONPATH": os.pathsep.join(PATHS)}


def test_it_is_in_the_commands_help():
    assert "masked_lm, count" in command("train", "--help", COLUMNS=300, **TOY).stdout


def test_a_recipe_trains_it_and_the_command_predicts_with_it(server, store, small_model, tmp_path):
    data = write_csv(tmp_path / "rows.csv", [(x, len(x.split())) for x, _ in tickets()[:120]])
    recipe = {
        "objective": "count",
        "model": str(small_model("bert")),
        "data": {"train": str(data)},
        "train": {"engine": "torch", "epochs": 3, "batch_size": 8, "learning_rate": 5e-3},
        "export": {"formats": ["onnx"]},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    environment = TOY | {"PREFECT_API_URL": server.url}
    result = json.loads(command("train", tmp_path / "recipe.yaml", "--json", **environment).stdout)
    assert (result["objective"], result["metric"]) == ("count", "mae")
    assert result["interval"][0] <= result["metrics"]["mae"] <= result["interval"][1]
    assert result["exports"]["onnx"]["status"] == "verified"
    assert "mae" in Path(result["report"]).read_text()

    arguments = "predict", result["model"], "Where is my parcel?"
    [prediction] = json.loads(command(*arguments, "--json", **TOY).stdout)
    assert prediction["count"] > 1  # an untrained head gives 0
    assert command(*arguments, **TOY).stdout.split() == [str(prediction["count"])]


def test_it_passes_the_contract_tests():
    contract = TESTS / "unit" / "objectives" / "test_contract.py"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "count", contract],
        env=os.environ | TOY,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
