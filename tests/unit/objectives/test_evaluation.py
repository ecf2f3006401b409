import json

import numpy as np

from bertsmith.export.verify import Reference
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.windows import EMPTY, Window
from bertsmith.steps.evaluate import write_evaluation

SETTINGS = InferenceConfig(objective="classification", max_length=9, labels=("a", "b"))


def evaluate(folder, labels, logits):
    examples = [
        {"file": 1, "row": n, "text": "t", "label": label} for n, label in enumerate(labels)
    ]
    windows = [Window(n, EMPTY, EMPTY, EMPTY) for n in range(len(labels))]
    return write_evaluation(
        folder, Reference(examples, windows, np.float32(logits), SETTINGS, None)
    )


def test_the_most_confident_mistakes_come_first(tmp_path):
    built = evaluate(tmp_path, ["a", "a", "a", "unseen"], [[0, 1], [9, 0], [0, 5], [2, 0]])
    assert (built.metadata["metrics"]["accuracy"], built.warnings) == (0.25, [])
    assert [row["row"] for row in json.loads((tmp_path / "mistakes.json").read_text())] == [2, 3, 0]


def test_one_class_for_everything_is_a_warning(tmp_path):
    assert "same class, 'b'" in evaluate(tmp_path, "ab", [[0, 1], [0, 2]]).warnings[0]
