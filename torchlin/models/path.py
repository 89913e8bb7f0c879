"""A model's coefficients for a whole range of α."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchlin.data.inputs import training_data
from torchlin.errors import ConvergenceWarning, InputError
from torchlin.models.estimator import Estimator
from torchlin.models.posing import Posing
from torchlin.models.settings import check_alphas, plain
from torchlin.objective.losses.base import HAS_CLASSES
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.rows import serial_blas
from torchlin.selection.path import alpha_grid, solve_path


@dataclass(frozen=True)
class Path:
    """Each field has one entry per α."""

    alphas: np.ndarray
    coefs: np.ndarray
    """Each in the shape of the model's `coef_`."""
    intercepts: np.ndarray
    objectives: np.ndarray
    gaps: np.ndarray
    """Upper bounds on J − J*."""


def regularization_path(model: Estimator, X: Any, y: Any, sample_weight: Any = None, *, alphas: Any = 100) -> Path:
    """Certified fits with the settings of `model`, each started from the one before. The model is not changed.

    `alphas` is a list of values, which keep their order, or their number. These then fall geometrically, for an L1
    penalty from the α at which all coefficients are zero.
    """
    settings = model.settings
    if settings.penalty == "none" or len(settings.l1_ratios) > 1:
        raise InputError('A path needs one penalty to vary: "l1", "l2", or "elasticnet" with a single l1_ratio.')
    data = training_data(X, y, sample_weight, None, HAS_CLASSES[model.task])
    with serial_blas():
        posing = Posing(model, data, model.read_target(data))
        problem, scaling = posing.unpenalised
        problem = problem.changed(regulariser=ElasticNetPenalty(settings.l1_ratios[0]))
        grid = alpha_grid(problem, check_alphas(plain(alphas)))
        order = np.argsort(-grid, kind="stable")
        solver, max_iter = (settings.solver, settings.max_iter) if model.exact else ("auto", None)
        fits = list(solve_path(problem, grid[order], solver, max_iter))
    weights, objectives, gaps, converged = (np.array(field)[np.argsort(order)] for field in zip(*fits, strict=True))
    if not converged.all():
        warnings.warn(
            f"{(~converged).sum()} of {len(grid)} fits did not converge, the first at alpha="
            f"{grid[~converged].max():.3g}. Fit the model at that alpha to learn why, or raise the smallest alpha.",
            ConvergenceWarning,
            stacklevel=2,
        )
    coefs, intercepts = scaling.to_user(weights)
    flat = model.task == "regression" and posing.facts.flat
    return Path(grid, coefs[:, 0] if flat else coefs, intercepts[:, 0] if flat else intercepts, objectives, gaps)
