"""Prediction intervals by split conformal prediction.

A row's residual is |y − μ|/s(μ), where s is 1, or the root of a generalised linear model's variance function. If a new
row is exchangeable with n held-out ones, its residual is equally likely to take any of n + 1 ranks among theirs. So it
is at most their ⌈(n + 1)·level⌉-th smallest with a probability of at least `level`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchlin.arguments import fraction
from torchlin.data.inputs import offset_of
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import Scored
from torchlin.models import layer, scoring
from torchlin.models.state import packed, unpacked
from torchlin.objective.arrays import to_numpy
from torchlin.training.base import Model
from torchlin.wording import Caution, counted

MOST_RESIDUALS, FEWEST_PER_TARGET = 100_000, 1000
"""A checkpoint keeps this many. Of more it keeps evenly spaced ranks, and a rank between them is rounded up."""
MARGIN = 1e-12
"""Counts often tie with the end of their interval. This share of its width keeps rounding from leaving them out."""


def calibrate(model: Model, rows: Scored, caution: str = "") -> None:
    """Each row counts once, unless its weight is 0. `caution` says why these rows may not be like new ones."""
    scores, target, _ = rows.counted()
    if math.prod(target.shape[1:]) != scores.shape[1]:
        raise InputError(f"The model has {scores.shape[1]} outputs, but y has shape {target.shape}.")
    mean, spread = _mean_and_spread(model, scores + model.scaling.target_shift)
    residuals = np.sort(rows.comm.joined(abs(target.reshape(mean.shape) - mean) / spread), axis=0)
    count = len(residuals)
    step = math.ceil(count / max(MOST_RESIDUALS // mean.shape[1], FEWEST_PER_TARGET))
    stored = {"residuals": packed(residuals[::-step]), "rows": count, "step": step, "caution": caution}
    model.fitted_state = replace(model.fitted_state, calibration=stored | {"checksum": layer.checksum(model)})


def predict(model: Model, X: Any, level: float, offset: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both ends, of shape (rows, outputs)."""
    residual, scores = _quantile(model, level), to_numpy(scoring.scores(model, X, centred=False))
    offset = scoring.offsets(model, offset_of(X, offset, model.fitted_state.preparation), len(scores))
    mean, spread = _mean_and_spread(model, scores if offset is None else scores + offset)
    reach, low, high = residual * spread * (1 + MARGIN), -np.inf, np.inf
    if model.loss_function.is_deviance:  # its targets lie within the range of its means
        low, high = model.loss_function.inverse_link(torch.tensor([[low], [high]])).ravel().tolist()
    return np.maximum(mean - reach, low), np.minimum(mean + reach, high)


def cautions(model: Model) -> list[str]:
    stored = model.fitted_state.calibration
    return [Caution(stored["caution"])] if stored and stored["caution"] else []


def _quantile(model: Model, level: float) -> np.ndarray:
    """For each output, the residual that a new row exceeds with a probability of at most 1 − level."""
    fraction("level", level, "above 0 and below 1, such as 0.9")
    if (stored := model.fitted_state.calibration) is None:
        raise NotFittedError("The model has no intervals yet. Call calibrate_interval(X, y) on held-out rows.")
    if stored["checksum"] != layer.checksum(model):
        raise NotFittedError("The weights have changed since calibrate_interval was called. Call it again.")
    count, share = stored["rows"], level * (1 - 1e-13)  # so that 0.07 of 100 is 7, though their product is larger
    if (rank := math.ceil((count + 1) * share)) > count:
        raise InputError(
            f"Intervals of level {level:g} need {math.ceil(share / (1 - share)):,} held-out rows or more, but the "
            f"model was calibrated on {counted(count, 'row')}. Lower the level, or calibrate on more rows."
        )
    largest_first = unpacked(stored["residuals"]).reshape(-1, model.linear.out_features)
    return largest_first[(count - rank) // stored["step"]]


def _mean_and_spread(model: Model, scores: np.ndarray) -> tuple[np.ndarray, Any]:
    loss = model.loss_function
    mean = to_numpy(loss.inverse_link(torch.from_numpy(scores)))
    return mean, np.sqrt(loss.variance(mean).clip(1e-300)) if loss.is_deviance else 1.0
