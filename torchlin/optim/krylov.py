"""An objective whose curvature is unknown, such as a subclass's own step. Only its value and gradient are at hand."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import DivergenceError
from torchlin.objective.losses import Loss
from torchlin.optim.curvature import LEAST_CURVATURE, REMEMBERED, Objective
from torchlin.optim.low_rank import LowRankPreconditioner
from torchlin.optim.plan import Plan
from torchlin.optim.preconditioners import LARGEST_MATRIX, MatrixPreconditioner, Preconditioner
from torchlin.optim.variables import Variables
from torchlin.problem.hessian import MatrixHessian
from torchlin.problem.problem import Point, Problem
from torchlin.solvers.linalg.multipliers import multiplier_step

DIRECTIONS = 16
"""The most directions in which an epoch measures the curvature. Each costs two gradients on all rows."""
PROBES = 4
"""Vectors of random signs that estimate a diagonal. Each costs two gradients on one batch."""
RIDGE = 1e-3
"""Added to the covariance of the standardised columns, so that collinear ones do not count as infinitely flat."""
LEAST_RADIUS = 1e-3
"""Of a finite difference, in typical scores. A shorter one would drown in the rounding of float32 weights."""
LONGEST_MOVE = 10
"""In radii. Where the objective is straight, an epoch may go this far."""
TRIAL_STEPS, TRIAL_LENGTHS = 5, (0.0, 1.0, 0.3, 0.1, 0.01, 0.001, 3.0, 10.0, 100.0)
"""The most Newton steps that test whether a run has ended short, and the multiples of each that are tried."""

Operator = Callable[[np.ndarray], np.ndarray]


class Function(Protocol):
    """Its `direct` part is what depends on the weights other than through the scores, as a penalty does."""

    variables: Variables

    def value(self, weights: np.ndarray, loss: Loss | None) -> float: ...

    def value_and_gradient(self, weights: np.ndarray, loss: Loss | None) -> tuple[float, np.ndarray]: ...

    def direct_gradient(self, weights: np.ndarray, along: np.ndarray | None = None) -> np.ndarray:
        """The gradient of the direct part, or that gradient's derivative `along` a direction."""


