"""Cross-entropy against probabilities q, as from label smoothing or a teacher. Its least value is the entropy of q."""

import math
from typing import Any

import numpy as np
import torch

from torchlin.objective.arrays import Array, like, namespace, p_log_p
from torchlin.objective.elementary import exp, log1p_unit
from torchlin.objective.losses.base import Loss


class SoftLogistic(Loss):
    """−q·ln σ(f) − (1 − q)·ln σ(−f) in each output. The target is q."""

    task = "classification"
    max_curvature = 0.25
    log_odds = 1.0
    soft = True

    def value(self, scores: Array, target: Array) -> Array:
        log_sigmoid = torch.nn.functional.logsigmoid
        return -target * log_sigmoid(scores) - (1 - target) * log_sigmoid(-scores)

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        if isinstance(scores, np.ndarray):
            return super().derivatives(scores, target)
        p, rest = scores.sigmoid(), (-scores).sigmoid()
        return self.value(scores, target).sum(dim=1, keepdim=True), (1 - target) * p - target * rest, p * rest

    def domain(self, target: Array) -> tuple[Any, Any]:
        return -target, 1 - target

    def conjugate(self, dual: Array, target: Array) -> Array:
        return p_log_p(target + dual) + p_log_p(1 - target - dual)

    def margins(self, scores: Array, target: Array) -> Array:
        return target * scores - scores.clip(0)

    @staticmethod
    def kernel(f: Any, q: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            e = exp(-abs(f[j]))
            likelier = 1 / (1 + e)
            # Both are measured from the likelier class, so that they keep their digits where q is near 0 or 1.
            total += abs(f[j]) * (1 - q[j] if f[j] > 0 else q[j]) + log1p_unit(e)
            slope[j] = (1 - q[j]) - e * likelier if f[j] > 0 else e * likelier - q[j]
            curvature[j] = e * likelier * likelier
        return total


class SoftSoftmax(Loss):
    """ln Σⱼ exp fⱼ − q·f. The target is q, which sums to 1 in each row."""

    task = "classification"
    max_curvature = 0.5
    coupled = True
    log_odds = 1.0
    soft = True

    def value(self, scores: Array, target: Array) -> Array:
        return -(target * scores.log_softmax(dim=1)).sum(dim=1, keepdim=True)

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        if isinstance(scores, np.ndarray):
            return super().derivatives(scores, target)
        probability = scores.softmax(dim=1)
        return self.value(scores, target), probability - target, probability

    def confine(self, dual: Array, target: Array) -> Array:
        probability = (dual + target).clip(0)
        return probability / probability.sum(axis=1, keepdims=True) - target

    def conjugate(self, dual: Array, target: Array) -> Array:
        """Σ p ln p for p = u + q, which must be a probability distribution up to rounding."""
        probability = dual + target
        return namespace(dual).where(probability < -1e-15, np.inf, p_log_p(probability.clip(0)))

    def mass(self, dual: Array, target: Array) -> Array:
        return target

    def summed_mass(self, sizes: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        return share @ target

    def balance(self, dual: Array, target: Array, mean: np.ndarray, mass: np.ndarray) -> Array:
        """As in `Softmax`, with q in place of the row's own class."""
        blend = float(np.max(mean.clip(0) / (mass + mean).clip(1e-300)))
        return (1 - blend) * dual + like(blend * mass - (1 - blend) * mean, dual) - blend * target

    def margins(self, scores: Array, target: Array) -> Array:
        return (target * scores).sum(axis=1, keepdims=True) - namespace(scores).amax(scores, axis=1, keepdims=True)

    @staticmethod
    def kernel(f: Any, q: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        top, total, value = f[0], 0.0, 0.0
        for j in range(outputs):
            top = max(top, f[j])
        for j in range(outputs):
            curvature[j] = exp(f[j] - top)
        for j in range(outputs):
            total += curvature[j]
            value += q[j] * (top - f[j])
        for j in range(outputs):
            curvature[j] /= total
            slope[j] = curvature[j] - q[j]
        return value + math.log(total)
