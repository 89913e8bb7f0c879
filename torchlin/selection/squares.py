"""Paths of least squares, which Gram matrices give many α at a time."""

from collections.abc import Iterator

import numpy as np

from torchlin.objective.penalties import ScaledStructured
from torchlin.problem.eigenbasis import ridge_weights
from torchlin.problem.gram import GramLoss
from torchlin.solvers import Problem
from torchlin.solvers.linalg.blocks import BlockLasso
from torchlin.solvers.linalg.lasso import lasso_path
from torchlin.solvers.smooth.l1_path import path_slack


def gram_path(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """The weights of least squares for every α, from the Gram matrix alone."""
    factors, ratio = problem.factors, problem.regulariser.l1_ratio
    if ratio == 0:
        return ridge_weights(problem, alphas[:, None])
    loss = problem.gram_loss or GramLoss.of(problem.rows)
    l1, l2 = np.outer(alphas * ratio, factors), np.outer(alphas * (1 - ratio), factors**2)
    gram = np.ascontiguousarray(2 * loss.gram)
    return np.stack([lasso_path(gram, -2 * cross, l1, l2) for cross in loss.cross], axis=1)


def block_path(problem: Problem, alphas: np.ndarray) -> Iterator[np.ndarray]:
    """For one output under groups, factors or bounds, with no L2 term. Each fit is predicted from the last two."""
    loss, unit = problem.gram_loss, problem.changed(alpha=1.0).penalty
    assert loss is not None
    assert isinstance(unit, ScaledStructured)
    start = before = unit.prox(problem.zeros(), 1.0)[0]  # bounds may exclude zero
    model = BlockLasso(2 * loss.gram, start, unit.blocks(np.ones((1, len(start)), bool)), path_slack(problem))
    for k, alpha in enumerate(alphas):
        latest = model.x
        if k > 1 and alphas[k - 1] != alphas[k - 2]:
            ahead = min((alpha - alphas[k - 1]) / (alphas[k - 1] - alphas[k - 2]), 1.0)
            model.x = (latest + ahead * (latest - before) * (latest != 0)).clip(unit.lower, unit.upper)
        model.minimise(loss.evaluate(model.x[None])[1][0], alpha * unit.l1)
        before = latest
        yield model.x[None]
