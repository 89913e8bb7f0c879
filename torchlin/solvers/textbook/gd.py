"""Gradient descent on all rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from torchlin.lazy import lazy
from torchlin.objective.losses import Loss
from torchlin.problem.problem import Point
from torchlin.solvers.textbook.base import Textbook, check_positive, gram_times, largest_eigenvalue

SMALL_GRADIENT = "the gradient's norm fell below gradient_tol"


class GradientDescent(Textbook):
    """W ← soft(W − η·(g + l2·W), η·l1), for the gradient g of the mean loss. Without L1 that is W − η·∇J.

    The automatic rate is 1/L, for the largest curvature L that the mean loss can have. It takes the L2 term in the
    proximal step as well, so that one strongly penalised column does not slow the others. A step costs one pass, or
    for least squares one product with the Gram matrix. `auto` never picks this.
    """

    name = "gd"
    max_iter = 1000

    @dataclass(frozen=True)
    class Options:
        gradient_tol: float | None = None
        """Stop once the norm of J's gradient, on the columns that the steps see, is below this."""

        def __post_init__(self) -> None:
            check_positive("gradient_tol", self.gradient_tol)

    @classmethod
    def unsupported(cls, loss: Loss, has_l1: bool) -> str | None:
        return None if loss.smooth else "a loss with a kink"

    def safe_rate(self) -> float:
        return 1 / (self._smoothness + self.problem.penalty.l2.max())

    @lazy
    def _smoothness(self) -> float:
        spread = largest_eigenvalue(partial(gram_times, self.problem), self.problem.rows.width, rounds=20)
        return self.curvature * (spread or 1.0)

    def _step(self) -> None:
        super()._step()
        limit, point = self.options.gradient_tol, self.point
        if limit and np.linalg.norm(self.problem.penalty.steepest(point.weights, point.gradient)) < limit:
            self.stopped = SMALL_GRADIENT

    def _epoch(self) -> np.ndarray:
        penalty, weights, gradient = self.problem.penalty, self.weights, self.point.gradient
        self.lr = rate = self.given or self.step_multiplier / self._smoothness
        if not self.fixed:
            return penalty.prox(weights - rate * gradient, rate)
        moved = weights - rate * (gradient + penalty.l2 * weights)
        return moved - moved.clip(-rate * penalty.l1, rate * penalty.l1)

    def _adapt(self, point: Point) -> bool:
        """J rises only if L was too low, as it can be for a loss that does not state its largest curvature."""
        fell = point.objective <= self.objective + self.problem.allowed_gap(self.objective) / 100
        self.step_multiplier *= 1.0 if fell else 0.5
        return fell
