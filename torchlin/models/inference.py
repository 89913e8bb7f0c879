"""Standard errors of unpenalised least squares and logistic regression, taken while the rows are at hand."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import power_of_two
from torchlin.problem.certificate import Report
from torchlin.problem.rescaling import Rescaling
from torchlin.solvers import Problem
from torchlin.training.base import OWN_OBJECTIVE, Model

MOST_WEIGHTS = 1000
"""Beyond this many, the two Gram matrices would slow every fit for a table that nobody reads."""


def standard_errors(model: Model, problem: Problem, report: Report) -> dict[str, Any]:
    """Classical and robust errors for each output, with the intercept's last; or the `reason` that there are none.

    With H the mean Hessian and M the mean squared gradient of a row, the covariance is φ·H⁻¹/n, or H⁻¹·M·H⁻¹/n when
    robust. n is the total weight. Least squares has n − rank in its place, which makes its robust errors HC1.
    """
    rescaling = Rescaling.of(problem) if problem.needs_rescaling else None
    problem, unit = (problem, 1.0) if rescaling is None else (rescaling.inner, rescaling.unit)
    if reason := _obstacle(model, problem, report):
        return {"reason": reason}
    rows, loss, scaling = problem.rows, problem.loss, model.scaling
    basis = problem.whitening(rows.matrix.precision).basis
    freedom = rows.total_weight - len(basis)
    if freedom <= 0 or not len(basis):
        return {"reason": "the rows, counted by their weights, do not outnumber the coefficients"}
    # What each of the user's coefficients takes from each of the solver's weights.
    to_user = np.diag(np.append(scaling.gain, 1.0))
    to_user[:-1, -1] = -scaling.gain * scaling.shift
    to_user = to_user[: rows.width, : rows.width]
    sizes = 1.0 if rescaling is None else power_of_two(abs(to_user).max(axis=0))  # their squares may be out of range
    to_user = to_user / sizes
    in_basis = basis @ to_user
    unknown = ~to_user.any(axis=0)
    if len(basis) < rows.width:  # a coefficient is determined only if no change along a collinearity moves it
        unknown |= np.linalg.norm(rows.gram() @ basis.T @ in_basis - to_user, axis=0) > 1e-5 * abs(to_user).max(axis=0)

    _, slope, curvature = loss.derivatives(rows.scores(model.variables.read() / unit), rows.target)
    count = freedom if loss.quadratic else rows.total_weight
    dispersion = rows.mean(slope**2) / 2 if loss.quadratic else np.ones(problem.outputs)
    classical, robust = [], []
    for j in range(problem.outputs):
        if j == 0 or not loss.quadratic:  # least squares has one Hessian for all outputs
            influence = np.linalg.solve(rows.gram(curvature[:, j], basis), in_basis)
        classical.append(dispersion[j] * (in_basis * influence).sum(axis=0))
        robust.append((rows.gram(slope[:, j] ** 2, basis) @ influence * influence).sum(axis=0))
    errors = np.where(unknown, np.nan, np.sqrt(np.array([classical, robust]).clip(0) / count) * (sizes * unit))
    return {
        "classical": errors[0].tolist(),
        "robust": errors[1].tolist(),
        "freedom": freedom if loss.quadratic else None,
    }


def _obstacle(model: Model, problem: Problem, report: Report) -> str | None:
    loss = problem.loss
    if report.message.startswith(OWN_OBJECTIVE):
        return "the usual formulas do not hold for a subclass's own objective"
    if not problem.penalty.is_zero:
        return 'a penalty biases the coefficients, so intervals around them would mislead; use penalty="none"'
    if not (loss.quadratic or loss.log_odds):
        return f"the usual formulas hold for least squares and logistic regression, not for {model.settings.loss}"
    if loss.is_deviance:
        return f"they are not computed for the loss {model.settings.loss}"
    if loss.soft:
        return "the usual formulas hold for observed labels, not for probabilities or smoothed labels"
    if not (loss.quadratic or model.fitted_state.multilabel) and problem.outputs > 1:
        return "with three classes or more, a class's coefficients mean something only beside another's"
    if model.fitted_state.class_weights is not None:
        return "class weights make the rows count for more or less than was observed"
    if not report.converged:
        return report.message or 'the fit has not reached the optimum; use solver="auto"'
    if problem.rows.width > MOST_WEIGHTS:
        return f"they are computed for up to {MOST_WEIGHTS:,} coefficients"
    return None
