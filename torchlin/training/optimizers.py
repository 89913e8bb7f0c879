"""What training does around each kind of optimizer: the default one, a torch one, and a subclass's own."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor, optim
from torch.optim import lr_scheduler

from torchlin.errors import DivergenceError, InputError
from torchlin.optim.cumulative_l1 import EFFECTIVE_STEPS, CumulativeThreshold
from torchlin.optim.optimizer import PreconditionedSGD
from torchlin.optim.plan import Plan
from torchlin.optim.surrogates import WithSmoothedSlope
from torchlin.solvers.linalg.spectrum import gram_times, largest_eigenvalue, typical_curvature
from torchlin.training.options import ClassSpec, Options
from torchlin.training.step import TrainedStep

RATES = dict.fromkeys([optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam], 0.05) | {
    optim.RMSprop: 0.02,
    optim.Adagrad: 0.5,
}
"""These move a weight by about lr per step, whatever the gradient's size, and the layer's weights are near 1."""
STEPPED_PER_BATCH = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)
BLOWN_UP = 1e4
"""A run has diverged when an epoch ends with the objective this many times its size at the start."""


class Driver(ABC):
    """Its optimizer sees the gradient of the objective ÷ `unit`."""

    optimizer: Any
    lr: float
    """The learning rate of the latest step."""
    follows_plan = True
    """Whether that rate depends on how many steps the plan has left."""

    def __init__(self, step: TrainedStep, plan: Plan, unit: float) -> None:
        self.step, self.plan, self.unit = step, plan, unit

    def configuration(self) -> Any:
        """What `configure_optimizers` returns."""
        return self.optimizer

    @abstractmethod
    def start_batch(self, own_rows: int, all_rows: int) -> float:
        """The factor on this process's gradient, which is the mean over its own rows. DDP averages the processes'."""

    @abstractmethod
    def review(self, epoch_has_ended: bool) -> float:
        """Finish the weights, and return the objective at them."""

    def left_to_gain(self) -> float:
        """Once the plan's last step is taken, how much lower the objective is known to go, or else 0."""
        return 0.0

    def state_dict(self) -> dict[str, Any]:
        """What the optimizer's own `state_dict` lacks."""
        return {}


class DefaultDriver(Driver):
    def __init__(self, step: TrainedStep, plan: Plan, unit: float, options: Options) -> None:
        super().__init__(step, plan, unit)
        self.proximal, gradient_scale = options.proximal, unit * plan.batch_size * plan.accumulated
        self.optimizer = PreconditionedSGD(step.model.parameters(), step.objective(plan, self.proximal), gradient_scale)
        self.optimizer.param_groups[0]["weight_decay"] = 0.0  # `LearningRateMonitor` takes every optimizer to have one

    def start_batch(self, own_rows: int, all_rows: int) -> float:
        """Every row counts the same, also those of a short last batch, or the batches' noise would not cancel."""
        step, optimizer = self.step, self.optimizer
        if (starts_epoch := optimizer.preconditioner is None) and step.mean is not None:
            step.mean.refresh(seed=optimizer.progress.steps)
        optimizer.start_batch(all_rows)
        if starts_epoch and (smoothed := optimizer.objective.smoothed) is not None:
            step.context = replace(step.context, loss=WithSmoothedSlope(smoothed))
        return own_rows * step.problem.rows.comm.size / self.plan.batch_size / self.unit

    def review(self, epoch_has_ended: bool) -> float:
        optimizer = self.optimizer
        optimizer.proximal_step()
        if self.step.has_changed():
            optimizer.minimise(self.step.objective(self.plan, self.proximal), optimizer.progress.steps)
        if epoch_has_ended:
            optimizer.end_epoch()
        self.lr = float(optimizer.rate * optimizer.progress.step_multiplier.mean())
        return self.step.value()

    def left_to_gain(self) -> float:
        progress = self.optimizer.progress
        has_ended = progress.steps >= self.plan.steps and progress.start is None
        return self.optimizer.objective.left_to_gain(progress.moves, progress.steps) if has_ended else 0.0


