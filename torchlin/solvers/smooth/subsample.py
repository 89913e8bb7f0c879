"""A sample of the rows, from which Newton's method takes its Hessian and a cheaper certificate."""

import numpy as np

from torchlin.objective.arrays import like
from torchlin.problem.certificate import DualPoint, lower_bound
from torchlin.problem.duality import correlation_rounding
from torchlin.problem.problem import Point, Problem
from torchlin.rows import Rows


def draw(rows: Rows, count: int, largest: int) -> Rows:
    """A copy of `count` rows. Or `rows` itself, if that is more than `largest` or too few for their columns."""
    return rows.sample(count) if 20 * rows.width <= count <= largest else rows


def misses_columns(sample: Rows) -> bool:
    """Whether a rare level or a heavy tail gives a column another size than in all rows, where it is 1."""
    size = sample.gram_diagonal()[np.flatnonzero(sample.coordinates.gain)]
    return bool(((size < 0.5) | (size > 2)).any())


class Minorant:
    """J, with the loss of the rows outside a sample replaced by its tangent at a point.

    The loss is convex, so this lies below J everywhere, and a lower bound on it is one on J. Its minimum can be found
    on the sample alone. That is below J at the point by about (J − J*)/`part`, where the slopes at the point themselves
    would leave a gap hundreds of times J − J*. So the proof comes several passes earlier, and takes none of its own.
    """

    def __init__(self, problem: Problem, point: Point, sample: Rows) -> None:
        self.part = sample.total_weight / problem.rows.total_weight
        plain = problem.changed(rows=sample, alpha=problem.alpha / self.part)
        plain.inherit(problem)
        own = plain.evaluate(point.weights)
        self.linear_term = point.gradient / self.part - own.gradient
        self.offset = point.objective / self.part - own.objective - float(np.vdot(self.linear_term, point.weights))
        self.problem = plain.changed(linear_term=self.linear_term)
        """Its J, plus `offset`, is the minorant divided by `part`."""

    def bound(self, weights: np.ndarray) -> float:
        """A lower bound on J, from the sample's slopes at `weights`, which should be near the minorant's minimum."""
        rows, loss = self.problem.rows, self.problem.loss
        _, dual, curvature = loss.derivatives(rows.scores(weights), rows.target)
        if rows.coordinates.intercept:  # Newton's step in the intercepts balances the slopes exactly
            hessian = [rows.mean(loss.curvature_times(curvature, like(unit, dual))) for unit in np.eye(len(weights))]
            step = np.linalg.lstsq(np.array(hessian), rows.mean(dual) + self.linear_term[:, -1], rcond=1e-12)[0]
            dual = loss.confine(dual - loss.curvature_times(curvature, like(step, dual)), rows.target)
        rounding = correlation_rounding(self.problem, rows.mean(dual * dual)) / self.part
        offset = self.offset - float(np.vdot(rounding, abs(weights)))

        def conjugate(shrink: float) -> float:
            return float(rows.mean(loss.conjugate(shrink * dual, rows.target)).sum()) - shrink * offset

        point = DualPoint(rows.correlate(dual) + self.linear_term, rounding, conjugate)
        return self.part * lower_bound(point, self.problem.penalty, weights)
