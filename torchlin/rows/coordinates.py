"""The columns Z that a solver sees, and the maps between them and the columns M that a `Matrix` reads.

Each column of Z is one of M's, plus `origin` − `shift` times M's column of ones, and all that times `gain`.
"""

from typing import NamedTuple

import numpy as np

from torchlin.objective.compiled import kernel

MOST_MOVES = 13
"""How often sums are taken anew about their mean. A move gains 15 digits, and one is nearly always enough."""


class Coordinates(NamedTuple):
    """The columns that a solver sees: z = (x − shift)·gain, then a column of ones if there is an intercept."""

    shift: np.ndarray
    gain: np.ndarray
    intercept: bool


@kernel
def moments_from_sums(first: np.ndarray, second: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, ...]:
    """From the sums of M and M²: X's means and variances, and where three digits of the variance have cancelled."""
    mean, variance, cancelled = np.empty(len(origin)), np.empty(len(origin)), np.empty(len(origin), np.bool_)
    for j in range(len(origin)):
        offset = first[j] / first[-1]
        about_mean = second[j] / first[-1] - offset**2
        mean[j], cancelled[j] = origin[j] + offset, offset**2 > 1e3 * about_mean
        variance[j] = 0.0 if about_mean <= 1e-12 * offset**2 else about_mean
    return mean, variance, cancelled


@kernel
def to_matrix(weights: np.ndarray, origin: np.ndarray, shift: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The weights that give the same scores on M."""
    d = len(gain)
    mapped = np.empty((len(weights), d + 1))
    for k in range(len(weights)):
        total = 0.0
        for j in range(d):
            mapped[k, j] = weights[k, j] * gain[j]
            total += mapped[k, j] * (origin[j] - shift[j])
        mapped[k, d] = total + weights[k, d] if weights.shape[1] > d else total
    return mapped


@kernel
def from_matrix(
    sums: np.ndarray, origin: np.ndarray, shift: np.ndarray, gain: np.ndarray, intercept: bool
) -> np.ndarray:
    """Sums over the columns of M as sums over those of Z: the transpose of `to_matrix`."""
    d, mapped = len(gain), np.empty((len(sums), len(gain) + intercept))
    for k in range(len(sums)):
        total = sums[k, d]
        for j in range(d):
            mapped[k, j] = (sums[k, j] + total * (origin[j] - shift[j])) * gain[j]
        if intercept:
            mapped[k, d] = total
    return mapped


@kernel
def square_from_matrix(
    sums: np.ndarray, origin: np.ndarray, shift: np.ndarray, gains: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """The same for both sides of a square matrix, each row of which is for a `column` of M.

    The rows come in runs, one per output, and each run ends with the column of ones.
    """
    offset, gain, ones = np.zeros(len(sums)), np.ones(len(sums)), np.arange(len(sums))
    for a in range(len(sums) - 1, -1, -1):
        j = column[a]
        if j < len(gains):
            offset[a], gain[a] = origin[j] - shift[j], gains[j]
            ones[a] = ones[a + 1]
    mapped, row = np.empty_like(sums), np.empty(len(sums))
    for a in range(len(sums)):
        own, constant = sums[a], sums[ones[a]]
        for b in range(len(sums)):
            row[b] = (own[b] + offset[a] * constant[b]) * gain[a]
        for b in range(len(sums)):
            mapped[a, b] = (row[b] + offset[b] * row[np.uintp(ones[b])]) * gain[b]
    return mapped
