"""A sparse copy of dense features that mostly repeat one value per column, as indicators and counts do."""

import numpy as np
import scipy.sparse as sp

from torchlin.objective.compiled import kernel
from torchlin.rows.dense import DenseMatrix
from torchlin.rows.matrix import Matrix
from torchlin.rows.rows import Rows
from torchlin.rows.sparse import SparseMatrix

MOST_DENSITY = 0.08
"""With a greater share of other values, dense products are as fast, and the copy would near a quarter of X's memory."""
MOST_VALUES = 2**25
"""The features may lie on disk, so the copy stays below 400 MB."""


def compressed(rows: Rows) -> Rows:
    """The same rows, stored sparsely where that is faster. It costs a pass, so it pays where many passes follow."""
    return rows.replace(matrix=_compressed(rows.matrix))


def _compressed(matrix: Matrix) -> Matrix:
    if type(matrix) is not DenseMatrix or not matrix.in_place or not matrix.size:
        return matrix
    # The origin is a median, and so is the repeated value, even in a column that the user has standardised.
    X, origin = matrix.values, matrix.origin
    if (X[:: len(X) // 50 + 1] != origin).mean() > MOST_DENSITY:
        return matrix
    values, columns, starts = _differences(X, origin, min(int(MOST_DENSITY * X.size), MOST_VALUES))
    return SparseMatrix(sp.csr_array((values, columns, starts), X.shape), origin) if len(starts) else matrix


@kernel
def _differences(X: np.ndarray, origin: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X − origin in the CSR layout, or empty arrays if it has more than `room` entries."""
    values, columns = np.empty(room + X.shape[1]), np.empty(room + X.shape[1], np.int32)
    starts, count = np.zeros(len(X) + 1, np.int32), 0
    for i in range(len(X)):
        for j in range(X.shape[1]):
            values[count], columns[count] = X[i, j] - origin[j], j
            count += X[i, j] != origin[j]
        if count > room:
            return values[:0], columns[:0], starts[:0]
        starts[i + 1] = count
    return values[:count], columns[:count], starts
