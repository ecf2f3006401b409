"""Cross-validate a linear head: its penalty, its out-of-fold logits and its learning curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.splits import FOLDS
from bertsmith.fitting.linear import LinearHead, LinearProblem, loss_and_gradient
from bertsmith.metrics.calibration import fit_calibration
from bertsmith.models.losses import Floats, Loss, RawTargets, Targets

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# The fold of a row that is never held out, such as a class's name.
NO_FOLD = -1
# Values of scikit-learn's C. The search starts at the first and goes down, or else up.
_START, _LOWER, _HIGHER = 16.0, (4.0, 1.0, 0.25), (64.0,)
_ROWS_TO_CHOOSE_PENALTY = 500
# More would hardly change a linear head.
MAX_FIT_ROWS = 50_000
# A smaller gain in the held-out loss is noise, or is paid for in accuracy.
_MIN_GAIN = 0.02


@dataclass
class CrossValidation:
    """A row here is a window. `ranks` order the rows so that any prefix is a stratified sample."""

    features: Floats
    targets: RawTargets
    folds: Indices
    ranks: Floats
    loss: Loss

    def first_folds(self, min_rows: float) -> list[int]:
        """As few as hold that many rows. A fold that leaves nothing to fit on is left out."""
        sizes = np.bincount(self.folds[self.folds != NO_FOLD], minlength=FOLDS)
        needed = (np.cumsum(sizes) - sizes < min_rows) & (sizes > 0) & (sizes < len(self.folds))
        return list(np.flatnonzero(needed).tolist())

    def fit(self, rows: Mask) -> LinearHead:
        """On those rows, or a stratified sample of them."""
        return self._problem(rows).fit(self.inverse_penalty)

    def out_of_fold(self, folds: Sequence[int], usable: Mask | None = None) -> Floats:
        """Logits for the rows of these folds, in their order, by heads fitted on `usable` rows."""
        logits = np.zeros((len(self.folds), self.loss.outputs), np.float32)
        for fold in folds:
            held_out = self.folds == fold
            if usable is not None and (usable & ~held_out).any():
                head = self.fit(usable & ~held_out)
            else:
                head = self._search[1].get(fold) or self.fit(~held_out)
            logits[held_out] = head.logits(self.features[held_out])
        return logits[np.isin(self.folds, folds)]

    def learning_curve(
        self, folds: Sequence[int], fractions: Sequence[float]
    ) -> Iterator[tuple[float, Floats]]:
        """For each fraction of the rows: how many a head is fitted on, and `out_of_fold`."""
        for fraction in fractions:
            usable = (self.ranks <= fraction) | (self.folds == NO_FOLD)
            counted = usable & (self.folds != NO_FOLD)
            sizes = [np.count_nonzero(counted & (self.folds != fold)) for fold in folds]
            if min(sizes, default=0):
                yield float(np.mean(sizes)), self.out_of_fold(folds, usable)

    def temperature(
        self, folds: Sequence[int], logits: Floats, trusted: Mask | None = None
    ) -> float:
        """What calibrates a softmax head, by `out_of_fold` logits of the `trusted` rows."""
        raw = np.concatenate(self.targets)[np.isin(self.folds, folds)]
        rows = slice(None) if trusted is None else trusted
        log_loss = self.loss.log_loss([logits[rows]], [raw[rows]])
        calibration = fit_calibration(log_loss, False) if log_loss else None
        return 1 / calibration[1] if calibration else 1.0

    @property
    def inverse_penalty(self) -> float:
        return self._search[0]

    @cached_property
    def _search(self) -> tuple[float, dict[int, LinearHead]]:
        """The C with the lowest held-out loss, and the heads that were fitted with it, by fold."""
        folds = self.first_folds(_ROWS_TO_CHOOSE_PENALTY)
        if not folds:
            return _START, {}
        problems = {fold: self._problem(self.folds != fold) for fold in folds}

        def attempt(value: float) -> tuple[float, float, dict[int, LinearHead]]:
            heads = {fold: problem.fit(value) for fold, problem in problems.items()}
            return self._held_out_loss(heads), value, heads

        best = attempt(_START)
        for values in (_LOWER, _HIGHER):
            for value in values:
                if (found := attempt(value))[0] >= (1 - _MIN_GAIN) * best[0]:
                    break
                best = found
            if best[1] != _START:
                break
        return best[1:]

    def _held_out_loss(self, heads: dict[int, LinearHead]) -> float:
        """After calibration, which will undo any lack of confidence."""
        rows = {fold: np.flatnonzero(self.folds == fold) for fold in heads}
        logits = np.vstack([heads[fold].logits(self.features[rows[fold]]) for fold in heads])
        raw = [self.targets[row] for fold in heads for row in rows[fold].tolist()]
        if log_loss := self.loss.log_loss([logits], raw):
            shift, scale = fit_calibration(log_loss, self.loss.calibrates_shift) or (0, 1)
            logits = shift + scale * logits
        targets = Targets(self.loss.name, *self.loss.encode(raw, np.ones(len(raw), np.float32)))
        return loss_and_gradient(logits, targets)[0]

    def _problem(self, rows: Mask) -> LinearProblem:
        rows = rows & (self.ranks <= MAX_FIT_ROWS / len(rows))
        targets = [self.targets[row] for row in np.flatnonzero(rows).tolist()]
        return LinearProblem(self.features[rows], targets, self.loss)
