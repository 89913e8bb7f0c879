"""A classifier's target with a column per class: several labels per row, or class probabilities."""

from typing import Any

import numpy as np

from torchlin.errors import InputError

SUM_TOLERANCE = 0.02
"""Probabilities in half precision, or written with two decimals, sum to 1 only within this."""


def is_matrix(target: Any) -> bool:
    """One column is one label per row."""
    return len(shape := np.shape(target)) == 2 and shape[1] > 1


def is_zero_one(matrix: np.ndarray) -> bool:
    return bool(((matrix == 0) | (matrix == 1)).all())


def sums_to_one(matrix: np.ndarray) -> np.ndarray:
    return abs(matrix.sum(axis=1, dtype=np.float64) - 1) <= SUM_TOLERANCE


def as_shares(matrix: np.ndarray) -> np.ndarray:
    """The same numbers in float64, which must lie between 0 and 1."""
    if (is_outside := ~((matrix >= 0) & (matrix <= 1))).any():
        row, column = np.argwhere(is_outside)[0]
        raise InputError(
            f"y holds {matrix[row, column]:g} at row {row}, column {column}. With a column per class, a classifier "
            "takes 0 and 1 for several labels per row, or probabilities. ignore_index marks whole rows only."
        )
    return matrix.astype(np.float64)


def as_probabilities(matrix: np.ndarray) -> np.ndarray:
    """Rows that sum to exactly 1."""
    matrix = as_shares(matrix)
    if not (is_valid := sums_to_one(matrix)).all():
        row = int(is_valid.argmin())
        raise InputError(
            f"Row {row} of y sums to {matrix[row].sum():.4g}, but class probabilities sum to 1. If each column is a "
            "label of its own, build the model with multilabel=True."
        )
    return matrix / matrix.sum(axis=1, keepdims=True)


def strata_of(matrix: np.ndarray) -> np.ndarray:
    """A class per row that splits can keep in proportion: the rarest of its largest entries, numbered from 0."""
    as_shares(np.where((matrix == matrix[:, :1]).all(axis=1, keepdims=True), 0, matrix))  # the others may be ignored
    is_top = (matrix == matrix.max(axis=1, keepdims=True)) & (matrix > 0)
    counts = np.where(is_top, is_top.sum(axis=0), len(matrix) + 1)
    return np.unique(np.where(is_top.any(axis=1), counts.argmin(axis=1), -1), return_inverse=True)[1]
