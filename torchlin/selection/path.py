"""Fits along a falling sequence of α: by a method for whole paths, or else each started from the one before."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from torchlin.objective.arrays import is_extreme
from torchlin.objective.penalties.base import TINY_STEP
from torchlin.problem.certificate import Guess
from torchlin.problem.duality import bound_at
from torchlin.problem.eigenbasis import is_ridge, ridge_path
from torchlin.problem.reporting import OUT_OF_RANGE, is_finished, report_on
from torchlin.problem.rescaling import in_outer_unit, in_target_unit
from torchlin.selection.squares import block_path, gram_path
from torchlin.solvers import Problem, make_solver
from torchlin.solvers.nonsmooth.path import interior_path
from torchlin.solvers.smooth.l1_path import l1_path

LARGEST_ALPHA = 1e302
"""A grid starts within this and its inverse, which leaves room in float64 for its other end."""


class PathPoint(NamedTuple):
    weights: np.ndarray
    objective: float
    gap: float
    converged: bool


def alpha_grid(problem: Problem, alphas: int | list[float]) -> np.ndarray:
    """The given values, or that many from an α that shrinks the weights to about zero to one with little effect."""
    if isinstance(alphas, list):
        return np.array(alphas, dtype=np.float64)
    is_rescaled = problem.needs_rescaling and problem.regulariser.is_elastic_net
    problem, unit = in_target_unit(problem) if is_rescaled else (problem, 1.0)
    rows, ratio, degree = problem.rows, problem.regulariser.l1_ratio, problem.loss.degree
    penalised = problem.factors > 0
    factors, aspect_ratio, at_one = (
        problem.factors[penalised],
        rows.width / len(rows),
        problem.changed(alpha=1.0).penalty,
    )
    # An L2 term starts to matter where it equals the loss's curvature in a column.
    with np.errstate(all="ignore"):
        curvature = problem.loss_size * np.float64(problem.unit * unit) ** ((degree or 2) - 2) / factors**2
        curvature = curvature.clip(1 / LARGEST_ALPHA, LARGEST_ALPHA)
    low_l2 = 1e-6 * curvature.min()
    if not problem.regulariser.is_built_in and (top := _balancing_alpha(problem)):
        return np.geomspace(10 * top, 1e-4 * top, alphas)
    if ratio == 0 or not problem.regulariser.is_built_in or not at_one.is_sparse:
        return np.geomspace(100 * max(1.0, aspect_ratio) * curvature.max(), low_l2, alphas)
    free = np.isinf(at_one.violations(problem.zeros())[0])
    top = float(at_one.violations(_null_gradient(problem, free))[:, ~free].max())
    top = min(float(in_outer_unit(top, unit, (degree or 1) - 1)) or 1.0, LARGEST_ALPHA)
    bottom = top * (1e-2 if aspect_ratio > 1 else 1e-4)
    if ratio < 1 and aspect_ratio <= 1:
        bottom = min(bottom, 1e3 * low_l2 / (1 - ratio))
    return np.geomspace(top * (1 + 1e-9), bottom, alphas)


def solve_path(
    problem: Problem, alphas: np.ndarray, solver: str = "auto", max_iter: int | None = None
) -> Iterator[PathPoint]:
    """A certified fit for each α."""
    guesses, weights = _guesses(problem, alphas[alphas > 0]) if solver == "auto" else iter(()), None
    for alpha in alphas:
        guess = next(guesses, None)
        gap = np.inf if guess is None else problem.gap(guess.objective, guess.bound)
        if guess is not None and gap <= problem.allowed_gap(guess.objective):
            weights = guess.weights
            yield PathPoint(weights, guess.objective, gap, True)
            continue
        # With no penalty, only a start from zero gives the answer of least norm.
        start = None if alpha == 0 else weights if guess is None else guess.weights
        here = problem.changed(alpha=float(alpha))
        fit = make_solver(solver, here, start).run(max_iter)
        report = report_on(here, fit.point, fit.bound, solver=fit.name, iterations=fit.iterations, stopped=fit.stopped)
        weights = fit.weights
        gap = np.nan if report.message == OUT_OF_RANGE else fit.objective if report.gap is None else report.gap
        yield PathPoint(
            weights, fit.objective, gap, is_finished(report) or (report.message == OUT_OF_RANGE and fit.proved)
        )


def _guesses(problem: Problem, alphas: np.ndarray) -> Iterator[Guess]:
    """From a method for whole paths, for as many of the α as there is one."""
    if not (problem.regulariser.is_built_in and is_ordinary(problem, alphas) and len(alphas)):
        return
    problem = problem.changed(alpha=1.0)
    if problem.separable and not problem.regulariser.is_elastic_net:
        yield from _guesses_per_output(problem, alphas)
    elif not problem.regulariser.is_elastic_net:
        if problem.gram_loss is not None and problem.outputs == problem.regulariser.l1_ratio == 1:
            yield from _proved(problem, alphas, block_path(problem, alphas)) if problem.penalty.is_sparse else ()
        elif problem.loss.smooth and problem.penalty.is_sparse and (problem.outputs == 1 or problem.loss.coupled):
            yield from l1_path(problem, alphas)
    elif not problem.loss.smooth:
        yield from interior_path(problem, alphas)
    elif problem.gram_loss is not None:
        yield from _proved(problem, alphas, gram_path(problem, alphas))
    elif is_ridge(problem):
        yield from (Guess(point.weights, point.objective, bound) for point, bound in ridge_path(problem, alphas))
    elif problem.separable and problem.regulariser.l1_ratio:
        yield from _guesses_per_output(problem, alphas)
    elif problem.regulariser.l1_ratio:
        yield from l1_path(problem, alphas)


def _proved(problem: Problem, alphas: np.ndarray, path: Iterable[np.ndarray]) -> Iterator[Guess]:
    for alpha, weights in zip(alphas, path, strict=True):
        point = (here := problem.changed(alpha=alpha)).evaluate(weights)
        yield Guess(weights, point.objective, bound_at(here, point))


def _guesses_per_output(problem: Problem, alphas: np.ndarray) -> Iterator[Guess]:
    for parts in zip(*(_guesses(problem.output(j), alphas) for j in range(problem.outputs)), strict=False):
        weights, objectives, bounds = zip(*parts, strict=True)
        yield Guess(np.vstack(weights), sum(objectives), sum(bounds))


def is_ordinary(problem: Problem, alphas: np.ndarray) -> bool:
    """Whether the whole path can be solved in the problem's own units."""
    return not (problem.needs_rescaling or is_extreme(alphas).any())


