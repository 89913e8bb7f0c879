"""Mini-batches cut from whole tensors. A DataLoader, which collates row by row, makes an epoch five times slower."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import InputError

# Shuffled rows are gathered about this many values at a time: enough to share one call's overhead among many small
# batches, and few enough to stay in the cache.
GATHER_VALUES = 2**16


class Batches:
    """An iterable of `(x, y)` or `(x, y, weight)` that a Trainer accepts in place of a DataLoader.

    Every row appears once per epoch. With `shuffle`, the order is a function of the seed and the epoch alone, so a
    resumed run repeats exactly. `features` is a dense tensor, or a SciPy CSR matrix, whose batches are sparse COO
    tensors. `groups`, one label per row, is not part of a batch: cross-validation reads it to keep groups whole.
    """

    def __init__(
        self,
        features: Any,
        target: Tensor,
        weight: Tensor | None = None,
        *,
        batch_size: int,
        shuffle: bool,
        seed: int,
        groups: np.ndarray | None = None,
    ) -> None:
        check_batch_size(batch_size)
        self.features = features
        self.target = target
        self.weight = weight
        self.groups = groups
        self.batch_size = int(batch_size)
        self.shuffle = shuffle
        self.sampler = _EpochOrder(seed)  # Lightning looks for `set_epoch` under this name
        self.batch_sampler = None  # and reads this from any loader that has a sampler

    def __len__(self) -> int:
        return -(-len(self.target) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        # This must stay a generator. On resuming, Lightning calls `iter` before `set_epoch`, so the order may be
        # drawn only when the first batch is asked for.
        if len(self) == 0:
            return
        per_row = [self.target] if self.weight is None else [self.target, self.weight]
        order = self.sampler.draw(len(self.target)) if self.shuffle else None
        if order is not None:
            per_row = [values[order] for values in per_row]
        yield from zip(self._cut_features(order), *(values.split(self.batch_size) for values in per_row), strict=True)

    def _cut_features(self, order: Tensor | None) -> Iterator[Tensor]:
        """Gathers a few batches at a time, so that shuffling never holds a second copy of the matrix."""
        features, size = self.features, self.batch_size
        if not isinstance(features, Tensor):
            for start in range(0, len(self.target), size):
                rows = slice(start, start + size)
                yield _sparse_tensor(features[rows if order is None else order[rows].numpy()])
        elif order is None:
            yield from features.split(size)
        else:
            together = max(1, GATHER_VALUES // max(1, size * features[0].numel()))
            for indices in order.to(features.device).split(size * together):
                yield from features.index_select(0, indices).split(size)


class _EpochOrder:
    """The order of the rows in each epoch. It counts epochs itself when no Trainer sets them."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self, count: int) -> Tensor:
        generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(self.epoch,)))
        self.epoch += 1
        return torch.from_numpy(generator.permutation(count))


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not isinstance(batch_size, Integral) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")


def _sparse_tensor(matrix: Any) -> Tensor:
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int64), np.diff(matrix.indptr))
    return torch.sparse_coo_tensor(
        torch.from_numpy(np.stack([rows, matrix.indices])),
        torch.from_numpy(matrix.data),
        matrix.shape,
        is_coalesced=bool(matrix.has_canonical_format),
        check_invariants=False,
    )
