"""Penalties that treat the columns differently: a factor for each, groups that enter together, and bounds.

All are sums over blocks of weights v of l1·‖v‖₂ + l2/2·‖v‖², within a box. In the elastic net each weight is a block of
its own, and in the group lasso (Yuan and Lin 2006) a block is a group's columns in all outputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.arrays import EPS, divide_or_zero
from torchlin.objective.compiled import kernel
from torchlin.objective.penalties.base import Penalty, ScaledPenalty
from torchlin.objective.penalties.elastic_net import ElasticNetPenalty

STORED = 1e-6
"""Rounding to float32 may move a weight past a bound, but by less than this share of it."""


@dataclass(frozen=True, eq=False)
class StructuredPenalty(Penalty):
    """R(w) = Σ_blocks strength·(γ‖w_block‖₂ + (1 − γ)/2·‖w_block‖²), for lower ≤ coefficients ≤ upper.

    The arrays have an entry per feature. `value` is R alone, since the bounds are no term that autograd could follow.
    """

    strengths: np.ndarray
    groups: np.ndarray | None
    """Numbers from 0. With None, every weight is a block."""
    lower: np.ndarray
    upper: np.ndarray
    l1_ratio: float = 1.0

    name = "group"
    is_built_in = has_prox = has_conjugate = True

    @property
    def is_bounded(self) -> bool:  # type: ignore[override]
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def value(self, weights: Tensor) -> Tensor:
        strengths = torch.from_numpy(self.strengths).to(weights)
        if self.groups is None:
            return (strengths * (self.l1_ratio * weights.abs() + (1 - self.l1_ratio) / 2 * weights.square())).sum()
        groups = torch.from_numpy(self.groups).to(weights.device)
        squares = torch.zeros_like(strengths).index_add(0, groups, (strengths * weights).square().sum(dim=0))
        return squares[squares != 0].sqrt().sum()  # the root's slope at zero would be infinite

    def total(self, weights: Tensor) -> Tensor:
        return self.value(weights)

    def scaled(self, alpha: Any, factors: np.ndarray, gain: np.ndarray) -> ScaledPenalty:
        if not (self.is_bounded or np.any(alpha * self.strengths)):
            return ElasticNetPenalty(0.0).scaled(0.0, factors, gain)
        return ScaledStructured(self, alpha, factors, gain)

    def columns(self, index: np.ndarray) -> "StructuredPenalty":
        index = index[index < len(self.strengths)]
        groups = None if self.groups is None else np.unique(self.groups[index], return_inverse=True)[1]
        return replace(
            self, strengths=self.strengths[index], groups=groups, lower=self.lower[index], upper=self.upper[index]
        )

    def snapped(self, coefficients: np.ndarray, precision: float) -> np.ndarray:
        for bound in (self.lower, self.upper):
            coefficients = np.where(_is_at(coefficients, bound, 4 * precision), bound, coefficients)
        return coefficients


class Blocks(NamedTuple):
    """Some weights, flat and sorted so that block k is the range from `starts[k]` to `starts[k + 1]`."""

    order: np.ndarray
    starts: np.ndarray
    factors: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class ScaledStructured(ScaledPenalty):
    """Σ_blocks l1·‖factors·W‖₂ + ½·Σ l2·W², within the box. The weights of a block share their `l1`.

    `alpha` may be a column with one value per output. A block then lies within one output.
    """

    has_prox = has_conjugate = True
    regulariser: StructuredPenalty

    def __init__(self, regulariser: StructuredPenalty, alpha: Any, factors: np.ndarray, gain: np.ndarray) -> None:
        def padded(values: np.ndarray, of_intercept: float) -> np.ndarray:
            return np.append(values, [of_intercept] * (len(factors) - len(values))).astype(values.dtype)

        self.regulariser, self.alpha, self.factors = regulariser, alpha, factors
        strengths, groups = alpha * padded(regulariser.strengths, 0), regulariser.groups
        self.l1, self.l2 = strengths * regulariser.l1_ratio, strengths * (1 - regulariser.l1_ratio) * factors**2
        self.lower, self.upper = (
            padded(np.divide(bound, gain, out=np.full(len(gain), end), where=gain > 0), end)
            for bound, end in ((regulariser.lower, -np.inf), (regulariser.upper, np.inf))
        )
        self.groups = None if groups is None else padded(groups, len(groups))
        self.curvature, self.penalised, self.sizes = self.l2, factors > 0, np.where(factors > 0, factors, 1.0)
        self.unpenalised = strengths == 0
        self.splits = groups is None or np.ndim(alpha) > 0
        self.is_sparse, self.has_free = bool(self.l1.any()), bool((self.unpenalised & self.penalised).any())
        self.is_smooth = not (self.is_sparse or regulariser.is_bounded)

    def value(self, weights: np.ndarray) -> float:
        if (abs(weights - weights.clip(self.lower, self.upper)) > STORED * abs(weights)).any():
            return np.inf
        return float(np.vdot(self._slope(weights) - self.l2 / 2 * weights, weights))

    def prox(self, weights: np.ndarray, step: Any) -> np.ndarray:
        blocks, everything = self.blocks(np.ones(weights.shape, bool)), np.ones_like(weights)
        metric = self.sizes**2 + step * self.l2 * everything
        parts = (weights * self.sizes**2 / metric, metric, step * self.l1 * everything)
        moved = np.empty(weights.size)
        moved[blocks.order] = _prox(*(part.ravel()[blocks.order] for part in parts), *blocks[1:])
        return moved.reshape(weights.shape)

    def blocks(self, chosen: np.ndarray) -> Blocks:
        """Those of `weights[chosen]`."""
        labels = self._labels(len(chosen))[chosen]
        order = np.argsort(labels, kind="stable")
        starts = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
        columns = np.nonzero(chosen)[1][order]
        return Blocks(order, starts, self.sizes[columns], self.lower[columns], self.upper[columns])

    def violations(self, loss_gradient: np.ndarray) -> np.ndarray:
        pull = self._norms(self._unblocked(-loss_gradient, 0 * loss_gradient) / self.sizes)
        return np.divide(pull, self.l1, out=np.full(pull.shape, np.inf), where=self.l1 > 0)

    def subgradient(self, weights: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """J's subgradient of least norm, where a block at zero is measured as R sees it."""
        pull = self._unblocked(-loss_gradient - self._slope(weights), weights)
        absorbed = divide_or_zero(self.l1 + 0 * pull, self._norms(pull / self.sizes)).clip(0, 1)
        return -pull * (1 - absorbed * (self._norms(weights) == 0))

    def imbalance(self, weights: np.ndarray, loss_gradient: np.ndarray) -> float:
        """The greatest slope of J in a block, as a share of that block's `l1`."""
        slope = self._norms(self.subgradient(weights, loss_gradient) / self.sizes)
        return float(divide_or_zero(slope, self.l1 + 0 * slope).max())

    def estimated_gap(self, weights: np.ndarray, loss_gradient: np.ndarray, objective: float) -> float:
        excess = self.imbalance(weights, loss_gradient)
        return excess * self.value(weights) + excess * excess * abs(objective)

    def free(self, weights: np.ndarray, correlation: Any = 0.0) -> np.ndarray:
        is_inside = ~(_is_at(weights, self.lower, STORED) | _is_at(weights, self.upper, STORED))
        return self.unpenalised & (is_inside | (self._unblocked(0 * weights - correlation, weights) != 0))

    def dual_costs(self, correlation: np.ndarray, rounding: Any, weights: np.ndarray) -> Iterator[tuple[float, float]]:
        """The conjugate of a sum is at most the sum of the conjugates at any split of its argument.

        A bound at which a weight rests takes what R's own slope leaves of the pull on it, and R takes the rest.
        """
        slope = self._slope(weights)
        held = -correlation - slope - self._unblocked(-correlation - slope, weights)
        of_box = float(held[held > 0] @ (self.upper + 0 * held)[held > 0])
        of_box += float(held[held < 0] @ (self.lower + 0 * held)[held < 0])
        rest = abs(correlation + held)
        forgiven = np.minimum(rest, rounding)
        norms, l1, l2 = np.broadcast_arrays(self._norms((rest - forgiven) / self.sizes), self.l1, self.l2)
        room = np.divide(l1, norms, out=np.full(norms.shape, np.inf), where=norms > 0)
        for shrink in {float(room[l2 == 0].min(initial=1.0)), float(room[l1 > 0].min(initial=1.0))}:
            if 0 < shrink <= room[l2 == 0].min(initial=1.0):
                excess = (shrink * norms - l1).clip(0) * self.sizes  # only blocks of one weight have an L2 term
                cost = shrink * of_box + float(divide_or_zero(excess**2, 2 * l2).sum())
                yield shrink, cost + 2 * float(np.vdot(forgiven, abs(weights))) + 4 * EPS * abs(of_box)

    def _slope(self, weights: np.ndarray) -> np.ndarray:
        """The gradient of the norms and squares, and 0 in a block that is zero."""
        scaled = weights * self.sizes
        return self.l1 * self.sizes * divide_or_zero(scaled, self._norms(scaled)) + self.l2 * weights

    def _unblocked(self, pull: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The pull on each weight, or 0 if it is against a bound at which the weight rests."""
        if not self.regulariser.is_bounded:
            return pull
        return np.where(_is_at(weights, np.where(pull > 0, self.upper, self.lower), STORED), 0.0, pull)

    def _norms(self, values: np.ndarray) -> np.ndarray:
        """For each weight, the norm of `values` over its block."""
        if self.groups is None:
            return abs(values)
        labels = self._labels(len(values))
        return np.sqrt(np.bincount(labels.ravel(), values.ravel() ** 2))[labels]

    def _labels(self, outputs: int) -> np.ndarray:
        """The number of each weight's block."""
        width = len(self.factors)
        groups = np.arange(width) if self.groups is None else self.groups
        return groups + np.arange(outputs)[:, None] * (width * self.splits)


def _is_at(values: np.ndarray, bound: np.ndarray, precision: float) -> np.ndarray:
    return abs(values - bound) <= precision * abs(values)


@kernel
def _prox(
    z: np.ndarray, metric: np.ndarray, l1: np.ndarray, starts: np.ndarray, factors: np.ndarray, lower: np.ndarray,
    upper: np.ndarray,
) -> np.ndarray:  # fmt: skip
    for k in range(len(starts) - 1):
        block_prox(z, metric, l1[starts[k]], starts[k], starts[k + 1], factors, lower, upper)
    return z


@kernel
def stays_zero(
    pull: np.ndarray, l1: float, start: int, stop: int, factors: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> bool:
    """Whether a block of zeros is optimal, where the rest of the objective has the gradient −pull."""
    total = 0.0
    for j in range(start, stop):
        if lower[j] > 0 or upper[j] < 0:
            return False
        if (upper[j] if pull[j] > 0 else lower[j]) != 0:
            total += (pull[j] / factors[j]) ** 2
    return total <= l1 * l1


@kernel
def block_prox(
    z: np.ndarray, metric: np.ndarray, l1: float, start: int, stop: int, factors: np.ndarray, lower: np.ndarray,
    upper: np.ndarray,
) -> None:  # fmt: skip
    """Overwrite a block of z with the x in the box that minimises ½·Σ metric·(x − z)² + l1·‖factors·x‖.

    Given the norm ρ at the minimum, x = clip(metric·z·ρ/(metric·ρ + l1·factors²)). So ρ solves ρ/‖factors·x(ρ)‖ = 1,
    whose left side is nearly a straight line. Newton's method finds it, within a bracket.
    """
    if l1 == 0 or stop == start + 1:
        for j in range(start, stop):
            z[j] = min(max(np.sign(z[j]) * max(abs(z[j]) - l1 * factors[j] / metric[j], 0.0), lower[j]), upper[j])
        return
    low, high = 0.0, 0.0
    for j in range(start, stop):
        high += (factors[j] * min(max(z[j], lower[j]), upper[j])) ** 2
        z[j] *= metric[j]
    norm = high = 0.0 if stays_zero(z, l1, start, stop, factors, lower, upper) else np.sqrt(high)
    for _ in range(100 if norm else 0):
        square, rate = 0.0, 0.0
        for j in range(start, stop):
            divisor = metric[j] * norm + l1 * factors[j] ** 2
            x = z[j] * norm / divisor
            inside = min(max(x, lower[j]), upper[j])
            term = (factors[j] * inside / norm) ** 2
            square += term
            rate += term * (metric[j] / divisor if inside == x else 1 / norm)
        if abs(square - 1) <= 4 * EPS or high - low <= 4 * EPS * high:
            break
        low, high = (norm, high) if square > 1 else (low, norm)
        norm += (np.sqrt(square) - 1) * square / rate
        norm = norm if low < norm < high else (low + high) / 2
    for j in range(start, stop):
        z[j] = min(max(z[j] * norm / (metric[j] * norm + l1 * factors[j] ** 2), lower[j]), upper[j])
