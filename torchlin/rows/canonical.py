"""The form that `SparseMatrix` needs of a CSR matrix: each row's columns in rising order, and none twice."""

import numpy as np
import scipy.sparse as sp

from torchlin.objective.compiled import kernel

SHORT_ROW = 256
"""Counting ranks costs the square of a row's length, so longer rows are left to SciPy's sort."""


def canonical(X: sp.csr_array) -> sp.csr_array:
    """X with sorted indices and no duplicates. Vectorisers of text leave rows unsorted, and X itself is not changed."""
    if not all(part.flags.c_contiguous for part in (X.data, X.indices, X.indptr)):
        X = X.copy()
    if _is_canonical(X.indptr, X.indices):
        X.has_canonical_format = True  # so that SciPy does not check again
        return X
    X = sp.csr_array((*_sorted_short_rows(X.indptr, X.indices, X.data), X.indptr.copy()), X.shape)
    X.sum_duplicates()
    return X


@kernel
def _is_canonical(starts: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the columns fail to rise only where a row begins. One flat loop is far faster than SciPy's by rows."""
    falls = 0
    for entry in range(1, np.intp(starts[-1])):
        falls += columns[np.uintp(entry)] <= columns[np.uintp(entry - 1)]
    for i in range(len(starts) - 1):
        if 0 < starts[i] < starts[i + 1]:
            falls -= columns[starts[i]] <= columns[starts[i] - 1]
    return falls == 0


@kernel
def _sorted_short_rows(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry goes to its rank, which vector instructions count several times faster than a sort can find it."""
    new_values, new_columns, ranks = values.copy(), columns.copy(), np.empty(SHORT_ROW, np.int32)
    for i in range(len(starts) - 1):
        row, total = columns[starts[i] : starts[i + 1]], np.intp(0)
        for a in range(len(row) if len(row) <= SHORT_ROW else 0):
            rank, own = np.int32(0), row[a]
            for b in range(len(row)):
                rank = np.int32(rank + (row[b] < own))
            ranks[a], total = rank, total + rank
        if 2 * total == len(row) * (len(row) - 1):  # otherwise the row is long, or has duplicates
            for a in range(len(row)):
                new_values[starts[i] + ranks[a]], new_columns[starts[i] + ranks[a]] = values[starts[i] + a], row[a]
    return new_values, new_columns
