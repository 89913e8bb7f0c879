"""The lasso on a matrix: coordinate descent to find the support, and Cholesky solves to finish on it.

Coordinate descent alone needs thousands of sweeps on correlated columns. But once the signs are known, the L1 term is
linear and one solve gives the minimum. The factor of the support is updated as weights enter and leave, at a cost of
(support)² each. Loops are spelled out, because Numba takes seconds to compile each assignment to a slice.
"""

import numpy as np
from scipy.linalg import lapack

from torchlin.objective.compiled import kernel

FEW_WEIGHTS = 60
"""Beyond this many, LAPACK factorises a support faster than adding its weights one by one."""


class FactoredLasso:
    """Minimises q(x) + Σ l1·|x| for quadratics q that share the Hessian H, and keeps the factor between them."""

    def __init__(self, H: np.ndarray, x: np.ndarray) -> None:
        self.H, self.x = np.ascontiguousarray(H), x.copy()
        self.factor, self.support, self.count = np.empty(H.shape), np.empty(len(x), np.intp), 0
        if len(support := np.flatnonzero(x)) > FEW_WEIGHTS:
            upper, failed = lapack.dpotrf(_lower_block(self.H, support).T, overwrite_a=True, clean=False)
            count = self.count = failed - 1 if failed else len(support)
            self.factor[:count, :count], self.support[:count] = upper.T[:count, :count], support[:count]

    def penalty(self, l1: np.ndarray, l2: np.ndarray) -> float:
        """Σ l1·|x| + l2/2·x² at `x`."""
        return _penalty(self.x, l1, l2)

    def step(self, gradient: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Replace `x` by the minimum, for a q that is a loss with this `gradient` at `x`, plus an L2 term.

        Returns the loss's gradient there, the decrease of J if q were linear, and the change of the loss.
        """
        self.x, gradient = self.x.copy(), gradient.copy()
        self.count, decrease, change = _step(self.H, gradient, l1, l2, self.x, self.factor, self.support, self.count)
        return gradient, decrease, change


def minimise_quadratic(H: np.ndarray, gradient: np.ndarray, l1: np.ndarray, x: np.ndarray) -> None:
    """Move x to the minimum of q(x) + Σ l1·|x|, where q has Hessian H and, at the given x, this gradient."""
    (lasso := FactoredLasso(H, x)).step(gradient, l1, np.zeros(len(x)))
    x[:] = lasso.x


@kernel
def _penalty(x: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
    total = 0.0
    for j in range(len(x)):
        total += l1[j] * abs(x[j]) + l2[j] / 2 * x[j] ** 2
    return total


@kernel
def _step(
    H: np.ndarray, g: np.ndarray, l1: np.ndarray, l2: np.ndarray, x: np.ndarray, L: np.ndarray, support: np.ndarray,
    count: int,
) -> tuple[int, float, float]:  # fmt: skip
    before, first, decrease, change = x.copy(), g.copy(), 0.0, 0.0
    for j in range(len(x)):
        g[j] += l2[j] * x[j]
    count = _minimise(H, g, l1, x, L, support, count)
    for j in range(len(x)):
        g[j] -= l2[j] * x[j]
        decrease += l1[j] * (abs(before[j]) - abs(x[j])) - (first[j] + l2[j] * before[j]) * (x[j] - before[j])
        change += (first[j] + g[j]) / 2 * (x[j] - before[j])
    return count, decrease, change


@kernel
def lasso_path(H: np.ndarray, gradient: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """The minima for each row of `l1` and `l2` in turn, of a quadratic with this gradient at zero."""
    path, x = np.zeros(l1.shape), np.zeros(len(H))
    penalised, factor, support, count = H.copy(), np.empty_like(H), np.empty(len(H), np.intp), np.intp(0)
    for step in range(len(l1)):
        slope = gradient.copy()
        for j in range(len(H)):
            if penalised[j, j] != H[j, j] + l2[step, j]:  # the factor is of another matrix
                count = np.intp(0)
            penalised[j, j] = H[j, j] + l2[step, j]
            if x[j] != 0:
                _add(slope, x[j], penalised[j])
        count = _minimise(penalised, slope, l1[step], x, factor, support, count)
        _add(path[step], 1.0, x)
    return path


@kernel
def _minimise(
    H: np.ndarray, g: np.ndarray, l1: np.ndarray, x: np.ndarray, L: np.ndarray, support: np.ndarray, count: int
) -> int:
    """L·Lᵀ is H on the first `count` entries of `support`, before and after. Returns the new count."""
    factored = np.zeros(len(x), np.bool_)
    for position in range(count):
        factored[support[position]] = True
    total = 0.0
    for _ in range(200):
        # A sweep costs as much as one change to the factor, so sweeps go on while each changes the support by more.
        for _ in range(300):
            gain, changes = _sweep(H, g, l1, x)
            total += gain
            if changes <= 1:
                break
        if gain <= 1e-20 * total:
            break
        for position in range(count - 1, -1, -1):
            if x[support[position]] == 0:
                factored[support[position]] = False
                count = _remove(L, support, count, position)
        for j in range(len(x)):
            if x[j] != 0 and not factored[j]:
                factored[j] = True
                count = _append(H, L, support, count, j)

        before, slope = x.copy(), np.empty(count)
        for position in range(count):
            j = support[position]
            slope[position] = g[j] + l1[j] * np.sign(x[j])
        while count:
            step = _solve(L, slope[:count])
            length, blocked = 1.0, -1
            for position in range(count):
                j = support[position]
                if l1[j] > 0 and step[position] * x[j] > 0 and x[j] / step[position] < length:
                    length, blocked = x[j] / step[position], position
            for position in range(count):
                j = support[position]
                moved = x[j] - length * step[position]
                x[j] = moved if l1[j] == 0 or moved * x[j] > 0 else 0.0
            if blocked < 0:
                break
            x[support[blocked]], factored[support[blocked]] = 0.0, False
            for position in range(count - 1):
                slope[position] = (1 - length) * slope[position + (position >= blocked)]
            count = _remove(L, support, count, blocked)
        for j in range(len(x)):
            if x[j] != before[j]:
                _add(g, x[j] - before[j], H[j])
    return count


@kernel
def _lower_block(H: np.ndarray, support: np.ndarray) -> np.ndarray:
    """The lower triangle of H on the support, with the same small addition to its pivots as `_append` makes."""
    block = np.empty((len(support), len(support)))
    for i in range(len(support)):
        for j in range(i + 1):
            block[i, j] = H[support[i], support[j]]
        block[i, i] *= 1 + 1e-12
    return block


@kernel
def _sweep(H: np.ndarray, g: np.ndarray, l1: np.ndarray, x: np.ndarray) -> tuple[float, int]:
    """Minimise over each weight in turn. Returns the progress above rounding level, and how many changed sign."""
    gain, changes = 0.0, 0
    for j in range(len(x)):
        if H[j, j] > 0:
            unshrunk = H[j, j] * x[j] - g[j]
            moved = np.sign(unshrunk) * max(abs(unshrunk) - l1[j], 0.0) / H[j, j]
            change = moved - x[j]
            if abs(change) > 1e-14 * (abs(x[j]) + l1[j] / H[j, j]):
                changes += np.sign(moved) != np.sign(x[j])
                x[j] = moved
                _add(g, change, H[j])
                gain += H[j, j] * change * change
    return gain, changes


@kernel
def _add(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for j in range(len(values)):
        out[j] += factor * values[j]


@kernel
def _forward(L: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        row, total = L[i], 0.0
        for j in range(i):
            total += row[j] * values[j]
        values[i] = (values[i] - total) / row[i]


@kernel
def _solve(L: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = values.copy()
    _forward(L, out)
    for i in range(len(out) - 1, -1, -1):
        out[i] /= L[i, i]
        _add(out, -out[i], L[i, :i])
    return out


@kernel
def _append(H: np.ndarray, L: np.ndarray, support: np.ndarray, count: int, j: int) -> int:
    row = L[count, :count]
    for position in range(count):
        row[position] = H[j, support[position]]
    _forward(L, row)
    # A column that depends on the others gets a tiny pivot. The next step then runs along the dependence, until one
    # of the weights involved reaches zero.
    pivot = H[j, j]
    for value in row:
        pivot -= value * value
    L[count, count] = np.sqrt(max(pivot, 0.0) + 1e-12 * H[j, j] + 1e-300)
    support[count] = j
    return count + 1


@kernel
def _remove(L: np.ndarray, support: np.ndarray, count: int, position: int) -> int:
    """Drop a row of L, and make the rest triangular again by rotating neighbouring columns."""
    cosine, sine = np.empty(count), np.empty(count)
    for i in range(position, count - 1):
        support[i] = support[i + 1]
        old, row = L[i + 1], L[i]
        for j in range(position):
            row[j] = old[j]
        rotated = old[position]
        for j in range(position, i):
            row[j] = cosine[j] * rotated + sine[j] * old[j + 1]
            rotated = cosine[j] * old[j + 1] - sine[j] * rotated
        row[i] = np.hypot(rotated, old[i + 1])
        cosine[i], sine[i] = rotated / row[i], old[i + 1] / row[i]
    return count - 1
