"""The proof of how close weights are to the optimum: a lower bound on J from a dual point.

Give each row a number u. By the definition of the conjugate, loss(f) ≥ u·f − loss*(u) for every score f. Average this
over the rows, write g = mean(u·z) for the correlation of u with the columns, and use R(w) + g·w ≥ −R*(−g):

    J(w) ≥ −mean loss*(u) − R*(−g)     for every w, the optimum included.

Any u gives a true bound. The slopes of the loss at the optimum give J* itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchlin.objective.arrays import EPS
from torchlin.objective.penalties import ScaledPenalty

ROUNDING = 64 * EPS
"""The relative error allowed for in a float64 sum over all rows."""


class DualPoint(NamedTuple):
    """All that the bound needs to know of a dual point u."""

    correlation: np.ndarray
    """g, in the shape of the weights."""
    rounding: np.ndarray | float
    """The size below which an entry of g cannot be told from zero."""
    conjugate: Callable[[float], float]
    """θ ↦ an upper bound on mean loss*(θ·u), for θ in (0, 1]."""


def lower_bound(dual: DualPoint, penalty: ScaledPenalty, weights: np.ndarray) -> float:
    """A number that J never goes below. It is 0, which holds for every problem, if `dual` proves no more.

    R* may be infinite at g, as when a correlation exceeds a column's L1 strength. So u is also tried shrunk.
    """
    costs = penalty.dual_costs(dual.correlation, dual.rounding, weights)
    bounds = [-dual.conjugate(shrink) - cost for shrink, cost in costs if math.isfinite(cost)]
    return max((bound for bound in bounds if bound > 0), default=0.0)  # NaN proves nothing either


class Guess(NamedTuple):
    """What a method for whole paths gives for one α."""

    weights: np.ndarray
    objective: float
    bound: float
    """A proved lower bound on J. If it is too low, `weights` are only a start."""


@dataclass(frozen=True)
class Report:
    """How a fit ended, and how far from the optimum."""

    objective: float
    """J of the stored weights on the training rows."""
    gap: float | None
    """An upper bound on J − J*, or None where there is none; `message` then says what was checked."""
    converged: bool
    """Whether gap ≤ tol·J, or the gap is at rounding level because J is near zero."""
    iterations: int
    solver: str
    message: str = ""
