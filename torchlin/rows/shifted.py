"""Sparse rows on disk that move to a new origin a chunk at a time. For a few passes that costs less than a copy."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from torchlin.lazy import lazy
from torchlin.objective.arrays import EPS
from torchlin.rows.disk import is_mapped
from torchlin.rows.matrix import Matrix
from torchlin.rows.sparse import SparseMatrix
from torchlin.rows.sparse_loops import Csr, count_shifted, shifted_values

MOST_VALUES = 2**23
"""A run of rows with more stored values is not a chunk, and is not moved in memory."""


def moved_as_read(matrix: Matrix, origin: np.ndarray) -> Matrix:
    """`matrix.moved(origin)`, for a fit that makes few passes."""
    source = matrix.source if isinstance(matrix, ShiftedMatrix) else matrix
    if isinstance(source, SparseMatrix) and is_mapped(source.values):
        return ShiftedMatrix(source, origin)
    return matrix.moved(origin)


class ShiftedMatrix(SparseMatrix):
    """Whatever needs the `values` of all rows at once still gets a copy of them."""

    precision = EPS

    def __init__(self, source: SparseMatrix, origin: np.ndarray) -> None:
        self.source, self.origin, self.start, self.stop = source, origin, source.start, source.stop

    @lazy
    def copy(self) -> SparseMatrix:
        return self.source.moved(self.origin)

    @lazy
    def values(self) -> sp.csr_array:
        return self.copy.values

    @lazy
    def csr(self) -> Csr:
        return self.copy.csr

    @property
    def size(self) -> int:
        return self.source.size

    def tasks(self, effort: int) -> int:
        return self.source.tasks(effort)

    def rows(self, index: slice | np.ndarray) -> Any:
        if "copy" in vars(self):
            return self.copy.rows(index)
        part = self.source.rows(index)
        if part.size > MOST_VALUES:
            return ShiftedMatrix(part, self.origin)
        whole, shift = part.values, self.origin - part.origin
        starts = whole.indptr[part.start : part.stop + 1]
        values, columns = whole.data[starts[0] : starts[-1]], whole.indices[starts[0] : starts[-1]]
        if count_shifted(columns, shift) < (len(starts) - 1) * np.count_nonzero(shift):
            return SparseMatrix(whole[part.start : part.stop].copy(), part.origin).moved(self.origin)
        parts = shifted_values(values, columns, shift), columns, starts - starts[0]
        return SparseMatrix(sp.csr_array(parts, (len(starts) - 1, len(shift))), self.origin)
