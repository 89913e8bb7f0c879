"""Paths, cross-validation and the default α under a penalty that a user has written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.problem.cases import scaled_problem, standardised
from tests.solvers.own_penalties import NonNegative, OwnL1, Pairs, own_case
from torchlin.objective.penalties import ElasticNetPenalty, Penalty
from torchlin.selection.defaults import default_penalty
from torchlin.selection.folds import make_folds
from torchlin.selection.path import alpha_grid, solve_path
from torchlin.selection.validation import cross_validate


@pytest.mark.parametrize("standardize", [True, False])
def test_a_path_runs_from_no_weights_to_all(standardize):
    problem = scaled_problem(own_case("logistic", standardize=standardize), Pairs())[0]
    points = list(solve_path(problem, alpha_grid(problem, 5)))
    assert all(point.converged for point in points)
    assert not points[0].weights[:, :-1].any()
    assert points[-1].weights.all()


def test_a_constraint_gets_a_finite_grid():
    grid = alpha_grid(scaled_problem(own_case("mse"), NonNegative())[0], 3)
    assert ((grid > 0) & (grid < np.inf)).all()


@pytest.mark.parametrize("conjugate", [OwnL1.conjugate, Penalty.conjugate], ids=["with a gap", "without"])
def test_cross_validation_of_an_own_l1_is_the_lassos(conjugate):
    standardisation, rows = standardised(own_case("mse"))
    rows, folds = standardisation.centre_target(rows)[0], make_folds(3, "auto", len(rows), None, None)
    penalties = type("Own", (OwnL1,), {"conjugate": conjugate})(), ElasticNetPenalty(1.0)
    own, lasso = (cross_validate(standardisation, rows, folds, [1.0, 0.1, 0.01], [penalty]) for penalty in penalties)
    assert_allclose(own.fold_losses, lasso.fold_losses, rtol=1e-5)
    assert own.choose("best") == (lasso.choose("best")[0], 0.0)


def test_the_default_alpha_is_plain():
    penalty = Pairs()
    assert default_penalty(scaled_problem(own_case("mse"), penalty)[0], np.array([1e3])) == (1e-4, penalty)
