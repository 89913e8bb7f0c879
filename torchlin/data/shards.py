"""Each process's shard of the rows, so that between them they count every row once."""

import itertools
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Trainer
from torch.utils import data

from torchlin.data.arrays import TrainingData, on_host
from torchlin.data.batch_forms import Keys
from torchlin.data.loaders import Order, batching_of, gather, is_sharded, order_of, read_rows
from torchlin.errors import InputError
from torchlin.objective.arrays import to_numpy
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.communicator import ProcessGroup

# How many rows are read to tell whether the processes have one data set: more are surer, and slower.
COMPARED = 32


def communicator_of(trainer: Trainer | None) -> Communicator:
    """The Trainer's processes, once it has started them."""
    if trainer is None or trainer.world_size == 1 or not torch.distributed.is_initialized():
        return LOCAL
    return ProcessGroup(trainer.strategy.root_device)


def gather_shard(loader: Any, keys: Keys, comm: Communicator, is_common: bool) -> TrainingData:
    """This process's training rows. `is_common` says that a DataLoader's data set is the same in all processes.

    Any other loader is read whole. It gives either this process's own rows or a copy of all processes' rows.
    """
    if comm.size == 1 or is_sharded(loader):
        return gather(loader, keys)
    sampler = getattr(batching_of(loader), "sampler", None)
    is_divisible = sampler is not None and (is_common or _is_distributed(sampler))
    order = _own_order(loader, sampler, keys, comm) if is_divisible else None
    with comm.together():
        own = read_rows(loader, keys, order)
    rows = _with_common_form(own, comm)
    if order is None:
        rows = rows.take(_without_copies(rows.features, rows.target, comm))
    return rows.with_some_weight()


def _own_order(loader: Any, sampler: Any, keys: Keys, comm: Communicator) -> Order | None:
    """This process's positions in a data set that all share. None if each turns out to have a data set of its own."""
    own, length = order_of(sampler), len(loader.dataset)
    orders, lengths = zip(*comm.collect((own, length)), strict=True)
    positions, chances = orders[0]  # a sampler may draw other rows in each process
    if len(set(lengths)) == 1 and any(other != positions for other, _ in orders):
        drawn = np.concatenate([other for other, _ in orders])
        distinct = len(np.unique(drawn))
        if distinct == length and len(drawn) < length + comm.size:  # the sampler has sharded, and perhaps padded
            positions = range(length)
        elif _is_distributed(sampler) or distinct == sum(len(set(other)) for other, _ in orders):
            return own
    if len(set(lengths)) > 1 or not _is_the_same(loader, positions[:: len(positions) // COMPARED + 1], keys, comm):
        warnings.warn(
            "The processes' data sets differ, so each keeps all of its own rows. If that is meant, give the Trainer "
            "use_distributed_sampler=False. Otherwise seed whatever makes or splits the data.",
            stacklevel=2,
        )
        return None
    shard = comm.shard(len(positions))
    return positions[shard], None if chances is None else chances[shard]


def _is_the_same(loader: Any, positions: Sequence[int], keys: Keys, comm: Communicator) -> bool:
    """Whether these rows are alike in all processes, but for what changes between readings, as an augmentation does."""

    def read() -> tuple[int, int]:
        rows = read_rows(loader, keys, (positions, None))
        if rows is None:
            return 0, 0
        return zlib.crc32(_fingerprints(rows.features, rows.target).data), zlib.crc32(rows.target.tobytes())

    with comm.together():
        readings = read(), read()
    parts = np.array(comm.collect(readings)).T  # part, reading, process
    return all((first != second).any() or (first == first[0]).all() for first, second in parts)


def counted_rows(loader: Any, scores: np.ndarray, target: np.ndarray, comm: Communicator) -> slice | np.ndarray:
    """Which of the rows that an evaluation loader gave to this process count."""
    if is_sharded(loader):
        return slice(None)
    for sampler in (getattr(loader, "sampler", None), getattr(getattr(loader, "batch_sampler", None), "sampler", None)):
        if isinstance(sampler, DistributedSamplerWrapper):
            _check_order(sampler.dataset, comm)
        if _is_distributed(sampler):  # it pads the end with repeated rows, to make the shards equal
            return slice(len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)))  # type: ignore[union-attr]
    return _without_copies(scores, target, comm)


def _check_order(positions: Any, comm: Communicator) -> None:
    """Lightning distributes the positions that a sampler draws, which works only if it draws alike in all processes."""
    first = [positions[k] for k in range(min(len(positions), COMPARED))]
    if any(other != first for other in comm.collect(first)):
        warnings.warn(
            "The sampler of a validation or test loader draws another order in each process, so its metrics miss some "
            "rows and repeat others. Use a Subset without a sampler, or call seed_everything.",
            stacklevel=2,
        )


def _without_copies(features: Any, target: np.ndarray, comm: Communicator) -> slice | np.ndarray:
    """This process's shard if all processes hold the same rows, in any order. Otherwise all of its rows."""
    if len(set(comm.collect(len(target)))) > 1:
        return slice(None)
    prints = _fingerprints(features, target)
    order = np.argsort(prints, kind="stable")
    as_given, as_sorted = zip(*comm.collect((zlib.crc32(prints.data), zlib.crc32(prints[order].data))), strict=True)
    if len(set(as_sorted)) > 1:
        return slice(None)
    return np.sort((order if len(set(as_given)) > 1 else np.arange(len(order)))[comm.shard(len(order))])


def _fingerprints(features: Any, target: np.ndarray) -> np.ndarray:
    if scipy.sparse.issparse(features):
        spans = itertools.starmap(slice, itertools.pairwise(features.indptr))
        rows = (features.indices[span].tobytes() + features.data[span].tobytes() for span in spans)
    else:
        rows = (row.tobytes() for row in to_numpy(features))
    whole = (row + label.tobytes() for row, label in zip(rows, target, strict=True))
    return np.fromiter((zlib.crc32(row) << 32 | zlib.adler32(row) for row in whole), np.uint64, len(target))


def _with_common_form(own: TrainingData | None, comm: Communicator) -> TrainingData:
    """All processes need the same shapes and types, to add up their sums. One without rows copies the others'."""
    empty = own and replace(own.take(slice(0)), features=on_host(own.features[:0]))
    if not (empties := [each for each in comm.collect(empty) if each is not None]):
        raise InputError("The training loader has no rows in any process.")
    if len(forms := {_form(each) for each in empties}) > 1:
        raise InputError(f"The processes' rows differ: {'; '.join(sorted(forms))}. Give them all one form.")
    return replace(own or empties[0], comm=comm)


def _form(rows: TrainingData) -> str:
    kind = f"{'sparse ' * scipy.sparse.issparse(rows.features)}{rows.features.dtype}"
    offsets = " with offsets" * (rows.offset is not None)
    target = f"{'numbers' if rows.target.dtype.kind in 'biuf' else 'labels'} of shape {rows.target.shape[1:]}"
    return f"{rows.features.shape[1]:,} {kind} features, {target} and {'no ' * (rows.weight is None)}weights{offsets}"


def _is_distributed(sampler: Any) -> bool:
    return isinstance(sampler, data.DistributedSampler)
