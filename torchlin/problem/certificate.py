"""The proof of how close weights are to the optimum: a lower bound on J from a dual point.

Give each row a number u. By the definition of the conjugate, loss(f) ≥ u·f − loss*(u) for every score f. Average this
over the rows, write g = mean(u·z) for the correlation of u with the columns, and use R(w) + g·w ≥ −R*(−g):

    J(w) ≥ −mean loss*(u) − R*(−g)     for every w, the optimum included.

Any u gives a true bound. The slopes of the loss at the optimum give J* itself.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from torchlin.objective.penalty import Penalty

ROUNDING = 64 * float(np.finfo(np.float64).eps)
"""The relative error allowed for in a float64 sum over all rows."""


@dataclass(frozen=True)
class DualPoint:
    """All that the bound needs to know of a dual point u."""

    correlation: np.ndarray
    """g, in the shape of the weights."""
    rounding: np.ndarray | float
    """The size below which an entry of g cannot be told from zero."""
    conjugate: Callable[[float], float]
    """θ ↦ an upper bound on mean loss*(θ·u), for θ in (0, 1]."""


def lower_bound(dual: DualPoint, penalty: Penalty, weights: np.ndarray) -> float:
    """A number that J never goes below. It is 0, which holds for every problem, if `dual` proves no more.

    R* is infinite as soon as a correlation passes a column's L1 strength, unless the column has an L2 term. So u is
    also tried shrunk, by just enough that none does. A column with no penalty needs a correlation of exactly zero,
    which floating point cannot give: an excess at rounding level is let through, and charged at twice the weight.
    """
    size = abs(dual.correlation)
    forgiven = np.minimum((size - penalty.l1).clip(0), dual.rounding)
    charge = 2 * forgiven * abs(weights)

    def bound(shrink: float, cost: np.ndarray) -> float:
        total = float(cost.sum())
        value = -dual.conjugate(shrink) - total if np.isfinite(total) else 0.0
        return value if value > 0 else 0.0  # NaN proves nothing either

    beyond = np.where(size - penalty.l1 > dual.rounding, size - forgiven, 0.0)
    best = bound(1.0, np.minimum(penalty.conjugate(size), penalty.conjugate(beyond) + charge))
    if penalty.has_l1 and beyond.any():
        shrink = float(np.min(np.broadcast_to(penalty.l1, size.shape)[beyond > 0] / beyond[beyond > 0]))
        if shrink > 0:
            best = max(best, bound(shrink, np.where(shrink * size > penalty.l1, charge, 0.0)))
    return best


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
