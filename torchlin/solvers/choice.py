"""The table of solvers by name."""

from functools import partial
from typing import Any

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.problem.problem import Problem
from torchlin.solvers.auto import fastest
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.newton import NonsmoothNewton
from torchlin.solvers.outputs import PerOutput, ridge_per_output, start_solver
from torchlin.solvers.rescaled import Rescaled
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.closed_form import ClosedForm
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


def solver_class(name: str, loss: Loss, penalty: Penalty) -> type[Solver]:
    """The class behind a name. If it cannot take this loss and penalty, the error says which solvers can."""
    for kind in SOLVERS[name]:
        if kind.unsupported(loss, penalty) is None:
            return kind
    able = [other for other, kinds in SOLVERS.items() if any(kind.unsupported(loss, penalty) is None for kind in kinds)]
    raise InputError(
        f"The solver {name!r} cannot take {SOLVERS[name][-1].unsupported(loss, penalty)}. "
        f"For this loss and penalty, choose from {', '.join([*able, 'autograd'])}."
    )


def has_exact_solver(loss: Loss, penalty: Penalty) -> bool:
    """Whether "auto" has a solver. Newton's method takes whatever any exact solver takes."""
    return any(kind.unsupported(loss, penalty) is None for kind in SOLVERS["newton"])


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
    if problem.relative_alphas is not None:
        solved = ridge_per_output(problem) if name in ("auto", "closed_form") else None
        return solved or PerOutput(
            problem, start, partial(make_solver, name, lr=lr, options=options, batch_size=batch_size)
        )
    if problem.needs_rescaling and (name == "auto" or SOLVERS[name][0].exact):
        make = partial(make_solver, name, options=options)
        # Each output has a unit of its own.
        return (PerOutput if problem.separable else Rescaled)(problem, start, make)
    kind = solver_class("newton" if name == "auto" else name, problem.loss, problem.penalty.regulariser)
    if name == "auto":
        kind = fastest(problem)
    defaults = {"batch_size": batch_size} if batch_size and hasattr(kind.Options, "batch_size") else {}
    return start_solver(kind, problem, start, lr=lr, options=kind.parse_options(defaults | (options or {})))
