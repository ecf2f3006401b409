"""Load a model into an engine, to train or to score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.engines.base import Engine, Framework, ModelSpec, OptimizerConfig
from bertsmith.engines.config import Runtime
from bertsmith.engines.packing import has_long_rows
from bertsmith.engines.shapes import FixedShapes
from bertsmith.metrics.calibration import ShiftAndScale
from bertsmith.models.config import (
    architecture_of,
    read_config,
    sizes_of,
    why_not_built_in,
    with_dropout,
)
from bertsmith.models.heads import HEADS, OUTPUT_LAYER
from bertsmith.models.inference_config import Settings
from bertsmith.models.losses import LOSSES, Loss
from bertsmith.models.weights import Weights, read_weights, write_weights
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import write_description
from bertsmith.objectives.windows import StoredWindows
from bertsmith.training.batching import MicroBatcher, token_budget
from bertsmith.training.embedding_subset import EmbeddingSubset
from bertsmith.training.initialization import fit_one_logit, init_transformers_model, init_weights
from bertsmith.training.jobs import ScoreJob, TrainJob
from bertsmith.training.targets import TargetBuilder

MAX_GRADIENT_NORM = 1.0
_SCORING_BATCH_SIZE = 128
_ONE_LOGIT_FIT_ROWS = 256


@dataclass
class TrainableModel:
    engine: Engine
    batcher: MicroBatcher
    targets: TargetBuilder
    # Writes a Hugging Face folder: the engine's weights, with these in place of their namesakes.
    write: Callable[[Path, Weights], None]
    warnings: list[str]
    # The names of its kernel and bias, among the engine's weights.
    output_layer: tuple[str, str] = OUTPUT_LAYER

    def save(self, folder: Path, transform: ShiftAndScale | None) -> None:
        """`transform` gives the saved head the data's own units, or calibrated logits."""
        self.write(folder, self._transform(transform) if transform else {})

    def fit_kept_head(self, windows: StoredWindows) -> None:
        """Start a base model's one logit in the data's own units and direction."""
        rows = windows[:: len(windows) // _ONE_LOGIT_FIT_ROWS + 1]
        logits = replace(self.batcher, should_stop=lambda: False).infer(self.engine, rows)
        transform = fit_one_logit(np.vstack(logits), np.concatenate([row.targets for row in rows]))
        fitted = self._transform(transform)
        self.engine.set_state("weights", self.engine.get_state("weights") | fitted)

    def _transform(self, transform: ShiftAndScale) -> Weights:
        (shift, scale), (kernel, bias) = transform, self.output_layer
        weights = self.engine.get_state("weights", only=self.output_layer)
        return {kernel: weights[kernel] * scale, bias: weights[bias] * scale + shift}


def load_for_training(
    job: TrainJob, framework: Framework, splits: Sequence[StoredWindows], world_size: int
) -> TrainableModel:
    """`splits` are all that the model will see, with the training split first."""
    params, base, settings, train = job.hyperparameters, job.base.local(), job.settings, splits[0]
    config, head = read_config(base), objective_named(settings.objective).head
    rows = math.ceil(params.batch_size / world_size)
    batcher, loss = (
        _build_batcher(base, settings, job.runtime, splits, rows),
        _build_loss(job, train),
    )
    targets, bias = (
        TargetBuilder(HEADS[head], loss),
        loss.initial_bias(train.target_counts, len(train)),
    )
    lamb = params.optimizer == "lamb"
    optimizer = OptimizerConfig(
        params.weight_decay, MAX_GRADIENT_NORM, params.optimizer, epsilon=1e-6 if lamb else 1e-8
    )
    if why_not_built_in(config):
        network, warnings = init_transformers_model(
            base, settings, params.seed, params.dropout, bias
        )

        def write_network(folder: Path, overrides: Weights) -> None:
            network.save_weights(folder, overrides)
            write_description(base, folder, settings, type(network.model).__name__)

        names = OUTPUT_LAYER if network.head.tied else network.output_layer_names(loss.outputs)
        engine = _build_torch_engine(framework, network, optimizer)
        return TrainableModel(engine, batcher, targets, write_network, warnings, names)

    architecture = architecture_of(with_dropout(config, params.dropout))
    weights, warnings = init_weights(base, settings, params.seed, bias)
    vocab_size = len(weights["words.weight"])
    # LAMB scales a step by the whole table's norm, and a tied head scores every word.
    if lamb or HEADS[head].tied:
        embeddings = EmbeddingSubset(vocab_size, [np.arange(vocab_size, dtype=np.int32)])
    else:
        embeddings = EmbeddingSubset(vocab_size, chain(*(split.token_chunks() for split in splits)))
    batcher.embedding_rows = embeddings.rows
    model = ModelSpec(architecture, head, embeddings.select(weights), has_long_rows(train.lengths))
    engine = framework.build_engine(model, optimizer)

    def write(folder: Path, overrides: Weights) -> None:
        table = read_weights(base, architecture, head, only="words.weight")["words.weight"]
        trained = embeddings.restore(engine.get_state("weights"), table)
        write_weights(folder, architecture, head, trained | overrides)
        write_description(base, folder, settings, HEADS[head].class_name(architecture))

    return TrainableModel(engine, batcher, targets, write, warnings)


def scorer_for(
    job: ScoreJob, framework: Framework, windows: StoredWindows
) -> tuple[Engine, MicroBatcher]:
    folder, head = job.checkpoint, objective_named(job.settings.objective).head
    batcher = _build_batcher(folder, job.settings, job.runtime, [windows], _SCORING_BATCH_SIZE)
    if why_not_built_in(config := read_config(folder)):
        from bertsmith.engines.torch.transformers_model import load_fine_tuned

        return _build_torch_engine(framework, load_fine_tuned(folder, head), None), batcher
    architecture = architecture_of(config)
    weights = read_weights(folder, architecture, head)
    model = ModelSpec(architecture, head, weights, has_long_rows(windows.lengths))
    return framework.build_engine(model, None), batcher


def _build_torch_engine(
    framework: Framework, network: Any, optimizer: OptimizerConfig | None
) -> Engine:
    from bertsmith.engines.torch.framework import TorchFramework

    assert isinstance(framework, TorchFramework)
    return framework.build_engine(network, optimizer)


def _build_loss(job: TrainJob, train: StoredWindows) -> Loss:
    objective, weights = objective_named(job.settings.objective), job.hyperparameters.class_weights
    loss = LOSSES[objective.loss](objective.outputs(job.settings))
    if weights:
        loss.weigh_classes(
            weights, job.settings.labels, train.target_counts(loss.outputs), len(train)
        )
    return loss


def _build_batcher(
    model: Path, settings: Settings, runtime: Runtime, splits: Sequence[StoredWindows], rows: int
) -> MicroBatcher:
    config = read_config(model)
    sizes, packed = sizes_of(config), not why_not_built_in(config)
    lengths = np.concatenate([split.lengths for split in splits])

    def make_shapes(max_tokens: int) -> FixedShapes:
        return FixedShapes(lengths, settings.max_length, rows, max_tokens, packed)

    return MicroBatcher(
        sizes,
        HEADS[objective_named(settings.objective).head],
        runtime.pass_tokens or token_budget(sizes, runtime.device, runtime.precision),
        packed=packed,
        make_shapes=make_shapes if runtime.fixed_shapes else None,
    )
