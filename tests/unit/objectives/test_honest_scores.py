"""A score names its model and rows, stays in its range, and says when it cannot be trusted."""

import json
import logging
import math
import re
from pathlib import Path

import pytest

from bertsmith import Predictor, Recipe, cli
from bertsmith.objectives.resolve_config import build_inference_config
from bertsmith.recipe.schema import dotted_keys
from bertsmith.registry.comparison import compare_classes
from integration.test_promotion import SWAPPED
from learnable import SENTIMENTS, TOPICS, keyword_rows, quick_recipe, run_train, save


def page(result):
    return " ".join(re.sub("<[^>]+>", " ", Path(result.report).read_text()).split())


def evaluated(flows, model, source, **sections):
    data = {"train": source, **sections.pop("data", {})}
    return flows.evaluate({"model": model, "data": data, "train": {"engine": "torch"}, **sections})


def test_a_rejected_models_scores_say_that_it_is_not_in_service(
    flows, server, small_model, tmp_path
):
    def night(labels):
        return flows.retrain(
            quick_recipe(small_model, save(tmp_path / "t.csv", keyword_rows(labels, 900)))
        )

    first = night(TOPICS)
    assert "The model is models:/t/1 ." in page(first)
    assert "those are different rows" in page(first)
    for decision in ("kept", "unchanged"):
        result = night(SWAPPED)
        assert result.promotion.decision == decision
        assert "models:/t/2, which is NOT in service" in page(result)
        assert "In service is models:/t/1, with accuracy 1.0000 on its own" in page(result)
        wanted = {"artifacts": {"key": {"any_": ["t-scores"]}}, "sort": "CREATED_DESC"}
        latest = server.find("artifacts", **wanted)[0]
        assert "models:/t/2, which is NOT in service" in latest["description"]
        assert json.loads(latest["data"])[0]["rows"] == result.data["validation"].rows
    scored = evaluated(flows, "models:/t", save(tmp_path / "new.csv", keyword_rows(TOPICS, 50, 7)))
    assert (scored.scored_model, "models:/t/1" in page(scored)) == ("models:/t/1", True)


def test_evaluate_minds_groups_training_rows_and_min_score(flows, small_model, tmp_path):
    rows, output = keyword_rows(TOPICS, 300), str(tmp_path / "out")
    source = save(tmp_path / "rows.csv", rows)
    trained = flows.train(quick_recipe(small_model, source, {"output": output}, epochs=1))
    again = evaluated(flows, output, source)
    count = trained.data["train"].rows
    assert again.data["test"].also_in_train == count
    assert any(f"was trained on {count} of these 300 rows" in text for text in again.warnings)
    assert again.scored_model.startswith(output)

    # Whole threads are right or wrong together.
    texts = [text for text, _ in keyword_rows(TOPICS, 200, seed=3)]
    answers = Predictor(output).predict(texts)
    wrong = {"billing": "account", "account": "shipping", "shipping": "billing"}
    rows = [
        (text, wrong[x["label"]] if place % 10 < 3 else x["label"], place % 10)
        for place, (text, x) in enumerate(zip(texts, answers, strict=True))
    ]
    source = save(tmp_path / "threads.csv", rows, ("text", "label", "thread"))
    apart, together = (evaluated(flows, output, source, data=x) for x in ({}, {"group": "thread"}))
    assert apart.metrics == together.metrics
    assert not [text for text in apart.warnings if "trained on" in text]
    assert apart.interval[0] > 0.6 > 0.4 > together.interval[0]

    cut = sum(sorted(x["score"] for x in answers)[79:81]) / 2
    kept = [place % 10 >= 3 for place, x in enumerate(answers) if x["score"] >= cut]
    found = evaluated(flows, output, source, predict={"min_score": cut}).answered
    assert (found.coverage, found.rows) == (0.6, 120)
    assert found.metrics["accuracy"] == pytest.approx(sum(kept) / 120)


def test_an_undefined_correlation_says_so(small_model, store, in_process, tmp_path, capsys):
    from bertsmith.cli.summary import show

    source = save(tmp_path / "rows.csv", keyword_rows({"refund": 1.5, "parcel": 3.5}, 200))
    test = save(tmp_path / "test.csv", keyword_rows({"refund": 2.5}, 12, seed=1))
    result = run_train(
        quick_recipe(small_model, source, {"data.test": test, "objective": "regression"})
    )
    assert (math.isnan(result.metrics["spearman"]), result.interval) == (True, None)
    assert result.metrics["rmse"] > 0
    assert "spearman undefined on 12 test rows" in page(result)
    assert [text for text in result.warnings if text.startswith("test: ")] == [
        "test: spearman and pearson are undefined, because every expected value is the same.",
        "test: the scores rest on 12 rows, too few to trust.",
    ]
    capsys.readouterr()
    show(result, as_json=True)
    assert json.loads(capsys.readouterr().out)["metrics"]["spearman"] is None


