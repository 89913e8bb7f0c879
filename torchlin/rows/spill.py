"""Rows that come a block at a time, and move from memory to disk once there are too many."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from torchlin.errors import InputError
from torchlin.rows.disk import (
    cache_folder,
    folder_of,
    is_mapped,
    is_windowed,
    map_array,
    memory_budget,
    nameless_file,
    write_array,
    writing_to,
)

BLOCK_VALUES = 2**19
"""How many values are copied at a time."""
SMALL_COPY = 2**24
"""A copy of more bytes than this, from rows that torchlin has put on disk, goes there too."""


class SpillBuffer:
    """Dense or sparse rows of one width.

    With a `path` they go straight to files whose names begin with it, and with a `folder` to nameless files there.
    """

    def __init__(self, path: Path | None = None, folder: Path | None = None) -> None:
        self.path, self.folder = path, folder
        self._parts: dict[str, _Growing] = {}
        self._layout: tuple[bool, tuple[int, ...]] | None = None

    def add(self, block: Any) -> None:
        """Keeps a copy. If the disk is full, the buffer stays as it was."""
        layout = sp.issparse(block), block.shape[1:]
        if (self._layout or layout) != layout:
            now, before = (
                f"{shape[0]:,} {'sparse ' * sparse}features" for sparse, shape in (layout, self._layout or layout)
            )
            raise InputError(f"These rows have {now}, but those before had {before}. Give them all one form.")
        parts = {"dense": block}
        if sp.issparse(block):
            kept = self.mark()  # only the first block has the 0 that the row pointers begin with
            starts = block.indptr[bool(kept.get("starts")) :].astype(np.int64) + kept.get("data", 0)
            kind = np.int32 if max(kept.get("data", 0) + block.nnz, block.shape[1]) < 2**31 else np.int64
            parts = {
                "data": block.data,
                "indices": block.indices.astype(kind, copy=False),
                "starts": starts.astype(kind),
            }
        for name in parts.keys() - self._parts.keys():
            self._parts[name] = _Growing(self.path and self.path.with_name(f"{self.path.name}.{name}"), self.folder)
        self._layout, length = layout, self.mark()
        try:
            for name, values in parts.items():
                self._parts[name].add(values)
        except BaseException:
            self.cut_back(length)
            raise

    def whole(self) -> Any:
        """All rows so far, as an array or a CSR matrix."""
        assert self._layout is not None
        return _assembled({name: part.whole() for name, part in self._parts.items()}, self._layout[1])

    def mark(self) -> dict[str, int]:
        return {name: part.length for name, part in self._parts.items()}

    def cut_back(self, mark: dict[str, int]) -> None:
        """Forget what was added since `mark` was taken."""
        for name, part in self._parts.items():
            part.cut_back(mark.get(name, 0))

    def description(self) -> dict[str, Any]:
        """What `reopen` needs besides the files, as plain data."""
        assert self._layout is not None
        parts = {name: [part.empty.dtype.str, part.shape] for name, part in self._parts.items()}
        return {"row": self._layout[1], "parts": parts}

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillBuffer, (), self._layout and {"rows": self.whole()}  # an open file cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.add(state["rows"])


def reopen(path: Path, description: dict[str, Any], folder: Path) -> Any:
    parts = {
        name: map_array(path.with_name(f"{path.name}.{name}"), dtype, tuple(shape), folder)
        for name, (dtype, shape) in description["parts"].items()
    }
    return _assembled(parts, description["row"])


def buffered(
    read: Callable[[slice], Any], count: int, row_values: int, buffer: SpillBuffer | None = None
) -> SpillBuffer:
    """The `count` rows that `read` gives for runs of positions."""
    buffer = buffer or SpillBuffer()
    for span in spans(count, row_values):
        buffer.add(read(span))
    return buffer


def stack(parts: Sequence[Any]) -> Any:
    """The rows of all parts, on disk if that is where one is and they are too many. None if they are None."""
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    if not any(map(is_mapped, parts)):
        return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)
    buffer = SpillBuffer()
    for part in parts:
        for span in spans(part.shape[0], row_values(part)):
            buffer.add(part[span])
    return buffer.whole()


def row_values(values: Any) -> int:
    """About how many numbers a row of an array, or of anything that is indexed like one, takes to store."""
    stored = 2 * values.nnz // max(values.shape[0], 1) if hasattr(values, "nnz") else math.prod(values.shape[1:])
    return max(int(stored), 1)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """`values[rows]`, on disk if it is too large. Of an array that is in memory already, it is in memory too."""
    is_in_memory = hasattr(values, "dtype") and not (is_mapped(values) or is_windowed(values))
    width, folder = row_values(values), folder_of(values.data if sp.issparse(values) else values)
    if is_in_memory or 8 * width * len(rows) <= min(memory_budget(), SMALL_COPY if folder else math.inf):
        return values[rows]
    return buffered(lambda span: values[rows[span]], len(rows), width, SpillBuffer(folder=folder)).whole()


def take_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if not (is_mapped(values) or is_windowed(values)):
        return np.take(values, columns, axis=1)
    return buffered(lambda span: np.take(values[span], columns, axis=1), len(values), values.shape[1]).whole()


def spans(count: int, width: int) -> Iterator[slice]:
    step = max(BLOCK_VALUES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def _assembled(parts: dict[str, np.ndarray], row: tuple[int, ...]) -> Any:
    if "dense" in parts:
        return parts["dense"]
    return sp.csr_array((parts["data"], parts["indices"], parts["starts"]), (len(parts["starts"]) - 1, *row))


class _Growing:
    """One array that grows along its first axis."""

    def __init__(self, path: Path | None, folder: Path | None) -> None:
        self.path, self.folder = path, path.parent if path else folder or cache_folder()
        self.budget = -1 if path or folder else memory_budget()
        self.blocks: list[np.ndarray] = []
        self.file: IO[bytes] | None = None
        self.empty, self.length = np.empty(0), 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, *self.empty.shape[1:]

    def add(self, block: np.ndarray) -> None:
        empty = np.concatenate([self.empty, block[:0]]) if self.length else block[:0].copy()
        row_bytes = empty.itemsize * int(np.prod(empty.shape[1:]))
        with writing_to(self.folder):
            is_full = self.file is None and (self.length + len(block)) * row_bytes > self.budget
            if is_full or (self.file is not None and empty.dtype != self.empty.dtype):
                self._move_to_new_file(empty.dtype, row_bytes)
            self.empty = empty
            if self.file is None:
                self.blocks.append(block.copy())
            else:
                write_array(self.file, block.astype(empty.dtype, copy=False), self.length * row_bytes)
        self.length += len(block)

    def _move_to_new_file(self, dtype: np.dtype, row_bytes: int) -> None:
        old = self.blocks if self.file is None else np.array_split(self.whole(), self.length * row_bytes // 2**24 + 1)
        if self.path is not None:
            self.path.unlink(missing_ok=True)
        file, offset = nameless_file(self.folder) if self.path is None else open(self.path, "x+b"), 0  # noqa: SIM115
        for block in old:
            write_array(file, block.astype(dtype, copy=False), offset)
            offset += len(block) * row_bytes
        self.file, self.blocks = file, []

    def whole(self) -> np.ndarray:
        if self.file is not None:
            return map_array(self.file, self.empty.dtype, self.shape, self.folder)
        if len(self.blocks) != 1:
            self.blocks = [np.concatenate([self.empty, *self.blocks])]
        return self.blocks[0]

    def cut_back(self, length: int) -> None:
        if self.file is None:
            self.blocks = [self.whole()[:length]] if length else []
        self.length = length
