"""The one place that reaches into a Trainer's fit loop, to read its rows before the optimizers are built.

These parts of Lightning are undocumented, so pyproject.toml pins its minor version.
"""

import warnings
from typing import Any

from lightning.pytorch import Trainer

from torchlin.errors import InputError


def given_loader(trainer: Trainer) -> tuple[Any, bool]:
    """The loader as the user made it, and whether Lightning would take its data set to be the same in all processes."""
    return trainer.fit_loop._data_source.dataloader(), trainer._accelerator_connector.use_distributed_sampler


def training_loader(trainer: Trainer, one_step_per_epoch: bool, instead: Any = None) -> Any:
    """The Trainer's loader, which Lightning would otherwise ask for only after the optimizers are built."""
    if instead is not None:
        trainer.fit_loop._data_source.instance = instead
    limit = trainer.limit_train_batches
    if one_step_per_epoch:
        trainer.limit_train_batches = 1
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of training batches")  # the model logs once per epoch
            warnings.filterwarnings("ignore", ".* does not have many workers")
            trainer.fit_loop.setup_data()
    except Exception:
        trainer.fit_loop._data_fetcher = None  # tearing it down would raise an error that hides this one
        raise
    finally:
        trainer.limit_train_batches = limit
    if trainer.train_dataloader is None:
        raise InputError("The Trainer has no training batches. Pass a loader, and leave limit_train_batches above 0.")
    if trainer.num_training_batches == 0:
        raise InputError("The training loader has no batches. Give it rows, or a smaller batch_size with drop_last.")
    return trainer.train_dataloader
