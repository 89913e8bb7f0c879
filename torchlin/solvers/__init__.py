"""The algorithms that minimise J, one per file. They see the data only as `Rows`."""

from torchlin.solvers.base import Solver
from torchlin.solvers.choice import SOLVERS, make_solver, solver_class
from torchlin.solvers.problem import Problem

__all__ = ["SOLVERS", "Problem", "Solver", "make_solver", "solver_class"]
