"""Paths of least squares, which Gram matrices give many α at a time."""

import numpy as np

from torchlin.problem.gram import GramLoss
from torchlin.solvers import Problem
from torchlin.solvers.linalg.lasso import lasso_path


def gram_path(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """The weights of least squares for every α, from the Gram matrix alone."""
    loss = problem.gram_loss or GramLoss.of(problem.rows)
    factors, ratio = problem.factors, problem.regulariser.l1_ratio
    if ratio > 0:
        l1, l2 = np.outer(alphas * ratio, factors), np.outer(alphas * (1 - ratio), factors**2)
        gram = np.ascontiguousarray(2 * loss.gram)
        return np.stack([lasso_path(gram, -2 * cross, l1, l2) for cross in loss.cross], axis=1)
    # In the eigenvectors of the Gram matrix, ridge divides each coordinate by its own eigenvalue plus α/2.
    free, weights = factors == 0, np.zeros((len(alphas), *loss.cross.shape))
    scale = 1 / factors[~free]
    values, vectors = np.linalg.eigh(loss.gram[np.ix_(~free, ~free)] * scale * scale[:, None])
    divisor = values.clip(0) + alphas[:, None, None] / 2
    shrunk = loss.cross[:, ~free] * scale @ vectors / np.where(divisor > 1e-15 * values[-1], divisor, np.inf)
    weights[..., ~free] = shrunk @ vectors.T * scale
    weights[..., free] = loss.cross[:, free]  # the columns are centred, so the intercept is on its own
    return weights
