"""Ridge for every α and every target from one eigendecomposition, of the smaller of the two Gram matrices.

Divide each penalised column by its factor, and rotate the columns so that they are uncorrelated. Ridge then divides
each component's correlation with the target by the component's mean square plus α/2.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from torchlin.lazy import lazy
from torchlin.objective.arrays import to_numpy
from torchlin.problem.duality import bound_from_correlation
from torchlin.problem.kernel import BLOCK, KernelRidge, centred_kernel
from torchlin.problem.problem import Point, Problem
from torchlin.rows import Rows
from torchlin.rows.coordinates import Coordinates

LARGEST_SIDE = 3000
"""An eigendecomposition of this side takes seconds, and its cost grows with the cube."""
FACTOR_RANGE = 1e3
"""Factors that differ by more, as those of unstandardised columns may, would round the small eigenvalues away."""
NEGLIGIBLE = 1e-14
"""An eigenvalue below this share of the largest is rounding."""


def suits_eigenbasis(problem: Problem) -> bool:
    """Whether the penalty is an L2 term alone, and the decomposition is affordable and accurate."""
    penalty, gain = problem.regulariser, problem.rows.coordinates.gain
    if not (penalty.is_elastic_net and penalty.l1_ratio == 0 and problem.rows.least_side <= LARGEST_SIDE):
        return False
    factors = problem.factors[: len(gain)][gain > 0]  # a constant column adds nothing, whatever its factor
    return bool(factors.max(initial=0) <= FACTOR_RANGE * factors.min(initial=np.inf))


def is_ridge(problem: Problem) -> bool:
    """Whether an `Eigenbasis` gives the optimum."""
    return problem.loss.quadratic and not problem.needs_rescaling and suits_eigenbasis(problem)


def is_wide(rows: Rows) -> bool:
    return rows.least_side < rows.width


@dataclass(frozen=True)
class Eigenbasis:
    """The components of a problem's rows are `rows.scores(basis)`. An intercept is the last of them."""

    rows: Rows
    """The problem's own. With more columns than rows, they are the components themselves, held in memory."""
    basis: np.ndarray
    values: np.ndarray
    """The mean square of each component."""
    factors: np.ndarray
    """1 for each component, and 0 for the intercept."""

    @classmethod
    def of(cls, problem: Problem) -> "Eigenbasis":
        def find() -> Eigenbasis:
            return cls.of_kernel(problem.row_kernel, problem.rows) if is_wide(problem.rows) else cls._of_gram(problem)

        return problem.cached("eigenbasis", find)

    @classmethod
    def of_kernel(cls, kernel: np.ndarray, rows: Rows) -> "Eigenbasis":
        """From the products of all pairs of `rows`, about any origin. Rows of weight 0 get their components too."""
        share, intercept = to_numpy(rows.share), rows.coordinates.intercept
        counted, root, products = centred_kernel(kernel, rows)
        values, vectors = np.linalg.eigh(products[:, counted] * root)
        kept = values > NEGLIGIBLE * abs(values[-1])
        # Rows need a feature, so where all columns are constant there is one component of zeros.
        values, vectors = (values[kept], vectors[:, kept]) if kept.any() else (np.ones(1), 0 * vectors[:, :1])
        components = np.empty((len(share), len(values)))
        components[counted] = vectors * np.sqrt(values) / root[:, None]
        components[share == 0] = products.T[share == 0] @ vectors / np.sqrt(values)
        if intercept:  # rounding mixes the constant direction into those of small eigenvalues
            components -= share @ components
        zeros, ones = np.zeros(len(values)), np.ones(len(values))
        reduced = Rows.of(components, to_numpy(rows.target), share, origin=zeros)
        reduced.coordinates = Coordinates(zeros, ones, intercept)
        values, factors = (np.append(values, 1.0), np.append(ones, 0.0)) if intercept else (values, ones)
        return cls(reduced, np.eye(len(values)), values, factors)

    @classmethod
    def _of_gram(cls, problem: Problem) -> "Eigenbasis":
        rows, count = problem.rows, len(problem.rows.coordinates.gain)
        scale, basis, values = 1 / problem.factors[:count], np.eye(rows.width), np.ones(rows.width)
        values[:count], vectors = np.linalg.eigh(rows.gram()[:count, :count] * scale * scale[:, None])
        basis[:count, :count] = vectors.T * scale  # the columns are centred, so the intercept is on its own
        return cls(rows, basis, values.clip(0), np.sign(problem.factors))

    @lazy
    def correlations(self) -> np.ndarray:
        """mean(y·component), of shape (outputs, components)."""
        rows = self.rows
        # The pass that made a Gram matrix has left the products with the target.
        return (rows.target_products()[0] if rows._products is not None else rows.correlate(rows.target)) @ self.basis.T

    def inverses(self, alphas: np.ndarray) -> np.ndarray:
        """For each α, what ridge multiplies each correlation by. At α = 0 it gives the answer of least norm."""
        divisor = self.values + alphas[..., None] / 2 * self.factors
        floor = NEGLIGIBLE * (self.values * self.factors).max() * self.factors
        return 1 / np.where(divisor > floor, divisor, np.inf)


