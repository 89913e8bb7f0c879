"""Gradient ascent on the certificate's own bound, for margins and kinks on more columns than rows."""

from typing import Any

import numpy as np
import scipy

from torchlin.objective.arrays import to_numpy
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import FEW_ROWS
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.newton import LARGEST_MATRIX

UPDATES_PER_STEP = 30


def suits_dual(problem: Problem) -> bool:
    """Whether J has the form below, and so many rows, and yet more columns, that a matrix of either is slow."""
    has_limits = problem.loss.quadratic_conjugate and not problem.loss.quadratic
    fewest = FEW_ROWS if problem.loss.smooth else LARGEST_MATRIX
    return has_limits and fewest < len(problem.rows) < problem.rows.width and bool(problem.penalty.curvature.any())


class DualAscent(Solver):
    """Maximises D(u) = −mean loss*(u) − R*(−mean u·z) over the multipliers u, by accelerated projected gradients.

    It needs an L2 term, and a conjugate of the form u·y + μ·u²/2 between two limits. Wide rows can all be fitted, so
    Newton's method keeps guessing which of them lie on the margin. But they are nearly orthogonal, which makes D round.
    An update costs two passes and no matrix. Only `auto` picks it: for thousands of rows and more columns, as in text.
    """

    name = "dual"
    takes = ("kink", "l1")
    joint = False
    max_iter = 1000
    carried = ("dual", "ahead", "momentum", "stiffness", "intercept")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows, l2 = problem.rows, problem.elastic_net.l2
        self.comm = rows.comm
        self.share, self.target = to_numpy(rows.share), to_numpy(rows.target)[:, 0]
        self.low, self.high = (np.ravel(limit) for limit in problem.loss.domain(self.target[:, None]))
        self.bend = 1 / problem.loss.max_curvature if problem.loss.max_curvature else 0.0
        self.inverse = np.divide(1, l2, out=np.zeros_like(l2), where=l2 > 0)
        # D's curvature in each multiplier is the row's squared length, which the scores of random signs estimate.
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (24, rows.width)) * np.sqrt(self.inverse)
        self.metric = self.share * (to_numpy(rows.scores(probes)) ** 2).mean(axis=1) + self.bend
        self.metric += 0.01 * self.comm.sum(self.metric.sum()) / len(rows) or 1.0
        self.dual = self.ahead = np.zeros(len(self.share))
        self.momentum, self.stiffness, self.intercept = 1.0, 1.0, 0.0

    def certify(self) -> None:
        dual = self.problem.rows.matrix.array(self.dual[:, None])
        self.bound = max(self.bound, bound_from(self.problem, self.weights, dual))

    def _step(self) -> None:
        rows, comm = self.problem.rows, self.comm
        pull, pull_ahead = self._correlate(self.dual), self._correlate(self.ahead)
        self.stiffness /= 2
        for _ in range(UPDATES_PER_STEP):
            slope = to_numpy(rows.scores(self._weights(pull_ahead)))[:, 0] - self.target - self.bend * self.ahead
            for _ in range(60):
                dual = self._project(slope)
                moved, new_pull = dual - self.ahead, self._correlate(dual)
                plain, scaled = comm.sums(self.share @ moved**2, (self.share * self.metric) @ moved**2)
                bent = np.vdot(self.inverse, (new_pull - pull_ahead) ** 2) + self.bend * plain
                if bent <= self.stiffness * scaled or comm.most(abs(moved)) <= 1e-14 * comm.most(abs(dual)):
                    break
                self.stiffness *= 1.5
            if comm.sum((self.share * self.metric * moved) @ (dual - self.dual)) < 0:  # the momentum points downhill
                self.momentum = 1.0
            previous, self.momentum = self.momentum, 0.5 + np.sqrt(0.25 + self.momentum**2)
            carry = (previous - 1) / self.momentum
            self.ahead, pull_ahead = dual + carry * (dual - self.dual), new_pull + carry * (new_pull - pull)
            self.dual, pull = dual, new_pull
        weights = self._weights(pull)
        weights[0, -1] += self.intercept
        self.point = min(self.point, self.problem.evaluate(weights), key=lambda point: point.objective)

    def _project(self, slope: np.ndarray) -> np.ndarray:
        """A step from `ahead` that stays within the limits. The intercept is the shift of `slope` that balances it."""

        def stepped(intercept: float) -> np.ndarray:
            return (self.ahead + (slope + intercept) / (self.stiffness * self.metric)).clip(self.low, self.high)

        if self.problem.rows.coordinates.intercept:
            reach = self.comm.most(abs(slope + self.stiffness * self.metric * self.ahead)) * 2 + 1e-300
            self.intercept = scipy.optimize.brentq(
                lambda b: self.comm.sum(self.share @ stepped(b)), -reach, reach, xtol=1e-16 * reach, disp=False
            )
        return stepped(self.intercept)

    def _weights(self, pull: np.ndarray) -> np.ndarray:
        return -np.sign(pull) * (abs(pull) - self.problem.elastic_net.l1).clip(0) * self.inverse

    def _correlate(self, dual: np.ndarray) -> np.ndarray:
        return self.problem.rows.correlate(self.problem.rows.matrix.array(dual[:, None]))
