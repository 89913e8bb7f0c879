"""The ROC and precision-recall curves of one class against the rest, and the threshold that does best on them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from torchlin.metrics.scored import Scored
from torchlin.rows import LOCAL, Communicator

# How many scores of positive rows, and of negative ones, the processes exchange: more give a finer curve and cost more.
LEVELS = 2**15


class Ranking(NamedTuple):
    """The distinct scores from the highest down, and the weight of true and of false positives at each or above."""

    levels: np.ndarray
    found: np.ndarray
    mistaken: np.ndarray

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        is_positive: np.ndarray,
        weight: np.ndarray,
        comm: Communicator = LOCAL,
        most: int = LEVELS,
    ) -> "Ranking":
        if comm.size > 1:
            return cls._of_shards(scores, is_positive, weight, comm, most)
        order = np.argsort(-scores)
        levels = scores[order]
        ends = np.append(levels[1:] != levels[:-1], True)[: len(levels)]
        levels, weights, hit = levels[ends], weight[order], is_positive[order]
        del order  # with rows on disk, the arrays here decide how much memory a run needs
        found = weights * hit
        weights -= found
        found = np.cumsum(found, out=found)[ends]
        return cls(levels, found, np.cumsum(weights, out=weights)[ends])

    @classmethod
    def _of_shards(
        cls, scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray, comm: Communicator, most: int
    ) -> "Ranking":
        """Sorting all rows would send them all. The curve is exact at and just above a limited number of levels.

        Its areas are therefore exact if no process has more positive rows than its share of `most`.
        """
        sides, proposed = [], []
        for side in (is_positive, ~is_positive):
            order = np.argsort(-scores[side])
            sides.append((falling := -scores[side][order], np.append(0.0, np.cumsum(weight[side][order]))))
            places = np.linspace(0, len(order) - 1, min(len(order), max(most // comm.size, 2)))
            proposed.append(falling[places.round().astype(int)])
        levels = comm.unique(np.concatenate(proposed))
        levels = np.column_stack([np.nextafter(levels, -np.inf), levels]).ravel()
        found, mistaken = comm.sums(*(above[np.searchsorted(own, levels, "right")] for own, above in sides))
        has_rows = np.diff(found + mistaken, prepend=0) > 0
        return cls(-levels[has_rows], found[has_rows], mistaken[has_rows])

    def auroc(self) -> float:
        """The chance that a positive row outscores a negative one. A tie counts half."""
        widths = np.diff(self.mistaken)
        area = (self.mistaken[0] * self.found[0] + widths @ self.found[1:] + widths @ self.found[:-1]) / 2
        return float(area / (self.found[-1] * self.mistaken[-1]))

    def precision(self) -> np.ndarray:
        return self.found / (self.found + self.mistaken)

    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    def average_precision(self) -> float:
        precision = self.precision()
        return float((self.found[0] * precision[0] + np.diff(self.found) @ precision[1:]) / self.found[-1])


CRITERIA: dict[str, Callable[[Ranking], np.ndarray]] = {
    "f1": lambda r: 2 * r.found / (r.found + r.mistaken + r.found[-1]),
    "balanced_accuracy": lambda r: (r.found / r.found[-1] + 1 - r.mistaken / r.mistaken[-1]) / 2,
}


def best_cut(rows: Scored, positive: int, criterion: str) -> float | None:
    """The score, midway between two rows', that does best on these rows. None if they lack one of the two classes."""
    sign, (scores, positions, weight) = 2 * positive - 1, rows.counted()
    ranking = Ranking.of(sign * scores[:, 0], positions == positive, weight, rows.comm)
    if not (len(ranking.levels) and ranking.found[-1] and ranking.mistaken[-1]):
        return None
    best, levels = int(np.argmax(CRITERIA[criterion](ranking))), np.append(ranking.levels, ranking.levels[-1] - 1)
    return float(sign * (levels[best] + levels[best + 1]) / 2)


def log_odds(scores: np.ndarray) -> np.ndarray:
    """ln(p / (1 − p)) of each class under the softmax. It ranks rows as p does, but never rounds to a tie at 1."""
    logits = torch.from_numpy(np.require(scores, requirements=["C", "W"]))
    log_p, top = logits.log_softmax(1), logits.argmax(1, keepdim=True)
    log_rest_of_top = log_p.scatter(1, top, -np.inf).logsumexp(1, keepdim=True)
    return (log_p - torch.log1p(-log_p.exp()).scatter(1, top, log_rest_of_top)).numpy()
