"""Text in, answers out: our exports beside transformers' pipeline and plain ONNX Runtime."""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from measuring import BERTSMITH, measure

from bertsmith import Predictor
from bertsmith.recipe import Data
from bertsmith.steps.dataset import read_examples

# Answers these texts, with this batch size if it has one.
Contender = Callable[[Sequence[str], int], Any]

BATCH_SIZES = (4, 8, 16, 32)
TUNING_ROWS = 128
SINGLE_ROWS = 60


def plain_onnx_baseline(pipeline: Any, path: Path) -> Contender:
    """PyTorch's exporter, default session options, and batches in the order of the file."""
    sample = pipeline.tokenizer(["a b c", "d"], padding=True, return_tensors="pt")
    inputs = {name: sample[name] for name in ("input_ids", "attention_mask")}
    shapes = {name: {0: "batch", 1: "length"} for name in inputs}
    torch.onnx.export(pipeline.model, (), path, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
    session = onnxruntime.InferenceSession(path)

    def answer(texts: Sequence[str], size: int) -> None:
        for start in range(0, len(texts), size):
            batch = pipeline.tokenizer(
                texts[start : start + size], padding=True, truncation=True, return_tensors="np"
            )
            session.run(None, {name: batch[name] for name in inputs})[0].argmax(axis=1)

    return answer


def seconds(contender: Contender, texts: Sequence[str], size: int) -> float:
    began = time.perf_counter()
    contender(texts, size)
    return time.perf_counter() - began


def best_batch_size(peer: Contender, texts: Sequence[str]) -> int:
    """By the better of two rounds, so that a cold start or a busy moment does not decide."""
    seconds(peer, texts[:16], 8)
    return min((seconds(peer, texts, size), size) for size in BATCH_SIZES * 2)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="SST-2's dev.tsv, or other labelled rows for the model")
    default = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    parser.add_argument("--model", default=default)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    reading = read_examples({"data": Path(options.data)}, Data(train=options.data), None)
    texts = [example["text"] for example in reading.examples]

    with tempfile.TemporaryDirectory() as scratch:
        command = [BERTSMITH, "export", options.model, "--data", options.data, "--json"]
        run = measure([*command, "--format", "onnx,onnx_int8"], {})
        pipeline, exported = (
            transformers.pipeline("text-classification", options.model, device="cpu")
            for _ in range(2)  # tracing may leave a model slower
        )
        contenders: dict[str, Contender] = {
            "pipeline": lambda rows, size: pipeline(rows, batch_size=size, truncation=True),
            "plain ONNX Runtime": plain_onnx_baseline(exported, Path(scratch, "usual.onnx")),
        }
        sizes = {
            name: best_batch_size(peer, texts[:TUNING_ROWS]) for name, peer in contenders.items()
        }
        for kind, export in json.loads(run.output)["exports"].items():
            if export["status"] == "verified":
                ours = Predictor(export["uri"])
                contenders[f"bertsmith {kind}"] = lambda rows, _, ours=ours: ours.predict(rows)

        speeds, latencies = defaultdict(list), defaultdict(list)
        for _ in range(options.turns):
            for name, contender in contenders.items():
                alone = [seconds(contender, [text], 1) for text in texts[:SINGLE_ROWS]]
                latencies[name] += alone
                speeds[name].append(len(texts) / seconds(contender, texts, sizes.get(name, 0)))

    print(f"{options.model}, {len(texts)} rows; best batch sizes: {sizes}")
    speed, latency = (
        {name: statistics.median(values) for name, values in each.items()}
        for each in (speeds, latencies)
    )
    for name, values in speeds.items():
        print(
            f"{name}: {speed[name]:.1f} rows/s ({min(values):.1f} to {max(values):.1f}), "
            f"{speed[name] / speed['pipeline']:.2f} times the pipeline's; one row in "
            f"{1000 * latency[name]:.1f} ms, {latency[name] / latency['pipeline']:.2f} of its time"
        )


if __name__ == "__main__":
    main()
