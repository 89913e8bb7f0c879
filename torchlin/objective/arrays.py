"""One interface to NumPy arrays and torch tensors, so that a formula is written once for both back ends."""

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any
"""Values with one row per training row: a NumPy array, or a tensor if the rows are on a device."""
EPS = float(np.finfo(np.float64).eps)
EXTREME = 1e50
"""Beyond this size, or below its inverse, a product of a few squares may leave float64's range."""


def is_extreme(size: np.ndarray) -> np.ndarray:
    """Zero is not extreme, and NaN is."""
    return ~(size <= EXTREME) | ((size < 1 / EXTREME) & (size > 0))


def power_of_two(size: np.ndarray) -> np.ndarray:
    """The power of two nearest to each size, or 1 for a size of zero."""
    return np.exp2(np.minimum(np.rint(np.log2(np.where(size > 0, size, 1.0))), 1023))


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


def p_log_p(p: Array) -> Array:
    """p·ln p, which is 0 at 0."""
    return p * namespace(p).log(p.clip(1e-300))


def divide_or_zero(numerator: Any, denominator: np.ndarray) -> np.ndarray:
    """The quotient, in the shape of `denominator`, and 0 wherever that is not positive."""
    return np.divide(numerator, denominator, out=np.zeros_like(denominator), where=denominator > 0)


def repeat_rows(values: Array, count: int) -> Array:
    """Each row `count` times over, to go with the scores of that many sets of weights."""
    return values.repeat_interleave(count, 0) if isinstance(values, torch.Tensor) else values.repeat(count, 0)