class PlainDriver(Driver):
    """For any optimizer. Unless the processes have unequal batches, a `unit` of 1 leaves its gradients untouched."""

    advice = "remove configure_optimizers"
    follows_plan = False

    def __init__(self, step: TrainedStep, plan: Plan, unit: float, optimizer: Any, state: dict[str, Any]) -> None:
        super().__init__(step, plan, unit)
        self.optimizer, self.lr, self.steps = optimizer, float(optimizer.param_groups[0]["lr"]), state.get("steps", 0)
        self.rows, self.ceiling = (1, step.problem.rows.comm.size), math.nan
        optimizer.register_step_pre_hook(self._before_step)

    def start_batch(self, own_rows: int, all_rows: int) -> float:
        if math.isnan(self.ceiling):
            self.ceiling = BLOWN_UP * max(self.step.problem.baseline, abs(self.step.value()), self.unit)
        self.rows = own_rows, all_rows
        return own_rows * self.step.problem.rows.comm.size / max(all_rows, 1) / self.unit

    def review(self, epoch_has_ended: bool) -> float:
        if self.step.has_changed():
            self._follow_step()
        if (value := self.step.value()) <= self.ceiling:
            return value
        reached = f"reached {value:.3g}" if math.isfinite(value) else "overflowed"
        safe = self.stable_rate(self.optimizer.defaults) if type(self.optimizer) is optim.SGD else math.inf
        raise DivergenceError(
            f"{type(self.optimizer).__name__} diverged with lr={self.lr:.3g}: J {reached} after {self.steps:,} steps. "
            f"Use lr={min(safe, self.lr / 10):.1g} or less, or {self.advice}, and the steps are derived from the data."
        )

    def stable_rate(self, arguments: dict[str, Any]) -> float:
        """1/L, for the curvature L that plain SGD meets on a batch: that of all rows, plus a share of one row's."""
        problem, step_rows, momentum = self.step.problem, self.plan.step_rows, arguments.get("momentum")
        whole = largest_eigenvalue(lambda direction: gram_times(problem, direction), problem.rows.width, 20)
        single = float(problem.rows.gram_diagonal().sum()) if step_rows < len(problem.rows) else 0.0
        curvature = typical_curvature(problem) * (whole + 4 * single / step_rows) + problem.penalty.curvature.max()
        rate = 1 / float(curvature or 1.0) * self.unit / float(self.step.model.target_scale.max()) ** 2
        return rate * math.sqrt(1 - momentum) / 2 if isinstance(momentum, float) and 0 < momentum < 1 else rate

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def _follow_step(self) -> None:
        """Called when the step has ceased to be what it was taken for."""

    def _before_step(self, optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.lr, self.steps = float(optimizer.param_groups[0]["lr"]), self.steps + 1
        closure, comm = args[1] if len(args) > 1 else kwargs.get("closure"), self.step.problem.rows.comm
        if closure is None or (self.unit == 1 and comm.size == 1):
            return None

        def rescaled() -> Tensor | None:
            """A line search compares values with gradients, so both must be of all processes, and in one unit."""
            value, (own, rows) = closure(), self.rows
            return value if value is None else value.new_tensor(comm.sum(own and own * value.item()) / rows / self.unit)

        return args[:1], {"closure": rescaled}


class ConfiguredDriver(PlainDriver):
    """For the torch optimizer and scheduler that `lr` and `solver_options` ask for."""

    advice = "set no lr, optimizer or lr_scheduler"

    def __init__(
        self,
        step: TrainedStep,
        plan: Plan,
        unit: float,
        options: Options,
        state: dict[str, Any],
        trainer: Trainer | None,
    ) -> None:
        self.step, self.plan, self.unit, self.trainer, model = step, plan, unit, trainer, step.model
        spec = options.optimizer or ClassSpec("optimizer", "SGD", {})
        kind, arguments = spec.resolve(), spec.init_args | ({"lr": model.settings.lr} if model.settings.lr else {})
        if kind in (optim.SparseAdam, getattr(optim, "Muon", None)):
            raise InputError(f"The optimizer {kind.__name__} cannot train a dense layer with a bias. Use Adam.")
        self.decaying_rate: float | None = None
        if "lr" not in arguments and (kind in RATES or kind in (optim.SGD, optim.ASGD)):
            arguments["lr"] = RATES.get(kind) or self.stable_rate(arguments)
            self.decaying_rate = None if options.lr_scheduler else arguments["lr"]
        self.follows_plan = self.decaying_rate is not None
        if kind is optim.LBFGS:
            arguments.setdefault("line_search_fn", "strong_wolfe")
        super().__init__(step, plan, unit, spec.make(kind, model.parameters(), arguments), state)
        self.schedule = options.lr_scheduler and self._make_schedule(options.lr_scheduler, trainer)
        self.threshold = None
        if step.use_proximal(options.proximal and step.has_elastic_net and kind in EFFECTIVE_STEPS):
            l1 = model.variables.tensor(step.problem.elastic_net.l1[..., : model.linear.in_features])
            strength = l1 * model.target_scale[:, None] / unit
            self.threshold = CumulativeThreshold(model.linear.weight, strength, state.get("threshold"))
            self._hook = self.optimizer.register_step_post_hook(self.threshold)

    def configuration(self) -> Any:
        return {"optimizer": self.optimizer, "lr_scheduler": self.schedule} if self.schedule else self.optimizer

    def review(self, epoch_has_ended: bool) -> float:
        if self.threshold and epoch_has_ended:
            self.threshold.fade()
        return super().review(epoch_has_ended)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"threshold": self.threshold and self.threshold.state_dict()}

    def _follow_step(self) -> None:
        if self.threshold and not self.step.use_proximal(True):
            self._hook.remove()
            self.threshold = None

    def _before_step(self, optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A callback may have brought a scheduler, which then sets the rate.
        if self.decaying_rate is not None and not (self.trainer and self.trainer.lr_scheduler_configs):
            optimizer.param_groups[0]["lr"] = self.decaying_rate * self.plan.remaining(self.steps)
        return super()._before_step(optimizer, args, kwargs)

    def _make_schedule(self, spec: ClassSpec, trainer: Trainer | None) -> dict[str, Any]:
        kind, arguments = spec.resolve(), dict(spec.init_args)
        schedule: dict[str, Any] = {"interval": "step" if issubclass(kind, STEPPED_PER_BATCH) else "epoch"}
        if issubclass(kind, lr_scheduler.ReduceLROnPlateau):
            validates = trainer is not None and trainer.enable_validation and trainer.check_val_every_n_epoch == 1
            schedule["monitor"] = arguments.pop("monitor", None) or ("loss/val" if validates else "objective/value")
            if kind.__module__.startswith("lightning."):  # the subclass that configs name only adds the monitor
                kind = lr_scheduler.ReduceLROnPlateau
        if kind is lr_scheduler.OneCycleLR and not arguments.get("epochs") and math.isfinite(self.plan.steps):
            arguments["total_steps"] = arguments.get("total_steps") or int(self.plan.steps)
        return schedule | {"scheduler": spec.make(kind, self.optimizer, arguments)}
