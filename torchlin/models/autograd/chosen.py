"""Training with the optimizer, the scheduler or the learning rate that the user chose."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor, optim
from torch.optim import lr_scheduler

from torchlin.errors import DivergenceError, InputError
from torchlin.models.autograd.curvature import stable_rate
from torchlin.models.autograd.method import Method
from torchlin.models.autograd.options import Options, Recipe
from torchlin.models.autograd.plan import Plan
from torchlin.models.autograd.threshold import EFFECTIVE_STEPS, CumulativeThreshold
from torchlin.models.head import LinearHead
from torchlin.problem.problem import Point, Problem

RATES = dict.fromkeys([optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam], 0.05) | {
    optim.RMSprop: 0.02,
    optim.Adagrad: 0.5,
}
"""These move a weight by about lr per step, whatever the gradient's size, and the layer's weights are near 1."""
STEPPED_PER_BATCH = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)
BLOWN_UP = 1e4
"""A run has diverged when an epoch ends with J this many times above its value at the start."""


class Chosen(Method):
    """The optimizer sees the gradient of J ÷ `unit`, so that a rate means the same in dollars and in millions."""

    def __init__(
        self, head: LinearHead, problem: Problem, plan: Plan, options: Options, trainer: Trainer | None
    ) -> None:
        super().__init__(head, problem, plan, options, trainer)
        self.ceiling = BLOWN_UP * max(problem.baseline, problem.evaluate(head.solver_weights()).objective, self.unit)
        self.steps = 0
        self.decaying: float | None = None
        """The first rate, where both it and its decay are left to torchlin."""
        self.optimizer = self._make_optimizer(options)
        self._lr = float(self.optimizer.param_groups[0]["lr"])
        self.optimizer.register_step_pre_hook(self._before_step)

        self.monitor: str | None = None
        self.scheduler = options.lr_scheduler and self._make_scheduler(options.lr_scheduler)
        self.per_batch = isinstance(self.scheduler, STEPPED_PER_BATCH)

        self.proximal = options.proximal and problem.penalty.has_l1 and type(self.optimizer) in EFFECTIVE_STEPS
        self.threshold = None
        if self.proximal:
            l1 = torch.as_tensor(problem.penalty.l1[: head.linear.in_features]).to(head.target_scale)
            self.threshold = CumulativeThreshold(head.linear.weight, l1 * head.target_scale[:, None] / self.unit)
            self.optimizer.register_step_post_hook(self.threshold)

    @property
    def lr(self) -> float:
        return self._lr

    def _make_optimizer(self, options: Options) -> optim.Optimizer:
        recipe = options.optimizer or Recipe("optimizer", "SGD", {})
        kind, arguments = recipe.resolve(), dict(recipe.init_args)
        if kind in (optim.SparseAdam, getattr(optim, "Muon", None)):
            raise InputError(f"The optimizer {kind.__name__} cannot train a dense layer with a bias. Use Adam.")
        if self.head.settings.lr is not None:
            arguments["lr"] = self.head.settings.lr
        if "lr" not in arguments and (kind in RATES or kind in (optim.SGD, optim.ASGD)):
            arguments["lr"] = RATES.get(kind) or self._stable_rate(arguments)
            self.decaying = None if options.lr_scheduler else arguments["lr"]
        if kind is optim.LBFGS:
            arguments.setdefault("line_search_fn", "strong_wolfe")
        return recipe.make(kind, self.head.parameters(), arguments)

    def _make_scheduler(self, recipe: Recipe) -> Any:
        kind, arguments = recipe.resolve(), dict(recipe.init_args)
        if issubclass(kind, lr_scheduler.ReduceLROnPlateau):
            self.monitor = arguments.pop("monitor", None)
            if kind.__module__.startswith("lightning."):  # the subclass that configs name only adds the monitor
                kind = lr_scheduler.ReduceLROnPlateau
        if kind is lr_scheduler.OneCycleLR and not arguments.get("epochs") and math.isfinite(self.plan.steps):
            arguments["total_steps"] = arguments.get("total_steps") or int(self.plan.steps)
        return recipe.make(kind, self.optimizer, arguments)

    def _stable_rate(self, arguments: dict[str, Any]) -> float:
        rate = stable_rate(self.problem, self.plan.step_rows) * self.unit / float(self.head.target_scale.max()) ** 2
        momentum = arguments.get("momentum")
        return rate * math.sqrt(1 - momentum) / 2 if isinstance(momentum, float) and 0 < momentum < 1 else rate

    def for_lightning(self) -> Any:
        if self.scheduler is None:
            return self.optimizer
        schedule = {"scheduler": self.scheduler, "interval": "step" if self.per_batch else "epoch"}
        if isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            every_epoch = self.trainer and self.trainer.enable_validation and self.trainer.check_val_every_n_epoch == 1
            schedule["monitor"] = self.monitor or ("loss/val" if every_epoch else "objective/value")
        return {"optimizer": self.optimizer, "lr_scheduler": schedule}

    def steer(self, objective: Tensor, rows: int) -> None:
        if self.unit != 1:
            objective.register_hook(lambda gradient: gradient / self.unit)

    def _before_step(self, optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        group = optimizer.param_groups[0]
        if self.decaying is not None:
            group["lr"] = self.decaying * self.plan.remaining(self.steps)
        self._lr, self.steps = float(group["lr"]), self.steps + 1
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None or self.unit == 1:
            return None
        # A line search compares values with gradients, so both must be in the same unit.
        return args[:1], {"closure": lambda: None if (value := closure()) is None else value / self.unit}

    def step_alone(self, closure: Any) -> None:
        self.optimizer.step(closure)
        if self.scheduler and self.per_batch:
            self.scheduler.step()

    def end_epoch_alone(self, point: Point) -> None:
        if isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(point.objective)
        elif self.scheduler and not self.per_batch:
            self.scheduler.step()

    def review(self, whole: bool) -> Point:
        if self.threshold and whole:
            self.threshold.fade()
        weights = self.head.solver_weights()
        point = self.problem.evaluate(weights) if np.isfinite(weights).all() else None
        if point is None or not point.objective <= self.ceiling:
            raise self._diverged(math.inf if point is None else point.objective)
        return point

    def _diverged(self, objective: float) -> DivergenceError:
        kind = type(self.optimizer)
        reached = f"reached {objective:.3g}" if math.isfinite(objective) else "overflowed"
        safe = self._stable_rate(self.optimizer.defaults) if kind is optim.SGD else math.inf
        return DivergenceError(
            f"{kind.__name__} diverged with lr={self.lr:.3g}: J {reached} after {self.steps:,} steps. "
            f"Use lr={min(safe, self.lr / 10):.1g} or less, or set no lr, optimizer or lr_scheduler, and the steps "
            "are derived from the data."
        )

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "threshold": self.threshold and self.threshold.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        if self.threshold and state.get("threshold"):
            self.threshold.load_state_dict(state["threshold"])
