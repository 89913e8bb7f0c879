"""Metrics of classes. They are summed here, since torchmetrics takes no weights."""

import statistics

import numpy as np

from torchlin.metrics.ranking import LEVELS, areas, log_odds
from torchlin.metrics.scored import Scored
from torchlin.rows.blocks import map_rows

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
    binary, count = rows.scores.shape[1] == 1, max(2, rows.scores.shape[1])

    def sums(scores: np.ndarray, positions: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        return *_class_totals(positions, predicted_positions(scores, cut), weight, count), (~np.isfinite(scores)).sum()

    hits, actual, predicted, not_finite = rows.total(sums)
    if not actual.any():
        return {}
    total = float(actual.sum())
    metrics = {"accuracy": float(hits.sum()) / total, "zero_one": float((actual - hits).sum()) / total}
    metrics["balanced_accuracy"] = float(np.nanmean(hits / actual))

    classes = [positive] if binary else list(range(count))
    by_class = {"precision": hits / predicted, "recall": hits / actual, "f1": 2 * hits / (actual + predicted)}
    for name, values in by_class.items():
        if not np.isnan(values[classes]).all():
            metrics[name] = float(np.nanmean(values[classes]))
    if np.count_nonzero(actual) > 1 and not not_finite:
        odds = rows.scores if binary else map_rows(lambda scores, _: log_odds(scores), rows.scores, rows.target)
        levels = max(LEVELS // len(classes), FEWEST_LEVELS)
        found = (
            areas(rows._replace(scores=odds[:, j : j + 1]), k, -1 if binary and not positive else 1, levels)
            for j, k in enumerate(classes)
            if actual[k]
        )
        metrics["auroc"], metrics["average_precision"] = map(statistics.fmean, zip(*found, strict=True))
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
    (totals,) = rows.total(
        lambda s, y, weight: (np.bincount(y * count + predicted_positions(s, cut), weight, count**2),)
    )
    return totals.reshape(count, count).astype(np.int64 if rows.weight is None else np.float64, copy=False)


def usual_positive(totals: np.ndarray) -> int:
    """The second class, as in 0 and 1 or "no" and "yes", unless the first is rare, as in "fraud" and "ok"."""
    return int(totals[1] / totals.sum() <= 1 - RARE_SHARE)
