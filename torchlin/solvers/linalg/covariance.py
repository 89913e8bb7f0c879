"""An approximation of the Hessian that costs one Gram matrix, however many outputs there are."""

import math

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from torchlin.objective.arrays import Array, divide_or_zero
from torchlin.problem.cholesky import cholesky
from torchlin.problem.hessian import basis_for
from torchlin.problem.problem import Problem
from torchlin.rows.products import FEW_OUTPUTS, add_correlation, times

LARGEST_COVARIANCE = 2100
"""Beyond this many columns only the diagonal is used."""
ALPHA_RANGE = 1e3
"""A decomposition is made anew for an α that differs from its own by more, since its rounding grows in proportion."""
SINGLE_DECREASE = 3e-8
"""Updates that aim at over this share of J multiply in float32. With less, its rounding would mislead the search."""
SINGLE_L2, SINGLE_RANGE = 1e-6, 1e10
"""float32 needs this much L2, which keeps the weights from cancelling, and columns within this factor of size 1."""


def suits_single(problem: Problem) -> bool:
    """Whether float32 is exact enough for all but the last updates of L-BFGS, and would save time."""
    gain = problem.rows.coordinates.gain
    is_ordinary = ((gain == 0) | ((gain > 1 / SINGLE_RANGE) & (gain < SINGLE_RANGE))).all()
    is_penalised = (problem.penalty.curvature[: len(gain)] >= SINGLE_L2).all()
    return (
        bool(is_ordinary and is_penalised) and problem.loss.has_classes and problem.outputs > 1 and not problem.is_small
    )


def in_single(problem: Problem) -> Problem:
    """The same problem, whose products with several outputs are taken in float32 where that is faster."""
    return problem.changed(rows=problem.rows.replace(matrix=problem.rows.matrix.in_single_precision()))


class CovarianceModel:
    """For each output, H ≈ c·(the Gram matrix of the columns, about a centre m) + L2.

    c is the output's mean curvature, and m the mean of the rows weighted by it. A class's loss is curved only near
    that class's rows, so m is far from zero; without it, L-BFGS needs more than twice the passes.
    """

    def __init__(self, problem: Problem, single: bool = False) -> None:
        rows, l2, dtype = problem.rows, problem.penalty.curvature, np.float32 if single else np.float64
        self.problem = in_single(problem) if single else problem
        self.reference = (problem.loss.max_curvature or problem.loss_size) / (
            problem.outputs if problem.loss.coupled else 1
        )
        self.curvature = np.full((problem.outputs, 1), self.reference)
        self.centre = problem.zeros()
        self.vectors: np.ndarray | None = None
        if rows.width > LARGEST_COVARIANCE:
            self.values, self.ridge = rows.gram_diagonal(), l2
            return
        # Along a path only the size of L2 changes, so a decomposition serves the α around its own.
        basis = basis_for(problem, rows.precision)
        latest: dict[type, tuple[np.ndarray, ...]] = problem.cached("covariance", dict) if basis is None else {}
        if dtype not in latest or not (growth := _growth(latest[dtype][0], l2)):
            growth, latest[dtype] = 1.0, (l2, *_decomposed(problem, basis, self.reference, dtype))
        _, self.values, self.vectors = latest[dtype]
        self.ridge = growth * (1 - self.reference * self.values).clip(0)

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
        step = np.multiply(*self._diagonalised(gradient))
        step = step if self.vectors is None else _product(step, self.vectors)
        step[..., -1] -= (self.centre * step).sum(axis=-1)
        # Softmax ignores the mean of the weights over the classes, and the penalty is least where that mean is zero.
        return step - step.mean(axis=-2, keepdims=True) if self.problem.loss.coupled else step

    def square_norm(self, gradient: np.ndarray) -> np.ndarray:
        """gradient·H⁻¹·gradient, at half the cost of `divide`."""
        rotated, inverse = self._diagonalised(gradient)
        return np.vecdot(rotated, rotated * inverse).sum(axis=-1)

    def _diagonalised(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and H⁻¹, in the basis in which H is diagonal."""
        centred = gradient - self.centre * gradient[..., -1:]
        rotated = centred if self.vectors is None else _product(centred, self.vectors, transposed=True)
        return rotated, divide_or_zero(1, self.curvature * self.values + self.ridge)


def _growth(former: np.ndarray, l2: np.ndarray) -> float:
    """The factor that turns a `former` L2 term into this one, or 0 if there is none within `ALPHA_RANGE`."""
    growth = float(l2.sum() / former.sum()) if former.shape == l2.shape and former.any() else 0.0
    return growth * (1 / ALPHA_RANGE <= growth <= ALPHA_RANGE and np.allclose(growth * former, l2, rtol=1e-6, atol=0))


def _decomposed(
    problem: Problem, basis: np.ndarray | None, curvature: float, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """In one basis both the Gram matrix and L2 are diagonal, so every c is served by the same two products."""
    l2 = problem.penalty.curvature
    gram, ridge = (problem.rows.gram(), np.diag(l2)) if basis is None else (np.eye(len(basis)), (basis * l2) @ basis.T)
    # A constant column's weight stays zero, or is drawn there by the penalty alone.
    is_varying = gram.diagonal() > 0
    values, vectors = np.zeros(len(gram)), np.diag(divide_or_zero(1, np.sqrt(ridge.diagonal().clip(0))))
    if is_varying.any():
        varying = np.ix_(is_varying, is_varying)
        values[is_varying], vectors[varying] = _diagonalise(gram[varying], ridge[varying], curvature, dtype)
    return values.clip(0), np.ascontiguousarray(vectors if basis is None else basis.T @ vectors, dtype=dtype)


def _diagonalise(gram: np.ndarray, ridge: np.ndarray, curvature: float, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """λ and V such that Vᵀ·gram·V = diag(λ) and Vᵀ·(curvature·gram + ridge)·V = I.

    The factorisation takes the range out of the eigenvalues, so what follows it may be in a narrow `dtype`.
    """
    factor = cholesky(curvature * gram + ridge)
    reduced = lapack.dsygst(gram, factor)[0].astype(dtype, copy=False)
    values, vectors = scipy.linalg.eigh(reduced, lower=False, driver="evd", overwrite_a=True, check_finite=False)
    return values, scipy.linalg.solve_triangular(factor.astype(dtype, copy=False), vectors, check_finite=False)


def _product(few: np.ndarray, matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
    """few·matrixᵀ, or few·matrix if that is `transposed`, in the precision of `matrix`."""
    flat = np.ascontiguousarray(few.reshape(math.prod(few.shape[:-1]), few.shape[-1]), dtype=matrix.dtype)
    if len(flat) > FEW_OUTPUTS:
        out = flat @ (matrix if transposed else matrix.T)
    elif transposed:
        add_correlation(flat.T.copy(), matrix, out := np.zeros((len(flat), matrix.shape[1]), matrix.dtype))
    else:
        out = np.empty((len(flat), len(matrix)), matrix.dtype, order="F")
        times(matrix, flat, out.T)
    return np.ascontiguousarray(out, dtype=np.float64).reshape(*few.shape[:-1], out.shape[1])
