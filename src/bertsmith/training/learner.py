"""A model made ready to train or to score: its engine, its feeder, and a way to save it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.engines.base import Engine, Framework, Optimizer
from bertsmith.engines.packing import are_long
from bertsmith.engines.shapes import FixedShapes
from bertsmith.metrics.calibration import Units
from bertsmith.models.config import (
    architecture_of,
    read_config,
    sizes_of,
    why_not_built_in,
    with_dropout,
)
from bertsmith.models.inference_config import Settings
from bertsmith.models.weights import read_weights, write_weights
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import write_description
from bertsmith.objectives.windows import StoredWindows
from bertsmith.training.batching import Feeder, token_budget
from bertsmith.training.initialization import UsedWords, fitted_units, in_units, starting_weights
from bertsmith.training.jobs import Runtime, ScoreJob, TrainJob
from bertsmith.training.targets import Lesson, weigh_classes

MAX_GRADIENT_NORM = 1.0
_SCORING_ROWS = 128
_FITTING_ROWS = 256
_HEAD = "head.weight", "head.bias"


@dataclass
class Learner:
    engine: Engine
    feeder: Feeder
    # Writes the present weights as a Hugging Face folder, with the head's output in these units.
    save: Callable[[Path, Units | None], None]
    warnings: list[str] = field(default_factory=list)
    # Of the head's matrix and bias, among the engine's weights.
    head_names: tuple[str, str] = _HEAD

    def fit_kept_head(self, windows: StoredWindows) -> None:
        """Start a base model's one logit in the data's own units and direction."""
        rows = windows[:: len(windows) // _FITTING_ROWS + 1]
        logits = np.vstack(replace(self.feeder, stopping=lambda: False).infer(self.engine, rows))
        units = fitted_units(logits, np.concatenate([row.targets for row in rows]))
        weights, (kernel, bias) = self.engine.read("weights"), self.head_names
        head = in_units(weights[kernel], weights[bias], units)
        self.engine.write("weights", weights | {kernel: head[0], bias: head[1]})


def learner_for(
    job: TrainJob, framework: Framework, splits: Sequence[StoredWindows], workers: int
) -> Learner:
    chosen, base, settings = job.hyperparameters, job.base.local(), job.settings
    config, head = read_config(base), objective_named(settings.objective).head
    feeder = _feeder(base, settings, job.runtime, splits, math.ceil(chosen.batch_size / workers))
    feeder.lesson, bias = _lesson(job, splits[0])
    lamb = chosen.optimizer == "lamb"
    optimizer = Optimizer(
        chosen.weight_decay, MAX_GRADIENT_NORM, chosen.optimizer, epsilon=1e-6 if lamb else 1e-8
    )
    if why_not_built_in(config):
        from bertsmith.engines.torch.framework import TorchFramework
        from bertsmith.engines.torch.transformers_model import start_from

        assert isinstance(framework, TorchFramework)
        network, warnings = start_from(base, settings, chosen.seed, chosen.dropout, bias)
        saving = partial(network.save, base, settings)
        names = _HEAD if head == "masked" else network.head_names(settings)
        return Learner(framework.engine_of(network, optimizer), feeder, saving, warnings, names)

    architecture = architecture_of(with_dropout(config, chosen.dropout))
    weights, warnings = starting_weights(base, settings, chosen.seed, bias)
    vocabulary = len(weights["words.weight"])
    # LAMB scales a step by the whole table's norm, and a masked head scores every word.
    every_row = [np.arange(vocabulary, dtype=np.int32)]
    used = (
        every_row
        if lamb or head == "masked"
        else chain(*(split.token_chunks() for split in splits))
    )
    words = UsedWords(vocabulary, used)
    feeder.embedding_rows = words.rows
    long_rows = are_long(splits[0].lengths)
    engine = framework.engine(architecture, head, words.narrow(weights), optimizer, long_rows)

    def save(folder: Path, units: Units | None) -> None:
        table = read_weights(base, architecture, head, only="words.weight")["words.weight"]
        trained = words.widen(engine.read("weights"), table)
        if units:
            scaled = in_units(trained[_HEAD[0]], trained[_HEAD[1]], units)
            trained |= dict(zip(_HEAD, scaled, strict=True))
        write_weights(folder, architecture, head, trained)
        write_description(base, folder, settings, architecture.family.class_name(head))

    return Learner(engine, feeder, save, warnings)


def scorer_for(
    job: ScoreJob, framework: Framework, windows: StoredWindows
) -> tuple[Engine, Feeder]:
    config, head = read_config(job.checkpoint), objective_named(job.settings.objective).head
    feeder = _feeder(job.checkpoint, job.settings, job.runtime, [windows], _SCORING_ROWS)
    if why_not_built_in(config):
        from bertsmith.engines.torch.framework import TorchFramework
        from bertsmith.engines.torch.transformers_model import load_finished

        assert isinstance(framework, TorchFramework)
        return framework.engine_of(load_finished(job.checkpoint, head), None), feeder
    architecture = architecture_of(config)
    weights = read_weights(job.checkpoint, architecture, head)
    return framework.engine(architecture, head, weights, None, are_long(windows.lengths)), feeder


def _lesson(job: TrainJob, train: StoredWindows) -> tuple[Lesson, Any]:
    """Also the bias that a new head starts with."""
    objective, asked = objective_named(job.settings.objective), job.hyperparameters.class_weights
    lesson = Lesson(objective.head, objective.loss, objective.outputs(job.settings))
    if not (asked or lesson.loss == "binary"):
        return lesson, 0.0
    counts = train.target_counts(lesson.outputs)
    if asked:
        labels = job.settings.labels
        lesson.class_weights = weigh_classes(asked, labels, counts, len(train), lesson.loss)
    if lesson.loss != "binary":
        return lesson, 0.0
    # Each label starts at its own frequency, so no steps go into learning that most are absent.
    weight = 1 if lesson.class_weights is None else lesson.class_weights
    return lesson, np.log(weight * (counts + 1) / (len(train) - counts + 1)).astype(np.float32)


def _feeder(
    model: Path, settings: Settings, runtime: Runtime, splits: Sequence[StoredWindows], rows: int
) -> Feeder:
    config = read_config(model)
    sizes, built_in = sizes_of(config), not why_not_built_in(config)
    lengths = np.concatenate([split.lengths for split in splits])

    def shapes(most_tokens: int) -> FixedShapes:
        return FixedShapes(lengths, settings.max_length, rows, most_tokens, built_in)

    return Feeder(
        sizes,
        objective_named(settings.objective).head,
        runtime.pass_tokens or token_budget(sizes, runtime.device, runtime.precision),
        share_lanes=built_in,
        fix_shapes=shapes if runtime.fixed_shapes else None,
    )
