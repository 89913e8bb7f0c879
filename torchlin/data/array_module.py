"""The DataModule for arrays and tensors."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_features, as_offset, as_target, as_tensor, as_weight, check_finite
from torchlin.data.names import as_frames, column_names, target_names
from torchlin.data.split_module import SplitDataModule
from torchlin.objective.arrays import device_for
from torchlin.rows.disk import is_mapped


class ArrayDataModule(SplitDataModule):
    """Splits and batches rows that are in memory, or on a memory-mapped file.

    Args:
        X: Features of shape (rows, columns): an array, a tensor, nested lists, or a SciPy or torch sparse matrix.
            A floating type is kept, and any other becomes float64. The splits of a large memory-mapped
            array are copied to disk, and not into memory.
        y: Numbers or text labels, one per row. Regression also takes several columns.
        sample_weight: One weight per row, none of them negative.
        val_fraction: The share of rows held out for validation. It may be 0.
        test_fraction: The share of rows held out for testing. It may be 0.
        batch_size: Rows per training batch.
        seed: Decides the splits and the shuffles. None takes the seed of `seed_everything`, or else 0.
        task: "regression" or "classification". None asks the Trainer's model, or else guesses from `y`.
        offset: A number per row that is added to its scores. It is the fourth entry of a batch.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        batch_size: int = 32,
        seed: int | None = None,
        task: str | None = None,
        offset: Any = None,
    ) -> None:
        super().__init__(
            val_fraction=val_fraction, test_fraction=test_fraction, batch_size=batch_size, seed=seed, task=task
        )
        X, y = as_frames(X, y, sample_weight, offset=offset)
        features = as_features(X)
        check_finite(features, "X")
        if not (scipy.sparse.issparse(features) or is_mapped(features)):
            features = X.detach() if isinstance(X, Tensor) else as_tensor(features)
            if not features.is_floating_point():
                features = features.to(device_for(torch.float64, features.device)).double()
        self._features, rows = features, features.shape[0]
        target = as_target(y, rows)
        self._labels = None
        if target.dtype.kind not in "biuf":
            self._labels, target = np.unique(np.ravel(target).astype(str), return_inverse=True)
        self._target = target
        self._weight = as_weight(sample_weight, rows)
        self._offset = None if offset is None else as_offset(offset, rows)
        self._names, self.given_target_names = column_names(X), target_names(X, y)

    @property
    def feature_names(self) -> list[str] | None:
        return self._names

    def _load(self) -> None:
        self.classes = None if self._labels is None else self._labels.tolist()
        data = TrainingData(self._features, np.asarray(self._target), self._weight, offset=self._offset)
        self._assign_rows(data.target)
        self._make_splits(data)
