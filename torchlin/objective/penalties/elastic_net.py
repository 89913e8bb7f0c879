"""The elastic net, of which no penalty, L1 and L2 are special cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.lazy import lazy
from torchlin.objective.compiled import kernel, scalar_kernel
from torchlin.objective.penalties.base import PENALTIES, Penalty, ScaledPenalty

L1_RATIOS: dict[str, float | None] = {"none": 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": None}
"""The γ that each name of a penalty stands for; the elastic net takes the user's."""


@dataclass(frozen=True)
class ElasticNetPenalty(Penalty):
    """R(w) = γ‖w‖₁ + (1 − γ)/2·‖w‖², where γ is `l1_ratio` (Zou and Hastie 2005)."""

    l1_ratio: float = 0.5

    @property
    def is_elastic_net(self) -> bool:  # type: ignore[override]
        return type(self) is ElasticNetPenalty  # a subclass may have changed the formulas

    is_built_in = is_elastic_net

    def value(self, weights: Tensor) -> Tensor:
        ridge = weights.square().sum() * ((1 - self.l1_ratio) / 2)
        return ridge + self.l1_ratio * weights.abs().sum() if self.l1_ratio else ridge

    def prox(self, weights: Tensor, step: float) -> Tensor:
        return torch.nn.functional.softshrink(weights, step * self.l1_ratio) / (1 + step * (1 - self.l1_ratio))

    def conjugate(self, v: Tensor) -> Tensor | float:
        excess = (v.abs() - self.l1_ratio).clamp(min=0).square().sum()
        return excess / (2 * (1 - self.l1_ratio)) if excess else excess

    def total(self, weights: Tensor) -> Tensor:
        return self.value(weights) if self.is_elastic_net else super().total(weights)

    def scaled(self, alpha: Any, factors: np.ndarray, gain: np.ndarray) -> ScaledPenalty:
        return (ScaledElasticNet if self.is_elastic_net else ScaledPenalty)(self, alpha, factors)


PENALTIES.update(dict.fromkeys(L1_RATIOS, ElasticNetPenalty))


def make_penalty(name: str, l1_ratio: float) -> Penalty:
    if name not in L1_RATIOS:
        return PENALTIES[name]()
    fixed = L1_RATIOS[name]
    return ElasticNetPenalty(float(l1_ratio) if fixed is None else fixed)


