"""On Banking77: `labels check` beside cleanlab, and `labels next` beside random rows."""

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from measuring import BERTSMITH, isolated_environment, measure
from public_data import data_options, draw, read_intents
from workloads import Row, write_rows

from bertsmith import Recipe, labels
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.steps.embed import embed
from bertsmith.steps.labels import LabelledRows
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers

# Run by a Python that has cleanlab: its own cross-validation, ranking and count.
CLEANLAB = """
import json, sys, numpy as np
from cleanlab import count, rank
from sklearn.linear_model import LogisticRegression
features, given = np.load(sys.argv[1]).values()
features = features / np.linalg.norm(features, axis=1, keepdims=True)
probs = count.estimate_cv_predicted_probabilities(features, given, LogisticRegression(C=30), seed=0)
order = np.argsort(rank.get_label_quality_scores(given, probs)).tolist()
print(json.dumps([order, int(count.num_label_issues(given, probs))]))
"""


def freeze(rows: list[Row], scratch: str, model: str):
    file = write_rows(Path(scratch, "frozen.jsonl"), rows)
    recipe = Recipe(model=model, data={"train": file})
    return recipe, *LabelledRows.read(Store(), recipe, "check").freeze()[1:]


def check(rows: list[Row], scratch: str, peer_python: str | None) -> None:
    tenth, classes = len(rows) // 10, sorted({row["label"] for row in rows})
    file = write_rows(Path(scratch, "clean.jsonl"), rows)
    with tempfile.TemporaryDirectory() as empty:
        fit = [BERTSMITH, "train", file, "--model", "auto", "--epochs", "0"]
        seconds = measure(fit, isolated_environment(empty)).seconds
    print(f"a frozen fit, with `train --epochs 0`: {seconds:.0f} s", flush=True)
    ids, similar = np.array([classes.index(row["label"]) for row in rows]), None
    for kind in ("at random", "to a similar class"):
        rng, given = random.Random(1), ids.copy()
        changed = set(rng.sample(range(len(rows)), tenth))
        for n in sorted(changed):
            others = [x for x in range(len(classes)) if x != ids[n]]
            given[n] = rng.choice(others if similar is None else similar[ids[n]])
        noisy = [row | {"label": classes[x]} for row, x in zip(rows, given, strict=True)]
        file = write_rows(Path(scratch, "noisy.jsonl"), noisy)
        run = measure([BERTSMITH, "labels", "check", file, "--count", tenth, "--json"], {})
        result = json.loads(run.output)
        found = fmean(row["row"] - 1 in changed for row in result["rows"])
        cached = "" if similar is None else ", with cached embeddings"
        print(
            f"{tenth} changed {kind}: {found:.3f} of the top tenth, {result['estimated_errors']} "
            f"estimated; {result['model']}; {run.seconds:.0f} s{cached}",
            flush=True,
        )
        features = freeze(rows, scratch, result["model"])[2].validation.features[: len(rows)]
        if peer_python:
            np.savez(path := Path(scratch, "peer.npz"), features, given)
            order, count = json.loads(subprocess.check_output([peer_python, "-c", CLEANLAB, path]))
            found = fmean(n in changed for n in order[:tenth])
            print(f"  cleanlab: {found:.3f} of the top tenth, {count} estimated", flush=True)
        # Each class's three nearest, by the cosine of their mean features.
        centers = np.stack([features[ids == n].mean(axis=0) for n in range(len(classes))])
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
        similar = np.argsort(-centers @ centers.T, axis=1)[:, 1:4].tolist()


def frozen_accuracy(rows: list[Row], test: list[Row], scratch: str) -> float:
    """Of the head that `train --model auto --epochs 0` fits, on cached embeddings."""
    recipe, model, frozen = freeze(rows, scratch, "auto")
    config, tokenizer = frozen.config, load_tokenizer(Store().local_path(model))
    windows = get_objective(config.objective).encode(test, tokenizer, config)
    features = frozen.pooler.features(embed(Store(), recipe, model, "mean", windows))
    head = frozen.validation.fit(np.ones(len(frozen.validation.folds), bool))
    predicted = head.logits(features).argmax(axis=1)
    return fmean(config.labels[n] == row["label"] for n, row in zip(predicted, test, strict=True))


def next_rounds(rows: list[Row], test: list[Row], scratch: str, seeds: list[int]) -> None:
    pool, gains = write_rows(Path(scratch, "pool.jsonl"), [{"text": x["text"]} for x in rows]), []
    for seed in seeds:
        picked = draw(rows, 5, seed)
        batch, rest = len(picked) // 5, [row for row in rows if row not in picked]
        at_random = picked + random.Random(seed).sample(rest, 5 * batch)
        for _ in range(5):
            file = write_rows(Path(scratch, "labelled.jsonl"), picked)
            picked += [
                rows[x.row - 1] for x in labels.next(file, unlabelled=pool, count=batch).rows
            ]
        ours, theirs = (frozen_accuracy(x, test, scratch) for x in (picked, at_random))
        gains.append(ours - theirs)
        print(f"draw {seed}, {len(picked)} rows: {ours:.4f}; at random {theirs:.4f}", flush=True)
    print(f"labels next gains {fmean(gains):+.4f} on average")


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument(
        "--commands", nargs="+", choices=["check", "next"], default=["check", "next"]
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--peer-python", help="a Python that has cleanlab")
    options = parser.parse_args()
    rows, test = (read_intents(options.data / f"banking77/{x}.csv") for x in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch, warm_workers():
        os.environ.update(isolated_environment(scratch))
        if "check" in options.commands:
            check(rows, scratch, options.peer_python)
        if "next" in options.commands:
            next_rounds(rows, test, scratch, options.seeds)


if __name__ == "__main__":
    main()
