"""Turn a checkpoint's logits into scores, every row's prediction, and the worst mistakes."""

import json
from collections.abc import Sequence
from pathlib import Path

from bertsmith.data.examples import Example
from bertsmith.models.inference_config import Settings
from bertsmith.objectives import objective_named
from bertsmith.objectives.base import Logits, Prediction, Row
from bertsmith.objectives.decoding import score_windows
from bertsmith.objectives.windows import Window
from bertsmith.store import Built

PREDICTIONS_FILE = "predictions.jsonl"
SQUAD_FILE = "squad_predictions.json"
MISTAKES_FILE = "mistakes.json"
MOST_MISTAKES = 25


def write_evaluation(
    folder: Path,
    examples: Sequence[Example],
    windows: Sequence[Window],
    logits: Sequence[Logits],
    settings: Settings,
) -> Built:
    objective = objective_named(settings.objective)
    predictions, metrics = score_windows(examples, windows, logits, settings)
    place = ("file", "row") if examples[-1]["file"] > 1 else ("row",)
    rows = [
        {key: example[key] for key in place} | objective.judge(example, prediction)
        for example, prediction in zip(examples, predictions, strict=True)
    ]
    with (folder / PREDICTIONS_FILE).open("w", encoding="utf-8") as file:
        # Escaped, so that no reader takes a text's U+0085 or U+2028 for the end of a line.
        file.writelines(json.dumps(row) + "\n" for row in rows)
    if settings.objective == "qa":
        (folder / SQUAD_FILE).write_text(json.dumps({row["id"]: row["answer"] for row in rows}))

    wrong = [(objective.mistake(row), row) for row in rows if not row.get("correct")]
    # Confident and far off first: those are often wrong labels.
    wrong.sort(key=lambda mistake: mistake[0][0], reverse=True)
    worst = [row | {"expected": x[1], "given": x[2]} for x, row in wrong[:MOST_MISTAKES]]
    (folder / MISTAKES_FILE).write_text(json.dumps(worst))

    warnings = []
    if sameness := _sameness(examples, predictions):
        warnings.append(
            f"The model {sameness}, so it has not learned the task. Check the labels, train "
            "longer, or change train.learning_rate."
        )
    unanswerable = sum(example.get("answers") == [] for example in examples)
    if unanswerable and settings.null_threshold is None:
        warnings.append(
            f"{unanswerable:,} questions have no answer, but the model has no threshold for saying "
            "so, and they count as wrong. Train it with such questions."
        )
    return Built({"metrics": metrics, "wrong": len(wrong)}, warnings)


def read_predictions(folder: Path) -> list[Row]:
    with (folder / PREDICTIONS_FILE).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _sameness(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str | None:
    def variety(rows: Sequence[Prediction], key: str) -> int:
        return len({str(row.get(key)) for row in rows})

    for key, name in {"label": "class", "labels": "labels", "value": "value"}.items():
        if variety(predictions, key) == 1 < variety(examples, key):
            return f"gives every row the same {name}, {predictions[0][key]!r}"
    if variety(predictions, "entities") == 1 < variety(examples, "entities"):
        return "finds no entities"
    return None
