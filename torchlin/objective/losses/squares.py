"""Losses built from squares: least squares, Huber's loss and the squared hinge."""

import copy
from typing import Any

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.arrays import EXTREME, Array, like, namespace
from torchlin.objective.losses.base import Loss

HUBER_EFFICIENT = 1.345
"""δ in standard deviations. Under normal noise, Huber's fit then keeps 95% of the efficiency of least squares."""


class Squared(Loss):
    """The square of the residual r = f − y, continued by a straight line where its slope would leave `domain`."""

    max_curvature = 2.0
    quadratic_conjugate = True

    def conjugate(self, dual: Array, target: Array) -> Array:
        return dual * (target + dual / 4)


class SquaredError(Squared):
    """r², for the residual r = f − y."""

    name = "mse"
    degree = 2
    quadratic = True

    def value(self, scores: Array, target: Array) -> Array:
        return (scores - target) ** 2

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            r = f[j] - y[j]
            total += r * r
            slope[j], curvature[j] = 2 * r, 2.0
        return total


class Huber(Squared):
    """r² if |r| ≤ δ, else 2δ|r| − δ². The parameters are one δ per output."""

    name = "huber"
    degree = 2
    argument = "delta"
    robust = True

    @classmethod
    def build(cls, value: Any, outputs: int) -> Loss:
        if cls.argument is None:
            return cls()
        if isinstance(value, list) and len(value) != outputs:
            raise InputError(f"delta has {len(value)} values, but y has {outputs} columns.")
        loss = cls(np.full(outputs, value or HUBER_EFFICIENT))
        loss.needs_scale = value is None
        return loss

    def with_scale(self, scale: np.ndarray) -> Loss:
        return type(self)(np.where(scale > 0, HUBER_EFFICIENT * scale, 1.0))

    def in_unit(self, unit: float) -> Loss:
        other = copy.copy(self)
        other.parameters = np.minimum(self.parameters / unit, EXTREME)  # no residual comes near a larger δ
        return other

    def value(self, scores: Array, target: Array) -> Array:
        r, delta = scores - target, like(self.parameters, scores)
        clipped = r.clip(-delta, delta)
        return clipped * (2 * r - clipped)

    def domain(self, target: Array) -> tuple[Any, Any]:
        delta = like(self.parameters, target)
        return -2 * delta, 2 * delta

    def for_output(self, j: int) -> Loss:
        other = copy.copy(self)
        other.parameters = self.parameters[j : j + 1].copy()
        return other

    @staticmethod
    def kernel(f: Any, y: Any, delta: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            r = f[j] - y[j]
            clipped = min(max(r, -delta[j]), delta[j])
            total += clipped * (2 * r - clipped)
            slope[j], curvature[j] = 2 * clipped, 2.0 if abs(r) <= delta[j] else 0.0
        return total


class SquaredHinge(Squared):
    """max(0, 1 − m)², for the margin m = y·f."""

    name = "squared_hinge"
    task = "classification"

    def value(self, scores: Array, target: Array) -> Array:
        return (1 - target * scores).clip(0) ** 2

    def domain(self, target: Array) -> tuple[Any, Any]:
        xp, zero = namespace(target), namespace(target).zeros_like(target)
        return xp.where(target > 0, -np.inf, zero), xp.where(target > 0, zero, np.inf)

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            short = max(1 - y[j] * f[j], 0.0)
            total += short * short
            slope[j], curvature[j] = -2 * y[j] * short, 2.0 if short > 0 else 0.0
        return total
