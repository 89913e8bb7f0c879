"""A course is one run from the first weights to the last, by `fit` or epoch by epoch under a Trainer."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torchlin.data.batch_forms import Batch
from torchlin.models.head import LinearHead
from torchlin.problem.certificate import Report
from torchlin.problem.reporting import ROUNDED, report_on
from torchlin.rows import serial_blas
from torchlin.solvers import Problem, make_solver


class Course(ABC):
    """Moves the weights of `head` towards the minimum of `problem`. The head is already calibrated for it."""

    lr: float | None = None
    """The learning rate of the latest epoch, where there is one."""

    def __init__(self, head: LinearHead, problem: Problem) -> None:
        self.head, self.problem = head, problem

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether further epochs would be of no use, or would pass `max_iter`."""

    @abstractmethod
    def run(self) -> Report:
        """The whole course, with no Trainer."""

    @abstractmethod
    def configure_optimizers(self, trainer: Trainer) -> Any:
        """What the Lightning hook of this name returns."""

    def start_epoch(self, trainer: Trainer) -> None:  # noqa: B027
        """Called before each epoch's first batch."""

    @abstractmethod
    def training_step(self, batch: Batch) -> Tensor:
        """J of the batch, or of all rows."""

    @abstractmethod
    def end_epoch(self) -> Report:
        """Called after each epoch's last batch, before validation. Leaves that epoch's weights in the head."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Numbers, text and arrays, in lists and dicts. Lightning stores the head and the optimizers."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class SolverCourse(Course):
    """One of `torchlin.solvers`, which see all rows at once. An epoch is one of its steps."""

    def __init__(
        self, head: LinearHead, problem: Problem, start: np.ndarray | None = None, batch_size: int | None = None
    ) -> None:
        super().__init__(head, problem)
        settings = head.settings
        with serial_blas():
            self.solver = make_solver(
                settings.solver, problem, start, lr=settings.lr, options=settings.solver_options, batch_size=batch_size
            )
        self.max_iter = settings.max_iter or self.solver.max_iter

    @property
    def done(self) -> bool:
        return self.solver.iterations >= self.max_iter or (self.solver.iterations > 0 and self.solver.done)

    def run(self) -> Report:
        with serial_blas():
            self.solver.run(self.max_iter)
        return self.end_epoch()

    def configure_optimizers(self, trainer: Trainer) -> Any:
        # It never has a gradient to apply. Lightning counts its steps, and writes no checkpoint without them.
        return torch.optim.SGD(self.head.parameters(), lr=0.0)

    def training_step(self, batch: Batch) -> Tensor:
        with serial_blas():
            if self.done:
                self.solver.certify()
            else:
                self.solver.step(certify=True)
        self.lr = self.solver.lr
        self.head.store_weights(self.solver.weights)
        self.head.zero_grad()
        self.head.optimizers().step()  # type: ignore[union-attr]
        return torch.tensor(self.solver.objective)

    def end_epoch(self) -> Report:
        solver = self.solver
        self.head.store_weights(solver.weights)
        stored = self.head.solver_weights()
        with serial_blas():
            point = solver.point if np.array_equal(stored, solver.weights) else self.problem.evaluate(stored)
            return report_on(
                self.problem,
                point,
                solver.bound,
                solver=solver.name,
                iterations=solver.iterations,
                stopped=solver.stopped or (ROUNDED if solver.proved else ""),
                precision=torch.finfo(self.head.linear.weight.dtype if solver.proved else torch.float64).eps,
            )

    def state_dict(self) -> dict[str, Any]:
        return self.solver.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with serial_blas():
            self.solver.load_state_dict(state)
            self.solver.certify()  # a run that had converged takes no further step
