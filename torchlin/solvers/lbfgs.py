"""L-BFGS, started from the covariance of the features instead of the identity."""

from collections import deque
from typing import Any

import numpy as np

from torchlin.objective.losses import Loss
from torchlin.solvers.base import Solver
from torchlin.solvers.duality import estimated_gap
from torchlin.solvers.hessian import MatrixHessian, basis_for
from torchlin.solvers.line_search import NO_PROGRESS, line_search, promise
from torchlin.solvers.problem import Problem
from torchlin.solvers.separation import SEPARABLE, separates

MEMORY = 20
UPDATES_PER_STEP = 10
LARGEST_COVARIANCE = 2100


class Lbfgs(Solver):
    """W ← W − t·H⁻¹g, where H is c·ZᵀZ/n + L2, corrected by the latest changes of the gradient.

    The covariance removes the correlation of the columns, so only the spread of the loss's curvature is left to learn;
    c is its mean along the latest update. A step is up to ten updates of one pass each, and needs no matrix larger
    than the covariance. `auto` picks this for many classes without an L1 term.
    """

    name = "lbfgs"
    max_iter = 500

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows = problem.rows
        self.history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MEMORY)
        self.promised = np.inf
        if rows.width <= LARGEST_COVARIANCE:
            self.covariance, self.basis = rows.gram(), basis_for(problem, rows.matrix.precision)
        else:
            self.covariance, self.basis = rows.gram_diagonal(), None
        self._use_curvature(problem.loss.max_curvature or 1.0)

    @classmethod
    def refusal(cls, loss: Loss, has_l1: bool) -> str | None:
        return "a loss with a kink" if not loss.smooth else "an L1 penalty" if has_l1 else None

    def _step(self) -> None:
        for _ in range(UPDATES_PER_STEP):
            self._update()
            if self.stopped or self._promising():
                break
        if separates(self.problem, self.point):
            self.stopped = SEPARABLE

    def _update(self) -> None:
        problem, point, l2 = self.problem, self.point, self.problem.penalty.l2
        step = -self._divide(point.gradient + l2 * point.weights)
        self.promised = promise(problem, point, step)
        self.point, length = line_search(problem, point, step)
        if length == 0:
            self.stopped = "" if self.history else NO_PROGRESS
            self.history.clear()
            return
        moved, turned = self.weights - point.weights, self.point.gradient - point.gradient
        spread = float(
            np.vdot(moved @ self.covariance if self.covariance.ndim == 2 else moved * self.covariance, moved)
        )
        bend = float(np.vdot(moved, turned))
        # On a straight stretch of the loss the curvature is zero; the steps then grow until they leave it.
        curvature = max(bend / spread, self.curvature / 10) if spread > 0 else self.curvature
        if bend > 1e-10 * self.curvature * spread:
            turned += l2 * moved
            self.history.append((moved, turned, 1 / float(np.vdot(moved, turned))))
        else:
            self.history.clear()
        if not 0.8 < curvature / self.curvature < 1.25:
            self._use_curvature(curvature)

    def _use_curvature(self, curvature: float) -> None:
        self.curvature = curvature
        if self.covariance.ndim == 2:
            covariance = self.covariance if self.basis is None else np.eye(len(self.basis))
            self._precondition = MatrixHessian(self.problem, curvature * covariance, self.basis).solve
        else:
            diagonal = curvature * self.covariance + self.problem.penalty.l2
            inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
            self._precondition = lambda gradient, damping=0.0, accuracy=0.0: inverse * gradient

    def _divide(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, by the two-loop recursion."""
        shares = []
        for moved, turned, inverse in reversed(self.history):
            shares.append(inverse * np.vdot(moved, gradient))
            gradient = gradient - shares[-1] * turned
        result = self._precondition(gradient)
        for moved, turned, inverse in self.history:
            result += (shares.pop() - inverse * np.vdot(turned, result)) * moved
        return result

    def _promising(self) -> bool:
        allowed = self.problem.allowed_gap(self.objective)
        if self.promised <= 1e-6 * allowed:
            return True
        if self.problem.is_small:  # the gap bounds J, not the weights, and here their digits are cheap
            return False
        if self.problem.penalty.is_zero:
            return self.promised <= allowed / 100
        return estimated_gap(self.problem, self.point) <= allowed / 2.5
