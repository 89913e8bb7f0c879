"""Newton's method for the losses with a kink, where the rows far outnumber the columns."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, namespace, to_numpy
from torchlin.objective.losses import Smoothed
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import Point, Problem
from torchlin.rows import Rows
from torchlin.solvers.base import Solver
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.line_search import NO_PROGRESS

NARROWING = 0.2
"""The width of each stage beside the last. Less means fewer stages, but more Newton steps in each."""
MOST_STAGES = 16
"""Five to ten stages are usual. After this many, the interior-point method is likely to finish sooner."""
FIRST = 1.0
NEAR_ROWS_PER_WEIGHT = 12
"""The fewest rows that a stage keeps. With fewer, a row that was left out crosses the kink more often."""


class SmoothedNewton(Solver):
    """The method of multipliers (Rockafellar 1976): Newton's method on the loss's Moreau envelope of width μ.

    The smoothed slope u = clip(u₀ + r/μ) is centred on the last step's slope u₀, so it converges to the dual optimum
    before μ reaches zero, and serves as the dual point. Rows far from the kink keep their slope, and enter a step only
    as one linear term (Portnoy and Koenker 1997), so late steps cost about three passes.

    On narrow rows, a few values per row are a large share of X. So they are computed in place, and few are kept.
    """

    checkpointed = ("width", "dual", "slack", "unsolved")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self.dual: Array = namespace(problem.rows.target).zeros_like(problem.rows.target)
        self.cold = start is None
        self.width = FIRST * problem.unit if self.cold else NARROWING * min(self.objective or 1.0, problem.unit)
        self.residual: Array | None = None
        """That of the present weights, if the last stage has left it."""
        self.slack = self.objective
        """mean(loss − u·r): what the gap would be if u were exactly feasible."""
        self.unsolved = 0
        self.correlated = np.zeros(len(self.dual), np.int8), problem.zeros()

    @property
    def stalled(self) -> bool:
        return bool(self.stopped) or self.unsolved > 1 or self.iterations >= MOST_STAGES

    def certify(self) -> None:
        self.residual = None
        self.bound = max(self.bound, bound_from(self.problem, self.weights, self.dual, thorough=bool(self.stopped)))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        rows = self.problem.rows
        self.dual = self.problem.loss.confine(rows.array(self.dual), rows.target)
        self.residual, self.cold = None, False

    def _may_converge(self) -> bool:
        return self.slack <= self.problem.allowed_gap(self.objective) / 2

    def _step(self) -> None:
        problem, rows = self.problem, self.problem.rows
        allowed = problem.allowed_gap(self.objective)
        precision = 1e-3 * self.slack if self.slack > 100 * allowed else 1e-9 * allowed
        weights, residual, slope, solved = self._minimise_smoothed(precision)

        exact = self._limits(rows.target, residual > 0)  # the slope of the loss itself
        loss = float(rows.mean(exact * residual).sum())
        self.point = Point(weights, loss + problem.penalty.value(weights), self.point.gradient, None)
        self.residual, self.cold = residual, False
        if not solved:  # the same stage again, from where it got to
            self.unsolved += 1
            self.stopped = "Newton's method no longer solves its stages" if self.unsolved >= 10 else ""
            return
        exact -= slope
        exact *= residual
        self.dual, self.slack = slope, float(rows.mean(exact).sum())
        if self.width <= 1e-13 * problem.unit:
            self.stopped = NO_PROGRESS
        self.width = max(NARROWING * min(self.width, 2 * loss), 0.01 * self.width)

    def _minimise_smoothed(self, precision: float) -> tuple[np.ndarray, Array, Array, bool]:
        """The weights, residuals and slopes at this stage's minimum, and whether Newton's method got there."""
        problem, rows = self.problem, self.problem.rows
        if self.cold or not problem.penalty.separable:
            near, start = None, None if self.cold else self.weights
        else:
            distance, side = self._distances()
            near, start = self._nearest(distance, 1.0), self.weights
        while True:
            weights, solved = self._descend(start, precision, None if near is None else side * ~near)
            residual = self._residual(weights)
            slope = problem.loss.confine(self._free_slope(residual), rows.target)
            if near is None:
                return weights, residual, slope, solved
            low, high = problem.loss.domain(rows.target)
            crossed = np.where(side > 0, to_numpy(slope != high)[:, 0], to_numpy(slope != low)[:, 0]) & ~near
            crossings, count = map(int, rows.comm.sums(crossed.sum(), near.sum()))
            if not crossings:
                return weights, residual, slope, solved
            del residual, slope, low, high
            if solved and crossings <= count / 4:
                near, start = near | crossed, weights
            else:
                near = self._nearest(distance, 0.0, 3 * count)

    def _descend(self, start: np.ndarray | None, precision: float, held: np.ndarray | None) -> tuple[np.ndarray, bool]:
        """Newton's method on the smoothed loss. A row where `held` is 1 or −1 keeps its highest or lowest slope."""
        problem, rows = self.problem, self.problem.rows
        kept, dual, linear_term, scale = rows, self.dual, None, 1.0
        if held is not None:
            linear_term, near = self._correlate(held), np.flatnonzero(held == 0)
            kept, dual = rows.take(near), dual[near]
            scale = rows.total_weight / kept.total_weight
            linear_term = scale * linear_term
        smoothed = {"rows": self._shifted(kept, dual), "loss": Smoothed(self.width)}
        stage = problem.changed(**smoothed, alpha=scale * problem.alpha, linear_term=linear_term)
        stage.inherit(problem)
        inner = WorkingSets(stage, start).descend(scale * precision, max_steps=25)
        return inner.weights, bool(inner.stopped) or inner.predicted_decrease <= scale * precision

    def _shifted(self, rows: Rows, dual: Array) -> Rows:
        """The rows with the target that `Smoothed` takes, moved so that the slope at a residual of zero is `dual`."""
        target = namespace(dual).empty((len(dual), 3), dtype=dual.dtype, device=dual.device)
        target[:, :1] = rows.target - self.width * dual
        target[:, 1:2], target[:, 2:] = self.problem.loss.domain(rows.target)
        return rows.replace(target=target)

    def _residual(self, weights: np.ndarray) -> Array:
        residual = self.problem.rows.scores(weights)
        residual -= self.problem.rows.target
        return residual

    def _free_slope(self, residual: Array) -> Array:
        """u₀ + r/μ, before it is clipped."""
        slope = residual / self.width
        slope += self.dual
        return slope

    def _limits(self, target: Array, is_high: Array) -> Array:
        """The loss's highest slope where `is_high`, and its lowest elsewhere."""
        low, high = (self.problem.rows.array(limit) for limit in self.problem.loss.domain(target))
        return namespace(target).where(is_high, high, low)

    def _distances(self) -> tuple[np.ndarray, np.ndarray]:
        """How many widths each row lies beyond the smoothed part of the loss, and on which side."""
        free = self._free_slope(self._residual(self.weights) if self.residual is None else self.residual)
        self.residual = None
        free -= self.problem.loss.confine(free, self.problem.rows.target)
        beyond = to_numpy(free)[:, 0]
        return abs(beyond).astype(np.float32), (beyond > 0).astype(np.int8) - (beyond < 0)

    def _correlate(self, held: np.ndarray) -> np.ndarray:
        """`Rows.correlate` of the held slopes, by their change since the last call. A pass skips unchanged rows."""
        rows, (before, correlation) = self.problem.rows, self.correlated
        change = 0.0
        for side, limit in zip((-1, 1), self.problem.loss.domain(rows.target), strict=True):
            change += limit * rows.array(((held == side).astype(np.int8) - (before == side))[:, None])
        self.correlated = held, correlation + rows.correlate(change)
        return self.correlated[1]

    def _nearest(self, distance: np.ndarray, radius: float, count: int = 0) -> np.ndarray | None:
        """Which rows may reach the kink in this stage, or None if they are too many to be worth a copy."""
        rows, comm = self.problem.rows, self.problem.rows.comm
        count = max(count, NEAR_ROWS_PER_WEIGHT * rows.width, int(comm.sum((distance <= radius).sum())))
        if count > len(rows) // 6:
            return None
        near = distance <= comm.ranked(distance, count)
        found, share = comm.sums(near.sum(), to_numpy(rows.share)[near].sum())
        return near if found <= len(rows) // 5 and share > 0 else None
