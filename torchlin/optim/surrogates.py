"""Stand-ins for the loss and the penalty during training. Their values are J's, and their slopes suit the optimizer.

The subgradient of the hinge is all or nothing, while at the optimum a support vector may need a hundredth of it. Each
visit to such a row then throws the weights far off. So the default optimizer follows the slope of a smoothed loss, as
an interior-point method does, and narrows the smoothing as the run goes on.
"""

import numpy as np
from torch import Tensor

from torchlin.objective.arrays import Array, like, namespace
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty


class BarrierSmoothed(Loss):
    """max over u of u·r + μ/2·ln((u − low)·(high − u)), up to a constant: a piecewise linear loss under a log barrier.

    The parameters are one width μ per output. The slope is middle + half·r/(μ + √(r² + μ²)), which nears `low` or
    `high` as slowly as μ/r, so a row has some curvature long before it reaches the kink.
    """

    def __init__(self, exact: Loss, width: np.ndarray) -> None:
        super().__init__(width)
        self.exact = exact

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
        r, width, (low, high) = scores - target, like(self.parameters, scores), self.exact.domain(target)
        return r, namespace(r).hypot(r, width), width, (low + high) / 2, (high - low) / 2


class WithSmoothedSlope(Loss):
    """Has the value of the exact loss, and gives autograd the slope of the smoothed one."""

    def __init__(self, smoothed: BarrierSmoothed) -> None:
        super().__init__()
        self.smoothed = smoothed

    def value(self, scores: Array, target: Array) -> Array:
        fixed = scores.detach()
        return self.smoothed.exact.value(fixed, target) + self.smoothed.slope(fixed, target) * (scores - fixed)


class WithoutProximalSlope(Penalty):
    """Has the value of the penalty, but hides from autograd the part that the optimizer applies by a proximal step."""

    def __init__(self, penalty: Penalty) -> None:
        self.penalty = penalty

    def total(self, weights: Tensor) -> Tensor:
        if not self.penalty.is_elastic_net:
            return self.penalty.total(weights.detach())
        ratio = self.penalty.l1_ratio
        return weights.square().sum() * ((1 - ratio) / 2) + weights.detach().abs().sum() * ratio
