"""The quadratic model behind a Newton step: as a matrix if that is small, otherwise as products with the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from torchlin.lazy import lazy
from torchlin.objective.arrays import EPS, Array, divide_or_zero, to_numpy
from torchlin.problem.arrowhead import Arrowhead, frequent_columns
from torchlin.problem.cholesky import cholesky, cholesky_solve
from torchlin.problem.problem import Problem
from torchlin.rows import Rows

ALWAYS_EXPLICIT = 1000
"""Up to this many weights a Hessian is formed. Beyond, some dozens of products usually cost less."""
EVER_EXPLICIT = 4000
"""Up to this many weights it is formed when products turn out slow. It then takes 128 MB."""
MOST_CLASSES = 12
"""Softmax needs a Gram matrix per pair of classes, so with more classes products cost less."""
FEW_ROWS = 2000
"""Up to this many rows, a matrix with one equation per row costs less than the products that it saves."""
NEGLIGIBLE_L2 = 1e-10
"""An L2 term below this does not make nearly collinear columns safe to factorise, so they are whitened first."""
STRONG_L2 = 0.01
"""Where the L2 term is over this share of the loss's curvature, the diagonal is a good enough preconditioner."""
MOST_PRODUCTS = 500
Operator = Callable[[np.ndarray], np.ndarray]


class Hessian(ABC):
    """The curvature of the mean loss at some weights, without the penalty."""

    problem: Problem
    diagonal: np.ndarray
    products = 0
    """How many passes over the rows the latest `solve` took."""

    @abstractmethod
    def solve(self, gradient: np.ndarray, damping: float = 0.0, accuracy: float = 0.0) -> np.ndarray:
        """(H + L2 + damping·I)⁻¹·gradient. An iterative method may leave a relative residual of `accuracy`."""

    @abstractmethod
    def times(self, change: np.ndarray) -> np.ndarray:
        """H·change."""

    @abstractmethod
    def preconditioner(self, ridge: np.ndarray) -> Operator:
        """Roughly (H + diag(ridge))⁻¹, for a `ridge` in the shape of the weights."""


def is_explicit(problem: Problem, insist: bool = False, width: int | None = None) -> bool:
    """Whether the Hessian is formed as a matrix: that of all columns, or of a working set of this `width`."""
    width = problem.rows.width if width is None else width
    size = problem.outputs * width
    # Under L1, more weights than rows make the Hessian singular, which only coordinate descent on it can handle.
    if insist or problem.penalty.is_zero or (problem.penalty.is_sparse and len(problem.rows) < width):
        return size <= EVER_EXPLICIT
    return size <= ALWAYS_EXPLICIT and problem.outputs <= MOST_CLASSES


def hessian(problem: Problem, rows: Rows, curvature: Array, precision: float, insist: bool = False) -> Hessian:
    """The Hessian over `rows`, the problem's own or a sample of them, whose losses have this `curvature`."""
    if not is_explicit(problem, insist):
        return ProductHessian(problem, rows, curvature)
    basis = basis_for(problem, precision)
    if not problem.loss.coupled:
        blocks = [rows.gram(curvature[:, j], basis) for j in range(problem.outputs)]
        return MatrixHessian(problem, blocks[0] if len(blocks) == 1 else scipy.linalg.block_diag(*blocks), basis)
    # A row's Hessian in its scores, diag(p) − ppᵀ, is Σ pₐ·p_b·(eₐ − e_b)(eₐ − e_b)ᵀ over the pairs of classes.
    width = rows.width if basis is None else len(basis)
    matrix = np.zeros((problem.outputs, width, problem.outputs, width))
    for a in range(problem.outputs):
        for b in range(a):
            block = rows.gram(curvature[:, a] * curvature[:, b], basis)
            matrix[a, :, b] = matrix[b, :, a] = -block
            matrix[a, :, a] += block
            matrix[b, :, b] += block
    return MatrixHessian(problem, matrix.reshape(problem.outputs * width, -1), basis)


