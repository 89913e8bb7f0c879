"""L-BFGS, started from the covariance of the features instead of the identity."""

from collections import deque
from typing import Any

import numpy as np

from torchlin.objective.losses import Loss
from torchlin.problem.problem import Problem
from torchlin.problem.separation import SEPARABLE, separates
from torchlin.solvers.base import Solver
from torchlin.solvers.linalg.covariance import CovarianceModel
from torchlin.solvers.smooth.line_search import NO_PROGRESS, line_search

MEMORY = 20
UPDATES_PER_STEP = 10


class Lbfgs(Solver):
    """W ← W − t·H⁻¹g, where H is a `CovarianceModel`, corrected by the latest changes of the gradient.

    The covariance removes the correlation of the columns, so only the spread of the loss's curvature is left to learn.
    A step is up to ten updates of one pass each, and needs no matrix larger than the covariance. `auto` picks this for
    many classes without an L1 term.
    """

    name = "lbfgs"
    max_iter = 500
    carried = ("updates", "scale", "predicted_decrease")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        if start is not None and problem.loss.coupled:  # see `CovarianceModel.divide`
            start = start - start.mean(axis=0)
        super().__init__(problem, start, **settings)
        self.history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MEMORY)
        self.predicted_decrease = np.inf
        self.model = CovarianceModel(problem)
        self.updates = 0 if start is None else 3
        self.scale = 1.0
        """By how much the model's steps fell short along the latest update."""

    @classmethod
    def is_joint(cls, loss: Loss) -> bool:
        return loss.has_classes  # quantities may have unlike scales, and each should meet `tol`

    def state_dict(self) -> dict[str, Any]:
        learnt = {"history": list(self.history), "curvature": self.model.curvature, "centre": self.model.centre.copy()}
        return super().state_dict() | learnt

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.history = deque(map(tuple, state["history"]), maxlen=MEMORY)
        self.model.curvature, self.model.centre = state["curvature"], state["centre"]

    def _step(self) -> None:
        for _ in range(UPDATES_PER_STEP):
            self._update()
            if self.stopped or self._may_converge():
                break
        if separates(self.problem, self.point):
            self.stopped = SEPARABLE

    def _update(self) -> None:
        problem, point, l2 = self.problem, self.point, self.problem.penalty.curvature
        # The curvature changes most in the first updates, so it is measured at updates 1, 3, 9, 27 and so on.
        if self.updates and 3**20 % self.updates == 0 and not problem.loss.quadratic:
            self.model.refresh(point.weights)
            self.history.clear()
            self.scale = 1.0
        self.updates += 1
        step = -self._divide(point.gradient + l2 * point.weights)
        self.predicted_decrease = problem.predicted_decrease(point, step)
        self.point, length = line_search(problem, point, step)
        if length == 0:
            self.stopped = "" if self.history else NO_PROGRESS
            self.history.clear()
            return
        moved = self.weights - point.weights
        turned = self.point.gradient - point.gradient + l2 * moved
        bend = float(np.vdot(moved, turned))
        if bend > 1e-6 * length * self.predicted_decrease:
            self.history.append((moved, turned, 1 / bend))
            self.scale = bend / float(np.vdot(turned, self.model.divide(turned)))
        else:
            self.history.clear()
            self.scale *= 10

    def _divide(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, by the two-loop recursion."""
        shares = []
        for moved, turned, inverse in reversed(self.history):
            shares.append(inverse * np.vdot(moved, gradient))
            gradient = gradient - shares[-1] * turned
        result = self.scale * self.model.divide(gradient)
        for moved, turned, inverse in self.history:
            result += (shares.pop() - inverse * np.vdot(turned, result)) * moved
        return result

    def _may_converge(self) -> bool:
        allowed = self.problem.allowed_gap(self.objective)
        if self.predicted_decrease <= 1e-6 * allowed:
            return True
        if self.problem.is_small:  # the gap bounds J, not the weights, and here their digits are cheap
            return False
        if self.problem.penalty.is_zero:
            return self.predicted_decrease <= allowed / 100
        return self.problem.estimated_gap(self.point) <= allowed / 2.5
