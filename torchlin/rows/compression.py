"""A sparse copy of dense features that mostly repeat one value per column, as indicators and counts do."""

import numpy as np
import scipy.sparse as sp

from torchlin.objective.compiled import kernel
from torchlin.rows.dense import DenseMatrix
from torchlin.rows.rows import Rows
from torchlin.rows.sparse import SparseMatrix

MOST_DENSITY = 0.15
"""With a greater share of other values, dense products are as fast, and the copy would pass a quarter of X's memory.
Features in float32 may have half as many."""
MOST_VALUES = 2**25
"""The features may lie on disk, so the copy stays below 400 MB."""
SAMPLED_ROWS = 50
FAR = 30
"""In standard deviations. An origin within this of the mean loses three digits of a sum of squares at most."""


def compressed(rows: Rows) -> Rows:
    """The same rows, stored sparsely where that is faster. It costs a pass, so it pays where many passes follow."""
    matrix, comm = rows.matrix, rows.comm
    if comm.sum(type(matrix) is not DenseMatrix or not matrix.in_place or not matrix.size):
        return rows
    X, density = matrix.values, MOST_DENSITY * matrix.values.itemsize / 8
    # A median is the repeated value, even in a column that the user has standardised. The origin is a rough one.
    sample = comm.joined(X[:: len(X) // SAMPLED_ROWS + 1])
    if (sample != matrix.origin).mean() > 1.5 * density:
        return rows
    origin = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    # Rows of little weight may lie far from the others, and sums about their median would cancel.
    origin = np.where(abs(origin - rows.coordinates.shift) * rows.coordinates.gain <= FAR, origin, matrix.origin)
    share = (sample != origin).mean()
    if share > density or share * rows.size > MOST_VALUES:
        return rows
    room = min(density, 1.5 * share + 0.01) * X.size  # with a margin for the sample's error
    values, columns, starts = _differences(X, origin, min(int(room), MOST_VALUES))
    if comm.sum(not len(starts)):
        return rows
    return rows.replace(matrix=SparseMatrix(sp.csr_array((values, columns, starts), X.shape), origin))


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
