"""`--model auto` on public data: whole runs beside DistilBERT's defaults, and with few labels."""

import json
import re
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from measuring import BERTSMITH, isolated_environment, measure
from public_data import SETS, arguments_for, data_options, draw, read_intents
from workloads import write_rows


def train(title: str, arguments: list[Any], scratch: str) -> dict[str, Any]:
    run = measure([BERTSMITH, "train", *arguments, "--json"], isolated_environment(scratch))
    result = json.loads(run.output)
    metric, training = result["metric"], result["training"]
    error = re.search(r"calibration error is (\d\.\d+)", Path(result["report"]).read_text())
    details = [
        f"{metric} {result['metrics'][metric]:.4f}",
        *(f"{name} {x[metric]:.4f}" for name, x in result.get("baselines", {}).items()),
        f"calibration error {error[1] if error else None}",
        result.get("base_model", {}).get("id", "the default"),
        f"{training['epochs']:g} epochs, kept step {training['best_step']}",
        "the same model, from the cache"
        if result["steps"]["fine_tune"]["cached"]
        else f"{run.seconds:.0f} s, {run.peak_gigabytes:.1f} GB",
    ]
    print(f"{title}: {'; '.join(details)}", flush=True)
    return {"score": result["metrics"][metric], "seconds": run.seconds, **result}


def whole_runs(folder: Path, name: str, with_default: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as other:
        auto = train(f"{name}, auto", [*arguments_for(folder, name), "--model", "auto"], scratch)
        if with_default:
            # A store of its own, unless it would only train the same model again.
            same = "distilbert-base-uncased" in auto["base_model"]["id"]
            default = train(
                f"{name}, default", arguments_for(folder, name), scratch if same else other
            )
            times = f", in {auto['seconds'] / default['seconds']:.2f} of the time" * (not same)
            print(f"{name}: auto scores {auto['score'] - default['score']:+.4f}{times}", flush=True)


def few_shot(folder: Path, name: str, shots: int, seeds: list[int]) -> None:
    rows, scores = read_intents(folder / name / "train.csv"), []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            file = write_rows(Path(scratch, "train.jsonl"), draw(rows, shots, seed))
            arguments = [file, "--test", folder / name / "test.csv", "--model", "auto"]
            scores.append(
                train(f"{name}, {shots} a class, draw {seed}", arguments, scratch)["score"]
            )
    print(f"{name}, {shots} a class: {fmean(scores):.4f} on average", flush=True)


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--shots", type=int, nargs="+", help="rows a class, of the two intent sets")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--alone", action="store_true", help="leave DistilBERT out")
    options = parser.parse_args()
    for name in options.sets:
        for shots in options.shots or ():
            few_shot(options.data, name, shots, options.seeds)
        if not options.shots:
            whole_runs(options.data, name, not options.alone)


if __name__ == "__main__":
    main()
