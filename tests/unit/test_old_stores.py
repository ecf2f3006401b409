"""What a release stored still opens.

Each archive in fixtures/ is a user's folder as one release left it: a recipe, its data and base
model, an output folder, and a store with two registered versions and a run that was stopped.
A change of format adds an archive. None is ever rewritten.
"""

import json
import tarfile
from pathlib import Path

import pytest

from bertsmith import Predictor, Recipe, cli
from bertsmith.registry.verify import verify_store_and_registry
from bertsmith.steps.gate import gate
from fine_tuning import run_all_steps


@pytest.fixture(
    params=sorted(Path(__file__).parents[1].glob("fixtures/*.tar.xz")), ids=lambda x: x.name
)
def old(request, store, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_it_verifies_and_its_models_predict_as_they_did(old, store, capsys):
    report = verify_store_and_registry(store)
    assert (report.problems, report.files > 40) == ([], True)
    assert cli.run(["models", "show", "tickets", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["versions"]) == 2
    for model, prediction in json.loads((old / "answers.json").read_text()).items():
        location = model if ":" in model else old / model
        assert Predictor(location).predict(["I was charged twice"]) == [
            pytest.approx(prediction, abs=1e-4)
        ]


def test_its_stopped_run_resumes_and_is_compared_with_its_champion(old, store):
    recipe = Recipe.load(old / "tickets.yaml")
    result = gate(store, recipe, run_all_steps(recipe.model_dump(), gated=True)).result
    assert result.training.resumed_from_step
    assert result.promotion.challenger == 3
    assert result.promotion.comparison
