"""From weights to a feasible dual point, and so to a lower bound on J.

The slopes of the loss at good weights are nearly feasible. What remains is to meet the equality that each unpenalised
weight imposes: mean(u) = 0 for an intercept, and mean(u·z) = 0 for a column that has no penalty.
"""

import numpy as np

from torchlin.objective.arrays import EPS, Array, like, namespace
from torchlin.problem.certificate import ROUNDING, DualPoint, lower_bound
from torchlin.problem.hessian import free_hessian
from torchlin.problem.problem import Point, Problem
from torchlin.problem.rescaling import Rescaling
from torchlin.rows.blocks import fill_rows


def bound_at(problem: Problem, point: Point, thorough: bool = False) -> float:
    """A lower bound on J from the slopes at `point`. `thorough` also projects them, which helps at a tiny α."""
    if not problem.penalty.has_conjugate:
        return 0.0
    if problem.needs_rescaling:
        rescaling = Rescaling.of(problem)
        bound = bound_at(rescaling.inner, rescaling.inner.evaluate(point.weights / rescaling.unit), thorough)
        return rescaling.outer_bound(bound)
    gram, weights, unpenalised = problem.gram_loss, point.weights, problem.penalty.has_free
    if gram is not None and point.mass is None and not (problem.penalty.is_zero and problem.whitening(EPS).needed):
        bound = lower_bound(gram.dual_point(weights), problem.penalty, weights)
        if not (thorough or (unpenalised and bound == 0)):
            return bound
    bound = 0.0 if unpenalised else lower_bound(_balanced_slopes(problem, point), problem.penalty, weights)
    if unpenalised or (thorough and problem.gap(point.objective, bound) > problem.allowed_gap(point.objective)):
        _, slope, curvature = problem.loss.derivatives(problem.rows.scores(weights), problem.rows.target)
        bound = max(bound, _projected_bounds(problem, weights, slope, curvature, thorough))
    return bound


def bound_from(problem: Problem, weights: np.ndarray, dual: Array, thorough: bool = False) -> float:
    """A lower bound on J from a solver's own multipliers, which must lie in the loss's `domain`."""
    rows, loss, bound = problem.rows, problem.loss, 0.0
    if not problem.penalty.has_free:
        balanced = dual
        if rows.coordinates.intercept:
            mean, mass = rows.mean(dual), rows.mean_of(loss.mass, dual, rows.target)
            balanced = fill_rows(lambda u, y: loss.balance(u, y, mean, mass), dual, rows.target)
        bound = bound_from_correlation(problem, weights, balanced, rows.correlate(balanced))
    if problem.penalty.has_free or thorough:
        low, high = loss.domain(rows.target)
        mobility = like((dual > low) & (dual < high), dual)
        bound = max(bound, _projected_bounds(problem, weights, dual, mobility, thorough))
    return bound


def bound_from_correlation(problem: Problem, weights: np.ndarray, dual: Array, correlation: np.ndarray) -> float:
    """The same, for multipliers that are balanced for the intercept, and whose mean(u·z) is known."""
    return lower_bound(_dual_point(problem, dual, correlation), problem.penalty, weights)


def _balanced_slopes(problem: Problem, point: Point, retry: bool = True) -> DualPoint:
    """The slopes at `point`, balanced for the intercept. They are never stored, so this needs no memory."""
    rows, loss, weights = problem.rows, problem.loss, point.weights
    if point.mass is None:
        value, gradient, mass = rows.evaluate(loss, weights)
    else:
        value, gradient, mass = point.objective - problem.penalty.value(weights), point.gradient, point.mass
    # mean |u| is at most u's root mean square
    rounding = correlation_rounding(problem, (0 * mass if loss.coupled else mass) ** 2)
    balanced = not rows.coordinates.intercept or bool((abs(gradient[:, -1]) <= rounding[:, -1]).all())
    shift = _intercept_step(problem, point) if loss.coupled and not balanced else None

    def sweep(shrink: float) -> tuple[np.ndarray, ...]:
        def respond(scores: Array, span: slice) -> tuple[Array, ...]:
            target = rows.target[span]
            _, dual, curvature = loss.derivatives(scores, target)
            if shift is not None:
                dual -= loss.curvature_times(curvature, like(shift, dual))
            elif rows.coordinates.intercept:
                dual = loss.balance(dual, target, gradient[:, -1], mass)
            return dual, loss.conjugate(dual if shrink == 1 else shrink * dual, target), dual * dual

        return rows.sweep(weights, respond)

    if balanced and problem.penalty.has_l1 and loss.quadratic:
        # Where u is the slope at f, loss*(u) = u·f − loss(f). The gradient holds the rest, so no pass is needed.
        correlation, whole = gradient, np.vdot(gradient, weights) - value + np.vdot(rounding, abs(weights))
    else:
        correlation, whole, square = sweep(1.0)
        rounding = correlation_rounding(problem, square)
        if retry and rows.coordinates.intercept and (abs(correlation[:, -1]) > rounding[:, -1]).any():
            # The loop that evaluated `point` rounds scores differently, which matters when the residuals are tiny.
            return _balanced_slopes(problem, _recomputed(problem, point), retry=False)

    def conjugate(shrink: float) -> float:
        # loss* is convex and loss*(0) ≤ 0, so it lies below this line. Where that costs little, it saves a pass.
        return shrink * float(whole.sum()) if 1 - shrink <= problem.tol / 8 else float(sweep(shrink)[1].sum())

    return DualPoint(correlation, rounding, conjugate)


