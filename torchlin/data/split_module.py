"""What the DataModules share: the task, the seed, the three splits and Lightning's hooks."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_tensor, for_batches
from torchlin.data.batches import Batches, check_batch_size, global_seed
from torchlin.data.loaders import gather
from torchlin.data.shards import communicator_of
from torchlin.data.splits import check_fractions, quantile_strata, split_by_time, split_groups, split_rows
from torchlin.errors import InputError
from torchlin.objective.losses.base import HAS_CLASSES
from torchlin.rows import LOCAL
from torchlin.rows.disk import is_mapped
from torchlin.rows.spill import take_rows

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
        self.task = task
        self.split = "auto"
        self.comm = LOCAL
        self.allow_zero_length_dataloader_with_multiple_devices = True  # for prediction; other loaders are padded
        self.splits: dict[str, Batches] = {}
        self.rows: dict[str, np.ndarray] = {}
        self.classes: list[str] | None = None
        self.preparation: Preparation | None = None
        self.notices: list[str] = []

    def setup(self, stage: str | None = None) -> None:
        """Reads and splits the rows, once: a second split could move test rows into training."""
        model_task = getattr(self.trainer.lightning_module, "task", None) if self.trainer is not None else None
        if self.trainer is not None and (comm := communicator_of(self.trainer)).size != self.comm.size:
            self.comm, self.splits = comm, {}  # the seed is settled, so only the shards change
        if not self.splits:
            self.task = self.task or model_task
            if self.seed is None:
                self.seed = global_seed()
            try:
                self._load()
            except BaseException:
                self.splits = {}  # so that a second call does not serve half of the splits
                raise
        if self.classes is not None and _has_classes(model_task) is False:
            raise _text_target_error(self.classes)

    @property
    def has_classes(self) -> bool | None:
        """Whether the target holds class labels. None until the caller, the model or the target has told."""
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
        width = self.splits["train"].target.shape[1:].numel()
        return ["target"] if width == 1 else [f"target{k + 1}" for k in range(width)]

    def rows_of(self, split: str) -> TrainingData:
        """A split, or this process's shard of it, with the labels that its batches stand for."""
        rows = gather(self.splits[split])
        return rows if self.classes is None else replace(rows, target=np.array(self.classes)[rows.target])

    def train_dataloader(self) -> Batches:
        return self._loader("train")

    def val_dataloader(self) -> Batches:
        return self._loader("val")

    def test_dataloader(self) -> Batches:
        return self._loader("test")

    def predict_dataloader(self) -> Batches:
        """The test rows, in the order of the source. With several processes, each predicts its shard."""
        rows = self._loader("test")
        return Batches(rows.features, rows.target, rows.weight, batch_size=rows.batch_size, shuffle=False, seed=0)

    def _loader(self, split: str) -> Batches:
        self.setup()
        if len(self.splits[split]) == 0:
            # Lightning skips an empty loader, but asks whether that was intended. A fraction of 0 says that it was.
            warnings.filterwarnings("ignore", message="Total length of `Batches` across ranks is zero")
        return self.splits[split]

    @abstractmethod
    def _load(self) -> None:
        """Reads the rows, and fills `rows` by `_deal` and `splits` by `_serve_rows`."""

    def _settle_task(self, target: Tensor) -> None:
        if self.task is None:
            self.has_classes = self.classes is not None or (
                target.ndim == 1
                and not target.is_floating_point()
                and len(target.unique()) <= min(MAX_GUESSED_CLASSES, max(2, len(target) // 2))
            )
        if not self.has_classes and self.classes is not None:
            raise _text_target_error(self.classes)

    def _deal(
        self, target: Tensor, groups: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """The rows of each split. Those with the same value in `groups`, or in `times`, share one."""
        assert self.seed is not None
        self._settle_task(target)
        fractions, classes = (self.val_fraction, self.test_fraction), self._classes_of(target)
        if self.split == "time":
            rows = split_by_time(np.arange(len(target)) if times is None else times, *fractions)
        elif groups is not None:
            rows = split_groups(classes, groups, *fractions, self.seed)
        elif self.split == "stratified" and not self.has_classes:
            rows = split_rows(quantile_strata(target.reshape(len(target), -1)[:, 0].numpy()), *fractions, self.seed)
        else:
            rows = split_rows(np.zeros_like(classes) if self.split == "random" else classes, *fractions, self.seed)
        if not (is_trained := np.isin(classes, np.unique(classes[rows["train"]]))).all():
            value = target.flatten()[int(np.argmin(is_trained))].item()
            label = self.classes[int(value)] if self.classes else value
            raise InputError(
                f'The {self.split} split leaves no training row of the class "{label}". '
                "Use data.split: stratified, or hold out fewer rows."
            )
        return rows

    def _serve_rows(
        self, features: Any, target: Tensor, weight: Tensor | None = None, groups: np.ndarray | None = None
    ) -> None:
        for name, chosen in self.rows.items():
            self._serve(name, features, target, weight, groups, chosen)

    def _serve(
        self, name: str, features: Any, target: Any, weight: Any = None, groups: Any = None,
        rows: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        """Makes a split of these `rows`, or of all. Only this process's shard of them is copied."""
        count = len(target if rows is None else rows)
        if weight is not None and count and not (weight if rows is None else weight[rows]).any():
            raise InputError(f"All {name} rows have weight 0. Hold out other rows, or give some a weight.")
        own = range(count)[self.comm.shard(count)] if rows is None else rows[self.comm.shard(count)]
        self._serve_shard(
            name, *(part if part is None else _take(part, own) for part in (features, target, weight, groups))
        )

    def _serve_shard(self, name: str, features: Any, target: Any, weight: Any = None, groups: Any = None) -> None:
        assert self.seed is not None
        self.splits[name] = Batches(
            for_batches(features),
            as_tensor(target),
            None if weight is None else as_tensor(weight),
            batch_size=self.batch_size if name == "train" else max(self.batch_size, EVALUATION_BATCH_SIZE),
            shuffle=name == "train",
            seed=self.seed,
            groups=groups,
            team=self.comm,
        )

    def _classes_of(self, target: Tensor) -> np.ndarray:
        if not self.has_classes:
            return np.zeros(len(target), dtype=np.int8)
        if target.numel() != len(target):
            raise InputError(f"Classification takes one column of labels, but the target has {target.shape[1]}.")
        return target.flatten().unique(return_inverse=True)[1].cpu().numpy()


def _take(values: Any, rows: np.ndarray | range) -> Any:
    """A run of rows, such as a shard with nothing held out, shares the caller's memory or file."""
    is_run = isinstance(rows, range) or (len(rows) and bool((np.diff(rows) == 1).all()))
    if is_run and hasattr(values, "dtype"):
        if len(rows) == values.shape[0]:
            return values
        if len(rows) and (isinstance(values, Tensor) or (isinstance(values, np.ndarray) and is_mapped(values))):
            return values[rows[0] : rows[-1] + 1]
    return take_rows(values, np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows)


def _has_classes(task: Any) -> bool | None:
    """The `task` of someone else's LightningModule may be any object."""
    return HAS_CLASSES.get(task) if isinstance(task, str) else None


def _text_target_error(classes: list[str]) -> InputError:
    return InputError(
        f'Regression needs numbers, but the target holds text such as "{classes[0]}". '
        'Choose another target, or a classification loss such as "logistic".'
    )
