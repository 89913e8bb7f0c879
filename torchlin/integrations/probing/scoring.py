"""One score per head, with its confidence interval: accuracy for classes, and R² for numbers."""

from typing import NamedTuple

import numpy as np
import scipy.stats

RESAMPLES = 1000


class Score(NamedTuple):
    value: float
    lower: float
    upper: float


def accuracy(predicted: np.ndarray, target: np.ndarray, weight: np.ndarray, level: float) -> Score:
    """Wilson's interval, which stays within 0 and 1 and has a width even when every row is right."""
    share = float(np.average(np.ravel(predicted) == np.ravel(target), weights=weight))
    rows, z = weight.sum() ** 2 / (weight @ weight), scipy.stats.norm.isf((1 - level) / 2)
    centre = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    reach = z * np.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2)) / (1 + z**2 / rows)
    return Score(share, float(np.clip(centre - reach, 0, share)), float(np.clip(centre + reach, share, 1)))


def r2(predicted: np.ndarray, target: np.ndarray, weight: np.ndarray, level: float) -> Score:
    """The interval is of the percentiles over resamples of the rows."""
    target = target.reshape(len(target), -1).astype(np.float64)
    errors, centred = (predicted.reshape(target.shape) - target) ** 2, target - target.mean(axis=0)

    def under(weights: np.ndarray) -> float:
        spread = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum()
        return float(np.mean(1 - weights @ errors / spread))

    generator, rows = np.random.default_rng(0), len(target)
    with np.errstate(all="ignore"):
        draws = [
            under(weight * np.bincount(generator.integers(rows, size=rows), minlength=rows)) for _ in range(RESAMPLES)
        ]
        return Score(under(weight), *np.nanquantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist())


def most_common(target: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    labels, positions = np.unique(target, return_inverse=True)
    return labels[np.bincount(positions.ravel(), weight).argmax()]
