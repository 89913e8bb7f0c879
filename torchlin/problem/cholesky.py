"""Cholesky's factorisation of matrices that may be singular, and solves with it."""

import numpy as np
from scipy.linalg import blas, lapack

from torchlin.objective.compiled import kernel

ATTEMPTS = 8


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The upper factor of a positive semi-definite matrix, whose diagonal is raised as little as rounding allows."""
    if not matrix.size:
        return matrix
    for attempt in range(ATTEMPTS):
        factor, failed = lapack.dpotrf(_raised(np.ascontiguousarray(matrix), attempt).T, clean=False, overwrite_a=True)
        if not failed:
            return factor
    return np.diag(np.sqrt(_raised(np.ascontiguousarray(matrix), ATTEMPTS).diagonal()))


def cholesky_solve(factor: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The x with factorᵀ·factor·x = side, for one vector. LAPACK's routine for many takes three times as long."""
    return blas.dtrsv(factor, blas.dtrsv(factor, side, trans=1), overwrite_x=True) if side.size else side


@kernel
def _raised(matrix: np.ndarray, failures: int) -> np.ndarray:
    """A copy whose diagonal is raised by 1e-13 of itself, and by a hundred times more after each failure."""
    raised, least, most = matrix.copy(), np.inf, 0.0
    for j in range(len(matrix)):
        if matrix[j, j] > 0:
            least, most = min(least, matrix[j, j]), max(most, matrix[j, j])
    for j in range(len(matrix)):
        pivot = np.maximum(matrix[j, j], 0.0)
        jitter = 1e-13 * (pivot + 1e-6 * least) if pivot > 0 else most if most > 0 else 1.0
        for _ in range(failures):
            jitter = 100 * jitter + 1e-15 * most
        raised[j, j] = pivot + jitter
    return raised
