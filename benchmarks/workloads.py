"""The public data that training is measured on, cut to a few batches."""

import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import httpx
import pyarrow.parquet
from platformdirs import user_cache_path

Row = dict[str, Any]

# Trainer groups rows by length within this many batches.
GROUPED_BATCHES = 50


@dataclass(frozen=True)
class Workload:
    title: str
    file: str
    address: str
    batch_size: int
    max_length: int
    batches: int


_BANKING77 = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
)
_IMDB = "https://huggingface.co/datasets/stanfordnlp/imdb/resolve/main/plain_text"
_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
WORKLOADS = {
    "banking77": Workload(
        "Banking77", "banking77/train.csv", f"{_BANKING77}/train.csv", 32, 512, 17
    ),
    "imdb": Workload(
        "IMDB", "imdb/train.parquet", f"{_IMDB}/train-00000-of-00001.parquet", 8, 512, 7
    ),
    "squad": Workload("SQuAD", "squad_v1/train-v1.1.json", f"{_SQUAD}/train-v1.1.json", 12, 384, 7),
}
BANKING77_TEST = "banking77/test.csv", f"{_BANKING77}/test.csv"


def read_rows(folder: Path | None, file: str, address: str) -> list[Row]:
    """From the folder, or else fetched once."""
    path = (folder or user_cache_path("bertsmith") / "benchmarks") / file
    path = next(path.parent.glob(f"{path.stem}*{path.suffix}*"), path)  # a sample, or gzipped
    if not path.exists():
        if folder:
            raise SystemExit(f"{path} is missing. It is a copy of {address}")
        try:
            content = (
                httpx.get(address, follow_redirects=True, timeout=60).raise_for_status().content
            )
        except httpx.HTTPError as error:
            raise SystemExit(
                f"Cannot fetch {address}: {error}. Name a folder with {file}."
            ) from None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    with fsspec.open(path, "rt", compression="infer", encoding="utf-8", newline="") as text:
        if file.endswith(".csv"):
            return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(text)]
        return [
            {
                "id": asked["id"],
                "question": asked["question"],
                "context": part["context"],
                "answers": {key: [asked["answers"][0][key]] for key in ("text", "answer_start")},
            }
            for article in json.load(text)["data"]
            for part in article["paragraphs"]
            for asked in part["qas"]
        ]


def representative_sample(
    rows: list[Row], work: Workload, batches: int, tokenizer: Any
) -> tuple[list[Row], list[int]]:
    """Rows and their lengths: evenly spaced batches from one of Trainer's sorted groups.

    In a plain sample this small, Trainer would pad far more than it does in a real epoch.
    """
    size, wanted = work.batch_size, max(GROUPED_BATCHES, batches) * work.batch_size
    measured = []
    for row in random.Random(0).sample(rows, len(rows)):
        texts = (row["question"], row["context"]) if "question" in row else (row["text"],)
        length = len(tokenizer(*texts, verbose=False)["input_ids"])
        if length <= work.max_length or len(texts) == 1:  # so that a question is one window
            measured.append((min(length, work.max_length), row))
        if len(measured) == wanted:
            break
    measured.sort(key=lambda pair: pair[0])
    starts = [int((n + 0.5) * (len(measured) // size) / batches) * size for n in range(batches)]
    chosen = [pair for start in starts for pair in measured[start : start + size]]
    return [row for _, row in chosen], [length for length, _ in chosen]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
