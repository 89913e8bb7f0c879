"""One interface to NumPy arrays and torch tensors, so that a formula is written once for both back ends."""

import math
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

from torchlin.objective.compiled import scalar_kernel

Array: TypeAlias = Any
"""Values with one row per training row: a NumPy array, or a tensor if the rows are on a device."""
CPU = torch.device("cpu")
EPS = float(np.finfo(np.float64).eps)
EXTREME = 1e50
"""Beyond this size, or below its inverse, a product of a few squares may leave float64's range."""


def is_extreme(size: np.ndarray) -> np.ndarray:
    """Zero is not extreme, and NaN is."""
    return ~(size <= EXTREME) | ((size < 1 / EXTREME) & (size > 0))


@scalar_kernel
def power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The power of two nearest to each size in a vector, or 1 for a size of zero."""
    powers = np.ones(len(sizes))
    for j, size in enumerate(sizes):
        if size > 0:
            powers[j] = math.ldexp(1.0, int(min(np.rint(np.log2(size)), 1023)))
    return powers


def namespace(array: Array) -> ModuleType:
    """The library that `array` belongs to."""
    return torch if isinstance(array, torch.Tensor) else np


def to_numpy(array: Array) -> np.ndarray:
    if type(array) is np.ndarray:
        return array
    return array.detach().cpu().numpy() if isinstance(array, torch.Tensor) else np.asarray(array)


def has_float64(device: torch.device) -> bool:
    """Apple's MPS has none, and refuses to make such a tensor."""
    if device == CPU or device.type == "cuda":  # the first is quick to check
        return True
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def device_for(dtype: torch.dtype, device: torch.device) -> torch.device:
    """`device`, or the CPU if that cannot hold this type."""
    return CPU if dtype == torch.float64 and not has_float64(device) else device


def beside(values: torch.Tensor, reference: Any) -> torch.Tensor:
    """`values` on the device of `reference`, which is the CPU for all but a tensor. They are rounded if need be."""
    device = reference.device if isinstance(reference, torch.Tensor) else CPU
    if values.device == device:
        return values
    return (values.float() if values.dtype == torch.float64 and not has_float64(device) else values).to(device)


def like(values: Any, reference: Array) -> Array:
    """`values` in the library and floating type of `reference`, and on its device."""
    if isinstance(reference, torch.Tensor):
        if isinstance(values, torch.Tensor):  # in two steps, so that MPS is not asked to convert from or to float64
            return beside(values, reference).to(reference.dtype)
        return torch.as_tensor(values, dtype=reference.dtype, device=reference.device)
    return np.asarray(to_numpy(values), dtype=reference.dtype)


def as_entries(sparse: torch.Tensor) -> torch.Tensor:
    """A sparse tensor in the COO layout, with an index for each value. A hybrid one has one for each stored row."""
    return (sparse.to_dense() if sparse.dense_dim() else sparse).to_sparse_coo()


def p_log_p(p: Array) -> Array:
    """p·ln p, which is 0 at 0."""
    return p * namespace(p).log(p.clip(1e-300))


def divide_or_zero(numerator: Any, denominator: np.ndarray) -> np.ndarray:
    """The quotient, in the shape of `denominator`, and 0 wherever that is not positive."""
    return np.divide(numerator, denominator, out=np.zeros_like(denominator), where=denominator > 0)


def repeat_rows(values: Array, count: int) -> Array:
    """Each row `count` times over, to go with the scores of that many sets of weights."""
    return values.repeat_interleave(count, 0) if isinstance(values, torch.Tensor) else values.repeat(count, 0)
