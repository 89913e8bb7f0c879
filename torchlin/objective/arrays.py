"""One interface to NumPy arrays and torch tensors, so that a formula is written once for both back ends."""

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any
"""Values with one row per training row: a NumPy array, or a tensor if the rows are on a device."""
EPS = float(np.finfo(np.float64).eps)


def namespace(array: Array) -> ModuleType:
    """The library that `array` belongs to."""
    return torch if isinstance(array, torch.Tensor) else np


def to_numpy(array: Array) -> np.ndarray:
    return array.detach().cpu().numpy() if isinstance(array, torch.Tensor) else np.asarray(array)


def like(values: Any, reference: Array) -> Array:
    """`values` in the library and floating type of `reference`, and on its device."""
    if isinstance(reference, torch.Tensor):
        return torch.as_tensor(values, dtype=reference.dtype, device=reference.device)
    return np.asarray(to_numpy(values), dtype=reference.dtype)


def divide_or_zero(numerator: Any, denominator: np.ndarray) -> np.ndarray:
    """The quotient, in the shape of `denominator`, and 0 wherever that is not positive."""
    return np.divide(numerator, denominator, out=np.zeros_like(denominator), where=denominator > 0)
