"""Accelerated ascent on the dual (Beck and Teboulle 2009), with adaptive restarts (O'Donoghue and Candès 2015)."""

from typing import Any

import numpy as np
import scipy

from torchlin.objective.arrays import divide_or_zero, to_numpy
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import FEW_ROWS
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.newton import LARGEST_MATRIX

UPDATES_PER_STEP = 30


def suits_dual(problem: Problem) -> bool:
    """Whether `DualAscent` applies, and there are so many rows, and yet more columns, that a matrix is slow."""
    has_limits = problem.loss.quadratic_conjugate and not problem.loss.quadratic
    fewest = FEW_ROWS if problem.loss.smooth else LARGEST_MATRIX
    return has_limits and fewest < len(problem.rows) < problem.rows.width and bool(problem.penalty.curvature.any())


class DualAscent(Solver):
    """Maximises D(u) = −mean loss*(u) − R*(−mean u·z) over the multipliers u, by accelerated projected gradients.

    It needs an L2 term, and a conjugate of the form u·y + μ·u²/2 between two limits. Wide rows can all be fitted, so
    Newton's method keeps guessing which of them lie on the margin. But they are nearly orthogonal, so D is well
    conditioned. An update costs two passes. Only `auto` picks it: for thousands of rows and more columns, as in text.
    """

    name = "dual"
    takes = ("kink", "l1")
    joint = False
    max_iter = 1000
    checkpointed = ("dual", "ahead", "momentum", "lipschitz", "intercept")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows, self.comm = problem.rows, problem.rows.comm
        self.share, self.target = to_numpy(rows.share), to_numpy(rows.target)[:, 0]
        self.low, self.high = (np.ravel(limit) for limit in problem.loss.domain(self.target[:, None]))
        self.mu = 1 / problem.loss.max_curvature if problem.loss.max_curvature else 0.0
        self.inverse = divide_or_zero(1, problem.elastic_net.l2)
        # D's curvature in each multiplier is the row's squared length, which the scores of random signs estimate.
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (24, rows.width)) * np.sqrt(self.inverse)
        self.metric = self.share * (to_numpy(rows.scores(probes)) ** 2).mean(axis=1) + self.mu
        self.metric += 0.01 * self.comm.sum(self.metric.sum()) / len(rows) or 1.0
        self.dual = self.ahead = np.zeros(len(self.share))
        self.momentum, self.lipschitz, self.intercept = 1.0, 1.0, 0.0

    def certify(self) -> None:
        dual = self.problem.rows.array(self.dual[:, None])
        self.bound = max(self.bound, bound_from(self.problem, self.weights, dual))

    def _step(self) -> None:
        rows, comm = self.problem.rows, self.comm
        g, g_ahead = self._correlate(self.dual), self._correlate(self.ahead)
        self.lipschitz /= 2
        for _ in range(UPDATES_PER_STEP):
            slope = to_numpy(rows.scores(self._weights(g_ahead)))[:, 0] - self.target - self.mu * self.ahead
            for _ in range(60):
                dual = self._project(slope)
                moved, g_new = dual - self.ahead, self._correlate(dual)
                plain, scaled = comm.sums(self.share @ moved**2, (self.share * self.metric) @ moved**2)
                curvature = np.vdot(self.inverse, (g_new - g_ahead) ** 2) + self.mu * plain
                if curvature <= self.lipschitz * scaled or comm.most(abs(moved)) <= 1e-14 * comm.most(abs(dual)):
                    break
                self.lipschitz *= 1.5
            if comm.sum((self.share * self.metric * moved) @ (dual - self.dual)) < 0:  # the momentum points downhill
                self.momentum = 1.0
            previous, self.momentum = self.momentum, 0.5 + np.sqrt(0.25 + self.momentum**2)
            inertia = (previous - 1) / self.momentum
            self.ahead, g_ahead = dual + inertia * (dual - self.dual), g_new + inertia * (g_new - g)
            self.dual, g = dual, g_new
        weights = self._weights(g)
        weights[0, -1] += self.intercept
        self.point = min(self.point, self.problem.evaluate(weights), key=lambda point: point.objective)

    def _project(self, slope: np.ndarray) -> np.ndarray:
        """A step from `ahead` that stays within the limits. The intercept is the shift of `slope` that balances it."""

        def stepped(intercept: float) -> np.ndarray:
            return (self.ahead + (slope + intercept) / (self.lipschitz * self.metric)).clip(self.low, self.high)

        if self.problem.rows.coordinates.intercept:
            limit = self.comm.most(abs(slope + self.lipschitz * self.metric * self.ahead)) * 2 + 1e-300
            self.intercept = scipy.optimize.brentq(
                lambda b: self.comm.sum(self.share @ stepped(b)), -limit, limit, xtol=1e-16 * limit, disp=False
            )
        return stepped(self.intercept)

    def _weights(self, g: np.ndarray) -> np.ndarray:
        """The weights that belong to multipliers whose correlation with the columns is g."""
        return -np.sign(g) * (abs(g) - self.problem.elastic_net.l1).clip(0) * self.inverse

    def _correlate(self, dual: np.ndarray) -> np.ndarray:
        return self.problem.rows.correlate(self.problem.rows.array(dual[:, None]))
