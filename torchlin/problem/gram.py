"""Least squares from the Gram matrix alone: after one pass, nothing needs the rows again."""

import math
from typing import NamedTuple

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.objective.compiled import scalar_kernel
from torchlin.objective.losses import Loss
from torchlin.problem.certificate import ROUNDING, DualPoint
from torchlin.rows import Rows
from torchlin.rows.dense import DenseMatrix, scaled_columns
from torchlin.rows.parallel import summed
from torchlin.rows.sparse import SparseMatrix

ALWAYS_GRAM, EVER_GRAM = 300, 2000
"""The widths up to which a Gram matrix costs less than the passes that it replaces: always, and on tall rows."""
BLOCK_VALUES, LEAST_BLOCK = 2**15, 256
"""A block of columns should stay in the core's own cache, but be wide enough for BLAS to reach its speed."""
MOST_HELD = 2**22
"""Each thread's task sums a matrix of its own, so beyond the first they are limited to this many values."""


def suits_gram(loss: Loss, rows: Rows) -> bool:
    return loss.quadratic and (rows.width <= max(ALWAYS_GRAM, min(len(rows), EVER_GRAM)))


def row_gram(rows: Rows, metric: np.ndarray) -> np.ndarray:
    """`Rows.row_products`, for a `metric` that is 0 at the intercept. Dense rows take a block of columns at a time."""
    matrix, coordinates = rows.matrix, rows.coordinates
    X, scale = matrix.values, coordinates.gain * np.sqrt(metric[: len(coordinates.gain)])
    if isinstance(matrix, SparseMatrix):  # centring would fill the rows, so it is applied to their products
        scaled = X[matrix.start : matrix.stop].multiply(scale).tocsr()
        centre = (coordinates.shift - matrix.origin) * scale
        with_centre = scaled @ centre
        return (scaled @ scaled.T).toarray() - with_centre - with_centre[:, None] + centre @ centre
    shift, scale = rows.array(coordinates.shift), rows.array(scale)
    step = max(BLOCK_VALUES // len(X), LEAST_BLOCK, len(X))  # adding up the products of narrower blocks would dominate

    def products(span: slice) -> tuple[np.ndarray]:
        if isinstance(matrix, DenseMatrix) and matrix.in_place:
            block = scaled_columns(X, span.start, shift[span], scale[span])
        else:
            block = rows.array(X[:, span] - shift[span]) * scale[span]
        return (to_numpy(block @ block.T),)

    spans = [slice(start, start + step) for start in range(0, X.shape[1], step)]
    return summed(products, spans, min(matrix.tasks(len(X) // 32), MOST_HELD // len(X) ** 2 + 1))[0]


class GramLoss(NamedTuple):
    """mean ‖Z·Wᵀ − y‖² = W·G·Wᵀ − 2·C·Wᵀ + mean ‖y‖², for G = mean(z·zᵀ) and C = mean(y·z)."""

    gram: np.ndarray
    cross: np.ndarray
    target_square: float
    intercept: bool
    squares: np.ndarray
    """Each column's mean square as it was summed, before centring. The rounding of G is in proportion to it."""

    @classmethod
    def of(cls, rows: Rows) -> "GramLoss":
        gram, coordinates = rows.gram(), rows.coordinates
        squares = _uncentred(gram, coordinates.shift, rows.matrix.origin, coordinates.gain)
        return cls(gram, *rows.target_products(), coordinates.intercept, squares)

    def evaluate(self, weights: np.ndarray) -> tuple[float, np.ndarray, float]:
        """The mean loss, its gradient, and the rounding error of the loss, whose terms cancel when the fit is close."""
        gradient = weights @ self.gram
        value, size = _finish(gradient, np.ascontiguousarray(weights), self.cross, self.squares, self.target_square)
        return value, gradient, ROUNDING * size**2

    def dual_point(self, weights: np.ndarray) -> DualPoint:
        """u = 2r, for the residuals r of these weights, centred if there is an intercept."""
        if self.intercept:
            weights = _with_best_intercepts(np.ascontiguousarray(weights), self.gram[-1], self.cross)
        value, correlation, error = self.evaluate(weights)
        times_target = 2 * (float(np.vdot(self.cross, weights)) - self.target_square)
        rounding = 2 * math.sqrt(ROUNDING) * math.sqrt(error) * np.sqrt(self.squares)
        return DualPoint(correlation, rounding, lambda shrink: shrink * times_target + shrink**2 * value + 2 * error)


@scalar_kernel
def _uncentred(gram: np.ndarray, shift: np.ndarray, origin: np.ndarray, gain: np.ndarray) -> np.ndarray:
    squares = np.empty(len(gram))
    for j in range(len(gram)):
        squares[j] = abs(gram[j, j]) + (((shift[j] - origin[j]) * gain[j]) ** 2 if j < len(gain) else 0.0)
    return squares


@scalar_kernel
def _with_best_intercepts(weights: np.ndarray, means: np.ndarray, cross: np.ndarray) -> np.ndarray:
    moved = weights.copy()
    for k in range(len(weights)):
        mean_score = 0.0
        for j in range(len(means)):
            mean_score += weights[k, j] * means[j]
        moved[k, -1] -= mean_score - cross[k, -1]
    return moved


@scalar_kernel
def _finish(
    product: np.ndarray, weights: np.ndarray, cross: np.ndarray, squares: np.ndarray, target_square: float
) -> tuple[float, float]:
    """Turn W·G into the gradient. Returns the loss, and how large the terms of a residual are.

    Their rounding errors add up as independent ones do.
    """
    value, size = 0.0, 0.0
    for k in range(len(weights)):
        for j in range(len(squares)):
            half = product[k, j] - cross[k, j]
            value += (half - cross[k, j]) * weights[k, j]
            size += weights[k, j] ** 2 * squares[j]
            product[k, j] = 2 * half
    return value + target_square, math.sqrt(size) + math.sqrt(target_square)
