"""A server and a Predictor follow the registry."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bertsmith import InputError, Predictor, cli
from bertsmith.registry import Ledger
from bertsmith.serving import champion
from learnable import TOPICS, keyword_rows, quick_recipe, run_retrain, save
from servers import wait_for
from serving import approx, serving

TEXTS = [text for text, _ in keyword_rows(TOPICS, 8, seed=1)]


@pytest.fixture
def promote(small_model, store, in_process, tmp_path, monkeypatch):
    """Registers two versions of `topics`. The first is the champion."""
    monkeypatch.setattr(champion, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(champion, "RETRY_SECONDS", 0.1)
    source = save(tmp_path / "topics.csv", keyword_rows(TOPICS, 300))
    for seed in (1, 2):
        run_retrain(quick_recipe(small_model, source, {"name": "topics"}, seed=seed, epochs=3))

    def promote(version):
        if Ledger(store, "topics").state.champion != version:
            assert cli.run(["models", "promote", "topics", str(version)]) == 0

    promote(1)
    return promote


def test_promotions_under_load_lose_no_request(promote):
    offline = {n: Predictor(f"models:/topics/{n}").predict(TEXTS) for n in (1, 2)}
    assert offline[1] != approx(offline[2])
    done = threading.Event()

    def ask():
        versions = set()
        while not done.is_set():
            answer = client.predict(*TEXTS)
            versions.add(version := answer["model"]["version"])
            assert answer["predictions"] == approx(offline[version])
        return versions

    with serving("models:/topics") as client, ThreadPoolExecutor(4) as pool:
        first, callers = weakref.ref(client.champion.current.model), []
        try:
            callers += [pool.submit(ask) for _ in range(4)]
            for version in (2, 1, 2, 1):
                promote(version)
                wait_for(lambda v=version: client.predict("a")["model"]["version"] == v, 30)
        finally:
            done.set()
        assert set().union(*(each.result() for each in callers)) == {1, 2}
        gc.collect()
        assert first() is None


def test_the_old_version_answers_until_the_new_one_can(promote, store, monkeypatch):
    ledger = Ledger(store, "topics")
    file = Path(ledger.version_folder(ledger.version(2)).uri, "exports/onnx/model.onnx")
    with serving("models:/topics") as client, serving("models:/topics/1") as pinned:
        file.rename(hidden := file.with_name("hidden"))
        promote(2)
        failure = wait_for(lambda: client.get("/info").json()["update_failed"], 30)
        assert (failure["version"], "model.onnx is missing" in failure["error"]) == (2, True)
        assert client.metric("bertsmith_update_failed") == client.predict("a")["model"]["version"]

        loading, finish, load = threading.Event(), threading.Event(), champion.load_model
        monkeypatch.setattr(
            champion, "load_model", lambda *x: (loading.set(), finish.wait(), load(*x))[2]
        )
        assert loading.wait(30)
        hidden.rename(file)
        assert client.get("/health").is_success
        assert client.predict("a")["model"] == {"name": "topics", "version": 1, "format": "onnx"}
        finish.set()
        wait_for(lambda: not client.get("/info").json()["update_failed"], 30)
        for each, version in [(client, "2"), (pinned, "1")]:
            assert each.post("/", json={"inputs": "a"}).headers["X-Model-Version"] == version

    predictor = Predictor("models:/topics")
    assert (predictor.version, predictor.labels) == (2, sorted(TOPICS.values()))
    assert not predictor.reload()
    promote(1)
    assert pickle.loads(pickle.dumps(predictor)).predict(TEXTS) == predictor.predict(TEXTS)
    assert (predictor.reload(), predictor.version) == (True, 1)
    file.unlink()
    promote(2)
    with pytest.raises(InputError, match="damaged"):
        predictor.reload()
    assert predictor.predict(TEXTS) == Predictor("models:/topics/1").predict(TEXTS)
