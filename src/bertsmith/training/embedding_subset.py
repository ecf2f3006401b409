"""Train only the word embeddings that the data uses.

A row that no batch touches has no gradient, no momentum and no decay, so AdamW leaves it as it is.
Leaving such rows out changes no result, and spares a third of DistilBERT's weights and two thirds
of XLM-R's their update and its memory.
"""

from collections.abc import Iterable

import numpy as np

from bertsmith.engines.packing import Ints
from bertsmith.models.heads import Weights


class EmbeddingSubset:
    def __init__(self, vocab_size: int, token_chunks: Iterable[Ints]) -> None:
        used = np.zeros(vocab_size, bool)
        for tokens in token_chunks:
            used[tokens] = True
        self.ids = np.flatnonzero(used)
        self.rows: Ints = np.cumsum(used, dtype=np.int32) - 1

    def select(self, weights: Weights) -> Weights:
        return weights | {"words.weight": weights["words.weight"][self.ids]}

    def restore(self, trained: Weights, original: Weights) -> Weights:
        """Writes the trained rows into the `original` table, in place."""
        original["words.weight"][self.ids] = trained["words.weight"]
        return trained | {"words.weight": original["words.weight"]}
