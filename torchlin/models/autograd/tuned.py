"""The default method, epoch by epoch: measure the curvature, take the steps, and keep what lowered J."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torchlin.data.arrays import as_tensor
from torchlin.errors import DivergenceError
from torchlin.models.autograd.curvature import curvature_within
from torchlin.models.autograd.low_rank import LowRankMetric
from torchlin.models.autograd.method import Method
from torchlin.models.autograd.metric import LARGEST_MATRIX, matrix_metric
from torchlin.models.autograd.optimizer import Epoch, PreconditionedSGD
from torchlin.models.autograd.options import Options
from torchlin.models.autograd.plan import USUAL_EPOCHS, Plan
from torchlin.models.autograd.rounding import Rounded, WithRoundedSlope
from torchlin.models.head import LinearHead
from torchlin.objective.arrays import Array
from torchlin.objective.losses import Loss
from torchlin.objective.losses.piecewise_linear import PiecewiseLinear
from torchlin.problem.problem import Point, Problem
from torchlin.rows import serial_blas

FINAL_ROUNDING = 0.01
"""The width of a kink at the end, relative to J. The optimum shifts by less; a narrower one is harder to follow."""
REMEMBERED = 3
"""How many epochs' moves say how far a score may move next. Each counts half as much as the one after it."""
SHORTER = (0.5, 0.25, 0.1, 0.03, 0.01, 0.0)
"""The parts of an epoch's move that are tried, in turn, if the whole of it raised J."""
SLOWER, FASTER, SLOWEST = 0.7, 1.5, 0.02
"""What the pace is multiplied by after an epoch that raised J, and after one that did not, and its least value."""


