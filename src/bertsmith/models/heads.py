"""The task heads: their weights, initial values and outputs. Each engine has the arithmetic."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from bertsmith.models.config import Architecture
    from bertsmith.models.weights import Weights

HeadName = Literal["sequence", "span", "token", "masked"]

# The last dense layer, with one row for each output.
OUTPUT_LAYER = "head.weight", "head.bias"


@dataclass(frozen=True)
class Head:
    # As in transformers' AutoModelFor{task}.
    task: str
    # What gets a vector of logits. A row's comes from its first token, through the pooler.
    level: Literal["row", "token", "masked_token"]
    # For each family's prefix: our name of each module, and its name in a checkpoint.
    modules: Mapping[str, Mapping[str, str]]
    # Whether a window has a target for each token, rather than for the whole row.
    token_targets: bool = False
    # A language-model head: it projects onto the word embeddings, and has no OUTPUT_LAYER.
    tied: bool = False
    # In transformers and in every export. With several, each holds one column of the logits.
    output_names: tuple[str, ...] = ("logits",)

    def class_name(self, architecture: Architecture) -> str:
        return f"{architecture.family.class_prefix}For{self.task}"

    def output_shapes(self, outputs: int, vocab_size: int) -> dict[str, list[int]]:
        """Of an export, without the batch axis. -1 is the sequence length."""
        length = [] if self.level == "row" else [-1]
        width = [] if len(self.output_names) > 1 else [vocab_size if self.tied else outputs]
        return dict.fromkeys(self.output_names, length + width)

    def init_missing(
        self, weights: Weights, architecture: Architecture, random: np.random.Generator
    ) -> Weights:
        """New values for what the base model lacks, apart from the OUTPUT_LAYER."""
        hidden = architecture.hidden
        if self.level == "row" and "pooler.weight" not in weights:
            return init_dense("pooler", hidden, architecture, random)
        if not self.tied:
            return {}
        new = init_dense("transform", hidden, architecture, random) | {
            "transform_norm.weight": np.ones(hidden, np.float32),
            "transform_norm.bias": np.zeros(hidden, np.float32),
            "vocabulary.bias": np.zeros(len(weights["words.weight"]), np.float32),
        }
        return {} if new.keys() <= weights.keys() else new


def init_dense(
    name: str, outputs: int, architecture: Architecture, random: np.random.Generator
) -> Weights:
    kernel = random.normal(0, architecture.initializer_range, (outputs, architecture.hidden))
    bias = np.zeros(outputs, np.float32)
    return {f"{name}.weight": kernel.astype(np.float32), f"{name}.bias": bias}


def _one_dense(name: str) -> dict[str, dict[str, str]]:
    return {prefix: {"head": name} for prefix in ("bert", "distilbert", "roberta")}


def _language_model(dense: str, norm: str, decoder: str) -> dict[str, str]:
    return {"transform": dense, "transform_norm": norm, "vocabulary": decoder}


_CLASSIFIERS = {
    "bert": {"pooler": "bert.pooler.dense", "head": "classifier"},
    "distilbert": {"pooler": "pre_classifier", "head": "classifier"},
    "roberta": {"pooler": "classifier.dense", "head": "classifier.out_proj"},
}
_LANGUAGE_MODELS = {
    "bert": _language_model(
        "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"
    ),
    "distilbert": _language_model("vocab_transform", "vocab_layer_norm", "vocab_projector"),
    "roberta": _language_model("lm_head.dense", "lm_head.layer_norm", "lm_head"),
}
_SPAN_OUTPUTS = "start_logits", "end_logits"

HEADS: Mapping[HeadName, Head] = {
    "sequence": Head("SequenceClassification", "row", _CLASSIFIERS),
    "span": Head(
        "QuestionAnswering", "token", _one_dense("qa_outputs"), output_names=_SPAN_OUTPUTS
    ),
    "token": Head("TokenClassification", "token", _one_dense("classifier"), token_targets=True),
    "masked": Head("MaskedLM", "masked_token", _LANGUAGE_MODELS, token_targets=True, tied=True),
}
TASKS = {name: head.task for name, head in HEADS.items()}
