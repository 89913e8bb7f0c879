"""From any loader of batches to the rows that it holds, each once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.utilities.seed import isolate_rng
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils import data

from torchlin.data.arrays import PER_ROW, TrainingData, as_features, as_offset, as_target, as_tensor, for_batches
from torchlin.data.batch_forms import Batch, Keys, check_weights
from torchlin.data.batches import Batches
from torchlin.data.label_matrices import is_matrix
from torchlin.errors import InputError
from torchlin.lightning_internals import wrapped_sampler
from torchlin.objective.arrays import to_numpy
from torchlin.rows.spill import SpillBuffer

Order = tuple[Sequence[int], Tensor | None]
"""Positions in a data set, and the weights that stand for a weighted sampler."""


def gather(loader: Any, keys: Keys = None) -> TrainingData:
    """The loader's rows. Those of `Batches` or a `TensorDataset` are not copied, and too many go to disk."""
    rows, windowing = read_rows(loader, keys), loader.windowing if isinstance(loader, Batches) else None
    if is_sharded(loader):  # its DataModule has checked all shards
        if rows is None:
            parts = {name: getattr(loader, name) for name in ("features", *PER_ROW)}
            rows = TrainingData(**{name: to_numpy(v) if isinstance(v, Tensor) else v for name, v in parts.items()})  # type: ignore[arg-type]
        return replace(rows, comm=loader.comm, windowing=windowing)
    if rows is None:
        raise InputError("The training loader has no rows.")
    return replace(rows, windowing=windowing).with_some_weight()


def is_sharded(loader: Any) -> bool:
    return isinstance(loader, Batches) and loader.comm.size > 1


def read_rows(loader: Any, keys: Keys, order: Order | None = None) -> TrainingData | None:
    """All rows, or those of a DataLoader that are in `order`. None if there are none."""
    if isinstance(loader, Batches):
        parts = loader.features, loader.target, loader.weight, loader.groups, loader.offset
        return TrainingData.part(*parts) if len(loader.target) else None
    whole = _whole(loader, order)
    batches, chances = whole or in_order(loader, order)
    buffer, held, targets, weights, offsets, widths = SpillBuffer(), [], [], [], [], set()
    for x, y, weight, offset in (Batch.of(batch, keys) for batch in batches):
        if not len(x):
            continue
        features = as_features(x)
        widths.add(features.shape[1])
        if len(widths) > 1:
            raise InputError(f"The batches have different numbers of features: {sorted(widths)}. Pad or crop them.")
        if whole or isinstance(features, Tensor):  # rows on a device stay there
            held.append(features)
        else:
            buffer.add(features)
        # Copies, since each tensor from a worker holds a file descriptor.
        targets.append(as_target(y, len(x)).copy())
        weights.append(None if weight is None else torch.as_tensor(weight).clone())
        offsets += [] if offset is None else [as_offset(offset, len(x)).copy()]
    if not targets:
        return None
    features = _join(held) if held else buffer.whole()
    offset = _join(offsets) if offsets else None
    return TrainingData.part(features, _join(targets), joined_weights(weights, chances, keys), offset=offset)


def batches_of(rows: TrainingData, classes: np.ndarray | None, size: int, seed: int = 0) -> Batches:
    """The way back from `gather`."""
    target = rows.target
    if classes is not None and not is_matrix(target):
        # Tensors cannot hold text, so such labels travel as positions. A row of weight zero may have any label.
        target = target.ravel() if rows.weight is None else np.where(rows.weight > 0, target.ravel(), classes[0])
        target = target if classes.dtype.kind in "biuf" else np.searchsorted(classes, target)
    weight, offset = (None if values is None else as_tensor(values) for values in (rows.weight, rows.offset))
    parts = for_batches(rows.features), as_tensor(target), weight
    return Batches(*parts, batch_size=size, shuffle=True, seed=seed, team=rows.comm, offset=offset)


def joined_weights(parts: list[Any], chances: Tensor | None, keys: Keys) -> Tensor | None:
    if parts[0] is None:
        return chances
    weight = _join([torch.as_tensor(part).cpu() for part in parts])
    check_weights(weight, keys)
    return weight if chances is None else weight * chances


