"""The group lasso on a matrix, within a box: block coordinate descent finds the support, and Newton's method finishes.

Descent alone needs thousands of sweeps on correlated columns. But away from zero and from the bounds the norms are
smooth, so once the sweeps have cost as much as a factorisation, Newton's steps on those weights take turns with them.
"""

from typing import Any

import numpy as np

from torchlin.objective.compiled import kernel
from torchlin.objective.penalties.structured import Blocks, block_prox, stays_zero
from torchlin.problem.cholesky import cholesky, cholesky_solve

MOST_ROUNDS, MOST_BLOCKED = 100, 30
"""Rounds of sweeps, and Newton's steps in a row that end at zero or at a bound."""
WEIGHTS_PER_SWEEP = 40
"""A factorisation costs about as much as one sweep for every so many weights."""
EXACT = 1e-20
"""The progress of a last sweep, as a share of that of all."""
NOISE = 1e-14
"""A change of this relative size is rounding."""


class BlockLasso:
    """Minimises q(x) + Σ l1·‖factors·x_block‖ in the box, for quadratics q that share the Hessian H.

    The pull on a weight may be left out of balance by the share `slack` of its l1, which costs a gap that share of R.
    """

    def __init__(self, H: np.ndarray, x: np.ndarray, blocks: Blocks, slack: float = 0.0) -> None:
        self.slack = max(slack, NOISE)
        self.blocks, self.x, order = blocks, x.copy(), blocks.order
        self.H = np.ascontiguousarray(H if (np.diff(order) == 1).all() else H[np.ix_(order, order)])
        self.metric = _majorant(self.H, blocks.starts)
        self.counts = np.diff(blocks.starts)
        self._factor: tuple[np.ndarray, np.ndarray] | None = None

    def penalty(self, l1: np.ndarray, l2: Any) -> float:
        """Σ l1·‖factors·x_block‖ + l2/2·x² at `x`."""
        x, order, starts = self.x, self.blocks.order, self.blocks.starts
        return float(l1[order][starts[:-1]] @ self._norms(x[order]) + (l2 * x) @ x / 2)

    def step(self, gradient: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> tuple[np.ndarray, float, float]:
        """As `FactoredLasso.step`."""
        before, norms, slope = self.x, self.penalty(l1, 0.0), gradient + l2 * self.x
        after = self.minimise(slope, l1) - l2 * self.x
        moved = self.x - before
        return after, norms - self.penalty(l1, 0.0) - float(slope @ moved), float((gradient + after) @ moved) / 2

    def minimise(self, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """Move `x` to the minimum, given the gradient of q at `x`. Returns the gradient of q at the minimum."""
        order, total, decrease = self.blocks.order, 0.0, np.inf
        x, g, l1 = self.x[order], gradient[order], l1[order]
        sweeps = 2 if self._factor is not None else 3 + np.count_nonzero(x) // WEIGHTS_PER_SWEEP
        for _ in range(MOST_ROUNDS):
            total, is_done = _sweeps(self.H, self.metric, g, l1, x, *self.blocks[1:], sweeps, total, self.slack)
            if is_done:
                break
            for _ in range(MOST_BLOCKED):
                before, (decrease, is_blocked) = decrease, self._newton(x, g, l1)
                total += decrease
                if is_blocked or decrease > before / 30:  # the kept factor no longer serves
                    self._factor = None
                if not is_blocked:
                    break
            sweeps = 1 if decrease else 2 * sweeps
            if sweeps > 1000:
                break
        self.x, gradient = np.empty_like(x), np.empty_like(g)
        self.x[order], gradient[order] = x, g
        return gradient

    def _norms(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat((self.blocks.factors * x) ** 2, self.blocks.starts[:-1]))

    def _newton(self, x: np.ndarray, g: np.ndarray, l1: np.ndarray) -> tuple[float, bool]:
        """Step on the weights that are free to move. Returns the decrease, and whether one has met a bound or zero."""
        blocks = self.blocks
        norms = np.repeat(self._norms(x), self.counts)
        moving = np.flatnonzero(((norms > 0) | (l1 == 0)) & (x > blocks.lower) & (x < blocks.upper))
        if not len(moving):
            return 0.0, False
        stiffness = (l1 * blocks.factors**2 / np.where(norms > 0, norms, 1.0))[moving]
        slope = g[moving] + stiffness * x[moving]
        if self._factor is None or not np.array_equal(self._factor[0], moving):
            self._factor = moving, cholesky(_hessian(self.H, x, l1, norms, moving, blocks.starts, blocks.factors))
        step = np.zeros(len(x))
        step[moving] = -cholesky_solve(self._factor[1], slope)
        return _search(self.H, g, l1, x, step, *blocks[1:])


@kernel
def _majorant(H: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A diagonal that lies above H within each block, by Gershgorin's theorem on the correlations."""
    metric = np.ones(len(H))
    for k in range(len(starts) - 1):
        for i in range(starts[k], starts[k + 1]):
            total = 0.0
            for j in range(starts[k], starts[k + 1]):
                if H[j, j] > 0 and H[i, i] > 0:
                    total += abs(H[i, j]) * np.sqrt(H[i, i] / H[j, j])
            metric[i] = total if total > 0 else 1.0
    return metric


@kernel
def _sweeps(
    H: np.ndarray, metric: np.ndarray, g: np.ndarray, l1: np.ndarray, x: np.ndarray, starts: np.ndarray,
    factors: np.ndarray, lower: np.ndarray, upper: np.ndarray, most: int, total: float, slack: float,
) -> tuple[float, bool]:  # fmt: skip
    """Take a proximal step in each block in turn. Returns the progress of all sweeps, and whether it has ended."""
    z = np.empty(len(x))
    for _ in range(most):
        gain = 0.0
        for k in range(len(starts) - 1):
            start, stop, strength = starts[k], starts[k + 1], l1[starts[k]]
            for i in range(start, stop):
                pull = -g[i]
                for j in range(start, stop):
                    pull += H[i, j] * x[j]
                z[i] = pull
            is_zero = stays_zero(z, strength, start, stop, factors, lower, upper)
            for i in range(start, stop):
                z[i] = 0.0 if is_zero else x[i] - g[i] / metric[i]
            if not is_zero:
                block_prox(z, metric, strength, start, stop, factors, lower, upper)
            for i in range(start, stop):
                change = z[i] - x[i]
                if change != 0:
                    # The last weight ends the sweep in balance, so it needs only to disturb the others little.
                    limit = strength if i < len(x) - 1 else l1.max()
                    if abs(change) > NOISE * abs(x[i]) + slack * limit * factors[i] / metric[i]:
                        gain += metric[i] * change * change
                    _move(H, g, x, i, z[i])
        total += gain
        if gain <= EXACT * total:
            return total, True
    return total, False


@kernel
def _move(H: np.ndarray, g: np.ndarray, x: np.ndarray, i: int, value: float) -> None:
    change, row = value - x[i], H[i]
    x[i] = value
    for j in range(len(g)):
        g[j] += change * row[j]


@kernel
def _hessian(
    H: np.ndarray, x: np.ndarray, l1: np.ndarray, norms: np.ndarray, moving: np.ndarray, starts: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """H on the moving weights, plus the curvature of each norm: none along the block itself, and l1/norm across it."""
    matrix, block = np.empty((len(moving), len(moving))), 0
    for a, i in enumerate(moving):
        while starts[block + 1] <= i:
            block += 1
        start, stop = starts[block], starts[block + 1]
        for b, j in enumerate(moving):
            matrix[a, b] = H[i, j]
        for b in range(max(a - (i - start), 0), min(a + stop - i, len(moving)) if l1[i] and stop > start + 1 else 0):
            j = moving[b]
            if start <= j < stop:
                along = factors[i] * x[i] * factors[j] * x[j] / norms[i] ** 2
                matrix[a, b] += l1[i] * factors[i] * factors[j] * ((i == j) - along) / norms[i]
    return matrix


@kernel
def _search(
    H: np.ndarray, g: np.ndarray, l1: np.ndarray, x: np.ndarray, step: np.ndarray, starts: np.ndarray,
    factors: np.ndarray, lower: np.ndarray, upper: np.ndarray,
) -> tuple[float, bool]:  # fmt: skip
    """Backtrack along the step, on which a weight stops at a bound, and a block that would turn round stops at zero.

    A stop bends the path, which may then climb. Up to the first stop it does not, so that length is tried too.
    """
    turns, first = np.full(len(x), np.inf), np.inf
    for k in range(len(starts) - 1):
        square, inner, has_zero = 0.0, 0.0, l1[starts[k]] > 0
        for i in range(starts[k], starts[k + 1]):
            square, inner = square + (factors[i] * x[i]) ** 2, inner + factors[i] ** 2 * x[i] * step[i]
            has_zero = has_zero and lower[i] <= 0 <= upper[i]
        for i in range(starts[k], starts[k + 1]):
            turns[i] = -square / inner if has_zero and inner < 0 else np.inf
            if step[i] != 0:
                first = min(first, turns[i], ((upper[i] if step[i] > 0 else lower[i]) - x[i]) / step[i])
    length, first = 1.0, first * (1 + 1e-12)
    for _ in range(20):
        trial, slope, decrease = x.copy(), g.copy(), 0.0
        for i in range(len(x)):
            moved = 0.0 if length >= turns[i] else min(max(x[i] + length * step[i], lower[i]), upper[i])
            if moved != x[i]:
                _move(H, slope, trial, i, moved)
        for k in range(len(starts) - 1):
            before, after, difference = 0.0, 0.0, 0.0
            for i in range(starts[k], starts[k + 1]):
                decrease -= (g[i] + slope[i]) / 2 * (trial[i] - x[i])
                before, after = before + (factors[i] * x[i]) ** 2, after + (factors[i] * trial[i]) ** 2
                difference += factors[i] ** 2 * (x[i] - trial[i]) * (x[i] + trial[i])
            if difference != 0:  # this avoids subtracting two nearly equal norms
                decrease += l1[starts[k]] * difference / (np.sqrt(before) + np.sqrt(after))
        if decrease > 0:
            for i in range(len(x)):
                x[i], g[i] = trial[i], slope[i]
            return decrease, length >= first
        length = max(length / 4, first) if length > max(first, 0.1) else min(length / 4, first)
    return 0.0, False
