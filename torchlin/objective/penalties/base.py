"""`Penalty`, the R that a user writes in torch, and `ScaledPenalty`, the α·R that a solver sees in NumPy."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.objective.arrays import EPS, to_numpy

PENALTIES: dict[str, type["Penalty"]] = {}
TINY_STEP = 2.0**-200
"""With this step a prox only projects onto the set where R is finite. As a power of two, it rounds nothing."""


class Penalty:
    """A convex, non-negative function R of float64 weights of shape (outputs, features), without the intercept.

    A subclass that sets `name` and defines `value` trains by autograd. With `prox` it also gets an exact solver and
    exact zeros, and with `conjugate` a gap.
    """

    name: ClassVar[str]
    l1_ratio: float = 0.0
    is_elastic_net = is_bounded = False
    is_built_in = False
    """Whether it is a sum of norms and of squares, in the proportion `l1_ratio`."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if cls.name in PENALTIES and PENALTIES[cls.name].__module__.startswith("torchlin."):
                raise InputError(f"{cls.name!r} is the name of a built-in penalty. Give {cls.__name__} another name.")
            PENALTIES[cls.name] = cls

    def value(self, weights: Tensor) -> Tensor:
        """R(weights), as a scalar or as one term per weight. It must be differentiable by autograd."""
        raise InputError(f"The penalty {type(self).__name__} must define value(self, weights).")

    def prox(self, weights: Tensor, step: float) -> Tensor:
        """argmin_v ½‖v − weights‖² + step·R(v)."""
        raise InputError(f"The penalty {type(self).__name__} does not define prox(self, weights, step).")

    def conjugate(self, v: Tensor) -> Tensor | float:
        """R*(v) = sup_w (v·w − R(w)), as a scalar or as one term per weight. It may be infinite."""
        raise InputError(f"The penalty {type(self).__name__} does not define conjugate(self, v).")

    @property
    def has_prox(self) -> bool:
        return type(self).prox is not Penalty.prox

    @property
    def has_conjugate(self) -> bool:
        return type(self).conjugate is not Penalty.conjugate

    def total(self, weights: Tensor) -> Tensor:
        """`value`, checked and summed to a scalar."""
        total = self._checked("value", self.value(weights), weights).sum()
        if total < -1e-12:
            raise InputError(
                f"{type(self).__name__}.value returned {total.item():.3g}, but the certificate needs a penalty that is "
                "never negative. Subtract its least possible value; the fit stays the same."
            )
        return total

    def scaled(self, alpha: Any, factors: np.ndarray, gain: np.ndarray) -> "ScaledPenalty":
        """A solver's weights are multiplied by `factors` for R, and by `gain` for the user's coefficients."""
        return ScaledPenalty(self, alpha, factors)

    def columns(self, index: np.ndarray) -> "Penalty":
        """The same R where all other columns' weights are zero."""
        return self

    def snapped(self, coefficients: np.ndarray, precision: float) -> np.ndarray:
        """The coefficients, with those that differ from a bound only by rounding put on it."""
        return coefficients

    def _checked(self, method: str, result: Any, argument: Tensor) -> Tensor:
        result, source = torch.as_tensor(result, dtype=argument.dtype), f"{type(self).__name__}.{method}"
        if result.shape != argument.shape and (method == "prox" or result.numel() != 1):
            raise InputError(
                f"{source} returned shape {tuple(result.shape)} for weights of shape {tuple(argument.shape)}. "
                f"Return one value per weight{'' if method == 'prox' else ', or a single number'}."
            )
        if result.isnan().any() and argument.isfinite().all():
            raise InputError(f"{source} returned NaN. Check it for 0/0 and 0·inf, above all at weights of zero.")
        return result


