"""`bertsmith train` against transformers' Trainer, alternating, on the same rows."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import limit
import transformers
from contenders import BASELINE, BERTSMITH_VARIANTS, TrainingBenchmark, common_options
from measuring import measure, prefect_server
from workloads import WORKLOADS, read_rows, representative_sample, write_rows

from bertsmith.models.config import parse_architecture


def main() -> None:
    parser = common_options(__doc__, [*BERTSMITH_VARIANTS, BASELINE])
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--turns", type=int, default=3, help="Runs of each contender")
    parser.add_argument("--batches", type=int, help="In each run; by default a few, 200 on a GPU")
    options = parser.parse_args()
    works = [WORKLOADS[name] for name in options.work]
    data = [read_rows(options.data, work.file, work.address) for work in works]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = parse_architecture(transformers.AutoConfig.from_pretrained(options.model).to_dict())

    with tempfile.TemporaryDirectory() as scratch, prefect_server(scratch):
        contest = TrainingBenchmark(options.model, options.precision, scratch)
        probe = [sys.executable, limit.__file__, contest.device, contest.precision]
        print(
            f"{options.model} on {contest.device} in {contest.precision}, {options.turns} turns\n"
        )
        print("| Work | Contender | Rows a second | Times Trainer's | Of the limit | Peak memory |")
        print("| --- " * 6 + "|")
        for work, all_rows in zip(works, data, strict=True):
            batches = options.batches or (work.batches if contest.device == "cpu" else 200)
            rows, lengths = representative_sample(all_rows, work, batches, tokenizer)
            train = write_rows(Path(scratch, "train.jsonl"), rows)
            # A file of its own, so that both train on every row.
            validation = write_rows(Path(scratch, "validation.jsonl"), rows[:8])
            runs: dict[str, list[dict[str, float]]] = {name: [] for name in options.contenders}
            rate = 0.0
            for turn in range(options.turns):
                rate = max(rate, float(measure(probe, {}).output))
                for name, done in runs.items():
                    done.append(contest.run(name, work, train, validation, seed=turn))
            most = len(rows) * rate / limit.count_flops(model, lengths)
            speeds = {name: [run["rows_per_second"] for run in runs[name]] for name in runs}
            for name, own in speeds.items():
                speed, peak = median(own), max(run["gigabytes"] for run in runs[name])
                ratio = f"{speed / median(speeds[BASELINE]):.2f}" if BASELINE in speeds else ""
                spread = f"{speed:#.3g} ({min(own):#.3g} to {max(own):#.3g})"
                cells = work.title, name, spread, ratio, f"{speed / most:.0%}", f"{peak:.2f} GB"
                print("|", " | ".join(cells), "|")
            print(
                f"| {work.title} | limit | {most:.3g}, at {rate / 1e9:.0f} GFLOPS | | | |",
                flush=True,
            )


if __name__ == "__main__":
    main()
