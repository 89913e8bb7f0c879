"""The choice between the variants of Newton's method for a loss with a kink."""

from typing import Any

import numpy as np

from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.interior import InteriorPoint
from torchlin.solvers.nonsmooth.smoothing import SmoothedNewton
from torchlin.solvers.smooth.line_search import NO_PROGRESS

LARGEST_MATRIX = 3000
"""The largest side of a matrix that the interior-point method factorises in each step."""
ROWS_PER_WEIGHT = 50
"""With fewer, too many rows lie near the kink for smoothing to save work."""
SCREENED_WIDTH = 500
"""Beyond this many columns, several fits on a working set cost less than one on all columns."""


class NonsmoothNewton(Solver):
    """Smoothing where the rows far outnumber the columns, and the interior-point method elsewhere.

    Smoothing is several times faster on tall data, but can stall. The interior-point method then takes over, if its
    matrix is affordable. `auto` picks this for hinge, absolute and quantile.
    """

    name = "newton"
    takes = ("kink", "l1", "structure", "prox")
    joint = False

    def __init__(
        self, problem: Problem, start: np.ndarray | None = None, screens: bool = True, **settings: Any
    ) -> None:
        count, width = len(problem.rows), problem.rows.width
        largest = LARGEST_MATRIX * (2 if problem.regulariser.l1_ratio == 1 else 1)  # a linear program needs it
        side = width if problem.penalty.is_zero else problem.rows.least_side
        self.affordable = problem.penalty.separable and side <= largest
        short = problem.is_small or count < ROWS_PER_WEIGHT * width
        kind: Any = InteriorPoint if short and self.affordable else SmoothedNewton
        if short and screens and problem.penalty.has_l1 and width > SCREENED_WIDTH:
            kind = GrowingColumns
        self.inner = kind(problem, start)
        self.problem, self.lr, self.iterations, self.bound = problem, None, 0, 0.0
        self._gather()

    @classmethod
    def unsupported(cls, loss: Loss, penalty: Penalty) -> str | None:
        known = loss.smooth or loss.is_piecewise_linear
        return super().unsupported(loss, penalty) if known else "a loss whose kink it does not know"

    @property
    def done(self) -> bool:
        return self.inner.done

    def step(self, certify: bool = False) -> None:
        self.inner.step(certify)
        self._step()

    def certify(self) -> None:
        self.inner.certify()
        self._gather()

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict() | {"iterations": self.iterations}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "room" in state and self.affordable:
            self.inner = InteriorPoint(self.problem, state["weights"])
        self.inner.load_state_dict(state)
        self.iterations = state["iterations"]
        self._gather()

    def _step(self) -> None:
        self.iterations += 1
        inner = self.inner
        if isinstance(inner, SmoothedNewton) and inner.stalled and self.affordable and not inner.proved:
            self.inner = InteriorPoint(self.problem, inner.weights)
        self._gather()

    def _gather(self) -> None:
        self.point, self.stopped, self.bound = self.inner.point, self.inner.stopped, max(self.bound, self.inner.bound)


class GrowingColumns(Solver):
    """Under L1, solve on a few columns, add those that correlate too much with the multipliers, and repeat."""

    checkpointed = ("chosen", "correlation")

    def __init__(self, problem: Problem, start: np.ndarray | None = None) -> None:
        super().__init__(problem, start)
        self.chosen = (self.weights[0] != 0) | (problem.elastic_net.l1 == 0)
        self.correlation = abs(self.point.gradient[0])

    def certify(self) -> None:
        """`_step` has already proved the bound, while it had the multipliers."""

    def _step(self) -> None:
        problem, l1 = self.problem, self.problem.elastic_net.l1
        excess = np.divide(self.correlation, l1, out=np.zeros_like(l1), where=~self.chosen)
        if self.iterations and excess.max() <= 1:
            self.stopped = NO_PROGRESS
        count = min(max(int(self.chosen.sum()) // 2, 100), 2 * int((excess > 1).sum()) + 50)
        self.chosen = self.chosen.copy()
        self.chosen[np.argsort(-excess)[:count]] = True
        part = NonsmoothNewton(problem.columns(np.flatnonzero(self.chosen)), screens=False)
        weights = problem.zeros()
        weights[:, self.chosen] = part.run().weights
        self.point, self.correlation = problem.evaluate(weights), abs(problem.rows.correlate(part.inner.dual)[0])
        self.bound = max(self.bound, bound_from(problem, weights, part.inner.dual))
