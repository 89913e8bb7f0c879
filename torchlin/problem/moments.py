"""The mean and variance of each column, also where rounding, underflow or overflow would falsify them."""

import numpy as np
import scipy.sparse

from torchlin.errors import InputError
from torchlin.objective.arrays import EPS, EXTREME, is_extreme, power_of_two, to_numpy
from torchlin.objective.compiled import scalar_kernel
from torchlin.rows.coordinates import MOST_MOVES, moments_from_sums
from torchlin.rows.rows import Rows

ROUNDING_SPREAD = 4 * EPS
SINGLE_ROUNDING_SPREAD = 2 * float(np.finfo(np.float32).eps)
"""The standard deviation, as a share of the mean, that is put down to rounding in float64 and in float32.

Higher values would catch longer sums, and lose real columns such as a date written 20240131 in float32.
"""
ROUNDING_REACH = 4
"""No value of such a column lies further from the mean than this many of those spreads. A rare real value does."""
LARGEST_WIDENED = 2**16
"""Below this, float64 values that all fit float32 were rounded to it. Above, they may be whole numbers."""
LARGEST_SQUARED = 1e154
SAMPLED_VALUES = 2**14
"""How many values are searched for tiny ones that cancel in their column's mean. More would cost every sparse fit."""


class NotFinite(InputError):
    """A sum over the rows overflowed, or met NaN."""


def column_moments(rows: Rows, with_gram: bool) -> tuple[Rows, np.ndarray, np.ndarray]:
    """A view of the rows, and its means and variances. A column that varies by rounding alone has variance 0.

    If some columns are of extreme size, the view is of a copy in which they are divided by their `Rows.units`.
    """
    rows, is_single = rows.replace(coordinates=rows.coordinates), rows.precision > EPS
    mean, variance = rows.moments(with_gram)
    if _are_ordinary(mean, variance):
        return rows, mean, variance
    size = np.maximum(abs(mean), np.sqrt(variance))
    if is_extreme(size).any() or (not is_single and not size.all() and _holds_tiny_values(rows)):
        rows = _in_units(rows)
        mean, variance = rows.moments(with_gram)
    variance[_rounding_columns(rows, mean, np.sqrt(variance), is_single)] = 0.0
    return rows, mean, variance


def target_moments(rows: Rows, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each target's mean, and its root mean square about that. Unless `centred`, the mean is taken to be zero."""

    def of(target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = zeros = np.zeros(target.shape[1])
        for _ in range(MOST_MOVES):
            mean, variance, cancelled = moments_from_sums(*rows.comm.sums(*_sums_about(mean, target, share)), mean)
            if not np.count_nonzero(cancelled):
                break
        return (mean, np.sqrt(variance)) if centred else (zeros, np.sqrt(variance + mean * mean))

    target, share = to_numpy(rows.target), to_numpy(rows.share)
    mean, spread = of(target)
    if all(1 / EXTREME <= size <= EXTREME for size in spread.tolist()):
        return mean, spread
    ends = rows.comm.each([target.max(axis=0, initial=-np.inf), (-target).max(axis=0, initial=-np.inf)]).max(axis=0)
    if centred and not np.isfinite(ends.sum(axis=0)).all():
        raise NotFinite("The differences between the targets overflow float64. Rescale them.")
    target = np.where(share[:, None] > 0, target, 0.0)
    unit = power_of_two(rows.comm.each(abs(target).max(axis=0, initial=0)).max(axis=0))
    mean, spread = of(target / unit)
    return mean * unit, spread * unit


@scalar_kernel
def _sums_about(origin: np.ndarray, target: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Matrix.squares` for a target of any layout, in place."""
    first, second = np.zeros(len(origin) + 1), np.zeros(len(origin) + 1)
    for i in range(len(share)):
        if share[i] != 0:
            for k in range(len(origin)):
                moved = target[i, k] - origin[k]
                first[k] += share[i] * moved
                second[k] += share[i] * moved * moved
            first[-1] += share[i]
    return first, second


@scalar_kernel
def _are_ordinary(mean: np.ndarray, variance: np.ndarray) -> bool:
    """Whether all columns vary by more than rounding, and none is of extreme size."""
    for j in range(len(mean)):
        least = max(EXTREME**-2, (SINGLE_ROUNDING_SPREAD * mean[j]) ** 2)
        if not (variance[j] > least and variance[j] + mean[j] ** 2 < EXTREME**2):
            return False
    return True


def is_rounding(
    mean: np.ndarray, spread: np.ndarray, reach: np.ndarray, is_single: bool, fits_single: np.ndarray
) -> np.ndarray:
    """Whether each column is constant but for rounding. `reach` is the greatest distance of a value from the rest."""
    was_single = is_single | (fits_single & (abs(mean) < LARGEST_WIDENED))
    limit = np.where(was_single, SINGLE_ROUNDING_SPREAD, ROUNDING_SPREAD) * abs(mean)
    return (spread <= limit) & (reach <= ROUNDING_REACH * limit)


def check_span(smallest: np.ndarray, largest: np.ndarray) -> None:
    """Refuse a column of ordinary values beside some whose squares overflow. No unit would hold the squares of both."""
    refused = ~np.isfinite(largest) | ((largest > LARGEST_SQUARED) & (smallest < largest / LARGEST_SQUARED))
    if refused.any():
        raise NotFinite(
            f"The squares of column {refused.argmax()} overflow float64, and it also holds far smaller values. "
            "Clip or remove its largest values."
        )


def _rounding_columns(rows: Rows, mean: np.ndarray, spread: np.ndarray, is_single: bool) -> np.ndarray:
    """Only the columns whose spread is small enough are read."""
    suspects = np.flatnonzero((spread > 0) & is_rounding(mean, spread, 0 * mean, is_single, spread > 0))
    if not len(suspects):
        return suspects
    values, mean = rows.matrix.columns(suspects).raw()[to_numpy(rows.share) > 0], mean[suspects]
    own = abs(values - mean).max(axis=0, initial=0), (values != values.astype(np.float32)).any(axis=0)
    reach, is_wide = rows.comm.each(own).max(axis=0)
    return suspects[is_rounding(mean, spread[suspects], reach, is_single, is_wide == 0)]


def _holds_tiny_values(rows: Rows) -> bool:
    values = rows.matrix.values
    if scipy.sparse.issparse(values):
        values = values.data[:, None]
    sizes = abs(to_numpy(values[:: len(values) * values.shape[1] // SAMPLED_VALUES + 1]).astype(np.float64))
    return rows.comm.sum(((sizes > 0) & (sizes < 1 / EXTREME)).any()) > 0


def _in_units(rows: Rows) -> Rows:
    """Powers of two round nothing."""
    counted = np.flatnonzero(to_numpy(rows.share))
    smallest, largest = zip(*rows.comm.collect(rows.matrix.rows(counted).extent()), strict=True)
    check_span(np.min(smallest, axis=0), size := np.max(largest, axis=0))
    units = np.where(is_extreme(size), power_of_two(size), 1.0)
    if (units == 1).all():
        return rows
    return rows.replace(matrix=rows.matrix.divided(units), units=units * (1.0 if rows.units is None else rows.units))
