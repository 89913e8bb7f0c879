"""The algorithms that minimise J, one per file. They see the data only as `Rows`."""

from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.choice import SOLVERS, make_solver, solver_class

__all__ = ["SOLVERS", "Problem", "Solver", "make_solver", "solver_class"]
