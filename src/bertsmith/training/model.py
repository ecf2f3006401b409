"""Load a model into an engine, to train or to score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from bertsmith.engines.base import Engine, Framework, ModelSpec, OptimizerConfig
from bertsmith.engines.packing import FixedShapes, Ints, has_long_rows
from bertsmith.metrics.calibration import ShiftAndScale
from bertsmith.models.config import (
    Architecture,
    ModelConfig,
    parse_architecture,
    parse_sizes,
    read_config,
    why_unsupported_architecture,
    with_dropout,
)
from bertsmith.models.heads import HEADS, OUTPUT_LAYER, Weights
from bertsmith.models.losses import LOSSES
from bertsmith.models.pooling import with_fitted_head, without_pooling_layer
from bertsmith.models.weights import read_weights, write_weights
from bertsmith.objectives import get_objective
from bertsmith.objectives.checkpoint_head import write_checkpoint_configs
from bertsmith.objectives.windows import StoredWindows
from bertsmith.training.batching import MicroBatcher, token_budget
from bertsmith.training.initialization import fit_one_logit, init_network, init_weights
from bertsmith.training.jobs import ScoreJob, TrainJob

MAX_GRADIENT_NORM = 1.0
_SCORING_BATCH_SIZE = 128
_ONE_LOGIT_FIT_ROWS = 256


class TrainableModel:
    """The base model with a head for the job. `splits` has the training split first."""

    def __init__(
        self, job: TrainJob, framework: Framework, splits: Sequence[StoredWindows], world_size: int
    ) -> None:
        params, train = job.hyperparameters, splits[0]
        self.base, self.config = base, config = job.base.local_path(), job.config
        self.head, fitted = get_objective(config.objective).head, job.fitted_head
        model_config = read_config(base)
        if fitted:
            model_config = with_fitted_head(model_config, fitted.pooling)
        elif HEADS[self.head].level != "row":
            model_config = without_pooling_layer(model_config)
        self.model_config = model_config
        rows = math.ceil(params.batch_size / world_size)
        self.batcher = _build_batcher(job, model_config, splits, rows)
        head, loss = self.batcher.head, self.batcher.loss
        if params.class_weights:
            counts = train.target_counts(loss.outputs)
            loss.weigh_classes(params.class_weights, config.labels, counts, len(train))
        bias = loss.initial_bias(train.target_counts, len(train))
        lamb = params.optimizer == "lamb"
        optimizer = OptimizerConfig(
            params.weight_decay, MAX_GRADIENT_NORM, params.optimizer, epsilon=1e-6 if lamb else 1e-8
        )
        self.network, self.output_layer = None, OUTPUT_LAYER
        if why_unsupported_architecture(model_config):
            seed, dropout = params.seed, params.dropout
            self.network, self.warnings = init_network(base, config, seed, dropout, bias)
            if not head.tied:
                self.output_layer = self.network.output_layer_names(loss.outputs)
            self.engine = framework.build_engine(self.network, optimizer)
            return

        self.architecture = parse_architecture(with_dropout(model_config, params.dropout))
        if fitted:
            weights, self.warnings = read_weights(base, self._stored_architecture, self.head), []
            weights |= load_file(fitted.weights.local_path())
        else:
            weights, self.warnings = init_weights(base, config, params.seed, bias, model_config)
        vocab_size = len(weights["words.weight"])
        used: Iterable[Ints] = chain(*(split.token_chunks() for split in splits))
        # LAMB scales a step by the whole table's norm, and a tied head scores every word.
        used = [np.arange(vocab_size, dtype=np.int32)] if lamb or head.tied else used
        self.embeddings = EmbeddingSubset(vocab_size, used)
        self.batcher.embedding_rows, weights = self.embeddings.rows, self.embeddings.select(weights)
        model = ModelSpec(self.architecture, self.head, weights, has_long_rows(train.lengths))
        self.engine = framework.build_engine(model, optimizer)

    def save(self, folder: Path, transform: ShiftAndScale | None) -> None:
        """As a Hugging Face folder. `transform` calibrates the head, or sets its units."""
        overrides = self._transform_output_layer(transform) if transform else {}
        if self.network:
            self.network.save_weights(folder, overrides)
            class_name = type(self.network.model).__name__
        else:
            original = read_weights(self.base, self._stored_architecture, self.head, "words.weight")
            weights = self.embeddings.restore(self.engine.get_state("weights"), original)
            write_weights(folder, self.architecture, self.head, weights | overrides)
            class_name = HEADS[self.head].class_name(self.architecture)
        write_checkpoint_configs(self.base, folder, self.config, class_name, self.model_config)

    @property
    def _stored_architecture(self) -> Architecture:
        """The base model's, without any layer that training adds."""
        return parse_architecture(read_config(self.base))

    def fit_kept_head(self, windows: StoredWindows) -> None:
        """Start a base model's one logit in the data's own units and direction."""
        rows = windows[:: len(windows) // _ONE_LOGIT_FIT_ROWS + 1]
        logits = replace(self.batcher, should_stop=lambda: False).infer(self.engine, rows)
        transform = fit_one_logit(np.vstack(logits), np.concatenate([row.targets for row in rows]))
        fitted = self._transform_output_layer(transform)
        self.engine.set_state("weights", self.engine.get_state("weights") | fitted)

    def _transform_output_layer(self, transform: ShiftAndScale) -> Weights:
        (shift, scale), (kernel, bias) = transform, self.output_layer
        weights = self.engine.get_state("weights", only=self.output_layer)
        return {kernel: weights[kernel] * scale, bias: weights[bias] * scale + shift}


def load_for_scoring(
    job: ScoreJob, framework: Framework, windows: StoredWindows
) -> tuple[Engine, MicroBatcher]:
    folder, head = job.checkpoint, get_objective(job.config.objective).head
    model_config = read_config(folder)
    batcher = _build_batcher(job, model_config, [windows], _SCORING_BATCH_SIZE)
    if why_unsupported_architecture(model_config):
        from bertsmith.engines.torch.transformers_model import load_fine_tuned

        return framework.build_engine(load_fine_tuned(folder, head), None), batcher
    architecture = parse_architecture(model_config)
    weights = read_weights(folder, architecture, head)
    model = ModelSpec(architecture, head, weights, has_long_rows(windows.lengths))
    return framework.build_engine(model, None), batcher


def _build_batcher(
    job: TrainJob | ScoreJob, model_config: ModelConfig, splits: Sequence[StoredWindows], rows: int
) -> MicroBatcher:
    config, runtime, objective = job.config, job.runtime, get_objective(job.config.objective)
    sizes, packed = parse_sizes(model_config), not why_unsupported_architecture(model_config)
    lengths = np.concatenate([split.lengths for split in splits])
    make_shapes = partial(FixedShapes, lengths, config.max_length, rows, packed=packed)
    return MicroBatcher(
        sizes,
        HEADS[objective.head],
        LOSSES[objective.loss](objective.num_outputs(config)),
        runtime.pass_tokens or token_budget(sizes, runtime.device, runtime.precision),
        packed=packed,
        make_shapes=make_shapes if runtime.compiled or runtime.device == "hpu" else None,
    )


class EmbeddingSubset:
    """Train only the word embeddings that the data uses.

    A row that no batch touches has no gradient, no momentum and no decay, so AdamW leaves it as it
    is. Leaving such rows out changes no result, and spares a third of DistilBERT's weights and two
    thirds of XLM-R's their update and its memory.
    """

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