def _balancing_alpha(problem: Problem) -> float:
    """The α at which a step down the null gradient costs as much penalty as it saves loss, or 0 if there is none."""
    gradient, penalty = _null_gradient(problem, problem.factors == 0), problem.changed(alpha=1.0).penalty
    step = -gradient * problem.inverse_squares
    step *= problem.unit / (abs(step).max() or 1.0)
    if penalty.has_prox:
        step = penalty.prox(step, TINY_STEP)
    cost = penalty.value(step)
    return abs(float(np.vdot(gradient, step))) / cost if cost > 0 else 0.0


def _null_gradient(problem: Problem, free: np.ndarray) -> np.ndarray:
    """The gradient of the mean loss at the best model that has only the `free` columns, such as the intercept."""
    rows = problem.rows
    if not free.any() or (problem.loss.quadratic and not problem.factors[free].any()):
        return problem.evaluate(problem.zeros()).gradient  # the target is centred
    weights = problem.zeros()
    alone = problem.changed(alpha=0.0, tol=1e-10).columns(np.flatnonzero(free))
    weights[:, free] = make_solver("newton", alone).run().weights
    if problem.loss.smooth:
        return problem.evaluate(weights).gradient
    # Rows at the kink may take any slope in the loss's domain. They share the one that balances the others.
    residual, (low, high) = rows.scores(weights) - rows.target, problem.loss.domain(rows.target)
    above, below = (rows.array(sign * residual > 1e-7 * problem.unit) for sign in (1, -1))
    least, room = high * above + low * (1 - above), (high - low) * (1 - above - below)
    share = (-rows.mean(least) / rows.mean(room).clip(1e-300)).clip(0, 1)
    return rows.correlate(least + room * rows.array(share))
