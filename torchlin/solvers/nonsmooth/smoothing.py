"""Newton's method for the losses with a kink, where the rows far outnumber the columns."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, like, namespace, to_numpy
from torchlin.objective.losses import Smoothed
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import Point, Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.line_search import NO_PROGRESS

NARROWING = 0.2
"""The width of each stage beside the last. Less means fewer stages, but more Newton steps in each."""
MOST_STAGES = 16
"""Five to ten stages are usual. After this many, the interior-point method is likely to finish sooner."""


class SmoothedNewton(Solver):
    """The method of multipliers (Rockafellar 1976): Newton's method on the loss's Moreau envelope of width μ.

    The smoothed slope u = clip(u₀ + r/μ) is centred on the last step's slope u₀, so it converges to the dual optimum
    before μ reaches zero, and serves as the dual point. Rows far from the kink keep their slope, and enter a step only
    as one linear term (Portnoy and Koenker 1997), so late steps cost about three passes.
    """

    checkpointed = ("width", "dual", "slack", "unsolved")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows = problem.rows
        zero = namespace(rows.target).zeros_like(rows.target)
        self.low, self.high = (zero + limit for limit in problem.loss.domain(rows.target))
        self.dual: Array = zero
        self.cold = start is None
        self.width = problem.unit if self.cold else NARROWING * min(self.objective or 1.0, problem.unit)
        self.residual = -rows.target if self.cold else rows.scores(self.weights) - rows.target
        self.slack = self.objective
        """mean(loss − u·r): what the gap would be if u were exactly feasible."""
        self.unsolved = 0
        self.correlated = zero, problem.zeros()

    @property
    def stalled(self) -> bool:
        return bool(self.stopped) or self.unsolved > 1 or self.iterations >= MOST_STAGES

    def certify(self) -> None:
        self.bound = max(self.bound, bound_from(self.problem, self.weights, self.dual, thorough=bool(self.stopped)))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        rows = self.problem.rows
        self.dual = rows.array(self.dual).clip(self.low, self.high)
        self.residual, self.cold = rows.scores(self.weights) - rows.target, False

    def _may_converge(self) -> bool:
        return self.slack <= self.problem.allowed_gap(self.objective) / 2

    def _step(self) -> None:
        problem, rows = self.problem, self.problem.rows
        allowed = problem.allowed_gap(self.objective)
        precision = 1e-3 * self.slack if self.slack > 100 * allowed else 1e-9 * allowed
        shift = self.width * self.dual
        weights, residual, solved = self._minimise_smoothed(shift, precision)

        value = problem.loss.value(residual + rows.target, rows.target)
        loss = float(rows.mean(value).sum())
        self.point = Point(weights, loss + problem.penalty.value(weights), self.point.gradient, None)
        self.residual, self.cold = residual, False
        if not solved:  # the same stage again, from where it got to
            self.unsolved += 1
            self.stopped = "Newton's method no longer solves its stages" if self.unsolved >= 10 else ""
            return
        self.dual = ((residual + shift) / self.width).clip(self.low, self.high)
        self.slack = float(rows.mean(value - self.dual * residual).sum())
        if self.width <= 1e-13 * problem.unit:
            self.stopped = NO_PROGRESS
        self.width = max(NARROWING * min(self.width, 2 * loss), 0.01 * self.width)

    def _minimise_smoothed(self, shift: Array, precision: float) -> tuple[np.ndarray, Array, bool]:
        """The weights and residuals at this stage's minimum, and whether Newton's method got there."""
        problem, rows, xp = self.problem, self.problem.rows, namespace(shift)
        target = xp.hstack([rows.target - shift, self.low, self.high])
        smoothed = problem.changed(rows=rows.replace(target=target), loss=Smoothed(self.width))
        smoothed.inherit(problem)
        slope = ((self.residual + shift) / self.width).clip(self.low, self.high)
        distance = to_numpy(abs(self.residual + shift - self.width * slope))[:, 0]
        start = None if self.cold else self.weights
        near = self._nearest(distance, self.width)
        while True:
            stage, scale = smoothed, 1.0
            if near is not None:
                kept = smoothed.rows.take(np.flatnonzero(near))
                scale = rows.total_weight / kept.total_weight
                linear_term = scale * self._correlate(slope * like(~near[:, None], slope))
                stage = smoothed.changed(rows=kept, alpha=scale * problem.alpha, linear_term=linear_term)
                stage.inherit(problem)
            inner = WorkingSets(stage, start).descend(scale * precision, max_steps=25)
            solved = bool(inner.stopped) or inner.predicted_decrease <= scale * precision
            residual = rows.scores(inner.weights) - rows.target
            if near is None:
                return inner.weights, residual, solved
            crossed = to_numpy(((residual + shift) / self.width).clip(self.low, self.high) != slope)[:, 0] & ~near
            crossings, count = map(int, rows.comm.sums(crossed.sum(), near.sum()))
            if not crossings:
                return inner.weights, residual, solved
            if solved and crossings <= count / 4:
                near, start = near | crossed, inner.weights
            else:
                near = self._nearest(distance, 0.0, 3 * count)

    def _correlate(self, slope: Array) -> np.ndarray:
        """`Rows.correlate`, by the change since the last call. That is zero for most rows, which a pass skips."""
        before, correlation = self.correlated
        self.correlated = slope, correlation + self.problem.rows.correlate(slope - before)
        return self.correlated[1]

    def _nearest(self, distance: np.ndarray, radius: float, count: int = 0) -> np.ndarray | None:
        """Which rows may reach the kink in this stage, or None if they are too many to be worth a copy."""
        rows, comm = self.problem.rows, self.problem.rows.comm
        count = max(count, 12 * rows.width, int(comm.sum((distance <= radius).sum())))
        if self.cold or count > len(rows) // 6 or not self.problem.penalty.separable:
            return None
        near = distance <= comm.ranked(distance, count)
        found, share = comm.sums(near.sum(), to_numpy(rows.share) @ near)
        return near if found <= len(rows) // 5 and share > 0 else None