class ScaledPenalty:
    """α·R(factors·W) for a solver's weights W, of shape (outputs, columns). The intercept's factor is 0.

    Solvers see it as ½·Σ curvature·W² plus a nonsmooth part, which they reach through `prox`. Nothing is known of a
    user's R, so all of it counts as nonsmooth.
    """

    is_zero = is_smooth = has_l1 = False
    separable = False
    """Whether it is the plain elastic net, for which solvers have methods of their own."""
    splits = False
    """Whether it is a sum over the outputs."""
    is_sparse = False
    """Whether `violations` tells which weights may stay at zero."""
    has_free = False
    """Whether it leaves some column besides the intercept without a penalty."""

    def __init__(self, regulariser: Penalty, alpha: float, factors: np.ndarray) -> None:
        self.regulariser, self.alpha, self.factors = regulariser, alpha, factors
        self.has_prox, self.has_conjugate = regulariser.has_prox, regulariser.has_conjugate
        self.curvature, self.penalised = np.zeros_like(factors), factors > 0

    @lazy
    def greatest_curvature(self) -> float:
        return float(self.curvature.max())

    def value(self, weights: np.ndarray) -> float:
        v = self.own_weights(weights)
        value = float(self.regulariser.total(v))
        if value == np.inf and self.has_prox:  # rounding to float32 can move a weight just past a constraint
            inside = self.own_prox(v, TINY_STEP)
            if abs(inside - v).max() <= 1e-6 * abs(v).max():
                value = float(self.regulariser.total(inside))
        return self.alpha * value

    def prox(self, weights: np.ndarray, step: Any) -> np.ndarray:
        """argmin_V ½‖factors·(V − weights)‖² + step·α·R(factors·V), for a scalar step. The intercept stays."""
        moved = weights.copy()
        moved[:, self.penalised] = (
            to_numpy(self.own_prox(self.own_weights(weights), step)) / self.factors[self.penalised]
        )
        return moved

    def own_prox(self, v: Tensor, step: float) -> Tensor:
        """The prox of α·R on the weights that R sees."""
        return self.regulariser._checked("prox", self.regulariser.prox(v.clone(), float(step * self.alpha)), v)

    def smooth_gradient(self, weights: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """The gradient of the loss plus the smooth part of the penalty."""
        return loss_gradient + self.curvature * weights

    def subgradient(self, weights: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """A measure of J's slope that is zero at the optimum and nowhere else: here, the gradient mapping."""
        metric = np.where(self.penalised, self.factors**2, 1.0)
        step = np.median(metric) * (abs(weights).max() or 1.0) / (abs(loss_gradient).max() or 1.0)
        return (weights - self.prox(weights - step * loss_gradient / metric, step)) * metric / step

    def predicted_decrease(self, weights: np.ndarray, loss_gradient: np.ndarray, step: np.ndarray) -> float:
        """By how much `step` would lower J if its smooth part were linear. Rounding counts in the step's favour."""
        before, after = self.value(weights), self.value(weights + step)
        return before - after + 8 * EPS * before - float(np.vdot(loss_gradient, step))

    def estimated_gap(self, weights: np.ndarray, loss_gradient: np.ndarray, objective: float) -> float:
        """Roughly the gap that a certificate would prove, at no cost; infinite if that cannot be told."""
        return np.inf

    def violations(self, loss_gradient: np.ndarray) -> np.ndarray:
        """The pull on each weight, as a multiple of what keeps it at zero. It is infinite where nothing does."""
        raise NotImplementedError

    def violators(self, loss_gradients: np.ndarray, multiples: np.ndarray) -> np.ndarray:
        """The columns that some of these gradients would move from zero, each under its multiple of this penalty."""
        pairs = zip(loss_gradients, multiples, strict=True)
        return np.any([self.violations(gradient) > multiple for gradient, multiple in pairs], axis=(0, 1))

    def free(self, weights: np.ndarray, correlation: Any = 0.0) -> np.ndarray:
        """The weights that nothing holds back. A dual point must not correlate with their columns."""
        return np.broadcast_to(self.is_zero | (self.factors == 0), weights.shape)

    def dual_costs(self, correlation: np.ndarray, rounding: Any, weights: np.ndarray) -> Iterator[tuple[float, float]]:
        """Pairs of a θ in (0, 1] and the conjugate at −θ·correlation, which is what the penalty costs a dual bound.

        The conjugate may be finite only where an entry is exactly zero, which floating point cannot give. So each
        entry may move by its `rounding`, and the move is charged at twice the weight.
        """
        if not self.has_conjugate or (abs(correlation) > rounding)[:, ~self.penalised].any():
            return
        units, allowed = self.alpha * self.factors[self.penalised], np.zeros_like(correlation)
        wanted = torch.from_numpy(-correlation[:, self.penalised] / units)
        # By Moreau's decomposition, a prox with a huge step gives the nearest point at which R* is finite.
        outside = self.own_prox(wanted / TINY_STEP, 1 / TINY_STEP / self.alpha) * TINY_STEP if self.has_prox else 0
        room = torch.from_numpy(np.broadcast_to(rounding, allowed.shape)[:, self.penalised] / units)
        v = (wanted - outside).clamp(wanted - room, wanted + room)
        allowed[:, self.penalised] = -to_numpy(v) * units
        low, high = float(self._conjugate(v) < np.inf), 1.0
        while high - low > 4 * EPS:  # R* is convex and finite at zero, so bisection finds the largest feasible θ
            middle = (low + high) / 2
            low, high = (middle, high) if self._conjugate(middle * v) < np.inf else (low, middle)
        if low > 0:
            cost, pairing = self.alpha * self._conjugate(low * v), -low * float(np.vdot(allowed, weights))
            least = pairing - self.value(weights)
            if cost < least - 1e-5 * abs(low * allowed * weights).sum():
                raise InputError(
                    f"{type(self.regulariser).__name__}.conjugate is less than v·w − value(w) for some w, so it is not "
                    "the conjugate of value, and the gap would be false. Correct it, or remove it."
                )
            yield low, max(cost, least) + 2 * float(np.vdot(abs(allowed - correlation), abs(weights)))

    def _conjugate(self, v: Tensor) -> float:
        return float(self.regulariser._checked("conjugate", self.regulariser.conjugate(v), v).sum())

    def own_weights(self, weights: np.ndarray) -> Tensor:
        """The weights that R sees."""
        return torch.from_numpy(np.ascontiguousarray((weights * self.factors)[:, self.penalised]))
