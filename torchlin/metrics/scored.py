"""The record that every metric reads."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchlin.rows import LOCAL, Communicator
from torchlin.rows.blocks import blocks, map_rows


class Scored(NamedTuple):
    """This process's rows. The scores are float64, of shape (rows, outputs).

    A target of quantities has the shape of the scores. A target of classes holds their positions, of shape (rows,).
    """

    scores: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    comm: Communicator = LOCAL
    offset: np.ndarray | None = None
    """What the scores include of offsets, in one column or one per output."""

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        fields = zip(*parts, strict=True)
        return cls._make(np.concatenate(each) if isinstance(each[0], np.ndarray) else each[0] for each in fields)

    def take(self, rows: slice | np.ndarray) -> "Scored":
        weight, offset = (None if values is None else values[rows] for values in (self.weight, self.offset))
        return Scored(self.scores[rows], self.target[rows], weight, self.comm, offset)

    def plus(self, offset: np.ndarray | None) -> "Scored":
        """The same rows with an offset of shape (rows,) or (rows, outputs) added to their scores."""
        if offset is None:
            return self
        offset = offset if offset.ndim == 2 else offset[:, None]
        return self._replace(scores=map_rows(np.add, self.scores, offset), offset=offset)

    def blocks(self) -> Iterator["Scored"]:
        for scores, target, weight, offset in blocks(self.scores, self.target, self.weight, self.offset):
            yield Scored(scores, target, weight, self.comm, offset)

    def total(self, function: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        """The sums over all processes of what `function` gives for the `counted` parts of each block."""
        sums = (function(*block.counted()) for block in self.blocks())
        return self.comm.sums(*functools.reduce(lambda a, b: tuple(map(operator.add, a, b)), sums))

    def counted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, target and float64 weight of the rows whose weight is positive."""
        weight = np.ones(len(self.scores)) if self.weight is None else np.asarray(self.weight, dtype=np.float64)
        kept = slice(None) if weight.all() else weight > 0
        return self.scores[kept], self.target[kept], weight[kept]
