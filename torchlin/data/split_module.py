"""What the DataModules share: the task, the seed, the three splits and Lightning's hooks."""

import math
import mmap
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from torchlin.data.arrays import TrainingData, for_batches
from torchlin.data.batches import Batches, check_batch_size, global_seed
from torchlin.data.label_matrices import is_matrix, strata_of
from torchlin.data.loaders import gather, in_order
from torchlin.data.shards import communicator_of
from torchlin.data.splits import (
    check_fractions,
    class_counts,
    class_positions,
    quantile_strata,
    split_by_time,
    split_groups,
    split_rows,
)
from torchlin.errors import InputError
from torchlin.lightning_internals import explain_to_old_package
from torchlin.objective.losses.base import HAS_CLASSES
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.blocks import map_rows

if TYPE_CHECKING:
    from torchlin.data.tables.preparation import Preparation

# Evaluation takes no steps, so its batches are as large as memory comfortably allows: Lightning costs 1 ms for each.
EVALUATION_BATCH_SIZE = 8192
# With no model to ask, whole numbers are class labels up to this many values, and counts or prices beyond it.
MAX_GUESSED_CLASSES = 20


class SplitDataModule(LightningDataModule, ABC):
    """Rows split for training, validation and testing. A subclass says in `_load` where they come from.

    After `setup`:
        splits: the `Batches` of "train", "val" and "test". With several processes, each has its own shard of them.
        rows: the positions of each split's rows among those of the source that have a target.
        task: "regression" or "classification".
        classes: the sorted labels of a text target, whose batches carry positions in this list; otherwise None.
        preparation: how a table's columns became features; None for arrays.
        notices: sentences on what was dropped, left out or guessed.
    """

    comm: Communicator = LOCAL
    given_target_names: list[str] | None = None
    """Those of several targets that came as a table of their own."""

    def __init__(
        self, *, val_fraction: float, test_fraction: float, batch_size: int, seed: int | None, task: str | None
    ) -> None:
        super().__init__()
        check_fractions(val_fraction, test_fraction)
        check_batch_size(batch_size)
        if seed is not None and (not isinstance(seed, Integral) or seed < 0):
            raise InputError(f"seed must be a whole number of at least 0, or None, not {seed!r}.")
        if task not in (None, *HAS_CLASSES):
            raise InputError(f'task must be "regression", "classification" or None, not {task!r}.')
        self.val_fraction = val_fraction
        self.test_fraction = test_fraction
        self.batch_size = batch_size
        self.seed: int | None = seed
        # One more than the seed that several processes have taken, or 0. Those that a Trainer spawns or forks work on
        # copies of this module, but share this memory with the original.
        self._taken_seed = torch.frombuffer(mmap.mmap(-1, 8), dtype=torch.int64)
        self.task = task
        self.split = "auto"
        self.allow_zero_length_dataloader_with_multiple_devices = True  # for prediction; other loaders are padded
        self.splits: dict[str, Batches] = {}
        self.rows: dict[str, np.ndarray] = {}
        self.classes: list[str] | None = None
        self.preparation: Preparation | None = None
        self.notices: list[str] = []
        explain_to_old_package()

    def setup(self, stage: str | None = None) -> None:
        """Reads and splits the rows, once: a second split could move test rows into training."""
        model_task = getattr(self.trainer.lightning_module, "task", None) if self.trainer is not None else None
        if self.trainer is not None and (comm := communicator_of(self.trainer)).size != self.comm.size:
            self.comm, self.splits = comm, {}  # the seed stays, so only the shards change
        if not self.splits:
            self.task = self.task or model_task
            if self.seed is None:
                self.seed = self._take_seed()
            try:
                self._load()
            except BaseException:
                self.splits = {}  # so that a second call does not take half of the splits for all
                raise
        self._check_text_target(_has_classes(model_task))

    def _take_seed(self) -> int:
        """The same in all processes, and in every later call of a Trainer that starts them anew."""
        taken = self._taken_seed.numpy()
        seed = self.comm.first(int(taken[0]) - 1 if taken[0] else global_seed())
        if self.comm.size > 1:
            taken[0] = seed + 1
        return seed

    @property
    def has_classes(self) -> bool | None:
        """Whether the target holds class labels. None until the caller, the model or the target has decided it."""
        return _has_classes(self.task)

    @has_classes.setter
    def has_classes(self, value: bool) -> None:
        self.task = next(task for task, has_classes in HAS_CLASSES.items() if has_classes == value)

    @property
    def source_name(self) -> str:
        return "The arrays"

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.preparation is None else self.preparation.feature_names

    @property
    def target_names(self) -> list[str]:
        if self.preparation is not None:
            return self.preparation.target_names
        width = math.prod(self.splits["train"].target.shape[1:])
        return ["target"] if width == 1 else [f"target{k + 1}" for k in range(width)]

    def rows_of(self, split: str) -> TrainingData:
        """A split, or this process's shard of it, with the labels that its batches stand for."""
        rows = gather(self.splits[split])
        return (
            rows if self.classes is None else replace(rows, target=map_rows(np.array(self.classes).take, rows.target))
        )

    def train_dataloader(self) -> Batches:
        return self._loader("train")

    def val_dataloader(self) -> Batches:
        return self._loader("val")

    def test_dataloader(self) -> Batches:
        return self._loader("test")

    def predict_dataloader(self) -> Batches:
        """The test rows, in the order of the source. With several processes, each predicts its shard."""
        return in_order(self._loader("test"))[0]

    def _loader(self, split: str) -> Batches:
        self.setup()
        if len(self.splits[split]) == 0:
            # Lightning skips an empty loader, but asks whether that was intended. A fraction of 0 says that it was.
            warnings.filterwarnings("ignore", message="Total length of `Batches` across ranks is zero")
        return self.splits[split]

    @abstractmethod
    def _load(self) -> None:
        """Reads the rows, and fills `rows` by `_assign_rows` and `splits` by `_make_splits`."""

    def _infer_task(self, target: np.ndarray) -> None:
        if self.task is None:
            is_whole = target.ndim == 1 and target.dtype.kind != "f"
            most = min(MAX_GUESSED_CLASSES, max(2, len(target) // 2))  # labels repeat
            self.has_classes = self.classes is not None or (is_whole and len(np.unique(target)) <= most)
        self._check_text_target(self.has_classes)

    def _check_text_target(self, has_classes: bool | None) -> None:
        if has_classes is False and self.classes is not None:
            raise InputError(
                f'Regression needs numbers, but the target holds text such as "{self.classes[0]}". '
                'Choose another target, or a classification loss such as "logistic".'
            )

    def _assign_rows(
        self, target: np.ndarray, groups: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> None:
        """Chooses the rows of each split. Those with the same value in `groups`, or in `times`, share a split."""
        assert self.seed is not None
        self._infer_task(target)
        fractions, classes = (self.val_fraction, self.test_fraction), self._class_positions(target)
        if self.split == "time":
            self.rows = split_by_time(np.arange(len(target)) if times is None else times, *fractions)
        elif groups is not None:
            self.rows = split_groups(classes, groups, *fractions, self.seed)
        elif self.split == "stratified" and self.has_classes is False:
            self.rows = split_rows(quantile_strata(target.reshape(len(target), -1)[:, 0]), *fractions, self.seed)
        else:
            self.rows = split_rows(np.zeros_like(classes) if self.split == "random" else classes, *fractions, self.seed)
        if not (is_matrix(target) or (counts := class_counts(classes, self.rows["train"])).all()):
            value = target.item(np.argmin(counts[classes] > 0))
            label = self.classes[int(value)] if self.classes else value
            raise InputError(
                f'The {self.split} split leaves no training row of the class "{label}". '
                "Use data.split: stratified, or hold out fewer rows."
            )

    def _class_positions(self, target: np.ndarray) -> np.ndarray:
        if not self.has_classes:
            return np.zeros(len(target), dtype=np.int8)
        return strata_of(target) if is_matrix(target) else class_positions(target.ravel())

    def _make_splits(self, data: TrainingData) -> None:
        for name, rows in self.rows.items():
            self._make_split(name, data, rows)

    def _make_split(self, name: str, data: TrainingData, rows: np.ndarray | None = None) -> None:
        """Makes a split of these `rows`, or of all. Only this process's shard of them is copied."""
        count = len(data.target if rows is None else rows)
        if data.weight is not None and count and not (data.weight if rows is None else data.weight[rows]).any():
            raise InputError(f"All {name} rows have weight 0. Hold out other rows, or give some a weight.")
        shard = self.comm.shard(count)
        self._set_shard(name, data.take(shard if rows is None else _as_slice_if_consecutive(rows[shard])))

    def _set_shard(self, name: str, shard: TrainingData) -> None:
        assert self.seed is not None
        self.splits[name] = Batches(
            for_batches(shard.features),
            for_batches(shard.target),
            None if shard.weight is None else for_batches(shard.weight),
            batch_size=self.batch_size if name == "train" else max(self.batch_size, EVALUATION_BATCH_SIZE),
            shuffle=name == "train",
            seed=self.seed,
            groups=shard.groups,
            team=self.comm,
            offset=None if shard.offset is None else for_batches(shard.offset),
        )
        self.splits[name].in_time_order = self.split == "time"


def _as_slice_if_consecutive(rows: np.ndarray) -> np.ndarray | slice:
    """Consecutive rows, such as a shard with nothing held out, can then share the caller's memory or file."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) and (np.diff(rows) == 1).all() else rows


def _has_classes(task: Any) -> bool | None:
    """The `task` of someone else's LightningModule may be any object."""
    return HAS_CLASSES.get(task) if isinstance(task, str) else None
