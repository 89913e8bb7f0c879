"""Metrics of a whole split, in float64. Weight 3 equals three copies of a row, and an undefined metric is left out.

torchmetrics takes no sample weights. They fold into its error metrics, while R² and those of classes are summed here.
In a team, each process gives its shard, and all get the metrics of the whole.
"""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error

from torchlin.rows import LOCAL, Communicator

LEVELS, FEWEST_LEVELS = 2**15, 1024
"""How many scores of each side a team sends to rank its rows. Classes share the first number, down to the second."""


def regression_metrics(
    predictions: Tensor, target: Tensor, weight: Tensor | None = None, comm: Communicator = LOCAL
) -> dict[str, float]:
    """mse, rmse, mae, sse and r2 of `predictions` against `target`, both of shape (n, k).

    sse is summed over the k outputs and the others are averaged. r2 is undefined when an output is constant.
    """
    if predictions.shape != target.shape:
        raise ValueError(f"predictions have shape {tuple(predictions.shape)}, but the target has {tuple(target.shape)}")
    predictions, target, weight = _weighted_rows(predictions, target.cpu().double(), weight)
    if not (total := comm.sum(weight.sum())):
        return {}

    def mean(values: Tensor) -> np.ndarray:
        return comm.sums((weight @ values).numpy())[0] / total

    def error(metric: Callable[..., Tensor], factor: Tensor) -> np.ndarray:
        residual = (predictions - target).mul_(factor[:, None]).contiguous()
        own = metric(residual, residual.new_zeros(1).expand_as(residual), num_outputs=target.shape[1]).reshape(-1)
        return comm.sums(own.numpy() * len(weight) if len(weight) else np.zeros(len(own)))[0] / total

    mae, mse_by_output = error(mean_absolute_error, weight), error(mean_squared_error, weight.sqrt())
    mse = float(mse_by_output.mean())
    metrics = {"mse": mse, "rmse": math.sqrt(mse), "mae": float(mae.mean()), "sse": mse * total * target.shape[1]}
    # A constant output becomes exactly 0, and a large mean does not cancel.
    shifted = target - torch.tensor(comm.joined(target[:1].numpy())[0])
    variance = mean(shifted.sub_(torch.from_numpy(mean(shifted))).square_())
    if (variance > 0).all():
        metrics["r2"] = float((1 - mse_by_output / variance).mean())
    return metrics


def classification_metrics(
    scores: Tensor,
    positions: Tensor,
    weight: Tensor | None = None,
    positive: int = 1,
    cut: float = 0.0,
    comm: Communicator = LOCAL,
) -> dict[str, float]:
    """The metrics of raw `scores` against the class `positions`, of shape (n,).

    Scores of shape (n, 1) serve two classes, and one above `cut` means class 1. Precision, recall, f1 and average
    precision are then those of the class `positive`. With shape (n, K) these and the one-vs-rest auroc are averaged
    over the classes for which they are defined.
    """
    if scores.ndim != 2 or positions.shape != scores.shape[:1]:
        raise ValueError(f"scores have shape {tuple(scores.shape)}, but the labels have {tuple(positions.shape)}")
    scores, positions, weight = _weighted_rows(scores, positions.cpu(), weight)
    if not comm.sum(weight.sum()):
        return {}
    binary, count = scores.shape[1] == 1, max(2, scores.shape[1])
    counts = _class_weights(positions.numpy(), predicted_positions(scores, cut).numpy(), weight.numpy(), count)
    hits, actual, claimed = (torch.tensor(part, dtype=torch.float64) for part in comm.sums(*counts))
    total = float(actual.sum())
    metrics = {"accuracy": float(hits.sum()) / total, "zero_one": float((actual - hits).sum()) / total}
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
    if int(present.sum()) > 1 and not comm.sum(not scores.isfinite().all()):
        odds = log_odds(scores) if not binary else scores if positive else -scores
        levels = max(LEVELS // len(classes), FEWEST_LEVELS)
        curves = (
            Ranking.of(odds[:, j], positions == k, weight, comm, levels) for j, k in enumerate(classes) if present[k]
        )
        areas = zip(*((curve.auroc(), curve.average_precision()) for curve in curves), strict=True)
        metrics["auroc"], metrics["average_precision"] = map(statistics.fmean, areas)
    return metrics


def _class_weights(actual: np.ndarray, predicted: np.ndarray, weight: np.ndarray, count: int) -> list[np.ndarray]:
    """Per class, the weight of its rows that are found, of all its rows, and of the rows that are taken for it."""
    sides = (actual, weight * (predicted == actual)), (actual, weight), (predicted, weight)
    return [np.bincount(labels, weights, count) for labels, weights in sides]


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
    def of(
        cls,
        scores: Tensor,
        is_positive: Tensor,
        weight: Tensor,
        comm: Communicator = LOCAL,
        most: int = LEVELS,
    ) -> "Ranking":
        if comm.size > 1:
            return cls._of_shards(scores.numpy(), is_positive.numpy(), weight.numpy(), comm, most)
        order = np.argsort(-scores.numpy())  # several times as fast as torch's sort
        levels = scores.numpy()[order]
        ends = np.append(levels[1:] != levels[:-1], True)[: len(levels)]
        levels, weights, hit = levels[ends], weight.numpy()[order], is_positive.numpy()[order]
        del order  # with rows on disk, the arrays here decide how much memory a run needs
        found = weights * hit
        weights -= found
        found = np.cumsum(found, out=found)[ends]
        return cls(levels, found, np.cumsum(weights, out=weights)[ends])

    @classmethod
    def _of_shards(
        cls, scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray, comm: Communicator, most: int
    ) -> "Ranking":
        """Sorting all rows would send them all. The curve is exact at and just above a limited number of levels.

        Its areas are therefore exact if no process has more positive rows than its share of `most`.
        """
        sides, proposed = [], []
        for side in (is_positive, ~is_positive):
            order = np.argsort(-scores[side])
            sides.append((falling := -scores[side][order], np.append(0.0, np.cumsum(weight[side][order]))))
            places = np.linspace(0, len(order) - 1, min(len(order), max(most // comm.size, 2)))
            proposed.append(falling[places.round().astype(int)])
        levels = comm.unique(np.concatenate(proposed))
        levels = np.column_stack([np.nextafter(levels, -np.inf), levels]).ravel()
        found, mistaken = comm.sums(*(above[np.searchsorted(own, levels, "right")] for own, above in sides))
        has_rows = np.diff(found + mistaken, prepend=0) > 0
        return cls(-levels[has_rows], found[has_rows], mistaken[has_rows])

    def auroc(self) -> float:
        """The chance that a positive row outscores a negative one. A tie counts half."""
        widths = np.diff(self.mistaken)
        area = (self.mistaken[0] * self.found[0] + widths @ self.found[1:] + widths @ self.found[:-1]) / 2
        return float(area / (self.found[-1] * self.mistaken[-1]))

    def precision(self) -> np.ndarray:
        return self.found / (self.found + self.mistaken)

    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    def average_precision(self) -> float:
        precision = self.precision()
        return float((self.found[0] * precision[0] + np.diff(self.found) @ precision[1:]) / self.found[-1])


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
