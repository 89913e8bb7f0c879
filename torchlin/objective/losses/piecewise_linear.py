"""Losses made of two straight lines that meet at f = y: absolute, quantile and hinge."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, like, namespace
from torchlin.objective.losses.base import Loss


class PiecewiseLinear(Loss):
    """max(low·r, high·r) for r = f − y, where `domain` gives the two slopes."""

    smooth = False
    quadratic_conjugate = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "domain" in vars(cls):  # other slopes make another loss
            cls._forget("kernel")

    def value(self, scores: Array, target: Array) -> Array:
        r, (low, high) = scores - target, self.domain(target)
        return namespace(r).maximum(low * r, high * r)

    def conjugate(self, dual: Array, target: Array) -> Array:
        return dual * target


class Absolute(PiecewiseLinear):
    """|r|, which fits the median."""

    name = "absolute"
    degree = 1

    def domain(self, target: Array) -> tuple[Any, Any]:
        return -1.0, 1.0

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            r = f[j] - y[j]
            total += abs(r)
            slope[j], curvature[j] = (r > 0) - (r < 0), 0.0
        return total


class Quantile(PiecewiseLinear):
    """max(−τr, (1 − τ)r), which fits the quantile τ. The parameter is τ."""

    name = "quantile"
    argument = "quantile"
    degree = 1

    def domain(self, target: Array) -> tuple[Any, Any]:
        tau = float(self.parameters[0])
        return -tau, 1 - tau

    @staticmethod
    def kernel(f: Any, y: Any, tau: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            r = f[j] - y[j]
            slope[j], curvature[j] = (r > 0) * (1 - tau[0]) - (r < 0) * tau[0], 0.0
            total += slope[j] * r
        return total


class Hinge(PiecewiseLinear):
    """max(0, 1 − m) for the margin m = y·f. As y² = 1, that is max(0, −y·r)."""

    name = "hinge"
    task = "classification"

    def domain(self, target: Array) -> tuple[Any, Any]:
        return (-target).clip(-1, 0), (-target).clip(0, 1)

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            short = max(1 - y[j] * f[j], 0.0)
            total += short
            slope[j], curvature[j] = -y[j] * (short > 0), 0.0
        return total


class Smoothed(Loss):
    """max over u in [low, high] of u·r − μ·u²/2: the Moreau envelope of a piecewise linear loss. The parameter is μ.

    Its target has three blocks of one column per output: y, low and high.
    """

    def value(self, scores: Array, target: Array) -> Array:
        return self.derivatives(scores, target)[0]

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        if isinstance(scores, np.ndarray):
            return super().derivatives(scores, target)
        y, low, high = target.split(scores.shape[1], dim=1)
        r, width = scores - y, float(self.parameters[0])
        slope = (r / width).clip(low, high)
        return (slope * (r - width / 2 * slope)).sum(dim=1, keepdim=True), slope, like(slope == r / width, r) / width

    @staticmethod
    def kernel(f: Any, y: Any, width: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(outputs):
            r = f[j] - y[j]
            free = r / width[0]
            slope[j] = min(max(free, y[outputs + j]), y[2 * outputs + j])
            curvature[j] = (slope[j] == free) / width[0]
            total += slope[j] * (r - width[0] / 2 * slope[j])
        return total
