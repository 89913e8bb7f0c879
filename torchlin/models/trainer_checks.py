"""What a model needs of a Trainer and its data, and the one place that reaches into its fit loop."""

import warnings
from typing import Any

from lightning.pytorch import Trainer

from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.models.facts import Facts


def check_trainer(trainer: Trainer, solver: str) -> None:
    if trainer.world_size > 1:
        raise InputError("torchlin trains in one process on one device. Pass devices=1 to the Trainer.")
    if trainer.strategy.root_device.type == "mps":
        raise InputError('MPS has no float64, which the scales need. Pass accelerator="cpu" to the Trainer.')
    if trainer.precision in ("bf16-true", "16-true"):
        raise InputError('Half-precision weights cannot hold an optimum. Use precision="bf16-mixed" or "32-true".')
    if trainer.reload_dataloaders_every_n_epochs:  # type: ignore[attr-defined]
        raise InputError("J is defined by one set of rows. Remove reload_dataloaders_every_n_epochs.")
    if solver == "autograd":
        return
    for name, default in (("gradient_clip_val", 0), ("accumulate_grad_batches", 1)):
        if getattr(trainer, name) not in (None, default):
            raise InputError(f'The solver {solver!r} takes its own steps. Remove {name}, or use solver="autograd".')
    limit = trainer.limit_train_batches
    if not (trainer.fast_dev_run or (isinstance(limit, float) and limit == 1)):  # type: ignore[attr-defined]
        warnings.warn(f"The solver {solver!r} reads all training rows, and ignores limit_train_batches.", stacklevel=2)


def check_columns(module: SplitDataModule, facts: Facts) -> None:
    """A DataModule makes its own features. A trained model can score them only if they are those that it knows."""
    prepared = module.preparation and module.preparation.to_dict()
    pairs = (module.feature_names, facts.feature_names), (prepared, facts.preparation)
    if any(theirs and ours and theirs != ours for theirs, ours in pairs):
        raise InputError(
            "The DataModule's columns, their order, levels or medians differ from those that the model was trained on. "
            "Use the training run's DataModule, or model.evaluate(frame, y), which matches columns by name."
        )


def training_loader(trainer: Trainer, one_step_per_epoch: bool) -> Any:
    """The Trainer's loader, which Lightning would otherwise ask for only after the optimizers are built."""
    limit = trainer.limit_train_batches
    if one_step_per_epoch:
        trainer.limit_train_batches = 1
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of training batches")  # the model logs once per epoch
            warnings.filterwarnings("ignore", ".* does not have many workers")
            trainer.fit_loop.setup_data()  # undocumented, so pyproject.toml pins Lightning's minor version
    finally:
        trainer.limit_train_batches = limit
    if trainer.train_dataloader is None:
        raise InputError("The Trainer has no training batches. Pass a loader, and leave limit_train_batches above 0.")
    if trainer.num_training_batches == 0:
        raise InputError("The training loader has no batches. Give it rows, or a smaller batch_size with drop_last.")
    return trainer.train_dataloader
