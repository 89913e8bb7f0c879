"""What a subclass has overridden, and whether its step is still J."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torchlin.data.batch_forms import features_of
from torchlin.data.batches import Batches
from torchlin.data.loaders import batch_size_of, repeatable
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.objective.losses import Loss
from torchlin.optim.variables import Variables
from torchlin.problem.scaling import Scaling
from torchlin.rows import Communicator
from torchlin.training.base import Model, StepContext
from torchlin.training.copies import builtin_class, duplicate
from torchlin.training.transfer import to_device

STEP = ("training_step", "unpack", "data_loss", "penalty_value")
"""The methods that together state the objective."""
LARGE_BATCH = 8192
"""A pass in batches of this many rows spends little on Python, and needs little memory."""


def overridden(model: Model, names: Sequence[str]) -> list[str]:
    """Those of the methods that a subclass, or an assignment, has replaced. Compiling one does not replace it."""
    builtin = builtin_class(model)
    if type(model) is builtin and vars(model).keys().isdisjoint(names):
        return []
    functions = {name: getattr(inspect.unwrap(getattr(model, name)), "__func__", None) for name in names}
    return [name for name, function in functions.items() if function is not getattr(builtin, name)]


def stand_in(model: Model, trainer: Trainer | None, builtin: bool = False) -> Model:
    """A copy that shares the parameters and the scales. Its step logs nothing, and moves no weight and no metric."""
    scales = (model._buffers[field.name] for field in fields(Scaling) if field.name in model._buffers)
    twin = duplicate(model, builtin_class(model) if builtin else None, shared=[*model.parameters(), *scales])
    twin.__dict__.update(log=ignore, _losses=(losses := []))
    for name in STEP if builtin else ():
        twin.__dict__.pop(name, None)
    if trainer is not None:  # a step may optimise by hand, or log its optimizer's rate
        twin.trainer, idle = trainer, torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.0)
        twin.__dict__.update(optimizers=lambda *_, **__: idle, manual_backward=lambda loss, **_: losses.append(loss))
    return twin


def ignore(*arguments: Any, **options: Any) -> None:
    """Takes the place of `log` where there is nothing to log to."""


def step_function(model: Model) -> Callable[[Any, int], Tensor | None]:
    """Gives the loss of `training_step`. As in Lightning, that may take no index, return a dict, or skip a batch."""
    arguments, device = len(inspect.signature(model.training_step).parameters), model.device

    def loss(batch: Any, index: int) -> Tensor | None:
        batch = to_device(batch, device)
        result = model.training_step(batch, index) if arguments > 1 else model.training_step(batch)
        return result["loss"] if isinstance(result, dict) else result

    return loss


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the generators of the CPU and of a GPU, and restores them afterwards."""
    is_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device] * is_gpu, device_type=device.type if is_gpu else "cpu"):
        torch.default_generator.manual_seed(seed)
        if is_gpu:
            torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


