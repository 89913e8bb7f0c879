"""The losses of generalised linear models: half the unit deviance (McCullagh and Nelder 1989).

That is the negative log-likelihood less its value at a perfect prediction, so it is never negative.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import gammaln, log_wright_bessel

from torchlin.objective.arrays import Array, like, namespace, p_log_p
from torchlin.objective.compiled import inlined, scalar_kernel
from torchlin.objective.elementary import exp, log
from torchlin.objective.losses.base import Loss
from torchlin.objective.losses.soft import SoftLogistic

Mean = Callable[[Array], np.ndarray]
STEEPEST = 300.0
"""Beyond this exponent, eˣ continues along its tangent, so that a wild step has a finite loss and gradient."""
LARGEST_TARGET = 1e100
"""A mean must stay well below that exponential."""
LIFT = 0.3
"""The share of the null model's mean that a start adds to each target. More suits noisy targets, less exact ones."""
KNOTS = 1024
"""Tweedie's density takes longer per row than a fit. For more targets than this, a spline in ln y stands in for it."""


class Tweedie(Loss):
    """For a mean μ = eᶠ and a variance in proportion to μᵖ, with the power p from 1 to 2 (Jørgensen 1987).

    The slope is μ²⁻ᵖ − y·μ¹⁻ᵖ. Its integral from f = ln y is y²⁻ᵖ·(g(2 − p) − g(1 − p)), where g(a) = (eᵃʳ − 1)/a for
    r = f − ln y, and g(0) = r. Where y = 0 it is μ²⁻ᵖ/(2 − p).
    """

    name = "tweedie"
    argument = "power"
    is_deviance = grows_with_target = log_link = True

    def __init__(self, power: float = 1.5) -> None:
        super().__init__(power)

    @property
    def power(self) -> float:
        return float(self.parameters[0])

    @property
    def valid_range(self) -> str:  # type: ignore[override]
        return "above 0" if self.power == 2 else f"at least 0, and at most {LARGEST_TARGET:g}"

    def value(self, scores: Array, target: Array) -> Array:
        a, is_positive = 2 - self.power, target > 0
        y = target.where(is_positive, 1.0)
        r = scores - y.log()
        value = y**a * (_integral_of_exp(a, r) - _integral_of_exp(a - 1, r))
        return value.where(is_positive, _exp(a * scores) / a) if a else value

    def inverse_link(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.exp()

    def variance(self, mean: Array) -> Array:
        return mean**self.power

    def saturated_log_likelihood(self, target: np.ndarray, weight: np.ndarray, dispersion: float) -> float:
        if self.power == 1:
            return weight @ (p_log_p(target) - target - gammaln(target + 1)) / dispersion
        if self.power == 2:
            # For a large shape the exact terms cancel, and Stirling's series takes their place.
            shape, stirling = 1 / dispersion, -np.log(2 * np.pi * dispersion) / 2 - dispersion / 12
            constant = stirling if shape > 1e3 else shape * (np.log(shape) - 1) - gammaln(shape)
            return weight @ (constant - np.log(target))
        log_y, weight = np.log(target[target > 0]), weight[target > 0]  # a mean of 0 gives 0 for certain
        if len(log_y) <= KNOTS:
            return weight @ _log_density_at_mean(log_y, self.power, dispersion)
        from scipy.interpolate import CubicSpline

        knots = np.linspace(log_y.min() - 0.01, log_y.max() + 0.01, KNOTS)
        values = _log_density_at_mean(knots, self.power, dispersion)
        return weight @ CubicSpline(knots, values)(log_y) if np.isfinite(values).all() else np.nan

    def valid_targets(self, target: np.ndarray) -> np.ndarray:
        return target > 0 if self.power == 2 else (target >= 0) & (target <= np.float64(LARGEST_TARGET))

    def null_scores(self, mean: Mean, target: Array, offset: Array) -> np.ndarray:
        xp, a = namespace(offset), 2 - self.power
        centre = mean(offset)
        offset = offset - like(centre, offset)
        with np.errstate(all="ignore"):
            return np.log(mean(target * xp.exp((a - 1) * offset)) / mean(xp.exp(a * offset))) - centre

    def starting_scores(self, target: Array, offset: Array) -> Array:
        """As in iteratively reweighted least squares. The offsets hold the null model, whose mean lifts the zeros."""
        xp = namespace(target)
        return xp.log(target * xp.exp(-offset.clip(-STEEPEST, STEEPEST)) + LIFT)

    def domain(self, target: Array) -> tuple[Any, Any]:
        xp, unbounded = namespace(target), 0 * target + np.inf
        low = -target if self.power == 1 else xp.where(target > 0, -unbounded, 0 * target)
        return low, 1 + 0 * target if self.power == 2 else unbounded

    def conjugate(self, dual: Array, target: Array) -> Array:
        xp, a, is_positive = namespace(dual), 2 - self.power, target > 0
        y = xp.where(is_positive, target, 1.0)
        # With v = u/y²⁻ᵖ, the supremum of u·f − loss(f) is u·ln y plus y²⁻ᵖ times that for a target of 1.
        size = y if a == 1 else y**a
        value = dual * xp.log(y) + size * _conjugate_at_one(dual / size, a)
        return xp.where(is_positive, value, (p_log_p(dual.clip(0)) - dual) / a) if a else value

    def margins(self, scores: Array, target: Array) -> Array:
        return -namespace(scores).where(target > 0, abs(scores), scores)

    @staticmethod
    def kernel(f: Any, y: Any, power: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total, a = 0.0, 2 - power[0]
        for j in range(outputs):
            value, slope[j], curvature[j] = _tweedie(f[j], y[j], a)
            total += value
        return total

    @staticmethod
    @scalar_kernel
    def vector_kernel(f: np.ndarray, y: np.ndarray, power: float) -> np.ndarray:
        out = np.empty((3, len(f)))
        value, slope, curvature = out[0], out[1], out[2]
        if power == 1:  # with a constant power, the compiler drops two of the three exponentials
            for i in range(len(f)):
                value[i], slope[i], curvature[i] = _tweedie(f[i], y[i], 1.0)
        elif power == 2:
            for i in range(len(f)):
                value[i], slope[i], curvature[i] = _tweedie(f[i], y[i], 0.0)
        else:
            for i in range(len(f)):
                value[i], slope[i], curvature[i] = _tweedie(f[i], y[i], 2 - power)
        return out


class Poisson(Tweedie):
    """y·ln(y/μ) − y + μ, for counts and rates."""

    name = "poisson"
    fixed_dispersion = True

    def __init__(self) -> None:
        super().__init__(1.0)


class Gamma(Tweedie):
    """ln(μ/y) + y/μ − 1, for positive amounts whose spread grows in proportion to their mean."""

    name = "gamma"

    def __init__(self) -> None:
        super().__init__(2.0)


class Binomial(SoftLogistic):
    """y·ln(y/μ) + (1 − y)·ln((1 − y)/(1 − μ)), for a share y of successes and μ = σ(f). Weights count the trials."""

    name = "binomial"
    task = "regression"
    is_deviance = fixed_dispersion = weights_are_trials = True
    valid_range = "a share between 0 and 1, with the number of trials as the row's weight"

    def value(self, scores: Array, target: Array) -> Array:
        return super().value(scores, target) - _entropy(target)

    def inverse_link(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.sigmoid()

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def saturated_log_likelihood(self, target: np.ndarray, weight: np.ndarray, dispersion: float) -> float:
        ways = gammaln(weight + 1) - gammaln(weight * target + 1) - gammaln(weight * (1 - target) + 1)
        return ways.sum() - weight @ _entropy(target)

    def valid_targets(self, target: np.ndarray) -> np.ndarray:
        return (target >= 0) & (target <= 1)

    def null_scores(self, mean: Mean, target: Array, offset: Array) -> np.ndarray:
        """Newton's method on the log-odds of the mean prediction, which is done in one step if there is no offset."""

        def log_odds(share: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return np.log(share) - np.log1p(-share.clip(None, 1))

        wanted = log_odds(mean(target))
        scores = wanted - mean(offset)
        for _ in range(100 if np.isfinite(scores).all() else 0):
            p = like(torch.as_tensor(offset + like(scores, offset)).sigmoid(), offset)
            step = (wanted - log_odds(share := mean(p))) * share * (1 - share) / mean(p * (1 - p))
            scores = scores + step.clip(-2, 2)
            if not abs(step).max() > 1e-10:
                break
        return scores

    def conjugate(self, dual: Array, target: Array) -> Array:
        return super().conjugate(dual, target) + _entropy(target)

    @staticmethod
    def kernel(f: Any, y: Any, parameters: Any, outputs: int, slope: Any, curvature: Any) -> float:
        total = _cross_entropy(f, y, parameters, outputs, slope, curvature)
        for j in range(outputs):
            if 0 < y[j] < 1:
                total += y[j] * math.log(y[j]) + (1 - y[j]) * math.log1p(-y[j])
        return total


_cross_entropy = inlined(SoftLogistic.kernel)


def _entropy(p: Array) -> Array:
    return -p_log_p(p) - p_log_p(1 - p)


def _log_density_at_mean(log_y: np.ndarray, power: float, dispersion: float) -> np.ndarray:
    """That of Tweedie's distribution with the mean y. Its series is Wright's generalised Bessel function."""
    a, shape = 2 - power, (2 - power) / (power - 1)
    argument = np.exp(shape * (log_y - np.log((power - 1) * dispersion))) / (a * dispersion)
    values = log_wright_bessel(shape, 0, argument) - log_y - np.exp(a * log_y) / (a * (power - 1) * dispersion)
    return np.where(np.isfinite(values), values, np.nan)  # the argument overflows for a power very near 1


def _exp(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(max=STEEPEST).exp() * (1 + (x - STEEPEST).clamp(min=0))


def _integral_of_exp(a: float, r: torch.Tensor) -> torch.Tensor:
    if a == 0:
        return r
    return ((a * r).clamp(max=STEEPEST).expm1() + math.exp(STEEPEST) * (a * r - STEEPEST).clamp(min=0)) / a


@inlined
def _tweedie(f: float, y: float, a: float) -> tuple[float, float, float]:
    """The loss of one score, its slope and its curvature, for a = 2 − p. It calls nothing, so a loop can vectorise."""
    log_y = log(y if y > 0 else 1.0)
    r, size = f - log_y, y if a == 1 else 1.0 if a == 0 else exp(a * log_y)
    most = STEEPEST - a * log_y  # so that a far row with no weight, such as a held-out one, does not give 0·∞
    grown = 1.0 if a == 0 else exp(min(a * r, most))
    rising, falling = _excess(a, r, grown), _excess(a - 1, r, 1.0 if a == 1 else exp(min((a - 1) * r, most)))
    value, slope = size * (rising - falling), size * (r + a * rising + (1 - a) * falling)
    curvature = size * max(1 + (2 * a - 1) * r + a * a * rising - (1 - a) ** 2 * falling, 0.0)
    return (grown / a, grown, a * grown) if y == 0 else (value, slope, curvature)


@inlined
def _excess(a: float, r: float, grown: float) -> float:
    """(eᵃʳ − 1)/a − r, given eᵃʳ. Its series keeps the digits that a close prediction of a large count would lose."""
    x = a * r
    series = x * r * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040))))))
    return 0.0 if a == 0 else series if abs(x) < 0.01 else (grown - 1 - x) * (1 / a)


def _conjugate_at_one(v: Array, a: float) -> Array:
    """sup_r v·r − g(a) + g(a − 1). The supremum is where eᵃʳ − e⁽ᵃ⁻¹⁾ʳ = v."""
    xp = namespace(v)
    if a in (0, 1):
        w = v if a == 1 else -v
        return (1 + w) * xp.log1p(w.clip(1e-16 - 1)) - w
    if a == 0.5:
        r = 2 * xp.arcsinh(v / 2)
    else:
        # By symmetry, solve for v ≥ 0. c·r − ln(|v| + e⁽ᶜ⁻¹⁾ʳ) is concave and rises, so Newton's method converges.
        c, size = xp.where(v >= 0, 0 * v + a, 0 * v + 1 - a), abs(v)
        r = xp.log1p(size)
        for _ in range(100):
            falling = xp.exp((c - 1) * r)
            step = (c * r - xp.log(size + falling)) / (c + (1 - c) * falling / (size + falling))
            r = r - step
            if not (abs(step) > 1e-9).any():
                break
        r = r * xp.sign(v)
    return v * r - xp.expm1(a * r) / a + xp.expm1((a - 1) * r) / (a - 1)
