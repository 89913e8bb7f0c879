"""Mini-batches cut from whole tensors. A DataLoader, which collates row by row, makes an epoch five times slower."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import as_tensor
from torchlin.errors import InputError
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.disk import visiting_runs

# Shuffled rows are gathered about this many values at a time: enough to share one call's overhead among many small
# batches, and few enough to stay in the cache.
GATHER_VALUES = 2**16
BATCH_SIZE = 256
"""The default. A step on fewer rows takes nearly as long, and the default optimizer gains nothing from more."""


class Batches:
    """An iterable of `(x, y)`, `(x, y, weight)` or `(x, y, weight, offset)`, which a Trainer takes like a DataLoader.

    Every row appears once per epoch. With `shuffle`, the order is a function of the seed and the epoch alone, so a
    resumed run repeats exactly. `features` is a dense tensor, a memory-mapped array, which is shuffled by blocks, or
    a SciPy CSR matrix, whose batches are sparse COO tensors. The other parts are tensors or memory-mapped arrays.
    `groups`, one label per row, is not part of a batch: cross-validation reads it to keep groups whole.

    `team` is the communicator of several processes, and the rows are then this process's shard. All processes get the
    same number of batches, some perhaps empty, and the batches of one step add up to about `batch_size` rows.
    """

    comm: Communicator = LOCAL
    in_time_order = False
    """Whether the rows were split by time. The choice of α reads it."""
    windowing: dict[str, Any] | None = None
    """For the windows of a series, how they were cut and scaled."""
    as_dense = False
    """Whether the batches of a CSR matrix are dense tensors."""
    offset: Any = None

    def __init__(
        self,
        features: Any,
        target: Any,
        weight: Any = None,
        *,
        batch_size: int,
        shuffle: bool,
        seed: int,
        groups: np.ndarray | None = None,
        team: Communicator = LOCAL,
        offset: Any = None,
    ) -> None:
        check_batch_size(batch_size)
        self.features = features
        self.target = target
        self.weight = weight
        self.groups = groups
        self.offset = offset
        self.batch_size = int(batch_size)
        self.shuffle = shuffle
        self.comm = team
        counts = team.each(len(target))
        self.all_rows, self._largest_shard = int(counts.sum()), int(counts.max())
        self.sampler = _EpochOrder(seed, team.rank)  # Lightning looks for `set_epoch` under this name
        self.batch_sampler = None  # and reads this from any loader that has a sampler

    def __len__(self) -> int:
        return min(-(-self.all_rows // self.batch_size), self._largest_shard)

    def rebatched(self, batch_size: int, shuffle: bool, count: int | None = None) -> "Batches":
        """This process's rows, or the first `count`, in other batches. A shuffle is the same for every such copy."""
        parts = self.features, self.target, self.weight, self.offset
        *rows, offset = (part if part is None or count is None else part[:count] for part in parts)
        other = Batches(*rows, batch_size=batch_size, shuffle=shuffle, seed=0, offset=offset)
        other.as_dense = self.as_dense
        return other

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        # This must stay a generator. On resuming, Lightning calls `iter` before `set_epoch`, so the order may be
        # drawn only when the first batch is asked for.
        if len(self) == 0:
            return
        count, steps = len(self.target), len(self)
        per_row = [self.target] if self.weight is None else [self.target, self.weight]
        if self.offset is not None:
            per_row = [self.target, np.broadcast_to(1.0, count) if self.weight is None else self.weight, self.offset]
        runs, ahead = self.sampler.draw(count, self.features) if self.shuffle else None, np.arange(0)
        starts = np.arange(steps + 1)
        starts = np.minimum(starts * self.batch_size, count) if self.comm.size == 1 else starts * count // steps
        # A few batches are gathered at a time, so that shuffling never holds a second copy of the matrix.
        together = max(1, GATHER_VALUES // max(1, self.batch_size * math.prod(self.features.shape[1:])))
        for first in range(0, steps, together):
            edges = starts[first : first + together + 1]
            rows: Any = slice(int(edges[0]), int(edges[-1]))
            if runs is not None:
                while len(ahead) < edges[-1] - edges[0]:
                    ahead = np.concatenate([ahead, next(runs)])
                rows, ahead = ahead[: edges[-1] - edges[0]], ahead[edges[-1] - edges[0] :]
            sizes = np.diff(edges).tolist()
            parts = (_batches(values, rows, sizes, self.as_dense) for values in (self.features, *per_row))
            yield from zip(*parts, strict=True)


def _batches(values: Any, rows: slice | np.ndarray, sizes: list[int], as_dense: bool) -> Iterable[Tensor]:
    if isinstance(values, Tensor):
        part = values[rows] if isinstance(rows, slice) else values.index_select(0, torch.tensor(rows).to(values.device))
        return part.split(sizes)
    if isinstance(values, np.ndarray):
        return as_tensor(values[rows]).split(sizes)
    if as_dense:
        return torch.from_numpy(values[rows].toarray()).split(sizes)
    taken, edges = values[rows], itertools.accumulate(sizes, initial=0)
    return [_sparse_tensor(taken[a:b] if len(sizes) > 1 else taken) for a, b in itertools.pairwise(edges)]


class _EpochOrder:
    """The order of the rows in each epoch. It counts epochs itself when no Trainer sets them."""

    def __init__(self, seed: int, rank: int) -> None:
        self.seed, self.rank = seed, rank
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self, count: int, features: Any) -> Iterator[np.ndarray]:
        key = (self.epoch, self.rank) if self.rank else (self.epoch,)
        self.epoch += 1
        generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
        return visiting_runs(generator, count, features, replace=False)


def global_seed() -> int:
    return int(os.environ.get("PL_GLOBAL_SEED", 0))  # where `seed_everything` leaves it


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
