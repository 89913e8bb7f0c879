"""The training loop of `fit`. It does with a model's step, optimizer and schedulers what a Trainer would do."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from torchlin.errors import InputError
from torchlin.optim.plan import Plan
from torchlin.training.base import Model
from torchlin.training.overrides import step_function


class Loop:
    """`configuration` is what `configure_optimizers` has returned. `start_batch` is called before each batch."""

    def __init__(self, model: Model, configuration: Any, start_batch: Callable[[Any], None]) -> None:
        self.model, self.training_step, self.start_batch = model, step_function(model), start_batch
        optimizers, schedulers = _listed(configuration), []
        if optimizers and isinstance(optimizers[0], list):
            optimizers, schedulers = optimizers[0], _listed(optimizers[1])
        elif optimizers and isinstance(optimizers[0], dict):
            schedulers = _listed(optimizers[0].get("lr_scheduler"))
            optimizers = [entry["optimizer"] for entry in optimizers]
        if len(optimizers) != 1:
            raise InputError(
                f"fit takes one optimizer, but configure_optimizers gave {len(optimizers)}. Use a Trainer."
            )
        self.optimizer, self.counts = optimizers[0], {"step": 0, "epoch": 0}
        self.schedules = [entry if isinstance(entry, dict) else {"scheduler": entry} for entry in schedulers]

    def run_epoch(self, batches: Iterable[Any], plan: Plan) -> None:
        """Either each batch is a step, or all of them are accumulated into one."""
        numbered, accumulated = enumerate(batches), plan.accumulated
        for _ in range(plan.epoch_steps):
            group = list(islice(numbered, 1)) if accumulated == 1 else numbered  # LBFGS reads its batch several times
            self.optimizer.step(partial(self._backward, group, accumulated))
            self.step_schedulers("step")

    def step_schedulers(self, interval: str, objective: float | None = None) -> None:
        """There are no validation rows, so a scheduler that watches a metric gets the objective."""
        self.counts[interval] += 1
        for schedule in self.schedules:
            if (
                schedule.get("interval", "epoch") == interval
                and self.counts[interval] % schedule.get("frequency", 1) == 0
            ):
                scheduler = schedule["scheduler"]
                self.model.lr_scheduler_step(scheduler, objective if isinstance(scheduler, ReduceLROnPlateau) else None)

    def _backward(self, group: Iterable[tuple[int, Any]], accumulated: int) -> Tensor | None:
        self.optimizer.zero_grad()
        for index, batch in group:
            self.start_batch(batch)
            if (loss := self.training_step(batch, index)) is not None:
                (loss if accumulated == 1 else loss / accumulated).backward()
        return None if loss is None else loss.detach()


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
