"""Least squares and ridge regression, by their normal equations."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.objective.arrays import to_numpy
from torchlin.objective.compiled import scalar_kernel
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.problem.eigenbasis import ridge_weights, wide_ridge
from torchlin.problem.hessian import EVER_EXPLICIT, NEGLIGIBLE_L2, MatrixHessian
from torchlin.problem.problem import EPS, Point, Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.smooth.line_search import NO_PROGRESS

TRUSTED_CONDITION = 1e5
"""Up to this condition number one solve leaves about 11 correct digits, and is not refined."""
LARGE, LARGE_CONDITION = 2**22, 1e8
"""On more stored values a pass is dear, and a penalised fit is content with the 8 digits that this condition leaves."""
PENALISED_CONDITION = 1e11
"""With a penalty the minimiser is unique, so up to here refinement suffices, and whitening is not worth its passes."""


class ClosedForm(Solver):
    """W = (ZᵀZ/n + α/2·I)⁻¹·Zᵀy/n, from one pass over the rows and one Cholesky factorisation.

    Ill-conditioned columns are first whitened, which also gives the answer of least norm where there are many, and the
    result is refined with residuals in extended precision (Björck 1967). With more columns than rows, it solves for
    one multiplier per row instead. `auto` picks this for `mse` without an L1 term, unless both sides are large.
    """

    name = "closed_form"
    max_iter = 5

    @classmethod
    def unsupported(cls, loss: Loss, penalty: Penalty) -> str | None:
        return super().unsupported(loss, penalty) if loss.quadratic else "a loss other than mse"

    @lazy
    def point(self) -> Point:
        """The first step seldom depends on the start, so that is evaluated only if it is asked for."""
        return self.problem.evaluate(self._starting_weights)

    def _begin_at(self, weights: np.ndarray) -> None:
        self._starting_weights = weights

    def _step(self) -> None:
        problem, before = self.problem, self.objective if self.iterations else np.inf
        if not _solves_by_rows(problem):
            self.point = problem.evaluate(self._by_columns())
        elif problem.penalty.is_zero:
            self.point = problem.evaluate(self._least_norm_by_rows())
        else:
            self.point, self.bound = wide_ridge(problem)
        if self.iterations and self.objective >= before:
            self.stopped = NO_PROGRESS

    def certify(self) -> None:
        if not (self.bound and self.proved):  # a step by rows brings its own bound
            super().certify()
        problem = self.problem
        if problem.penalty.is_zero and not self.proved and problem.is_small and not _solves_by_rows(problem):
            # On nearly collinear columns the weights are huge, and magnify the rounding of a float64 correlation.
            # J − J* is the part of the residual that the columns explain. Doubling it covers the basis's own error.
            explained = problem.rows.residual_correlation(self.weights) @ problem.whitening(EPS).basis.T
            self.bound = max(self.bound, self.objective - 2 * float(np.vdot(explained, explained)))

    @lazy
    def _factorised(self) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
        """A function that divides by J's Hessian, and the Hessian's condition number."""
        problem = self.problem
        gram = problem.rows.gram() if problem.gram_loss is None else problem.gram_loss.gram
        scaled, scale, norm = _with_unit_diagonal(np.ascontiguousarray(gram), problem.penalty.curvature)
        factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
        condition = np.inf if failed else 1 / max(lapack.dpocon(factor, norm)[0], 1e-300)
        if condition <= TRUSTED_CONDITION or (
            condition <= PENALISED_CONDITION and problem.penalty.greatest_curvature > NEGLIGIBLE_L2
        ):
            return lambda gradient: lapack.dpotrs(factor, (gradient * scale).T)[0].T * scale, condition
        whitening = problem.whitening(problem.rows.precision)
        return MatrixHessian(problem, 2 * np.eye(len(whitening.basis)), whitening.basis).solve, whitening.condition

    def _by_columns(self) -> np.ndarray:
        (solve, condition), l2 = self._factorised, self.problem.penalty.curvature
        if self.iterations or self.problem.gram_loss is None:
            weights = self.weights - solve(self.point.gradient + l2 * self.weights)
        else:
            weights = solve(2 * self.problem.gram_loss.cross)
        is_large = self.problem.rows.size > LARGE and not self.problem.penalty.is_zero
        for _ in range(3 if condition > (LARGE_CONDITION if is_large else TRUSTED_CONDITION) else 0):
            weights = weights - solve(2 * self.problem.rows.residual_correlation(weights) + l2 * weights)
        return weights

    def _least_norm_by_rows(self) -> np.ndarray:
        """The first step starts from zero. Later ones fit its residuals."""
        problem, rows = self.problem, self.problem.rows
        if not self.iterations:
            return ridge_weights(problem, np.zeros(1))
        return self.weights + ridge_weights(problem, np.zeros(1), to_numpy(rows.target - rows.scores(self.weights)))


@scalar_kernel
def _with_unit_diagonal(gram: np.ndarray, l2: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """S·H·S for the Hessian H = 2·gram + diag(l2), the diagonal of S, and the 1-norm of S·H·S."""
    scale, scaled, norm = np.empty(len(gram)), np.empty_like(gram), 0.0
    for j in range(len(gram)):
        diagonal = 2 * gram[j, j] + l2[j]
        scale[j] = 1 / np.sqrt(diagonal) if diagonal > 0 else 1.0
    for j in range(len(gram)):
        for k in range(len(gram)):
            scaled[j, k] = 2 * gram[j, k] * scale[j] * scale[k]
        scaled[j, j] = 1.0
        norm = max(norm, np.abs(scaled[j]).sum())
    return scaled, scale, norm


def is_wide(columns: int, rows: int) -> bool:
    """Whether one equation per row costs less than one per column. For few columns the latter are always cheap."""
    return columns > max(rows, 300)


def _solves_by_rows(problem: Problem) -> bool:
    if problem.rows.least_side > 4 * EVER_EXPLICIT:
        raise InputError(
            f"closed_form would factorise a matrix of {problem.rows.least_side:,} rows, past its "
            f'limit of {4 * EVER_EXPLICIT:,}. Use solver="auto", which needs no such matrix.'
        )
    return is_wide(problem.rows.width, problem.rows.least_side)
