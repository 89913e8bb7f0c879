"""Paths of least squares, which Gram matrices give many α at a time."""

import numpy as np

from torchlin.problem.eigenbasis import ridge_weights
from torchlin.problem.gram import GramLoss
from torchlin.solvers import Problem
from torchlin.solvers.linalg.lasso import lasso_path


def gram_path(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """The weights of least squares for every α, from the Gram matrix alone."""
    factors, ratio = problem.factors, problem.regulariser.l1_ratio
    if ratio == 0:
        return ridge_weights(problem, alphas[:, None])
    loss = problem.gram_loss or GramLoss.of(problem.rows)
    l1, l2 = np.outer(alphas * ratio, factors), np.outer(alphas * (1 - ratio), factors**2)
    gram = np.ascontiguousarray(2 * loss.gram)
    return np.stack([lasso_path(gram, -2 * cross, l1, l2) for cross in loss.cross], axis=1)
