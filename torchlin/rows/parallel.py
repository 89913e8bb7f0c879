"""Threads over chunks of rows, with results that do not depend on their number.

A pool lives for one fit, within `serial_blas`. A global pool, or Numba's own, would hang a DataLoader's forked workers.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator, suppress
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, so that the controller finds it beside NumPy's
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadState(threading.local):
    depth = 0
    """How many times this thread has entered `serial_blas`."""
    pool: ThreadPoolExecutor | None = None
    is_mapping = False


_thread = _ThreadState()
_lock = threading.Lock()
_holders = 0
_former_threads: list[int] = []
if hasattr(os, "register_at_fork"):  # a child would wait forever for a thread that it does not have
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    os.register_at_fork(after_in_child=lambda: setattr(_thread, "pool", None))


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class serial_blas(ContextDecorator):
    """Keep BLAS to one thread: its idle threads spin after each product, and halve the speed of our own.

    The setting belongs to the process, so with fits in several threads the last one out restores it.
    """

    def __enter__(self) -> None:
        global _holders
        if _thread.depth == 0:
            with _lock:
                if _holders == 0:
                    _former_threads[:] = [library.get_num_threads() for library in _blas()]
                    for library in _blas():
                        library.set_num_threads(1)
                _holders += 1
        _thread.depth += 1

    def __exit__(self, *error: Any) -> None:
        global _holders
        _thread.depth -= 1
        if _thread.depth:
            return
        if _thread.pool is not None:
            pool, _thread.pool = _thread.pool, None
            pool.shutdown()
        with _lock:
            _holders -= 1
            if _holders == 0:
                for library, threads in zip(_blas(), _former_threads, strict=True):
                    library.set_num_threads(threads)


def _new_pool(threads: int) -> ThreadPoolExecutor:
    """The workers that join the calling thread.

    OMP_PROC_BIND, which some libraries set, ties the caller to one core, and new threads would inherit that. They then
    take the cores of the process's other threads, so a limit on the whole process still holds.
    """
    if not hasattr(os, "sched_getaffinity") or len(own := os.sched_getaffinity(0)) > 1:
        return ThreadPoolExecutor(threads - 1)
    cores: set[int] = set()
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):  # it has just ended
            cores |= os.sched_getaffinity(int(thread))
    return ThreadPoolExecutor(threads - 1, initializer=os.sched_setaffinity, initargs=(0, cores - own or own))


def mapped(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order, on as many threads as torch is set to use. Within such a call, another one is serial.

    Each worker gets the caller's context, which holds NumPy's `errstate`.
    """
    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1 or _thread.is_mapping:
        yield from map(function, items)
        return

    def call(item: Item) -> Result:
        _thread.is_mapping = True
        try:
            return function(item)
        finally:
            _thread.is_mapping = False

    with serial_blas():
        pool = _thread.pool = _thread.pool or _new_pool(torch.get_num_threads())
        # Only a few items are handed out at a time, since each finished result may be a Gram matrix.
        waiting, pending = deque(items), deque[tuple[Item, Future[Result]]]()
        try:
            while waiting or pending:
                while waiting and len(pending) <= 2 * threads:
                    pending.append((waiting[0], pool.submit(copy_context().run, call, waiting.popleft())))
                # Instead of waiting for the first result, this thread takes on items that no other has begun.
                for position, (item, future) in enumerate(list(pending)):
                    if not pending[0][1].done() and future.cancel():
                        result, future = call(item), Future()
                        future.set_result(result)
                        pending[position] = item, future
                yield pending.popleft()[1].result()
        finally:
            for _, future in pending:
                future.cancel()


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None. Another thread makes each while the caller works on the one before."""
    context = copy_context()

    def fetch() -> Item | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(fetch)
        while (item := coming.result()) is not None:
            coming = pool.submit(fetch)
            yield item


def summed(function: Callable[[Item], tuple[Any, ...]], items: Sequence[Item], tasks: int) -> tuple[Any, ...]:
    """The sum of `function` over `items`, entry by entry, in `tasks` runs of consecutive items."""

    def add(results: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
        total = list(next(results))
        for result in results:
            for position in range(len(total)):
                total[position] += result[position]
            del result  # it may be a Gram matrix, which would otherwise stay while the next is made
        return tuple(total)

    tasks = min(tasks, len(items))
    runs = [items[len(items) * task // tasks : len(items) * (task + 1) // tasks] for task in range(tasks)]
    return add(mapped(lambda run: add(map(function, run)), runs))
