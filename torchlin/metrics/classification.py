"""Metrics of classes. They are summed here, since torchmetrics takes no weights."""

import statistics

import numpy as np

from torchlin.metrics.ranking import LEVELS, Ranking, log_odds
from torchlin.metrics.scored import Scored

# Below this share of the rows a class is rare: accuracy then says little, and a probability of 0.5 finds few of it.
RARE_SHARE = 0.2
# The classes share `LEVELS` between them, but each gets at least this many, so that its areas stay accurate.
FEWEST_LEVELS = 1024


@np.errstate(invalid="ignore")  # 0 / 0 marks a class for which a metric is undefined
def classification_metrics(rows: Scored, positive: int = 1, cut: float = 0.0) -> dict[str, float]:
    """The metrics of raw scores against class positions.

    Scores of shape (n, 1) are for two classes, and one above `cut` means class 1. Precision, recall, f1 and average
    precision are then those of the class `positive`. With shape (n, K) these and the one-vs-rest auroc are averaged
    over the classes for which they are defined.
    """
    if rows.scores.ndim != 2 or rows.target.shape != rows.scores.shape[:1]:
        raise ValueError(f"scores have shape {rows.scores.shape}, but the labels have {rows.target.shape}")
    (scores, positions, weight), comm = rows.counted(), rows.comm
    if not comm.sum(weight.sum()):
        return {}
    binary, count = scores.shape[1] == 1, max(2, scores.shape[1])
    hits, actual, predicted = comm.sums(*_class_totals(positions, predicted_positions(scores, cut), weight, count))
    total = float(actual.sum())
    metrics = {"accuracy": float(hits.sum()) / total, "zero_one": float((actual - hits).sum()) / total}
    metrics["balanced_accuracy"] = float(np.nanmean(hits / actual))

    classes = [positive] if binary else list(range(count))
    by_class = {"precision": hits / predicted, "recall": hits / actual, "f1": 2 * hits / (actual + predicted)}
    for name, values in by_class.items():
        if not np.isnan(values[classes]).all():
            metrics[name] = float(np.nanmean(values[classes]))
    if np.count_nonzero(actual) > 1 and not comm.sum(not np.isfinite(scores).all()):
        odds = log_odds(scores) if not binary else scores if positive else -scores
        levels = max(LEVELS // len(classes), FEWEST_LEVELS)
        curves = (
            Ranking.of(odds[:, j], positions == k, weight, comm, levels) for j, k in enumerate(classes) if actual[k]
        )
        areas = zip(*((curve.auroc(), curve.average_precision()) for curve in curves), strict=True)
        metrics["auroc"], metrics["average_precision"] = map(statistics.fmean, areas)
    return metrics


def _class_totals(actual: np.ndarray, predicted: np.ndarray, weight: np.ndarray, count: int) -> list[np.ndarray]:
    """Per class, the weight of its true positives, of all its rows, and of the rows that are predicted to be in it."""
    sides = (actual, weight * (predicted == actual)), (actual, weight), (predicted, weight)
    return [np.bincount(labels, weights, count) for labels, weights in sides]


def predicted_positions(scores: np.ndarray, cut: float = 0.0) -> np.ndarray:
    return (scores[:, 0] > cut).astype(np.int64) if scores.shape[1] == 1 else scores.argmax(1)


def confusion_counts(rows: Scored, cut: float = 0.0) -> np.ndarray:
    """The count or weight of all processes' rows, with one row per true class and one column per predicted class."""
    count = max(2, rows.scores.shape[1])
    cells = rows.target * count + predicted_positions(rows.scores, cut)
    (totals,) = rows.comm.sums(np.bincount(cells, rows.weight, count**2))
    return totals.reshape(count, count).astype(np.int64 if rows.weight is None else np.float64, copy=False)


def usual_positive(totals: np.ndarray) -> int:
    """The second class, as in 0 and 1 or "no" and "yes", unless the first is rare, as in "fraud" and "ok"."""
    return int(totals[1] / totals.sum() <= 1 - RARE_SHARE)
