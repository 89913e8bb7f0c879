"""Each row's loss under the fit to all other rows, without making those fits.

Take row i, with share s, slope g and curvature A in its scores f, out of J. One Newton step from the full fit then
moves its scores to

    f + Q·(I − s·A·Q)⁻¹·s·g,     where Q = zᵀ·H⁻¹·z, and H is the Hessian of J.

For ridge that is exact. For other smooth losses it is approximate leave-one-out (Rad and Maleki 2020), in which an L1
term restricts H to the weights that are not zero. A row leaves with all its weight, and the columns keep their scales.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg

from torchlin.objective.arrays import to_numpy
from torchlin.objective.compiled import kernel
from torchlin.problem.eigenbasis import Eigenbasis, in_row_span, is_wide, suits_eigenbasis
from torchlin.problem.kernel import BLOCK
from torchlin.rows import Rows
from torchlin.selection.path import solve_path
from torchlin.selection.validation import Curve
from torchlin.solvers import Problem

LARGEST_HESSIAN = 2000
QUICK_WORK, WORK_PER_VALUE = 3e9, 1000
"""An α costs (rows + side) × side² for a Hessian of that side. Above both the first of these, and the second for each
stored value and output, the passes of five folds cost less."""
JITTER = 1e-11
"""Added to the Hessian's diagonal, in proportion. Softmax and duplicated columns leave it singular otherwise."""
LEAST_REMAINDER = 1e-12
"""Of 1 − leverage, which is 0 for a row that alone decides an unpenalised weight."""
DECISIVE_REMAINDER = 0.2
"""A row with less than this all but decides a weight, as the only row of a level does, and one step cannot tell where
that weight would go without it. Under an L1 term it would stop at zero, but Newton's step carries it far beyond."""
MOST_DECISIVE = 0.1
"""If more of the rows all but decide a weight at the best α, its approximate loss may be far too low."""


class OutOfReach(Exception):
    """Leave-one-out would cost too much on this problem, or could not be trusted."""


@dataclass(frozen=True)
class LeaveOneOutCurve(Curve):
    """`fold_losses` has a single column, the mean over the rows."""

    errors: np.ndarray = field(kw_only=True)
    is_exact: bool = field(kw_only=True)

    @classmethod
    def of(cls, problem: Problem, alphas: np.ndarray, sums: np.ndarray) -> "LeaveOneOutCurve":
        """`sums` has the three rows of `_moments`, and a column for each α."""
        (mean, first, second), squares = sums, float(problem.rows.mean(problem.rows.share[:, None])[0])
        errors = np.sqrt((second - mean * (2 * first - mean * squares)).clip(0) / max(1 - squares, LEAST_REMAINDER))
        ratios = np.full(len(alphas), problem.regulariser.l1_ratio)
        is_exact = problem.loss.quadratic and not problem.regulariser.l1_ratio
        return cls(alphas, ratios, mean[:, None], errors=errors, is_exact=is_exact)

    @property
    def standard_error(self) -> np.ndarray:
        return self.errors


