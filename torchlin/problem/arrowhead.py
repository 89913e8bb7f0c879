"""A preconditioner for one-hot rows, whose Hessian is nearly a diagonal with a few dense rows and columns."""

from collections.abc import Callable

import numpy as np

from torchlin.objective.arrays import Array, divide_or_zero
from torchlin.problem.cholesky import cholesky, cholesky_solve
from torchlin.rows import Rows
from torchlin.rows.sparse import SparseMatrix

LONGEST_ROWS = 24
"""The matrix costs the square of a row's length. Beyond this mean length, the products that it saves cost less."""
MOST_FREQUENT, RARE_SHARE = 400, 0.002
"""How many columns are kept whole, and in what share of the rows each must occur. More cost a larger factorisation."""
RARE_PER_ROW = 1.1
"""With more rare values in the mean row, too much of the Hessian lies outside the arrowhead."""
SAMPLED_ROWS = 10_000
"""The columns are counted in this many rows. Fewer would mistake more of the rare ones for frequent."""


def frequent_columns(rows: Rows) -> np.ndarray | None:
    """The columns that an `Arrowhead` should keep whole, or None if it would not pay."""
    is_short = isinstance(rows.matrix, SparseMatrix) and rows.size <= LONGEST_ROWS * len(rows)
    if not (is_short and rows.coordinates.intercept and len(rows) > SAMPLED_ROWS):
        return None
    sample = rows.sample(SAMPLED_ROWS)
    assert isinstance(sample.matrix, SparseMatrix)
    (counts,) = rows.comm.sums(sample.matrix.counts())
    is_rare = counts < RARE_SHARE * len(sample)
    if counts[is_rare].sum() > RARE_PER_ROW * len(sample):
        return None
    # A rare level of a variable with few levels always meets another rare column, so it is kept whole too.
    is_rare &= (counts == 0) | (rows.comm.sums(sample.matrix.counts(among=is_rare))[0] < counts)
    frequent = np.flatnonzero(~is_rare)
    return frequent if len(frequent) <= min(MOST_FREQUENT, rows.size // (2 * rows.width)) else None


class Arrowhead:
    """The Hessian without the products of two rare columns, whose diagonal is raised to make up for them.

    It is exact if no row has two rare values, as when one variable has thousands of levels and the others have few.
    It is built on the columns as they are stored, since centring would fill the rest in.
    """

    def __init__(self, rows: Rows, curvature: Array, frequent: np.ndarray) -> None:
        self.coordinates, self.offset = rows.coordinates, rows.matrix.origin - rows.coordinates.shift
        self.frequent = np.append(frequent, rows.width - 1)
        h = rows.share * curvature
        # Each chunk returns a large block, so there should be few.
        block, self.diagonal = rows.total(
            lambda chunk, span: chunk.arrowhead(h[span], self.frequent),  # type: ignore[attr-defined]
            length=max(2 * rows.width * len(self.frequent) * len(rows) // rows.size, len(rows) // 16),
        )
        lower = block[self.frequent]
        self.corner, self.block = lower + np.tril(lower, -1).T, block
        self.block[self.frequent] = 0

    def inverse(self, ridge: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Eliminates the rare columns, and factorises their Schur complement."""
        frequent, unit = self.frequent, divide_or_zero(1, np.append(self.coordinates.gain, 1.0))
        own_ridge = ridge * unit**2
        # A constant column is no part of the Hessian, so it keeps only its ridge.
        inverse, constant = divide_or_zero(unit > 0, self.diagonal + own_ridge), divide_or_zero(unit == 0, ridge)
        scaled, varies = self.block * np.sqrt(inverse)[:, None], unit[frequent] > 0
        complement = (self.corner - scaled.T @ scaled) * np.outer(varies, varies)
        factor = cholesky(complement + np.diag(own_ridge[frequent] + ~varies))

        def precondition(residual: np.ndarray) -> np.ndarray:
            side = residual[0] * unit
            side[:-1] -= self.offset * side[-1]
            head = cholesky_solve(factor, (side[frequent] - (inverse * side) @ self.block) * varies)
            solution = inverse * (side - self.block @ head)
            solution[frequent] = head
            solution[-1] -= solution[:-1] @ self.offset
            return solution * unit + constant * residual

        return precondition
