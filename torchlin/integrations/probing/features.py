"""The features of a whole loader, and their cache on disk."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from torchlin.atomic import replacing
from torchlin.data.arrays import as_target
from torchlin.data.batch_forms import Keys, has_offset, parts_of
from torchlin.data.loaders import in_order, joined_weights
from torchlin.errors import InputError
from torchlin.integrations.probing.backbone import frozen, layer_features
from torchlin.integrations.probing.padding import mask_of
from torchlin.integrations.probing.pooling import Pooling
from torchlin.models.classes import TORCH_IGNORE_INDEX, ClassifierTarget
from torchlin.objective.arrays import to_numpy

CACHE_VERSION = 2
"""Raise this when the same inputs give other features than before, so that older files are not used."""


class Extracted(NamedTuple):
    features: dict[str, np.ndarray]
    target: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None = None
    """Where the rows are tokens, the number of each one's example."""

    def take(self, rows: np.ndarray) -> "Extracted":
        features = {layer: values[rows] for layer, values in self.features.items()}
        weight, groups = (None if values is None else values[rows] for values in (self.weight, self.groups))
        return Extracted(features, self.target[rows], weight, groups)

    def arguments(self, layer: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Those of a head's `fit`."""
        return self.features[layer], self.target, self.weight


@dataclass(frozen=True)
class Extractor:
    backbone: nn.Module
    layers: dict[str, nn.Module]
    pooling: Pooling
    keys: Keys = None
    cache_dir: str | os.PathLike | None = None
    classes: ClassifierTarget | None = None
    """The arguments of the head, if it is a classifier."""

    def only(self, layers: Iterable[str]) -> "Extractor":
        return replace(self, layers={name: self.layers[name] for name in layers})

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
        targets, weights, lengths, like_masks = [], [], [], []
        with isolate_rng(), frozen(self.backbone):
            batches, chances = in_order(loader)
            for batch in batches:
                inputs, target, weight = parts_of(batch, self.keys)
                if isinstance(batch, Mapping) and "attention_mask" in batch and not isinstance(inputs, Mapping):
                    raise InputError('batch_keys leaves the attention_mask out. Give "*" for the inputs, to pass all.')
                if has_offset(batch, self.keys):
                    raise InputError("A probe takes no offsets. Set batch_keys to the inputs, target and any weights.")
                mask, kept = mask_of(inputs), None
                like_masks.append(mask is not None and getattr(target, "shape", None) == mask.shape)
                if self.pooling == "tokens":
                    target, weight, kept, length = self._tokens(to_numpy(target), weight, mask)
                    lengths.append(length)
                if digest is not None:
                    add_to_digest(digest, inputs, kept)
                if kept is not None and not kept.any():
                    continue
                outputs = layer_features(self.backbone, self.layers, inputs, self.pooling) if compute else {}
                for name, values in outputs.items():
                    parts[name].append(_checked(values, kept, name))
                targets.append(as_target(target, len(parts[name][-1]) if compute else len(target)))
                weights.append(weight)
        if not targets:
            raise InputError(f"The loader has no {'token with a label that counts' if lengths else 'rows'}.")
        if all(like_masks) and not lengths and self.classes is not None and self.classes.multilabel is None:
            raise InputError(
                'The labels have the shape of the attention_mask. For a label per token, set pooling="tokens". If '
                "they have a column per class, give the head multilabel=True, or False for probabilities."
            )
        if len(shapes := {target.shape[1:] for target in targets}) > 1:
            raise InputError(
                f"An example's target has the shapes {sorted(shapes)} in different batches. For a label per token, "
                'set pooling="tokens".'
            )
        for name, batches in parts.items():
            if len(widths := {part.shape[1] for part in batches}) > 1:
                raise InputError(
                    f'Layer "{name}" gives {sorted(widths)} features in different batches. Change pooling.'
                )
        groups = np.repeat(np.arange(sum(map(len, lengths))), np.concatenate(lengths)) if lengths else None
        weight = joined_weights(weights, chances if chances is None or groups is None else chances[groups], self.keys)
        features = {name: torch.cat(parts.pop(name)).numpy() for name in list(parts)}
        return Extracted(features, np.concatenate(targets), None if weight is None else weight.numpy(), groups)

    def _tokens(self, target: np.ndarray, weight: Any, mask: Tensor | None) -> tuple[Any, Any, np.ndarray, np.ndarray]:
        """The target and weight of the tokens that count, which real tokens they are, and their count per example."""
        if target.ndim not in (2, 3) or (mask is not None and mask.shape != target.shape[:2]):
            raise InputError(
                f'pooling="tokens" needs labels of the shape {"(batch, tokens)" if mask is None else tuple(mask.shape)}'
                f", but they have {target.shape}. Pad them as the inputs are padded, with -100."
            )
        is_real = np.ones(target.shape[:2], dtype=bool) if mask is None else mask.numpy()
        label = TORCH_IGNORE_INDEX if self.classes is None else self.classes.ignored_label(None)
        kept = ~is_marked(target[is_real], label)
        if self.classes is None and not kept.all():
            warnings.warn(
                "A regressor takes the target -100 as a number. To leave such tokens out, give them the weight 0.",
                stacklevel=2,
            )
            kept[:] = True
        examples, places = (positions[kept] for positions in is_real.nonzero())
        if weight is not None:
            if (weight := torch.as_tensor(weight).cpu()).shape not in (is_real.shape, is_real.shape[:1]):
                raise InputError(f"Give a weight per example or per token, not the shape {tuple(weight.shape)}.")
            weight = weight[examples] if weight.ndim == 1 else weight[examples, places]
        return target[examples, places], weight, kept, np.bincount(examples, minlength=len(target))

    def _digest(self) -> Any:
        digest, pooling = hashlib.sha256(), "a function" if callable(self.pooling) else self.pooling
        modules = dict(self.backbone.named_modules())
        plain = bool | int | float | str | tuple | list | dict | Tensor | np.ndarray
        settings = [
            {k: v for k, v in vars(m).items() if isinstance(v, plain) and k != "training" and k[0] != "_"}
            for m in modules.values()
        ]
        kinds = [f"{name} {type(module).__module__}.{type(module).__qualname__}" for name, module in modules.items()]
        add_to_digest(
            digest, pooling, kinds, settings, getattr(self.backbone, "config", None), torch.is_autocast_enabled()
        )
        add_to_digest(digest, CACHE_VERSION, self.backbone.state_dict(), dict(self.backbone.named_buffers()))
        return digest

    def _path(self, digest: Any, layer: str) -> Path:
        digest = digest.copy()
        add_to_digest(digest, layer)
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


def is_marked(target: np.ndarray, label: int | None) -> np.ndarray:
    """Which rows hold nothing but this label."""
    if label is None or target.dtype.kind not in "iuf":
        return np.zeros(len(target), dtype=bool)
    return (target == label).all(axis=tuple(range(1, target.ndim)))


def _checked(values: Tensor, kept: np.ndarray | None, layer: str) -> Tensor:
    """A batch's features. Of tokens, only those that are `kept`."""
    if kept is not None and len(values) != len(kept):
        raise InputError(
            f'Layer "{layer}" gives {len(values):,} tokens for a batch with {len(kept):,} labels. Give one label per '
            "token, and -100 for a token that has none."
        )
    values = values if kept is None else values[kept]
    if not values.isfinite().all():
        raise InputError(f'Layer "{layer}" gives NaN or infinity. Check the inputs, or the precision.')
    return values


def add_to_digest(digest: Any, *values: Any) -> None:
    """Adds tensors by their bytes, containers by their entries, and anything else by its `repr`."""
    for value in values:
        if isinstance(value, Mapping | list | tuple):
            add_to_digest(digest, *(value.items() if isinstance(value, Mapping) else value))
        elif isinstance(value, Tensor | np.ndarray):
            tensor = torch.as_tensor(value).detach().to_dense().cpu().contiguous()
            tensor = tensor.dequantize() if tensor.is_quantized else tensor
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy())
        else:
            digest.update(repr(value).encode())
