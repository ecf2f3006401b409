"""Ten Banking77 rows a class: `--model auto`, and SetFit on the base model that it chose."""

import tempfile
from pathlib import Path

from auto import train
from measuring import measure
from public_data import data_options, draw, read_intents
from workloads import write_rows

# By default it pairs every row with every other. Its paper draws 20 pairs of each kind a row.
SETFIT = """
import sys
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
model, train, test, iterations, folder = sys.argv[1:]
arguments = TrainingArguments(
    output_dir=folder, num_iterations=int(iterations), save_strategy="no", report_to="none"
)
trainer = Trainer(SetFitModel.from_pretrained(model), arguments, Dataset.from_json(train))
trainer.train()
# Its own `evaluate` downloads the metric's script.
rows = Dataset.from_json(test)[:]
predicted = trainer.model.predict(rows["text"])
print(sum(a == b for a, b in zip(predicted, rows["label"])) / len(predicted))
"""


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument("peer_python", help="a Python that has setfit")
    parser.add_argument("--iterations", type=int, default=20, help="SetFit's num_iterations")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rows, test = (read_intents(options.data / f"banking77/{x}.csv") for x in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        file = write_rows(Path(scratch, "train.jsonl"), draw(rows, 10, options.seed))
        test_file = write_rows(Path(scratch, "test.jsonl"), test)
        ours = train("bertsmith", [file, "--test", test_file, "--model", "auto"], scratch)
        arguments = [ours["base_model"]["id"], file, test_file, options.iterations, scratch]
        run = measure(
            [options.peer_python, "-c", SETFIT, *arguments], {"HF_DATASETS_CACHE": scratch}
        )
        accuracy = float(run.output.split()[-1])
        print(f"SetFit: accuracy {accuracy:.4f}; {run.seconds:.0f} s, {run.peak_gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
