"""What the DataModules share: the task, the seed, the three splits and Lightning's hooks."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from torchlin.data.batches import Batches, check_batch_size
from torchlin.data.preparation import Preparation
from torchlin.data.splits import check_fractions, split_groups, split_rows
from torchlin.errors import InputError

# Evaluation takes no steps, so its batches are as large as memory comfortably allows: Lightning costs 1 ms for each.
EVALUATION_BATCH_SIZE = 8192
# With no model to ask, whole numbers are class labels up to this many values, and counts or prices beyond it.
MAX_GUESSED_CLASSES = 20


class SplitDataModule(LightningDataModule, ABC):
    """Rows in memory, split for training, validation and testing. A subclass says in `_load` where they come from.

    After `setup`:
        splits: the `Batches` of "train", "val" and "test".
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
        if task not in (None, "regression", "classification"):
            raise InputError(f'task must be "regression", "classification" or None, not {task!r}.')
        self.val_fraction = val_fraction
        self.test_fraction = test_fraction
        self.batch_size = batch_size
        self.seed: int | None = seed
        self.task = task
        self.splits: dict[str, Batches] = {}
        self.classes: list[str] | None = None
        self.preparation: Preparation | None = None
        self.notices: list[str] = []

    def setup(self, stage: str | None = None) -> None:
        """Reads and splits the rows, once: a second split could move test rows into training."""
        model_task = getattr(self.trainer.lightning_module, "task", None) if self.trainer is not None else None
        if not self.splits:
            self.task = self.task or model_task
            if self.seed is None:
                self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # where `seed_everything` leaves it
            self._load()
        if model_task == "regression" and self.classes is not None:
            raise _text_target_error(self.classes)

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.preparation is None else self.preparation.feature_names

    def train_dataloader(self) -> Batches:
        return self._loader("train")

    def val_dataloader(self) -> Batches:
        return self._loader("val")

    def test_dataloader(self) -> Batches:
        return self._loader("test")

    def predict_dataloader(self) -> Batches:
        """The test rows, in the order of the source."""
        return self._loader("test")

    def _loader(self, split: str) -> Batches:
        self.setup()
        if len(self.splits[split]) == 0:
            # Lightning skips an empty loader, but asks whether that was intended. A fraction of 0 says that it was.
            warnings.filterwarnings("ignore", message="Total length of `Batches` across ranks is zero")
        return self.splits[split]

    @abstractmethod
    def _load(self) -> None:
        """Reads the rows and passes them to `_split`."""

    def _settle_task(self, target: Tensor | np.ndarray) -> None:
        if self.task is not None:
            return
        is_text = isinstance(target, np.ndarray)
        is_labels = is_text or (
            isinstance(target, Tensor)
            and target.ndim == 1
            and not target.is_floating_point()
            and len(target.unique()) <= min(MAX_GUESSED_CLASSES, max(2, len(target) // 2))
        )
        self.task = "classification" if is_labels else "regression"

    def _split(
        self,
        features: Callable[[np.ndarray], Any],
        target: Tensor | np.ndarray,
        weight: Tensor | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        """Fills `splits` and `classes`.

        `target` is a tensor of numbers or an array of text. `features` is given the training rows, which alone may
        supply statistics, and returns the matrix of all rows. Rows with the same value in `groups` share a split.
        """
        assert self.seed is not None
        self._settle_task(target)
        if isinstance(target, np.ndarray):
            labels, positions = np.unique(target, return_inverse=True)
            self.classes, target = [str(label) for label in labels], torch.from_numpy(positions).long()
            if self.task == "regression":
                raise _text_target_error(self.classes)
        strata, how = self._strata(target), (self.val_fraction, self.test_fraction, self.seed)
        rows = split_rows(strata, *how) if groups is None else split_groups(strata, groups, *how)
        matrix = features(rows["train"])
        self.splits = {
            name: Batches(
                _take(matrix, chosen),
                _take(target, chosen),
                None if weight is None else _take(weight, chosen),
                batch_size=self.batch_size if name == "train" else max(self.batch_size, EVALUATION_BATCH_SIZE),
                shuffle=name == "train",
                seed=self.seed,
                groups=None if groups is None else groups[chosen],
            )
            for name, chosen in rows.items()
        }

    def _strata(self, target: Tensor) -> np.ndarray:
        if self.task != "classification":
            return np.zeros(len(target), dtype=np.int8)
        if target.numel() != len(target):
            raise InputError(f"Classification takes one column of labels, but the target has {target.shape[1]}.")
        return target.flatten().unique(return_inverse=True)[1].cpu().numpy()


def _take(values: Any, rows: np.ndarray) -> Any:
    # With nothing held out, training shares the caller's memory.
    return values if len(rows) == values.shape[0] else values[rows]


def _text_target_error(classes: list[str]) -> InputError:
    return InputError(
        f'Regression needs numbers, but the target holds text such as "{classes[0]}". '
        'Choose another target, or a classification loss such as "logistic".'
    )
