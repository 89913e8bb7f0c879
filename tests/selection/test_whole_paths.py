"""The methods that solve a whole path. The solvers for single fits would hide their faults, so those are turned off."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from tests.reference import Case, make_data
from torchlin import LinearClassifier, regularization_path
from torchlin.rows import Rows
from torchlin.rows.compression import compressed
from torchlin.selection import path as paths
from torchlin.selection import validation
from torchlin.solvers.linalg import covariance
from torchlin.solvers.smooth import l1_path, l2_path

SHAPES = {
    "tall": {},
    "wide": {"rows": 30, "columns": 200},
    "sparse": {"rows": 200, "columns": 25, "density": 0.3},
    "four classes": {"classes": 4, "columns": 12},
    "four sparse classes": {"classes": 4, "columns": 25, "density": 0.3},
}
ALPHAS = np.geomspace(0.3, 0.01, 30)


@pytest.fixture
def no_single_fits(monkeypatch):
    monkeypatch.setattr(paths, "make_solver", None)


def check_against_cvxpy(case, path, positions):
    for k in positions:
        case.alpha = path.alphas[k]
        assert path.objectives[k] == pytest.approx(case.objective(path.coefs[k], path.intercepts[k]), rel=1e-10)
        assert path.objectives[k] - path.gaps[k] <= case.optimum() * (1 + 1e-11)


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
@pytest.mark.parametrize(
    ("loss", "shape"),
    [("logistic", shape) for shape in SHAPES] + [("mse", "wide"), ("huber", "tall"), ("squared_hinge", "four classes")],
)
def test_an_l1_path_proves_each_point_by_itself(loss, shape, penalty, no_single_fits):
    X, y = make_data(loss, **SHAPES[shape])
    case = Case(X, y, loss, penalty, weight=np.random.default_rng(1).exponential(size=len(y)))
    path = regularization_path(case.model(), X, y, case.weight, alphas=ALPHAS)
    assert (path.gaps <= 1e-6 * path.objectives).all()
    check_against_cvxpy(case, path, [14, 29])


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.booleans(), st.booleans(), st.sampled_from([0.1, 1e-3]))
def test_the_gap_of_a_rough_l1_path_covers_its_error(seed, classes, standardize, intercept, tol):
    X, y = make_data("logistic", rows=60, seed=seed, classes=classes)
    case = Case(X, y, "logistic", "l1", standardize=standardize, intercept=intercept)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(l1_path, "SMALL", 0)  # or it would go on far beyond tol
        path = regularization_path(case.model(tol=tol), X, y, alphas=ALPHAS[::4])
    check_against_cvxpy(case, path, [3, 7])


def test_a_path_goes_on_where_its_working_set_outgrows_the_hessian(monkeypatch):
    case = Case(*make_data("logistic", rows=60, columns=200), "logistic", "elasticnet")
    monkeypatch.setattr(l1_path, "MOST_WEIGHTS", 30)
    path = regularization_path(case.model(), case.X, case.y, alphas=ALPHAS[::3])
    assert np.count_nonzero(path.coefs[-1]) > 30
    assert (path.gaps <= 1e-6 * path.objectives).all()
    check_against_cvxpy(case, path, [9])


def test_scaled_indicators_are_stored_sparsely_and_give_the_same_path(no_single_fits):
    X, y = make_data("logistic", rows=3000, columns=80, density=0.03)
    dense = (X.toarray() - 0.3) * 7
    assert compressed(Rows.of(dense, y[:, None])).size == X.nnz
    model = Case(X, y, "logistic", "l1").model(tol=1e-12)
    theirs, ours = (regularization_path(model, features, y, alphas=ALPHAS / 20) for features in (X, dense))
    assert ours.coefs[-1].any()
    assert_allclose(7 * ours.coefs, theirs.coefs, atol=1e-6)


@pytest.mark.parametrize("penalty", ["l2", "group"])
def test_a_single_fit_on_many_dense_indicators_equals_that_on_sparse_rows(penalty):
    X, y = make_data("logistic", rows=1500, columns=210, density=0.05)
    groups = {"penalty_groups": np.arange(210) // 3} if penalty == "group" else {}
    sparse, dense = (
        LinearClassifier(penalty=penalty, alpha=0.003, **groups).fit(features, y) for features in (X, X.toarray() - 5)
    )
    assert sparse.report_.converged
    assert dense.report_.converged
    assert_allclose(dense.scores(X.toarray() - 5), sparse.scores(X), atol=1e-3)


def test_a_sparse_copy_is_not_centred_on_rows_that_have_no_weight():
    X, y = make_data("logistic", rows=1500, columns=210, density=0.03)
    X, weight = X.toarray(), 1.0 * (np.arange(1500) % 5 == 1)
    X[weight == 0, 0] = 1e12
    model = LinearClassifier(alpha=0.01)
    expected = model.fit(X[1::5], y[1::5]).report_.objective
    assert model.fit(X, y, weight).report_.converged
    assert_allclose(model.report_.objective, expected, rtol=1e-6)


def test_rows_that_a_sample_takes_for_sparse_stay_dense():
    X = np.random.default_rng(0).standard_normal((500, 8))
    X[::11] = 0
    assert compressed(Rows.of(X, X[:, :1], origin=np.zeros(8))).size == X.size


def fold_losses_by_single_fits(case, folds, alphas):
    def loss_of(alpha, train, test):
        fitted = case.model(alpha=alpha, tol=1e-10).fit(case.X[train], case.y[train], case.weight[train])
        return fitted.evaluate(case.X[test], case.y[test], case.weight[test])["loss"]

    return [[loss_of(alpha, *fold) for fold in folds] for alpha in alphas]


def large_case(loss, classes=2, **options):
    """It has a column that is constant in one fold's training rows, and one whose spread differs between the folds."""
    X, y = make_data(loss, rows=5100, columns=40, classes=classes)
    X[1700:, 5], X[:1700, 6] = 2.0, 3 * X[:1700, 6]
    return Case(X, y, loss, "l2", weight=np.random.default_rng(1).exponential(size=len(y)), **options)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("logistic", {"classes": 3}),
        ("logistic", {"standardize": False}),
        ("logistic", {"intercept": False}),
        ("squared_hinge", {"classes": 3}),
        ("huber", {}),
    ],
)
def test_l2_folds_that_are_solved_together_are_fits_on_their_own_rows(loss, options, monkeypatch):
    case, folds, alphas = large_case(loss, **options), list(KFold(3).split(range(5100))), np.geomspace(1, 1e-3, 5)
    monkeypatch.setattr(paths, "make_solver", None)
    model = case.fit(alpha="cv", cv=folds, alphas=alphas, tol=1e-10)
    assert_allclose(model.cv_results_["fold_losses"], fold_losses_by_single_fits(case, folds, alphas), rtol=1e-5)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("loss", "classes", "options"),
    [
        ("logistic", 4, {}),
        ("logistic", 2, {"intercept": False}),
        ("huber", 2, {"standardize": False}),
        ("hinge", 2, {}),
    ],
)
def test_l2_folds_of_wide_rows_are_solved_in_their_span_and_are_fits_on_their_own_rows(
    loss, classes, options, store, monkeypatch
):
    X, y = make_data(loss, rows=45, columns=150, classes=classes)
    X[15:, 5] = 2.0
    case = Case(store(X), y, loss, "l2", weight=np.random.default_rng(1).exponential(size=45), **options)
    folds, alphas = list(KFold(3).split(X)), np.geomspace(10, 1e-2, 4)
    expected = fold_losses_by_single_fits(case, folds, alphas)
    monkeypatch.setattr(validation, "in_row_span", spy := mock.Mock(wraps=validation.in_row_span))
    assert_allclose(
        case.fit(alpha="cv", cv=folds, alphas=alphas, tol=1e-10).cv_results_["fold_losses"], expected, rtol=1e-4
    )
    assert spy.call_count == 3


def test_a_softmax_path_decomposes_the_covariance_once_for_many_alphas(monkeypatch):
    case, alphas = (
        Case(*make_data("logistic", rows=150, columns=80, classes=4), "logistic", "l2"),
        np.geomspace(1, 1e-5, 11),
    )
    monkeypatch.setattr(covariance, "_diagonalise", spy := mock.Mock(wraps=covariance._diagonalise))
    path = regularization_path(case.model(), case.X, case.y, alphas=alphas)
    assert spy.call_count == 2
    assert_allclose(path.objectives, [case.fit(alpha=alpha).report_.objective for alpha in alphas], rtol=2e-6)


def test_l2_folds_go_on_one_by_one_where_they_cannot_be_solved_together(monkeypatch):
    case, folds, alphas = large_case("logistic"), list(KFold(3).split(range(5100))), [1e3, 1e-3, 0.0]
    case.X = sp.csr_array(case.X)
    monkeypatch.setattr(l2_path, "MOST_UPDATES", 5)
    model = case.fit(alpha="cv", cv=folds, alphas=alphas, tol=1e-10)
    assert_allclose(model.cv_results_["fold_losses"], fold_losses_by_single_fits(case, folds, alphas), rtol=1e-5)
