"""One epoch on the same rows: `bertsmith train` beside transformers' Trainer, in turns."""

import argparse
import csv
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import BERTSMITH, measure, own_home

from bertsmith.machine import processor_has_bfloat16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Banking77's train.csv, or any CSV file of text and label")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--rows", type=int, default=3200)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    precision = "bfloat16" if processor_has_bfloat16() else "float32"

    with open(options.data, encoding="utf-8", newline="") as file:
        rows = random.Random(0).sample(list(csv.reader(file))[1:], options.rows)
    lines = [json.dumps({"text": text, "label": label}) + "\n" for text, label in rows]
    speeds: dict[str, list[float]] = {"bertsmith": [], "Trainer": []}
    peaks: dict[str, list[float]] = {"bertsmith": [], "Trainer": []}
    with tempfile.TemporaryDirectory() as scratch:
        train, validation = Path(scratch, "train.jsonl"), Path(scratch, "validation.jsonl")
        train.write_text("".join(lines))
        validation.write_text("".join(lines[:32]))  # so that both train on every row
        settings = {
            "train.batch_size": options.batch_size,
            "train.precision": precision,
            "compute.devices": 0,
            "export.formats": "[]",
        }
        ours = [BERTSMITH, "train", train, "--validation", validation, "--epochs", 1, "--json"]
        ours += [f"--set={key}={value}" for key, value in settings.items()]
        peer = [sys.executable, Path(__file__).with_name("trainer_peer.py"), train]
        peer += ["--batch-size", options.batch_size, "--precision", precision]
        for turn in range(options.turns):
            # A new seed each turn, or ours would be cached.
            commands = {"bertsmith": [*ours, f"--set=train.seed={turn}"], "Trainer": peer}
            for name, command in commands.items():
                run = measure([*command, "--model", options.model], own_home(scratch))
                result = json.loads(
                    run.output if name == "bertsmith" else run.output.splitlines()[-1]
                )
                speeds[name].append(result.get("training", result)["rows_per_second"])
                peaks[name].append(run.peak_gigabytes)

    print(f"{options.model}, {options.rows} rows, batches of {options.batch_size}, {precision}")
    for name, values in speeds.items():
        spread = f"{min(values):.1f} to {max(values):.1f}"
        print(
            f"{name}: {statistics.median(values):.1f} rows/s ({spread}), {max(peaks[name]):.2f} GB"
        )
    our_speed, their_speed = map(statistics.median, speeds.values())
    print(f"ratio: {our_speed / their_speed:.2f}")


if __name__ == "__main__":
    main()
