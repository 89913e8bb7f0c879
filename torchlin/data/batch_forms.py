"""What a batch may look like, and how its inputs, target and weights are found in it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchlin.data.arrays import as_tensor
from torchlin.errors import InputError

Keys = Sequence[Any] | None
INPUT_KEYS = ("x", "input", "inputs", "features", "image", "images", "img", "pixel_values", "data", "embeddings")
TARGET_KEYS = ("y", "label", "labels", "target", "targets")
WEIGHT_KEYS = ("weight", "weights", "sample_weight")
_ADVICE = 'Set batch_keys to the keys or positions of the inputs and the target, such as ["image", "label"] or [0, 1].'


class Batch(NamedTuple):
    """Features with one row per example, their target, and perhaps their weights and the offsets of their scores."""

    x: Tensor
    y: Any
    weight: Tensor | None = None
    offset: Tensor | None = None

    @classmethod
    def of(cls, batch: Any, keys: Keys = None) -> "Batch":
        inputs, target, weight = parts_of(batch, keys)
        offset = _entry(batch, keys[3] if keys else 3) if has_offset(batch, keys) else None
        return cls(_features(inputs), target, weight, offset)


def has_offset(batch: Any, keys: Keys) -> bool:
    """An offset is a fourth entry, or the fourth of the keys. It is never found by its name."""
    return len(keys) == 4 if keys is not None else isinstance(batch, list | tuple) and len(batch) == 4


def check_keys(keys: Any) -> list[str | int | None] | None:
    if keys is None:
        return None
    is_valid = isinstance(keys, list | tuple) and 2 <= len(keys) <= 4
    if not (is_valid and all(isinstance(key, str | int) or (k, key) == (2, None) for k, key in enumerate(keys))):
        raise InputError(
            f"batch_keys is {keys!r}. It takes two entries, a third for the weights or None, and a fourth for the "
            f"offsets. {_ADVICE}"
        )
    return list(keys)


def parts_of(batch: Any, keys: Keys = None) -> tuple[Any, Any, Any]:
    """The inputs, the target, and the weights or None. A dict's inputs are all its other entries.

    The key "*" stands for those other entries too, for a network that takes several.
    """
    if keys is None and isinstance(batch, Mapping):
        target, weight = _only(batch, TARGET_KEYS, "target"), _only(batch, WEIGHT_KEYS, "weights")
        if target is None:
            raise InputError(f"A batch has the keys {list(batch)}, and none is the usual name of a target. {_ADVICE}")
        keys = ["*", target, *([] if weight is None else [weight])]
    if keys is not None:
        rest = {key: value for key, value in batch.items() if key not in keys} if isinstance(batch, Mapping) else None
        parts = [rest if key == "*" and rest else None if key is None else _entry(batch, key) for key in keys[:3]]
        return parts[0], parts[1], parts[2] if len(parts) == 3 else None
    if not isinstance(batch, Sequence) or isinstance(batch, str) or len(batch) not in (2, 3, 4):
        raise InputError(
            f"A batch must be (x, y), (x, y, weight), (x, y, weight, offset) or a dict, but it is {_described(batch)}. "
            f"{_ADVICE}"
        )
    weight = batch[2] if len(batch) > 2 else None
    if not (isinstance(weight, Tensor | np.ndarray | None) or all(isinstance(w, int | float) for w in weight)):
        raise InputError(f"The third entry of a batch is taken for weights, but it holds no numbers. {_ADVICE}")
    return batch[0], batch[1], weight


def inputs_of(batch: Any, keys: Keys = None) -> Any:
    """The inputs of a batch that may have no target."""
    if isinstance(batch, Tensor | np.ndarray):
        return batch
    if keys is not None and keys[0] != "*":
        return _entry(batch, keys[0])
    if isinstance(batch, Mapping):
        others = keys or (*TARGET_KEYS, *WEIGHT_KEYS)
        return {key: value for key, value in batch.items() if key not in others}
    return batch[0]


def features_of(batch: Any, keys: Keys = None) -> Tensor:
    return _features(inputs_of(batch, keys))


def check_weights(weight: Tensor, keys: Keys) -> None:
    """Many data sets give (x, y, index) or (x, y, length). As weights, those would change the fit without a sign."""
    if keys is not None or weight.is_floating_point():
        return
    advice = "Set batch_keys=[0, 1] to ignore them, or [0, 1, 2] if they are weights."
    if len(weight) > 9 and len(weight.unique()) == len(weight):
        raise InputError(f"The third entry of a batch is taken for weights, but these look like row numbers. {advice}")
    warnings.warn(
        f"The third entry of a batch is taken for weights, though it holds whole numbers. {advice}", stacklevel=2
    )


def _features(inputs: Any) -> Tensor:
    """Images and other shapes, flattened to one row each."""
    if isinstance(inputs, Mapping):
        arrays = [key for key, value in inputs.items() if isinstance(value, Tensor | np.ndarray)]
        key = arrays[0] if len(arrays) == 1 else _only(inputs, INPUT_KEYS, "inputs")
        if key is None:
            raise InputError(f"Of the keys {list(inputs)}, none is the usual name of a batch's inputs. {_ADVICE}")
        inputs = inputs[key]
    if not isinstance(inputs, Tensor | np.ndarray):
        raise InputError(f"A batch must be (x, y) with x a tensor, but x is {_described(inputs)}. {_ADVICE}")
    x = as_tensor(inputs)
    return x if x.ndim == 2 else x.reshape(len(x), -1)


def _only(batch: Mapping, usual: Sequence[str], part: str) -> Any:
    found = [key for key in batch if str(key).lower() in usual]
    if len(found) > 1:
        raise InputError(f"Each of the keys {found} could be a batch's {part}. {_ADVICE}")
    return found[0] if found else None


def _entry(batch: Any, key: str | int) -> Any:
    try:
        return batch[key] if isinstance(batch, Mapping) or isinstance(key, int) else getattr(batch, key)
    except (LookupError, AttributeError, TypeError) as error:
        raise InputError(f"batch_keys names {key!r}, but the batch is {_described(batch)}.") from error


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    return f"a {type(value).__name__}" + (f" of length {len(value)}" if isinstance(value, Sequence) else "")
