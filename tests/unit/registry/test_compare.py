"""`bertsmith models compare`, on registered versions and on folders."""

import json
from pathlib import Path

import pytest

from bertsmith import Recipe, cli
from bertsmith.registry.changes import promote
from bertsmith.steps.gate import gate
from bertsmith.steps.publish import publish
from fine_tuning import recipe, run_all_steps
from runs import write_csv
from small_models import tickets

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def train(store, small_model, in_process, tmp_path):
    def run(rows, gated=True, settings=(), **train):
        values = {"name": "m", "data.train": str(write_csv(tmp_path / "rows.csv", rows))}
        values = recipe(small_model(), values | dict(settings), engine="torch", **train)
        finish = gate if gated else publish
        return finish(store, Recipe(**values), run_all_steps(values, gated))

    return run


@pytest.fixture
def compare(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        line = ["models", "compare", *map(str, arguments), "--set=train.engine=torch", "--json"]
        assert cli.run(line) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        return err if status else json.loads(out[out.index("{") :])  # the worker prints here too

    return run


def test_two_versions_get_the_gates_figures_and_their_differences(train, compare, store):
    rows = [(f"{text} {word}", label) for text, label in tickets() for word in ("now", HOSTILE)]
    train(rows[:500], epochs=3)
    promote(store, "m", 1, None)
    # The classes' spelling changes too.
    gated = train([(text, label.upper()) for text, label in rows], epochs=8).result.promotion
    result, overall = compare("m/1", "models:/m/2"), gated.comparison.overall
    assert (result["rows"], result["left_out"]) == (overall.rows, gated.comparison.left_out)
    assert result["interval"] == pytest.approx(overall.interval)
    assert result["a"]["metrics"]["accuracy"] == pytest.approx(overall.champion)

    changed = result["changed"]
    assert changed["better"] - changed["worse"] == round(result["difference"] * result["rows"])
    assert len(Path(result["changes"]).read_text().splitlines()) == sum(changed.values()) > 0
    assert result["recipe"] == {"train.epochs": [3, 8]}
    assert result["data"]["texts that the other has not seen"][1] > 50
    page = Path(result["report"]).read_text()
    assert "&lt;script&gt;" in page
    assert HOSTILE not in page

    same = compare("m/2", "m/2")
    assert (same["difference"], same["better"], sum(same["changed"].values())) == (0, None, 0)


def test_folders_are_compared_on_given_rows_that_neither_has_seen(train, compare, tmp_path):
    rows = tickets()
    a, b = (train(rows[:200], gated=False, seed=seed).model for seed in (1, 2))
    result = compare(a, b, "--data", write_csv(tmp_path / "all.csv", rows))
    assert result["rows"] + result["left_out"] == 300
    assert 100 < result["rows"] < 140
    assert result["recipe"] == {"train.seed": [1, 2]}
    assert "selected its checkpoint" in compare(a, b)["warnings"][0]

    assert "are new to both" in compare(
        a, b, "--data", write_csv(tmp_path / "few.csv", rows[:4]), status=2
    )
    other = train([(text, f"x{label}") for text, label in rows], gated=False).model
    assert "no class in common" in compare(a, other, status=2)
    values = train([(text, len(text) / 7) for text, _ in rows], gated=False).model
    assert "one is for classification, and the other for regression" in compare(a, values, status=2)
    assert compare(values, values)["metric"] == "spearman"
