"""Ridge with more columns than rows, from one multiplier per row (Saunders, Gammerman and Vovk 1998).

The weights are a combination of the rows, whose multipliers solve (K + α/2·I)·a = y for the matrix K of the rows'
products. That needs no eigenvalues unless it is nearly singular, as when a row is repeated and α is tiny.
"""

import numpy as np
from scipy.linalg import lapack

from torchlin.objective.arrays import EPS, to_numpy
from torchlin.problem.problem import Problem
from torchlin.rows import Rows

TRUSTED_ROUNDING = 1e-11
"""Where rounding may move the scores by more than this share of the target, the system counts as nearly singular."""
BLOCK = 64
"""The residuals per row that are formed at a time. More need fewer calls, and leave the cache."""


def centred_kernel(kernel: np.ndarray, rows: Rows) -> np.ndarray:
    """The products of all pairs of `rows`, taken about their mean if there is an intercept."""
    if not rows.coordinates.intercept:
        return kernel
    share = to_numpy(rows.share)
    kernel = kernel - share @ kernel
    kernel -= (kernel @ share)[:, None]
    return kernel


class KernelRidge:
    """The system for the `rows` that have a weight, each multiplied by the root of its share.

    `kernel` holds the products of all pairs of rows, about any origin. A method gives None if it cannot be trusted.
    """

    def __init__(self, kernel: np.ndarray, rows: Rows) -> None:
        share, target = to_numpy(rows.share), to_numpy(rows.target)
        (self.counted,) = share.nonzero()
        self.root = root = np.sqrt(share.take(self.counted))[:, None]
        self.products = centred_kernel(kernel, rows).take(self.counted, axis=0) * root
        """Those of each counted row with every row."""
        self.matrix = self.products.take(self.counted, axis=1) * root.T
        self.size = self.matrix.trace()
        self.mean = share @ target * rows.coordinates.intercept
        self.target = target - self.mean
        self.side = root * self.target.take(self.counted, axis=0)
        if rows.coordinates.intercept:  # the constant direction plays no part, so it may have any eigenvalue
            self.matrix += root * (self.size / len(root) * root.T)

    def weights(self, problem: Problem) -> np.ndarray | None:
        """The optimum of the problem whose rows these are, by Cholesky's factorisation."""
        matrix, rows = self.matrix.copy(), problem.rows
        matrix.ravel()[:: len(matrix) + 1] += problem.alpha / 2
        _, multipliers, failed = lapack.dposv(matrix.T, self.side, overwrite_a=True)
        if failed or not self._is_trusted(multipliers):
            return None
        per_share = np.zeros(self.target.shape)
        per_share[self.counted] = multipliers / self.root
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
        reflectors, diagonal, beside, factors, _ = lapack.dsytrd(self.matrix.T, lower=True, lwork=32 * count)
        rotated = np.concatenate((self.side, self.products.take(held, axis=1)), axis=1)
        room = 64 * (rotated.shape[1] + 65)  # what LAPACK needs to apply 64 reflectors at a time
        rotated[1:] = lapack.dormqr("L", "T", reflectors[1:, :-1], factors, rotated[1:], room)[0]
        side, products, losses, step = rotated[:, :outputs], rotated[:, outputs:].T, [], max(BLOCK // outputs, 1)
        for block in (alphas[start : start + step] for start in range(0, len(alphas), step)):
            # The systems of a block are solved as one, in which zeros keep them apart.
            besides, sides = np.zeros((len(block), count)), np.empty((len(block), count, outputs))
            besides[:, :-1], sides[:] = beside, side
            diagonals = diagonal + block[:, None] / 2
            *_, multipliers, failed = lapack.dptsv(diagonals.ravel(), besides.ravel()[:-1], sides.reshape(-1, outputs))
            if failed or not self._is_trusted(multipliers):
                return None
            losses.append(share[held] @ (products @ multipliers.reshape(sides.shape) - self.target[held]) ** 2)
        return np.concatenate(losses)

    def _is_trusted(self, multipliers: np.ndarray) -> bool:
        """K is known to a rounding of its size, and the scores are K times the multipliers."""
        return bool((EPS * self.size * abs(multipliers) <= TRUSTED_ROUNDING * abs(self.side).max(axis=0)).all())
