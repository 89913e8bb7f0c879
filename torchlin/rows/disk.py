"""Rows beyond memory: arrays on memory-mapped files, which the system pages in and out as passes read them.

Files are filled by `write` and mapped read-only. Writing through a map would answer a full disk with SIGBUS, and a
private writable map counts as the process's own memory.
"""

import contextlib
import mmap
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import IO, Any

import numpy as np

from torchlin.errors import InputError, TorchlinError

COPIES = 8
"""An array goes to disk past this fraction of memory, since preparing and splitting rows holds several copies."""
BLOCK_BYTES, BUFFER_BLOCKS = 2**20, 256
"""A shuffle of rows on disk reads blocks long enough to hide a seek, and mixes as many as surely stay in the cache."""
WRITE_BYTES = 2**18
"""Linux caches a write of megabytes in huge pages, so it cannot reuse the small ones that a scratch file has just
freed. In a virtual machine, fresh pages take several times as long. Shorter writes take more calls."""
SCRATCH_WRITERS, SCRATCH_SHARE = 4, 1 / 16
"""This many scratch files are filled at once, each with this share of what is kept so far. More or larger ones are
freed later, and smaller ones take more file descriptors."""


def memory_budget() -> int:
    """The most bytes that one array or table may take in memory."""
    given = os.environ.get("TORCHLIN_MEMORY_GB")
    try:
        return int((float(given) * 1e9 if given else total_memory()) / COPIES)
    except (ValueError, OverflowError) as error:
        raise InputError(f"TORCHLIN_MEMORY_GB must be a number of gigabytes, such as 1.5, not {given!r}.") from error


@cache
def total_memory() -> int:
    """The machine's, or less under a limit on this process or its container."""
    if sys.platform == "win32":
        return 16 * 10**9
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in [*limits, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE] if limit > 0)


def cache_folder() -> Path:
    """Not the temporary folder, which is often in memory itself."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torchlin")
    return Path(os.environ.get("TORCHLIN_CACHE_DIR") or default).expanduser()


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TorchlinError(
            f"The rows cannot be written to {folder}: {error.strerror or error}. "
            "Set TORCHLIN_CACHE_DIR or data.cache_dir to a folder that is writable and has room."
        ) from error


def nameless_file(folder: Path) -> IO[bytes]:
    """Its space is freed when the last array on it is, however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def write_array(file: IO[bytes], values: np.ndarray, offset: int) -> None:
    file.seek(offset)
    raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    for start in range(0, len(raw), WRITE_BYTES):
        file.write(raw[start : start + WRITE_BYTES])
    file.flush()


class _Map(np.memmap):
    folder: Path | None = None


def map_array(file: IO[bytes] | Path, dtype: Any, shape: tuple[int, ...], folder: Path) -> np.ndarray:
    """`folder` is where arrays that are computed from this one may go."""
    if 0 in shape:
        return np.empty(shape, dtype)
    values = _Map(file, dtype, "r", shape=shape)
    values.folder = folder
    return np.asarray(values)


def folder_of(values: Any) -> Path | None:
    """That of `map_array`, for any view of its result. None for other arrays, the user's own maps among them."""
    while isinstance(values, np.ndarray) and not isinstance(values, _Map):
        values = values.base
    return values.folder if isinstance(values, _Map) else None


def is_mapped(values: Any) -> bool:
    """Whether an array or a CSR matrix lies on a file."""
    values = values.data if hasattr(values, "indptr") else values
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def is_windowed(values: Any) -> bool:
    """Whether an array is a view whose rows overlap, as the windows of a series do, so that a copy would be larger."""
    if not isinstance(values, np.ndarray) or values.ndim != 2 or values.flags.forc or min(values.strides) <= 0:
        return False
    return bool(np.dot(np.subtract(values.shape, 1), values.strides) + values.itemsize < values.nbytes)


class Scratch:
    """Moves arrays to disk. Each map takes a file descriptor, so they share files that grow with all that is kept."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._total = folder, 0
        # A file takes one write at a time, so threads that write at once each borrow their own.
        self._idle: LifoQueue[tuple[Any, np.ndarray, int]] = LifoQueue()
        for _ in range(SCRATCH_WRITERS):
            self._idle.put((None, np.empty(0, np.uint8), 0))

    def keep(self, values: np.ndarray) -> np.ndarray:
        if is_mapped(values) or not values.nbytes:
            return values
        kept = self.written(values.nbytes, lambda file: write_array(file, values, file.tell()))
        return kept.view(values.dtype).reshape(values.shape)

    def written(self, size: int, write: Callable[[IO[bytes]], Any]) -> np.ndarray:
        """A map of the `size` bytes that `write` puts into a file."""
        file, room, used = self._idle.get()
        try:
            with writing_to(self.folder):
                if used + size > len(room):
                    (file, room), used = self._new_file(max(int(self._total * SCRATCH_SHARE), 4 * size, 2**20)), 0
                file.seek(start := used)
                write(file)
                file.flush()
            used += -(-size // 64) * 64
            self._total += size
            return room[start : start + size]
        finally:
            self._idle.put((file, room, used))

    def _new_file(self, length: int) -> tuple[IO[bytes], np.ndarray]:
        file = nameless_file(self.folder)
        file.truncate(length)
        return file, map_array(file, np.uint8, (length,), self.folder)


def visiting_order(generator: np.random.Generator, count: int, stored: Any, replace: bool = False) -> np.ndarray:
    """All of `visiting_runs`."""
    order = np.concatenate(list(visiting_runs(generator, count, stored, replace)))
    return order if len(order) == count else np.resize(order, count)


def visiting_runs(generator: np.random.Generator, count: int, stored: Any, replace: bool) -> Iterator[np.ndarray]:
    """About `count` random positions among as many, in an order that suits where the rows of `stored` lie.

    On disk it shuffles blocks, and then the rows within each buffer of blocks. A buffer draws on the whole file, so
    one that is sorted by its label is mixed too.
    """
    size = (2 * stored.data.nbytes if hasattr(stored, "indptr") else stored.nbytes) if is_mapped(stored) else 0
    if size <= BLOCK_BYTES * BUFFER_BLOCKS:
        yield generator.choice(count, count) if replace else generator.permutation(count)
        return
    length, longer = divmod(count, blocks := min(size // BLOCK_BYTES, count))
    edges = length * np.arange(blocks + 1) + np.minimum(np.arange(blocks + 1), longer)
    for buffer in np.array_split(generator.choice(blocks, blocks, replace=replace), -(-blocks // BUFFER_BLOCKS)):
        yield generator.permutation(np.concatenate([np.arange(edges[k], edges[k + 1]) for k in buffer]))
