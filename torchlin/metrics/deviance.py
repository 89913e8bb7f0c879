"""Metrics of generalised linear models."""

import numpy as np
import torch

from torchlin.metrics.scored import Scored
from torchlin.objective.losses import Loss


@np.errstate(all="ignore")
def deviance_metrics(rows: Scored, loss: Loss) -> dict[str, float]:
    """The mean unit deviance, and the share of it that is explained, each averaged over the outputs.

    The share is relative to the best model of these rows that has only an intercept and their offsets.
    """
    scores, target, weight = rows.counted()
    if not (total := rows.comm.sum(weight.sum())):
        return {}
    offset = (
        np.zeros_like(scores) if rows.offset is None else rows._replace(scores=rows.offset).counted()[0] + 0 * scores
    )

    def mean(values: np.ndarray) -> np.ndarray:
        return rows.comm.sums(weight @ values)[0] / total

    def deviance(scores: np.ndarray) -> np.ndarray:
        return 2 * mean(loss.value(torch.from_numpy(scores), torch.tensor(target)).numpy())

    own, null = deviance(scores), deviance(offset + loss.null_scores(mean, target, offset))
    explained = (
        {"deviance_explained": float(np.mean(1 - own / null))} if (null > 1e-14 * own).all() and null.all() else {}
    )
    return {"deviance": float(own.mean())} | explained
