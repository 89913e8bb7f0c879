"""Ridge with more columns than rows, from one multiplier per row (Saunders, Gammerman and Vovk 1998).

The weights are a combination of the rows, whose multipliers solve (K + α/2·I)·a = y for the matrix K of the rows'
products. That needs no eigenvalues unless it is nearly singular, as when a row is repeated and α is tiny.
"""

import numpy as np
from scipy.linalg import lapack

from torchlin.objective.arrays import EPS, to_numpy
from torchlin.objective.compiled import scalar_kernel
from torchlin.problem.problem import Problem
from torchlin.rows import Rows

TRUSTED_ROUNDING = 1e-11
"""Where rounding may move the scores by more than this share of the target, the system counts as nearly singular."""
BLOCK = 64
"""The residuals per row that are formed at a time. More need fewer calls, and leave the cache."""
LEAST_BLOCKED = 128
"""On fewer rows, LAPACK is faster with one reflector at a time than with blocks of them."""


def centred_kernel(kernel: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have a weight, the roots of their shares, and each one's products with all rows times its root.

    `kernel` holds the products about any origin, and the result those about the mean if there is an intercept.
    """
    return _centred(np.ascontiguousarray(kernel), to_numpy(rows.share), rows.coordinates.intercept)


class KernelRidge:
    """The system of a `centred_kernel`. A method gives None if its result cannot be trusted."""

    def __init__(self, kernel: np.ndarray, rows: Rows) -> None:
        target, intercept = to_numpy(rows.target), rows.coordinates.intercept
        self.counted, self.root, self.products = centred_kernel(kernel, rows)
        self.matrix, self.size = _system(self.products, self.counted, self.root, intercept)
        self.mean = to_numpy(rows.share) @ target if intercept else 0.0
        self.target = target - self.mean
        self.side = self.root[:, None] * self.target.take(self.counted, axis=0)

    def weights(self, problem: Problem) -> np.ndarray | None:
        """The optimum of the problem whose rows these are, by Cholesky's factorisation."""
        matrix, rows = self.matrix.copy(), problem.rows
        matrix.ravel()[:: len(matrix) + 1] += problem.alpha / 2
        _, multipliers, failed = lapack.dposv(matrix.T, self.side, overwrite_a=True)
        if failed or not _is_trusted(np.ascontiguousarray(multipliers), self.side, self.size):
            return None
        per_share = np.zeros(self.target.shape)
        per_share[self.counted] = multipliers / self.root[:, None]
        weights = rows.correlate(rows.array(per_share)) * problem.inverse_squares
        if rows.coordinates.intercept:
            weights[:, -1] = self.mean
        return weights

    def losses(self, share: np.ndarray, alphas: np.ndarray) -> np.ndarray | None:
        """The mean squared error by this `share` of each row, for each α and target.

        With K = Q·T·Qᵀ for a tridiagonal T, each α costs one pass down the diagonal. Finding T is the first and
        cheapest part of an eigendecomposition.
        """
        (count, outputs), (held,) = self.side.shape, share.nonzero()
        if count < 2:
            return None
        rotated = np.concatenate((self.side, self.products.take(held, axis=1)), axis=1)
        # The workspace tells LAPACK how many reflectors to take at a time.
        room = (count, rotated.shape[1]) if count < LEAST_BLOCKED else (16 * count, 64 * (rotated.shape[1] + 65))
        reflectors, diagonal, beside, factors, _ = lapack.dsytrd(self.matrix.T, lower=True, lwork=room[0])
        rotated[1:] = lapack.dormqr("L", "T", reflectors[1:, :-1], factors, rotated[1:], room[1])[0]
        side, products = rotated[:, :outputs].copy(), rotated[:, outputs:].T
        target, share, losses, step = self.target[held, None], share[held], [], max(BLOCK // outputs, 1)
        for start in range(0, len(alphas), step):
            multipliers = _tridiagonal_solutions(diagonal, beside, alphas[start : start + step] / 2, side)
            if not _is_trusted(multipliers, self.side, self.size):
                return None
            residuals = (products @ multipliers).reshape(len(held), -1, outputs) - target
            losses.append(share @ (residuals * residuals).reshape(len(held), -1))
        return np.concatenate(losses).reshape(len(alphas), outputs)


@scalar_kernel
def _centred(kernel: np.ndarray, share: np.ndarray, intercept: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counted, means, total = share.nonzero()[0], np.zeros(len(share)), 0.0
    for i in counted[: len(counted) * intercept]:
        for j in range(len(share)):
            means[j] += share[i] * kernel[i, j]
    for i in counted:
        total += share[i] * means[i]
    root, products = np.empty(len(counted)), np.empty((len(counted), len(share)))
    for a, i in enumerate(counted):
        root[a] = np.sqrt(share[i])
        for j in range(len(share)):
            products[a, j] = root[a] * ((kernel[i, j] - means[j]) - (means[i] - total))
    return counted, root, products


@scalar_kernel
def _system(products: np.ndarray, counted: np.ndarray, root: np.ndarray, intercept: bool) -> tuple[np.ndarray, float]:
    """K and its trace. With an intercept the constant direction plays no part, so it gets the mean eigenvalue."""
    matrix, size = np.empty((len(root), len(root))), 0.0
    for a, i in enumerate(counted):
        size += products[a, i] * root[a]
    for a in range(len(root)):
        constant = intercept * size / len(root) * root[a]
        for b, j in enumerate(counted):
            matrix[a, b] = (products[a, j] + constant) * root[b]
    return matrix, size


@scalar_kernel
def _tridiagonal_solutions(
    diagonal: np.ndarray, beside: np.ndarray, shifts: np.ndarray, side: np.ndarray
) -> np.ndarray:
    """(T + shift·I)⁻¹·side for each shift, side by side, by Thomas's algorithm. NaN if T + shift·I is not positive."""
    count, outputs = side.shape
    inverse, x = np.empty((count, len(shifts))), np.empty((count, len(shifts) * outputs))
    for i in range(count):
        for s in range(len(shifts)):
            ratio = beside[i - 1] * inverse[i - 1, s] if i else 0.0
            pivot = diagonal[i] + shifts[s] - (ratio * beside[i - 1] if i else 0.0)
            inverse[i, s] = 1 / pivot if pivot > 0 else np.nan
            for k in range(outputs):
                x[i, s * outputs + k] = side[i, k] - (ratio * x[i - 1, s * outputs + k] if i else 0.0)
    for i in range(count - 1, -1, -1):
        for s in range(len(shifts)):
            for c in range(s * outputs, (s + 1) * outputs):
                x[i, c] = (x[i, c] - (beside[i] * x[i + 1, c] if i + 1 < count else 0.0)) * inverse[i, s]
    return x


@scalar_kernel
def _is_trusted(multipliers: np.ndarray, side: np.ndarray, size: float) -> bool:
    """K is known to a rounding of its `size`, and the scores are K times the multipliers."""
    for k in range(side.shape[1]):
        limit = TRUSTED_ROUNDING * np.abs(side[:, k]).max()
        for value in multipliers[:, k :: side.shape[1]].flat:
            if not EPS * size * abs(value) <= limit:
                return False
    return True
