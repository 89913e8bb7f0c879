"""The processes that each hold a shard of the rows.

Every process runs the same solver on the same all-reduced sums, so all take the same branches. Each method here is a
collective operation: all processes must call it, in the same order and from one thread.
"""

import atexit
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed

from torchlin.errors import TorchlinError
from torchlin.rows.blocks import BLOCK_VALUES, blocks

Value = TypeVar("Value")
PROPOSALS = 256
"""Per process and round of `Communicator.quantile`. Each round divides the candidates by this much."""


class Communicator:
    """The collectives of a single process. A subclass overrides `_add` and `collect`, which the others use."""

    rank, size = 0, 1

    def _add(self, values: np.ndarray) -> np.ndarray:
        """The sum of each process's float64 vector. It may overwrite `values`."""
        return values

    def collect(self, value: Value) -> list[Value]:
        """Each process's value, by rank."""
        return [value]

    def sums(self, *terms: Any) -> tuple[Any, ...]:
        """The sum over the processes of each number or array, all in one message."""
        if self.size == 1 or not terms:
            return terms
        arrays = [np.asarray(term, dtype=np.float64) for term in terms]
        joined = self._add(np.concatenate([array.ravel() for array in arrays]))
        parts = np.split(joined, np.cumsum([array.size for array in arrays])[:-1])
        return tuple(part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True))

    def sum(self, number: Any) -> float:
        return float(number if self.size == 1 else self.sums(float(number))[0])

    def each(self, values: Any) -> np.ndarray:
        """`collect` for numbers of one shape, which is faster."""
        table = np.zeros((self.size, *np.shape(values)))
        table[self.rank] = values
        return self.sums(table)[0]

    def most(self, values: Any) -> float:
        """The largest of all processes' values. Some may have none."""
        return float(self.each(np.max(values, initial=-np.inf)).max())

    def first(self, value: Value) -> Value:
        """The value of rank 0."""
        return self.collect(value)[0]

    def led(self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank 0 alone, and broadcast its result."""
        with self.together():
            result: Any = None if self.rank else work()
        return self.first(result)

    def joined(self, values: np.ndarray) -> np.ndarray:
        """All processes' rows of `values`, in order."""
        return values if self.size == 1 else np.concatenate(self.collect(values))

    def unique(self, values: np.ndarray) -> np.ndarray:
        return np.unique(values) if self.size == 1 else np.unique(self.joined(np.unique(values)))

    def shard(self, count: int) -> slice:
        """This process's run of `count` rows, when they are dealt evenly. It sends nothing."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def quantile(self, values: np.ndarray, weights: np.ndarray, level: float) -> float:
        """The least of all processes' values at or below which their weights add up to `level`.

        Each proposes a few of its values, and the summed weights below those narrow the range for the next round.
        """
        low, high, below = -np.inf, self.most(values), 0.0

        def inside() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """A block at a time, since sorting all values would take several times their memory."""
            for own, weight in blocks(values, weights):
                yield own[is_inside := (own > low) & (own < high)], weight[is_inside]

        per_block = max(PROPOSALS * BLOCK_VALUES // max(len(values), BLOCK_VALUES), 2)
        while len(proposed := self.unique(np.concatenate([v[:: len(v) // per_block + 1].copy() for v, _ in inside()]))):
            count = len(proposed)
            between = sum(np.bincount(np.searchsorted(proposed, v), w, count + 1)[:count] for v, w in inside())
            reached = below + np.cumsum(self.sums(between)[0])
            short = int(np.count_nonzero(reached < level))
            low, below = (proposed[short - 1], reached[short - 1]) if short else (low, below)
            high = float(proposed[short]) if short < count else high
        return high

    def ranked(self, values: np.ndarray, place: int) -> float:
        """The value at this place, counted from 0, if all processes' values were sorted."""
        if self.size == 1:
            return float(np.partition(values, place)[place])
        return self.quantile(values, np.broadcast_to(1.0, len(values)), place + 1)

    def together(self) -> contextlib.AbstractContextManager[None]:
        """For work that sends nothing. If it fails in one process, it fails in all, and says why."""
        return contextlib.nullcontext() if self.size == 1 else self._sharing_failure()

    @contextlib.contextmanager
    def _sharing_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.collect((type(error) if isinstance(error, TorchlinError) else TorchlinError, str(error)))
            raise
        for rank, failure in enumerate(self.collect(None)):
            if failure is not None:
                raise failure[0](f"In the process of rank {rank}: {failure[1]}")


class ProcessGroup(Communicator):
    """The default group of `torch.distributed`. Sums travel from `device`, as NCCL demands."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.rank, self.size = device, torch.distributed.get_rank(), torch.distributed.get_world_size()
        atexit.unregister(_let_gloo_finish)
        atexit.register(_let_gloo_finish)

    def _add(self, values: np.ndarray) -> np.ndarray:
        with naming_a_lost_process():
            torch.distributed.all_reduce(tensor := torch.from_numpy(values).to(self.device))
        return tensor.numpy(force=True)

    def collect(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        with naming_a_lost_process():
            torch.distributed.all_gather_object(values, value)
        return values


def _let_gloo_finish() -> None:
    """Gloo's thread needs the GIL to free the last message, and aborts the process if Python has begun to shut down.

    Destroying the process group does not wait for that thread while a DDP wrapper still refers to the group.
    """
    time.sleep(0.2)


@contextlib.contextmanager
def naming_a_lost_process() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.distributed.DistError) or "gloo" in str(error)):
            raise
        raise TorchlinError(
            "Another process of this run has ended or cannot be reached. Unless it was killed, its own output says why."
        ) from error


LOCAL = Communicator()
