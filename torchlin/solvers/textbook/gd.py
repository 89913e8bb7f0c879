"""Gradient descent on all rows, proximal under L1 (Daubechies, Defrise and De Mol 2004)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from torchlin.lazy import lazy
from torchlin.problem.problem import Point
from torchlin.solvers.linalg.spectrum import gram_times, largest_eigenvalue
from torchlin.solvers.textbook.base import Textbook, check_positive

SMALL_GRADIENT = "the gradient's norm fell below gradient_tol"


class GradientDescent(Textbook):
    """W ← soft(W − η·(g + l2·W), η·l1), for the gradient g of the mean loss. Without L1 that is W − η·∇J.

    The automatic rate is 1/L, for the largest curvature L that the mean loss can have. It takes the L2 term in the
    proximal step as well, so that one strongly penalised column does not slow the others. A step costs one pass, or
    for least squares one product with the Gram matrix. `auto` never picks this.
    """

    name = "gd"
    takes = ("l1",)
    max_iter = 1000
    steps_on_gradient = True

    @dataclass(frozen=True)
    class Options:
        gradient_tol: float | None = None
        """Stop once the norm of J's gradient, on the columns that the steps see, is below this."""

        def __post_init__(self) -> None:
            check_positive("gradient_tol", self.gradient_tol)

    def safe_rate(self) -> float:
        return 1 / (self._smoothness + self.problem.penalty.curvature.max())

    @lazy
    def _smoothness(self) -> float:
        spread = largest_eigenvalue(partial(gram_times, self.problem), self.problem.rows.width, rounds=20)
        return self.curvature * (spread or 1.0)

    def _step(self) -> None:
        super()._step()
        limit = self.options.gradient_tol
        if limit and self.problem.gradient_norm(self.point) < limit:
            self.stopped = SMALL_GRADIENT

    def _epoch(self) -> np.ndarray:
        penalty, weights, gradient = self.problem.elastic_net, self.weights, self.point.gradient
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