def in_row_span(problem: Problem) -> Problem:
    """The same problem on the components of wide rows. Under any loss, an L2 term keeps the weights in their span."""
    eigenbasis = Eigenbasis.of(problem)
    return problem.changed(rows=eigenbasis.rows, factors=eigenbasis.factors)


def ridge_weights(problem: Problem, alphas: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
    """The optima of least squares, of shape (..., outputs, width). The last axis of `alphas` is for the outputs.

    A `target` replaces the problem's own.
    """
    eigenbasis, rows = Eigenbasis.of(problem), problem.rows
    correlations = eigenbasis.correlations if target is None else eigenbasis.rows.correlate(target) @ eigenbasis.basis.T
    shrunk = correlations * eigenbasis.inverses(alphas)
    shape, shrunk = (*shrunk.shape[:-1], rows.width), shrunk.reshape(-1, len(eigenbasis.values))
    if not is_wide(rows):
        return (shrunk @ eigenbasis.basis).reshape(shape)
    # A component u with mean square λ is the score of the weights mean(u·z)/(λ·factors²).
    weights = rows.correlate(rows.array(eigenbasis.rows.scores(shrunk * eigenbasis.factors / eigenbasis.values)))
    weights *= problem.inverse_squares
    if rows.coordinates.intercept:
        weights[:, -1] = shrunk[:, -1]
    return weights.reshape(shape)


def ridge_path(problem: Problem, alphas: np.ndarray) -> Iterator[tuple[Point, float]]:
    """The optimum for each α > 0, and a lower bound on its J."""
    step = max(BLOCK // problem.outputs, 1)
    for block in (alphas[start : start + step] for start in range(0, len(alphas), step)):
        yield from _certified(problem, block, ridge_weights(problem, block[:, None]))


def wide_ridge(problem: Problem) -> tuple[Point, float]:
    """The same for the problem's own α alone, with more columns than rows."""
    weights, alphas = KernelRidge(problem.row_kernel, problem.rows).weights(problem), np.array([problem.alpha])
    return next(ridge_path(problem, alphas) if weights is None else _certified(problem, alphas, weights[None]))


def _certified(problem: Problem, alphas: np.ndarray, weights: np.ndarray) -> Iterator[tuple[Point, float]]:
    """The α share two passes over the rows."""
    rows = problem.rows
    residuals = rows.scores(weights.reshape(-1, rows.width)).reshape(len(rows.share), *weights.shape[:2])
    residuals = (residuals - rows.target[:, None]).reshape(len(rows.share), len(alphas) * problem.outputs)
    losses, means = rows.mean(residuals**2).reshape(len(alphas), -1).sum(axis=1), rows.mean(residuals)
    duals = 2 * (residuals - rows.array(means) if rows.coordinates.intercept else residuals)
    gradients = rows.correlate(duals).reshape(weights.shape)
    for k, alpha in enumerate(alphas.tolist()):
        here = problem if alpha == problem.alpha else problem.changed(alpha=alpha)
        own = slice(k * problem.outputs, (k + 1) * problem.outputs)
        bound = bound_from_correlation(here, weights[k], duals[:, own], gradients[k])
        if rows.coordinates.intercept:  # the columns are centred, so centring the slopes changed this entry alone
            gradients[k, :, -1] = 2 * means[own]
        yield Point(weights[k], float(losses[k]) + here.penalty.value(weights[k]), gradients[k], None), bound
