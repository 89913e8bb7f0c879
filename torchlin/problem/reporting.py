"""The report on weights as they are stored, which may be a rounding of the solver's own."""

import math
import warnings
from dataclasses import replace

import numpy as np

from torchlin.errors import ConvergenceWarning
from torchlin.problem.certificate import Report
from torchlin.problem.problem import EPS, Point, Problem
from torchlin.problem.rescaling import Rescaling, in_outer_unit
from torchlin.problem.separation import (
    NO_OPTIMUM,
    PARTLY_SEPARABLE,
    SEPARABLE,
    at_risk,
    outlier_column,
    separates,
    separates_partly,
)

ZERO_LOSS = "the classes are separable, so with no penalty many weights are equally good"
ROUNDED = "rounding the weights to float32 costs more than tol"
NO_BOUND = "no dual point proves more than J ≥ 0"
NO_CONJUGATE = "the penalty has no conjugate, so no gap can be proved"
STATIONARY = "the solver stopped once its next step would lower J by far less than tol"
HUGE_OUTLIERS = "has outliers over a billion times the spread of its other values, so float64 can prove nothing"
OUT_OF_RANGE = "J is beyond the range of float64, so no gap can be given"
SMALLEST_J = 1e-290
"""Where J at zero weights is below this, the terms of a gap lose their digits to underflow."""
REMEDIES = {ROUNDED: "Pass float64, or raise tol"}
USUAL_REMEDY = "Raise alpha or tol, or remove nearly collinear columns"


def report_on(
    problem: Problem,
    point: Point,
    bound: float,
    *,
    solver: str,
    iterations: int,
    stopped: str = "",
    precision: float = EPS,
) -> Report:
    """`bound` is a proved lower bound on J, and `precision` the relative rounding of the weights in `point`."""
    if problem.needs_rescaling:
        rescaling, degree = Rescaling.of(problem), problem.loss.degree
        with np.errstate(all="ignore"):
            inner = rescaling.evaluate(point.weights)
        underflows = in_outer_unit(1.0, rescaling.unit, degree) < SMALLEST_J
        objective = float(in_outer_unit(inner.objective, rescaling.unit, degree))
        if underflows or not (math.isfinite(objective) and math.isfinite(bound)):
            return Report(objective, None, False, iterations, solver, OUT_OF_RANGE)
        bound = in_outer_unit(bound, rescaling.unit, -(degree or 0))
        report = report_on(
            rescaling.inner, inner, bound, solver=solver, iterations=iterations, stopped=stopped, precision=precision
        )
        gap = None if report.gap is None else float(in_outer_unit(report.gap, rescaling.unit, degree))
        return replace(report, objective=objective, gap=gap)
    objective = float(point.objective)
    # With a user's penalty, a target of extreme size is not rescaled.
    is_lost = problem.target_units is not None and not SMALLEST_J < problem.baseline < math.inf
    if is_lost or not (math.isfinite(objective) and math.isfinite(bound)):
        return Report(objective, None, False, iterations, solver, OUT_OF_RANGE)
    if not problem.penalty.has_conjugate:
        message = "; ".join(filter(None, (stopped, NO_CONJUGATE, _gradient_note(problem, point))))
        return Report(objective, None, False, iterations, solver, message)
    if not math.isfinite(gap := problem.gap(objective, bound)):
        return Report(objective, None, False, iterations, solver, OUT_OF_RANGE)
    converged = bool(gap <= problem.allowed_gap(objective, precision))
    message = "" if converged else stopped
    if (column := outlier_column(problem, point)) is not None:
        return Report(objective, None, False, iterations, solver, f"column {column} {HUGE_OUTLIERS}")
    if at_risk(problem):
        if stopped == SEPARABLE or separates(problem, point):
            return Report(objective, gap, False, iterations, solver, SEPARABLE)
        if (converged or stopped) and separates_partly(problem, point.weights):
            cause = PARTLY_SEPARABLE if problem.loss.has_classes else NO_OPTIMUM
            return Report(objective, gap, False, iterations, solver, cause)
    elif converged and problem.loss.has_classes and problem.penalty.is_zero and objective < 1e-12:
        message = ZERO_LOSS
    if bound <= 0 and not converged:
        checked = f"{NO_BOUND}; {_gradient_note(problem, point)}"
        return Report(objective, None, False, iterations, solver, f"{message}; {checked}" if message else checked)
    return Report(objective, gap, converged, iterations, solver, message)


def _gradient_note(problem: Problem, point: Point) -> str:
    if not problem.penalty.has_prox:
        return "the penalty has no prox, so stationarity was not checked"
    return f"the gradient's norm is {problem.gradient_norm(point):.2g} in the solver's units"


def is_finished(report: Report) -> bool:
    """Whether the fit has proved its optimum, or is stationary where nothing can be proved."""
    return report.converged or report.message.startswith(STATIONARY)


def why_stuck(report: Report) -> str:
    """The part of the message that says why the solver could not go on. Empty if it only ran out of steps."""
    return "" if report.message.startswith((NO_BOUND, NO_CONJUGATE)) else report.message.split(";")[0]


def warn_if_short(report: Report, limit: str = "max_iter") -> None:
    """Warn that an exact solver has not proved its optimum. `limit` names the setting that may have ended it."""
    if is_finished(report):
        return
    if report.message in (SEPARABLE, PARTLY_SEPARABLE, NO_OPTIMUM):
        text = f'{report.message.capitalize().replace(" j ", " J ")}. Add a penalty, such as penalty="l2".'
    elif report.message == OUT_OF_RANGE:
        text = f"{OUT_OF_RANGE}. Bring the target to a size nearer to 1."
    elif report.message.endswith(HUGE_OUTLIERS):
        text = f"The fit may be far from the optimum: {report.message}. Clip or remove them."
    else:
        distance = "no bound on its distance from the optimum"
        if report.gap is not None:
            distance = f"a gap of {report.gap:.3g}, which is {report.gap / (report.objective or 1):.2g} of J"
        remedy = f"Raise {limit}, or tol."
        if reason := why_stuck(report):
            remedy = f"It stopped because {reason}. {REMEDIES.get(reason, USUAL_REMEDY)}."
        text = f"The solver {report.solver!r} ended after {report.iterations} steps with {distance}. {remedy}"
    warnings.warn(text, ConvergenceWarning, stacklevel=5)
