"""A backtracking line search (Armijo 1966)."""

import numpy as np

from torchlin.problem.certificate import ROUNDING
from torchlin.problem.problem import Point, Problem

NO_PROGRESS = "no step lowers the objective in float64"
NEGLIGIBLE = 1e-6
"""Below this share of the allowed gap, a predicted decrease is always worth a certificate's pass."""
SUFFICIENT_DECREASE = 0.05
"""The share of the predicted decrease that a trial must reach. More accepts fewer poor steps, for more passes."""
UNDERSHOT = 0.1
"""A step has fallen short if J still falls at its end, at this share of the slope at its start."""


def lengthened(problem: Problem, start: Point, end: Point) -> Point:
    """Double a step for as long as it falls short, as Newton's does on the tail of a log-likelihood."""
    for _ in range(3):
        step = end.weights - start.weights
        predicted_decrease = problem.predicted_decrease(start, step)
        if problem.predicted_decrease(end, step) < UNDERSHOT * predicted_decrease:
            break
        trial = problem.evaluate(end.weights + step)
        if not trial.objective < end.objective:
            break
        end = trial
    return end


def line_search(problem: Problem, point: Point, step: np.ndarray, orthant: bool = False) -> tuple[Point, float]:
    """The first point along `step` that lowers J enough, and its share of the step, which is 0 if there is none.

    Each trial costs a pass. With `orthant`, a weight under an L1 penalty stops at zero instead of changing sign.
    """
    weights, length = point.weights, 1.0
    noise = ROUNDING * (abs(point.objective) + (0 if problem.linear_term is None else problem.baseline))
    for _ in range(30):
        moved = weights + length * step
        if orthant:
            moved[(moved * weights < 0) & (problem.elastic_net.l1 > 0)] = 0
        predicted_decrease = problem.predicted_decrease(point, moved - weights)
        if predicted_decrease <= 0:
            if not orthant:
                break
            length /= 2
            continue
        trial = problem.evaluate(moved)
        gained = point.objective - trial.objective
        if predicted_decrease <= 10 * noise:  # J can no longer tell the points apart, but its gradient can.
            if gained > -10 * noise and problem.gradient_norm(trial) < 0.9 * problem.gradient_norm(point):
                return trial, length
            if gained > -10 * noise:
                break
        elif gained >= SUFFICIENT_DECREASE * predicted_decrease:
            return trial, length
        # The minimum of the parabola through both values, with the predicted slope at the start.
        share = predicted_decrease / (2 * (predicted_decrease - gained)) if np.isfinite(gained) else 0.0
        length *= min(max(share, 0.1), 0.5)
    return point, 0.0
