"""The ROC and precision-recall curves of one class against the rest, and the threshold that does best on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlin.metrics.scored import Scored
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.blocks import blocks

# How many scores of positive rows, and of negative ones, the processes exchange: more give a finer curve and cost more.
LEVELS = 2**15


class Side(NamedTuple):
    """The rows of one class, or of the others, from the highest score down."""

    falling: np.ndarray
    """Minus the scores, sorted."""
    weights: np.ndarray | None
    """That of the rows before each place, if rows have weights."""

    @classmethod
    def of(cls, rows: Scored, sign: int, label: int, is_inside: bool) -> "Side":
        """`rows` has one column of scores, which `sign` may turn round."""
        falling, weight, count = np.empty(len(rows.scores)), np.empty(len(rows.scores) * (rows.weight is not None)), 0
        for scores, target, own in map(Scored.counted, rows.blocks()):
            span = slice(count, count := count + len(chosen := np.flatnonzero((target == label) == is_inside)))
            falling[span] = -sign * scores[chosen, 0]
            if rows.weight is not None:
                weight[span] = own[chosen]
        falling.resize(count, refcheck=False)
        before = None if rows.weight is None else np.append(0.0, np.cumsum(weight[np.argsort(falling)]))
        falling.sort()
        return cls(falling, before)

    def before(self, places: Any) -> np.ndarray:
        return np.asarray(places, np.float64) if self.weights is None else self.weights[places]

    def reaching(self, falling: np.ndarray, ties: bool = True) -> np.ndarray:
        """The weight of the rows whose scores are at least, or else above, minus these values."""
        return self.before(np.searchsorted(self.falling, falling, "right" if ties else "left"))


def areas(rows: Scored, label: int, sign: int = 1, most: int = LEVELS) -> tuple[float, float]:
    """The AUROC and the average precision of one class. One process needs no more memory than a copy of the scores."""
    inside, outside = (Side.of(rows, sign, label, is_inside) for is_inside in (True, False))
    if rows.comm.size > 1:
        curve = Ranking.of_sides(inside, outside, rows.comm, most)
        return curve.auroc(), curve.average_precision()
    found, mistaken, start, beaten, precision = *(s.before(len(s.falling)) for s in (inside, outside)), 0, 0.0, 0.0
    for (levels,) in blocks(inside.falling):
        weight = np.diff(inside.before(np.arange(start, (start := start + len(levels)) + 1)))
        hits, errors = inside.reaching(levels), outside.reaching(levels)
        beaten += weight @ (mistaken - (errors + outside.reaching(levels, ties=False)) / 2)
        precision += weight @ (hits / (hits + errors))
    return float(beaten / (found * mistaken)), float(precision / found)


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
            rows = Scored(scores[:, None], is_positive, weight)
            return cls.of_sides(Side.of(rows, 1, True, True), Side.of(rows, 1, True, False), comm, most)
        order = np.argsort(-scores)
        levels = scores[order]
        ends = np.append(levels[1:] != levels[:-1], True)[: len(levels)]
        levels, weights, hit = levels[ends], weight[order], is_positive[order]
        found = weights * hit
        weights -= found
        found = np.cumsum(found, out=found)[ends]
        return cls(levels, found, np.cumsum(weights, out=weights)[ends])

    @classmethod
    def of_sides(cls, inside: Side, outside: Side, comm: Communicator, most: int) -> "Ranking":
        """Sorting all rows would send them all. The curve is exact at and just above a limited number of levels.

        Its areas are therefore exact if no process has more positive rows than its share of `most`.
        """
        proposed = []
        for falling, _ in (inside, outside):
            places = np.linspace(0, len(falling) - 1, min(len(falling), max(most // comm.size, 2)))
            proposed.append(falling[places.round().astype(int)])
        levels = comm.unique(np.concatenate(proposed))
        levels = np.column_stack([np.nextafter(levels, -np.inf), levels]).ravel()
        found, mistaken = comm.sums(inside.reaching(levels), outside.reaching(levels))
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
