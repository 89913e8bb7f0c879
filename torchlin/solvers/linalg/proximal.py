"""The step that minimises a quadratic model of the loss plus the penalty."""

import numpy as np

from torchlin.objective.penalties import ScaledStructured
from torchlin.problem.hessian import EVER_EXPLICIT, Hessian, MatrixHessian, ProductHessian
from torchlin.problem.problem import Point
from torchlin.solvers.linalg.blocks import BlockLasso
from torchlin.solvers.linalg.lasso import minimise_quadratic
from torchlin.solvers.linalg.multipliers import multiplier_step

ORTHANT_ACCURACY = 0.03
"""The signs may be wrong, so a more exact solve within their orthant seldom repays its passes over the rows."""
BLOCK_SLACK = 0.1
"""Times the `accuracy`, this is the share of the imbalance that a last sweep may correct. More would cost steps."""


def newton_step(model: Hessian, point: Point, damping: float, accuracy: float, rounds: int = 0) -> np.ndarray:
    """argmin_D g·D + ½·Dᵀ(H + damping·I)D + penalty(W + D), to a relative `accuracy` if the method is iterative."""
    penalty = model.problem.penalty
    if penalty.is_smooth:
        return -model.solve(penalty.smooth_gradient(point.weights, point.gradient), damping, accuracy)
    if (
        isinstance(penalty, ScaledStructured)
        and isinstance(model, MatrixHessian)
        and point.weights.size <= EVER_EXPLICIT
    ):
        return _block_step(model, penalty, point, damping, accuracy)
    if not penalty.has_l1:
        return multiplier_step(model, point, damping)
    if isinstance(model, ProductHessian):
        return _orthant_step(model, point, damping, max(accuracy, ORTHANT_ACCURACY), rounds)
    assert isinstance(model, MatrixHessian)
    weights, moved = point.weights, point.weights.ravel().copy()
    gradient = penalty.smooth_gradient(weights, point.gradient).ravel()
    minimise_quadratic(model.penalised(damping), gradient, np.tile(model.problem.elastic_net.l1, len(weights)), moved)
    return moved.reshape(weights.shape) - weights


def _block_step(
    model: MatrixHessian, penalty: ScaledStructured, point: Point, damping: float, accuracy: float
) -> np.ndarray:
    weights, matrix = point.weights, model.penalised(damping)
    if len(matrix) < weights.size:  # in least squares the outputs share it
        matrix = np.kron(np.eye(len(weights)), matrix)
    # Where the model of the loss is only approximate, so may its minimum be.
    is_rough = not (model.problem.loss.quadratic or model.problem.is_small)
    slack = accuracy * BLOCK_SLACK * min(penalty.imbalance(weights, point.gradient), 1.0) if is_rough else 0.0
    lasso = BlockLasso(matrix, weights.ravel(), penalty.blocks(np.ones(weights.shape, bool)), slack)
    lasso.minimise(penalty.smooth_gradient(weights, point.gradient).ravel(), np.tile(penalty.l1, len(weights)))
    return lasso.x.reshape(weights.shape) - weights


def _orthant_step(model: ProductHessian, point: Point, damping: float, accuracy: float, rounds: int) -> np.ndarray:
    """Newton's step within one orthant, where the L1 term is linear. The line search stops weights at zero.

    Up to `rounds` times, the weights that would change sign are fixed at zero, and the others are solved for again.
    """
    penalty, weights = model.problem.elastic_net, point.weights
    slope = penalty.subgradient(weights, point.gradient)
    free = (weights != 0) | (slope != 0)
    step = -model.solve(slope, damping, accuracy, free)
    side = np.where(weights == 0, -np.sign(slope), np.sign(weights)) * (penalty.l1 > 0)
    for _ in range(rounds):
        crossing = free & ((weights + step) * side < 0)
        if not crossing.any():
            break
        free &= ~crossing
        to_zero = np.where(free, 0.0, -weights)
        revised = to_zero - model.solve(slope + model.times(to_zero), damping, accuracy, free)
        if np.vdot(slope, revised) >= 0:
            break
        step = revised
    return np.where((weights == 0) & (penalty.l1 > 0) & (step * slope > 0), 0.0, step)
