"""From any loader of batches to the rows that it holds, each once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.utils import data

from torchlin.data.arrays import TrainingData, as_features, as_target, as_tensor
from torchlin.data.batches import Batches
from torchlin.errors import InputError


class Batch(NamedTuple):
    """Features with one row per example, their target, and perhaps their weights."""

    x: Tensor
    y: Any
    weight: Tensor | None = None

    @classmethod
    def of(cls, batch: Any) -> "Batch":
        if not isinstance(batch, Sequence) or len(batch) not in (2, 3) or not isinstance(batch[0], Tensor | np.ndarray):
            found = f"the keys {list(batch)}" if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
            found += f" of length {len(batch)}" if isinstance(batch, Sequence) else ""
            raise InputError(f"A batch must be (x, y) or (x, y, weight) with x a tensor, but the loader gave {found}.")
        return cls(as_rows(batch[0]), *batch[1:])


def as_rows(x: Tensor | np.ndarray) -> Tensor:
    """Images and other shapes, flattened to one row each."""
    x = as_tensor(x)
    return x if x.ndim == 2 else x.reshape(len(x), -1)


def gather(loader: Any) -> TrainingData:
    """The loader's rows. Those of `Batches` or a `TensorDataset` are not copied."""
    if isinstance(loader, Batches):
        return TrainingData.of(loader.features, loader.target, loader.weight, getattr(loader, "groups", None))
    if isinstance(loader, Iterator):
        raise InputError("The loader is an iterator, which can be read only once. Pass a DataLoader.")
    if isinstance(loader, data.TensorDataset | data.Subset):
        raise InputError(f"A {type(loader).__name__} gives single rows. Wrap it in a DataLoader.")
    chances = None
    if batching_of(loader) is not None:
        loader, chances = _in_order(loader)
    batches = [Batch.of(batch) for batch in loader]
    if not batches:
        raise InputError("The training loader has no rows.")
    features = [as_features(batch.x) for batch in batches]
    if len(widths := {part.shape[1] for part in features}) > 1:
        raise InputError(f"The batches have different numbers of features: {sorted(widths)}. Pad or crop them.")
    target = _join([as_target(batch.y, len(batch.x)) for batch in batches])
    weight = None if batches[0].weight is None else _join([torch.as_tensor(batch.weight) for batch in batches])
    if chances is not None:
        weight = chances if weight is None else weight.cpu() * chances
    return TrainingData.of(_join(features), target, weight)


def batching_of(loader: Any) -> Any:
    """The plain `BatchSampler` behind a DataLoader, whether it came from batch_size, batch_sampler or sampler."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return None
    batching = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return batching if type(batching) is data.BatchSampler else None


def _in_order(loader: data.DataLoader) -> tuple[Any, Tensor | None]:
    """The same rows without `drop_last` or a shuffle, and the weights that stand for a weighted sampler."""
    batching = batching_of(loader)
    sampler, dataset, chances = batching.sampler, loader.dataset, None
    everything = range(len(dataset))  # type: ignore[arg-type]
    if isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement:
        order, chances = range(len(sampler.weights)), sampler.weights
    elif isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        order = range(len(sampler.data_source))
    else:
        order = sorted(sampler)  # type: ignore[assignment]
    is_plain = type(dataset) is data.TensorDataset and loader.collate_fn is data.default_collate
    if is_plain and not dataset.tensors[0].is_sparse:  # type: ignore[attr-defined]
        return [dataset.tensors if order == everything else dataset[list(order)]], chances  # type: ignore[attr-defined]
    kept = {name: getattr(loader, name) for name in ("num_workers", "collate_fn", "worker_init_fn")}
    batches = data.BatchSampler(order, batching.batch_size, drop_last=False)
    kept |= {"batch_size": None, "sampler": batches} if loader.batch_sampler is None else {"batch_sampler": batches}
    return data.DataLoader(dataset, **kept), chances


def _join(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
