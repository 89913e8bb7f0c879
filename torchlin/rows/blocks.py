"""Arithmetic on values per row, a block at a time, so that no temporary array is as long as the rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from torchlin.rows.disk import folder_of
from torchlin.rows.spill import SpillBuffer, row_values

BLOCK_VALUES = 2**16
"""Enough to outweigh the cost of a call, and few enough to stay in the cache."""


def blocks(*arrays: Any) -> Iterator[tuple[Any, ...]]:
    """The same run of rows of each array, at least once. After the first, an array may be None."""
    step = max(BLOCK_VALUES // row_values(arrays[0]), 256)
    for start in range(0, max(len(arrays[0]), 1), step):
        yield tuple(None if values is None else values[start : start + step] for values in arrays)


def sum_by_blocks(function: Callable[..., Any], *arrays: Any) -> Any:
    return sum(function(*block) for block in blocks(*arrays))


def fill_rows(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)`, which treats each row by itself, in memory. A device takes all rows at once."""
    if not isinstance(arrays[0], np.ndarray) or len(arrays[0]) <= BLOCK_VALUES:
        return function(*arrays)
    out, start = None, 0
    for block in blocks(*arrays):
        part = function(*block)
        out = np.empty((len(arrays[0]), *part.shape[1:]), part.dtype) if out is None else out
        out[start : start + len(part)], start = part, start + len(part)
    return out


def map_rows(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)`, which treats each row by itself. If a long one of them is on disk, so is the result."""
    folder = next(filter(None, map(folder_of, arrays)), None) if len(arrays[0]) > BLOCK_VALUES else None
    if folder is None:
        return function(*arrays)
    buffer = SpillBuffer(folder=folder)
    for block in blocks(*arrays):
        buffer.add(function(*block))
    return buffer.whole()
