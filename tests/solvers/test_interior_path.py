"""The batched interior-point path for the losses with a kink."""

import numpy as np
import pytest

from tests.problem.cases import scaled_problem
from tests.reference import Case, make_data
from torchlin import regularization_path
from torchlin.solvers.nonsmooth import path

ALPHAS = np.array([0.3, 0.02, 0.001])
CASES = [
    ("hinge", "l1", {"rows": 51, "classes": 3}, {}),
    ("hinge", "l1", {"rows": 20, "columns": 40}, {}),
    ("hinge", "l2", {"rows": 20, "columns": 40}, {"intercept": False}),
    ("absolute", "l1", {"rows": 51, "density": 0.5}, {"standardize": False}),
    ("absolute", "l2", {"rows": 51}, {"weight": np.arange(51.0) % 3}),
    ("quantile", "elasticnet", {"rows": 20, "columns": 40}, {"weight": np.arange(20.0) % 3}),
]


@pytest.mark.parametrize(("loss", "penalty", "shape", "settings"), CASES)
@pytest.mark.parametrize("steps", [4, path.MOST_STEPS])
def test_gaps_hold_against_cvxpy_even_when_cut_short(monkeypatch, loss, penalty, shape, settings, steps):
    is_cut_short = steps < path.MOST_STEPS
    monkeypatch.setattr(path, "MOST_STEPS", steps)
    monkeypatch.setattr(path, "BATCH_KINKS", 130)  # so that the path takes several batches
    case = Case(*make_data(loss, **shape), loss, penalty, **settings)
    problem, scaling = scaled_problem(case)
    fits = list(path.interior_path(problem, ALPHAS))
    for case.alpha, (weights, reported, bound) in zip(ALPHAS, fits, strict=True):
        objective = case.objective(*scaling.to_user(weights))
        assert reported == pytest.approx(objective, rel=1e-9)
        assert objective - case.optimum() <= problem.gap(reported, bound) + 1e-12
    # A tiny weight may be mistaken for zero. The gap shows it, and that fit is then solved alone.
    assert sum(fit.objective - fit.bound <= 1e-6 * fit.objective for fit in fits) >= len(ALPHAS) - 1 or is_cut_short


def test_weights_are_exactly_zero_where_those_of_a_single_fit_are():
    case = Case(*make_data("absolute", rows=51, columns=10), "absolute", "l1")
    fits = regularization_path(case.model(), case.X, case.y, alphas=[5.0, 0.1, 0.05])
    for case.alpha, coef in zip(fits.alphas, fits.coefs, strict=True):
        assert (coef == 0).any()
        assert ((coef == 0) == (case.fit().coef_ == 0)).all()


def test_fits_that_the_batch_leaves_unfinished_are_solved_alone(monkeypatch):
    monkeypatch.setattr(path, "MOST_STEPS", 2)
    case = Case(*make_data("absolute", rows=51), "absolute", "l1")
    fits = regularization_path(case.model(), case.X, case.y, alphas=[0.1, 0.0, 0.01])
    assert (fits.gaps <= 1e-6 * fits.objectives).all()
