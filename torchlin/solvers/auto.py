"""The choice behind solver="auto"."""

import numpy as np

from torchlin.problem.hessian import EVER_EXPLICIT, FEW_ROWS
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.dual_ascent import DualAscent, suits_dual
from torchlin.solvers.linalg.covariance import LARGEST_COVARIANCE
from torchlin.solvers.nonsmooth.newton import NonsmoothNewton
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.closed_form import ClosedForm, is_wide
from torchlin.solvers.smooth.lbfgs import Lbfgs
from torchlin.solvers.smooth.newton import Newton

MANY_COLUMNS, MANY_WEIGHTS = 200, 300
"""Beyond these sizes, a working set and L-BFGS save more on the Hessian than their extra passes over the rows cost."""


def fastest(problem: Problem) -> type[Solver]:
    """The exact solver that suits this loss, penalty and shape best."""
    loss, rows, penalty = problem.loss, problem.rows, problem.penalty
    if penalty.separable and suits_dual(problem):
        return DualAscent
    if not loss.smooth:
        return NonsmoothNewton
    if not (penalty.is_smooth and penalty.separable):
        return WorkingSets if penalty.is_sparse and (loss.quadratic or rows.width > MANY_COLUMNS) else Newton
    if loss.quadratic:
        if is_wide(rows.width, len(rows)) and _is_uneven(penalty.curvature[penalty.curvature > 0]):
            return Newton  # in the closed form's kernel matrix, one huge raw column would round the others away
        # Without a penalty only the closed form gives the answer of least norm, so it is worth a larger matrix.
        return ClosedForm if rows.least_side <= (EVER_EXPLICIT if penalty.is_zero else FEW_ROWS) else Newton
    many_classes = loss.has_classes and problem.outputs > 2 and problem.outputs * rows.width > MANY_WEIGHTS
    return Lbfgs if many_classes and rows.width <= LARGEST_COVARIANCE else Newton


def _is_uneven(strengths: np.ndarray) -> bool:
    """Whether at least half of them are over a million times the least."""
    return len(strengths) > 0 and 2 * int(np.count_nonzero(strengths > 1e6 * strengths.min())) >= len(strengths)
