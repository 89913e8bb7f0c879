"""Training by one of `torchlin.solvers`, which see all rows at once. Under a Trainer, an epoch is one of its steps."""

import warnings
from typing import Any

import torch

from torchlin.lazy import lazy
from torchlin.problem.certificate import Report
from torchlin.problem.problem import EPS, Problem
from torchlin.problem.reporting import ROUNDED, report_on, warn_if_short
from torchlin.rows import serial_blas
from torchlin.solvers import Solver, make_solver
from torchlin.training.base import Model, Training, unseen_by_solver, without_certificate
from torchlin.training.overrides import StepMean


class SolverTraining(Training):
    """`step` is a subclass's step that has so far agreed with J. It is checked again at each report."""

    sees_all_rows = True

    def __init__(self, model: Model, problem: Problem, step: StepMean | None, batch_size: int | None = None) -> None:
        super().__init__(model, problem)
        self.step, self.batch_size, self.exact = step, batch_size, model.settings.exact
        self.unseen: list[str] = []
        self.is_warm = True
        """Whether the model may have weights to start from."""

    @lazy
    def solver(self) -> Solver:
        """It is made at its first use, so that it starts from the weights of a checkpoint, if one is loaded."""
        settings, start = self.model.settings, None
        if self.is_warm and (weights := self.model.variables.read()).any():
            start = weights
        options = {"lr": settings.lr, "options": settings.solver_options, "batch_size": self.batch_size}
        with serial_blas():
            return make_solver(settings.solver, self.problem, start, **options)

    @property
    def max_iter(self) -> int:
        return self.model.settings.max_iter or self.solver.max_iter

    @property
    def done(self) -> bool:
        return self.solver.iterations >= self.max_iter or (self.solver.iterations > 0 and self.solver.done)

    def run(self, warm: bool) -> Report:
        self.is_warm = warm
        self.solver.run(self.max_iter)
        return self.report(epoch_has_ended=True)

    def configure_optimizers(self) -> Any:
        # It moves nothing. Lightning counts its steps, and writes no checkpoint without them.
        return torch.optim.SGD(self.model.parameters(), lr=0.0)

    def start_batch(self, batch: Any) -> None:
        with serial_blas():
            if self.done:
                self.solver.certify()
            else:
                self.solver.step(certify=True)
        self.lr = self.solver.lr
        self.model.variables.write(self.solver.weights)

    def report(self, epoch_has_ended: bool) -> Report:
        solver, variables = self.solver, self.model.variables
        variables.write(solver.weights)
        precision, is_proved = torch.finfo(variables.weight.dtype).eps, solver.proved
        with serial_blas():
            report = report_on(
                self.problem,
                self.problem.evaluate(variables.read()) if precision > EPS else solver.point,
                solver.bound,
                solver=solver.name,
                iterations=solver.iterations,
                stopped=solver.stopped or (ROUNDED if is_proved else ""),
                precision=precision if is_proved else EPS,
            )
        if self.step is not None and not self.step.is_j():
            self.unseen, self.step = self.step.overrides, None
            warnings.warn(unseen_by_solver(self.model.settings.solver, self.unseen), stacklevel=2)
        # Whoever names a solver asks for J. With "auto", the certificate would be about the wrong objective.
        return without_certificate(report, self.unseen) if self._has_missed_the_step else report

    def warn_if_short(self, report: Report, limit: str) -> None:
        if self.exact and not self._has_missed_the_step:
            warn_if_short(report, limit)

    @property
    def _has_missed_the_step(self) -> bool:
        return bool(self.unseen) and self.model.settings.solver == "auto"

    def state_dict(self) -> dict[str, Any]:
        return self.solver.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with serial_blas():
            self.solver.load_state_dict(state)
            self.solver.certify()  # a run that had converged takes no further step
