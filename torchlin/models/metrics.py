"""Metrics of a whole split, in float64. Weight 3 equals three copies of a row, and an undefined metric is left out.

torchmetrics takes no sample weights. They fold into its error metrics, while R² and those of classes are summed here.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error


def regression_metrics(predictions: Tensor, target: Tensor, weight: Tensor | None = None) -> dict[str, float]:
    """mse, rmse, mae, sse and r2 of `predictions` against `target`, both of shape (n, k).

    sse is summed over the k outputs and the others are averaged. r2 is undefined when an output is constant.
    """
    if predictions.shape != target.shape:
        raise ValueError(f"predictions have shape {tuple(predictions.shape)}, but the target has {tuple(target.shape)}")
    predictions, target, weight = _weighted_rows(predictions, target.cpu().double(), weight)
    if len(weight) == 0:
        return {}
    relative = (weight / weight.mean()).unsqueeze(1)
    residual = (predictions - target).contiguous()
    zero = torch.zeros_like(residual)
    mse_by_output = mean_squared_error(residual * relative.sqrt(), zero, num_outputs=target.shape[1])
    mse = float(mse_by_output.mean())
    metrics = {
        "mse": mse,
        "rmse": math.sqrt(mse),
        "mae": float(mean_absolute_error(residual * relative, zero)),
        "sse": mse * float(weight.sum()) * target.shape[1],
    }
    shifted = target - target[0]  # a constant output becomes exactly 0, and a large mean does not cancel
    variance = (relative * (shifted - (relative * shifted).mean(0)).square()).mean(0)
    if bool((variance > 0).all()):
        metrics["r2"] = float((1 - mse_by_output / variance).mean())
    return metrics


def classification_metrics(
    scores: Tensor, positions: Tensor, weight: Tensor | None = None, positive: int = 1, cut: float = 0.0
) -> dict[str, float]:
    """The metrics of raw `scores` against the class `positions`, of shape (n,).

    Scores of shape (n, 1) serve two classes, and one above `cut` means class 1. Precision, recall, f1 and average
    precision are then those of the class `positive`. With shape (n, K) these and the one-vs-rest auroc are averaged
    over the classes for which they are defined.
    """
    if scores.ndim != 2 or positions.shape != scores.shape[:1]:
        raise ValueError(f"scores have shape {tuple(scores.shape)}, but the labels have {tuple(positions.shape)}")
    scores, positions, weight = _weighted_rows(scores, positions.cpu(), weight)
    if len(weight) == 0:
        return {}
    binary, count = scores.shape[1] == 1, max(2, scores.shape[1])
    predicted = predicted_positions(scores, cut)
    right = weight * (predicted == positions)
    hits, actual, claimed = (
        torch.bincount(labels, weights, minlength=count)
        for labels, weights in ((positions, right), (positions, weight), (predicted, weight))
    )
    total = float(weight.sum())
    metrics = {"accuracy": float(right.sum()) / total, "zero_one": float((weight - right).sum()) / total}
    metrics["balanced_accuracy"] = float((hits / actual).nanmean())

    classes = [positive] if binary else list(range(count))
    for name, values in {
        "precision": hits / claimed,
        "recall": hits / actual,
        "f1": 2 * hits / (actual + claimed),
    }.items():
        if not bool(values[classes].isnan().all()):
            metrics[name] = float(values[classes].nanmean())
    present = actual > 0
    if int(present.sum()) > 1 and bool(scores.isfinite().all()):
        odds = scores * (2 * positive - 1) if binary else log_odds(scores)
        curves = [Ranking.of(odds[:, j], positions == k, weight) for j, k in enumerate(classes) if present[k]]
        metrics["auroc"] = statistics.fmean(curve.auroc() for curve in curves)
        metrics["average_precision"] = statistics.fmean(curve.average_precision() for curve in curves)
    return metrics


def predicted_positions(scores: Tensor, cut: float = 0.0) -> Tensor:
    return (scores[:, 0] > cut).long() if scores.shape[1] == 1 else scores.argmax(1)


def confusion_counts(scores: Tensor, positions: Tensor, weight: Tensor | None, cut: float = 0.0) -> np.ndarray:
    """One row per true class, and one column per predicted class."""
    count = max(2, scores.shape[1])
    cells = positions.cpu() * count + predicted_positions(scores, cut).cpu()
    return torch.bincount(cells, None if weight is None else weight.cpu().double(), count**2).view(count, -1).numpy()


class Ranking(NamedTuple):
    """The distinct scores from the highest down, and the weight of positive and of negative rows at each or above."""

    levels: np.ndarray
    found: np.ndarray
    mistaken: np.ndarray

    @classmethod
    def of(cls, scores: Tensor, is_positive: Tensor, weight: Tensor) -> "Ranking":
        order = np.argsort(-scores.numpy())  # several times as fast as torch's sort
        levels, weights, hit = (values.numpy()[order] for values in (scores, weight, is_positive))
        ends = np.flatnonzero(np.append(levels[1:] != levels[:-1], True))
        return cls(levels[ends], np.cumsum(weights * hit)[ends], np.cumsum(weights * ~hit)[ends])

    def auroc(self) -> float:
        """The chance that a positive row outscores a negative one. A tie counts half."""
        area = np.trapezoid(np.append(0, self.found), np.append(0, self.mistaken))
        return float(area / (self.found[-1] * self.mistaken[-1]))

    def precision(self) -> np.ndarray:
        return self.found / (self.found + self.mistaken)

    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    def average_precision(self) -> float:
        return float(np.diff(self.recall(), prepend=0) @ self.precision())


def _weighted_rows(values: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that count, on the CPU, since not every device has float64."""
    values = values.detach().cpu().double()
    if weight is None:
        return values, target, torch.ones(len(values), dtype=torch.float64)
    weight = weight.detach().cpu().double()
    counts = weight > 0
    return values[counts], target[counts], weight[counts]


def log_odds(scores: Tensor) -> Tensor:
    """ln(p / (1 − p)) of each class under the softmax. It ranks rows as p does, but never rounds to a tie at 1."""
    log_p = scores.log_softmax(1)
    top = scores.argmax(1, keepdim=True)
    log_rest_of_top = log_p.scatter(1, top, -math.inf).logsumexp(1, keepdim=True)
    return log_p - torch.log1p(-log_p.exp()).scatter(1, top, log_rest_of_top)
