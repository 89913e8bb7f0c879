"""Newton's method for the losses with a kink, where the rows far outnumber the columns."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, like, namespace, to_numpy
from torchlin.objective.losses import Smoothed
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import basis_for
from torchlin.problem.problem import SMALL, Point, Problem
from torchlin.rows import Rows
from torchlin.rows.blocks import fill_rows, map_rows
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.design import DenseDesign, Design
from torchlin.solvers.nonsmooth.interior import Iterates
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.line_search import NO_PROGRESS
from torchlin.solvers.smooth.subsample import draw, misses_columns

NARROWING = 0.2
"""The width of each stage beside the last. Less means fewer stages, but more Newton steps in each."""
MOST_STAGES = 16
"""Five to ten stages are usual. After this many, the interior-point method is likely to finish sooner."""
PILOT_ROWS_PER_WEIGHT = 50
"""The size of the sample that replaces the widest stage. Its error should be within the next stage's width."""
NEAR_ROWS_PER_WEIGHT = 12
"""The fewest rows that a stage keeps. With fewer, a row that was left out crosses the kink more often."""
EXACT_ROWS_PER_WEIGHT = 20
"""The same for the exact stage, whose weights move further, and which starts afresh after a crossing."""
EXACT_WIDTH = 64
"""Beyond this many weights, the exact stage's Gram matrices cost more than the Newton steps that it saves."""
MOST_STEPS = 25


