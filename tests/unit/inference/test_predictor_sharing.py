"""A Predictor takes tables, and goes to other processes."""

import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor

import datasets
import pandas
import polars
import pyarrow
import pytest

from bertsmith import BertsmithError, InputError, Predictor
from learnable import SENTIMENTS, TOPICS, keyword_rows, quick_recipe, run_train, save

TEXTS, LABELS = map(list, zip(*keyword_rows(TOPICS, 6, seed=9), strict=True))


@pytest.fixture
def train(small_model, store, in_process, tmp_path):
    def run(labels=TOPICS):
        source = save(tmp_path / "rows.csv", keyword_rows(labels, 300))
        return run_train(
            quick_recipe(small_model, source, {"output": str(tmp_path / "out")})
        ).output

    return run


def labels_of(predictions):
    return [prediction["label"] for prediction in predictions]


def test_a_table_is_read_by_its_rows(train):
    predictor = Predictor(train())
    for table in (pandas.DataFrame, pyarrow.table, datasets.Dataset.from_dict):
        assert labels_of(predictor.predict(table({"id": range(6), "text": TEXTS}))) == LABELS
    assert labels_of(predictor.predict(pandas.DataFrame({"body": TEXTS})[::-1])) == LABELS[::-1]
    with pytest.raises(InputError, match="one column named `text`, and has 'title', 'body'"):
        predictor.predict(pandas.DataFrame({"title": TEXTS, "body": TEXTS}))
    with pytest.raises(InputError, match="Input 2"):
        predictor.predict(pandas.DataFrame({"text": ["a", None]}))
    assert labels_of(predictor.predict(pandas.DataFrame({"id": 7, "Text": TEXTS}))) == LABELS
    with pytest.raises(InputError, match="collect"):
        predictor.predict(polars.LazyFrame({"text": TEXTS}))


def test_a_pickle_predicts_with_the_model_that_was_loaded(train, store):
    predictor = Predictor(train())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert labels_of(pool.submit(predictor.predict, TEXTS).result(120)) == LABELS
    pickled = pickle.dumps(predictor)
    train(SENTIMENTS)
    shutil.move(store.root.uri, away := f"{store.root.uri}-away")
    with pytest.raises(BertsmithError, match="another model now"):
        pickle.loads(pickled).predict(TEXTS)
    shutil.move(away, store.root.uri)
    assert labels_of(pickle.loads(pickled).predict(TEXTS)) == LABELS


def test_a_fork_while_another_thread_is_predicting(train):
    predictor, done = Predictor(train()), threading.Event()

    def work():
        while not done.is_set():
            predictor.predict(TEXTS * 200)

    def in_child():
        os._exit(labels_of(predictor.predict(TEXTS * 200)) != LABELS * 200)

    (busy := threading.Thread(target=work)).start()
    children = [multiprocessing.get_context("fork").Process(target=in_child) for _ in range(8)]
    try:
        for child in children:  # the first meets the thread as it opens its session for large calls
            child.start()
            done.wait(0.02)
        for child in children:
            child.join(30)
        assert [child.exitcode for child in children] == [0] * 8
    finally:
        done.set()
        busy.join()
        for child in filter(lambda child: child.pid, children):
            child.kill()
