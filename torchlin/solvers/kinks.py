"""Which of its two forms Newton's method takes for a loss with a kink."""

from typing import Any

import numpy as np

from torchlin.objective.losses import Kinked, Loss
from torchlin.solvers.base import Solver
from torchlin.solvers.interior import InteriorPoint
from torchlin.solvers.problem import Problem
from torchlin.solvers.smoothing import SmoothedNewton

LARGEST_MATRIX = 3000
ROWS_PER_WEIGHT = 50
"""With fewer, too many rows lie near the kink for smoothing to save work."""


class KinkedNewton(Solver):
    """Smoothing where the rows far outnumber the columns, and the interior-point method elsewhere.

    Smoothing is several times faster on tall data, but can stall. The interior-point method then takes over, if its
    matrix is affordable. `auto` picks this for hinge, absolute and quantile.
    """

    name = "newton"
    joint = False

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        count, width = len(problem.rows), problem.rows.width
        self.affordable = (width if problem.penalty.is_zero else min(count, width)) <= LARGEST_MATRIX
        short = problem.is_small or count < ROWS_PER_WEIGHT * width
        self.inner: Solver = (InteriorPoint if short and self.affordable else SmoothedNewton)(problem, start)
        self.problem, self.lr, self.iterations, self.bound = problem, None, 0, 0.0
        self._gather()

    @classmethod
    def refusal(cls, loss: Loss, has_l1: bool) -> str | None:
        return None if isinstance(loss, Kinked) else "a loss whose kink it does not know"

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
        self.inner = (InteriorPoint if "room" in state else SmoothedNewton)(self.problem, state["weights"])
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
