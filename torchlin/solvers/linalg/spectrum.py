"""Bounds on the curvature of the mean loss, from which gradient methods derive their step size."""

from collections.abc import Callable

import numpy as np

from torchlin.problem.problem import Problem


def gram_times(problem: Problem, direction: np.ndarray) -> np.ndarray:
    """direction·mean(z·zᵀ)."""
    if problem.gram_loss is not None:
        return direction @ problem.gram_loss.gram
    return problem.rows.sweep(direction, lambda scores, span: (scores,))[0]


def largest_eigenvalue(times: Callable[[np.ndarray], np.ndarray], width: int, rounds: int) -> float:
    """By power iteration, so from below. A rate of 1/L is stable as long as this finds more than half of L."""
    direction, size = 1 + np.random.default_rng(0).standard_normal((1, width)), 0.0
    for _ in range(rounds):
        direction = times(direction / np.linalg.norm(direction))
        size = float(np.linalg.norm(direction))
        if size == 0:
            break
    return size


def typical_curvature(problem: Problem) -> float:
    """The loss's largest second derivative. If it has none, its slope over the size of a score is used."""
    if problem.loss.max_curvature is not None:
        return problem.loss.max_curvature
    rows = problem.rows
    _, slope, curvature = problem.loss.derivatives(rows.scores(problem.zeros()), rows.target)
    return max(float(rows.mean(curvature).max()), float(rows.mean(abs(slope)).max()) / problem.unit) or 1.0
