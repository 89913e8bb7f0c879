"""Ridge for every α and every target from one eigendecomposition, of the smaller of the two Gram matrices.

Divide each penalised column by its factor, and rotate the columns so that they are uncorrelated. Ridge then divides
each component's correlation with the target by the component's mean square plus α/2.
"""

from dataclasses import dataclass

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.problem.problem import Problem
from torchlin.rows import Rows
from torchlin.rows.rows import Coordinates

LARGEST_SIDE = 3000
"""An eigendecomposition of this side takes seconds, and its cost grows with the cube."""
FACTOR_RANGE = 1e3
"""Factors that differ by more, as those of unstandardised columns may, would round the small eigenvalues away."""


def suits_eigenbasis(problem: Problem) -> bool:
    """Whether the penalty is an L2 term alone, and the decomposition is affordable and accurate."""
    penalty, factors = problem.regulariser, problem.factors[problem.factors > 0]
    is_ridge = penalty.is_elastic_net and penalty.l1_ratio == 0
    return is_ridge and problem.rows.least_side <= LARGEST_SIDE and factors.max() <= FACTOR_RANGE * factors.min()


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
        return problem._cached("eigenbasis", lambda: (_by_rows if is_wide(problem.rows) else _by_columns)(problem))

    def correlations(self) -> np.ndarray:
        """mean(y·component), of shape (outputs, components)."""
        return self.rows.target_products()[0] @ self.basis.T

    def inverses(self, alphas: np.ndarray) -> np.ndarray:
        """For each α, what ridge multiplies each correlation by. At α = 0 it gives the answer of least norm."""
        divisor = self.values + alphas[:, None] / 2 * self.factors
        floor = 1e-14 * (self.values * self.factors).max() * self.factors
        return 1 / np.where(divisor > floor, divisor, np.inf)

    def weights(self, problem: Problem) -> np.ndarray:
        """The optimum of least squares with an α for each output."""
        weights = self.correlations() * self.inverses(problem.output_alphas) @ self.basis
        if not is_wide(rows := problem.rows):
            return weights
        # A component u with mean square λ is the score of the weights mean(u·z)/(λ·factors²).
        multipliers = self.rows.scores(weights * self.factors / self.values)
        found = rows.correlate(rows.array(multipliers)) * problem.inverse_squares
        if rows.coordinates.intercept:
            found[:, -1] = weights[:, -1]
        return found


def is_wide(rows: Rows) -> bool:
    return rows.least_side < rows.width


def _by_columns(problem: Problem) -> Eigenbasis:
    rows, count = problem.rows, len(problem.rows.coordinates.gain)
    scale, basis, values = 1 / problem.factors[:count], np.eye(rows.width), np.ones(rows.width)
    values[:count], vectors = np.linalg.eigh(rows.gram()[:count, :count] * scale * scale[:, None])
    basis[:count, :count] = vectors.T * scale  # the columns are centred, so the intercept is on its own
    return Eigenbasis(rows, basis, values.clip(0), np.sign(problem.factors))


def _by_rows(problem: Problem) -> Eigenbasis:
    rows, root = problem.rows, np.sqrt(to_numpy(problem.rows.share))[:, None]
    values, vectors = np.linalg.eigh(root * problem.row_kernel * root.T)
    kept = values >= 1e-14 * values[-1]
    values = values[kept].clip(np.finfo(np.float64).tiny)
    components = vectors[:, kept] * np.sqrt(values) / np.where(root > 0, root, np.inf)
    zeros, intercept = np.zeros(len(values)), rows.coordinates.intercept
    reduced = Rows.of(np.ascontiguousarray(components), to_numpy(rows.target), to_numpy(rows.share), origin=zeros)
    reduced = reduced.replace(coordinates=Coordinates(zeros, zeros + 1, intercept))
    values, factors = np.append(values, [1.0] * intercept), np.append(zeros + 1, [0.0] * intercept)
    return Eigenbasis(reduced, np.eye(len(values)), values, factors)
