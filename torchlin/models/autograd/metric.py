"""The preconditioner: a matrix H near the Hessian of J, and its form for up to about a thousand columns."""

from abc import ABC, abstractmethod
from itertools import combinations

import numpy as np

from torchlin.objective.arrays import Array
from torchlin.problem.problem import Problem
from torchlin.solvers.linalg.lasso import minimise_quadratic
from torchlin.rows import Rows

LARGEST_MATRIX = 1100
"""A matrix of this side takes 10 MB, and forming it costs about as much as the steps of an epoch."""
MOST_JOINT_CLASSES = 30
"""The whole Hessian of softmax needs one Gram matrix per pair of classes."""


class Metric(ABC):
    """Its methods take and return arrays in the shape of the weights."""

    @abstractmethod
    def times(self, change: np.ndarray) -> np.ndarray:
        """H·change."""

    @abstractmethod
    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient."""

    @abstractmethod
    def threshold(self, start: np.ndarray, pull: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """The w that minimises pull·w + ½·(w − start)ᵀH(w − start) + Σ l1·|w|: the soft threshold in this metric."""


class MatrixMetric(Metric):
    """A stack of matrices: one per output, or one that the outputs share, or one over all weights together."""

    def __init__(self, matrices: np.ndarray, ridge: np.ndarray) -> None:
        self.side = matrices.shape[-1]
        ridge, diagonal = ridge.reshape(-1, self.side), np.einsum("kii->ki", matrices)
        diagonal += ridge if len(ridge) == len(matrices) else ridge.mean(axis=0)
        diagonal *= 1 + 1e-9  # collinear columns leave the matrix singular but for this
        self.matrices, self.inverses = matrices, np.linalg.inv(matrices)

    def times(self, change: np.ndarray) -> np.ndarray:
        return self._product(self.matrices, change)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self._product(self.inverses, gradient)

    def threshold(self, start: np.ndarray, pull: np.ndarray, l1: np.ndarray) -> np.ndarray:
        weights, pull, l1 = (values.reshape(-1, self.side) for values in (start.copy(), pull, l1))
        for j in range(len(weights)):
            minimise_quadratic(self.matrices[j % len(self.matrices)], pull[j], l1[j], weights[j])
        return weights.reshape(start.shape)

    def _product(self, matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (values.reshape(len(matrices), -1, self.side) @ matrices).reshape(values.shape)


def matrix_metric(problem: Problem, scores: Array, curvature: Array, ridge: np.ndarray) -> Metric:
    """H = mean(curvature·z·zᵀ) + diag(ridge), for one `curvature` per score and one `ridge` per weight."""
    rows, outputs, loss = problem.rows, problem.outputs, problem.loss
    if loss.coupled and outputs * rows.width <= LARGEST_MATRIX and outputs <= MOST_JOINT_CLASSES:
        return MatrixMetric(_softmax(rows, loss.derivatives(scores, rows.target)[2], curvature)[None], ridge)
    if loss.coupled:
        curvature = 1.5 * curvature  # classes that move against each other meet up to twice their own curvature
    if outputs * rows.width**2 <= LARGEST_MATRIX**2:
        grams = [2 * rows.gram() if loss.quadratic else rows.gram(curvature[:, j]) for j in range(outputs)]
    else:
        grams = [2 * rows.gram() if loss.quadratic else rows.gram(curvature.mean(axis=1))]
    return MatrixMetric(np.stack(grams), ridge)


def _softmax(rows: Rows, probability: Array, curvature: Array) -> np.ndarray:
    """A row's Hessian in its scores is diag(p) − ppᵀ. Here `curvature`, which is no smaller, takes its diagonal."""
    classes = probability.shape[1]
    blocks = np.empty((classes, rows.width, classes, rows.width))
    for a in range(classes):
        blocks[a, :, a] = rows.gram(curvature[:, a])
    for a, b in combinations(range(classes), 2):
        blocks[a, :, b] = blocks[b, :, a] = -rows.gram(probability[:, a] * probability[:, b])
    return blocks.reshape(classes * rows.width, -1)
