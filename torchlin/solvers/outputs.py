"""Several targets, or one-vs-rest classes, as independent problems."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from torchlin.problem.eigenbasis import is_ridge, ridge_weights
from torchlin.problem.problem import Point, Problem
from torchlin.solvers.base import Solver


def start_solver(kind: type[Solver], problem: Problem, start: np.ndarray | None = None, **settings: Any) -> Solver:
    """A solver of this kind for the whole problem, or one for each output if it does not take them jointly."""
    if problem.separable and not kind.is_joint(problem.loss):
        return PerOutput(problem, start, partial(kind, **settings))
    return kind(problem, start, **settings)


def ridge_per_output(problem: Problem) -> Solver | None:
    """A solver that has solved ridge with an α for each output at once, if that is the problem and the proof holds."""
    if is_ridge(problem) and problem.output_alphas.all() and (solver := SpectralRidge(problem).run()).proved:
        return solver
    return None


class SpectralRidge(Solver):
    """The closed form in the eigenvectors of the Gram matrix, which serve every α. It saves a fit per output."""

    name = "closed_form"
    max_iter = 1

    def _step(self) -> None:
        self.point = self.problem.evaluate(ridge_weights(self.problem, self.problem.output_alphas))


class PerOutput(Solver):
    """One solver for each output. Each meets `tol` by itself, so a target in dollars cannot hide one in fractions."""

    def __init__(self, problem: Problem, start: np.ndarray | None, make: Callable[..., Solver]) -> None:
        starts = [None] * problem.outputs if start is None else np.split(start, problem.outputs)
        self.parts = [make(problem.output(j), first) for j, first in enumerate(starts)]
        self.problem, self.lr, self.iterations = problem, None, 0
        self.name, self.max_iter = self.parts[0].name, self.parts[0].max_iter  # type: ignore[misc]
        self._gather()

    @property
    def proved(self) -> bool:
        return all(part.proved for part in self.parts) if self.problem.needs_rescaling else super().proved

    @property
    def done(self) -> bool:
        return all(part.iterations and part.done for part in self.parts)

    def step(self, certify: bool = False) -> None:
        for part in self.parts:
            if not (part.iterations and part.done):
                part.step(certify)
        self._step()

    def certify(self) -> None:
        for part in self.parts:
            part.certify()
        self._gather()

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts], "iterations": self.iterations}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, stored in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(stored)
        self.iterations = state["iterations"]
        self._gather()

    def _step(self) -> None:
        self.iterations += 1
        self._gather()

    def _gather(self) -> None:
        weights, objectives, gradients, _ = zip(*(part.point for part in self.parts), strict=True)
        self.point = Point(np.vstack(weights), sum(objectives), np.vstack(gradients), None)
        self.bound, self.lr = sum(part.bound for part in self.parts), self.parts[0].lr
        self.stopped = next((part.stopped for part in self.parts if part.stopped and not part.proved), "")
