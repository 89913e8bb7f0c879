"""The proximal Newton step under a penalty of which only the prox is known.

The prox has one step size for all of R's weights, whose scales may differ by many orders of magnitude. That defeats
first-order methods such as ADMM. So this is the method of multipliers, with each subproblem solved by a semismooth
Newton method (Li, Sun and Toh 2018), which no scaling of the columns affects.
"""

import contextlib

import numpy as np
import torch

from torchlin.errors import InputError
from torchlin.objective.arrays import EPS, to_numpy
from torchlin.objective.penalties import ScaledPenalty
from torchlin.problem.hessian import Hessian, Operator, conjugate_gradients
from torchlin.problem.problem import Point

MOST_UPDATES = MOST_NEWTON_STEPS = 30
PROBES = 3
"""Random products that estimate the Jacobian's diagonal. More cost prox calls, and save conjugate gradients."""
ACCURACY = 1e-2
"""The step's relative error. Less costs more calls of the prox in each step; more costs more steps over the rows."""


def multiplier_step(model: Hessian, point: Point, damping: float) -> np.ndarray:
    """argmin_D g·D + ½·Dᵀ(H + damping·I)D + penalty(W + D). W + D is a result of the prox, so its zeros are exact."""
    problem, weights = model.problem, point.weights
    penalty, metric = problem.penalty, problem.factors**2

    def times(change: np.ndarray) -> np.ndarray:
        return model.times(change) + damping * change

    # The prox's step size starts at the inverse of a typical curvature, and falls whenever progress is slow.
    size = float(np.median(metric[metric > 0])) / (float(np.median(model.diagonal)) + damping or 1.0)
    multiplier, step, error = -point.gradient * (metric > 0), np.zeros_like(weights), np.inf
    for _ in range(MOST_UPDATES):
        centre = weights + size * multiplier * problem.inverse_squares
        step = _minimise_envelope(model, times, damping, point.gradient, centre, size, step)
        moved = penalty.prox(centre + step, size) * (metric > 0) + (weights + step) * (metric == 0)
        multiplier, mismatch = (centre + step - moved) * metric / size, weights + step - moved
        before, error = error, float(np.vdot(mismatch, times(mismatch)))
        if error <= ACCURACY**2 * np.vdot(step, times(step)) or abs(mismatch).max() <= 4 * EPS * abs(centre).max():
            break
        if error > before / 10:
            size /= 4
    return moved - weights


def _minimise_envelope(
    model: Hessian, times: Operator, damping: float, gradient: np.ndarray, centre: np.ndarray, size: float,
    step: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """From `step`, minimise the quadratic model plus the penalty's Moreau envelope at `centre` + step."""
    penalty, stiffness = model.problem.penalty, model.problem.factors**2 / size
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, *step.shape))
    probes = signs / np.where(stiffness > 0, stiffness, 1.0) ** 0.5

    def envelope_gradient(step: np.ndarray) -> np.ndarray:
        return stiffness * (centre + step - penalty.prox(centre + step, size))

    def newton_direction(slope: np.ndarray, jacobian: Operator) -> np.ndarray:
        # Products with random signs estimate the Jacobian's diagonal, exactly if R is a sum over the weights.
        diagonal = np.mean([jacobian(probe) / probe for probe in probes], axis=0)
        inverse = model.preconditioner(stiffness * abs(1 - diagonal).clip(0, 1) + damping)
        return -conjugate_gradients(lambda x: times(x) + stiffness * (x - jacobian(x)), inverse, slope, 0.1)[0]

    smooth = gradient + times(step)
    slope, total = smooth + envelope_gradient(step), 0.0
    for _ in range(MOST_NEWTON_STEPS):
        direction = newton_direction(slope, _prox_jacobian(penalty, centre + step, size))
        decrease, change, length = -float(np.vdot(slope, direction)), times(direction), 1.0
        if decrease <= ACCURACY / 10 * total or abs(direction).max() <= EPS * abs(centre).max():
            break
        # The function is convex, so it has fallen as long as its slope along the direction has barely turned.
        for _ in range(60):
            slope = smooth + length * change + envelope_gradient(step + length * direction)
            if np.vdot(slope, direction) <= 0.1 * decrease:
                break
            length /= 2
        step, smooth, total = step + length * direction, smooth + length * change, total + length * decrease
    return step


def _prox_jacobian(penalty: ScaledPenalty, weights: np.ndarray, size: float) -> Operator:
    """The derivative of `penalty.prox` at `weights`: by autograd, or else by a finite difference."""
    columns, factors = penalty.penalised, penalty.factors[penalty.penalised]

    def by_autograd(change: np.ndarray) -> np.ndarray:
        # In R's own coordinates the Jacobian is symmetric. NaN comes from a norm of zero, where the prox is flat.
        with torch.inference_mode(False), torch.enable_grad():
            (product,) = torch.autograd.grad((result * penalty.own_weights(change)).sum(), v, retain_graph=True)
        moved = change.copy()
        moved[:, columns] = to_numpy(product.nan_to_num(0.0)) / factors
        return moved

    def by_difference(change: np.ndarray) -> np.ndarray:
        length = 1e-8 * (abs(weights).max() or 1.0) / (abs(change).max() or 1.0)
        return (penalty.prox(weights + length * change, size) - base) / length

    with contextlib.suppress(RuntimeError, InputError), torch.inference_mode(False), torch.enable_grad():
        v = penalty.own_weights(weights).requires_grad_()
        result = penalty.own_prox(v, size)
        by_autograd(weights)
        return by_autograd
    base = penalty.prox(weights, size)
    return by_difference
