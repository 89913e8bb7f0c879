"""Standard errors and likelihoods of an unpenalised fit, taken while the rows are at hand."""

from typing import Any

import numpy as np
import scipy.sparse

from torchlin.data.arrays import as_tensor
from torchlin.models.levels import level_positions
from torchlin.models.state import packed
from torchlin.objective.arrays import Array, like, namespace, power_of_two, to_numpy
from torchlin.objective.losses import Loss
from torchlin.problem.certificate import Report
from torchlin.problem.rescaling import Rescaling
from torchlin.rows import LOCAL, Rows
from torchlin.solvers import Problem
from torchlin.training.base import OWN_OBJECTIVE, Model

Statistics = dict[str, np.ndarray]
MOST_WEIGHTS = 1000
"""Beyond this many, the two Gram matrices would slow every fit for a table that nobody reads."""
BLOCK_VALUES = 2**20
"""Gradients are summed by cluster this many values at a time. More would need more memory, and fewer more calls."""
AMPLIFICATION = 300
"""A Gram matrix that is summed in the rows' own basis may lose the square of this factor in precision."""
UNDETERMINED = 1e-5
"""A sum of coefficients is not determined if over this share of it lies along a collinearity."""


def standard_errors(model: Model, problem: Problem, report: Report, groups: np.ndarray | None = None) -> dict[str, Any]:
    """The errors of each output, with the intercept's last, and its `statistics`; or the `reason` that there are none.

    With n the total weight, I a row's mean expected Hessian and φ the dispersion, the classical covariance is φ·I⁻¹/n.
    The robust one is H⁻¹·M·H⁻¹/n, for the observed Hessian H and the mean squared gradient M. Least squares has
    n − rank in the place of n, which makes it HC1. For clusters, gradients are first summed within the `groups`.
    """
    rescaling = Rescaling.of(problem) if problem.needs_rescaling else None
    problem, unit = (problem, 1.0) if rescaling is None else (rescaling.inner, rescaling.unit)
    if reason := _obstacle(model, problem, report):
        return {"reason": reason}
    rows, family, total = problem.rows, model.loss_function, problem.rows.total_weight
    basis = problem.whitening(rows.matrix.precision).basis
    # A row of several trials is one observation, where any other weight stands for copies of its row.
    count = rows.comm.sum((rows.share > 0).sum()) if family.weights_are_trials else total
    freedom = count - len(basis)
    if freedom < 0 or (freedom == 0 and not family.fixed_dispersion) or not len(basis):
        return {"reason": "the rows, counted by their weights, do not outnumber the coefficients"}
    # What each of the user's coefficients takes from each of the solver's weights.
    scaling = model.scaling
    to_user = np.diag(np.append(scaling.gain, 1.0))
    to_user[:-1, -1] = -scaling.gain * scaling.shift
    to_user = to_user[: rows.width, : rows.width]
    sizes = power_of_two(abs(to_user).max(axis=0))  # their squares may be out of range
    to_user = to_user / sizes
    in_basis = basis @ to_user
    # A coefficient is determined only if its column varies, and no change along a collinearity moves it.
    drift = np.diag(1.0 * ~to_user.any(axis=0))
    if len(basis) < rows.width:
        drift += rows.gram() @ basis.T @ in_basis - to_user
    unknown = np.linalg.norm(drift, axis=0) > UNDETERMINED

    scores = rows.scores(model.variables.read() / unit)
    scores[rows.share == 0] = 0  # the mean of a far row may overflow, and it does not count
    value, slope, curvature = problem.loss.derivatives(scores, rows.target)
    information = _expected_curvature(problem, scores) if family.is_deviance else curvature
    if family.quadratic:
        dispersion, statistics = _of_least_squares(rows.mean(slope**2) / 4, total, freedom, unit)
    else:
        pearson = slope * (slope / information.clip(1e-300))
        dispersion, statistics = _of_likelihood(family, problem, scores, value, pearson, freedom)
    statistics["aic"] = 2 * (len(basis) - statistics["log_likelihood"])
    clusters = _Clusters(rows, groups) if groups is not None and freedom else None
    # Reference levels need the covariances among the levels and the intercept, which are kept if they are not too many.
    levels = level_positions(model)
    levels = levels if problem.outputs * len(levels) ** 2 <= MOST_WEIGHTS**2 else []
    errors: dict[str, list[list[float]]] = {}
    covariances: dict[str, list[str]] = {}

    def keep(kind: str, left: np.ndarray, right: np.ndarray) -> None:
        """The covariance is leftᵀ·right."""
        found = np.where(unknown, np.nan, np.sqrt((left * right).sum(axis=0).clip(0)) * (sizes * unit))
        errors.setdefault(kind, []).append(found.tolist())
        if levels:
            covariances.setdefault(kind, []).append(packed(left[:, levels].T @ right[:, levels]))

    for j in range(problem.outputs):
        if j == 0 or not family.quadratic:  # least squares has one Hessian for all outputs
            influence = expected = np.linalg.solve(_gram(rows, information[:, j], basis), in_basis)
            if family.is_deviance and not family.fixed_dispersion:  # Poisson and binomial Hessians do not depend on y
                influence = np.linalg.solve(_gram(rows, curvature[:, j], basis), in_basis)
        keep("classical", in_basis, expected * (dispersion[j] / total))
        if freedom:  # a saturated model has no residuals to take robust errors from
            squares = slope[:, j] ** 2 * (rows.share * total if family.weights_are_trials else 1)
            divisor = freedom if family.quadratic else total
            keep("robust", influence, _gram(rows, squares, basis) @ influence / divisor)
        if clusters is not None and clusters.count > 1:
            correction = clusters.count / (clusters.count - 1) * (count - 1) / freedom
            keep("cluster", influence, clusters.squared_sums(slope[:, j], basis) @ influence * correction)
    found: dict[str, Any] = {"freedom": freedom if family.quadratic else None, "clusters": clusters and clusters.count}
    found["statistics"] = {name: values.tolist() for name, values in statistics.items()}
    found["statistics"]["residual_df"] = [freedom] * problem.outputs
    if levels:
        found["levels"] = {"drift": packed(drift[:, levels].T @ drift[:, levels]), "sizes": sizes[levels].tolist()}
        found["levels"] |= covariances | {"unit": unit}
    return found | errors


