"""`bertsmith predict`: the time to its first prediction, and its memory as the file grows."""

import argparse
import csv
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import BERTSMITH, measure

from bertsmith.examples import TICKETS


def write_rows(path: Path, count: int) -> Path:
    words, draws = TICKETS.read_text().split(), random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ((n, " ".join(draws.choices(words, k=draws.randint(2, 8)))) for n in range(count))
        lines = csv.writer(file)
        lines.writerow(["id", "text"])
        lines.writerows(rows)
    return path


def time_to_first_prediction(arguments: list[str]) -> float:
    began = time.perf_counter()
    with subprocess.Popen([BERTSMITH, "predict", *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        assert process.stdout.readline()
        seconds = time.perf_counter() - began
        process.kill()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="classifiers that have been exported")
    parser.add_argument("--memory-of", help="a small one, to predict a million rows with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            count: write_rows(Path(scratch, f"{count}.csv"), count) for count in (10**5, 10**6)
        }
        inputs = {"a text": ["It was fine"], "a million rows": ["--input", str(files[10**6])]}
        for model in options.models:
            for title, arguments in inputs.items():
                times = [time_to_first_prediction([model, *arguments]) for _ in range(5)]
                spread = f"{min(times):.2f} to {max(times):.2f}"
                print(f"{model}, {title}: first in {statistics.median(times):.2f} s ({spread})")
        for count, path in files.items() if options.memory_of else ():
            command = [BERTSMITH, "predict", options.memory_of, "--input", path]
            run = measure([*command, "--output", Path(scratch, "predictions.csv")], {})
            print(f"{count:,} rows: {1000 * run.peak_gigabytes:.0f} MB, {run.seconds:.0f} s")


if __name__ == "__main__":
    main()
