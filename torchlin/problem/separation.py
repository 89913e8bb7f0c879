"""Separable classes, and levels whose counts are all zero. With no penalty, J then has no minimiser."""

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.problem.hessian import free_hessian, is_explicit
from torchlin.problem.problem import Point, Problem

SEPARABLE = "the classes are separable, so with no penalty the weights grow without end and J has no minimiser"
PARTLY_SEPARABLE = (
    "some rows are separable from the other classes, so with no penalty some weights grow without end and J has no "
    "minimiser"
)
NO_OPTIMUM = (
    "no finite optimum exists, since the features single out some rows whose targets all lie at an end of the loss's "
    "range, such as a level whose counts are all 0"
)
WIDENS, NARROWS = 0.3, 0.01
"""In log-odds. Newton's step moves a separable row's margin by about 1, and at a true optimum moves none."""


def at_risk(problem: Problem) -> bool:
    return (problem.loss.log_odds is not None or problem.loss.is_deviance) and problem.penalty.has_free


def separates(problem: Problem, point: Point) -> bool:
    """Whether these weights prove separation, by putting every row on its own side for some output."""
    if not (at_risk(problem) and problem.loss.has_classes and problem.penalty.is_zero):
        return False
    if problem.outputs == 1 and point.objective > 0.2:
        return False
    rows = problem.rows
    wrong = problem.loss.margins(rows.scores(point.weights), rows.target) <= 0
    return bool((rows.mean(rows.array(wrong)) == 0).any())


def separates_partly(problem: Problem, weights: np.ndarray) -> bool:
    """Whether Newton's step from these nearly optimal weights still widens some margins, and narrows none."""
    if not at_risk(problem):
        return False
    columns = (free := problem.penalty.free(weights)).all(axis=0)
    if not (columns.any() and is_explicit(problem.unpenalised(), width=int(columns.sum()))):
        return False
    if problem.separable:
        return any(separates_partly(problem.output(j), weights[j : j + 1]) for j in range(problem.outputs))
    rows, log_odds = problem.rows, problem.loss.log_odds or 1.0
    _, slope, curvature = problem.loss.derivatives(rows.scores(weights), rows.target)
    model = free_hessian(problem, free & columns, curvature)
    change = -log_odds * model.problem.rows.scores(model.solve(rows.correlate(slope)[:, columns]))
    counted = rows.share > 0
    margins = problem.loss.margins(change, rows.target)
    widened, narrowed = (rows.comm.most(to_numpy(part[counted])) for part in (abs(change), -margins))
    return widened > WIDENS and narrowed < NARROWS


def outlier_column(problem: Problem, point: Point) -> int | None:
    """A column whose scale is set by outliers so huge that the other rows' values round away, if there is one.

    While such rows are classified correctly they cost nothing, so the optimum may need a weight that neither a solver
    nor the certificate can see.
    """
    if not (problem.loss.has_classes and problem.penalty.separable):
        return None
    rows, penalty, gain = problem.rows, problem.elastic_net, problem.rows.coordinates.gain
    free = ((penalty.l2 < 1e-18) & (penalty.l1 < 1e-11))[: len(gain)] & (gain > 0)
    if not np.count_nonzero(free):
        return None
    losses = problem.loss.derivatives(rows.scores(point.weights), rows.target)[0]
    costly = rows.array(losses > 1e-2)
    if not rows.mean(costly)[0] > 0:
        return None
    mean, variance = rows.reweighted(costly[:, 0]).moments()
    varies = (variance > 0) | ((mean != 0) & (abs(mean) < 1e-150))  # the variance of such values underflows
    lost = np.flatnonzero(free & varies & (variance * gain**2 < 1e-18))
    return int(lost[0]) if len(lost) else None
