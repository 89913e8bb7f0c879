"""Working sets: with an L1 penalty most weights stay zero, so most columns need only be checked."""

from typing import Any

import numpy as np

from torchlin.problem.hessian import is_explicit
from torchlin.problem.problem import Problem
from torchlin.solvers.smooth.line_search import NO_PROGRESS
from torchlin.solvers.smooth.newton import Newton

FEW_COLUMNS = 100
"""Up to this many columns, copying a working set costs more than its smaller Hessian saves."""


class WorkingSets(Newton):
    """Solve on the support and the columns that most violate optimality, then check all columns, and repeat.

    On the working set, each Newton model is minimised by coordinate descent, finished by Cholesky solves on the
    support. A step costs one pass over all columns. Where the set would hold most of the data, a step is one proximal
    Newton step on everything. `auto` picks this for an L1 term on many columns. See Friedman, Hastie and Tibshirani
    (2010) for the descent, and Johnson and Guestrin (2015) for working sets.
    """

    name = "cd"
    takes = ("l1", "structure")
    checkpointed = (*Newton.checkpointed, "everything")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self.everything = (
            not problem.penalty.is_sparse or problem.gram_loss is not None or problem.rows.width <= FEW_COLUMNS
        )

    def _start(self) -> np.ndarray:
        """A small α on wide rows is approached from above, so that the support never outgrows the rows by much."""
        problem = self.problem
        if not problem.penalty.is_sparse or problem.rows.width <= len(problem.rows) or problem.linear_term is not None:
            return super()._start()
        violations = problem.penalty.violations(problem.evaluate(weights := problem.zeros()).gradient)
        excess = float(violations[np.isfinite(violations)].max(initial=0))
        for factor in 3.0 ** np.arange(np.log(max(excess, 1)) // np.log(3) - 2, 0, -1):
            stage = WorkingSets(problem.changed(alpha=factor * problem.alpha), weights)
            weights = stage.descend(1e-3 * stage.objective, max_steps=8).weights
        return weights

    def _step(self) -> None:
        problem, point = self.problem, self.point
        if not self.everything:
            chosen, complete = self._choose()
            self.everything = len(chosen) > problem.rows.width / 2 or self._is_bulky(chosen)
        if self.everything:
            super()._step()
            return
        inner = Newton(problem.columns(chosen), point.weights[:, chosen])
        # Precision is wasted while columns are still missing from the set.
        inner.descend(abs(point.objective) * (min(problem.tol, 1e-6) ** 2 if complete else 1e-4), max_steps=30)
        weights = problem.zeros()
        weights[:, chosen] = inner.weights
        self.point = problem.evaluate(weights)
        self.predicted_decrease = max(point.objective - self.objective, 0.0)
        if complete and self.predicted_decrease == 0 and self.iterations:
            self.stopped = NO_PROGRESS

    def _choose(self) -> tuple[np.ndarray, bool]:
        """The working set, and whether it holds every column whose weight should move."""
        violation, width = self.problem.penalty.violations(self.point.gradient).max(axis=0), self.problem.rows.width
        violation[self.weights.any(axis=0)] = np.inf
        support, wanted = int(np.isinf(violation).sum()), int((violation > 1).sum())
        # A few spare columns cost little, and often save another pass over all of them. With many rows per
        # column the set stays well conditioned, so it may grow faster.
        size = min(support + max(support, 40, len(self.problem.rows) // 10), wanted + max(wanted // 8, 20), width)
        least = max(np.partition(violation, -size)[-size], min(violation.max(), 1e-300))
        return np.flatnonzero(violation >= least), size >= wanted  # a group's columns tie, and so enter together

    def _is_bulky(self, chosen: np.ndarray) -> bool:
        """A few frequent words hold most of a text's values. Such a set pays only if its Hessian can be formed."""
        return not is_explicit(self.problem, width=len(chosen)) and self.problem.rows.holds_most_values(chosen)

    def _settled(self) -> bool:
        return not self.everything or super()._settled()

    def _may_converge(self) -> bool:
        if self.everything:
            return super()._may_converge()
        return self.problem.estimated_gap(self.point) <= self.problem.allowed_gap(self.objective)
