"""What task head a checkpoint has, and how one is described to transformers."""

import json
import shutil
from pathlib import Path

from bertsmith.components import OBJECTIVES
from bertsmith.errors import InputError, format_list
from bertsmith.models.config import ModelConfig, read_config
from bertsmith.models.heads import TASKS, HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.tokenizer import TOKENIZER_FILES

_LABEL_KEYS = ("id2label", "label2id", "num_labels", "_num_labels")
# What a base model's config says of its old head and its stored weights.
_STALE_KEYS = (*_LABEL_KEYS, "problem_type", "finetuning_task", "torch_dtype")


def checkpoint_head_name(config: ModelConfig) -> HeadName | None:
    name = (config.get("architectures") or [""])[0]
    return next((head for head, task in TASKS.items() if name.endswith(f"For{task}")), None)


def checkpoint_labels(config: ModelConfig) -> tuple[str, ...]:
    """A sequence head's classes, in the order of its outputs."""
    if names := config.get("id2label"):
        by_id = {str(number): str(name) for number, name in names.items()}
        if by_id.keys() != set(map(str, range(len(names)))):
            raise InputError(
                f"id2label in the model's config.json has the ids {format_list(by_id)}. Number "
                "them from 0, in the order of the head's outputs."
            )
        return tuple(by_id[str(number)] for number in range(len(names)))
    count = config.get("num_labels") or config.get("_num_labels") or 2
    return tuple(f"LABEL_{number}" for number in range(count))


def has_one_logit(config: ModelConfig) -> bool:
    """As a cross-encoder has, or a regression."""
    return checkpoint_head_name(config) == "sequence" and len(checkpoint_labels(config)) == 1


def write_checkpoint_configs(
    base: Path,
    folder: Path,
    inference: InferenceConfig,
    class_name: str,
    config: ModelConfig | None = None,
) -> None:
    """Everything in a checkpoint but its weights: its config, tokenizer and inference config."""
    config = config or read_config(base)
    config = {key: value for key, value in config.items() if key not in _STALE_KEYS}
    config["architectures"] = [class_name]
    config["dtype"] = "float32"
    if checkpoint_head_name(config) in ("sequence", "token"):
        config["id2label"] = {str(number): name for number, name in enumerate(inference.labels)}
        config["label2id"] = {name: number for number, name in enumerate(inference.labels)}
    if problem_type := OBJECTIVES[inference.objective].problem_type:
        config["problem_type"] = problem_type
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    for name in TOKENIZER_FILES:
        if (base / name).exists():
            shutil.copyfile(base / name, folder / name)
    # With this, `truncation=True` in transformers truncates where we do.
    path = folder / "tokenizer_config.json"
    options = json.loads(path.read_text(encoding="utf-8"))
    side = "left" if inference.keep == "tail" else "right"
    if options.get("truncation_side", "right") != side:
        options["truncation_side"] = side
    path.write_text(json.dumps(options | {"model_max_length": inference.max_length}, indent=2))
    inference.write(folder)
