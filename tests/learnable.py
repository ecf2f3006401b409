"""Rows that a small random model learns in a second, and the steps of a run on them."""

import random

from bertsmith import Recipe
from bertsmith.steps.gate import gate
from bertsmith.steps.publish import publish
from bertsmith.store import Store
from fine_tuning import recipe, run_all_steps
from runs import write_csv

FILLER = ["the", "my", "to", "is", "and", "for", "it", "on", "was", "not", "please", "have", "you"]
TOPICS = {"refund": "billing", "parcel": "shipping", "password": "account"}
SENTIMENTS = {"broken": "negative", "thanks": "positive"}


def keyword_rows(labels, count, seed=0):
    """One word of each text decides its label."""
    draws, rows = random.Random(seed), []
    for _ in range(count):
        words = [keyword := draws.choice(list(labels)), *draws.choices(FILLER, k=6)]
        rows.append((" ".join(draws.sample(words, len(words))), labels[keyword]))
    return rows


def save(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    return str(write_csv(path, rows, header))


def quick_recipe(small_model, source, settings=(), **train):
    base = small_model("bert", initializer_range=0.1)
    usual = {"engine": "torch", "epochs": 6, "batch_size": 16, "learning_rate": 3e-3, "dropout": 0}
    return recipe(base, {"data.train": str(source), **dict(settings)}, **usual | train)


def run_retrain(values):
    return gate(Store(), Recipe(**values), run_all_steps(values, gated=True)).result


def run_train(values):
    return publish(Store(), Recipe(**values), run_all_steps(values))
