"""Fits along a falling sequence of α, each started from the one before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchlin.solvers import Problem, make_solver
from torchlin.solvers.quadratic import lasso_path


class PathPoint(NamedTuple):
    weights: np.ndarray
    objective: float
    gap: float
    converged: bool


def alpha_grid(problem: Problem, alphas: int | list[float]) -> np.ndarray:
    """The given values, or so many from the α that leaves next to nothing to one that changes next to nothing."""
    if isinstance(alphas, list):
        return np.array(alphas, dtype=np.float64)
    rows, ratio = problem.rows, problem.l1_ratio
    penalised = problem.factors > 0
    factors, crowding = problem.factors[penalised], rows.width / len(rows)
    # An L2 term starts to matter where it equals the loss's curvature in a column.
    curvature = problem.unit ** ((problem.loss.degree or 2) - 2) / factors**2
    low_l2 = 1e-6 * curvature.min()
    if ratio == 0:
        return np.geomspace(100 * max(1.0, crowding) * curvature.max(), low_l2, alphas)
    top = float((abs(_null_gradient(problem)[:, penalised]) / factors).max()) / ratio or 1.0
    bottom = top * (1e-2 if crowding > 1 else 1e-4)
    if ratio < 1 and crowding <= 1:
        bottom = min(bottom, 1e3 * low_l2 / (1 - ratio))
    return np.geomspace(top * (1 + 1e-9), bottom, alphas)


def solve_path(
    problem: Problem, alphas: np.ndarray, solver: str = "auto", max_iter: int | None = None
) -> Iterator[PathPoint]:
    """A certified fit for each α."""
    guesses = gram_path(problem, alphas) if problem.form is not None and solver == "auto" else None
    weights = None
    for step, alpha in enumerate(alphas):
        here = problem.changed(alpha=float(alpha))
        fit = make_solver(solver, here, weights if guesses is None else guesses[step])
        if guesses is not None and alpha > 0:
            fit.certify()
        if not fit.proved:
            fit.run(max_iter)
        weights, gap = fit.weights, here.gap(fit.objective, fit.bound)
        yield PathPoint(weights, fit.objective, gap, gap <= here.allowed_gap(fit.objective))


def gram_path(problem: Problem, alphas: np.ndarray) -> np.ndarray:
    """The weights of least squares for every α, from the Gram matrix alone."""
    form, factors, ratio = problem.form, problem.factors, problem.l1_ratio
    assert form is not None
    if ratio > 0:
        l1, l2 = np.outer(alphas * ratio, factors), np.outer(alphas * (1 - ratio), factors**2)
        gram = np.ascontiguousarray(2 * form.gram)
        return np.stack([lasso_path(gram, -2 * cross, l1, l2) for cross in form.cross], axis=1)
    # In the eigenvectors of the Gram matrix, ridge divides each coordinate by its own eigenvalue plus α/2.
    free, weights = factors == 0, np.zeros((len(alphas), *form.cross.shape))
    scale = 1 / factors[~free]
    values, vectors = np.linalg.eigh(form.gram[np.ix_(~free, ~free)] * scale * scale[:, None])
    divisor = values.clip(0) + alphas[:, None, None] / 2
    shrunk = form.cross[:, ~free] * scale @ vectors / np.where(divisor > 1e-15 * values[-1], divisor, np.inf)
    weights[..., ~free] = shrunk @ vectors.T * scale
    weights[..., free] = form.cross[:, free]  # the columns are centred, so the intercept is on its own
    return weights


def _null_gradient(problem: Problem) -> np.ndarray:
    """The gradient of the mean loss at the best model that has an intercept alone."""
    rows = problem.rows
    if problem.loss.quadratic or not rows.coordinates.intercept:
        return problem.evaluate(problem.zeros()).gradient  # the target is centred
    weights = problem.zeros()
    alone = problem.changed(alpha=0.0, tol=1e-10).columns(np.array([rows.width - 1]))
    weights[:, -1:] = make_solver("newton", alone).run().weights
    if problem.loss.smooth:
        return problem.evaluate(weights).gradient
    # Rows at the kink may take any slope in the loss's domain. They share the one that balances the others.
    residual, (low, high) = rows.scores(weights) - rows.target, problem.loss.domain(rows.target)
    above, below = (rows.matrix.array(sign * residual > 1e-7 * problem.unit) for sign in (1, -1))
    least, room = high * above + low * (1 - above), (high - low) * (1 - above - below)
    share = (-rows.mean(least) / rows.mean(room).clip(1e-300)).clip(0, 1)
    return rows.correlate(least + room * rows.matrix.array(share))
