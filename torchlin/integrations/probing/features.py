"""The features of a whole loader, and their cache on disk."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from torchlin.atomic import replacing
from torchlin.data.arrays import as_target
from torchlin.data.batch_forms import Keys, parts_of
from torchlin.data.loaders import in_order, joined_weights
from torchlin.errors import InputError
from torchlin.integrations.probing.backbone import frozen, layer_features
from torchlin.integrations.probing.pooling import Pooling


class Extracted(NamedTuple):
    features: dict[str, np.ndarray]
    target: np.ndarray
    weight: np.ndarray | None


@dataclass(frozen=True)
class Extractor:
    backbone: nn.Module
    layers: dict[str, nn.Module]
    pooling: Pooling
    keys: Keys = None
    cache_dir: str | os.PathLike | None = None

    def of_inputs(self, inputs: Any) -> dict[str, Tensor]:
        with isolate_rng(), frozen(self.backbone):
            return layer_features(self.backbone, self.layers, inputs, self.pooling)

    def of_loader(self, loader: Any) -> Extracted:
        """A cache file's name is a digest of the weights, the network's architecture, the pooling and every input."""
        if self.cache_dir is None:
            return self._read(loader, None, compute=True)
        before = self._digest()
        digest = before.copy()
        labelled = self._read(loader, digest, compute=False)
        if (cached := self._load(digest, len(labelled.target))) and self._pools_as_before(loader, cached):
            return labelled._replace(features=cached)
        digest = before.copy()  # a loader may give other inputs each time, so digest those that the backbone sees
        extracted = self._read(loader, digest, compute=True)
        for name, values in extracted.features.items():
            with replacing(self._path(digest, name)) as file:
                np.save(file, values)
        return extracted

    def _read(self, loader: Any, digest: Any, compute: bool) -> Extracted:
        parts: dict[str, list[Tensor]] = {name: [] for name in self.layers if compute}
        targets, weights = [], []
        with isolate_rng(), frozen(self.backbone):
            batches, chances = in_order(loader)
            for batch in batches:
                inputs, target, weight = parts_of(batch, self.keys)
                if isinstance(batch, Mapping) and "attention_mask" in batch and not isinstance(inputs, Mapping):
                    raise InputError('batch_keys leaves the attention_mask out. Give "*" for the inputs, to pass all.')
                if digest is not None:
                    _update(digest, inputs)
                outputs = layer_features(self.backbone, self.layers, inputs, self.pooling) if compute else {}
                for name, values in outputs.items():
                    parts[name].append(values)
                targets.append(as_target(target, len(values) if compute else len(target)))
                weights.append(weight)
        if not targets:
            raise InputError("The loader has no rows.")
        for name, batches in parts.items():
            if len(widths := {part.shape[1] for part in batches}) > 1:
                raise InputError(
                    f'Layer "{name}" gives {sorted(widths)} features in different batches. Change pooling.'
                )
        weight = joined_weights(weights, chances, self.keys)
        features = {name: torch.cat(parts.pop(name)).numpy() for name in list(parts)}
        return Extracted(features, np.concatenate(targets), None if weight is None else weight.numpy())

    def _digest(self) -> Any:
        digest, pooling = hashlib.sha256(), "a function" if callable(self.pooling) else self.pooling
        modules = dict(self.backbone.named_modules())
        plain = bool | int | float | str | tuple | list | dict | Tensor | np.ndarray
        settings = [
            {k: v for k, v in vars(m).items() if isinstance(v, plain) and k != "training" and k[0] != "_"}
            for m in modules.values()
        ]
        kinds = [f"{name} {type(module).__module__}.{type(module).__qualname__}" for name, module in modules.items()]
        _update(digest, pooling, kinds, settings, getattr(self.backbone, "config", None), torch.is_autocast_enabled())
        _update(digest, self.backbone.state_dict(), dict(self.backbone.named_buffers()))
        return digest

    def _path(self, digest: Any, layer: str) -> Path:
        digest = digest.copy()
        _update(digest, layer)
        return Path(os.path.expanduser(self.cache_dir or ""), f"{digest.hexdigest()[:40]}.npy")

    def _load(self, digest: Any, rows: int) -> dict[str, np.ndarray]:
        """Nothing, unless every layer's file is there and whole."""
        try:
            cached = {name: np.load(self._path(digest, name), mmap_mode="r") for name in self.layers}
        except (OSError, ValueError, EOFError):
            return {}
        return cached if all(len(values) == rows for values in cached.values()) else {}

    def _pools_as_before(self, loader: Any, cached: dict[str, np.ndarray]) -> bool:
        """No digest can tell what a function does, so it is run on the first batch."""
        if not callable(self.pooling):
            return True
        with isolate_rng():
            fresh = self.of_inputs(parts_of(next(iter(in_order(loader)[0])), self.keys)[0])
        return all(np.array_equal(values.numpy(), cached[name][: len(values)]) for name, values in fresh.items())


def _update(digest: Any, *values: Any) -> None:
    """Adds tensors by their bytes, containers by their entries, and anything else by its `repr`."""
    for value in values:
        if isinstance(value, Mapping | list | tuple):
            _update(digest, *(value.items() if isinstance(value, Mapping) else value))
        elif isinstance(value, Tensor | np.ndarray):
            tensor = torch.as_tensor(value).detach().to_dense().cpu().contiguous()
            tensor = tensor.dequantize() if tensor.is_quantized else tensor
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy())
        else:
            digest.update(repr(value).encode())
