"""A loss of scores that have a fixed offset. Solvers need not know of it, since it travels in the target."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import Array
from torchlin.objective.compiled import call_with_offset
from torchlin.objective.losses.base import Loss

SHARED = (
    "task", "smooth", "max_curvature", "coupled", "log_odds", "soft", "is_deviance", "grows_with_target",
    "vector_kernel",
)  # fmt: skip


class WithOffset(Loss):
    """loss(f + o, y). The target is y, followed by one column of o for each of the `outputs`.

    A loss of f − y needs none of this, since it can take y − o for its target.
    """

    def __init__(self, inner: Loss, outputs: int) -> None:
        self.inner, self.outputs = inner, outputs
        vars(self).update({name: getattr(inner, name) for name in SHARED})
        self.parameters = inner.parameters
        if inner.kernel is None:
            vars(self)["kernel"] = None
        else:  # an address is below 2⁵³, so float64 holds it exactly
            width = 1 if inner.coupled and not inner.soft else outputs
            self.parameters = np.concatenate([[inner.address, width], inner.parameters])

    def parts(self, target: Array) -> tuple[Array, Array]:
        """y and o."""
        y = target[:, : -self.outputs]
        return np.ascontiguousarray(y) if isinstance(y, np.ndarray) else y, target[:, -self.outputs :]

    def value(self, scores: Array, target: Array) -> Array:
        y, offset = self.parts(target)
        return self.inner.value(scores + offset, y)

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        y, offset = self.parts(target)
        return self.inner.derivatives(scores + offset, y)

    def conjugate(self, dual: Array, target: Array) -> Array:
        y, offset = self.parts(target)
        return self.inner.conjugate(dual, y) - dual * offset

    def domain(self, target: Array) -> tuple[Any, Any]:
        return self.inner.domain(self.parts(target)[0])

    def confine(self, dual: Array, target: Array) -> Array:
        return self.inner.confine(dual, self.parts(target)[0])

    def mass(self, dual: Array, target: Array) -> Array:
        return self.inner.mass(dual, self.parts(target)[0])

    def summed_mass(self, sizes: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        return self.inner.summed_mass(sizes, self.parts(target)[0], share)

    def balance(self, dual: Array, target: Array, mean: np.ndarray, mass: np.ndarray) -> Array:
        return self.inner.balance(dual, self.parts(target)[0], mean, mass)

    def margins(self, scores: Array, target: Array) -> Array:
        return self.inner.margins(scores, self.parts(target)[0])

    def for_output(self, j: int) -> Loss:
        return WithOffset(self.inner.for_output(j), 1)

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        return call_with_offset(int(parameters[0]), int(parameters[1]), f, y, parameters, outputs, slope, curvature)
