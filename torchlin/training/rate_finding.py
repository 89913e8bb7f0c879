"""Training under Lightning's learning rate finder, which `Tuner.lr_find` also uses."""

from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from torchlin.lightning_internals import rewind_batches
from torchlin.training.autograd import AutogradTraining
from torchlin.training.base import Model
from torchlin.training.evaluation import RunCallback


def adopt_rate(model: Model, before: Any) -> None:
    """The finder, and users who follow Lightning's manual, leave a new rate in `hparams`."""
    if (rate := model.hparams.get("lr", before)) != before:
        model.settings = replace(model.settings, lr=rate)


class RateFinding(RunCallback):
    """The finder sweeps with all callbacks removed, and then loads a checkpoint from before its sweep.

    This callback comes first, so it can ready the training before a sweep, and renew the optimizer after one.
    """

    def __init__(self, training: AutogradTraining) -> None:
        self.training, self.rate, self.has_swept = training, training.model.hparams.get("lr"), False

    def attach(self, trainer: Trainer, model: Model) -> None:
        trainer.callbacks = [self, *trainer.callbacks]  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, model: Model) -> None:
        self.training.use(trainer.optimizers)
        self.training.start_sweep()
        self.has_swept = False

    def on_train_epoch_start(self, trainer: Trainer, model: Model) -> None:
        self.training.start_sweep()  # a subclass of the finder may sweep before any epoch

    def on_load_checkpoint(self, trainer: Trainer, model: Model, checkpoint: dict[str, Any]) -> None:
        self.has_swept = True

    def on_train_start(self, trainer: Trainer, model: Model) -> None:
        if self.has_swept:
            rewind_batches(trainer)
        self._follow_sweep(trainer, model)

    def on_train_batch_start(self, trainer: Trainer, model: Model, batch: Any, batch_idx: int) -> None:
        self._follow_sweep(trainer, model)

    def teardown(self, trainer: Trainer, model: Model, stage: str) -> None:
        adopt_rate(model, self.rate)
        super().teardown(trainer, model, stage)

    def _follow_sweep(self, trainer: Trainer, model: Model) -> None:
        if self.has_swept:
            adopt_rate(model, self.rate)
            self.rate, self.has_swept = model.hparams.get("lr"), False
            if not self.training.has_own_optimizer:
                trainer.strategy.setup_optimizers(trainer)
                self.training.use(trainer.optimizers)
