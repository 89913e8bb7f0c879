"""Every use of a private or undocumented part of Lightning.

Where a name has gone in a later version, each function takes a public way, or stops and names the version to install.
"""

import sys
import warnings
from operator import attrgetter
from typing import Any

import lightning
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import AttributeDict, model_helpers

from torchlin.errors import InputError, TorchlinError

NEWEST_TESTED = "2.6"
OLD_PACKAGE = "pytorch_lightning"
CHANGE_IMPORT = (
    "Import the Trainer, and the modules and callbacks that it is given, from lightning.pytorch. "
    "For example, replace `import pytorch_lightning as pl` with `import lightning.pytorch as pl`."
)

class_only_method: Any = getattr(model_helpers, "_restricted_classmethod", classmethod)
"""A class method that refuses an instance, which it would leave unchanged."""


def update_hparams(module: LightningModule, arguments: dict[str, Any]) -> None:
    """`module.hparams.update`. The property finds its attribute missing by an error, which takes long in a Module."""
    vars(module).setdefault("_hparams", AttributeDict())
    module.hparams.update(arguments)


def record_dtype(module: LightningModule, dtype: torch.dtype) -> None:
    """Set `module.dtype`. Calling `to` for that would take a tenth of a small fit."""
    module._dtype = dtype
    if module.dtype != dtype:
        module.to(dtype)


def given_loader(trainer: Trainer) -> tuple[Any, bool]:
    """The loader as the user made it, and whether Lightning would take its data set to be the same in all processes."""
    is_common = trainer.world_size == 1 or _private(trainer, "_accelerator_connector.use_distributed_sampler")
    loader = _private(trainer, "fit_loop._data_source.dataloader")()
    check_package(loader)
    return loader, is_common


def train_on(trainer: Trainer, loader: Any, one_batch_per_epoch: bool) -> None:
    """Set up the training batches, which Lightning would otherwise do only after the optimizers are built."""
    set_up = _private(trainer, "fit_loop.setup_data")
    limits: Any = trainer.limit_train_batches, getattr(trainer, "val_check_interval", None)  # unset if it is a time
    _private(trainer, "fit_loop._data_source.instance")  # setting a name that has gone would raise no error
    trainer.fit_loop._data_source.instance = loader
    if one_batch_per_epoch and trainer.limit_train_batches:
        trainer.limit_train_batches = trainer.val_check_interval = 1
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of training batches")  # the model logs once per epoch
            warnings.filterwarnings("ignore", ".* does not have many workers")
            set_up()
    except Exception:
        trainer.fit_loop._data_fetcher = None  # tearing it down would raise an error that hides this one
        raise
    finally:
        trainer.limit_train_batches, trainer.val_check_interval = limits


def batches_started(trainer: Trainer) -> int:
    """In this epoch."""
    return _private(trainer, "fit_loop.epoch_loop.batch_progress.current.ready")


def rewind_batches(trainer: Trainer) -> None:
    """Older versions of Lightning start the first epoch where the learning rate finder has stopped reading."""
    if (fetcher := _private(trainer, "fit_loop._data_fetcher")).fetched:
        iter(fetcher)


def count_manual_steps_as_automatic(checkpoint: dict[str, Any]) -> None:
    """Lightning keeps a count for each kind of optimisation, and `global_step` reads one of them."""
    loop = checkpoint["loops"]["fit_loop"]
    steps = loop["epoch_loop.manual_optimization.optim_step_progress"]
    loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"] = steps


def wrapped_sampler(wrapper: Any) -> Any:
    """The sampler that a `DistributedSamplerWrapper` divides between the processes."""
    return _private(wrapper, "dataset._sampler")


def child_processes(trainer: Trainer) -> list[Any]:
    """The list that Lightning's watcher reads. It kills this process once one of those has failed."""
    return getattr(trainer.strategy.launcher, "procs", [])


def _private(owner: Any, path: str) -> Any:
    try:
        return attrgetter(path)(owner)
    except AttributeError as error:
        raise TorchlinError(
            f"Lightning {lightning.__version__} has no {type(owner).__name__}.{path}, which torchlin needs here. "
            f'Upgrade torchlin, or run: pip install "lightning=={NEWEST_TESTED}.*". model.fit(X, y) does not need it.'
        ) from error


# pytorch_lightning is a copy of lightning.pytorch, and neither takes the other's classes.


def old_package_class(name: str) -> Any:
    """For `isinstance`. Nothing can be an instance of such a class unless the user has imported its package."""
    return getattr(sys.modules.get(OLD_PACKAGE), name, ())


def check_package(data: Any) -> None:
    if isinstance(data, old_package_class("LightningDataModule")):
        raise InputError(f"{type(data).__name__} is a DataModule of {OLD_PACKAGE}. {CHANGE_IMPORT}")


def explain_to_old_package() -> None:
    """Make its Trainer name the import to change, when it refuses a model, DataModule or callback of torchlin's.

    It calls no hook of an object that it refuses, and its own check for mixed imports knows only Lightning's classes.
    That check runs just before it raises an error, so replacing it changes nothing but the error.
    """
    for name in ("compile", "model_helpers"):
        module: Any = sys.modules.get(f"{OLD_PACKAGE}.utilities.{name}")
        theirs = getattr(module, "_check_mixed_imports", None)
        if theirs is not None and not isinstance(theirs, _MixedImportsCheck):
            module._check_mixed_imports = _MixedImportsCheck(theirs)


class _MixedImportsCheck:
    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

    def __call__(self, instance: Any) -> None:
        if any(kind.__module__.startswith("torchlin.") for kind in type(instance).__mro__):
            raise InputError(f"A Trainer of {OLD_PACKAGE} cannot take {type(instance).__name__}. {CHANGE_IMPORT}")
        self.theirs(instance)


explain_to_old_package()
