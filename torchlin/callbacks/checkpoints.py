"""best.ckpt and last.ckpt."""

import math
import os
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from torchlin.atomic import write_atomically
from torchlin.callbacks.monitoring import mode_for, selects_an_epoch
from torchlin.data.shards import communicator_of

BEST, LAST = "best.ckpt", "last.ckpt"


class Checkpoints(Checkpoint):
    """Writes `last.ckpt` at the start and after every epoch, and `best.ckpt` after the best epoch by `monitor`.

    For an exact solver, or with no validation rows, the best epoch is the last. Lightning's `ModelCheckpoint` cannot
    serve: once it monitors a metric its `last.ckpt` is not the last epoch, and it forgets its best in a new folder.

    Args:
        dirpath: The folder. None means `checkpoints` in the Trainer's `log_dir`.
        monitor: The logged metric that decides which epoch is best.
        mode: "min" if lower is better, "max" if higher is. None is "max" for scores such as R² and accuracy.

    Attributes:
        best_epoch: how many epochs the model in `best.ckpt` was trained for.
    """

    def __init__(
        self, dirpath: str | os.PathLike | None = None, monitor: str = "loss/val", mode: str | None = None
    ) -> None:
        mode = mode_for(monitor, mode)
        self.dirpath = dirpath
        self.monitor = monitor
        self.mode = mode
        self.best_epoch = 0
        self.best_model_path = self.last_model_path = ""  # the names that `ckpt_path="best"` looks for
        self._best_value: float | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = Path(self.dirpath or Path(trainer.log_dir or trainer.default_root_dir, "checkpoints"))
        self.best_model_path, self.last_model_path = str(folder / BEST), str(folder / LAST)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A run that is resumed in another folder takes its best checkpoint along."""
        if trainer.ckpt_path is not None and not communicator_of(trainer).led(lambda: self._fetch_best(trainer)):
            self._best_value = None

    def _fetch_best(self, trainer: Trainer) -> bool:
        earlier_best = Path(trainer.ckpt_path or "").with_name(BEST)
        if not os.path.exists(self.best_model_path) and earlier_best.is_file():
            write_atomically(self.best_model_path, earlier_best.read_bytes())
        return os.path.exists(self.best_model_path)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """So that a run that is stopped in its first epoch can be resumed like any other."""
        if trainer.ckpt_path is None:
            trainer.save_checkpoint(self.last_model_path, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_best(trainer, pl_module):
            self.best_epoch = trainer.current_epoch + 1
            trainer.save_checkpoint(self.best_model_path, weights_only=False)
        trainer.save_checkpoint(self.last_model_path, weights_only=False)

    def _is_best(self, trainer: Trainer, model: LightningModule) -> bool:
        if not selects_an_epoch(trainer, model, self.monitor):
            return True
        value = float(trainer.callback_metrics.get(self.monitor, math.nan))
        if math.isnan(value):  # validation need not run in every epoch
            return self._best_value is None
        if self._best_value is None or (value < self._best_value if self.mode == "min" else value > self._best_value):
            self._best_value = value
            return True
        return False

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best_value": self._best_value, "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_epoch = state_dict["best_epoch"]
        self._best_value = state_dict["best_value"] if state_dict["monitor"] == self.monitor else None