class SmoothedNewton(Solver):
    """The method of multipliers (Rockafellar 1976): Newton's method on the loss's Moreau envelope of width μ.

    The smoothed slope u = clip(u₀ + r/μ) is centred on the last step's slope u₀, so it converges to the dual optimum
    before μ reaches zero, and serves as the dual point. Rows far from the kink keep their slope, and enter a step only
    as one linear term (Portnoy and Koenker 1997), so late steps cost about three passes.
    Once few rows are near the kink, Newton's method needs many steps, and the interior-point method solves the exact
    loss on those rows instead. Under L1 it does not, since it would leave tiny weights in the place of zeros.

    On narrow rows, a few values per row are a large share of X. So they are computed in blocks, and few are kept.
    """

    checkpointed = ("width", "dual", "slack", "unsolved", "tried_exact")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        self.cold = start is None
        """Whether the weights are too rough to tell which rows lie near the kink."""
        start = self._pilot(problem) if start is None else start
        super().__init__(problem, start, **settings)
        self.dual: Array = namespace(problem.rows.target).zeros_like(problem.rows.target)
        size = (2 if self.cold else 1) * self.objective or 1.0
        self.width = problem.unit if start is None else NARROWING * min(size, problem.unit)
        self.residual: Array | None = None
        """That of the present weights, if the last stage has left it."""
        self.slack = self.objective
        """mean(loss − u·r): what the gap would be if u were exactly feasible."""
        self.unsolved, self.tried_exact = 0, False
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
        weights, residual, slope, solved = self._minimise(precision)

        loss = float(rows.mean_of(lambda r, y: self._exact_slope(r, y) * r, residual, rows.target).sum())
        self.point = Point(weights, loss + problem.penalty.value(weights), self.point.gradient, None)
        self.residual, self.cold = residual, False
        if not solved:  # the same stage again, from where it got to
            self.unsolved += 1
            self.stopped = "Newton's method no longer solves its stages" if self.unsolved >= 10 else ""
            return
        slack = rows.mean_of(lambda r, u, y: (self._exact_slope(r, y) - u) * r, residual, slope, rows.target)
        self.dual, self.slack = slope, float(slack.sum())
        if self.width <= 1e-13 * problem.unit:
            self.stopped = NO_PROGRESS
        self.width = max(NARROWING * min(self.width, 2 * loss), 0.01 * self.width)

    @staticmethod
    def _pilot(problem: Problem) -> np.ndarray | None:
        """The weights of the widest stage on a sample of the rows, if that represents all columns."""
        rows = problem.rows
        sample = draw(rows, PILOT_ROWS_PER_WEIGHT * rows.width, largest=len(rows) // 5)
        if sample is rows or not problem.penalty.separable or misses_columns(sample):
            return None
        inner = WorkingSets(_smoothed(_on(problem, sample), 0 * sample.target, problem.unit), problem.zeros())
        return inner.descend(0.01 * inner.objective, max_steps=10).weights

    def _minimise(self, precision: float) -> tuple[np.ndarray, Array, Array, bool]:
        """The weights, residuals and slopes at this stage's minimum, and whether the method got there."""
        problem, rows = self.problem, self.problem.rows
        near, exact = None, False
        start = None if self.cold and not self.weights.any() else self.weights
        if not self.cold and problem.penalty.separable:
            distance, side = self._distances()
            count = int(rows.comm.sum((distance <= 1).sum()))
            exact = not (self.tried_exact or problem.penalty.has_l1) and rows.width <= EXACT_WIDTH
            exact = exact and count <= NEAR_ROWS_PER_WEIGHT * rows.width
            near = self._nearest(distance, EXACT_ROWS_PER_WEIGHT * rows.width) if exact else None
            exact = near is not None
            near = near if exact else self._nearest(distance, max(count, NEAR_ROWS_PER_WEIGHT * rows.width))
            self.tried_exact |= exact
        while near is not None:
            index = np.flatnonzero(near)
            solution = self._interior_point(*self._reduced(side * ~near)) if exact else None
            if exact := solution is not None:
                (weights, multipliers), solved = solution, True
            else:
                weights, solved = self._newton(*self._reduced(side * ~near), self.dual[index], start, precision)
            residual = self._residual(weights)
            if exact:
                slope = fill_rows(self._exact_slope, residual, rows.target)
                slope[index] = multipliers
            else:
                slope = self._smoothed_slope(residual)
            crossed = ~(fill_rows(self._is_at_limit, slope, rows.target, side) | near)
            crossings, count = map(int, rows.comm.sums(crossed.sum(), len(index)))
            if not crossings:
                return weights, residual, slope, solved
            del residual, slope
            if solved and crossings <= count / 4:
                near, start = near | crossed, weights
            else:
                near, exact = self._nearest(distance, 3 * count), False
        weights, solved = self._newton(problem, 1.0, self.dual, start, precision)
        residual = self._residual(weights)
        return weights, residual, self._smoothed_slope(residual), solved

    def _reduced(self, held: np.ndarray) -> tuple[Problem, float]:
        """The problem in which a row keeps its highest or lowest slope where `held` is 1 or −1, and its J over ours."""
        problem, correlation = self.problem, self._correlate(held)
        kept = problem.rows.take(np.flatnonzero(held == 0))
        scale = problem.rows.total_weight / kept.total_weight
        return _on(problem, kept, alpha=scale * problem.alpha, linear_term=scale * correlation), scale

    def _newton(
        self, problem: Problem, scale: float, dual: Array, start: np.ndarray | None, precision: float
    ) -> tuple[np.ndarray, bool]:
        inner = WorkingSets(_smoothed(problem, dual, self.width), start).descend(scale * precision, MOST_STEPS)
        return inner.weights, bool(inner.stopped) or inner.predicted_decrease <= scale * precision

    def _interior_point(self, problem: Problem, scale: float) -> tuple[np.ndarray, Array] | None:
        """The weights and the multipliers, or None if too few rows were kept for there to be a minimum."""
        is_plain = not problem.rows.sharded and basis_for(problem, problem.rows.precision) is None
        design = (DenseDesign if is_plain else Design)(problem)
        iterates = Iterates(design, np.zeros(1, int), np.ones(1), self.weights)
        enough = self.problem.allowed_gap(self.objective) / 4
        for _ in range(MOST_STEPS):
            iterates.step()
            if iterates.complementarity[0] <= scale * enough:
                multipliers = design.per_row(iterates.multiplier[:, : iterates.count])
                return iterates.iterate, problem.loss.confine(multipliers, problem.rows.target)
        return None

    def _residual(self, weights: np.ndarray) -> Array:
        residual = self.problem.rows.scores(weights)
        residual -= self.problem.rows.target
        return residual

    def _smoothed_slope(self, residual: Array) -> Array:
        """u₀ + r/μ, clipped."""
        confine, target = self.problem.loss.confine, self.problem.rows.target
        return fill_rows(lambda r, u, y: confine(u + r / self.width, y), residual, self.dual, target)

    def _exact_slope(self, residual: Array, target: Array) -> Array:
        low, high = (like(limit, residual) for limit in self.problem.loss.domain(target))
        return (residual > 0) * high + (residual <= 0) * low  # `where` is slow on signs that cannot be foreseen

    def _is_at_limit(self, slope: Array, target: Array, side: np.ndarray) -> np.ndarray:
        at_low, at_high = (to_numpy(slope == limit)[:, 0] for limit in self.problem.loss.domain(target))
        return np.where(side > 0, at_high, at_low)

    def _distances(self) -> tuple[np.ndarray, np.ndarray]:
        """How many widths each row lies beyond the smoothed part of the loss, and on which side."""

        def beyond(residual: Array, dual: Array, target: Array) -> np.ndarray:
            free = dual + residual / self.width
            return to_numpy(free - self.problem.loss.confine(free, target))[:, 0].astype(np.float32)

        residual, self.residual = self._residual(self.weights) if self.residual is None else self.residual, None
        signed = fill_rows(beyond, residual, self.dual, self.problem.rows.target)
        return abs(signed), (signed > 0).astype(np.int8) - (signed < 0)

    def _correlate(self, held: np.ndarray) -> np.ndarray:
        """`Rows.correlate` of the held slopes, by their change since the last call. A pass skips unchanged rows."""
        rows, (before, correlation) = self.problem.rows, self.correlated

        def change(target: Array, new: np.ndarray, old: np.ndarray) -> Array:
            limits = zip((-1, 1), self.problem.loss.domain(target), strict=True)
            return sum(u * rows.array(((new == side).astype(np.int8) - (old == side))[:, None]) for side, u in limits)

        self.correlated = held, correlation + rows.correlate(fill_rows(change, rows.target, held, before))
        return self.correlated[1]

    def _nearest(self, distance: np.ndarray, count: int) -> np.ndarray | None:
        """Which rows are the `count` nearest to the kink, or None if they are too many to be worth a copy."""
        rows, comm = self.problem.rows, self.problem.rows.comm
        if count > len(rows) // 6:
            return None
        if count * rows.width > SMALL:  # the copy is most of a large fit's memory, so a few crossings are accepted
            count = min(count, len(rows) // 8)
        near = distance <= comm.ranked(distance, count)
        found, share = comm.sums(near.sum(), to_numpy(rows.share)[near].sum())
        return near if found <= len(rows) // 5 and share > 0 else None


def _on(problem: Problem, rows: Rows, **changes: Any) -> Problem:
    """The problem on other rows with the same columns."""
    other = problem.changed(rows=rows, **changes)
    other.inherit(problem)
    return other


def _smoothed(problem: Problem, dual: Array, width: float) -> Problem:
    """The problem with the loss's envelope, whose slope at a residual of zero is `dual`."""

    def extended(target: Array, dual: Array) -> Array:
        parts = namespace(dual).empty((len(dual), 3, problem.outputs), dtype=dual.dtype, device=dual.device)
        parts[:, 0] = target - width * dual
        parts[:, 1], parts[:, 2] = problem.loss.domain(target)
        return parts.reshape(len(dual), 3 * problem.outputs)

    rows = problem.rows
    return _on(problem, rows.replace(target=map_rows(extended, rows.target, dual)), loss=Smoothed(width))