class StepMean:
    """The mean of the model's `training_step` over fixed batches of all rows, as a function of the variables."""

    def __init__(self, model: Model, loader: Any, comm: Communicator, trainer: Trainer | None) -> None:
        self.model, self.loader, self.comm, self.trainer = model, loader, comm, trainer
        self.overrides, self.context = overridden(model, STEP), StepContext(own_batches=isinstance(loader, Batches))
        self.seed = 0
        """Decides a step's random numbers, such as its dropout, so that two evaluations can be compared."""
        self.failure: Exception | None = None
        """Why the step could not be evaluated at the latest comparison with J."""
        self._gradient_size = 0.0
        self.refresh()

    def refresh(self, seed: int | None = None) -> None:
        """Follow the changes that the model has made to itself, such as a weight that depends on the epoch."""
        model, layer = self.model, set(self.model.linear.parameters())
        others = [p for p in model.parameters() if p.requires_grad and p not in layer]
        self.variables = Variables(model.linear, model.target_scale, others)
        self.twin, self.seed = stand_in(model, self.trainer), self.seed if seed is None else seed

    def value(self, weights: np.ndarray, loss: Loss | None = None) -> float:
        """A given `loss` stands for the model's."""
        with torch.no_grad():
            return self._mean(self.twin, weights, self.batches(), loss=loss)[0]

    @torch.enable_grad()
    def value_and_gradient(self, weights: np.ndarray, loss: Loss | None = None) -> tuple[float, np.ndarray]:
        return self._mean(self.twin, weights, self.batches(), loss=loss)

    @torch.enable_grad()
    def direct_gradient(self, weights: np.ndarray, along: np.ndarray | None = None) -> np.ndarray:
        """On one batch and with the scores held fixed: the gradient, or its derivative `along` a direction."""
        return self._mean(self.twin, weights, self._first_batch, along, detach_scores=True)[1]

    def random_point(self) -> np.ndarray:
        """Weights of the layer that give scores of a typical size. A subclass's own parameters stay as they are."""
        variables = self.variables
        point, (outputs, width) = variables.read(), variables.layer_shape
        drawn = np.random.default_rng(0).standard_normal((outputs, width)) / math.sqrt(width)
        point.flat[: drawn.size] = drawn * variables.scale.numpy(force=True)
        return point

    @torch.enable_grad()
    def is_j(self, weights: np.ndarray | None = None) -> bool:
        """Whether the step has J's value and gradient: at these weights on all rows, or at the model's on a batch."""
        self.refresh()
        builtin, self.failure = stand_in(self.model, None, builtin=True), None
        point, count = (self.variables.read(), 1) if weights is None else (weights, None)
        try:
            return self._agree(*(self._mean(m, point, islice(self.batches(), count)) for m in (builtin, self.twin)))
        except Exception as error:
            self.failure = error
            return False

    @torch.enable_grad()
    def adds_the_penalty_once(self) -> bool:
        """Whether the step is α times the model's penalty plus other terms, so that a proximal step may apply it."""
        twin, penalty = self.twin, self.model.penalty_function
        mark = twin.factors.new_zeros((), requires_grad=True)
        marked: Any = SimpleNamespace(total=lambda weights: penalty.total(weights) + mark)
        twin._step, slope = replace(self.context, penalty=marked), None
        for batch in self._first_batch:
            if (loss := self._loss(twin, batch, 0)) is not None and loss.requires_grad:
                (slope,) = torch.autograd.grad(loss, mark, materialize_grads=True)
        once = np.sum(twin.alpha_)  # with an α per target, each target adds the mark
        return not self.comm.sum(slope is not None and not math.isclose(slope.item(), once, rel_tol=1e-6))

    @lazy
    @torch.enable_grad()
    def is_a_mean(self) -> bool:
        """Whether a large batch gives the mean of its parts. A sum does not, nor does a statistic of the batch."""
        count, point = 4 * (batch_size_of(self.loader) or 1), self.random_point()
        return self._agree(*(self._mean(self.twin, point, repeatable(self.loader, n, count)()) for n in (None, count)))

    @lazy
    def batches(self) -> Any:
        return repeatable(self.loader, LARGE_BATCH if self.is_a_mean else None)

    def _agree(self, first: tuple[float, np.ndarray], second: tuple[float, np.ndarray]) -> bool:
        # At a solution the gradient is all rounding, so it is compared with the largest that has been seen.
        rounding = max(8 * torch.finfo(self.model.linear.weight.dtype).eps, 1e-11)
        self._gradient_size = max(self._gradient_size, float(np.linalg.norm(first[1])))
        has_value = math.isclose(first[0], second[0], rel_tol=rounding)
        return has_value and bool(np.linalg.norm(first[1] - second[1]) <= 4 * rounding * self._gradient_size)

    @lazy
    def _first_batch(self) -> list[Any]:
        return list(islice(repeatable(self.loader, count=batch_size_of(self.loader))(), 1))

    def _mean(
        self, twin: Model, weights: np.ndarray, batches: Iterable[Any], along: np.ndarray | None = None, **context: Any
    ) -> tuple[float, np.ndarray]:
        variables, keys = self.variables, None if self.context.own_batches else self.model.settings.batch_keys
        before, total, gradient, rows = variables.read(), 0.0, np.zeros_like(weights), 0
        twin.__dict__["_step"] = replace(self.context, **context)
        with self.comm.together(), _seeded(self.seed, twin.device):
            variables.write(weights)
            try:
                for index, batch in enumerate(batches):
                    if (count := len(features_of(batch, keys))) and (
                        loss := self._loss(twin, batch, index)
                    ) is not None:
                        total, rows = total + count * loss.item(), rows + count
                        gradient += count * self._derivative(loss, along) if loss.requires_grad else 0.0
            finally:
                variables.write(before)
        total, gradient, rows = self.comm.sums(total, gradient, rows)
        if not (rows or context.get("detach_scores")):
            raise InputError("training_step returns no loss. Return the tensor that is to be minimised.")
        return float(total / max(rows, 1)), gradient / max(rows, 1)

    def _derivative(self, loss: Tensor, along: np.ndarray | None) -> Any:
        variables = self.variables
        parts = torch.autograd.grad(loss, variables.parameters, create_graph=along is not None, materialize_grads=True)
        if along is None:
            return variables.gradient(parts).numpy(force=True)
        slope: Any = sum((part * change).sum() for part, change in zip(parts, variables.change(along), strict=True))
        try:
            return np.nan_to_num(self._derivative(slope, None), posinf=0.0, neginf=0.0)
        except RuntimeError:  # the gradient is constant, or torch cannot differentiate it
            return 0.0

    def _loss(self, twin: Model, batch: Any, index: int) -> Tensor | None:
        twin._losses.clear()
        loss = step_function(twin)(batch, index)
        return twin._losses[0] if twin._losses else loss
