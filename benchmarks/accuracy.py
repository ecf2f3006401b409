"""Banking77's test accuracy over several seeds: bertsmith and Trainer at the same settings."""

import tempfile
from pathlib import Path
from statistics import fmean

from contenders import BASELINE, TrainingBenchmark, common_options
from measuring import prefect_server
from workloads import BANKING77_TEST, WORKLOADS, read_rows, write_rows


def main() -> None:
    parser = common_options(__doc__, ["tensorflow", BASELINE])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, work = parser.parse_args(), WORKLOADS["banking77"]
    rows = read_rows(options.data, work.file, work.address)
    scores: dict[str, list[float]] = {name: [] for name in options.contenders}
    with tempfile.TemporaryDirectory() as scratch, prefect_server(scratch):
        contest = TrainingBenchmark(options.model, options.precision, scratch)
        train = write_rows(Path(scratch, "train.jsonl"), rows)
        # Training rows, so that neither has more data than the other, or a look at the test.
        validation = write_rows(Path(scratch, "validation.jsonl"), rows[::20])
        test = write_rows(Path(scratch, "test.jsonl"), read_rows(options.data, *BANKING77_TEST))
        for seed in options.seeds:
            for name, own in scores.items():
                run = contest.run(name, work, train, validation, seed, test, options.epochs)
                own.append(run["accuracy"])
                print(f"seed {seed}, {name}: {own[-1]:.4f}, {run['gigabytes']:.2f} GB", flush=True)
    for name, own in scores.items():
        print(f"{name}: {fmean(own):.4f} on average")


if __name__ == "__main__":
    main()
