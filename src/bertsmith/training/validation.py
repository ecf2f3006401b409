"""Validation during training: the logits of all workers' shards, their scores and calibration."""

from collections.abc import Sequence

import numpy as np

from bertsmith.data.arrow import load_examples
from bertsmith.engines.config import Rank
from bertsmith.engines.packing import shard_rows
from bertsmith.metrics.calibration import ShiftAndScale, fit_calibration, match_levels
from bertsmith.models.heads import HEADS
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LOSSES
from bertsmith.objectives import decoding, get_objective
from bertsmith.objectives.base import Logits, Objective
from bertsmith.objectives.windows import StoredWindows, Window, window_lengths
from bertsmith.training.jobs import TrainJob
from bertsmith.training.model import TrainableModel


class Validator:
    def __init__(self, job: TrainJob, split: StoredWindows) -> None:
        self.job, self.objective = job, get_objective(job.config.objective)
        sample = decoding.sample_windows(split, decoding.VALIDATION_TOKENS)
        self.windows = [split[index] for index in sample]
        self.examples = load_examples(job.validation_examples.local_path())

    def infer_shard(self, model: TrainableModel, rank: Rank) -> Logits:
        """All logits end to end, with zeros for other workers' rows, so that a sum joins them."""
        head, lengths = self.objective.head, window_lengths(self.windows)
        shard = shard_rows(lengths, rank.world_size)[rank.global_rank]
        logits = model.batcher.infer(model.engine, [self.windows[index] for index in shard])
        size = len(lengths) if HEADS[head].level == "row" else int(lengths.sum())
        joined = np.zeros((size, self.objective.num_outputs(self.job.config)), np.float32)
        views = decoding.split_logits(joined, self.windows, head)
        for index, values in zip(shard, logits, strict=False):  # fewer when stopping
            views[index][...] = values
        return joined

    def score(self, joined: Logits) -> tuple[list[Logits], InferenceConfig, dict[str, float]]:
        """Each window's logits in the data's units, the config with its thresholds, and metrics."""
        mean, std = self.job.config.scale or (0, 1)
        logits = decoding.split_logits(joined * std + mean, self.windows, self.objective.head)
        config = self.tune_thresholds(logits)
        scored = logits
        if self.job.cross_validated:  # its thresholds are for calibrated logits
            shift, scale = self.calibrate(logits) or (0, 1)
            scored = [shift + scale * values for values in logits]
        _, metrics = decoding.score_windows(self.examples, self.windows, scored, config)
        return logits, config, metrics

    def calibrate(self, logits: list[Logits]) -> ShiftAndScale | None:
        job = self.job
        if job.fitted_head and job.cross_validated:
            levels = job.fitted_head.levels
            return match_levels(np.vstack(logits), levels) if levels else None
        if job.hyperparameters.calibrate and not job.keep_last:
            return calibrate(self.objective, self.windows, logits)
        return None

    def tune_thresholds(self, logits: list[Logits]) -> InferenceConfig:
        if self.job.cross_validated:
            return self.job.config
        return decoding.tune_thresholds(
            self.examples, self.windows, logits, self.job.config, self.job.metric
        )


def calibrate(
    objective: Objective, windows: Sequence[Window], logits: Sequence[Logits]
) -> ShiftAndScale | None:
    """None for a head that gives no probabilities, or whose weights are the embeddings."""
    if HEADS[objective.head].tied:
        return None
    loss = LOSSES[objective.loss]()
    log_loss = loss.log_loss(logits, [window.targets for window in windows])
    return fit_calibration(log_loss, loss.calibrates_shift) if log_loss else None
