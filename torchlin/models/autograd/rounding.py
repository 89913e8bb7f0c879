"""A gradient that can settle on a kink.

The subgradient of the hinge is all or nothing, while at the optimum a support vector may pull with a hundredth of it.
Each visit to such a row then throws the weights far off. So the default optimizer follows the slope of the loss with
its kink rounded off, as an interior-point method does, and narrows the rounding as the run goes on.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.arrays import Array, like, namespace
from torchlin.objective.losses import Loss


class Rounded(Loss):
    """max over u of u·r + μ/2·ln((u − low)·(high − u)), up to a constant: a kinked loss under a log barrier.

    The parameters are one width μ per output. The slope is middle + half·r/(μ + √(r² + μ²)), which nears `low` or
    `high` as slowly as μ/r, so a row has some curvature long before it reaches the kink.
    """

    def __init__(self, kinked: Loss, width: np.ndarray) -> None:
        super().__init__(width)
        self.kinked = kinked

    def value(self, scores: Array, target: Array) -> Array:
        r, root, width, middle, half = self._parts(scores, target)
        return middle * r + half * (root - width * namespace(r).log((width + root) / (2 * width)))

    def slope(self, scores: Array, target: Array) -> Array:
        r, root, width, middle, half = self._parts(scores, target)
        return middle + half * r / (width + root)

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        r, root, width, middle, half = self._parts(scores, target)
        value = self.value(scores, target).sum(axis=1, keepdims=True)
        return value, middle + half * r / (width + root), half * width / (root * (width + root))

    def _parts(self, scores: Array, target: Array) -> tuple[Array, ...]:
        r, width, (low, high) = scores - target, like(self.parameters, scores), self.kinked.domain(target)
        return r, namespace(r).hypot(r, width), width, (low + high) / 2, (high - low) / 2


class WithRoundedSlope(Loss):
    """Has the value of the kinked loss, and gives autograd the slope of the rounded one."""

    def __init__(self, rounded: Rounded) -> None:
        super().__init__()
        self.rounded = rounded

    def value(self, scores: Array, target: Array) -> Array:
        return _RoundedSlope.apply(scores, target, self.rounded)


class _RoundedSlope(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scores: Tensor, target: Tensor, rounded: Rounded) -> Tensor:
        context.slope = rounded.slope(scores, target)
        return rounded.kinked.value(scores, target)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * context.slope, None, None
