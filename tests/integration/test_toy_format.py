"""A format that is one file and one registration works wherever the built-in ones do."""

import json
import os
import subprocess
import sys
from pathlib import Path

from runs import command, write_csv
from small_models import LABELS, tickets

TESTS = Path(__file__).parents[1]
PLUGIN = {"PYTHONPATH": str(TESTS / "toys" / "format")}


def test_through_the_command_and_the_recipe(small_model, store, server, tmp_path):
    rows = [(text, LABELS[index % len(LABELS)]) for index, (text, _) in enumerate(tickets()[:40])]
    data, output = write_csv(tmp_path / "rows.csv", rows), tmp_path / "out"
    arguments = [small_model("bert", "sequence"), "--data", data, "--output", output, "--json"]
    recipe_keys = ["--set=export.formats=[gzipped]", "--set=train.engine=torch"]
    done = command("export", *arguments, *recipe_keys, PREFECT_API_URL=server.url, **PLUGIN)
    statuses = {name: each["status"] for name, each in json.loads(done.stdout)["exports"].items()}
    assert statuses == {"onnx": "verified", "gzipped": "verified"}
    assert (output / "exports/gzipped/model.onnx.gz").exists()

    arguments = [output, "--input", data, "--output", tmp_path / "predictions.csv", "--json"]
    summary = json.loads(command("predict", *arguments, "--format", "gzipped", **PLUGIN).stdout)
    assert (summary["format"], summary["rows"], summary["errors"]) == ("gzipped", 40, 0)
    unregistered = command("predict", output / "exports/gzipped", "a box", status=2)
    assert "no export format 'gzipped'" in unregistered.stderr


def test_it_passes_the_contract_tests():
    contract = TESTS / "unit/formats/test_contract.py"
    arguments = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", "-kgzipped", contract]
    done = subprocess.run(arguments, env=os.environ | PLUGIN, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "4 passed" in done.stdout
