"""The task heads: their weights, initial values and outputs. Each engine has the arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bertsmith.models.config import Architecture

HeadName = Literal["sequence", "span", "token", "masked"]
Weights = dict[str, NDArray[np.float32]]
Rng: TypeAlias = "np.random.Generator"  # quoted, so that numpy.random loads only when it is used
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

    def init_missing(self, weights: Weights, architecture: Architecture, rng: Rng) -> Weights:
        """New values for what the base model lacks, apart from the OUTPUT_LAYER."""
        hidden = architecture.hidden
        if self.level == "row" and "pooler.weight" not in weights:
            return init_dense("pooler", hidden, architecture, rng)
        if not self.tied:
            return {}
        new = init_dense("transform", hidden, architecture, rng) | {
            "transform_norm.weight": np.ones(hidden, np.float32),
            "transform_norm.bias": np.zeros(hidden, np.float32),
            "vocabulary.bias": np.zeros(len(weights["words.weight"]), np.float32),
        }
        return {} if new.keys() <= weights.keys() else new


def init_dense(name: str, outputs: int, architecture: Architecture, rng: Rng) -> Weights:
    kernel = rng.normal(0, architecture.initializer_range, (outputs, architecture.hidden))
    bias = np.zeros(outputs, np.float32)
    return {f"{name}.weight": kernel.astype(np.float32), f"{name}.bias": bias}


_CLASSIFIER = {
    "bert": {"pooler": "bert.pooler.dense", "head": "classifier"},
    "distilbert": {"pooler": "pre_classifier", "head": "classifier"},
    "roberta": {"pooler": "classifier.dense", "head": "classifier.out_proj"},
}
_QA = {prefix: {"head": "qa_outputs"} for prefix in _CLASSIFIER}
_TAGGER = {prefix: {"head": "classifier"} for prefix in _CLASSIFIER}
_BERT_LM = "cls.predictions"
_LANGUAGE_MODEL = {
    prefix: {"transform": dense, "transform_norm": norm, "vocabulary": decoder}
    for prefix, dense, norm, decoder in [
        ("bert", f"{_BERT_LM}.transform.dense", f"{_BERT_LM}.transform.LayerNorm", _BERT_LM),
        ("distilbert", "vocab_transform", "vocab_layer_norm", "vocab_projector"),
        ("roberta", "lm_head.dense", "lm_head.layer_norm", "lm_head"),
    ]
}

HEADS: Mapping[HeadName, Head] = {
    "sequence": Head("SequenceClassification", "row", _CLASSIFIER),
    "span": Head("QuestionAnswering", "token", _QA, output_names=("start_logits", "end_logits")),
    "token": Head("TokenClassification", "token", _TAGGER, token_targets=True),
    "masked": Head("MaskedLM", "masked_token", _LANGUAGE_MODEL, token_targets=True, tied=True),
}
TASKS = {name: head.task for name, head in HEADS.items()}
