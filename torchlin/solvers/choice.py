"""The table of solvers, and the choice behind "auto"."""

from functools import partial
from typing import Any

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.losses import Loss
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.linalg.covariance import LARGEST_COVARIANCE
from torchlin.solvers.nonsmooth.dual_ascent import DualAscent, suits_dual
from torchlin.solvers.nonsmooth.newton import NonsmoothNewton
from torchlin.solvers.outputs import PerOutput
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.closed_form import ClosedForm, fits_closed_form
from torchlin.solvers.smooth.lbfgs import Lbfgs
from torchlin.solvers.smooth.newton import Newton
from torchlin.solvers.textbook.gd import GradientDescent
from torchlin.solvers.textbook.sag import Sag, Saga
from torchlin.solvers.textbook.sgd import StochasticGradient

SOLVERS: dict[str, tuple[type[Solver], ...]] = {
    "closed_form": (ClosedForm,),
    "newton": (Newton, NonsmoothNewton),
    "lbfgs": (Lbfgs,),
    "cd": (WorkingSets,),
    "gd": (GradientDescent,),
    "sgd": (StochasticGradient,),
    "sag": (Sag,),
    "saga": (Saga,),
}
"""For each name, the classes that go by it. The first that takes the loss and the penalty is used."""


def solver_class(name: str, loss: Loss, has_l1: bool) -> type[Solver]:
    """The class behind a name. If it cannot take this loss and penalty, the error says which solvers can."""
    for kind in SOLVERS[name]:
        if kind.unsupported(loss, has_l1) is None:
            return kind
    able = [other for other, kinds in SOLVERS.items() if any(kind.unsupported(loss, has_l1) is None for kind in kinds)]
    raise InputError(
        f"The solver {name!r} cannot take {SOLVERS[name][-1].refusal(loss, has_l1)}. "
        f"For this loss and penalty, choose from {', '.join([*able, 'autograd'])}."
    )


def fastest(problem: Problem) -> str:
    """The name of the exact solver that suits this loss, penalty and shape best."""
    loss, rows = problem.loss, problem.rows
    if not loss.smooth:
        return "newton"
    if problem.penalty.has_l1:
        return "cd" if loss.quadratic or rows.width > 200 else "newton"
    if loss.quadratic:
        strengths = problem.penalty.l2[problem.penalty.l2 > 0]
        if rows.width > max(len(rows), 300) and len(strengths) and np.median(strengths) > 1e6 * strengths.min():
            return "newton"  # one huge raw column would drown the others in the closed form's matrix of rows
        # Without a penalty only the closed form gives the answer of least norm, so it is worth a larger matrix.
        return "closed_form" if fits_closed_form(problem, 4000 if problem.penalty.is_zero else 2000) else "newton"
    many_weights = problem.outputs * rows.width > 300 and problem.outputs > 2
    if many_weights and loss.task == "classification" and rows.width <= LARGEST_COVARIANCE:
        return "lbfgs"
    return "newton"


def make_solver(
    name: str,
    problem: Problem,
    start: np.ndarray | None = None,
    *,
    lr: float | None = None,
    options: dict[str, Any] | None = None,
    batch_size: int | None = None,
) -> Solver:
    """A solver that is ready for its first step. `options` are the user's, and `batch_size` is the loader's."""
    kind = solver_class(fastest(problem) if name == "auto" else name, problem.loss, problem.penalty.has_l1)
    if name == "auto" and suits_dual(problem):
        kind = DualAscent
    defaults = {"batch_size": batch_size} if batch_size and hasattr(kind.Options, "batch_size") else {}
    make = partial(kind, lr=lr, options=kind.parse_options(defaults | (options or {})))
    independent = problem.outputs > 1 and not problem.loss.coupled
    if independent and (not kind.joint or (kind is Lbfgs and problem.loss.task == "regression")):
        return PerOutput(problem, start, make)
    return make(problem, start)