class ScaledElasticNet(ScaledPenalty):
    """Σⱼ l1ⱼ·|wⱼ| + l2ⱼ/2·wⱼ². The factors are folded into each column's strengths, and the L2 term is smooth.

    `alpha` may be a column with one value per output. The strengths then have the shape of the weights.
    """

    separable = splits = has_prox = has_conjugate = True

    def __init__(self, regulariser: Penalty, alpha: Any, factors: np.ndarray) -> None:
        self.regulariser, self.alpha, self.factors = regulariser, alpha, factors
        self.l1 = alpha * regulariser.l1_ratio * factors
        self.l2 = self.curvature = alpha * (1 - regulariser.l1_ratio) * factors**2
        self.has_l1 = self.is_sparse = bool(np.count_nonzero(self.l1))
        self.is_smooth = not self.has_l1
        self._strengths = _rows(self.l1), _rows(self.l2)

    @lazy
    def is_zero(self) -> bool:
        return not (self.has_l1 or np.count_nonzero(self.l2))

    @property
    def has_free(self) -> bool:  # type: ignore[override]
        return self.is_zero

    def violations(self, loss_gradient: np.ndarray) -> np.ndarray:
        return _violations(_rows(loss_gradient), self._strengths[0])

    def violators(self, loss_gradients: np.ndarray, multiples: np.ndarray) -> np.ndarray:
        return _violators(np.ascontiguousarray(loss_gradients), np.ascontiguousarray(multiples), self.l1)

    def value(self, weights: np.ndarray) -> float:
        return _value(_rows(weights), *self._strengths)

    def prox(self, weights: np.ndarray, step: Any) -> np.ndarray:
        """argmin_V ‖V − weights‖²/(2·step) + value(V), where each weight may have its own step."""
        return np.sign(weights) * np.maximum(abs(weights) - step * self.l1, 0) / (1 + step * self.l2)

    def subgradient(self, weights: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """J's subgradient of least norm."""
        gradient = loss_gradient + self.l2 * weights
        if not self.has_l1:
            return gradient
        return gradient + np.where(weights == 0, (-gradient).clip(-self.l1, self.l1), self.l1 * np.sign(weights))

    def predicted_decrease(self, weights: np.ndarray, loss_gradient: np.ndarray, step: np.ndarray) -> float:
        return _predicted_decrease(_rows(weights), _rows(loss_gradient), _rows(step), *self._strengths)

    def estimated_gap(self, weights: np.ndarray, loss_gradient: np.ndarray, objective: float) -> float:
        features, estimate = slice(len(self.factors) - int(self.factors[-1] == 0)), np.inf
        slope = abs(self.subgradient(weights, loss_gradient))[:, features]
        with np.errstate(all="ignore"):
            if self.regulariser.l1_ratio < 1:
                estimate = float((slope**2 / self.l2[..., features]).sum() / 2)
            if self.has_l1:
                excess = float((slope / self.l1[..., features]).max())
                estimate = min(estimate, excess * self.value(weights) + excess * excess * abs(objective))
        return estimate

    def dual_costs(self, correlation: np.ndarray, rounding: Any, weights: np.ndarray) -> Iterator[tuple[float, float]]:
        """θ = 1, and the θ that brings every correlation within its column's L1 strength."""
        rounding = rounding if np.shape(rounding) == correlation.shape else rounding + np.zeros(correlation.shape)
        cost, shrink, shrunk_cost = _dual_costs(_rows(correlation), _rows(rounding), _rows(weights), *self._strengths)
        yield 1.0, cost
        if self.has_l1 and 0 < shrink < np.inf:
            yield shrink, shrunk_cost


def _rows(values: np.ndarray) -> np.ndarray:
    """The one layout for which the kernels are compiled. The strengths have one row, or one per output."""
    return np.ascontiguousarray(values if values.ndim == 2 else values[None])


@kernel
def _value(weights: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
    total = 0.0
    for k in range(len(weights)):
        own, own_l1, own_l2 = weights[k], l1[k % len(l1)], l2[k % len(l2)]
        for j in range(len(own)):
            total += abs(own[j]) * (own_l1[j] + own_l2[j] / 2 * abs(own[j]))
    return total


@scalar_kernel
def _predicted_decrease(
    weights: np.ndarray, gradient: np.ndarray, step: np.ndarray, l1: np.ndarray, l2: np.ndarray
) -> float:
    """Where a sign is kept, the L1 term is linear. Using that avoids subtracting two nearly equal norms."""
    total = 0.0
    for k in range(len(weights)):
        own, own_l1, own_l2 = weights[k], l1[k % len(l1)], l2[k % len(l2)]
        for j in range(len(own)):
            sign = np.sign(own[j] + step[k, j])
            total -= (gradient[k, j] + own_l2[j] * own[j] + own_l1[j] * sign) * step[k, j]
            total -= own_l1[j] * (sign - np.sign(own[j])) * own[j]
    return total


@kernel
def _violations(gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    out = np.empty(gradient.shape)
    for k in range(len(gradient)):
        own_l1 = l1[k % len(l1)]
        for j in range(len(own_l1)):
            out[k, j] = abs(gradient[k, j]) / own_l1[j] if own_l1[j] > 0 else np.inf
    return out


@kernel
def _violators(gradients: np.ndarray, multiples: np.ndarray, l1: np.ndarray) -> np.ndarray:
    excess = np.zeros(len(l1))
    for step in range(len(gradients)):
        for k in range(gradients.shape[1]):
            gradient, multiple = gradients[step, k], multiples[step]
            for j in range(len(l1)):
                excess[j] += 0.0 if abs(gradient[j]) < multiple * l1[j] else 1.0
    return excess > 0


@kernel
def _dual_costs(
    correlation: np.ndarray, rounding: np.ndarray, weights: np.ndarray, l1: np.ndarray, l2: np.ndarray
) -> tuple[float, float, float]:
    """The conjugate at θ = 1, the other θ, and the conjugate there.

    An excess over l1 that rounding can explain may be forgiven, at a charge in proportion to the weight.
    """
    cost, shrink, shrunk_cost = 0.0, np.inf, 0.0
    for k in range(len(weights)):
        own_l1, own_l2 = l1[k % len(l1)], l2[k % len(l2)]
        for j in range(len(own_l1)):
            size = abs(correlation[k, j])
            excess = np.maximum(size - own_l1[j], 0.0)
            forgiven = np.minimum(excess, rounding[k, j])
            charged = _conjugate(excess - forgiven, own_l2[j]) + 2 * forgiven * abs(weights[k, j])
            cost += np.minimum(_conjugate(excess, own_l2[j]), charged)
            if excess > rounding[k, j]:
                shrink = min(shrink, own_l1[j] / (size - forgiven))
    for k in range(len(weights) if 0 < shrink < np.inf else 0):
        own_l1 = l1[k % len(l1)]
        for j in range(len(own_l1)):
            size = abs(correlation[k, j])
            if shrink * size > own_l1[j]:
                shrunk_cost += 2 * min(max(size - own_l1[j], 0.0), rounding[k, j]) * abs(weights[k, j])
    return cost, shrink, shrunk_cost if cost == cost else np.nan


@kernel
def _conjugate(excess: float, l2: float) -> float:
    """One weight's term. It is infinite where the correlation exceeds l1 and there is no l2."""
    return excess * excess / (2 * l2) if excess != 0 else 0.0
