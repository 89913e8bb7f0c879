"""Training by mini-batches: an optimizer steps along the gradient of what `training_step` returns."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer

from torchlin.data.loaders import batch_size_of
from torchlin.errors import ConvergenceWarning, InputError
from torchlin.lazy import lazy
from torchlin.optim.plan import USUAL_EPOCHS, Plan
from torchlin.problem.certificate import Report
from torchlin.problem.duality import bound_at
from torchlin.problem.reporting import report_on
from torchlin.rows import serial_blas
from torchlin.solvers.reference import reference_bound
from torchlin.training.base import Training, without_certificate
from torchlin.training.checks import callbacks_of, check_planned_rate
from torchlin.training.loop import Loop
from torchlin.training.optimizers import ConfiguredDriver, DefaultDriver, Driver, PlainDriver
from torchlin.training.options import parse_options
from torchlin.training.overrides import LARGE_BATCH, ignore
from torchlin.training.step import TrainedStep

UNFINISHED, NEGLIGIBLE = 0.01, 1e-8
"""A run with no certificate warns if more is left to gain than these shares of its last and of its first objective."""
IMPROVING = "it was still improving"
LARGEST_EXPONENT = 290
"""Of ten, in the size of a step's loss or penalty. It leaves float64 some room for sums and for small differences."""


