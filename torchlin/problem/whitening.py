"""A basis in which the columns are orthonormal, for problems that no penalty keeps well conditioned."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from torchlin.problem.certificate import ROUNDING
from torchlin.rows import Rows

WELL_CONDITIONED = 1e8
"""Up to this condition number, a Gram matrix can be factorised as it is and leave half of float64's digits."""


@dataclass(frozen=True)
class Whitening:
    basis: np.ndarray
    """B, of shape (rank, width), such that Z·Bᵀ has orthonormal columns. Weights made from its rows have least norm."""
    condition: float
    """Of the Gram matrix, within the span of the basis."""

    @property
    def needed(self) -> bool:
        return self.condition > WELL_CONDITIONED or len(self.basis) < self.basis.shape[1]


def column_noise(rows: Rows, precision: float) -> np.ndarray:
    """The rounding error of each standardised column. It is large where the mean dwarfs the spread."""
    coordinates = rows.coordinates
    size = abs(1 + 1j * (coordinates.shift * coordinates.gain))  # as `np.hypot` gives it, in a fifth of the time
    return precision * (np.append(size, 1.0) if coordinates.intercept else size)


def whiten(rows: Rows, factors: np.ndarray, precision: float) -> Whitening:
    """The singular values and vectors of Z, from at most three passes.

    A Gram matrix squares the singular values, and so loses those below 1e-8. But it is good enough to find a basis in
    which the columns are far better conditioned, and a second Gram matrix, in that basis, recovers the rest. Long
    sums, as in sparse rows, can leave the first so rough that it takes a third to tell a small value from zero.
    """
    squares, vectors = scipy.linalg.eigh(rows.gram())
    if squares[-1] <= 0:
        return Whitening(np.zeros((0, rows.width)), 1.0)
    if squares[0] * WELL_CONDITIONED > squares[-1]:
        values, directions = np.sqrt(squares), vectors.T
    else:
        values, directions, uncertain = _refine(rows, squares, vectors)
        if uncertain:
            values, directions, _ = _refine(rows, values**2, directions.T)

    noise = np.linalg.norm(directions * column_noise(rows, precision), axis=1)
    kept = values > np.maximum(2 * noise, ROUNDING * values.max())
    basis, null = directions[kept] / values[kept, None], directions[~kept]
    if len(null) and len(basis):
        # Moving along a null direction changes no score, so use the freedom to make the penalised weights shortest.
        basis -= scipy.linalg.lstsq((null * factors).T, (basis * factors).T)[0].T @ null
        basis[:, : len(rows.coordinates.gain)] *= rows.coordinates.gain != 0
    return Whitening(basis, float((values.max() / values[kept].min(initial=values.max())) ** 2))


def _refine(rows: Rows, squares: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Better singular values and directions than these, and whether one that looks real may be rounding alone."""
    rough = np.sqrt(squares.clip(0) + 1e-14 * squares.max())
    squares, inner = scipy.linalg.eigh(rows.gram(basis=(vectors / rough).T))
    root = (inner * np.sqrt(squares.clip(0))).T @ (vectors * rough).T
    # Divide and conquer is ten times as fast on a thousand columns, and QR iteration a little more exact.
    _, values, directions = scipy.linalg.svd(root, lapack_driver="gesvd" if len(root) <= 300 else "gesdd")
    resolution = np.sqrt(ROUNDING) * np.linalg.norm(directions @ vectors * rough, axis=1)
    return values, directions, bool(((values > ROUNDING * values.max()) & (values < resolution)).any())
