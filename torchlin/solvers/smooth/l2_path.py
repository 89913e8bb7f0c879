"""A smooth loss with an L2 term, along a falling sequence of α, on several weightings of the same rows at once.

The folds of cross-validation differ little, so one `CovarianceModel` of all rows preconditions L-BFGS in every fold and
at every α, and one matrix product gives all their gradients. Each α starts on the parabola through the last three
solutions, and keeps the updates that L-BFGS has learnt. It then takes three to ten passes, in float32 where
that is exact enough to compare values of α.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from torchlin.objective.arrays import Array, divide_or_zero, namespace, repeat_rows
from torchlin.problem.certificate import ROUNDING
from torchlin.problem.problem import Problem
from torchlin.rows import Rows
from torchlin.solvers.linalg.covariance import (
    LARGEST_COVARIANCE,
    SINGLE_DECREASE,
    CovarianceModel,
    in_single,
    suits_single,
)

MEMORY = 15
"""How many updates are remembered. More would save passes, and cost products."""
MOST_UPDATES = 150
"""An α that takes more passes than this is left to a solver for single fits, and so are all smaller ones."""
SCALE_RANGE = 30
"""A column whose spread in a fold is off by more than this factor would need a preconditioner of its own."""


def fold_tol(tol: float) -> float:
    """The relative gap that suffices for a fold of a large problem, which only compares values of α."""
    return max(tol, min(100 * tol, 1e-4))


def suits_l2_paths(problem: Problem) -> bool:
    """Whether the penalty is L2 alone, and a pass costs more than the preconditioner and the Python around it."""
    rows, penalty = problem.rows, problem.regulariser
    is_narrow = rows.width <= LARGEST_COVARIANCE and rows.width**2 <= rows.size and not problem.is_small
    return problem.loss.smooth and penalty.is_elastic_net and penalty.l1_ratio == 0 and is_narrow


def l2_paths(whole: Problem, folds: Sequence[Problem], alphas: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each positive α, the weights of each fold in its own coordinates. It ends early at an α that it cannot solve.

    The folds are reweightings of `whole`, and may be standardised by their own moments.
    """
    shared, owns = whole.rows.coordinates, [fold.rows.coordinates for fold in folds]
    ratios = np.ones((len(folds), 1, whole.rows.width))
    ratios[:, 0, : len(shared.gain)] = [divide_or_zero(shared.gain, own.gain) for own in owns]
    if ratios.max() > SCALE_RANGE or ratios.min(where=ratios > 0, initial=1) < 1 / SCALE_RANGE:
        return
    factors = np.where(ratios > 0, np.array([fold.factors for fold in folds])[:, None] * ratios, whole.factors)
    lbfgs = BatchedLbfgs(whole.changed(alpha=float(np.median(alphas))), [fold.rows for fold in folds], factors)
    solutions: deque[tuple[float, np.ndarray]] = deque(maxlen=3)
    for alpha in alphas:
        start = _extrapolated(solutions, np.log(alpha)) if solutions else np.array([whole.zeros()] * len(folds))
        if (weights := lbfgs.solve(alpha, start)) is None:
            return
        solutions.append((np.log(alpha), weights))
        found = weights * ratios
        for own, old, new in zip(owns, weights, found, strict=True):
            if shared.intercept:
                new[:, -1] += old[:, :-1] @ (shared.gain * (own.shift - shared.shift))
        yield list(found)


def _extrapolated(points: Sequence[tuple[float, np.ndarray]], at: float) -> np.ndarray:
    """Lagrange's polynomial through the latest points, or the last point itself where they are spaced unevenly."""
    places, steps = [place for place, _ in points], -np.diff([*(place for place, _ in points), at])
    if not (steps.max() <= min(3 * steps.min(), 2.5) and steps.min() > 0):
        return points[-1][1]
    basis = [np.prod([(at - other) / (own - other) for other in places if other != own]) for own in places]
    return np.tensordot(basis, [weights for _, weights in points], 1)