def first_loader(loaders: Any) -> Any:
    """Of several validation or test loaders, the first."""
    each = list(loaders.values()) if isinstance(loaders, dict) else loaders
    return each[0] if isinstance(each, list | tuple) and each and isinstance(each[0], data.DataLoader) else loaders


def batching_of(loader: Any) -> Any:
    """The plain `BatchSampler` behind a DataLoader, whether it came from batch_size, batch_sampler or sampler."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return None
    batching = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return batching if type(batching) is data.BatchSampler else None


def batch_size_of(loader: Any) -> int | None:
    return getattr(batching_of(loader) or loader, "batch_size", None)


def in_order(loader: Any, order: Order | None = None, size: int | None = None) -> tuple[Any, Tensor | None]:
    """Batches of the same rows without `drop_last` or a shuffle, and the weights that stand for a weighted sampler.

    They come from a new loader, so that the generator and the workers of the user's are left alone.
    """
    if isinstance(loader, Iterator):
        raise InputError("The loader is an iterator, which can be read only once. Pass a DataLoader.")
    if isinstance(loader, data.TensorDataset | data.Subset):
        raise InputError(f"A {type(loader).__name__} gives single rows. Wrap it in a DataLoader.")
    if isinstance(loader, Batches):
        return loader.rebatched(loader.batch_size, shuffle=False), None
    if not isinstance(loader, data.DataLoader):
        return loader, None
    kept = {name: getattr(loader, name) for name in ("num_workers", "collate_fn", "worker_init_fn")}
    if isinstance(loader.dataset, data.IterableDataset):
        return data.DataLoader(loader.dataset, loader.batch_size, drop_last=False, **kept), None
    if (batching := batching_of(loader)) is None:
        return loader, None
    positions, chances = order or order_of(batching.sampler)
    batches = data.BatchSampler(positions, size or batching.batch_size, drop_last=False)
    kept |= {"batch_size": None, "sampler": batches} if loader.batch_sampler is None else {"batch_sampler": batches}
    return data.DataLoader(loader.dataset, **kept), chances


def repeatable(loader: Any, size: int | None = None, count: int | None = None) -> Callable[[], Iterable[Any]]:
    """A function that gives the same shuffled batches at every call, in the form that the loader gives them.

    Where the loader allows it, they have this `size`, and hold only `count` of its rows.
    """
    if isinstance(loader, Batches):
        return lambda: loader.rebatched(size or -(-loader.batch_size // loader.comm.size), size is None, count)
    order, generator = None, np.random.default_rng(0)
    if (batching := batching_of(loader)) is not None:
        positions, chances = order_of(batching.sampler)
        share = None if chances is None else to_numpy(chances / chances.sum())
        order = generator.choice(positions, len(positions), share is not None, share)[:count].tolist(), None
    with isolate_rng():
        torch.manual_seed(0)  # so that both sizes see the same random augmentation
        # Copies, since each tensor from a worker holds a file descriptor.
        batches = [apply_to_collection(batch, Tensor, torch.clone) for batch in in_order(loader, order, size)[0]]
    return lambda: batches


def order_of(sampler: Any) -> Order:
    """For a sampler that torch or Lightning has divided between processes, the order of the whole."""
    if isinstance(sampler, DistributedSamplerWrapper):
        return order_of(wrapped_sampler(sampler))
    if isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement:
        return range(len(sampler.weights)), sampler.weights
    if isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        return range(len(sampler.data_source)), None
    if type(sampler).__iter__ is data.DistributedSampler.__iter__:
        return range(len(sampler.dataset)), None
    return sorted(map(int, sampler.indices) if isinstance(sampler, data.SubsetRandomSampler) else sampler), None


def _whole(loader: Any, order: Order | None) -> tuple[Any, Tensor | None] | None:
    """The rows of a plain `TensorDataset` as one batch."""
    dataset = loader.dataset if (batching := batching_of(loader)) else None
    if type(dataset) is not data.TensorDataset or loader.collate_fn is not data.default_collate:
        return None
    if dataset.tensors[0].is_sparse:
        return None
    positions, chances = order or order_of(batching.sampler)
    rows = slice(positions.start, positions.stop, positions.step) if isinstance(positions, range) else positions
    return [dataset[rows]], chances


def _join(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
