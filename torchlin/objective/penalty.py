"""The elastic net, of which no penalty, L1 and L2 are special cases."""

from dataclasses import dataclass

import numpy as np

from torchlin.lazy import lazy

L1_RATIOS: dict[str, float | None] = {"none": 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": None}
"""The γ that each name of a penalty stands for; the elastic net takes the user's."""


@dataclass(frozen=True)
class Penalty:
    """R(w) = Σⱼ l1ⱼ·|wⱼ| + l2ⱼ/2·wⱼ², for weights of shape (outputs, columns).

    Each column has its own strengths. That spares the intercept, and lets a solver work on scaled columns while the
    penalty applies to the raw weights.
    """

    l1: np.ndarray
    l2: np.ndarray

    @classmethod
    def elastic_net(cls, alpha: float, l1_ratio: float, factors: np.ndarray) -> "Penalty":
        """α·(γ‖v‖₁ + (1 − γ)/2·‖v‖²) for v = factors·w."""
        return cls(alpha * l1_ratio * factors, alpha * (1 - l1_ratio) * factors**2)

    @lazy
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    @lazy
    def is_zero(self) -> bool:
        return not (self.has_l1 or self.l2.any())

    def value(self, weights: np.ndarray) -> float:
        return float(np.vdot(self.l1 * np.sign(weights) + self.l2 / 2 * weights, weights))

    def prox(self, weights: np.ndarray, step: float | np.ndarray) -> np.ndarray:
        """argmin_v R(v) + ‖v − w‖²/(2·step): a soft threshold, then a shrinkage."""
        return np.sign(weights) * np.maximum(abs(weights) - step * self.l1, 0) / (1 + step * self.l2)

    def steepest(self, weights: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """The shortest subgradient of loss plus penalty. It is zero at the optimum and nowhere else."""
        gradient = loss_gradient + self.l2 * weights
        if not self.has_l1:
            return gradient
        return gradient + np.where(weights == 0, (-gradient).clip(-self.l1, self.l1), self.l1 * np.sign(weights))

    def conjugate(self, correlation: np.ndarray) -> np.ndarray:
        """R*(g) = sup_w (g·w − R(w)) for each weight: infinite where |g| passes l1 and there is no l2."""
        excess = np.maximum(abs(correlation) - self.l1, 0)
        with np.errstate(divide="ignore", over="ignore"):
            return np.divide(excess**2, 2 * self.l2, out=np.zeros_like(excess), where=excess != 0)

    def columns(self, index: np.ndarray) -> "Penalty":
        return Penalty(self.l1[index], self.l2[index])
