"""The products and factorisations that a step of the interior-point method needs from the rows."""

from collections.abc import Callable

import numpy as np

from torchlin.objective.arrays import Array, to_numpy
from torchlin.objective.compiled import kernel
from torchlin.problem.cholesky import cholesky, cholesky_solve
from torchlin.problem.hessian import basis_for
from torchlin.problem.problem import Problem

Inverse = Callable[[np.ndarray], np.ndarray]


class Design:
    """The products with the rows that have a weight. Arguments and results have a leading axis, here of length 1."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, problem.rows
        share = to_numpy(self.rows.share)
        self.weighted = np.flatnonzero(share)
        self.share = share[self.weighted]

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return to_numpy(self.rows.scores(weights))[self.weighted].T

    def correlate(self, values: np.ndarray) -> np.ndarray:
        return self.rows.correlate(self.per_row(values))

    def by_columns(self, factor: np.ndarray, ridge: np.ndarray) -> Inverse:
        """The inverse of Zᵀ·diag(factor)·Z + diag(ridge)."""
        basis = basis_for(self.problem, self.rows.precision)
        gram = self.rows.gram(self.per_row(factor)[:, 0], basis)
        if basis is None:
            return _inverse(gram + np.diag(ridge[0]))
        inverse = _inverse(gram + (basis * ridge) @ basis.T)
        return lambda side: inverse(side @ basis.T) @ basis

    def by_rows(self, metric: np.ndarray, diagonal: np.ndarray) -> Inverse:
        """The inverse of Z·diag(metric)·Zᵀ + diag(diagonal). Without L1, the metric is the same in every step."""
        problem = self.problem
        products = self.rows.row_products(metric[0]) if problem.penalty.has_l1 else problem.row_kernel / problem.alpha
        return _inverse(products[np.ix_(self.weighted, self.weighted)] + np.diag(diagonal[0]))

    def per_row(self, values: np.ndarray) -> Array:
        """`values` as columns for `Rows`, which multiplies by the shares itself."""
        columns = np.zeros((len(self.rows.share), len(values)))
        columns[self.weighted] = (values / self.share).T
        return self.rows.array(columns)


def _inverse(matrix: np.ndarray) -> Inverse:
    factor = cholesky(matrix)  # it is empty if all columns are 0
    return lambda side: cholesky_solve(factor, side[0])[None]


class DenseDesign(Design):
    """The same products for a batch of any length, from a dense copy of the rows."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        rows = self.rows
        if rows.width <= len(rows):
            self.Z = to_numpy(rows.scores(np.eye(rows.width)))[self.weighted]
        else:
            self.Z = Design.correlate(self, np.eye(len(self.weighted)))
        self.transposed = np.ascontiguousarray(self.Z.T)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.transposed

    def correlate(self, values: np.ndarray) -> np.ndarray:
        return values @ self.Z

    def by_columns(self, factor: np.ndarray, ridge: np.ndarray) -> Inverse:
        scaled = self.transposed * np.sqrt(factor)[:, None]  # BLAS forms only half of a product that is symmetric
        return _inverses(scaled @ scaled.swapaxes(1, 2), ridge)

    def by_rows(self, metric: np.ndarray, diagonal: np.ndarray) -> Inverse:
        return _inverses((self.Z * metric[:, None]) @ self.transposed, diagonal)


def _inverses(matrices: np.ndarray, diagonals: np.ndarray) -> Inverse:
    _factorise(matrices, np.ascontiguousarray(diagonals))
    return lambda sides: _substitute(matrices, np.array(sides, order="C"))


@kernel
def _factorise(matrices: np.ndarray, diagonals: np.ndarray) -> None:
    """Overwrite each matrix with the lower Cholesky factor of matrix + diag(diagonal), whose diagonal is inverted.

    A pivot that rounding has wiped out counts as infinite, which leaves its unknown at zero (Wright 1999).
    """
    for fit in range(len(matrices)):
        L = matrices[fit]
        for i in range(len(L)):
            for j in range(i + 1):
                rest = L[i, j] + (diagonals[fit, i] if i == j else 0.0)
                whole, inner = rest, 0.0
                for k in range(j):
                    inner += L[i, k] * L[j, k]
                rest -= inner
                L[i, j] = rest * L[j, j] if j < i else 1 / np.sqrt(rest) if rest > 1e-15 * whole else 0.0


@kernel
def _substitute(factors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Overwrite each side with the solution of L·Lᵀ·x = side."""
    for fit in range(len(factors)):
        L, x = factors[fit], sides[fit]
        for i in range(len(x)):
            inner = 0.0
            for k in range(i):
                inner += L[i, k] * x[k]
            x[i] = (x[i] - inner) * L[i, i]
        for i in range(len(x) - 1, -1, -1):
            x[i] = solved = x[i] * L[i, i]
            for k in range(i):
                x[k] -= L[i, k] * solved
    return sides
