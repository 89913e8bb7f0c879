"""Paths of least squares, which Gram matrices give many α at a time."""

from collections.abc import Iterator

import numpy as np

from torchlin.problem.gram import GramLoss
from torchlin.problem.problem import Point
from torchlin.solvers import Problem
from torchlin.solvers.linalg.lasso import lasso_path

BLOCK = 8
"""The number of α that share one pass over all columns. With more, the working set misses too many columns."""
LARGEST_SET = 1500
"""Beyond this many columns, a working set's Gram matrix costs more than fitting each α by itself."""


def gram_path(problem: Problem, alphas: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """The weights of least squares for every α, from the Gram matrix alone."""
    loss = problem.gram_loss or GramLoss.of(problem.rows)
    factors, ratio = problem.factors, problem.regulariser.l1_ratio
    if ratio > 0:
        l1, l2 = np.outer(alphas * ratio, factors), np.outer(alphas * (1 - ratio), factors**2)
        gram = np.ascontiguousarray(2 * loss.gram)
        starts = zip(loss.cross, problem.zeros() if start is None else start, strict=True)
        return np.stack([lasso_path(gram, -2 * cross, l1, l2, first.copy()) for cross, first in starts], axis=1)
    # In the eigenvectors of the Gram matrix, ridge divides each coordinate by its own eigenvalue plus α/2.
    free, weights = factors == 0, np.zeros((len(alphas), *loss.cross.shape))
    scale = 1 / factors[~free]
    values, vectors = np.linalg.eigh(loss.gram[np.ix_(~free, ~free)] * scale * scale[:, None])
    divisor = values.clip(0) + alphas[:, None, None] / 2
    shrunk = loss.cross[:, ~free] * scale @ vectors / np.where(divisor > 1e-15 * values[-1], divisor, np.inf)
    weights[..., ~free] = shrunk @ vectors.T * scale
    weights[..., free] = loss.cross[:, free]  # the columns are centred, so the intercept is on its own
    return weights


def wide_path(problem: Problem, alphas: np.ndarray) -> Iterator[Point]:
    """The optimum of least squares with one output, for as many of the α as keep the working set small.

    A block of α is solved on the Gram matrix of a working set. One pass then gives the whole gradient at each. Those
    that no other column would improve are done, and the first of the rest says which columns the next set needs.
    """
    rows, done = problem.rows, 0
    weights = problem.zeros()
    gradient = abs(problem.evaluate(weights).gradient[0])
    kept = problem.factors == 0
    while done < len(alphas) and alphas[done] > 0:
        block = alphas[done : done + BLOCK]
        kept |= weights[0] != 0
        excess = np.divide(gradient, problem.factors, out=np.full(len(gradient), np.inf), where=~kept)
        size = min(int(kept.sum()) + max(int(kept.sum()) // 2, 150), len(gradient))
        if size > LARGEST_SET:
            return
        chosen = np.sort(np.argpartition(-excess, size - 1)[:size])
        part = problem.columns(chosen)
        solved = gram_path(part, block, weights[:, chosen])[:, 0]
        residual = part.rows.scores(solved) - rows.target
        gradients, losses, masses = 2 * rows.correlate(residual), rows.mean(residual**2), 2 * rows.mean(abs(residual))
        outside = abs(gradients)
        outside[:, chosen] = 0
        good = (outside <= np.outer(block * problem.regulariser.l1_ratio, problem.factors)).all(axis=1) & (block > 0)
        count = len(block) if good.all() else int(good.argmin())
        for step in range(count):
            weights = problem.zeros()
            weights[0, chosen] = solved[step]
            objective = losses[step] + problem.changed(alpha=block[step]).penalty.value(weights)
            yield Point(weights, float(objective), gradients[step : step + 1], masses[step : step + 1])
        done += count
        gradient = abs(gradients[min(count, len(block) - 1) :]).max(axis=0)
        kept = problem.factors == 0
        kept[chosen] |= solved[max(count - 1, 0) :].any(axis=0) | (count == 0)
