"""Defaults that follow the target's scale, so that a fit is the same in dollars and in millions."""

from dataclasses import replace

import numpy as np

from torchlin.objective.arrays import Array, to_numpy
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.problem.problem import RIDGE
from torchlin.rows import Rows
from torchlin.rows.blocks import fill_rows
from torchlin.solvers import Problem, make_solver

DEFAULT_ALPHA = 1e-4
NORMAL_MEDIAN = 0.6745
"""The median of |z| for a standard normal z."""


def default_penalty(problem: Problem, spread: np.ndarray) -> tuple[float, Penalty]:
    """The α and R that equal α = 1e-4 and the problem's own R on a target divided by its spread s.

    The loss grows as s^degree, the L1 term as s and the L2 term as s². So an elastic net's γ changes too. How a
    user's penalty grows is unknown, so it gets a plain 1e-4.
    """
    l1_ratio, degree = problem.regulariser.l1_ratio, problem.loss.degree
    if not problem.regulariser.is_built_in:
        return DEFAULT_ALPHA, problem.regulariser
    if problem.loss.robust and l1_ratio:
        # The loss's slopes do not grow with an outlier, so an L1 term that did would set every weight to zero.
        spread = np.minimum(spread, 3 * _target_scale(problem.rows))
    unit = 1.0 if problem.target_units is None else float(problem.target_units.max())
    s = (unit * float(np.sqrt(np.mean((spread / unit) ** 2))) if degree else 1.0) or 1.0
    l1, l2 = l1_ratio * s ** ((degree or 1) - 1), (1 - l1_ratio) * s ** ((degree or 2) - 2)
    return DEFAULT_ALPHA * problem.loss_size * (l1 + l2), replace(problem.regulariser, l1_ratio=l1 / (l1 + l2))  # type: ignore[type-var]


def adapted_loss(problem: Problem) -> Loss:
    """The problem's loss; if it `needs_scale`, for the robust standard deviation of each output's residuals.

    That comes from pilot fits, each at the scale that the one before found. They are all but unpenalised, so the
    scale does not depend on α. With more than one column for every two rows their residuals would understate the
    noise, and the target's own spread is used.
    """
    rows, loss = problem.rows, problem.loss
    if not loss.needs_scale:
        return loss
    scale = _target_scale(rows)
    if 2 * rows.width > rows.comm.sum((rows.share > 0).sum()):
        return loss.with_scale(scale)
    pilot = problem.changed(factors=np.sign(problem.factors), alpha=DEFAULT_ALPHA / 100, regulariser=RIDGE, tol=1e-6)
    least, weights = 1e-4 * scale, None
    for _ in range(8):
        weights = make_solver("newton", pilot.changed(loss=loss.with_scale(scale)), weights).run(50).weights
        sizes = rows.map_scores(weights, lambda scores, span: abs(scores - rows.target[span]))
        before, scale = scale, np.maximum(_robust_scale(rows, sizes), least)
        del sizes
        if (scale >= 0.9 * before).all():
            break
    return loss.with_scale(scale)


def _target_scale(rows: Rows) -> np.ndarray:
    centre = rows.array(rows.median(to_numpy(rows.target))) if rows.coordinates.intercept else 0.0
    return _robust_scale(rows, fill_rows(lambda target: abs(target - centre), rows.target))


def _robust_scale(rows: Rows, sizes: Array) -> np.ndarray:
    """The median of the residuals' `sizes`, as a standard deviation. Where most are zero, their mean serves."""
    median, mean = rows.median(to_numpy(sizes)), rows.mean(sizes)
    return np.where(median > 0, median / NORMAL_MEDIAN, mean * np.sqrt(np.pi / 2))
