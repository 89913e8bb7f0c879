"""Negative log-likelihoods of classes: logistic, its tanh variant, and softmax."""

import math
from typing import Any, ClassVar

import numpy as np
import torch

from torchlin.objective.arrays import Array, like, namespace, p_log_p
from torchlin.objective.compiled import inlined, scalar_kernel
from torchlin.objective.compiled import kernel as compiled
from torchlin.objective.elementary import exp, log, log1p_unit
from torchlin.objective.losses.base import Loss
from torchlin.objective.losses.soft import SoftLogistic, SoftSoftmax


class Logistic(Loss):
    """ln(1 + e⁻ᵐ) for the margin m = y·f. With three or more classes it becomes `Softmax`."""

    name = "logistic"
    task = "classification"
    max_curvature = 0.25
    log_odds: ClassVar[float] = 1.0

    def __init__(self) -> None:
        super().__init__(self.log_odds)

    def value(self, scores: Array, target: Array) -> Array:
        return -torch.nn.functional.logsigmoid(self.log_odds * target * scores)

    def domain(self, target: Array) -> tuple[Any, Any]:
        steepest = -self.log_odds * target
        return steepest.clip(None, 0), steepest.clip(0)

    def conjugate(self, dual: Array, target: Array) -> Array:
        wrong = abs(dual) / self.log_odds  # the probability of the other class
        if isinstance(wrong, np.ndarray):
            return _negative_entropy(wrong.ravel()).reshape(wrong.shape)
        return p_log_p(wrong) + (1 - wrong) * torch.log1p(-wrong.clip(None, 1 - 1e-16))

    def for_classes(self, count: int) -> Loss:
        return Softmax() if count > 2 else self

    def for_probabilities(self, coupled: bool) -> Loss:
        if type(self) is not Logistic:  # a subclass has another formula
            return super().for_probabilities(coupled)
        return SoftSoftmax() if coupled else SoftLogistic()

    @staticmethod
    def kernel(f: Any, y: Any, log_odds: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total, c = 0.0, log_odds[0]
        for j in range(outputs):
            margin = c * y[j] * f[j]
            e = math.exp(-abs(margin))
            likelier = 1 / (1 + e)
            # ln(1 + e), less what rounding 1 + e added. It is as exact as log1p, in a third of the time.
            total += max(-margin, 0.0) + (math.log(1 + e) - ((1 + e) - 1 - e) * likelier)
            slope[j] = -c * y[j] * (e * likelier if margin > 0 else likelier)
            curvature[j] = c * c * e * likelier * likelier
        return total

    @staticmethod
    @compiled
    def vector_kernel(f: np.ndarray, y: np.ndarray, c: float) -> np.ndarray:
        out = np.empty((3, len(f)))
        value, slope, curvature = out[0], out[1], out[2]
        for i in range(len(f)):  # three short loops are faster than one, since each fits the registers
            curvature[i] = exp(-abs(c * f[i]))
        for i in range(len(f)):
            value[i] = max(-c * y[i] * f[i], 0.0) + log1p_unit(curvature[i])
        for i in range(len(f)):
            e, likelier = curvature[i], 1 / (1 + curvature[i])
            slope[i] = -c * y[i] * (e * likelier if y[i] * f[i] > 0 else likelier)
            curvature[i] = c * c * e * likelier * likelier
        return out


class CrossEntropy(Logistic):
    """−ln((1 + y·tanh f)/2), for predictions tanh f in [−1, 1]. That is ln(1 + e⁻²ᵐ), one-vs-rest."""

    name = "cross_entropy"
    max_curvature = 1.0
    log_odds = 2.0

    def for_classes(self, count: int) -> Loss:
        return self


class Softmax(Loss):
    """ln Σⱼ exp fⱼ − f_y. The target is one column, with the position y of each row's class."""

    task = "classification"
    max_curvature = 0.5
    coupled = True
    log_odds = 1.0

    def value(self, scores: Array, target: Array) -> Array:
        return -scores.log_softmax(dim=1).gather(1, target.long())

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        if isinstance(scores, np.ndarray):
            return _softmax(np.ascontiguousarray(scores), target.ravel())
        own, shifted = self._own_class(target), scores - scores.amax(axis=1, keepdims=True)
        probability = shifted.exp()
        total = probability.sum(axis=1, keepdims=True)
        probability /= total
        value = total.log() - shifted[own][:, None]
        shifted[:] = probability
        shifted[own] = 0
        shifted[own] = -shifted.sum(axis=1)  # p − 1 would lose its digits where p is near 1
        return value, shifted, probability

    def confine(self, dual: Array, target: Array) -> Array:
        own = self._own_class(target)
        confined = dual.clip(0)
        confined[own] = 0
        confined[own] = -confined.sum(axis=1)
        return confined

    def conjugate(self, dual: Array, target: Array) -> Array:
        """Σ p ln p for p = u + 1_y, which must be a probability distribution up to rounding."""
        if isinstance(dual, np.ndarray):
            return _softmax_conjugate(np.ascontiguousarray(dual), target.ravel())
        probability = dual + 0.0
        probability[self._own_class(target)] += 1
        return torch.where(probability < -1e-15, np.inf, p_log_p(probability.clip(0)))

    def mass(self, dual: Array, target: Array) -> Array:
        indicator = namespace(dual).zeros_like(dual)
        indicator[self._own_class(target)] = 1
        return indicator

    def summed_mass(self, sizes: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        return np.bincount(target[:, 0].astype(np.intp), share, len(sizes))

    def balance(self, dual: Array, target: Array, mean: np.ndarray, mass: np.ndarray) -> Array:
        """Mix into each row's probabilities a little of one distribution, so that they average to the class shares.

        `mass` is here the share of each class among the rows.
        """
        blend = float(np.max(mean.clip(0) / (mass + mean).clip(1e-300)))
        balanced = (1 - blend) * dual + like(blend * mass - (1 - blend) * mean, dual)
        balanced[self._own_class(target)] -= blend
        return balanced

    def margins(self, scores: Array, target: Array) -> Array:
        xp, own = namespace(scores), self.mass(scores, target) > 0
        return scores[own][:, None] - xp.amax(xp.where(own, -np.inf, scores), axis=1, keepdims=True)

    def encode(self, positions: Array, count: int) -> Array:
        return positions

    @staticmethod
    def _own_class(target: Array) -> tuple[Array, Array]:
        if isinstance(target, torch.Tensor):
            return torch.arange(len(target), device=target.device), target[:, 0].long()
        return np.arange(len(target)), target[:, 0].astype(np.intp)

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        top = f[0]
        for j in range(outputs):
            top = max(top, f[j])
        for j in range(outputs):
            curvature[j] = exp(f[j] - top)
        return math.log(_normalise(curvature, int(y[0]), outputs, slope)) + (top - f[int(y[0])])


@scalar_kernel
def _negative_entropy(p: np.ndarray) -> np.ndarray:
    """p·ln p + (1 − p)·ln(1 − p). The last term restores what rounding 1 − p has lost."""
    out = np.empty(len(p))
    for i in range(len(p)):
        out[i] = p[i] * log(max(p[i], 1e-300))
    for i in range(len(p)):
        rest = 1 - p[i]
        out[i] += rest * log(max(rest, 1e-16)) + ((1 - rest) - p[i])
    return out


@compiled
def _softmax(f: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Softmax.kernel` for many rows, whose exponentials are all taken in one loop, and logarithms in another."""
    value, slope, probability, totals = np.empty(len(f)), np.empty_like(f), np.empty_like(f), np.empty(len(f))
    for i in range(len(f)):
        top = f[i, 0]
        for j in range(f.shape[1]):
            top = max(top, f[i, j])
        for j in range(f.shape[1]):
            probability[i, j] = f[i, j] - top
        value[i] = top - f[i, int(y[i])]
    flat = probability.ravel()
    for i in range(len(flat)):
        flat[i] = exp(flat[i])
    for i in range(len(f)):
        totals[i] = _normalise(probability[i], int(y[i]), f.shape[1], slope[i])
    for i in range(len(f)):
        value[i] += log(totals[i]) if totals[i] >= 1 else np.nan
    return value.reshape(-1, 1), slope, probability


@scalar_kernel
def _softmax_conjugate(dual: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = dual.copy()
    for i in range(len(out)):
        out[i, int(y[i])] += 1
    flat = out.ravel()
    for i in range(len(flat)):
        p = flat[i]
        flat[i] = p * log(max(p, 1e-300)) if p >= 0 else 0.0 if p >= -1e-15 else np.inf
    return out


@inlined
def _normalise(p: Any, own: int, outputs: int, slope: Any) -> float:
    """Turn exponentials into probabilities, and set the slopes. Returns their sum."""
    mine, others = p[own], 0.0
    for j in range(outputs):
        others += p[j] if j != own else 0.0
    scale = 1 / (mine + others)
    for j in range(outputs):
        slope[j] = p[j] = p[j] * scale
    slope[own] = -others * scale  # p − 1 would lose its digits where p is near 1
    return mine + others
