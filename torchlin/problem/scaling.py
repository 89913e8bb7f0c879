"""The change of variables between the user's units and a solver's. It never changes J."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.arrays import EPS, EXTREME, Array, is_extreme, namespace, power_of_two, to_numpy
from torchlin.objective.losses import Loss, WithOffset
from torchlin.objective.penalties import Penalty
from torchlin.problem.gram import suits_gram
from torchlin.problem.moments import NotFinite, column_moments
from torchlin.problem.problem import RIDGE, Problem
from torchlin.rows.blocks import map_rows
from torchlin.rows.coordinates import Coordinates
from torchlin.rows.disk import is_windowed
from torchlin.rows.rows import Rows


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

    def equals(self, other: "Scaling") -> bool:
        return all(np.array_equal(mine, vars(other)[name]) for name, mine in vars(self).items())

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
            spread = _spread_near_zero(rows, self.intercept) if self.loss.quadratic and not self.raw else None
            if spread is not None:
                return rows, np.zeros(self.outputs), spread
            rows = rows.replace(target=rows.array(rows.target))
        if isinstance(self.loss, WithOffset) and self.intercept and not self.raw:
            return _at_null_model(rows, self.loss)
        if self.loss.degree is None or self.raw:
            return rows, np.zeros(self.outputs), np.ones(self.outputs)
        first = _heaviest_target(rows)
        offset = _minus(rows.target, first) if self.intercept else rows.target
        mean = rows.mean(offset) if self.intercept else np.zeros(self.outputs)
        spread = root_mean_square(rows, _minus(offset, rows.array(mean)))
        if not self.intercept:
            return rows, mean, spread
        # With few digits in the shift, subtracting it from whole numbers, or from large ones, is exact.
        grain = np.maximum(power_of_two(spread) / 1024, math.ulp(0))
        shift = to_numpy(first) + mean
        shift = np.where(spread > 0, np.rint(shift / grain) * grain, shift)
        return rows.replace(target=_minus(rows.target, rows.array(shift))), shift, spread

    def problem_of(self, rows: Rows, target_shift: np.ndarray, spread: np.ndarray) -> ScaledProblem:
        """The problem with no penalty yet, on rows from `centre_target`, standardised by their own moments."""
        with np.errstate(all="ignore"):
            rows, mean, variance = column_moments(rows, with_gram=suits_gram(self.loss, rows))
            size = np.sqrt(variance if self.intercept else variance + mean**2)
        if not np.isfinite(size).all():
            raise NotFinite(f"The squares of column {np.argmin(np.isfinite(size))} overflow float64. Rescale it.")
        shift, gain = mean, np.divide(1, size, out=np.zeros(len(size)), where=size > 0)
        if self.raw:
            gain = np.ones_like(gain) if rows.units is None else rows.units
        if self.raw or not self.intercept:
            shift = np.zeros_like(mean)
        coordinates = Coordinates(shift, gain, self.intercept)
        # A constant column has no unit variance to be scaled to. With no intercept it is penalised by its size.
        standardised = np.where(variance > 0, np.sqrt(variance), size) * gain if self.standardize else None
        if rows.units is not None:
            shift, gain = shift * rows.units, gain / rows.units
            if not np.isfinite(gain).all():
                raise NotFinite(f"Column {np.argmax(gain)} varies by too little for float64 to divide by. Rescale it.")
        factors = np.where(gain > 0, gain if standardised is None else standardised, 1.0)
        rows, scale = rows.replace(coordinates=coordinates), power_of_two(spread)
        all_factors = np.concatenate((factors, [0.0])) if self.intercept else factors
        units = None if min(sizes := scale.tolist()) >= 1 / EXTREME and max(sizes) <= EXTREME else scale
        problem = Problem(rows, self.loss, self.outputs, all_factors, 0.0, RIDGE, self.tol, target_units=units)
        return ScaledProblem(problem, Scaling(shift, gain, factors, target_shift, scale, self.intercept))


def _minus(values: Array, row: Array) -> Array:
    return map_rows(lambda part: part - row, values)


def _spread_near_zero(rows: Rows, intercept: bool) -> np.ndarray | None:
    """That of a target which needs no shift, as the windows of a standardised series do not. It copies nothing."""
    (square,) = rows.comm.sums(np.einsum("i,ij,ij->j", rows.share, rows.target, rows.target))
    variance = square - intercept * rows.mean(rows.target) ** 2
    return np.sqrt(variance) if ((2 * variance > square) & ~is_extreme(square)).all() else None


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


def root_mean_square(rows: Rows, values: Array) -> np.ndarray:
    """That of each column of `values`, even if their squares underflow or overflow."""
    result = np.sqrt(rows.mean(map_rows(lambda part: part**2, values)))
    if all(1 / EXTREME <= size <= EXTREME for size in result.tolist()):
        return result
    values = np.where(to_numpy(rows.share)[:, None] > 0, to_numpy(values), 0.0)
    largest = rows.comm.each(abs(values).max(axis=0, initial=0)).max(axis=0)
    if not np.isfinite(largest).all():
        raise NotFinite("The differences between the targets overflow float64. Rescale them.")
    unit = power_of_two(largest)
    return np.sqrt(rows.mean(rows.array(values / unit) ** 2)) * unit


def _heaviest_target(rows: Rows) -> Array:
    """The target of the row with the largest weight. Subtracting it makes a constant target exactly zero."""
    top = rows.share.max() if len(rows.share) else None  # NumPy's argmax would copy shares that are on disk
    own = [] if top is None else [(float(top), to_numpy(rows.target[int(to_numpy(rows.share == top).argmax())]))]
    heaviest = max((row for shard in rows.comm.collect(own) for row in shard), key=lambda row: row[0])
    return rows.array(heaviest[1])
