"""The preconditioner: a matrix H near the Hessian of the objective, and its form for up to about a thousand columns."""

from abc import ABC, abstractmethod
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.arrays import Array
from torchlin.problem.problem import Problem
from torchlin.rows import Rows
from torchlin.solvers.linalg.lasso import minimise_quadratic

LARGEST_MATRIX = 1100
"""A matrix of this side takes 10 MB, and forming it costs about as much as the steps of an epoch."""
MOST_JOINT_CLASSES = 30
"""The whole Hessian of softmax needs one Gram matrix per pair of classes."""
RIVALRY = 1.5
"""Two classes that move against each other meet up to twice their own curvature, which a block per class misses."""


class Preconditioner(ABC):
    """Its methods take and return arrays in the shape of the weights. Only `solve` runs at every step.

    One that serves an L1 penalty also has a `soft_threshold`.
    """

    @abstractmethod
    def solve(self, gradient: Tensor) -> Tensor:
        """H⁻¹·gradient, on the device that the preconditioner was made for."""

    @abstractmethod
    def times(self, change: np.ndarray) -> np.ndarray:
        """H·change."""


class MatrixPreconditioner(Preconditioner):
    """A stack of matrices: one per output, or one that the outputs share, or one over all weights together."""

    def __init__(self, matrices: np.ndarray, ridge: np.ndarray, device: torch.device) -> None:
        self.side = matrices.shape[-1]
        ridge, diagonal = ridge.reshape(-1, self.side), np.einsum("kii->ki", matrices)
        diagonal += ridge if len(ridge) == len(matrices) else ridge.mean(axis=0)
        diagonal *= 1 + 1e-9  # collinear columns would leave the matrix singular
        self.matrices, self.inverses = matrices, torch.from_numpy(np.linalg.inv(matrices)).to(device)

    def solve(self, gradient: Tensor) -> Tensor:
        return self._product(self.inverses, gradient)

    def times(self, change: np.ndarray) -> np.ndarray:
        return self._product(self.matrices, change)

    def soft_threshold(self, start: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """The w that minimises gradient·w + ½·(w − start)ᵀH(w − start) + Σ l1·|w|."""
        weights, gradient, l1 = (values.reshape(-1, self.side) for values in (start.copy(), gradient, l1))
        for j in range(len(weights)):
            minimise_quadratic(self.matrices[j % len(self.matrices)], gradient[j], l1[j], weights[j])
        return weights.reshape(start.shape)

    def _product(self, matrices: Array, values: Array) -> Array:
        return (values.reshape(len(matrices), -1, self.side) @ matrices).reshape(values.shape)


def hessian_blocks(problem: Problem, scores: Array, curvature: Array) -> np.ndarray:
    """mean(curvature·z·zᵀ), for one `curvature` per score, as the stack of a `MatrixPreconditioner`."""
    rows, outputs, loss = problem.rows, problem.outputs, problem.loss
    if loss.coupled and outputs * rows.width <= LARGEST_MATRIX and outputs <= MOST_JOINT_CLASSES:
        return _softmax_hessian(rows, loss.derivatives(scores, rows.target)[2], curvature)[None]
    if loss.coupled:
        curvature = RIVALRY * curvature
    blocks = curvature.T if outputs * rows.width**2 <= LARGEST_MATRIX**2 else [curvature.mean(axis=1)]
    return np.stack([2 * rows.gram() if loss.quadratic else rows.gram(block) for block in blocks])


def _softmax_hessian(rows: Rows, probability: Array, curvature: Array) -> np.ndarray:
    """A row's Hessian in its scores is diag(p) − ppᵀ. Here `curvature`, which is no smaller, takes its diagonal."""
    classes = probability.shape[1]
    blocks = np.empty((classes, rows.width, classes, rows.width))
    for a in range(classes):
        blocks[a, :, a] = rows.gram(curvature[:, a])
    for a, b in combinations(range(classes), 2):
        blocks[a, :, b] = blocks[b, :, a] = -rows.gram(probability[:, a] * probability[:, b])
    return blocks.reshape(classes * rows.width, -1)
