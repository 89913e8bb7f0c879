"""Sparse features, in SciPy's CSR layout. They are never made dense: centring happens in the small results."""

import numpy as np
import scipy.sparse as sp

from torchlin.objective.arrays import Array
from torchlin.objective.losses import Loss
from torchlin.rows import sparse_loops
from torchlin.rows.blocks import map_rows, sum_by_blocks
from torchlin.rows.matrix import Matrix
from torchlin.rows.sparse_loops import Csr, count_shifted, shifted_values
from torchlin.rows.spill import take_rows


class SparseMatrix(Matrix):
    """A run of rows of a CSR matrix with sorted indices and no duplicates. `values` holds X − origin."""

    def __init__(self, values: sp.csr_array, origin: np.ndarray, span: slice = slice(None)) -> None:
        super().__init__(values, origin)
        self.start, self.stop, _ = span.indices(values.shape[0])
        # Unsigned positions spare the loops a test for negative indices, which costs a third of their time.
        starts, columns = (a.view(f"u{a.itemsize}") for a in (values.indptr, values.indices))
        self.csr: Csr = (starts[self.start : self.stop + 1], columns, values.data)

    def rows(self, index: slice | np.ndarray) -> "SparseMatrix":
        if isinstance(index, slice):
            start, stop, _ = index.indices(self.stop - self.start)
            return SparseMatrix(self.values, self.origin, slice(self.start + start, self.start + stop))
        return SparseMatrix(take_rows(self.values, self.start + index), self.origin)

    def columns(self, index: np.ndarray) -> "SparseMatrix":
        slots = np.full(len(self.origin), -1, self.values.indices.dtype)
        slots[index] = np.arange(len(index))
        values = sp.csr_array(sparse_loops.kept_columns(self.csr, slots), (self.stop - self.start, len(index)))
        return SparseMatrix(values, self.origin[index])

    def moved(self, origin: np.ndarray) -> "SparseMatrix":
        # Only a column whose mean dwarfs its spread is ever moved, and such a column is all but full already.
        old, shift = self.values, origin - self.origin
        stored = sum_by_blocks(lambda columns: count_shifted(columns, shift), old.indices)
        if stored == old.shape[0] * np.count_nonzero(shift):  # then only values change, and those on disk stay there
            data = map_rows(lambda values, columns: shifted_values(values, columns, shift), old.data, old.indices)
            values = sp.csr_array((data, old.indices, old.indptr), old.shape)
        else:

            def shifted(ends: np.ndarray, part: sp.csr_array) -> sp.csr_array:
                return (part - sp.csr_array(np.ones((len(ends), 1))) @ sp.csr_array(shift[None])).sorted_indices()

            values = map_rows(shifted, old.indptr[1:], old)
        return SparseMatrix(values, origin, slice(self.start, self.stop))

    def divided(self, units: np.ndarray) -> "SparseMatrix":
        old = self.values
        values = sp.csr_array((old.data / units[old.indices], old.indices, old.indptr), old.shape)
        return SparseMatrix(values, self.origin / units, slice(self.start, self.stop))

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        values, smallest, largest = (
            self.values[self.start : self.stop],
            np.full(len(self.origin), np.inf),
            abs(self.origin),
        )
        sizes = abs(values.data + self.origin[values.indices])
        np.minimum.at(smallest, values.indices, np.where(sizes > 0, sizes, np.inf))
        np.maximum.at(largest, values.indices, sizes)
        return smallest, largest

    @property
    def size(self) -> int:
        return int(self.csr[0][-1] - self.csr[0][0])

    def chunk_length(self, outputs: int, copied: bool) -> int:
        if copied and outputs > 1:
            return max(200_000 // outputs, 64)
        # Each chunk returns a value per column, so it should hold many more entries than there are columns. A Gram
        # matrix has a value per pair of columns. But the chunks must still be enough to share out among threads.
        width = len(self.origin)
        entries = max(200_000, 5 * width, min(25 * width, self.size * 2 // 3))
        entries = max(entries, copied * min(2 * width**2, self.size // 16))
        return max(min(entries * (self.stop - self.start) // max(self.size, 1), max(200_000 // outputs, width)), 256)

    def tasks(self, effort: int) -> int:
        return super().tasks(8 * effort)  # a stored value costs about eight dense ones

    def raw(self) -> np.ndarray:
        return self.values[self.start : self.stop].toarray() + self.origin

    def times(self, weights: np.ndarray) -> np.ndarray:
        if not weights[:, -1].any() and not weights.any():  # as at the start of most fits
            return np.zeros((self.stop - self.start, len(weights)))
        if len(weights) == 1:
            return sparse_loops.times(self.csr, weights[0])
        return sparse_loops.times_many(self.csr, weights)

    def correlate(self, u: np.ndarray) -> np.ndarray:
        if u.shape[1] == 1:
            return sparse_loops.correlate(self.csr, u.ravel(), len(self.origin))
        return sparse_loops.correlate_many(self.csr, np.ascontiguousarray(u), len(self.origin))

    def squares(self, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = sparse_loops.squares(self.csr, h, len(self.origin))
        return sums[:, 0], sums[:, 1]

    def gram(self, h: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return sparse_loops.gram(self.csr, h, extra, len(self.origin))

    def softmax_hessian(self, probability: np.ndarray, share: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        positions = np.where(chosen, np.cumsum(chosen).reshape(chosen.shape) - 1, -1)
        return sparse_loops.softmax_hessian(self.csr, probability, share, positions.T.copy())

    def counts(self, among: np.ndarray | None = None) -> np.ndarray:
        """How many values each column stores. With a mask of columns, only in the rows that hold several of those."""
        starts = self.csr[0].astype(np.intp)
        columns = self.csr[1][starts[0] : starts[-1]].astype(np.intp)
        if among is not None:
            held = np.diff(np.append(0, np.cumsum(among[columns]))[starts - starts[0]])
            columns = columns[np.repeat(held > 1, np.diff(starts))]
        return np.bincount(columns, minlength=len(self.origin))

    def arrowhead(self, h: np.ndarray, frequent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sorted `frequent` columns of Mᵀ·diag(h)·M, and a diagonal matrix that is at least all the rest.

        The last of those columns must be that of ones. Of their products with each other, only the lower half is set.
        """
        slots = np.full(len(self.origin) + 1, -1, dtype=np.int32)
        slots[frequent] = np.arange(len(frequent))
        return sparse_loops.arrowhead(self.csr, h, slots)

    def hessian_times(self, change: np.ndarray, loss: Loss, curvature: Array, share: Array) -> tuple[Array, ...]:
        if len(change) == 1:
            return (sparse_loops.hessian_times(self.csr, change[0], share, curvature.ravel()),)
        return super().hessian_times(change, loss, curvature, share)
