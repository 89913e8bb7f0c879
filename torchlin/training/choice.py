"""Which training a model gets. An override is obeyed or reported, and never ignored."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from torchlin.data.loaders import batch_size_of
from torchlin.problem.problem import Problem
from torchlin.rows import serial_blas
from torchlin.solvers import make_solver
from torchlin.solvers.choice import has_exact_solver
from torchlin.training.autograd import AutogradTraining
from torchlin.training.base import Model, Training, named, unseen_by_solver
from torchlin.training.exact import SolverTraining
from torchlin.training.overrides import STEP, StepMean, overridden, stand_in
from torchlin.training.step import TrainedStep

FLEXIBLE = ("auto", "autograd")
"""The solvers that can train on a subclass's own step, and with its own optimizer."""
FOR_CALLERS = ("forward", "objective")
"""The methods that training does not call."""


class Choice:
    """Compares a calibrated model's step with J. `loader` gives the training batches, and is called only if need be."""

    def __init__(self, model: Model, problem: Problem, loader: Callable[[], Any], trainer: Trainer | None) -> None:
        self.model, self.problem, self.loader, self.trainer = model, problem, loader, trainer
        self.solver = model.settings.solver
        self.notices: list[str] = []
        self.step: StepMean | None = None
        self.has_own_step = False
        self.overrides = overridden(model, (*STEP, "configure_optimizers", *FOR_CALLERS))
        if any(name in STEP for name in self.overrides):
            self._compare_step()

    @property
    def needs_autograd(self) -> bool:
        """Whether the objective is one that no exact solver can minimise."""
        return self.solver in FLEXIBLE and (self.has_own_step or not self.model.penalty_function.has_prox)

    def warn_of_unseen(self, has_own_optimizer: bool = False) -> None:
        """One warning names all the overrides that training cannot see."""
        unseen = [name for name in self.overrides if name in STEP and self.has_own_step]
        unseen += ["configure_optimizers"] * has_own_optimizer
        if unseen and self.solver not in FLEXIBLE:
            self.notices.append(unseen_by_solver(self.solver, unseen))
        if not self.has_own_step and (names := [name for name in self.overrides if name in FOR_CALLERS]):
            self.notices.append(
                f"Training does not call {named(names)}. To change what is minimised, override data_loss, "
                "penalty_value or training_step."
            )
        if self.notices:
            warnings.warn(" ".join(self.notices), stacklevel=5)

    def start(self) -> Training:
        model, problem, is_flexible = self.model, self.problem, self.solver in FLEXIBLE
        has_own_optimizer = "configure_optimizers" in self.overrides and self._can_configure()
        if self.overrides:
            self.warn_of_unseen(has_own_optimizer)
        if self.solver == "autograd" or self.needs_autograd or (is_flexible and has_own_optimizer):
            step = TrainedStep(model, problem, self.loader(), self.trainer, self.step, self.has_own_step)
            return AutogradTraining(step, self.trainer, has_own_optimizer)
        batch_size = None if self.trainer is None else batch_size_of(self.loader())
        return SolverTraining(model, problem, None if self.has_own_step else self.step, batch_size)

    def _compare_step(self) -> None:
        loader, problem = self.loader(), self.problem
        step = StepMean(self.model, loader, problem.rows.comm, self.trainer)
        is_j = step.is_j(point := step.random_point())
        # A term may vanish at the random point. Any other training watches for that as it nears the solution.
        if is_j and self.solver == "auto" and has_exact_solver(problem.loss, problem.regulariser):
            with serial_blas(), np.errstate(all="ignore"):
                solution = make_solver("auto", problem).run().weights
            point.flat[: solution.size] = solution
            is_j = step.is_j(point)
        if step.failure is None or self.trainer is not None:  # under a Trainer, it may need what a later hook sets
            self.step, self.has_own_step = step, not (is_j or step.failure)
        else:
            self._report_need_of_trainer(step.overrides, step.failure)

    def _can_configure(self) -> bool:
        """Whether the subclass's `configure_optimizers` can be called. With no Trainer, a trial call tells."""
        if self.trainer is not None or self.solver not in FLEXIBLE:
            return True
        twin = stand_in(self.model, None)
        twin._training = SolverTraining(twin, self.problem, None)
        try:
            twin.configure_optimizers()
        except Exception as error:
            self._report_need_of_trainer(["configure_optimizers"], error)
            return False
        return True

    def _report_need_of_trainer(self, names: list[str], error: Exception) -> None:
        """Code may need the Trainer itself, what its hooks set, or its loader's batches. Any other error is a bug."""
        is_missing = isinstance(error, AttributeError | TypeError | LookupError) and names[0] in (
            *STEP[:2],
            "configure_optimizers",
        )
        if self.solver in FLEXIBLE and not (
            is_missing or any(words in str(error) for words in ("Trainer", "to unpack", "no loss"))
        ):
            raise error
        self.notices.append(
            f"fit minimises the built-in J without {named(names)}, which fails where there is no Trainer "
            f"({type(error).__name__}: {str(error).rstrip('.')}). Train the model with a Trainer."
        )
