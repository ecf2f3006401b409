"""The time of `inspect`, and the time and memory of reading and tokenizing as a file grows."""

import argparse
import csv
import random
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import BERTSMITH, isolated_environment, measure

from bertsmith.examples import TICKETS

# The steps alone, without Prefect's server and without training.
STEPS = """
import sys
from bertsmith import Recipe
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
recipe = Recipe(model=sys.argv[1], data={"train": sys.argv[2]})
tokenize_for_training(Store(), recipe, download(Store(), recipe, training_sources(recipe)))
"""


def write_rows(path: Path, count: int) -> Path:
    words, rng = TICKETS.read_text().split(), random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = csv.writer(file)
        lines.writerow(["text", "label"])
        for _ in range(count):
            text = " ".join(rng.choices(words, k=rng.randint(6, 16)))
            lines.writerow([text, f"class {rng.randrange(50)}"])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Banking77's train.csv, or any other file to inspect")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, command = isolated_environment(scratch), [BERTSMITH, "inspect", options.data]
        first, *times = (
            measure([*command, "--model", options.model], home).seconds for _ in range(4)
        )
        print(f"inspect: {statistics.median(times):.2f} s; {first:.2f} s with an empty store")
        for count in (1000, 10**5, 10**6):  # the first also fetches the model
            path = write_rows(Path(scratch, "rows.csv"), count)
            run = measure([sys.executable, "-c", STEPS, options.model, path], home)
            print(f"{count:,} rows: {run.seconds:.1f} s, {run.peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
