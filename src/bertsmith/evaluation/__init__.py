"""Turn a checkpoint's logits into scores, every row's prediction, and the worst mistakes."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bertsmith.checkpoint.settings import Settings
from bertsmith.data.examples import Example
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import score_windows
from bertsmith.objectives.interface import Logits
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

    wrong = [row for row in rows if not row["correct"]]
    # Confident and far off first: those are often wrong labels.
    wrong.sort(key=lambda row: row["score"] * (1 - row.get("f1", 0)), reverse=True)
    (folder / MISTAKES_FILE).write_text(json.dumps(wrong[:MOST_MISTAKES]))

    given = Counter(prediction.get("label") for prediction in predictions)
    warnings = []
    if len(given) == 1 and len({example.get("label") for example in examples}) > 1:
        warnings.append(
            f"The model gives every row the same class, {next(iter(given))!r}, so it has not "
            "learned the task. Check the labels, train longer, or change train.learning_rate."
        )
    unanswerable = sum(example.get("answers") == [] for example in examples)
    if unanswerable and settings.null_threshold is None:
        warnings.append(
            f"{unanswerable:,} questions have no answer, but the model has no threshold for saying "
            "so, and they count as wrong. Train it with such questions."
        )
    return Built({"metrics": metrics, "wrong": len(wrong)}, warnings)
