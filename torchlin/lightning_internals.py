"""Every use of a private or undocumented part of Lightning. pyproject.toml pins its minor version because of them."""

import warnings
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer, callbacks
from lightning.pytorch.utilities.model_helpers import _restricted_classmethod

class_only_method: Any = _restricted_classmethod
"""A class method that refuses an instance, which it would leave unchanged."""


def record_dtype(module: LightningModule, dtype: torch.dtype) -> None:
    """Set `module.dtype`. Calling `to` for that would take a tenth of a small fit."""
    module._dtype = dtype


def without_compiled_steps(attributes: dict[str, Any]) -> dict[str, Any]:
    """A module's attributes, less the compiled methods that a Trainer has bound to that very module."""
    compiled = {name.removeprefix("original_") for name in attributes.get("_compiler_ctx") or ()}
    return {name: value for name, value in attributes.items() if name not in compiled} | {"_compiler_ctx": None}


def given_loader(trainer: Trainer) -> tuple[Any, bool]:
    """The loader as the user made it, and whether Lightning would take its data set to be the same in all processes."""
    return trainer.fit_loop._data_source.dataloader(), trainer._accelerator_connector.use_distributed_sampler


def train_on(trainer: Trainer, loader: Any, one_batch_per_epoch: bool) -> None:
    """Set up the training batches, which Lightning would otherwise do only after the optimizers are built."""
    trainer.fit_loop._data_source.instance, limit = loader, trainer.limit_train_batches
    trainer.limit_train_batches = 1 if one_batch_per_epoch else limit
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


def batches_started(trainer: Trainer) -> int:
    """In this epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def count_manual_steps_as_automatic(checkpoint: dict[str, Any]) -> None:
    """Lightning keeps a count for each kind of optimisation, and `global_step` reads one of them."""
    loop = checkpoint["loops"]["fit_loop"]
    steps = loop["epoch_loop.manual_optimization.optim_step_progress"]
    loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"] = steps


def wrapped_sampler(wrapper: Any) -> Any:
    """The sampler that a `DistributedSamplerWrapper` divides between the processes."""
    return wrapper.dataset._sampler


def child_processes(trainer: Trainer) -> list[Any]:
    """The list that Lightning's watcher reads. It kills this process once one of those has failed."""
    return trainer.strategy.launcher.procs  # type: ignore[union-attr]


class ConditionalEarlyStopping(callbacks.EarlyStopping):
    """Asks `prepare_check` before each of Lightning's checks, and skips the check if that returns False."""

    def prepare_check(self, trainer: Trainer) -> bool:
        return True

    def _run_early_stopping_check(self, trainer: Trainer) -> None:
        if self.prepare_check(trainer):
            super()._run_early_stopping_check(trainer)
