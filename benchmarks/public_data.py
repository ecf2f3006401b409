"""The public data sets that `model: auto` is measured on, in a folder that the user names."""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path

from workloads import Row

# The training file and the flags of each. GLUE's development sets serve as test rows.
SETS = {
    "banking77": "banking77/train.csv --test banking77/test.csv",
    "clinc150": "clinc150/train.csv --test clinc150/test.csv",
    "nusax": "nusax/train.csv --validation nusax/valid.csv --test nusax/test.csv",
    "sst2": "sst2/train.tsv --test sst2/dev.tsv --set data.max_train_rows=5000",
    "mrpc": "mrpc/train.tsv --test mrpc/dev.tsv",
    "stsb": "stsb/train.tsv --test stsb/dev.tsv",
    "wnut17": "wnut17/wnut17train.conll --validation wnut17/emerging.dev.conll "
    "--test wnut17/emerging.test.annotated",
}


def data_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=f"holds a folder for each of {', '.join(SETS)}")
    return parser


def arguments_for(folder: Path, name: str) -> list[str]:
    return [str(folder / x) if x.startswith(f"{name}/") else x for x in SETS[name].split()]


def read_intents(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return [{"text": text, "label": label} for text, label in list(csv.reader(file))[1:]]


def draw(rows: list[Row], shots: int, seed: int) -> list[Row]:
    """That many rows of each class."""
    classes, rng = defaultdict(list), random.Random(seed)
    for row in rows:
        classes[row["label"]].append(row)
    return [row for name in sorted(classes) for row in rng.sample(classes[name], shots)]