def _recomputed(problem: Problem, point: Point) -> Point:
    """The same point, with the gradient and the mass recomputed from exactly the slopes that `Rows.sweep` sees."""
    rows, loss = problem.rows, problem.loss

    def respond(scores: Array, span: slice) -> tuple[Array, Array]:
        slope = loss.derivatives(scores, rows.target[span])[1]
        return slope, loss.mass(slope, rows.target[span])

    gradient, mass = rows.sweep(point.weights, respond)
    return point._replace(gradient=gradient, mass=mass)


def _intercept_step(problem: Problem, point: Point) -> np.ndarray | None:
    """Newton's step in softmax's intercepts alone, if it is short enough to keep all probabilities positive.

    The change that it makes to the slopes balances them exactly, and costs the bound only its square.
    """
    rows = problem.rows
    products = rows.mean_outer(point.weights, lambda f, span: problem.loss.derivatives(f, rows.target[span])[2])
    curvature = np.diag(products.sum(axis=1)) - products
    step = np.linalg.lstsq(curvature, point.gradient[:, -1], rcond=1e-12)[0]
    solved = np.allclose(curvature @ step, point.gradient[:, -1], rtol=1e-9, atol=1e-16)
    return step if solved and np.ptp(step) < 0.5 else None


def _dual_point(problem: Problem, dual: Array, correlation: np.ndarray) -> DualPoint:
    rows = problem.rows
    return DualPoint(
        correlation,
        correlation_rounding(problem, rows.mean_of(lambda u: u * u, dual)),
        lambda shrink: float(rows.mean_of(lambda u, y: problem.loss.conjugate(shrink * u, y), dual, rows.target).sum()),
    )


def correlation_rounding(problem: Problem, mean_square: np.ndarray) -> np.ndarray:
    """Per weight, the correlation that rounding alone can give a dual point of this mean square."""
    size = np.sqrt(mean_square) + problem.loss.soft * EPS / ROUNDING  # the error of p − q does not shrink with it
    if problem.loss.coupled:  # a row's slopes add up to zero, so the classes share their errors
        size = np.full_like(size, size.max())
    return size[:, None] * problem.noise


def _projected_bounds(problem: Problem, weights: np.ndarray, dual: Array, mobility: Array, thorough: bool) -> float:
    """The bound for the problem's own free columns. A `thorough` one also tries that of the problem with no penalty."""
    problems = [problem] * problem.penalty.has_free
    problems += [problem.unpenalised()] * (thorough and not problem.penalty.is_zero)
    return max(_projected_bound(each, weights, dual, mobility) for each in problems)


def _projected_bound(problem: Problem, weights: np.ndarray, dual: Array, mobility: Array) -> float:
    """Move `dual` until no free column correlates with it, each entry in proportion to its `mobility`.

    With the curvature as the mobility, this is the change that a Newton step would make to the slopes. An entry that
    leaves the domain is put back and frozen.
    """
    if problem.separable:
        columns = [slice(j, j + 1) for j in range(problem.outputs)]
        return sum(_projected_bound(problem.output(j.start), weights[j], dual[:, j], mobility[:, j]) for j in columns)
    rows, loss, xp = problem.rows, problem.loss, namespace(dual)
    model, free = None, problem.penalty.free(weights)
    for attempt in range(12):
        point = _dual_point(problem, dual, rows.correlate(dual))
        if (released := problem.penalty.free(weights, point.correlation) & ~free).any():
            model, free = None, free | released
        # One move is always made: a correlation at rounding level can still be large along a weak direction.
        if not free.any() or (attempt and (abs(point.correlation) <= point.rounding)[free].all()):
            return lower_bound(point, problem.penalty, weights)
        model, excess = model or free_hessian(problem, free, mobility), point.correlation * free
        if loss.coupled:  # a column's correlations add up to zero over the classes, and so must their changes
            excess -= ~free * excess.sum(axis=0) / (~free).sum(axis=0).clip(1)
        step = model.solve(excess[:, free.any(axis=0)], accuracy=1e-8)
        moved = dual - loss.curvature_times(mobility, model.problem.rows.scores(step))
        dual = loss.confine(moved, rows.target)
        if not loss.coupled and (dual != moved).any():
            mobility, model = xp.where(dual != moved, 0.0, mobility), None
    return 0.0
