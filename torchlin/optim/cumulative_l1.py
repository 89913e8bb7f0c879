"""Exact zeros under a torch optimizer, by a cumulative L1 penalty (Tsuruoka, Tsujii and Ananiadou 2009).

A soft threshold after each step seldom leaves zeros, because the next batch's noise moves the weight again. Here a
weight keeps the threshold that it has not used, so only a gradient that persists can move it away from zero.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim

from torchlin.objective.arrays import beside, like

Group = dict[str, Any]


def _sgd(group: Group, state: Group) -> Any:
    momentum = group["momentum"]
    return group["lr"] * (1 - group["dampening"]) / (1 - momentum) if momentum else group["lr"]


def _adam(group: Group, state: Group) -> Any:
    square = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"]
    return group["lr"] / ((square / (1 - group["betas"][1] ** float(state["step"]))).sqrt() + group["eps"])


def _rmsprop(group: Group, state: Group) -> Any:
    square = state["square_avg"] - state["grad_avg"] ** 2 if group["centered"] else state["square_avg"]
    return group["lr"] / (1 - group["momentum"]) / (square.sqrt() + group["eps"])


def _adagrad(group: Group, state: Group) -> Any:
    return group["lr"] / (1 + (float(state["step"]) - 1) * group["lr_decay"]) / (state["sum"].sqrt() + group["eps"])


EFFECTIVE_STEPS: dict[type, Callable[[Group, Group], Any]] = {
    optim.SGD: _sgd,
    optim.Adam: _adam,
    optim.AdamW: _adam,
    optim.RMSprop: _rmsprop,
    optim.Adagrad: _adagrad,
}
"""How far a step moves each weight per unit of a steady gradient. A threshold of another size changes the optimum."""


class CumulativeThreshold:
    """A step hook that sets w = soft_threshold(w + applied, total).

    `total` is the sum of all thresholds so far, and `applied` the part of it that has moved the weight.
    """

    def __init__(self, weight: Tensor, strength: Tensor, state: dict[str, np.ndarray] | None) -> None:
        self.weight, self.strength = weight, strength
        self.total, self.applied = (
            strength.new_tensor(state[name]) if state else torch.zeros_like(strength) for name in ("total", "applied")
        )

    @torch.no_grad()
    def __call__(self, optimizer: optim.Optimizer, *hook_arguments: Any) -> None:
        step = EFFECTIVE_STEPS[type(optimizer)](optimizer.param_groups[0], optimizer.state.get(self.weight, {}))
        self.total += like(step, self.strength) * self.strength
        free = beside(self.weight, self.applied) + self.applied
        self.applied = free.clamp(-self.total, self.total)
        self.weight.copy_(beside(free - self.applied, self.weight))

    def fade(self) -> None:
        """Forget half of the past, whose gradients were taken at other weights. The weights stay where they are."""
        self.total, self.applied = self.total / 2, self.applied / 2

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"total": self.total.numpy(force=True), "applied": self.applied.numpy(force=True)}
