"""Where BERT, DistilBERT, RoBERTa and XLM-R keep each weight.

The engines and the ONNX writer know weights by the short names on the left. Only this table
knows the names in a checkpoint.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

Head = Literal["sequence", "span", "token", "masked"]
# As transformers' class names end.
TASKS: Mapping[Head, str] = {
    "sequence": "SequenceClassification",
    "span": "QuestionAnswering",
    "token": "TokenClassification",
    "masked": "MaskedLM",
}


@dataclass(frozen=True)
class Family:
    prefix: str
    class_prefix: str
    embeddings: Mapping[str, str]
    layer_prefix: str
    layer: Mapping[str, str]
    heads: Mapping[Head, Mapping[str, str]]
    pooler_activation: Literal["tanh", "relu"]

    def class_name(self, head: Head) -> str:
        return f"{self.class_prefix}For{TASKS[head]}"


_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
_PER_TOKEN: Mapping[Head, Mapping[str, str]] = {
    "span": {"head": "qa_outputs"},
    "token": {"head": "classifier"},
}

_BERT = Family(
    prefix="bert",
    class_prefix="Bert",
    embeddings={**_EMBEDDINGS, "segments": "embeddings.token_type_embeddings"},
    layer_prefix="encoder.layer",
    layer={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attention_out": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    heads={
        "sequence": {"pooler": "bert.pooler.dense", "head": "classifier"},
        "masked": {
            "transform": "cls.predictions.transform.dense",
            "transform_norm": "cls.predictions.transform.LayerNorm",
            "vocabulary": "cls.predictions",
        },
        **_PER_TOKEN,
    },
    pooler_activation="tanh",
)

_DISTILBERT = Family(
    prefix="distilbert",
    class_prefix="DistilBert",
    embeddings=_EMBEDDINGS,
    layer_prefix="transformer.layer",
    layer={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    heads={
        "sequence": {"pooler": "pre_classifier", "head": "classifier"},
        "masked": {
            "transform": "vocab_transform",
            "transform_norm": "vocab_layer_norm",
            "vocabulary": "vocab_projector",
        },
        **_PER_TOKEN,
    },
    pooler_activation="relu",
)

_ROBERTA = replace(
    _BERT,
    prefix="roberta",
    class_prefix="Roberta",
    heads={
        "sequence": {"pooler": "classifier.dense", "head": "classifier.out_proj"},
        "masked": {
            "transform": "lm_head.dense",
            "transform_norm": "lm_head.layer_norm",
            "vocabulary": "lm_head",
        },
        **_PER_TOKEN,
    },
)

FAMILIES: Mapping[str, Family] = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, class_prefix="XLMRoberta"),
}
