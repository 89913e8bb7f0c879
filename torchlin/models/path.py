"""A model's coefficients for a whole range of α."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchlin.data.inputs import training_data
from torchlin.errors import ConvergenceWarning, InputError
from torchlin.models.fitting import refits, trial_choice
from torchlin.models.module import LinearModel
from torchlin.models.problems import ProblemBuilder
from torchlin.models.settings import check_alphas, plain
from torchlin.rows import serial_blas
from torchlin.selection.path import PathPoint, alpha_grid, solve_path


@dataclass(frozen=True)
class Path:
    """Each field has one entry per α."""

    alphas: np.ndarray
    coefs: np.ndarray
    """Each in the shape of the model's `coef_`."""
    intercepts: np.ndarray
    objectives: np.ndarray
    gaps: np.ndarray
    """Upper bounds on J − J*. They are NaN for an objective that has no certificate, such as a subclass's own."""


def regularization_path(
    model: LinearModel, X: Any, y: Any, sample_weight: Any = None, *, alphas: Any = 100, offset: Any = None
) -> Path:
    """Certified fits with the settings of `model`, each started from the one before. The model is not changed.

    `alphas` is a list of values, which keep their order, or their number. These then fall geometrically, for an L1
    penalty from the α at which all coefficients are zero.
    """
    settings = model.settings
    if settings.penalty == "none" or len(settings.penalties) > 1:
        raise InputError(
            'A path needs one penalty to vary: "l1", "l2", "group", or "elasticnet" with a single l1_ratio.'
        )
    data = training_data(X, y, sample_weight, None, model.target_kind.has_classes, offset)
    with serial_blas():
        builder = ProblemBuilder(settings, model.target_kind, data)
        (penalty,) = builder.penalties
        builder.check_path_memory(alphas := check_alphas(plain(alphas)))
        problem, scaling = builder.unpenalised
        grid = alpha_grid(problem := problem.changed(regulariser=penalty), alphas)
        order, choice = np.argsort(-grid, kind="stable"), trial_choice(model, builder)
        if choice is not None and choice.needs_autograd:
            fits: Iterable[PathPoint] = map(_point_of, refits(model, builder, data, grid[order], penalty.l1_ratio))
        else:
            if choice is not None:
                choice.warn_of_unseen()
            solver, max_iter = (settings.solver, settings.max_iter) if settings.exact else ("auto", None)
            fits = solve_path(problem, grid[order], solver, max_iter)
        coefs, intercepts = (np.empty((len(grid), *part.shape)) for part in scaling.to_user(problem.zeros()))
        objectives, gaps, converged = np.empty(len(grid)), np.empty(len(grid)), np.empty(len(grid), dtype=bool)
        for k, fit in zip(order, fits, strict=True):
            coefs[k], intercepts[k] = scaling.to_user(fit.weights, penalty)
            objectives[k], gaps[k], converged[k] = fit.objective, fit.gap, fit.converged
    if not converged.all():
        warnings.warn(
            f"{(~converged).sum()} of {len(grid)} fits did not converge, the first at alpha="
            f"{grid[~converged].max():.3g}. Fit the model at that alpha to learn why, or raise the smallest alpha.",
            ConvergenceWarning,
            stacklevel=2,
        )
    flat = builder.state.flat and not model.target_kind.has_classes
    return Path(grid, coefs[:, 0] if flat else coefs, intercepts[:, 0] if flat else intercepts, objectives, gaps)


def _point_of(model: LinearModel) -> PathPoint:
    """A fit that ends short has warned by itself."""
    report = model.report_
    return PathPoint(model.variables.read(), report.objective, np.nan if report.gap is None else report.gap, True)
