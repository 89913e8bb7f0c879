"""Between NumPy's values and those that `torch.load(weights_only=True)` accepts, in nested lists and dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def as_storable(value: Any) -> Any:
    return _convert(
        value, np.ndarray | np.generic, lambda v: torch.tensor(v) if isinstance(v, np.ndarray) else v.item()
    )


def as_arrays(value: Any) -> Any:
    return _convert(value, torch.Tensor, lambda tensor: tensor.numpy(force=True))


def _convert(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _convert(entry, kind, function) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(entry, kind, function) for entry in value]
    return function(value) if isinstance(value, kind) else value
