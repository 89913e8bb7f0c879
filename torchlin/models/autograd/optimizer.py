"""The steps of the default optimizer, within one epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from torchlin.models.autograd.metric import Metric
from torchlin.models.autograd.plan import Plan
from torchlin.models.head import LinearHead

LEAST_TRAVEL = 20
"""A run of fewer passes than this raises its rate to make up for them, and ends with more noise."""
THRESHOLDS = 8
"""Per epoch. One costs as much as factorising H; between two, zero weights drift a little."""


@dataclass
class Epoch:
    """What the steps of an epoch need, and what they have added up to. Arrays have a row per output."""

    start: np.ndarray
    first_step: int
    pull: np.ndarray
    """Σ lr·gradient."""
    time: float = 0.0
    """Σ lr."""


class PreconditionedSGD(Optimizer):
    """w ← w − lr·pace·H⁻¹·gradient, where lr is the batch's share of the rows times a rate that falls from 1 to 0.

    An epoch at rate 1 thus travels about as far as one step of Newton's method, whatever the batch size, and each row
    moves its own score by no more than its residual. The noise of the batches largely cancels over the epoch.

    L1 is a cumulative penalty: the epoch's summed gradient meets its summed threshold, so the noise of one batch cannot
    move a weight off zero. Between two thresholds, the L1 term's latest slope stands in for it.
    """

    metric: Metric
    step_multiplier: np.ndarray
    """Per output, a factor of at most 1 on the rate."""
    budget: np.ndarray
    """Per term of J, the most that the epoch's squared step lengths may add up to, in the metric."""

    def __init__(self, head: LinearHead, plan: Plan, l1: np.ndarray | None) -> None:
        super().__init__(head.parameters(), {"lr": 0.0})
        self.head, self.plan, self.l1 = head, plan, l1
        self.scale = head.target_scale.numpy(force=True)[:, None]
        self.peak = max(1.0, LEAST_TRAVEL * plan.rows / (plan.steps * plan.step_rows))
        self.steps, self.rate = 0, self.peak
        self.epoch: Epoch | None = None
        self.l1_slope = np.zeros_like(head.solver_weights())
        self._parts: list[tuple[Tensor, Any]] = [(head.linear.weight, slice(head.linear.in_features))]
        if head.linear.bias is not None:
            self._parts.append((head.linear.bias, -1))
        self.rows, self.gain = 0, 1.0
        """How many rows the pending gradient is from, and the factor that makes it the sum over them."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        value = None
        if closure is not None:
            with torch.enable_grad():
                value = closure()
        if self.epoch is not None and self.rows:
            self._move(self.epoch)
        self.rows = 0
        return value

    def _move(self, epoch: Epoch) -> None:
        group, share = self.param_groups[0], min(self.rows / self.plan.rows, 1.0)
        self.rate = min(self.peak * self.plan.remaining(self.steps), 1 / share)
        group["lr"] = lr = self.rate * share
        gradient = self._gradient() + self.l1_slope
        change = self.metric.solve(gradient)

        # A row that has crossed a bend since H was formed would throw the weights far, so long steps are cut short.
        squared_length = (gradient * change).reshape(len(self.budget), -1).sum(axis=1, keepdims=True)
        allowed = self.budget * share
        size = lr * self.step_multiplier
        size = size * np.sqrt(allowed / np.maximum(size**2 * squared_length, allowed))

        self.steps += 1
        if self.l1 is not None:
            epoch.time += lr
            epoch.pull += size * gradient - lr * self.step_multiplier * self.l1_slope
            if (self.steps - epoch.first_step - 1) % max(self.plan.epoch_steps // THRESHOLDS, 1) == 0:
                self.threshold()
                return
        self._subtract(size * change)

    def threshold(self) -> None:
        """Apply the L1 term exactly, for the epoch so far."""
        epoch = self.epoch
        if self.l1 is None or epoch is None or not epoch.time:
            return
        time = np.broadcast_to(epoch.time * self.step_multiplier, epoch.start.shape)
        weights = self.metric.threshold(epoch.start, epoch.pull, time * self.l1)
        self.l1_slope = (-(epoch.pull + self.metric.times(weights - epoch.start)) / time).clip(-self.l1, self.l1)
        self.head.store_weights(weights)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.param_groups[0]["params"]:  # without the bookkeeping of torch, which takes longer
            parameter.grad = None

    def _gradient(self) -> np.ndarray:
        """Of the mean over the rows, in a solver's units."""
        gradient = np.zeros_like(self.l1_slope)
        for parameter, columns in self._parts:
            if parameter.grad is not None:
                gradient[:, columns] = parameter.grad.numpy(force=True)
        return gradient * (self.gain / self.rows / self.scale)

    def _subtract(self, change: np.ndarray) -> None:
        change = change / self.scale
        for parameter, columns in self._parts:
            if parameter.is_cpu:  # on arrays this small, NumPy takes a fraction of torch's time
                values = parameter.detach().numpy()
                values -= change[:, columns]
            else:
                parameter.detach().sub_(torch.from_numpy(change[:, columns]).to(parameter.device))
