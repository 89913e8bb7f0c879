"""The preconditioner of a wide problem: the Hessian's few steepest directions, and a diagonal for all the others."""

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.arrays import Array
from torchlin.optim.preconditioners import Preconditioner
from torchlin.rows import Rows

MOST_DIRECTIONS = 128
MOST_VALUES = 400_000
"""The most numbers in the directions of all outputs. More fit the Hessian better, but every step reads them twice."""


class LowRankPreconditioner(Preconditioner):
    """H = UᵀU + diag(D) for each output. D is just large enough to keep the steps stable in what U leaves out."""

    def __init__(self, rows: Rows, curvature: Array, ridge: np.ndarray, step_rows: int, device: torch.device) -> None:
        count = max(min(MOST_VALUES // ridge.size, MOST_DIRECTIONS, len(rows)), 2)
        parts = [_sketch(rows, curvature[:, j], ridge[j], count, step_rows) for j in range(len(ridge))]
        self.directions, self.diagonal = (np.stack(values) for values in zip(*parts, strict=True))
        # Woodbury's identity: H⁻¹ = D⁻¹ − CᵀC.
        scaled = self.directions / self.diagonal[:, None]
        correction = np.linalg.solve(np.linalg.cholesky(np.eye(count) + scaled @ self.directions.mT), scaled)
        self.divisor, self.correction = (torch.from_numpy(part).to(device) for part in (self.diagonal, correction))

    def times(self, change: np.ndarray) -> np.ndarray:
        return self.diagonal * change + _gram_times(self.directions, change)

    def solve(self, gradient: Tensor) -> Tensor:
        return gradient / self.divisor - _gram_times(self.correction, gradient)

    def soft_threshold(self, start: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
        return np.stack(list(map(_threshold, self.directions, self.diagonal, start, gradient, l1)))


def _gram_times(directions: Array, values: Array) -> Array:
    return ((directions @ values[..., None]).mT @ directions)[:, 0]


def _sketch(rows: Rows, curvature: Array, ridge: np.ndarray, count: int, step_rows: int) -> tuple[np.ndarray, ...]:
    """U and D of one output, from a randomised Nyström approximation (Frangella, Tropp and Udell 2023).

    The Hessian is first scaled to a unit diagonal.
    """
    own = rows.gram_diagonal(curvature)
    root = np.sqrt(own + ridge)

    def times(basis: np.ndarray) -> np.ndarray:
        return rows.sweep(basis / root, lambda scores, span: (curvature[span, None] * scores,))[0] / root

    basis = _orthonormal(times(np.random.default_rng(0).standard_normal((count, rows.width))))
    image = times(basis)
    factor = _inverse_root(image @ basis.T) @ image
    # D covers the curvature that U misses. On all rows that is at most U's least, and a batch's few rows add theirs.
    whole = max(float(np.linalg.eigvalsh(factor @ factor.T)[0]), 0.0)
    single = max(float((own / root**2).sum() - (factor**2).sum()), 0.0)
    share = step_rows / len(rows)
    return factor * root, share * ((whole + (1 - share) * single / step_rows + 1e-9) * root**2) + ridge


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return _inverse_root(vectors @ vectors.T) @ vectors


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """An R with RᵀR = matrix⁺."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors / np.sqrt(np.where(values > max(1e-12 * values[-1], 0), values, np.inf))).T


def _threshold(U: np.ndarray, D: np.ndarray, start: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """Given a = U·(w − start), w is a plain soft threshold. Newton's method finds a, which minimises `cost`."""
    limit, anchor = l1 / D, U @ start

    def weights_at(a: np.ndarray) -> np.ndarray:
        free = start - (gradient + a @ U) / D
        return free - free.clip(-limit, limit)

    def cost(a: np.ndarray) -> float:
        return float(a @ a / 2 + a @ anchor + D @ weights_at(a) ** 2 / 2)

    a = np.zeros(len(U))
    for _ in range(30):
        weights = weights_at(a)
        active = U[:, weights != 0]
        step = np.linalg.solve(np.eye(len(U)) + active / D[weights != 0] @ active.T, U @ weights - anchor - a)
        if np.array_equal(np.sign(weights_at(a + step)), np.sign(weights)):
            return weights_at(a + step)  # the cost is quadratic while the signs hold, so this step was exact
        before = cost(a)
        a = a + step * next((part for part in 0.5 ** np.arange(30) if cost(a + part * step) < before), 0.0)
    return weights_at(a)
