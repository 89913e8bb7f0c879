"""`RowPass`: the rows one at a time, for the stochastic solvers, whichever way they are stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchlin.lazy import lazy
from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import ScaledElasticNet
from torchlin.rows import sag_loop, sgd_loop
from torchlin.rows.access import GAIN, L1, L2, square_norms
from torchlin.rows.dense import DenseMatrix
from torchlin.rows.disk import visiting_order
from torchlin.rows.parallel import mapped
from torchlin.rows.rows import Rows
from torchlin.rows.sparse import SparseMatrix
from torchlin.rows.sparse_loops import Csr

SAME = 1e-14
"""The strengths of standardised columns differ by less than this share, which is rounding."""
BLOCK = 250_000
"""How many values are gathered at a time from rows that the loops cannot read in place."""


class RowPass:
    """Runs epochs of compiled steps. Weights go in and come out in the coordinates of `rows`.

    The steps themselves are taken on the columns (z + offset)·scale, a change of variables that leaves J alone. The
    `scale` is the caller's. The offset undoes the centring of a sparse column, which would make every row hold it;
    the intercept makes up for that. A column whose mean exceeds its spread stays centred: it is over half full anyway.
    """

    def __init__(
        self, rows: Rows, loss: Loss, penalty: ScaledElasticNet, scale: np.ndarray, largest_rate: float = 0.0
    ) -> None:
        self.rows, self.loss, self.scale = rows, loss, scale
        self.target, self.share = np.ascontiguousarray(to_numpy(rows.target)), to_numpy(rows.share)
        self.l1, self.l2 = penalty.l1 * scale, penalty.l2 * scale**2
        matrix, coordinates = rows.matrix, rows.coordinates
        columns = len(coordinates.gain)
        centre, gain = coordinates.shift, coordinates.gain * scale[:columns]
        self.offset = np.zeros(rows.width)
        is_lazy = np.zeros(columns, dtype=bool)
        if isinstance(matrix, SparseMatrix):
            centre = centre - matrix.origin
            offset = centre * coordinates.gain
            # Catching up takes the logarithm of 1 − η·l2, which must therefore be positive.
            is_lazy = (
                (matrix.origin == 0) & (abs(offset) <= coordinates.intercept) & (largest_rate * self.l2[:columns] < 1)
            )
            self.offset[:columns] = np.where(is_lazy, offset, 0.0)
        full = np.flatnonzero(~is_lazy)
        self.eager = np.append(full, columns) if coordinates.intercept else full
        self.lazy = is_lazy if isinstance(matrix, SparseMatrix) else is_lazy[:0]
        """For each sparse column, whether it is left uncentred and may miss steps. Dense rows have no such columns."""
        self.gain, self.lazy_gain = gain, gain[: len(self.lazy)] * self.lazy
        slots = np.where(is_lazy, -1, np.cumsum(~is_lazy) - 1)
        self.reading = slots, centre[full], gain[full]

    def order(self, generator: np.random.Generator, pool: np.ndarray, replace: bool) -> np.ndarray:
        """The sorted row numbers `pool` in a random order, or drawn with replacement."""
        return pool[visiting_order(generator, len(pool), self.rows.matrix.values, replace)]

    def square_norms(self) -> np.ndarray:
        """Each row's squared length, as the steps see it."""

        def of_rows(at: np.ndarray) -> np.ndarray:
            blocks = self._blocks(at)
            return np.concatenate([square_norms(*block[:3], *self.reading, self.lazy_gain) for block in blocks])

        runs = np.array_split(np.arange(len(self.share)), min(self.rows.matrix.tasks(1), len(self.share)))
        return np.concatenate(list(mapped(of_rows, runs))) + self.rows.coordinates.intercept

    def to_steps(self, weights: np.ndarray) -> np.ndarray:
        """The weights that give the same scores on the columns that the steps see."""
        moved = weights.copy()
        moved[:, -1] -= weights @ self.offset
        return moved / self.scale

    def from_steps(self, stepped: np.ndarray) -> np.ndarray:
        weights = stepped * self.scale
        weights[:, -1] += weights @ self.offset
        return weights

    def gradient_to_steps(self, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `from_steps`."""
        return (gradient + gradient[:, -1:] * self.offset) * self.scale

    def sgd(
        self, weights: np.ndarray, order: np.ndarray, factor: np.ndarray, batch_size: int, rates: np.ndarray
    ) -> np.ndarray:
        """The weights after one step per batch of `order`, each at its rate. A row's gradient counts `factor` times."""
        stepped, records, (largest, own) = self.to_steps(weights), len(self.lazy), self._strengths
        w, table = stepped[:, records:].copy(), np.empty((records, sgd_loop.VALUES + len(weights)))
        table[:, GAIN], table[:, sgd_loop.VALUES :] = self.gain[:records], stepped[:, :records].T
        reading, plan = (*self.reading, self._centres), (factor, batch_size, rates, *largest)
        state = (w, w.copy(), np.zeros(w.shape[1]), np.zeros_like(w))
        rest = table, None if own is None else own.copy(), len(w) if len(w) > 1 else None
        self._run(sgd_loop.sgd_loop, order, reading, slice(records, None), plan, state, *rest)
        stepped[:, :records], stepped[:, records:] = table[:, sgd_loop.VALUES :].T, w
        return self.from_steps(stepped)

    @lazy
    def _centres(self) -> Csr:
        """Those of the eager columns, as one sparse row."""
        centre = self.reading[1]
        return np.array([0, len(centre)], np.uintp), self.eager[: len(centre)].astype(np.uintp), centre

    @lazy
    def _strengths(self) -> tuple[tuple[float, float], np.ndarray | None]:
        """The largest l1 and l2 of the records in `sgd_loop`, and each one's own unless they are all the same."""
        l1, l2, is_used = (values[: len(self.lazy)] for values in (self.l1, self.l2, self.gain != 0))
        largest = l1.max(initial=0.0, where=is_used), l2.max(initial=0.0, where=is_used)
        if not (is_used & ((l1 < (1 - SAME) * largest[0]) | (l2 < (1 - SAME) * largest[1]))).any():
            return largest, None
        own = np.column_stack([l1, l2, np.zeros((len(l1), 2))])
        return (largest[0], l2.max(initial=0.0, where=self.lazy)), own

    def sag(
        self, weights: np.ndarray, order: np.ndarray, factor: np.ndarray, rate: float,
        memory: np.ndarray, mean: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
        """The weights, each row's remembered slopes and their mean gradient, after one step per row of `order`."""
        outputs, memory = len(weights), memory.copy()
        w, table = self._split(self.to_steps(weights))
        table[:, L1], table[:, L2] = (strength[: len(table)] * self.lazy for strength in (self.l1, self.l2))
        table[:, sag_loop.VALUES + outputs :] = (mean[:, : len(table)] * self.lazy).T
        mean = np.ascontiguousarray(mean[:, self.eager])
        plan, state = (factor, self.share, rate), (w, mean, memory)
        self._run(sag_loop.sag_loop, order, self.reading, self.eager, plan, state, table)
        weights = self.from_steps(self._join(w, table, sag_loop.VALUES))
        return weights, memory, self._join(mean, table, sag_loop.VALUES + outputs)

    def _split(self, stepped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The eager weights, and the table of `sag_loop` with the lazy ones."""
        records, outputs, start = len(self.lazy), len(stepped), sag_loop.VALUES
        table = np.zeros((records, start + 2 * outputs))
        table[:, GAIN] = self.lazy_gain
        table[:, start : start + outputs] = (stepped[:, :records] * self.lazy).T
        return np.ascontiguousarray(stepped[:, self.eager]), table

    def _join(self, eager: np.ndarray, table: np.ndarray, start: int) -> np.ndarray:
        joined = np.empty((len(eager), self.rows.width))
        joined[:, : len(table)] = table[:, start : start + len(eager)].T
        joined[:, self.eager] = eager
        return joined

    def _run(self, loop: Any, order: np.ndarray, reading: tuple, eager: Any, *rest: Any) -> None:
        objective = (self.loss.address, self.loss.parameters, self.target, self.l1[eager], self.l2[eager])
        for dense, csr, at, first in self._blocks(order):
            loop(dense, csr, at, order, first, reading, objective, *rest)

    def _blocks(self, order: np.ndarray) -> Iterator[tuple[Any, Any, np.ndarray, int]]:
        """Runs of `order`: their dense or sparse storage, where in it each row is, and where in `order` they begin."""
        matrix = self.rows.matrix
        if isinstance(matrix, SparseMatrix):
            yield None, matrix.csr, order, 0
        elif isinstance(matrix, DenseMatrix) and matrix.in_place:
            yield matrix.values, None, order, 0
        else:
            length = max(BLOCK // self.rows.width, 1)
            for first in range(0, len(order), length):
                block = np.ascontiguousarray(matrix.rows(order[first : first + length]).raw(), dtype=np.float64)
                block.flags.writeable = False  # the type for which the loops are compiled already
                yield block, None, np.arange(len(block)), first
