"""Where BERT, DistilBERT, RoBERTa and XLM-R keep each of the encoder's weights.

The engines and the ONNX writer know weights by the short names on the left. Only this table and
the one in heads.py know the names in a checkpoint.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Family:
    prefix: str
    class_prefix: str
    embeddings: Mapping[str, str]
    layer_prefix: str
    layer: Mapping[str, str]
    pooler_activation: Literal["tanh", "relu"]


_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
# In BERT, and in DistilBERT.
_LAYER = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_out": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "up": ("intermediate.dense", "ffn.lin1"),
    "down": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}

_BERT = Family(
    prefix="bert",
    class_prefix="Bert",
    embeddings={**_EMBEDDINGS, "segments": "embeddings.token_type_embeddings"},
    layer_prefix="encoder.layer",
    layer={ours: name for ours, (name, _) in _LAYER.items()},
    pooler_activation="tanh",
)
_DISTILBERT = Family(
    prefix="distilbert",
    class_prefix="DistilBert",
    embeddings=_EMBEDDINGS,
    layer_prefix="transformer.layer",
    layer={ours: name for ours, (_, name) in _LAYER.items()},
    pooler_activation="relu",
)
_ROBERTA = replace(_BERT, prefix="roberta", class_prefix="Roberta")

FAMILIES: Mapping[str, Family] = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, class_prefix="XLMRoberta"),
}
