"""Turn a checkpoint's logits into scores, every row's prediction, and the worst mistakes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import score_windows
from bertsmith.objectives.examples import Example, ScoredRow
from bertsmith.objectives.windows import Window
from bertsmith.store import StepOutput

PREDICTIONS_FILE = "predictions.jsonl"
MISTAKES_FILE = "mistakes.json"
_MAX_MISTAKES = 25


def write_evaluation(
    folder: Path,
    examples: Sequence[Example],
    windows: Sequence[Window],
    logits: Sequence[Logits],
    config: InferenceConfig,
) -> StepOutput:
    objective = get_objective(config.objective)
    predictions, metrics = score_windows(examples, windows, logits, config)
    keys = ("file", "row") if examples[-1]["file"] > 1 else ("row",)
    rows = [
        cast(ScoredRow, {key: example.get(key) for key in keys})
        | objective.score_row(example, prediction)
        for example, prediction in zip(examples, predictions, strict=True)
    ]
    with (folder / PREDICTIONS_FILE).open("w", encoding="utf-8") as file:
        # Escaped, so that no reader takes a text's U+0085 or U+2028 for the end of a line.
        file.writelines(json.dumps(row) + "\n" for row in rows)

    wrong = [(objective.describe_mistake(row), row) for row in rows if not row.get("correct")]
    # Confident and far off first: those are often wrong labels.
    wrong.sort(key=lambda mistake: mistake[0][0], reverse=True)
    worst = [{**row, "expected": x[1], "given": x[2]} for x, row in wrong[:_MAX_MISTAKES]]
    (folder / MISTAKES_FILE).write_text(json.dumps(worst))

    warnings = objective.finish_evaluation(folder, examples, rows, config)
    return StepOutput({"metrics": metrics, "wrong": len(wrong)}, warnings)


def read_predictions(folder: Path) -> list[ScoredRow]:
    with (folder / PREDICTIONS_FILE).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
