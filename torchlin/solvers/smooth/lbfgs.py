"""L-BFGS (Liu and Nocedal 1989), started from the covariance of the features instead of the identity."""

from collections import deque
from typing import Any

import numpy as np

from torchlin.objective.losses import Loss
from torchlin.problem.problem import Problem
from torchlin.problem.separation import SEPARABLE, separates
from torchlin.solvers.base import Solver
from torchlin.solvers.linalg.covariance import SINGLE_DECREASE, CovarianceModel, in_single, suits_single
from torchlin.solvers.smooth.line_search import NEGLIGIBLE, NO_PROGRESS, line_search

MEMORY, UPDATES_PER_STEP = 20, 10
"""How many updates are remembered, which saves passes and costs products; and how many lie between two reports."""


class Lbfgs(Solver):
    """W ← W − t·H⁻¹g, where H is a `CovarianceModel`, corrected by the latest changes of the gradient.

    The covariance removes the correlation of the columns, so only the spread of the loss's curvature is left to learn.
    A step is up to ten updates of one pass each, and needs no matrix larger than the covariance. Far from the optimum,
    dense rows are multiplied in float32, but each step ends at a point evaluated in float64. `auto` picks this for many
    classes without an L1 term.
    """

    name = "lbfgs"
    max_iter = 500
    checkpointed = ("updates", "scale", "predicted_decrease", "may_round")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        if start is not None and problem.loss.coupled:  # see `CovarianceModel.divide`
            start = start - start.mean(axis=0)
        super().__init__(problem, start, **settings)
        self.history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MEMORY)
        """For each update: the change s of the weights, the change y of the gradient, and 1/(s·y)."""
        self.predicted_decrease = np.inf
        self.may_round = suits_single(problem)
        """Whether updates may use `rounded`, the problem in float32. It ends at the first that fails."""
        self.rounded = in_single(problem)
        self.is_rounded = False
        """Whether `point` comes from it."""
        self.model = CovarianceModel(problem, self.may_round)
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
        for left in reversed(range(UPDATES_PER_STEP)):
            self._update(may_round=self.may_round and left > 0)
            if self.stopped or self._may_converge():
                break
        self._evaluate_exactly()
        if separates(self.problem, self.point):
            self.stopped = SEPARABLE

    def _evaluate_exactly(self) -> None:
        if self.is_rounded:
            self.point, self.is_rounded = self.problem.evaluate(self.weights), False

    def _update(self, may_round: bool) -> None:
        problem, point, penalty = self.problem, self.point, self.problem.penalty
        # The curvature changes most in the first updates, so it is measured at updates 1, 3, 9, 27 and so on.
        if self.updates and 3**20 % self.updates == 0 and not problem.loss.quadratic:
            self.model.refresh(point.weights)
            self.history.clear()
            self.scale = 1.0
        self.updates += 1
        step = -self._divide(penalty.smooth_gradient(point.weights, point.gradient))
        self.predicted_decrease = problem.predicted_decrease(point, step)
        rounds = may_round and self.predicted_decrease > SINGLE_DECREASE * point.objective
        self.point, length = line_search(self.rounded if rounds else problem, point, step)
        if length == 0 and (rounds or self.is_rounded):
            self.may_round = False
            self._evaluate_exactly()
            return
        self.is_rounded = rounds
        if length == 0:
            self.stopped = "" if self.history else NO_PROGRESS
            self.history.clear()
            return
        s = self.weights - point.weights
        y = penalty.smooth_gradient(s, self.point.gradient - point.gradient)
        curvature = float(np.vdot(s, y))
        if curvature > 1e-6 * length * self.predicted_decrease:
            self.history.append((s, y, 1 / curvature))
            self.scale = curvature / float(self.model.square_norm(y))
        else:
            self.history.clear()
            self.scale *= 10

    def _divide(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, by the two-loop recursion."""
        coefficients = []
        for s, y, inverse in reversed(self.history):
            coefficients.append(inverse * np.vdot(s, gradient))
            gradient = gradient - coefficients[-1] * y
        result = self.scale * self.model.divide(gradient)
        for s, y, inverse in self.history:
            result += (coefficients.pop() - inverse * np.vdot(y, result)) * s
        return result

    def _may_converge(self) -> bool:
        allowed = self.problem.allowed_gap(self.objective)
        if self.predicted_decrease <= NEGLIGIBLE * allowed:
            return True
        if self.problem.is_small:  # the gap bounds J, not the weights, and here more exact weights are cheap
            return False
        if self.problem.penalty.is_zero:
            return self.predicted_decrease <= allowed / 100
        return self.problem.estimated_gap(self.point) <= allowed / 2.5
