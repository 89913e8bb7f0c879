"""The change of variables between the user's units and a solver's. It never changes J."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.arrays import EPS, EXTREME, is_extreme, namespace, power_of_two
from torchlin.objective.compiled import scalar_kernel
from torchlin.objective.losses import Loss, WithOffset
from torchlin.objective.penalties import Penalty
from torchlin.problem.gram import suits_gram
from torchlin.problem.moments import NotFinite, column_moments, target_moments
from torchlin.problem.problem import RIDGE, Problem
from torchlin.rows.blocks import map_rows
from torchlin.rows.coordinates import Coordinates
from torchlin.rows.disk import is_windowed
from torchlin.rows.rows import Rows

SAME_SCALE = 1e-11
"""The order of a sum moves a mean or a spread by less than this share of the spread, and one changed row by more."""


def is_same(first: Any, second: Any) -> bool:
    """Whether numbers that come from the scales, in one shape, are equal but for rounding."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=SAME_SCALE, atol=0)


@dataclass(frozen=True)
class Scaling:
    """A solver's weights W give the scores W·[(x − shift)·gain, 1] + target_shift."""

    shift: np.ndarray
    gain: np.ndarray
    factors: np.ndarray
    """Per feature, what turns a solver's weight into the weight that is penalised."""
    target_shift: np.ndarray
    target_scale: np.ndarray
    """The size of each output, as a power of two, so that dividing the weights by it rounds nothing."""
    intercept: bool

    @classmethod
    def identity(cls, features: int, outputs: int, intercept: bool) -> "Scaling":
        ones = np.ones(features)
        return cls(np.zeros(features), ones, ones, np.zeros(outputs), np.ones(outputs), intercept)

    def matches(self, other: "Scaling") -> bool:
        """Whether the two are equal, or differ as sums over the same rows may on another machine or device."""
        if self.intercept != other.intercept or not np.array_equal(self.target_scale, other.target_scale):
            return False
        moves = (
            abs(self.shift - other.shift) * self.gain,
            abs(self.target_shift - other.target_shift) / self.target_scale,
        )
        is_in_place = all((move <= SAME_SCALE).all() for move in moves) and is_same(self.gain, other.gain)
        return is_in_place and is_same(self.factors, other.factors)

    def to_user(
        self, weights: np.ndarray, penalty: Penalty = RIDGE, precision: float = EPS
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and the intercepts. `weights` may have leading axes, and are rounded to this `precision`."""
        coefficients = weights[..., : len(self.gain)] * self.gain
        coefficients += 0.0  # this turns −0 into 0
        coefficients = penalty.snapped(coefficients, precision)
        if not self.intercept:
            return coefficients, np.zeros(weights.shape[:-1])
        return coefficients, weights[..., -1] - coefficients @ self.shift + self.target_shift

    def from_user(self, coefficients: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        weights = np.divide(coefficients, self.gain, out=np.zeros_like(coefficients), where=self.gain != 0)
        if not self.intercept:
            return weights
        return np.column_stack([weights, intercepts + coefficients @ self.shift - self.target_shift])


class ScaledProblem(NamedTuple):
    """A problem, and the way back from its weights to the user's units."""

    problem: Problem
    scaling: Scaling


@dataclass(frozen=True)
class Standardisation:
    """How a model's settings turn any set of rows, such as a fold, into a problem."""

    loss: Loss
    outputs: int
    standardize: bool
    intercept: bool
    tol: float
    raw: bool = False
    """Whether solvers see the columns and the target as they are, which the textbook's steps need."""

    def centre_target(self, rows: Rows) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The rows with a target near zero, what was subtracted from it, and its spread about that."""
        if rows.comm.sum(is_windowed(rows.target)):
            if self.loss.quadratic and not self.raw:
                mean, spread = target_moments(rows, centred=self.intercept)
                # The windows of a standardised series need no shift, and so no copy.
                if ((spread > abs(mean)) & ~is_extreme(spread * spread)).all():
                    return rows, np.zeros(self.outputs), spread
            rows = rows.replace(target=rows.array(rows.target))
        if isinstance(self.loss, WithOffset) and self.intercept and not self.raw:
            return _at_null_model(rows, self.loss)
        if self.loss.degree is None or self.raw:
            return rows, np.zeros(self.outputs), np.ones(self.outputs)
        mean, spread = target_moments(rows, centred=self.intercept)
        if not self.intercept:
            return rows, mean, spread
        row = rows.array(shift := _with_few_digits(mean, spread))
        return rows.replace(target=map_rows(lambda part: part - row, rows.target)), shift, spread

    @np.errstate(all="ignore")
    def problem_of(self, rows: Rows, target_shift: np.ndarray, spread: np.ndarray) -> ScaledProblem:
        """The problem with no penalty yet, on rows from `centre_target`, standardised by their own moments."""
        rows, shift, variance = column_moments(rows, with_gram=suits_gram(self.loss, rows))
        gain, deviation, overflowing = _gains(shift, variance, self.intercept)
        if overflowing >= 0:
            raise NotFinite(f"The squares of column {overflowing} overflow float64. Rescale it.")
        if self.raw:
            gain = np.ones_like(gain) if rows.units is None else rows.units
        if self.raw or not self.intercept:
            shift = np.zeros_like(shift)
        coordinates, standardised = Coordinates(shift, gain, self.intercept), deviation * gain
        if rows.units is not None:
            shift, gain = shift * rows.units, gain / rows.units
            if not np.isfinite(gain).all():
                raise NotFinite(f"Column {np.argmax(gain)} varies by too little for float64 to divide by. Rescale it.")
        factors = _factors(standardised if self.standardize else gain, gain, self.intercept)
        rows, scale = rows.replace(coordinates=coordinates), power_of_two(spread)
        units = None if min(sizes := scale.tolist()) >= 1 / EXTREME and max(sizes) <= EXTREME else scale
        problem = Problem(rows, self.loss, self.outputs, factors, 0.0, RIDGE, self.tol, target_units=units)
        return ScaledProblem(problem, Scaling(shift, gain, factors[: len(gain)], target_shift, scale, self.intercept))


@scalar_kernel
def _with_few_digits(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The mean to a thousandth of the spread. Subtracting that from whole numbers, or from large ones, is exact."""
    shift, scale = mean.copy(), power_of_two(spread)
    for k in range(len(mean)):
        grain = scale[k] / 1024
        if spread[k] > 0 and grain > 0:
            shift[k] = np.rint(mean[k] / grain) * grain
    return shift


@scalar_kernel
def _gains(mean: np.ndarray, variance: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """What brings each column to a mean square of 1, its standard deviation, and the first column that overflows.

    A constant column has no unit variance to be scaled to. Unless `centred`, its size stands for its deviation.
    """
    gain, deviation = np.zeros(len(mean)), np.zeros(len(mean))
    for j in range(len(mean)):
        size = np.sqrt(variance[j] if centred else variance[j] + mean[j] ** 2)
        if not np.isfinite(size):
            return gain, deviation, j
        if size > 0:
            gain[j], deviation[j] = 1 / size, np.sqrt(variance[j]) if variance[j] > 0 else size
    return gain, deviation, -1


@scalar_kernel
def _factors(own: np.ndarray, gain: np.ndarray, intercept: bool) -> np.ndarray:
    """Each column's `own` factor, but 1 for a column that is not used, and then 0 for an intercept."""
    factors = np.zeros(len(gain) + intercept)
    for j in range(len(gain)):
        factors[j] = own[j] if gain[j] > 0 else 1.0
    return factors


def _at_null_model(rows: Rows, loss: WithOffset) -> tuple[Rows, np.ndarray, np.ndarray]:
    """`centre_target` for a loss with a link: the offsets take in the intercepts, so that zero weights start well."""
    target, offset = loss.parts(rows.target)
    shift = loss.inner.null_scores(rows.mean, target, offset)
    if not np.isfinite(shift).all():
        raise InputError(
            "No finite intercept fits this target. Either all its values lie at one end of the loss's range, such as "
            "0, or the offsets are huge. An offset is on the scale of the scores, such as the logarithm of an exposure."
        )
    shifted = map_rows(lambda y, o: namespace(o).hstack([y, o + rows.array(shift)]), target, offset)
    return rows.replace(target=shifted), shift, np.ones(loss.outputs)