class Tuned(Method):
    """J is a sum of independent terms, one per output, except under softmax. Each term has its own pace."""

    optimizer: PreconditionedSGD

    def __init__(
        self, head: LinearHead, problem: Problem, plan: Plan, options: Options, trainer: Trainer | None
    ) -> None:
        super().__init__(head, problem, plan, options, trainer)
        self.proximal = options.proximal and problem.penalty.has_l1
        self.optimizer = PreconditionedSGD(head, plan, problem.penalty.l1 if self.proximal else None)
        self.terms = 1 if problem.loss.coupled else problem.outputs
        self.optimizer.step_multiplier = np.ones((self.terms, 1))
        self.moves: list[np.ndarray] = []
        self.followed = problem.loss
        """The loss whose slope the steps follow."""
        # Only a Trainer that clips gradients cares about their unit.
        self.divisor = self.unit if trainer is not None and trainer.gradient_clip_val else 1.0

    @property
    def lr(self) -> float:
        return float(self.optimizer.rate * self.optimizer.step_multiplier.mean())

    def before_batch(self) -> None:
        if self.optimizer.epoch is None:
            start = self.head.solver_weights()
            self._open(Epoch(start, self.optimizer.steps, np.zeros_like(start)))

    def steer(self, objective: Tensor, rows: int) -> None:
        """Every row must count the same, also those of a short last batch, or the noise would not cancel."""
        optimizer, size = self.optimizer, self.plan.batch_size
        if (factor := rows / size / self.divisor) != 1:
            objective.register_hook(lambda gradient: gradient * factor)
        optimizer.rows += rows
        optimizer.gain = size * self.divisor * (1 if self.trainer is None else self.trainer.accumulate_grad_batches)

    def review(self, whole: bool) -> Point:
        optimizer = self.optimizer
        optimizer.threshold()
        if whole and optimizer.epoch is not None:
            self._close(optimizer.epoch.start, self.head.solver_weights())
            optimizer.epoch = None
        weights = self.head.solver_weights()
        if not np.isfinite(weights).all():
            raise DivergenceError(
                f"The weights overflowed within {optimizer.steps:,} steps. Look for NaN or infinity in the batches, "
                "or for a loss whose gradient is not finite."
            )
        return self.problem.evaluate(weights)

    # Before an epoch

    def _open(self, epoch: Epoch) -> None:
        problem, optimizer, rows = self.problem, self.optimizer, self.problem.rows
        with serial_blas():
            scores = rows.scores(epoch.start)
            size = self._terms_of_j(problem.loss, epoch.start, scores)
            size = np.maximum(size, 1e-15 * problem.baseline or 1e-100)
            if isinstance(problem.loss, PiecewiseLinear):
                rounded = Rounded(problem.loss, size[:, 0] * self._rounding(epoch.first_step))
                self.followed, self.loss = rounded, WithRoundedSlope(rounded)
            curvature = curvature_within(self.followed, scores, rows.target, self._reach())
            ridge = self._ridge(epoch.start, size)
            if rows.width <= LARGEST_MATRIX:
                optimizer.metric = matrix_metric(problem, scores, curvature, ridge)
            else:
                optimizer.metric = LowRankMetric(rows, curvature, ridge, self.plan.step_rows)
        optimizer.epoch, optimizer.budget = epoch, size

    def _rounding(self, step: int) -> float:
        """Shrinks from 1 to its final value over most of the run, or of a usual run, and more slowly beyond that."""
        plan = self.plan
        progress = (step + plan.epoch_steps) / min(plan.steps, USUAL_EPOCHS * plan.epoch_steps)
        return FINAL_ROUNDING ** min(progress / 0.85, 1) / max(progress, 1)

    def _reach(self) -> Array:
        """How far each score may be expected to move in this epoch."""
        rows, count = self.problem.rows, len(self.moves)
        reach = rows.matrix.array(self.optimizer.scale.T * (0.5**count if count < REMEMBERED else 1e-6))
        for age, move in enumerate(self.moves):
            reach = abs(rows.scores(move * 0.5**age)).clip(reach)
        return reach

    def _ridge(self, weights: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The penalty's curvature. L1 has none, but nothing else holds back a move that the rows do not resist."""
        penalty, scale = self.problem.penalty, self.optimizer.scale
        largest = abs(weights[:, : self.head.linear.in_features]).max(axis=1, keepdims=True) + 0.01 * scale
        near_zero = 0.2 * largest if self.proximal else 0.01 * largest
        return penalty.l2 + 0.5 * penalty.l1 / (abs(weights) + near_zero) + 1e-6 * size / scale**2

    # After an epoch

    def _close(self, start: np.ndarray, end: np.ndarray) -> None:
        """Where J rose, average the end of the epoch with its start, and slow down."""
        rows, optimizer, move = self.problem.rows, self.optimizer, end - start
        if not np.isfinite(move).all():
            return
        scores, change = rows.scores(start), rows.scores(move)

        def after(part: float) -> np.ndarray:
            values = self._terms_of_j(self.followed, start + part * move, scores + part * change)
            return np.nan_to_num(values, nan=math.inf)

        before, best, kept = after(0.0), after(1.0), np.ones((self.terms, 1))
        searching = best > before
        for part in SHORTER:
            if not searching.any():
                break
            value = after(part)
            better = searching & (value < best)
            kept[better], best[better] = part, value[better]
            searching &= better | (best > before)
        weights = np.where(kept == 1, end, start + kept * move)
        if self.proximal and (kept < 1).any():  # an average loses the zeros that only one of its two ends has
            sparse = np.where((kept < 1) & (start * end == 0) & (self.problem.penalty.l1 > 0), 0.0, weights)
            weights = np.where(self._terms_of_j(self.followed, sparse, rows.scores(sparse)) <= before, sparse, weights)
        self.head.store_weights(weights)
        self.moves = [move * np.maximum(kept, 0.25), *self.moves][:REMEMBERED]
        optimizer.step_multiplier = (optimizer.step_multiplier * np.where(kept == 1, FASTER, SLOWER)).clip(SLOWEST, 1)

    def _terms_of_j(self, loss: Loss, weights: np.ndarray, scores: Array) -> np.ndarray:
        rows, penalty = self.problem.rows, self.problem.penalty
        with torch.no_grad():
            values = loss.value(torch.as_tensor(scores), as_tensor(rows.target))
        mean = rows.mean(rows.matrix.array(values))
        penalties = abs(weights) @ penalty.l1 + weights**2 @ penalty.l2 / 2
        return (mean + penalties.reshape(self.terms, -1).sum(axis=1))[:, None]

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer
        state = {name: getattr(optimizer, name) for name in ("steps", "step_multiplier", "l1_slope")}
        return state | {"moves": self.moves, "epoch": optimizer.epoch and vars(optimizer.epoch)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("steps", "step_multiplier", "l1_slope"):
            setattr(self.optimizer, name, state[name])
        self.moves = state["moves"]
        if state["epoch"] is not None:
            self._open(Epoch(**state["epoch"]))
