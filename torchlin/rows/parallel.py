"""Threads over chunks of rows, with results that do not depend on their number.

A pool lives for one call. A global pool, or Numba's own, would hang the workers that a DataLoader forks.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, so that the controller finds it beside NumPy's
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_holders = 0
_limit: Any = None
if hasattr(os, "register_at_fork"):  # a child would wait forever for a thread that it does not have
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread: its idle threads spin after each product, and halve the speed of our own.

    The setting belongs to the process, so with fits in several threads the last one out restores it.
    """
    global _holders, _limit
    with _lock:
        if _holders == 0:
            _limit = _blas().limit(limits=1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.restore_original_limits()


def mapped(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order, on as many threads as torch is set to use."""
    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    with serial_blas(), ThreadPoolExecutor(threads) as pool:
        # `pool.map` would let finished results pile up, and each may be a Gram matrix.
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def summed(function: Callable[[Item], tuple[Any, ...]], items: Sequence[Item], tasks: int) -> tuple[Any, ...]:
    """The sum of `function` over `items`, entry by entry, in `tasks` runs of consecutive items."""

    def add(results: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
        total = list(next(results))
        for result in results:
            for position, term in enumerate(result):
                total[position] += term
        return tuple(total)

    tasks = min(tasks, len(items))
    runs = [items[len(items) * task // tasks : len(items) * (task + 1) // tasks] for task in range(tasks)]
    return add(mapped(lambda run: add(map(function, run)), runs))