def ridge_curves(problem: Problem, alphas: np.ndarray, per_target: bool) -> list[Curve]:
    """One curve for each target, or one of their sum. A row's residual is the full fit's, over 1 − its leverage."""
    eigenbasis = Eigenbasis.of(problem)
    rows, inverses, correlations = eigenbasis.rows, eigenbasis.inverses(alphas), eigenbasis.correlations
    step = max(BLOCK // problem.outputs, 1)

    def of_chunk(components: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        reach, target = inverses @ (components * components).T, np.ascontiguousarray(target.T)
        sums = np.zeros((len(alphas), len(target) if per_target else 1, 3))
        for block in (slice(start, start + step) for start in range(0, len(alphas), step)):
            weights = inverses[block, None] * correlations
            scores = (weights.reshape(-1, components.shape[1]) @ components.T).reshape(len(weights), *target.shape)
            _ridge_moments(scores, target, reach[block], share, sums[block])
        return sums

    sums = summed_over_chunks(rows, eigenbasis.basis, of_chunk, problem.outputs)
    return [LeaveOneOutCurve.of(problem, alphas, part) for part in sums.transpose(1, 2, 0)]


@kernel
def _ridge_moments(scores: np.ndarray, y: np.ndarray, reach: np.ndarray, share: np.ndarray, out: np.ndarray) -> None:
    """`_moments` for each α, and for each target or their sum. In NumPy this loop took most of the time."""
    factor, squares, together = np.empty(len(share)), np.empty(len(share)), len(y) // out.shape[1]
    for a in range(len(scores)):
        for i in range(len(share)):
            factor[i] = 1 / max(1 - share[i] * reach[a, i], LEAST_REMAINDER) ** 2
        for curve in range(out.shape[1]):
            squares[:] = 0
            for j in range(curve * together, (curve + 1) * together):
                for i in range(len(share)):
                    squares[i] += (scores[a, j, i] - y[j, i]) ** 2
            mean = first = second = 0.0
            for i in range(len(share)):
                term = share[i] * factor[i] * squares[i]
                mean, first, second = mean + term, first + share[i] * term, second + term * term
            out[a, curve, 0], out[a, curve, 1], out[a, curve, 2] = mean, first, second


def approximate_curves(problem: Problem, alphas: np.ndarray) -> Iterator[Curve]:
    """A curve of one point for each of a falling sequence of α."""
    rows, ratio = problem.rows, problem.regulariser.l1_ratio
    if not _is_affordable(problem, min(len(rows), rows.width) if ratio else rows.least_side):
        raise OutOfReach
    if is_wide(rows) and suits_eigenbasis(problem):
        problem = in_row_span(problem)
    least = np.inf
    for alpha, point in zip(alphas, solve_path(problem, alphas), strict=True):
        here, weights = problem.changed(alpha=float(alpha)), point.weights
        active = (weights != 0) | (here.elastic_net.l1 == 0)
        columns = np.union1d(np.flatnonzero(active.any(axis=0)), [0])  # rows need at least one feature
        # Columns are copied only where they are few beside X, or where all of them would make the Hessian large.
        if len(columns) < here.rows.width and (4 * len(columns) < rows.width or rows.width > len(rows)):
            here, weights, active = here.columns(columns), weights[:, columns], active[:, columns]
        if not _is_affordable(problem, here.rows.width):
            raise OutOfReach
        with np.errstate(all="ignore"):
            *sums, decisive = (_coupled_sums if problem.loss.coupled else _separable_sums)(here, weights, active)
            curve = LeaveOneOutCurve.of(problem, np.array([alpha]), np.array(sums)[:, None])
        # A smaller α has more decisive rows still, so once the best one has too many, the walk can stop.
        if (ratio and decisive) or (curve.mean_loss[0] < least and decisive > MOST_DECISIVE):
            raise OutOfReach
        least = min(least, curve.mean_loss[0])
        yield curve


def _is_affordable(problem: Problem, width: int) -> bool:
    rows, side = problem.rows, width * problem.outputs if problem.loss.coupled else width
    work = (len(rows) + side) * side * width * problem.outputs
    return side <= LARGEST_HESSIAN and work <= max(QUICK_WORK, WORK_PER_VALUE * rows.size * problem.outputs)


def _separable_sums(problem: Problem, weights: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Each output has a Hessian of its own, so Q is one number per score.

    The result is the `_moments`, followed by the share of the rows with a remainder below `DECISIVE_REMAINDER`.
    """
    rows, loss, share = problem.rows, problem.loss, to_numpy(problem.rows.share)
    decisive = np.zeros(len(share), dtype=bool)
    scores = rows.scores(weights)
    _, slope, curvature = loss.derivatives(scores, rows.target)
    for j, kept in enumerate(active):
        root = _inverse_root(rows.gram(curvature[:, j]) + np.diag(problem.penalty.curvature), kept)
        reach = rows.share * rows.array(_square_norms(rows, root))
        remainder = (1 - reach * curvature[:, j]).clip(LEAST_REMAINDER)
        scores[:, j] += reach * slope[:, j] / remainder
        decisive |= to_numpy(remainder < DECISIVE_REMAINDER)
    losses = to_numpy(loss.derivatives(scores, rows.target)[0])[:, 0]
    return rows.comm.sums(np.append(_moments(losses, share), share @ decisive))[0]


def _coupled_sums(problem: Problem, weights: np.ndarray, active: np.ndarray) -> np.ndarray:
    """The same for softmax, whose A is diag(p) − p·pᵀ. H covers all classes, and Q is a matrix per row."""
    rows, loss, (classes, width) = problem.rows, problem.loss, weights.shape

    def hessian_of(Z: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        p, Z = loss.derivatives(Z @ weights.T, target)[2], Z * np.sqrt(share)[:, None]
        products = (p[:, :, None] * Z[:, None]).reshape(len(Z), weights.size)
        H = -(products.T @ products).reshape(classes, width, classes, width)
        for k in range(classes):
            H[k, :, k] = (Z.T * (p[:, k] * (1 - p[:, k]))) @ Z
        return H.reshape(weights.size, -1)

    H = summed_over_chunks(rows, np.eye(width), hessian_of, weights.size) + np.diag(
        np.tile(problem.penalty.curvature, classes)
    )
    root = _inverse_root(H, active.ravel())
    inverse = (root.T @ root).reshape(classes, width, -1)

    def sums_of(Z: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        Q = np.empty((len(Z), classes, classes))
        for k in range(classes):
            images = (Z @ inverse[k, :, : (k + 1) * width]).reshape(len(Z), k + 1, width)
            Q[:, k, : k + 1] = Q[:, : k + 1, k] = np.einsum("ikj,ij->ik", images, Z) * share[:, None]
        _, slope, p = loss.derivatives(scores := Z @ weights.T, target)
        remainder = (1 + LEAST_REMAINDER) * np.eye(classes) - p[:, :, None] * (Q - p[:, None] @ Q)
        scores += (Q @ np.linalg.solve(remainder, slope[:, :, None]))[:, :, 0]
        decisive = share @ (np.linalg.det(remainder) < DECISIVE_REMAINDER)
        return np.append(_moments(loss.derivatives(scores, target)[0][:, 0], share), decisive)

    return summed_over_chunks(rows, np.eye(width), sums_of, weights.size + classes**2)


def _inverse_root(H: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """An R for which RᵀR is the inverse of the `kept` part of H, and zero elsewhere."""
    root, H = np.zeros((max(kept.sum(), 1), len(kept))), H[np.ix_(kept, kept)]
    if kept.any():
        scale = 1 / np.sqrt(H.diagonal().clip(JITTER * H.diagonal().max() or JITTER))
        H = H * scale * scale[:, None]
        np.fill_diagonal(H, 1 + JITTER)
        try:
            root[:, kept] = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(H), lower=1)[0] * scale
        except np.linalg.LinAlgError:  # rounding has outweighed the jitter
            values, vectors = np.linalg.eigh(H)
            root[:, kept] = (vectors / np.sqrt(values.clip(JITTER))).T * scale
    return root


def _moments(losses: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Σ s·loss, Σ s²·loss and Σ s²·loss²: the mean, and what its standard error needs."""
    terms = np.where(share > 0, share * losses, 0.0)
    return np.array([terms.sum(), terms @ share, terms @ terms])


def _square_norms(rows: Rows, basis: np.ndarray) -> np.ndarray:
    """‖basis·z‖² of each row."""
    mapped, norms = rows._to_matrix(basis), np.empty(len(rows.share))

    def fill(chunk: Any, span: slice) -> tuple[()]:
        images = to_numpy(chunk.times(mapped))
        norms[span] = np.einsum("ij,ij->i", images, images)
        return ()

    rows.total(fill, 2 * len(basis), copied=True)
    return norms


def summed_over_chunks(rows: Rows, basis: np.ndarray, function: Callable[..., np.ndarray], held: int) -> np.ndarray:
    """The sum over all chunks of function(Z·basisᵀ, target, share), which holds about `held` more numbers per row."""
    mapped = rows._to_matrix(basis)

    def of_chunk(chunk: Any, span: slice) -> tuple[np.ndarray]:
        return (function(*map(to_numpy, (chunk.times(mapped), rows.target[span], rows.share[span]))),)

    return rows.total(of_chunk, len(basis) + held, copied=True)[0]
