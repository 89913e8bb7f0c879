"""Defaults that follow the target's scale, so that a fit is the same in dollars and in millions."""

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import Huber
from torchlin.rows import Rows
from torchlin.solvers import Problem, make_solver

DEFAULT_ALPHA = 1e-4
HUBER_EFFICIENT = 1.345
"""δ in standard deviations. Under normal noise, Huber's fit then keeps 95% of the efficiency of least squares."""
NORMAL_MEDIAN = 0.6745
"""The median of |z| for a standard normal z."""


def default_penalty(l1_ratio: float, degree: int | None, spread: np.ndarray) -> tuple[float, float]:
    """The α and γ that equal α = 1e-4 and the given γ on a target divided by its spread s.

    The loss grows as s^degree, the L1 term as s and the L2 term as s². So an elastic net's γ changes too.
    """
    s = (float(np.sqrt(np.mean(spread**2))) if degree else 1.0) or 1.0
    l1, l2 = l1_ratio * s ** ((degree or 1) - 1), (1 - l1_ratio) * s ** ((degree or 2) - 2)
    return DEFAULT_ALPHA * (l1 + l2), l1 / (l1 + l2)


def capped_spread(rows: Rows, spread: np.ndarray) -> np.ndarray:
    """The target's spread, but at most three robust standard deviations.

    Huber's slopes do not grow with an outlier, so an L1 term that did would set every weight to zero.
    """
    return np.minimum(spread, 3 * _target_scale(rows))


def huber_delta(problem: Problem) -> np.ndarray:
    """1.345 robust standard deviations of each output's residuals, from Huber fits whose δ shrinks in turn.

    The fits are all but unpenalised, so δ does not depend on α. With more than one column for every two rows their
    residuals would understate the noise, and the target's own spread stands in.
    """
    rows = problem.rows
    delta = HUBER_EFFICIENT * _target_scale(rows)
    delta[delta == 0] = 1.0
    if 2 * rows.width > rows.comm.sum((rows.share > 0).sum()):
        return delta
    pilot = problem.changed(factors=np.sign(problem.factors), alpha=DEFAULT_ALPHA / 100, l1_ratio=0.0, tol=1e-6)
    least, weights = 1e-4 * delta, None
    for _ in range(8):
        weights = make_solver("newton", pilot.changed(loss=Huber(delta)), weights).run(50).weights
        residual = to_numpy(rows.scores(weights) - rows.target)
        before, delta = delta, np.maximum(HUBER_EFFICIENT * _robust_scale(rows, residual), least)
        if (delta > 0.9 * before).all():
            break
    return delta


def _target_scale(rows: Rows) -> np.ndarray:
    target = to_numpy(rows.target)
    return _robust_scale(rows, target - rows.median(target) if rows.coordinates.intercept else target)


def _robust_scale(rows: Rows, residual: np.ndarray) -> np.ndarray:
    """The median absolute residual, as a standard deviation. Where most residuals are zero, their mean serves."""
    median, mean = rows.median(abs(residual)), rows.mean(rows.matrix.array(abs(residual)))
    return np.where(median > 0, median / NORMAL_MEDIAN, mean * np.sqrt(np.pi / 2))
