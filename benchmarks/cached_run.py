"""A fully cached `bertsmith train` beside an empty Prefect flow, in turns.

Arguments go to `bertsmith train`. Both use PREFECT_API_URL if it is set, else a temporary server.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import BERTSMITH, measure, own_home

from bertsmith.examples import TICKETS

TURNS = 3
EMPTY_FLOW = "from prefect import flow\n\n@flow\ndef empty():\n    pass\n\nempty()\n"


def main() -> None:
    ours = [BERTSMITH, "train", *(sys.argv[1:] or [TICKETS, "--small"]), "--json"]
    seconds: dict[str, list[float]] = {"cached run": [], "empty flow": []}
    with tempfile.TemporaryDirectory() as scratch:
        environment = own_home(scratch)
        if "BERTSMITH_STORE" in os.environ:  # a store that already holds the run saves training it
            del environment["BERTSMITH_STORE"]
        Path(scratch, "empty.py").write_text(EMPTY_FLOW)
        measure(ours, environment)
        for _ in range(TURNS):
            run = measure(ours, environment)
            if not all(step["cached"] for step in json.loads(run.output)["steps"].values()):
                sys.exit("The run was not fully cached.")
            seconds["cached run"].append(run.seconds)
            empty = measure([sys.executable, Path(scratch, "empty.py")], environment)
            seconds["empty flow"].append(empty.seconds)
    for name, values in seconds.items():
        print(f"{name}: {statistics.median(values):.1f} s ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
