"""Reading and tokenizing the same rows from a CSV file, a DataFrame and PostgreSQL."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import psycopg
from measuring import isolated_environment, measure
from reading import write_rows

TABLE = "bertsmith_benchmark"
# Prints its seconds, and the bytes that a DataFrame took before bertsmith saw it.
STEPS = f"""
import sys, time, pandas, pyarrow
kind, model, source = sys.argv[1:]
if kind == "DataFrame":
    source = pandas.read_csv(source)
    pyarrow.default_memory_pool().release_unused()
held = int(source.memory_usage(deep=True).sum()) if kind == "DataFrame" else 0
start = time.perf_counter()
from bertsmith import Recipe
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
recipe = Recipe(model=model, data=dict(train=source, query="SELECT * FROM {TABLE}"))
tokenize_for_training(Store(), recipe, download(Store(), recipe, training_sources(recipe)))
print(time.perf_counter() - start, held)
"""


def compare(sources: dict[str, object], model: str, turns: int) -> None:
    runs: dict[str, list[tuple[float, float]]] = {kind: [] for kind in sources}
    for _ in range(turns):
        for kind, source in sources.items():
            with tempfile.TemporaryDirectory() as home:
                command = [sys.executable, "-c", STEPS, kind, model, source]
                run = measure(command, isolated_environment(home))
            seconds, held = map(float, run.output.split())
            runs[kind].append((seconds, run.peak_gigabytes - held / 1e9))
    medians = {k: [statistics.median(y) for y in zip(*x, strict=True)] for k, x in runs.items()}
    for kind, (seconds, gigabytes) in medians.items():
        times, (csv_seconds, csv_gigabytes) = [x[0] for x in runs[kind]], medians["CSV"]
        print(
            f"{kind}: {seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), "
            f"{seconds / csv_seconds:.2f} times; {gigabytes:.2f} GB, "
            f"{gigabytes / csv_gigabytes:.2f} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", help=f"postgresql://…, where {TABLE} is created and dropped")
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        psycopg.connect(options.database, autocommit=True) as connection,
    ):
        path = write_rows(Path(scratch, "rows.csv"), options.rows)
        connection.execute(f"CREATE TABLE {TABLE} (text text, label text)")
        try:
            with connection.cursor().copy(f"COPY {TABLE} FROM STDIN CSV HEADER") as copy:
                copy.write(path.read_bytes())
            sources = {"CSV": path, "DataFrame": path, "PostgreSQL": options.database}
            compare(sources, options.model, options.turns)
        finally:
            connection.execute(f"DROP TABLE {TABLE}")


if __name__ == "__main__":
    main()
