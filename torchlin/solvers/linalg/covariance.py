"""An approximation of the Hessian that costs one Gram matrix, however many outputs there are."""

import numpy as np
import scipy.linalg

from torchlin.objective.arrays import Array, divide_or_zero
from torchlin.problem.hessian import basis_for, cholesky
from torchlin.problem.problem import Problem

LARGEST_COVARIANCE = 2100
"""Beyond this many columns only the diagonal is used."""


class CovarianceModel:
    """For each output, H ≈ c·(the Gram matrix of the columns, about a centre m) + L2.

    c is the output's mean curvature, and m the mean of the rows weighted by it. A class's loss is curved only near
    that class's rows, so m is far from zero; without it, L-BFGS needs more than twice the passes.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, rows, l2 = problem, problem.rows, problem.penalty.curvature
        self.reference = (problem.loss.max_curvature or 1.0) / (problem.outputs if problem.loss.coupled else 1)
        self.curvature = np.full((problem.outputs, 1), self.reference)
        self.centre = problem.zeros()
        self.vectors: np.ndarray | None = None
        if rows.width > LARGEST_COVARIANCE:
            self.values, self.ridge = rows.gram_diagonal(), l2
            return
        # In one basis both the Gram matrix and L2 are diagonal, so every c is served by the same two products.
        basis = basis_for(problem, rows.precision)
        gram, ridge = (rows.gram(), np.diag(l2)) if basis is None else (np.eye(len(basis)), (basis * l2) @ basis.T)
        factor = cholesky(self.reference * gram + ridge) if len(gram) else None
        inverse = gram if factor is None else scipy.linalg.solve_triangular(factor, np.eye(len(gram)))
        values, vectors = np.linalg.eigh(inverse.T @ gram @ inverse)
        self.vectors = inverse @ vectors if basis is None else basis.T @ inverse @ vectors
        self.values, self.ridge = values.clip(0), (1 - self.reference * values).clip(0)

    def refresh(self, weights: np.ndarray) -> None:
        """Measure c and m at these weights, in one pass."""
        rows, loss = self.problem.rows, self.problem.loss

        def respond(scores: Array, span: slice) -> tuple[Array, Array]:
            curvature = loss.derivatives(scores, rows.target[span])[2]
            diagonal = curvature * (1 - curvature) if loss.coupled else curvature
            return diagonal, diagonal

        first, curvature = rows.sweep(weights, respond)
        # On a straight stretch of the loss the curvature is zero; the steps then grow until they leave it.
        self.curvature = np.maximum(curvature[:, None], self.curvature / 100)
        if rows.coordinates.intercept:
            self.centre[:, :-1] = first[:, :-1] / self.curvature

    def divide(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient. The gradient may have leading axes."""
        step = gradient - self.centre * gradient[..., -1:]
        step = step if self.vectors is None else np.tensordot(step, self.vectors, 1)
        diagonal = self.curvature * self.values + self.ridge
        step = step * divide_or_zero(1, diagonal)
        step = step if self.vectors is None else np.tensordot(step, self.vectors.T, 1)
        step[..., -1] -= (self.centre * step).sum(axis=-1)
        # Softmax ignores the mean of the weights over the classes, and the penalty is least where that mean is zero.
        return step - step.mean(axis=-2, keepdims=True) if self.problem.loss.coupled else step