class AutogradTraining(Training):
    driver: Driver

    def __init__(self, step: TrainedStep, trainer: Trainer | None, has_own_optimizer: bool) -> None:
        super().__init__(step.model, step.problem)
        _check_range(step)
        self.step, self.trainer, self.has_own_optimizer = step, trainer, has_own_optimizer
        self.epochs, self.bound, self.converged, self.gradient_factor = 0, 0.0, False, 1.0
        self._configured: Driver | None = None
        self._stored: dict[str, Any] = {}
        self._hooks: list[Any] = []

    @property
    def done(self) -> bool:
        return self.converged or self.epochs >= (self.model.settings.max_iter or math.inf)

    @lazy
    def plan(self) -> Plan:
        trainer, loader, rows, max_iter = (
            self.trainer,
            self.step.loader,
            len(self.problem.rows),
            self.model.settings.max_iter,
        )
        size = min(batch_size_of(loader) or self.step.rows_in(next(iter(loader))), rows)
        if trainer is None:
            batches = math.ceil(rows / size)
            return Plan(rows, size, batches, batches if self._takes_full_steps else 1, max_iter or USUAL_EPOCHS)
        batches = int(trainer.num_training_batches) if trainer.num_training_batches < math.inf else -(-rows // size)
        epochs, steps = (math.inf if n is None or n < 0 else n for n in (trainer.max_epochs, trainer.max_steps))
        return Plan(rows, size, batches, trainer.accumulate_grad_batches, min(epochs, max_iter or math.inf), steps)

    @torch.enable_grad()
    def run(self, warm: bool) -> Report:
        self.step.module.__dict__["log"] = ignore
        if self._takes_full_steps:
            self.step.loader.batch_size = LARGE_BATCH
        configuration = self.model.configure_optimizers() if self.has_own_optimizer else self.configure_optimizers()
        loop = Loop(self.step.module, configuration, self.start_batch)
        self.use([loop.optimizer])
        while self.epochs < self.plan.max_epochs:
            loop.run_epoch(self.step.loader, self.plan)
            loop.step_schedulers("epoch", value := self._review(epoch_has_ended=True))
            if self._takes_full_steps and self.driver.optimizer.objective.is_stationary(self.problem.tol):
                break
        return self._certify(value)

    @lazy
    def _takes_full_steps(self) -> bool:
        """With "auto", `fit` draws no learning curve. So it steps on all rows at once, which is Newton's method."""
        settings, mean = self.model.settings, self.step.mean
        is_free = self.trainer is None and settings.solver == "auto" and not (settings.lr or self.has_own_optimizer)
        return is_free and mean is not None and mean.is_a_mean

    def configure_optimizers(self) -> Any:
        options = parse_options(self.model.settings.solver_options or {})
        # In this unit, a rate or a clipping limit means the same in dollars and in millions.
        unit = float(self.model.target_scale.max()) ** (self.problem.loss.degree or 0)
        # A rate that is found will be given to a torch optimizer, so that is the one to search with.
        is_searching = self.trainer is not None and callbacks_of(self.trainer, "LearningRateFinder")
        if options.optimizer or options.lr_scheduler or self.model.settings.lr or is_searching:
            self._configured = ConfiguredDriver(self.step, self.plan, unit, options, self._stored, self.trainer)
        else:
            clips = self.trainer is not None and self.trainer.gradient_clip_val
            self._configured = DefaultDriver(self.step, self.plan, unit if clips else 1.0, options)
        if self.trainer is not None and self._configured.follows_plan:
            check_planned_rate(self.trainer)
        return self._configured.configuration()

    def use(self, optimizers: Sequence[Optimizer]) -> None:
        if not optimizers:
            raise InputError("configure_optimizers gave no optimizer, so nothing would train.")
        if hasattr(self, "driver") and self.driver.optimizer in optimizers:
            return
        if self._configured is not None and self._configured.optimizer in optimizers:
            self.driver = self._configured
        else:
            self.step.use_proximal(False)
            self.driver = PlainDriver(self.step, self.plan, 1.0, optimizers[0], self._stored)
        if self._stored.get("optimizer", name := type(self.driver.optimizer).__name__) != name:
            raise InputError(
                f"The checkpoint was trained by {self._stored['optimizer']}, and cannot be resumed by {name}. "
                "Keep its optimizer and lr, or start a new run."
            )
        self._remove_hooks()
        self._hooks = [p.register_hook(self._rescale) for p in self.model.parameters() if p.requires_grad]
        if self.problem.regulariser.is_bounded:
            self._project()
            if not isinstance(self.driver, DefaultDriver):
                self._hooks.append(self.driver.optimizer.register_step_post_hook(self._project))

    def _project(self, *_: Any) -> None:
        """Move each weight that has left its bounds back onto them."""
        variables = self.model.variables
        variables.write(self.problem.changed(alpha=0.0).penalty.prox(variables.read(), 1.0))

    def start_batch(self, batch: Any) -> None:
        rows, self.gradient_factor = self.step.rows_in(batch), 1.0  # the driver may take gradients of its own
        self.gradient_factor = self.driver.start_batch(rows, int(self.problem.rows.comm.sum(rows)))
        self.step.module.__dict__["_step"] = self.step.context

    def start_sweep(self) -> None:
        """For the batches of Lightning's learning rate finder, which come without a call of `start_batch`."""
        self.gradient_factor, self.step.module.__dict__["_step"] = 1 / self.driver.unit, self.step.context

    def _rescale(self, gradient: Tensor) -> Tensor | None:
        return None if self.gradient_factor == 1 else gradient * self.gradient_factor

    def report(self, epoch_has_ended: bool) -> Report:
        return self._certify(self._review(epoch_has_ended))

    def report_as_they_are(self) -> Report:
        """On weights that something else has put in the model, such as their average."""
        self.gradient_factor = 1.0
        with serial_blas():
            return self._certify(self.step.value())

    def _review(self, epoch_has_ended: bool) -> float:
        self.epochs, self.gradient_factor = self.epochs + epoch_has_ended, 1.0
        with serial_blas(), np.errstate(all="ignore"):
            value = self.driver.review(epoch_has_ended)
        self.lr = self.driver.lr
        return value

    def _certify(self, value: float) -> Report:
        problem, variables, step = self.problem, self.model.variables, self.step
        if step.is_own and step.mean is not None:
            report = without_certificate(Report(value, None, False, self.epochs, "autograd"), step.mean.overrides)
        else:
            with serial_blas(), np.errstate(all="ignore"):
                point, eps = problem.evaluate(variables.read()), torch.finfo(variables.weight.dtype).eps
                self.bound = max(self.bound, reference_bound(problem, self.epochs) or bound_at(problem, point))
                report = report_on(problem, point, self.bound, solver="autograd", iterations=self.epochs, precision=eps)
        self.converged, left = report.converged, self.driver.left_to_gain() if report.gap is None else 0.0
        if left > UNFINISHED * abs(value) + NEGLIGIBLE * problem.baseline:
            return replace(report, message=f"{report.message}; {IMPROVING}, with at least {left:.2g} left to gain")
        return report

    def warn_if_short(self, report: Report, limit: str) -> None:
        if IMPROVING in report.message:
            clause = report.message.rpartition("; ")[2]
            message = f"Training ended at an objective of {report.objective:.4g} while {clause}. Raise {limit}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def __exit__(self, *error: Any) -> None:
        super().__exit__()
        self.model.zero_grad()
        self._remove_hooks()

    def _remove_hooks(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "optimizer": type(self.driver.optimizer).__name__} | self.driver.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The bound is proved anew, since the rows may have changed."""
        self.epochs, self._stored = state["epochs"], state


def _check_range(step: TrainedStep) -> None:
    """A step computes J in the user's units, which the exact solvers need not do."""
    problem, advice = (
        step.problem,
        'so autograd cannot compute the objective in float64. Rescale it, or use solver="auto"',
    )
    if abs(math.log10(scale := float(step.model.target_scale.max())) * (problem.loss.degree or 0)) > LARGEST_EXPONENT:
        raise InputError(f"The target's spread is about {scale:.0e}, {advice}.")
    if problem.alpha and (factor := float(problem.factors.max())) > 10 ** (LARGEST_EXPONENT / 2):
        raise InputError(f"An unstandardised column's spread is about {1 / factor:.0e}, {advice}.")
