"""Early stopping that leaves the best weights in the model."""

import copy
import math
from typing import Any

from lightning.pytorch import LightningModule, Trainer, callbacks

from torchlin.callbacks.monitoring import mode_for, selects_an_epoch
from torchlin.errors import DivergenceError, InputError
from torchlin.training.checks import averaging_callbacks


class EarlyStopping(callbacks.EarlyStopping):
    """Stops when a metric no longer improves. However training ends, the model is left as it was at its best.

    It does nothing for an exact solver, or when it monitors a `/val` metric and there are no validation rows.

    Args:
        monitor: The logged metric to watch.
        min_delta: The least change that resets the patience, in the metric's units.
        patience: How many epochs without such a change end the run.
        mode: "min" if lower is better, "max" if higher is. None is "max" for scores such as R² and accuracy.
        options: Passed to Lightning's `EarlyStopping`.

    Attributes:
        has_stopped: whether it is this callback that has ended the run.
    """

    def __init__(
        self,
        monitor: str = "loss/val",
        min_delta: float = 0.0,
        patience: int = 10,
        mode: str | None = None,
        **options: Any,
    ) -> None:
        mode = mode_for(monitor, mode)
        if patience < 0 or not 0 <= min_delta < math.inf:
            raise InputError(f"patience and min_delta must be numbers of at least 0, not {patience} and {min_delta}.")
        # This class decides when to check, and calls Lightning's hook for the end of an epoch to do so.
        self._at_epoch_end, options["check_on_train_epoch_end"] = options.get("check_on_train_epoch_end"), True
        super().__init__(monitor=monitor, min_delta=min_delta, patience=patience, mode=mode, **options)
        self.has_stopped = False
        # Lightning's `best_score` passes over improvements smaller than `min_delta`. These keep the very best.
        self._best_value: float | None = None
        self._best_state: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._at_epoch_end is None:
            interval = getattr(trainer, "val_check_interval", None)  # unset if it is a time
            self._at_epoch_end = interval == 1.0 and trainer.check_val_every_n_epoch == 1
        if stage == "fit" and (averaging := averaging_callbacks(trainer)):
            raise InputError(
                f"torchlin's EarlyStopping would replace the average of {type(averaging[0]).__name__} with the weights "
                "of one epoch. Use Lightning's EarlyStopping, or in a config set early_stopping: null."
            )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._at_epoch_end:
            self._check(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._at_epoch_end and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._check(trainer, pl_module)

    def _check(self, trainer: Trainer, model: LightningModule) -> None:
        if self._prepare_check(trainer, model):
            was_stopping, trainer.should_stop = trainer.should_stop, False
            super().on_train_epoch_end(trainer, model)
            self.has_stopped, trainer.should_stop = trainer.should_stop, trainer.should_stop or was_stopping

    def _prepare_check(self, trainer: Trainer, model: LightningModule) -> bool:
        """Keeps the weights if they are the best so far. Returns whether there is anything to check."""
        if trainer.fast_dev_run or not selects_an_epoch(trainer, model, self.monitor):  # type: ignore[attr-defined]
            return False
        logged = trainer.callback_metrics
        if (
            self.monitor.endswith("/val")
            and not any(name.endswith("/val") for name in logged)
            and 0 <= trainer.max_steps <= trainer.global_step
        ):
            return False  # `max_steps` came before the first validation
        if self.monitor in logged:
            self._remember_if_best(float(logged[self.monitor]), model)
        elif self.strict:
            raise InputError(
                f'Early stopping monitors "{self.monitor}", which is not logged. '
                f"Set its monitor to one of: {', '.join(sorted(set(logged) - {'step'}))}."
            )
        return True

    def _remember_if_best(self, value: float, model: LightningModule) -> None:
        if not math.isfinite(value):
            raise DivergenceError(
                f"{self.monitor} is {value} in epoch {model.current_epoch + 1}. "
                "Lower the learning rate, or look for extreme values in the rows."
            )
        if self._best_value is None or (value < self._best_value if self.mode == "min" else value > self._best_value):
            self._best_value, self._best_state = value, copy.deepcopy(model.state_dict())

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Unlike `on_train_end`, this also runs when a resumed run has no epochs left.
        if self._best_state is not None and not getattr(pl_module, "exact", False):
            pl_module.load_state_dict(self._best_state)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "best_value": self._best_value, "best_state": self._best_state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # A resumed run takes the patience that it is given, and has not stopped yet.
        self.wait_count, self.best_score = state_dict["wait_count"], state_dict["best_score"]
        self._best_value, self._best_state = state_dict.get("best_value"), state_dict.get("best_state")
