"""Metrics of generalised linear models."""

from typing import Any

import numpy as np
import torch

from torchlin.metrics.scored import Scored
from torchlin.objective.losses import Loss


@np.errstate(all="ignore")
def deviance_metrics(rows: Scored, loss: Loss) -> dict[str, float]:
    """The mean unit deviance, and the share of it that is explained, each averaged over the outputs.

    The share is relative to the best model of these rows that has only an intercept and their offsets.
    """
    if not (total := rows.total(lambda _, __, weight: (weight.sum(),))[0]):
        return {}
    offset = np.broadcast_to(0.0 if rows.offset is None else rows.offset, rows.scores.shape)
    target, weight = rows.target, rows.weight
    if weight is not None and not weight.all():
        offset, target, weight = rows._replace(scores=offset).counted()

    def mean(values: np.ndarray) -> np.ndarray:
        return Scored(values, values, weight, rows.comm).total(lambda part, _, own: (own @ part,))[0] / total

    def deviance(rows: Scored, shift: Any = 0.0) -> np.ndarray:
        def summed(scores: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray]:
            return (weight @ loss.value(torch.from_numpy(scores + shift), torch.tensor(target)).numpy(),)

        return 2 * rows.total(summed)[0] / total

    own = deviance(rows)
    null = deviance(Scored(offset, target, weight, rows.comm), loss.null_scores(mean, target, offset))
    explained = (
        {"deviance_explained": float(np.mean(1 - own / null))} if (null > 1e-14 * own).all() and null.all() else {}
    )
    return {"deviance": float(own.mean())} | explained