class MeasuredObjective(Objective):
    """Measures the Hessian in a Krylov subspace before each epoch (Vinyals and Povey 2012).

    The Lanczos process starts from the gradient, in coordinates that whiten the columns. It finds the stiffest
    directions first, and those of the Newton step. The last move joins them, as in conjugate gradients. Directions
    outside the subspace are taken to be as stiff as the stiffest inside it.
    """

    def __init__(self, problem: Problem, function: Function, plan: Plan, proximal: bool) -> None:
        super().__init__(problem, function.variables, plan, proximal)
        self.function, self.covariance = function, _Metric(problem, function.variables, 0.0)
        self.predicted_decrease, self.size = np.inf, 1.0

    def is_stationary(self, tol: float) -> bool:
        """Whether the latest epoch had no more than this share of the objective to gain."""
        return self.smoothed is None and self.predicted_decrease <= tol * self.size

    def left_to_gain(self, moves: list[np.ndarray], step: int) -> float:
        """What a few steps of Newton's method with a line search do gain. Near a kink, its prediction would mislead."""
        values = [self.function.value(weights := self.variables.read(), None)]
        for _ in range(TRIAL_STEPS):
            self.precondition(weights, moves, step)
            trials = [self.function.value(weights + t * self.newton_step, None) for t in TRIAL_LENGTHS]
            move = TRIAL_LENGTHS[np.nanargmin(trials)] * self.newton_step
            weights, moves = weights + move, [move] * REMEMBERED
            values.append(np.nanmin(trials))
            if self.predicted_decrease <= 1e-4 * self.size and values[-2] - values[-1] <= self.predicted_decrease * 1.1:
                break
        return values[0] - values[-1]

    def precondition(
        self, weights: np.ndarray, moves: list[np.ndarray], step: int
    ) -> tuple[Preconditioner, np.ndarray]:
        if self.problem.loss.is_piecewise_linear:
            j = self.problem.evaluate(
                weights.ravel()[: self.covariance.size].reshape(self.variables.layer_shape)
            ).objective
            self.smooth(np.array([max(j, 1e-15 * self.problem.baseline or 1e-100) / self.problem.outputs]), step)
        value, gradient = self.function.value_and_gradient(weights, self.smoothed)
        if not np.isfinite(value + gradient.sum()):
            raise DivergenceError(f"The training step's value is {value:.3g}, or its gradient is not finite.")
        scale, self.size = float(self.scale.max()), abs(self.function.value(weights, None) if self.smoothed else value)
        lengths = [0.5**age * np.sqrt(np.vdot(move, self.covariance.times(move))) for age, move in enumerate(moves)]
        radius = max([scale * (0.5 ** len(moves) if len(moves) < REMEMBERED else LEAST_RADIUS), *lengths])
        first = (
            gradient.ravel() if gradient.any() else np.ones(gradient.size)
        )  # any direction serves a stationary point

        hessian_times, diagonal = self._hessian(weights, radius, moves)
        metric = self.covariance
        if diagonal.any():  # a stiff term on many weights would take more directions than there are
            direction = metric.divide(first)
            of_loss = abs(direction @ (hessian_times(direction) - diagonal * direction)) / (direction @ first)
            metric = _Metric(self.problem, self.variables, diagonal / max(of_loss, 1e-9 * diagonal.max()))
        basis, curvatures = _lanczos(hessian_times, metric, first, moves[:1])
        least = abs(basis @ gradient.ravel()) / (LONGEST_MOVE * radius) + LEAST_CURVATURE * self.size / scale**2
        H: Preconditioner = _Subspace(metric, basis, np.maximum(abs(curvatures), least + 1e-300))
        if self.proximal:
            matrix = np.array([H.times(row) for row in np.eye(weights.size)])
            H = MatrixPreconditioner(matrix[None], np.zeros(weights.size), self.device)
        self.newton_step, self.predicted_decrease = self._newton_step(H, weights, gradient)
        return H, np.full((1, 1), max(self.size, 2 * self.predicted_decrease))

    def along(self, start: np.ndarray, move: np.ndarray) -> Callable[[float], np.ndarray]:
        return lambda t: np.full((1, 1), self.function.value(start + t * move, self.smoothed))

    def proximal_point(self, H: Any, start: np.ndarray, gradient: np.ndarray, time: Any) -> np.ndarray:
        if self.problem.penalty.has_l1:
            return super().proximal_point(H, start, gradient, time)
        model = MatrixHessian(self.problem, H.matrices[0] / time)
        return start + multiplier_step(model, Point(start, self.size, gradient / time, None), 0.0)

    def _hessian(self, weights: np.ndarray, radius: float, moves: list[np.ndarray]) -> tuple[Operator, np.ndarray]:
        """The product with the Hessian, averaged over `radius` so that a kink counts, and its direct part's diagonal.

        The loss is a mean over many rows, so a central difference of its gradient is nearly linear in the direction.
        That of a term such as relu(w)² is not. So the direct part is differentiated exactly, and what its kinks add is
        measured weight by weight, by Hutchinson's estimator.
        """
        function, shape = self.function, weights.shape
        # A smoothed kink needs no averaging, and a difference that is wider than it would not be linear.
        of_loss = radius if self.smoothed is None else min(radius, self.smoothed.parameters.min() / 10)

        def difference(gradient_at: Operator, direction: np.ndarray, reach: float) -> np.ndarray:
            for length in reach * 0.1 ** np.arange(8):  # a far point may overflow, or leave the objective's domain
                ahead, behind = (gradient_at(weights + t * direction.reshape(shape)) for t in (length, -length))
                if np.isfinite(product := (ahead - behind).ravel() / (2 * length)).all():
                    return product
            raise DivergenceError("The training step's gradient is not finite next to the present weights.")

        def exact(direction: np.ndarray) -> np.ndarray:
            return function.direct_gradient(weights, direction.reshape(shape)).ravel()

        def whole_gradient(point: np.ndarray) -> np.ndarray:
            gradient = function.value_and_gradient(point, self.smoothed)[1]
            return gradient if is_quadratic else gradient - function.direct_gradient(point)

        def times(direction: np.ndarray) -> np.ndarray:
            length = np.sqrt(direction @ self.covariance.times(direction))
            product = length * difference(whole_gradient, direction / length, of_loss)
            return product if is_quadratic else product + exact(direction) + kinks * direction

        # A weight counts as near a kink only if its own latest moves would reach it.
        moved = np.max([0.5**age * abs(move.ravel()) for age, move in enumerate(moves)], axis=0) if moves else radius
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, weights.size))
        probes *= moved + LEAST_RADIUS / 100 * self.scale.max()
        local = [exact(probe) for probe in probes] / probes
        averaged = [difference(function.direct_gradient, probe, 1.0) for probe in probes] / probes
        is_quadratic = np.allclose(averaged, local, rtol=1e-3, atol=1e-6 * abs(local).max())
        kinks = 0.0 if is_quadratic else (averaged - local).mean(axis=0).clip(0)
        # A term that couples the weights gives each probe another answer, and is left to the subspace.
        return times, (local.mean(axis=0) - 2 * local.std(axis=0)).clip(0) + kinks

    def _newton_step(self, H: Preconditioner, weights: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """The step to the minimum of the quadratic model, and the decrease that the model predicts."""
        if not self.proximal:
            step = -H.solve(self.variables.tensor(gradient)).numpy(force=True)
            return step, -float(np.vdot(gradient, step)) / 2
        moved, penalty = self.proximal_point(H, weights, gradient, 1.0), self.problem.penalty
        l1 = self.variables.spread(self.problem.elastic_net.l1) if penalty.has_l1 else None
        before, after = (penalty.value(w) if l1 is None else np.vdot(l1, abs(w)) for w in (weights, moved))
        return (step := moved - weights), float(before - after - np.vdot(gradient + H.times(step) / 2, step))


class _Metric:
    """The covariance of the columns for each output, plus a diagonal. It takes flat arrays."""

    def __init__(self, problem: Problem, variables: Variables, diagonal: np.ndarray | float) -> None:
        rows, device, self.variables = problem.rows, variables.device, variables
        self.size, diagonal = problem.outputs * rows.width, diagonal + np.zeros(variables.spread(problem.factors).size)
        ridge, self.others = RIDGE + diagonal[: self.size].reshape(variables.layer_shape), 1 + diagonal[self.size :]
        self.layer: Preconditioner
        if rows.width > LARGEST_MATRIX:
            ones = rows.matrix.array(np.ones((len(rows.target), len(ridge))))
            self.layer = LowRankPreconditioner(rows, ones, ridge, len(rows), device)
        else:
            blocks = len(ridge) if len(ridge) * rows.width**2 <= LARGEST_MATRIX**2 else 1
            self.layer = MatrixPreconditioner(np.tile(rows.gram(), (blocks, 1, 1)), ridge, device)
        self.divisor = variables.tensor(self.others)

    def times(self, values: np.ndarray) -> np.ndarray:
        layer, others = np.split(values.ravel(), [self.size])
        return np.append(self.layer.times(layer.reshape(self.variables.layer_shape)), self.others * others)

    def solve(self, values: Tensor) -> Tensor:
        layer = self.layer.solve(values[: self.size].reshape(self.variables.layer_shape))
        return torch.cat([layer.flatten(), values[self.size :] / self.divisor])

    def divide(self, values: np.ndarray) -> np.ndarray:
        return self.solve(self.variables.tensor(values)).numpy(force=True)


def _lanczos(
    hessian_times: Operator, metric: _Metric, first: np.ndarray, moves: list[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Directions that are orthonormal in the metric and conjugate under the Hessian, and the curvature along each."""
    basis, products = np.empty((0, len(first))), []

    def extend(direction: np.ndarray) -> bool:
        nonlocal basis
        before = direction @ metric.times(direction)
        for _ in range(2):  # one pass of Gram-Schmidt leaves too much of a stiff direction
            direction = direction - basis @ metric.times(direction) @ basis
        if is_new := bool((square := direction @ metric.times(direction)) > 1e-14 * before):
            basis = np.vstack([basis, direction / np.sqrt(square)])
            products.append(hessian_times(basis[-1]))
        return is_new

    most = len(first) if len(first) <= 3 * DIRECTIONS else DIRECTIONS  # the whole space, where that costs little more
    while len(basis) < most and extend(metric.divide(products[-1] if products else first)):
        pass
    for move in moves:
        extend(move.ravel())
    projected = basis @ np.transpose(products)
    curvatures, vectors = np.linalg.eigh((projected + projected.T) / 2)
    return vectors.T @ basis, curvatures


class _Subspace(Preconditioner):
    """H has these `curvatures` along the rows of `basis`, and is the largest of them times the metric elsewhere."""

    def __init__(self, metric: _Metric, basis: np.ndarray, curvatures: np.ndarray) -> None:
        self.metric, self.curvatures, self.stiffest = metric, curvatures, float(curvatures.max())
        self.images = np.array([metric.times(direction) for direction in basis])
        self.basis, self.excess = map(metric.variables.tensor, (basis, 1 / curvatures - 1 / self.stiffest))

    def solve(self, gradient: Tensor) -> Tensor:
        inside = self.basis @ gradient.flatten() * self.excess @ self.basis
        return (self.metric.solve(gradient.flatten()) / self.stiffest + inside).view_as(gradient)

    def times(self, change: np.ndarray) -> np.ndarray:
        inside = self.images @ change.ravel() * (self.curvatures - self.stiffest) @ self.images
        return (self.stiffest * self.metric.times(change) + inside).reshape(change.shape)
