"""The course of solver="autograd": the objective of each batch, the loop of `fit`, and the report."""

from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import WeightedRandomSampler

from torchlin.data.arrays import TrainingData
from torchlin.data.batch_forms import Batch
from torchlin.data.batches import BATCH_SIZE
from torchlin.data.loaders import batches_of, batching_of
from torchlin.errors import InputError
from torchlin.models.autograd.chosen import Chosen
from torchlin.models.autograd.method import Method
from torchlin.models.autograd.options import parse_options
from torchlin.models.autograd.plan import USUAL_EPOCHS, Plan
from torchlin.models.autograd.tuned import Tuned
from torchlin.models.course import Course
from torchlin.models.head import LinearHead
from torchlin.problem.certificate import Report
from torchlin.problem.duality import bound_at
from torchlin.problem.problem import Point, Problem
from torchlin.problem.reporting import report_on
from torchlin.rows import serial_blas
from torchlin.solvers.reference import reference_bound


class AutogradCourse(Course):
    """Steps along the gradient of each batch's loss plus the penalty."""

    method: Method

    def __init__(self, head: LinearHead, problem: Problem, data: TrainingData, batch_size: int | None) -> None:
        super().__init__(head, problem)
        self.options = parse_options(head.settings.solver_options or {})
        self.data, self.batch_size = data, batch_size
        self.mean_weight = problem.rows.total_weight / len(problem.rows)
        self.epochs, self.bound, self.converged = 0, 0.0, False
        self._trainer: Trainer | None = None
        self._stored: dict[str, Any] | None = None

    def training_step(self, batch: Batch) -> Tensor:
        self.method.before_batch()
        scores = self.head.centred_scores(batch.x)
        total, mass = self.head.summed_loss(scores, batch.y, batch.weight, self.method.loss)
        rows, comm = len(scores), self.problem.rows.comm
        if comm.size > 1:
            # DDP averages the gradients, which makes this one the sum's. A line search needs the value to be so too.
            everyone, rows = comm.sums(total.item(), rows)
            total, rows = comm.size * (total - total.detach()) + float(everyone), int(rows)
        # Dividing by the mean weight of all rows makes batches of any size average to the same J.
        objective = total / (rows * (self.mean_weight if isinstance(mass, Tensor) else 1)) + self._penalty()
        if objective.requires_grad:
            self.method.steer(objective, rows)
        return objective

    def _penalty(self) -> Tensor | float:
        """`head.penalty_value` in fewer operations. Under a proximal step, L1 is in the value but not the gradient."""
        weight = self._weight
        value: Tensor | float = 0.0
        if self._half_l2 is not None:
            value = (weight * self._half_l2 * weight).sum()
        if self._l1 is not None:
            value = value + ((weight.detach() if self.method.proximal else weight).abs() * self._l1).sum()
        return value

    @property
    def done(self) -> bool:
        return self.converged or self.epochs >= (self.head.settings.max_iter or np.inf)

    # Under a Trainer

    def configure_optimizers(self, trainer: Trainer) -> Any:
        self._trainer = trainer
        sampler = getattr(batching_of(trainer.train_dataloader), "sampler", None)
        if isinstance(sampler, WeightedRandomSampler) and sampler.replacement:
            # The rows' weights include their chances, which a batch expresses by repeating rows.
            self.mean_weight = self.problem.rows.total_weight / float(sampler.weights.sum())
        size = self.batch_size or len(Batch.of(next(iter(trainer.train_dataloader)), self.head.settings.batch_keys).x)  # type: ignore[arg-type]
        self._begin(Plan.under(trainer, len(self.problem.rows), size, self.head.settings.max_iter))
        return self.method.for_lightning()

    def end_epoch(self) -> Report:
        trainer = self._trainer
        assert trainer is not None
        # Validation may also come in the middle of an epoch, and so may the last of `max_steps`.
        seen = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return self._report(self._review(whole=trainer.is_last_batch or seen >= trainer.num_training_batches))

    # With no Trainer

    def run(self) -> Report:
        epochs, size = self.head.settings.max_iter or USUAL_EPOCHS, self.options.batch_size or BATCH_SIZE
        self._begin(Plan.alone(len(self.problem.rows), size, epochs))
        batches = batches_of(self.data, self.head.facts.classes, size)
        with torch.inference_mode(False), torch.enable_grad():
            while self.epochs < epochs:
                for batch in batches:
                    self.method.step_alone(partial(self._backward, Batch(*batch)))
                point = self._review(whole=True)
                self.method.end_epoch_alone(point)
        self.head.zero_grad()
        return self._report(point)

    def _backward(self, batch: Batch) -> Tensor:
        self.method.optimizer.zero_grad()
        objective = self.training_step(batch)
        objective.backward()
        return objective.detach()

    # Either way

    def _begin(self, plan: Plan) -> None:
        options, penalty = self.options, self.problem.penalty
        is_chosen = options.optimizer or options.lr_scheduler or self.head.settings.lr
        self._weight, scale = self.head.linear.weight, self.head.target_scale[:, None]
        l1, l2 = (torch.tensor(part[: self._weight.shape[1]]).to(scale) for part in (penalty.l1, penalty.l2))
        self._l1, self._half_l2 = l1 * scale if l1.any() else None, l2 / 2 * scale**2 if l2.any() else None
        with serial_blas():
            self.method = (Chosen if is_chosen else Tuned)(self.head, self.problem, plan, options, self._trainer)
            if self._stored is None:
                return
            if (stored := self._stored["optimizer"]) != (now := type(self.method.optimizer).__name__):
                raise InputError(
                    f"The checkpoint was trained by {stored}, and cannot be resumed by {now}. "
                    "Keep its optimizer and lr, or start a new run."
                )
            self.method.load_state_dict(self._stored)

    def _review(self, whole: bool) -> Point:
        self.epochs += whole
        with serial_blas(), np.errstate(all="ignore"):
            point = self.method.review(whole)
        self.lr = self.method.lr
        return point

    def _report(self, point: Point) -> Report:
        problem = self.problem
        with serial_blas(), np.errstate(all="ignore"):
            self.bound = max(self.bound, reference_bound(problem, self.epochs) or bound_at(problem, point))
            precision = torch.finfo(self.head.linear.weight.dtype).eps
            report = report_on(
                problem, point, self.bound, solver="autograd", iterations=self.epochs, precision=precision
            )
        self.converged = report.converged
        return report

    def state_dict(self) -> dict[str, Any]:
        method = self.method.state_dict() | {"optimizer": type(self.method.optimizer).__name__}
        return {"epochs": self.epochs, "method": method}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The bound is proved anew, since the rows may have changed."""
        self.epochs, self._stored = state["epochs"], state["method"]
