"""Any exact solver, for a target, columns or an α of extreme size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchlin.problem.problem import Problem
from torchlin.problem.rescaling import Rescaling, in_outer_unit
from torchlin.solvers.base import Solver


class Rescaled(Solver):
    """Runs the solver that `make` gives on the same problem in ordinary units."""

    def __init__(self, problem: Problem, start: np.ndarray | None, make: Callable[..., Solver]) -> None:
        self.problem, self.rescaling = problem, Rescaling.of(problem)
        self.inner = make(self.rescaling.inner, None if start is None else start / self.rescaling.unit)
        self.name, self.max_iter = self.inner.name, self.inner.max_iter  # type: ignore[misc]
        self._step()

    @property
    def proved(self) -> bool:
        return self.inner.proved

    @property
    def done(self) -> bool:
        return self.inner.done

    def step(self, certify: bool = False) -> None:
        self.inner.step(certify)
        self._step()

    def certify(self) -> None:
        self.inner.certify()
        self._step()

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)
        self._step()

    def _step(self) -> None:
        """Take over the state of the inner solver."""
        inner, units = self.inner, (self.rescaling.unit, self.problem.loss.degree)
        weights, objective = self.rescaling.outer_weights(inner.weights), float(in_outer_unit(inner.objective, *units))
        self.point = inner.point._replace(weights=weights, objective=objective)
        self.bound = self.rescaling.outer_bound(inner.bound)
        self.iterations, self.stopped, self.lr = inner.iterations, inner.stopped, inner.lr
