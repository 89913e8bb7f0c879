"""From any loader of batches to the rows that it holds, each once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.utils import data

from torchlin.data.arrays import TrainingData, as_features, as_target
from torchlin.data.batch_forms import Batch, Keys, check_weights
from torchlin.data.batches import Batches
from torchlin.errors import InputError


def gather(loader: Any, keys: Keys = None) -> TrainingData:
    """The loader's rows. Those of `Batches` or a `TensorDataset` are not copied."""
    if isinstance(loader, Batches):
        return TrainingData.of(loader.features, loader.target, loader.weight, getattr(loader, "groups", None))
    if (whole := _whole(loader)) is None:
        whole = in_order(loader)
    batches = [Batch.of(batch, keys) for batch in whole[0]]
    if not batches:
        raise InputError("The training loader has no rows.")
    features = [as_features(batch.x) for batch in batches]
    if len(widths := {part.shape[1] for part in features}) > 1:
        raise InputError(f"The batches have different numbers of features: {sorted(widths)}. Pad or crop them.")
    target = _join([as_target(batch.y, len(batch.x)) for batch in batches])
    return TrainingData.of(_join(features), target, joined_weights([batch.weight for batch in batches], whole[1], keys))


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


def in_order(loader: Any) -> tuple[Any, Tensor | None]:
    """Batches of the same rows without `drop_last` or a shuffle, and the weights that stand for a weighted sampler.

    They come from a new loader, so that the generator and the workers of the user's are left alone.
    """
    if isinstance(loader, Iterator):
        raise InputError("The loader is an iterator, which can be read only once. Pass a DataLoader.")
    if isinstance(loader, data.TensorDataset | data.Subset):
        raise InputError(f"A {type(loader).__name__} gives single rows. Wrap it in a DataLoader.")
    if isinstance(loader, Batches):
        return Batches(
            loader.features, loader.target, loader.weight, batch_size=loader.batch_size, shuffle=False, seed=0
        ), None
    if not isinstance(loader, data.DataLoader):
        return loader, None
    kept = {name: getattr(loader, name) for name in ("num_workers", "collate_fn", "worker_init_fn")}
    if isinstance(loader.dataset, data.IterableDataset):
        return data.DataLoader(loader.dataset, loader.batch_size, drop_last=False, **kept), None
    if (batching := batching_of(loader)) is None:
        return loader, None
    order, chances = _order_of(batching.sampler)
    batches = data.BatchSampler(order, batching.batch_size, drop_last=False)
    kept |= {"batch_size": None, "sampler": batches} if loader.batch_sampler is None else {"batch_sampler": batches}
    return data.DataLoader(loader.dataset, **kept), chances


def _order_of(sampler: Any) -> tuple[Sequence[int], Tensor | None]:
    if isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement:
        return range(len(sampler.weights)), sampler.weights
    if isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        return range(len(sampler.data_source)), None
    if type(sampler) is data.DistributedSampler:
        return range(len(sampler.dataset)), None  # type: ignore[arg-type]
    return sorted(map(int, sampler.indices) if isinstance(sampler, data.SubsetRandomSampler) else sampler), None


def _whole(loader: Any) -> tuple[Any, Tensor | None] | None:
    """The rows of a plain `TensorDataset` as one batch."""
    dataset = loader.dataset if (batching := batching_of(loader)) else None
    if type(dataset) is not data.TensorDataset or loader.collate_fn is not data.default_collate:
        return None
    if dataset.tensors[0].is_sparse:
        return None
    order, chances = _order_of(batching.sampler)
    return [dataset.tensors if order == range(len(dataset)) else dataset[list(order)]], chances


def _join(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
