"""Someone else's DataModule, read once, so that a command can report on it as on a table."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule

from torchlin.data.batch_forms import Keys
from torchlin.data.loaders import batch_size_of, first_loader
from torchlin.data.shards import gather_shard
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.lightning_internals import old_package_class
from torchlin.rows import LOCAL, Communicator

STAGES = {"train": "fit", "val": "fit", "test": "test"}


def loaders_of(module: Any, splits: tuple[str, ...] = tuple(STAGES), comm: Communicator = LOCAL) -> dict[str, Any]:
    """The loaders that the module defines, after the calls that a Trainer would make. It may be pytorch_lightning's."""
    kinds = (LightningDataModule, old_package_class("LightningDataModule"))
    base = next((kind for kind in kinds if isinstance(module, kind)), None)

    def defines(split: str) -> bool:
        name = f"{split}_dataloader"
        return getattr(getattr(module, name), "__func__", None) is not getattr(base, name)

    if base is None or not defines("train"):
        raise InputError(
            f"data.class_path must give a LightningDataModule with a train_dataloader, not {type(module)}."
        )
    with comm.together():
        rank = int(os.environ.get("LOCAL_RANK", 0)) if module.prepare_data_per_node else comm.rank
        if comm.size == 1 or rank == 0:
            module.prepare_data()
    loaders, ready = {}, set()
    for split in filter(defines, splits):
        if STAGES[split] not in ready:
            module.setup(STAGES[split])
            ready.add(STAGES[split])
        given = getattr(module, f"{split}_dataloader")()
        loaders[split] = given if split == "train" else first_loader(given)
    return loaders


class ForeignDataModule(SplitDataModule):
    """Keeps the splits and the batch size of the module `theirs`. A random augmentation is drawn once."""

    def __init__(self, theirs: Any, keys: Keys, task: str, is_common: bool = True) -> None:
        super().__init__(val_fraction=0, test_fraction=0, batch_size=32, seed=None, task=task)
        self.theirs, self.keys, self.is_common = theirs, keys, is_common

    @property
    def source_name(self) -> str:
        return type(self.theirs).__name__

    def _load(self) -> None:
        loaders = loaders_of(self.theirs, comm=self.comm)
        self.batch_size = batch_size_of(loaders["train"]) or self.batch_size
        rows = {split: gather_shard(loader, self.keys, self.comm, self.is_common) for split, loader in loaders.items()}
        if rows["train"].target.dtype.kind not in "biuf":
            labels = self.comm.unique(np.concatenate([data.target for data in rows.values()]))
            self.classes = labels.astype(str).tolist()
        for split in STAGES:
            data = rows.get(split) or rows["train"].take(slice(0))
            target = data.target if self.classes is None else np.searchsorted(self.classes, data.target.astype(str))
            self._set_shard(split, replace(data, target=target, groups=None))