def free_hessian(problem: Problem, free: np.ndarray, curvature: Array) -> Hessian:
    """That of the loss alone, in the columns that have a `free` weight."""
    columns = np.flatnonzero(free.any(axis=0))
    part = problem.unpenalised() if len(columns) == free.shape[1] else problem.unpenalised().columns(columns)
    return hessian(part, part.rows, curvature, EPS)


def basis_for(problem: Problem, precision: float) -> np.ndarray | None:
    """The whitening basis, if the columns are so nearly collinear that the penalty does not make up for it."""
    if not problem.penalty.is_smooth or problem.penalty.greatest_curvature > NEGLIGIBLE_L2:
        return None
    whitening = problem.whitening(precision)
    return whitening.basis if whitening.needed else None


class MatrixHessian(Hessian):
    """A matrix over the weights, or over their coordinates in a `basis`. In least squares the outputs share it."""

    def __init__(self, problem: Problem, matrix: np.ndarray, basis: np.ndarray | None = None) -> None:
        self.problem, self.matrix, self.basis = problem, matrix, basis
        self.diagonal = matrix.diagonal()
        self._factor: tuple[float, np.ndarray] | None = None

    def solve(self, gradient: np.ndarray, damping: float = 0.0, accuracy: float = 0.0) -> np.ndarray:
        if not self.matrix.size:
            return np.zeros_like(gradient)
        if self._factor is None or self._factor[0] != damping:
            self._factor = damping, cholesky(self.penalised(damping))
        inner = gradient if self.basis is None else gradient @ self.basis.T
        factor, sides = self._factor[1], inner.reshape(-1, len(self.matrix))
        solved = cholesky_solve(factor, sides[0]) if len(sides) == 1 else lapack.dpotrs(factor, sides.T)[0].T
        solution = solved.reshape(inner.shape)
        return solution if self.basis is None else solution @ self.basis

    def times(self, change: np.ndarray) -> np.ndarray:
        return (change.reshape(-1, len(self.matrix)) @ self.matrix).reshape(change.shape)

    def preconditioner(self, ridge: np.ndarray) -> Operator:
        factors = [cholesky(self.matrix + np.diag(part)) for part in ridge.reshape(-1, len(self.matrix))]
        return lambda residual: _solve_each(factors, residual.reshape(len(factors), -1)).reshape(residual.shape)

    def penalised(self, damping: float) -> np.ndarray:
        l2, matrix = self.problem.penalty.curvature, self.matrix.copy()
        if self.basis is None:
            damping += l2 if len(l2) == len(matrix) else np.tile(l2, len(matrix) // len(l2))
        elif l2.any():
            matrix += np.kron(np.eye(len(matrix) // len(self.basis)), (self.basis * l2) @ self.basis.T)
        matrix.ravel()[:: len(matrix) + 1] += damping
        return matrix


def _solve_each(factors: list[np.ndarray], sides: np.ndarray) -> np.ndarray:
    return np.array([cholesky_solve(factor, side) for factor, side in zip(factors, sides, strict=True)])


def conjugate_gradients(
    times: Operator, precondition: Operator, gradient: np.ndarray, accuracy: float
) -> tuple[np.ndarray, int]:
    """The x with times(x) = gradient, to a relative residual of `accuracy`, and the number of products that it took."""
    solution, residual = np.zeros_like(gradient), gradient.copy()
    search = precondition(residual)
    size = first = float(np.vdot(residual, search))
    products = 0
    while size > accuracy**2 * first and products < MOST_PRODUCTS:
        product = times(search)
        products += 1
        curvature = float(np.vdot(search, product))
        if curvature <= 1e-14 * size:
            return solution if products > 1 else search, products
        solution += size / curvature * search
        residual -= size / curvature * product
        scaled, previous = precondition(residual), size
        size = float(np.vdot(residual, scaled))
        search = scaled + size / previous * search
    return solution, products


class ProductHessian(Hessian):
    """Preconditioned conjugate gradients (Hestenes and Stiefel 1952). Each iteration is one pass over the rows."""

    def __init__(self, problem: Problem, rows: Rows, curvature: Array) -> None:
        self.problem, self.rows, self.curvature = problem, rows, curvature
        self.row_diagonal = curvature * (1 - curvature) if problem.loss.coupled else curvature

    @lazy
    def diagonal(self) -> np.ndarray:
        return np.stack([self.rows.gram_diagonal(self.row_diagonal[:, j]) for j in range(self.problem.outputs)])

    @lazy
    def _arrowhead(self) -> Arrowhead | None:
        problem, rows, l2 = self.problem, self.rows, self.problem.penalty.curvature[:-1]
        if problem.outputs > 1 or not problem.penalty.is_smooth or (frequent := frequent_columns(rows)) is None:
            return None
        is_weak = NEGLIGIBLE_L2 < l2.min() < STRONG_L2 * rows.mean(self.curvature)[0]
        return Arrowhead(rows, self.curvature[:, 0], frequent) if is_weak else None

    def solve(
        self, gradient: np.ndarray, damping: float = 0.0, accuracy: float = 0.0, free: np.ndarray | None = None
    ) -> np.ndarray:
        ridge = self.problem.penalty.curvature + damping
        if _has_few_rows(self.problem):
            inverse = self._by_rows(ridge, free)
        elif self._arrowhead is not None:
            inverse = self._arrowhead.inverse(ridge)
        else:
            inverse = self.preconditioner(ridge, free)
        solution, self.products = conjugate_gradients(lambda x: self.times(x) + ridge * x, inverse, gradient, accuracy)
        return solution

    def times(self, change: np.ndarray) -> np.ndarray:
        return self.rows.hessian_times(self.problem.loss, self.curvature, change)

    def preconditioner(self, ridge: np.ndarray, free: np.ndarray | None = None) -> Operator:
        scaling = divide_or_zero(1.0 if free is None else free, self.diagonal + ridge)
        return lambda residual: scaling * residual

    def _by_rows(self, ridge: np.ndarray, free: np.ndarray | None) -> Operator:
        """Woodbury's identity: (D + ZᵀCZ)⁻¹ = D⁻¹ − D⁻¹Zᵀ(C⁻¹ + Z·D⁻¹·Zᵀ)⁻¹Z·D⁻¹, with one equation per row.

        D is the L2 term. The intercept has none, and keeps its diagonal; that costs two more iterations.
        """
        rows, factors, inverse = self.rows, self.problem.factors, self.problem.inverse_squares
        metrics = [inverse] * len(self.diagonal) if free is None else list(inverse * free)
        kernels = [self.problem.row_kernel if free is None else rows.row_products(metric) for metric in metrics]
        share = to_numpy(rows.share)[:, None]
        roots = np.sqrt(share * to_numpy(self.row_diagonal))
        # The floor keeps the subtraction from losing every digit.
        strength = max(float(np.median((ridge * inverse)[factors > 0])), 1e-11 * float((self.diagonal @ inverse).max()))
        factored = [
            cholesky(r * K * r[:, None] + strength * np.eye(len(r))) for r, K in zip(roots.T, kernels, strict=True)
        ]
        scaling, diagonal = np.array(metrics), self.preconditioner(ridge, free)

        def precondition(residual: np.ndarray) -> np.ndarray:
            scores = roots * to_numpy(rows.scores(scaling * residual))
            solved = roots * _solve_each(factored, scores.T).T
            explained = rows.correlate(rows.array(solved / np.where(share > 0, share, 1.0)))
            return np.where(factors > 0, scaling * (residual - explained) / strength, diagonal(residual))

        return precondition


def _has_few_rows(problem: Problem) -> bool:
    count = problem.rows.least_side
    affordable = count < problem.rows.width and count**3 * problem.outputs <= FEW_ROWS**3
    return affordable and problem.penalty.separable and bool(problem.penalty.curvature.any())