def test_the_interval_of_a_change_in_f1_stays_in_range():
    def rows(given):
        rare = [{"expected": "a", "label": given, "score": 0.9}]
        return rare + [{"expected": "b", "label": "b", "score": 0.9}] * 30

    change = compare_classes("classification", rows("a"), rows("b"), list(map(str, range(31))))["a"]
    assert -1 == change.difference == change.interval[0] < change.interval[1] <= 1


def test_a_stride_of_128_that_was_typed_is_used():
    def stride(recipe):
        return build_inference_config({"model_type": "bert"}, "ner", recipe.tokenize).stride

    def recipe(**tokenize):
        return Recipe(data={"train": "a.csv"}, tokenize={"max_length": 256, **tokenize})

    typed = recipe(stride=128)
    assert (
        stride(typed),
        stride(typed._with_overrides({"train.epochs": 2})),
        stride(recipe()),
    ) == (
        128,
        128,
        64,
    )
    # A stored deployment has every default written out.
    assert stride(Recipe(**recipe().model_dump(mode="json"))) == 64


def test_a_typed_stride_reaches_a_flow_and_a_deployment(flows, small_model, tmp_path):
    from bertsmith.orchestration.deployments import recipe_deployment

    windows = {"tokenize.max_length": 256, "tokenize.stride": 128, "tokenize.keep": "windows"}
    values = quick_recipe(small_model, save(tmp_path / "a.csv", keyword_rows(TOPICS, 60)), windows)
    result = flows.train(recipe_deployment("train", Recipe(**values), None).recipe)
    assert json.loads(Path(result.model, "bertsmith.json").read_text())["stride"] == 128
    assert evaluated(flows, result.model, values["data"]["train"]).metrics


def test_a_sweep_delivers_its_best_trial(flows, small_model, tmp_path):
    source, output = save(tmp_path / "a.csv", keyword_rows(TOPICS, 300)), tmp_path / "out"
    sweep = {"vary": {"train.learning_rate": [1e-9, 5e-3]}, "parallel": 1}
    result = flows.sweep(quick_recipe(small_model, source, {"output": str(output), "sweep": sweep}))
    best = Path(result.trials[0].model, "model.safetensors")
    assert result.trials[0].number == 2
    assert (output / "model.safetensors").read_bytes() == best.read_bytes()
    assert result.best.steps["fine_tune"].cached
    assert Predictor(output).predict("the refund is my")[0]["label"] == "billing"


def test_a_key_that_a_flow_has_no_use_for_is_named(flows, small_model, tmp_path):
    source = save(tmp_path / "a.csv", keyword_rows(TOPICS, 300))
    idle = {"gate.margin": 0.1, "compute.spot": True, "tokenize.stride": 8, "data.decimal": ","}
    result = flows.train(quick_recipe(small_model, source, idle))
    named = re.findall(r"Ignoring ([\w.]+)", " ".join(result.warnings))
    assert sorted(named) == sorted(idle)
    values = {"model": result.model, "data": {"train": source}, "train": {"epochs": 3}}
    for flow in (flows.evaluate, flows.export, flows.predict):
        assert any("Ignoring train.epochs" in text for text in flow(values).warnings)


def test_every_key_acts_in_some_flow():
    from bertsmith.orchestration.unused_keys import _USED_BY_FLOW, _matches_any

    acting = [key for keys in _USED_BY_FLOW.values() for key in keys]
    assert [key for key in dotted_keys() if not _matches_any(key, acting)] == []
    assert [
        key for key in acting if not any(_matches_any(each, [key]) for each in dotted_keys())
    ] == []


def test_train_warns_before_it_replaces_a_champion(flows, small_model, tmp_path, caplog):
    def values(name, labels):
        source = save(tmp_path / f"{name}.csv", keyword_rows(labels, 400))
        return quick_recipe(small_model, source, {"output": str(output)})

    output = tmp_path / "out"
    flows.retrain(values("week #2", TOPICS))
    champion = (output / "model.safetensors").read_bytes()
    assert not flows.export({"model": str(output), "output": str(output)}).warnings
    logging.getLogger("bertsmith").addHandler(caplog.handler)
    try:
        caplog.clear()
        result = flows.train(values("other", SENTIMENTS))
    finally:
        logging.getLogger("bertsmith").removeHandler(caplog.handler)
    first = next(x.message for x in caplog.records if x.name.startswith("bertsmith"))
    assert first.endswith("To get it back: bertsmith models promote 'week #2' 1")
    assert first in result.warnings
    assert cli.run(["models", "promote", "week #2", "1"]) == 0
    assert (output / "model.safetensors").read_bytes() == champion