class BatchedLbfgs:
    """L-BFGS in each fold. Weights have the shape (folds, outputs, width), and scalars (folds, 1, 1).

    There is no line search, since the folds would wait for each other's. A step that raises J is taken back, and the
    curvature that it has measured shortens the next one.
    """

    def __init__(self, whole: Problem, folds: Sequence[Rows], factors: np.ndarray) -> None:
        share = whole.rows.share
        self.whole, self.squares, self.model = whole, factors**2, CovarianceModel(whole, suits_single(whole))
        self.counts = namespace(share).vstack([fold.share / share.clip(1e-300) for fold in folds]).T
        """What turns each row's share of the whole into its share of each fold."""
        self.ridge_per_alpha = self.model.ridge / whole.alpha
        self.history: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)
        """For each update: the change s of the weights, the change y of J's gradient, and 1/(s·y), or 0 to skip it."""
        self.l2 = 0 * factors
        self.rows = whole.rows

    def solve(self, alpha: float, weights: np.ndarray) -> np.ndarray | None:
        whole, l2 = self.whole, alpha * self.squares
        is_single = whole.tol >= 10 * SINGLE_DECREASE and suits_single(whole.changed(alpha=alpha))
        self.rows = (in_single(whole) if is_single else whole).rows
        updates = [_update(s, y + (l2 - self.l2) * s) for s, y, _ in self.history]
        self.l2, self.history, self.model.ridge = l2, deque(updates, MEMORY), alpha * self.ridge_per_alpha
        self.model.refresh(weights.mean(axis=0))
        objective, gradient = self._evaluate(weights)
        scale, inverse_l2 = np.ones_like(objective), divide_or_zero(1, l2)
        for _ in range(MOST_UPDATES if np.isfinite(objective).all() else 0):
            step = -self._divide(gradient, scale)
            allowed = whole.allowed_gap(float(objective.min()))
            decrease, gap = abs(_dot(gradient, step)) / 2, _dot(gradient, gradient * inverse_l2) / 2
            is_moving = decrease > 1e-6 * allowed  # a shorter step would learn rounding
            if (
                (decrease <= allowed) & (gap <= np.maximum(allowed, fold_tol(whole.tol) * objective)) | ~is_moving
            ).all():
                return weights + step
            step *= is_moving
            trial, trial_gradient = self._evaluate(weights + step)
            if not np.isfinite(trial).all():
                break
            self.history.append(_update(step, trial_gradient - gradient))
            _, y, inverse = self.history[-1]
            measured = divide_or_zero(1, inverse * self.model.square_norm(y)[:, None, None])
            is_lower = trial <= objective * (1 + (SINGLE_DECREASE if is_single else ROUNDING))
            scale = np.minimum(np.where(measured > 0, measured, scale), scale * np.where(is_lower, np.inf, 0.25))
            weights, gradient = (
                np.where(is_lower, weights + step, weights),
                np.where(is_lower, trial_gradient, gradient),
            )
            objective = np.where(is_lower, trial, objective)
        return None

    def _evaluate(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """J and its gradient."""
        rows, loss, (folds, outputs, width) = self.rows, self.whole.loss, weights.shape

        def respond(scores: Array, span: slice) -> tuple[Array, Array]:
            value, slope, _ = loss.derivatives(scores.reshape(-1, outputs), repeat_rows(rows.target[span], folds))
            counts = self.counts[span].reshape(-1, 1)
            return (slope * counts).reshape(scores.shape), (value * counts).reshape(-1, folds)

        gradient, value = rows.sweep(weights.reshape(-1, width), respond)
        shrinkage = self.l2 * weights
        return value[:, None, None] + _dot(shrinkage, weights) / 2, gradient.reshape(weights.shape) + shrinkage

    def _divide(self, gradient: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, by the two-loop recursion."""
        coefficients = []
        for s, y, inverse in reversed(self.history):
            coefficients.append(inverse * _dot(s, gradient))
            gradient = gradient - coefficients[-1] * y
        result = scale * self.model.divide(gradient)
        for s, y, inverse in self.history:
            result += (coefficients.pop() - inverse * _dot(y, result)) * s
        return result


def _update(s: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return s, y, divide_or_zero(1, _dot(s, y).clip(0))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a.reshape(len(a), 1, 1, -1), b.reshape(len(b), 1, 1, -1))