class _Clusters:
    """The rows that have a weight, in the order of their groups. A group may lie in several processes."""

    def __init__(self, rows: Rows, groups: np.ndarray) -> None:
        counted = np.flatnonzero(to_numpy(rows.share))
        labels = rows.comm.unique(groups[counted])
        codes = np.searchsorted(labels, groups[counted])
        order = np.argsort(codes, kind="stable")
        self.rows, self.count, self.positions, self.codes = rows, len(labels), counted[order], codes[order]

    def squared_sums(self, slope: Array, basis: np.ndarray) -> np.ndarray:
        """Σ t·tᵀ over the clusters, where t is a cluster's part of the mean gradient, in this basis."""
        rows, step, total = self.rows, BLOCK_VALUES // len(basis), np.zeros((len(basis), len(basis)))
        factor = to_numpy(rows.share * slope)
        for first in range(0, self.count, step):
            sums = np.zeros((min(step, self.count - first), len(basis)))
            low, high = np.searchsorted(self.codes, [first, first + step])
            for start in range(low, high, step):
                span = slice(start, min(start + step, high))
                own = self.positions[span]
                part = rows.replace(matrix=rows.matrix.rows(own), share=rows.share[own], comm=LOCAL)
                entries = factor[own], (self.codes[span] - first, np.arange(len(own)))
                sums += scipy.sparse.csr_array(entries, (len(sums), len(own))) @ to_numpy(part.scores(basis))
            (sums,) = rows.comm.sums(sums)
            total += sums.T @ sums
        return total


def _gram(rows: Rows, factor: Array, basis: np.ndarray) -> np.ndarray:
    """`rows.gram` in the basis. Changing the basis afterwards is much faster, and safe for well-conditioned columns."""
    if abs(basis).max() * (1 + abs(rows.coordinates.shift * rows.coordinates.gain).max()) < AMPLIFICATION:
        return basis @ rows.gram(factor) @ basis.T
    return rows.gram(factor, basis)


