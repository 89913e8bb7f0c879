"""Which of two classes is the positive one, and the score at which a row is given to it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchlin.models.metrics import Ranking
from torchlin.rows import LOCAL, Communicator

# Below this share of the rows a class is rare: accuracy then says little, and a probability of 0.5 finds few of it.
RARE_SHARE = 0.2
CRITERIA: dict[str, Callable[[Ranking], np.ndarray]] = {
    "f1": lambda r: 2 * r.found / (r.found + r.mistaken + r.found[-1]),
    "balanced_accuracy": lambda r: (r.found / r.found[-1] + 1 - r.mistaken / r.mistaken[-1]) / 2,
}


def usual_positive(positions: np.ndarray, weight: np.ndarray | None, comm: Communicator) -> int:
    """The second class, as in 0 and 1 or "no" and "yes", unless the first is rare, as in "fraud" and "ok"."""
    (totals,) = comm.sums(np.bincount(positions, weight, minlength=2))
    return int(totals[1] / totals.sum() <= 1 - RARE_SHARE)


def best_cut(
    scores: Tensor,
    positions: Tensor,
    weight: Tensor | None,
    positive: int,
    criterion: str,
    comm: Communicator = LOCAL,
) -> float | None:
    """The score, midway between two rows', that does best on these rows. None if they lack one of the classes."""
    sign, weight = 2 * positive - 1, torch.ones(len(scores)) if weight is None else weight.cpu()
    counts = weight > 0
    ranking = Ranking.of(
        sign * scores.cpu()[counts, 0], positions.cpu()[counts] == positive, weight[counts].double(), comm
    )
    if not (len(ranking.levels) and ranking.found[-1] and ranking.mistaken[-1]):
        return None
    best, levels = int(np.argmax(CRITERIA[criterion](ranking))), np.append(ranking.levels, ranking.levels[-1] - 1)
    return float(sign * (levels[best] + levels[best + 1]) / 2)
