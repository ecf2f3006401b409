"""What a target accuracy, outlier rejection and drift detection achieve on a model's test rows."""

import argparse
import random
from pathlib import Path
from statistics import fmean

from public_data import read_intents

from bertsmith import Predictor
from bertsmith.inference.drift import Traffic, detect_drift
from bertsmith.inference.held_out import Observation
from bertsmith.inference.model import LoadedModel, load_model


def observe(model: LoadedModel, texts: list[str]) -> list[Observation]:
    seen: list[Observation] = []
    list(model.predict_each(texts, None, model.options(), seen.append))
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("test", type=Path, help="a CSV file with a text and a label in each row")
    parser.add_argument("out_of_scope", type=Path, help="one text a line, of no known class")
    parser.add_argument("--target", type=float, default=0.98)
    options = parser.parse_args()
    rows, others = read_intents(options.test), options.out_of_scope.read_text().splitlines()
    texts, predictor = [row["text"] for row in rows], Predictor(options.model)
    model = load_model(options.model, None, "auto")

    pairs = zip(rows, predictor.predict(texts, target_accuracy=options.target), strict=True)
    correct = [x["label"] == row["label"] for row, x in pairs if not x["abstained"]]
    print(model.describe_target(options.target))
    print(f"Test rows: accuracy {fmean(correct):.4f}, {len(correct) / len(rows):.1%} answered")

    for title, each in [("Test", texts), ("Out-of-scope", others)]:
        share = fmean(x["outlier"] for x in predictor.predict(each, reject_outliers=0.05))
        print(f"{title} rows that are turned away: {share:.1%}")

    usual, unusual, rng = observe(model, texts), observe(model, others), random.Random(0)
    for count in (0, 100):
        batches = (rng.sample(usual, 500 - count) + rng.sample(unusual, count) for _ in range(100))
        found = [detect_drift(model.held_out, Traffic.of(x, model.held_out)) for x in batches]
        print(
            f"{count} of 500 rows out of scope: {sum(x.detected for x in found)} of 100 batches "
            f"raise drift; estimated accuracy {fmean(x.estimated_accuracy for x in found):.3f}"
        )


if __name__ == "__main__":
    main()
