"""How far to go along a step."""

import numpy as np

from torchlin.problem.certificate import ROUNDING
from torchlin.problem.problem import Point, Problem

NO_PROGRESS = "no step lowers the objective in float64"


def line_search(problem: Problem, point: Point, step: np.ndarray, orthant: bool = False) -> tuple[Point, float]:
    """The first point along `step` that lowers J enough, and its share of the step, which is 0 if there is none.

    Each trial costs a pass. With `orthant`, a weight under an L1 penalty stops at zero instead of changing sign.
    """
    penalty, weights, length = problem.penalty, point.weights, 1.0
    noise = ROUNDING * (abs(point.objective) + (0 if problem.linear_term is None else problem.baseline))
    for _ in range(30):
        moved = weights + length * step
        if orthant:
            moved[(moved * weights < 0) & (penalty.l1 > 0)] = 0
        predicted_decrease = predict_decrease(problem, point, moved - weights)
        if predicted_decrease <= 0:
            if not orthant:
                break
            length /= 2
            continue
        trial = problem.evaluate(moved)
        gained = point.objective - trial.objective
        if predicted_decrease <= 10 * noise:  # J can no longer tell the points apart, but its gradient can.
            if gained > -10 * noise and _steepness(problem, trial) < 0.9 * _steepness(problem, point):
                return trial, length
            if gained > -10 * noise:
                break
        elif gained >= 0.05 * predicted_decrease:
            return trial, length
        # The minimum of the parabola through both values, with the promised slope at the start.
        share = predicted_decrease / (2 * (predicted_decrease - gained)) if np.isfinite(gained) else 0.0
        length *= min(max(share, 0.1), 0.5)
    return point, 0.0


def predict_decrease(problem: Problem, point: Point, step: np.ndarray) -> float:
    """By how much `step` would lower J if the smooth part of J were linear."""
    penalty, weights = problem.penalty, point.weights
    slope = point.gradient + penalty.l2 * weights
    if not penalty.has_l1:
        return -float(np.vdot(slope, step))
    # Where a sign is kept, the L1 term is linear. Saying so avoids subtracting two nearly equal norms.
    sign = np.sign(weights + step)
    return -float(np.vdot(slope + penalty.l1 * sign, step) + np.vdot(penalty.l1 * (sign - np.sign(weights)), weights))


def _steepness(problem: Problem, point: Point) -> float:
    return float(np.linalg.norm(problem.penalty.steepest(point.weights, point.gradient)))
