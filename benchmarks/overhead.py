"""What a run of the tiny BERT spends outside its training steps, and a fully cached run.

A Prefect server is running and the base model is fetched. An empty flow is timed between the runs.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import BERTSMITH, isolated_environment, measure, prefect_server

from bertsmith.examples import TICKETS

REPEATS = 5
EMPTY_FLOW = "from prefect import flow\n\n@flow\ndef empty():\n    pass\n\nempty()\n"


def main() -> None:
    names = "outside training steps", "cached run", "empty flow"
    seconds: dict[str, list[float]] = {name: [] for name in names}
    header, *lines = TICKETS.read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as scratch, prefect_server(scratch):
        environment, data = isolated_environment(scratch), Path(scratch, "tickets.csv")
        Path(scratch, "empty.py").write_text(EMPTY_FLOW)
        ours = [BERTSMITH, "train", data, "--small", "--json"]
        measure([*ours[:2], TICKETS, *ours[3:]], environment)
        for turn in range(REPEATS):
            data.write_text(header + "".join(lines[3 * turn + 3 :]))  # so that every step runs
            first, again = measure(ours, environment), measure(ours, environment)
            result = json.loads(first.output)
            assert not any(step["cached"] for step in result["steps"].values())
            assert all(step["cached"] for step in json.loads(again.output)["steps"].values())
            training = result["training"]
            rows = training["epochs"] * result["data"]["train"]["rows"]
            empty = measure([sys.executable, Path(scratch, "empty.py")], environment)
            outside = first.seconds - rows / training["rows_per_second"]
            for name, value in zip(names, (outside, again.seconds, empty.seconds), strict=True):
                seconds[name].append(value)
    for name, values in seconds.items():
        print(f"{name}: {statistics.median(values):.1f} s ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