def _expected_curvature(problem: Any, scores: Array) -> Array:
    """A deviance's curvature is linear in the target, so its expectation is its value at the predicted mean."""
    offset = problem.loss.parts(problem.rows.target)[1]
    mean = like(problem.loss.inner.inverse_link(as_tensor(scores + offset)), scores)
    return problem.loss.derivatives(scores, namespace(scores).hstack([mean, offset]))[2]


@np.errstate(all="ignore")
def _of_least_squares(mse: np.ndarray, total: float, freedom: float, unit: float) -> tuple[np.ndarray, Statistics]:
    """The φ of the classical covariance, and the statistics of normal errors. `mse` is in the square of `unit`."""
    deviance = mse * total * unit * unit
    log_likelihood = -total / 2 * (np.log(2 * np.pi * mse) + 2 * np.log(unit) + 1)
    statistics = {"deviance": deviance, "dispersion": deviance / freedom, "log_likelihood": log_likelihood}
    return 2 * mse * total / freedom, statistics  # the loss is twice the half deviance, and so is its φ


@np.errstate(all="ignore")
def _of_likelihood(
    family: Loss, problem: Problem, scores: Array, value: Array, pearson: Array, freedom: float
) -> tuple[np.ndarray, Statistics]:
    """The same for a logistic or generalised linear model, from each row's loss and squared Pearson residuals."""
    rows, total, outputs = problem.rows, problem.rows.total_weight, range(problem.outputs)
    if problem.outputs > 1:  # the rows' losses are sums over the outputs
        value = problem.loss.value(as_tensor(scores), as_tensor(rows.target))
    deviance = 2 * total * rows.mean(rows.array(value)).clip(0)
    dispersion, statistics = np.ones(problem.outputs), {"deviance": deviance}
    saturated = np.zeros(problem.outputs)  # a perfect prediction of a label has probability 1
    if family.is_deviance:
        estimate = total * rows.mean(pearson) / (freedom or np.nan)
        if family.fixed_dispersion:
            statistics["pearson_dispersion"] = estimate
        else:
            dispersion = estimate
        weight = to_numpy(rows.share) * total
        target, weight = to_numpy(rows.target)[weight > 0], weight[weight > 0]
        own = [family.saturated_log_likelihood(target[:, j], weight, dispersion[j]) for j in outputs]
        (saturated,) = rows.comm.sums(np.array(own))
    return dispersion, statistics | {"dispersion": dispersion, "log_likelihood": saturated - deviance / dispersion / 2}


def _obstacle(model: Model, problem: Problem, report: Report) -> str | None:
    loss = problem.loss
    if report.message.startswith(OWN_OBJECTIVE):
        return "the usual formulas do not hold for a subclass's own objective"
    if model.fitted_state.windowing:
        return "the usual formulas need independent rows, and the windows of a series overlap"
    if problem.penalty.regulariser.is_bounded:
        return "the usual formulas do not hold for coefficients that bounds may hold back"
    if not problem.penalty.is_zero:
        return 'a penalty biases the coefficients, so intervals around them would mislead; use penalty="none"'
    if not (loss.quadratic or loss.log_odds or loss.is_deviance):
        return f"the usual formulas hold for least squares and generalised linear models, not for {model.settings.loss}"
    if loss.soft and not loss.is_deviance:
        return "the usual formulas hold for observed labels, not for probabilities or smoothed labels"
    if not (loss.quadratic or loss.is_deviance or model.fitted_state.multilabel) and problem.outputs > 1:
        return "with three classes or more, a class's coefficients mean something only beside another's"
    if model.fitted_state.class_weights is not None:
        return "class weights make the rows count for more or less than was observed"
    if not report.converged:
        return report.message or 'the fit has not reached the optimum; use solver="auto"'
    if problem.rows.width > MOST_WEIGHTS:
        return f"they are computed for up to {MOST_WEIGHTS:,} coefficients"
    return None
