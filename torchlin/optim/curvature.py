"""What the default optimizer needs to know of its objective, and the answers for J, whose curvature is known."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchlin.data.arrays import as_tensor
from torchlin.objective.arrays import Array, namespace
from torchlin.objective.losses import Loss
from torchlin.optim.low_rank import LowRankPreconditioner
from torchlin.optim.plan import USUAL_EPOCHS, Plan
from torchlin.optim.preconditioners import LARGEST_MATRIX, MatrixPreconditioner, Preconditioner, hessian_blocks
from torchlin.optim.surrogates import BarrierSmoothed
from torchlin.optim.variables import Variables
from torchlin.problem.problem import Problem

REMEMBERED = 3
"""How many epochs' moves say how far a score may move next. Each counts half as much as the one after it."""
FINAL_SMOOTHING, SMOOTHING_SHARE = 0.01, 0.85
"""The width of a kink relative to J, after this share of the run. A narrower one is nearer J, but harder to follow."""
LEAST_CURVATURE = 1e-6
"""Relative to J. It limits the steps along directions that no row resists."""


class Objective(ABC):
    """A function of the `variables`, which may be a sum of independent terms, such as one for each output.

    Results with one entry per term have shape (terms, 1). If it is `proximal`, gradients leave out the nonsmooth part
    of the penalty, and the optimizer applies that through `proximal_point`.
    """

    terms = 1
    smoothed: BarrierSmoothed | None = None
    """What stands for a piecewise linear loss in this epoch."""

    def __init__(self, problem: Problem, variables: Variables, plan: Plan, proximal: bool) -> None:
        self.problem, self.variables, self.plan, self.proximal = problem, variables, plan, proximal
        self.scale, self.device = variables.scale.numpy(force=True), variables.device

    @abstractmethod
    def precondition(
        self, weights: np.ndarray, moves: list[np.ndarray], step: int
    ) -> tuple[Preconditioner, np.ndarray]:
        """The preconditioner of an epoch that starts here after these `moves`, and the size of each term."""

    @abstractmethod
    def along(self, start: np.ndarray, move: np.ndarray) -> Callable[[float], np.ndarray]:
        """t ↦ the value of each term at start + t·move."""

    def left_to_gain(self, moves: list[np.ndarray], step: int) -> float:
        """An estimate of how far the present weights are above the minimum. It is 0 where a gap says so instead."""
        return 0.0

    def smooth(self, size: np.ndarray, step: int) -> None:
        """The width falls from the `size` of each term over most of a run or a usual run, then more slowly."""
        if self.problem.loss.is_piecewise_linear:
            progress = (step + self.plan.epoch_steps) / min(self.plan.steps, USUAL_EPOCHS * self.plan.epoch_steps)
            share = FINAL_SMOOTHING ** min(progress / SMOOTHING_SHARE, 1) / max(progress, 1)
            self.smoothed = BarrierSmoothed(self.problem.loss, size * share)

    def proximal_point(self, H: Any, start: np.ndarray, gradient: np.ndarray, time: Array) -> np.ndarray:
        """The w that minimises gradient·w + ½·(w − start)ᵀH(w − start) + time·(the nonsmooth part of the penalty)."""
        return H.soft_threshold(start, gradient, time * self.variables.spread(self.problem.elastic_net.l1))


class BuiltInObjective(Objective):
    """J with an elastic net. Its Hessian is measured on all rows, averaged over the distance that scores may move."""

    def __init__(self, problem: Problem, variables: Variables, plan: Plan, proximal: bool) -> None:
        super().__init__(problem, variables, plan, proximal)
        self.terms = 1 if problem.loss.coupled else problem.outputs
        alphas = problem.output_alphas[: self.terms].tolist()
        self.penalties = [problem.with_alpha(alpha, problem.regulariser).penalty for alpha in alphas]
        """That of each term."""

    def precondition(
        self, weights: np.ndarray, moves: list[np.ndarray], step: int
    ) -> tuple[Preconditioner, np.ndarray]:
        problem, rows = self.problem, self.problem.rows
        scores = rows.scores(weights)
        size = np.maximum(self._values(problem.loss, weights, scores), 1e-15 * problem.baseline or 1e-100)
        self.smooth(size[:, 0], step)
        curvature = _mean_curvature(self.smoothed or problem.loss, scores, rows.target, self._radius(moves))
        ridge = self._penalty_curvature(weights) + LEAST_CURVATURE * size / self.scale**2
        if rows.width > LARGEST_MATRIX:
            return LowRankPreconditioner(rows, curvature, ridge, self.plan.step_rows, self.device), size
        return MatrixPreconditioner(hessian_blocks(problem, scores, curvature), ridge, self.device), size

    def along(self, start: np.ndarray, move: np.ndarray) -> Callable[[float], np.ndarray]:
        scores, change = self.problem.rows.scores(start), self.problem.rows.scores(move)
        return lambda t: self._values(self.smoothed or self.problem.loss, start + t * move, scores + t * change)

    def _values(self, loss: Loss, weights: np.ndarray, scores: Array) -> np.ndarray:
        rows = self.problem.rows
        with torch.no_grad():
            losses = loss.value(as_tensor(scores), as_tensor(rows.target))
        penalties = [R.value(part) for R, part in zip(self.penalties, np.split(weights, self.terms), strict=True)]
        return (rows.mean(rows.matrix.array(losses)) + penalties)[:, None]

    def _radius(self, moves: list[np.ndarray]) -> Array:
        """How far each score may be expected to move in this epoch."""
        rows = self.problem.rows
        radius = rows.matrix.array(self.scale.T * (0.5 ** len(moves) if len(moves) < REMEMBERED else 1e-6))
        for age, move in enumerate(moves):
            radius = abs(rows.scores(move * 0.5**age)).clip(radius)
        return radius

    def _penalty_curvature(self, weights: np.ndarray) -> np.ndarray:
        """L1 has no curvature, so a parabola that touches |w| stands in. Nothing else holds back a collinear move."""
        penalty, features = self.problem.elastic_net, self.variables.weight.shape[1]
        largest = abs(weights[:, :features]).max(axis=1, keepdims=True) + 0.01 * self.scale
        near_zero = 0.2 * largest if self.proximal else 0.01 * largest
        return penalty.l2 + 0.5 * penalty.l1 / (abs(weights) + near_zero)


def _mean_curvature(loss: Loss, scores: Array, target: Array, radius: Array) -> Array:
    """Each score's curvature, raised to its mean over score ± radius.

    A row where the loss is flat has no curvature, and would not resist a step that carries it far up a slope. The mean
    includes the curvature that lies ahead, also where that is a kink.
    """
    xp, here = namespace(scores), loss.derivatives(scores, target)[2]
    if loss.coupled:  # the curvature of softmax in one class is logistic in that class's log-odds
        odds = xp.log(here.clip(1e-300)) - xp.log((1 - here).clip(1e-16))
        rise, here = (xp.tanh((odds + radius) / 2) - xp.tanh((odds - radius) / 2)) / 2, here * (1 - here)
    else:
        rise = loss.derivatives(scores + radius, target)[1] - loss.derivatives(scores - radius, target)[1]
    return xp.maximum(here, rise / (2 * radius))
