"""`DualPass`: the rows one at a time, for dual coordinate ascent, whichever way they are stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchlin.objective.arrays import divide_or_zero, to_numpy
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import ScaledElasticNet
from torchlin.rows.dense import DenseMatrix
from torchlin.rows.disk import visiting_order
from torchlin.rows.dual_loop import CURVATURE, DUAL, HIGH, LOW, SCORE, TARGET, dual_loop, square_norms
from torchlin.rows.rows import Rows
from torchlin.rows.sparse import SparseMatrix

BLOCK = 250_000
"""How many values are gathered at a time from rows that the loop cannot read in place."""
INTERCEPT_SHARE = 0.003
"""The intercept's least part of a row's squared length. More settles it sooner, but correlates all rows."""


class DualPass:
    """Holds a multiplier per row and output, with the weights that belong to them, and runs compiled steps on both.

    The steps see the columns in their own units. Sparse columns are not centred; the intercept makes up for that.
    Several processes take turns. Stepping at once and adding up their changes can need a hundred times the passes.
    """

    def __init__(self, rows: Rows, loss: Loss, penalty: ScaledElasticNet, outputs: int) -> None:
        self.rows, self.loss, self.share = rows, loss, to_numpy(rows.share)
        matrix, coordinates, count = rows.matrix, rows.coordinates, len(rows.coordinates.gain)
        self.is_sparse = isinstance(matrix, SparseMatrix)
        if self.is_sparse and not coordinates.intercept and matrix.origin.any():
            matrix = matrix.moved(coordinates.shift)
        self.matrix, self.origin = matrix, matrix.origin if self.is_sparse else coordinates.shift
        self.offset = (coordinates.shift - self.origin) * coordinates.gain
        """The mean of each column as the steps see it, in the solver's units."""
        self.scale = divide_or_zero(coordinates.gain, penalty.l2[:count])
        self.metric = self.scale * coordinates.gain
        self.threshold = (self.scale * penalty.l1[:count])[: count * penalty.has_l1]
        blocks = self._blocks(np.arange(len(self.share)))
        self.norms = np.concatenate([[], *(square_norms(*block[:2], self.origin, self.metric) for block in blocks)])
        self.mu = 1 / loss.max_curvature if loss.max_curvature else 0.0
        # The method of multipliers finds the intercept. Its penalty must outweigh the columns' means and the loss.
        mean_row = float(np.vdot(self.offset, divide_or_zero(self.offset, penalty.l2[:count])))
        typical_row = rows.comm.sum(self.share @ self.norms)
        flatness = self.mu if loss.quadratic_conjugate else max(self.mu, 1 / _rarest_share(rows, loss, outputs))
        self.rho = (mean_row / 2 + 2 * flatness + INTERCEPT_SHARE * typical_row or 1.0) * coordinates.intercept
        self.records, self.ascents = np.zeros((len(self.share), 4, outputs)), np.zeros(len(self.share))
        self.records[:, TARGET] = target = to_numpy(rows.target)
        if loss.quadratic_conjugate:
            self.records[:, LOW], self.records[:, HIGH] = loss.domain(target)
        self.intercept, self.imbalance = np.zeros(outputs), np.zeros(outputs)
        """The second is the multipliers' mean, which an intercept requires to be zero."""
        self.sums = self._table(count, outputs)
        self.shrunk = self._table(count, outputs) if penalty.has_l1 else self.sums

    @property
    def dual(self) -> np.ndarray:
        return self.records[:, DUAL].copy()

    @property
    def weights(self) -> np.ndarray:
        """In the solver's coordinates."""
        weights, count = np.empty((len(self.intercept), self.rows.width)), len(self.metric)
        gain = self.rows.coordinates.gain
        np.multiply(self._by_output(self.shrunk), divide_or_zero(1, gain), out=weights[:, :count])
        if self.rows.coordinates.intercept:
            weights[:, -1] = self.intercept + weights[:, :-1] @ self.offset
        return weights

    @property
    def state(self) -> np.ndarray:
        """The multipliers or, where they cannot reach a limit, the scores whose slopes they are."""
        return self.records[:, DUAL if self.loss.quadratic_conjugate else SCORE].copy()

    def restore(self, state: np.ndarray) -> None:
        """Set the multipliers from a `state`. `match` must follow."""
        records = self.records
        if self.loss.quadratic_conjugate:
            records[:, DUAL] = state.clip(records[:, LOW], records[:, HIGH])
        else:
            _, records[:, DUAL], records[:, CURVATURE] = self.loss.derivatives(state, to_numpy(self.rows.target))
            records[:, SCORE] = state

    def match(self, correlation: np.ndarray, intercept: np.ndarray) -> None:
        """Set the weights from the multipliers' `correlation` with the columns. `intercept` is the solver's."""
        sums = correlation[:, : len(self.metric)]
        if self.rows.coordinates.intercept:
            self.imbalance, sums = correlation[:, -1].copy(), sums + correlation[:, -1:] * self.offset
        np.multiply(sums, -self.scale, out=self._by_output(self.sums))
        self._shrink()
        if self.rows.coordinates.intercept:
            self.intercept = intercept - self._by_output(self.shrunk) @ (self.rows.coordinates.shift - self.origin)

    def run(self, generator: np.random.Generator, pool: np.ndarray) -> np.ndarray:
        """Step on the sorted row numbers `pool` in a random order. If they are all rows, it estimates J and the gap."""
        comm, loss, rho = self.rows.comm, self.loss, self.rho
        self.intercept -= rho * self.imbalance  # the update of the method of multipliers
        first = self.intercept.copy()
        columns = self.origin, self.metric, self.threshold, rho
        row_loss = 0 if loss.quadratic_conjugate else loss.address, loss.parameters, loss.coupled
        rows, state = (self.share, self.norms, self.records, self.ascents), (self.sums, self.shrunk, self.intercept)
        estimates = np.zeros(2)
        for turn in range(comm.size):
            if is_own := turn == comm.rank:
                for block in self._blocks(pool[visiting_order(generator, len(pool), self.matrix.values)]):
                    estimates += dual_loop(*block, columns, row_loss, self.mu, rows, state)
            if comm.size > 1:
                self.sums[:], self.intercept[:] = comm.sums(is_own * self.sums, is_own * self.intercept)
                self._shrink()
        self.imbalance -= (self.intercept - first) / (rho or 1.0)
        return comm.sums(estimates)[0]

    def _table(self, count: int, outputs: int) -> np.ndarray:
        """Zero weights, laid out for the loop. Four outputs of a sparse column never straddle two cache lines."""
        if not self.is_sparse:
            return np.zeros((outputs, count))
        length = 1 if outputs == 1 else -(-outputs // 4) * 4
        room = np.zeros(count * length + 8)
        return room[-room.ctypes.data // 8 % 8 :][: count * length].reshape(count, length)

    def _by_output(self, table: np.ndarray) -> np.ndarray:
        return table.T[: len(self.intercept)] if self.is_sparse else table

    def _shrink(self) -> None:
        if len(self.threshold):
            sums = self._by_output(self.sums)
            self._by_output(self.shrunk)[:] = sums - sums.clip(-self.threshold, self.threshold)

    def _blocks(self, order: np.ndarray) -> Iterator[tuple[Any, Any, np.ndarray, np.ndarray]]:
        """Runs of `order`: their dense or sparse storage, where in it each row is, and the run itself."""
        matrix = self.matrix
        if isinstance(matrix, SparseMatrix):
            yield None, matrix.csr, order, order
        elif isinstance(matrix, DenseMatrix) and matrix.in_place:
            yield matrix.values, None, order, order
        else:
            length = max(BLOCK // self.rows.width, 1)
            for first in range(0, len(order), length):
                run = order[first : first + length]
                block = np.ascontiguousarray(matrix.rows(run).raw(), dtype=np.float64)
                block.flags.writeable = False  # the type for which the loop is compiled already
                yield block, None, np.arange(len(run)), run


def _rarest_share(rows: Rows, loss: Loss, outputs: int) -> float:
    """The share of the rarest class, which is about a likelihood's curvature in that class's intercept."""
    target = to_numpy(rows.target)
    shares = rows.mean(
        rows.array(target == np.arange(outputs) if loss.coupled else np.hstack([target > 0, target < 0]))
    )
    return max(float(shares.min()), 1 / len(rows))
