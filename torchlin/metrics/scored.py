"""The record that every metric reads."""

from typing import NamedTuple

import numpy as np

from torchlin.rows import LOCAL, Communicator


class Scored(NamedTuple):
    """This process's rows. The scores are float64, of shape (rows, outputs).

    A target of quantities has the shape of the scores. A target of classes holds their positions, of shape (rows,).
    """

    scores: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    comm: Communicator = LOCAL

    def counted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, target and float64 weight of the rows whose weight is positive."""
        weight = np.ones(len(self.scores)) if self.weight is None else np.asarray(self.weight, dtype=np.float64)
        kept = slice(None) if weight.all() else weight > 0
        return self.scores[kept], self.target[kept], weight[kept]
