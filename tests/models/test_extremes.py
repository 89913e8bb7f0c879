"""Timestamps, fill values and outliers: the right answer, or a warning."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from torchlin import (
    ConvergenceWarning,
    InputError,
    Lasso,
    LinearClassifier,
    LinearRegressor,
    LogisticRegression,
    Loss,
    Ridge,
    regularization_path,
)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 3))
    return X, X @ [1, 2, 3] + rng.standard_normal(1000)


@pytest.mark.parametrize("kind", [Ridge, Lasso])
@pytest.mark.parametrize("split", ["blocks", "shuffled", "time"])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_fold_losses_do_not_depend_on_a_column_s_offset(rows, kind, split, store):
    X, y = rows
    near, far = (kind(alpha="cv", alphas=8, cv_split=split).fit(store(X + np.array([t, 0, 0])), y) for t in (0, 1.7e8))
    assert_allclose(far.cv_results_["fold_losses"], near.cv_results_["fold_losses"], rtol=1e-6)


@pytest.mark.parametrize("fill", [999999999, 1e20, 9.97e36])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("settings", [{}, {"loss": "huber"}, {"alpha": "cv", "alphas": 8, "cv_split": "shuffled"}])
def test_values_in_rows_of_weight_zero_do_not_matter(rows, fill, store, settings):
    (X, y), weight = rows, np.arange(1000) >= 600
    expected = LinearRegressor(**settings).fit(X, y, weight).coef_
    X[:600, 0] = fill
    assert_allclose(LinearRegressor(**settings).fit(store(X), y, weight).coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
@pytest.mark.parametrize("penalty", ["none", "l2", "l1"])
@pytest.mark.parametrize(("size", "count"), [(1e15, 1), (1e30, 1), (1e18, 50)])
def test_outliers_that_drown_a_column_void_the_proof(rows, loss, penalty, size, count):
    X, y = rows
    X[np.flatnonzero(y > 0)[:count], 1] = size
    with pytest.warns(ConvergenceWarning, match="column 1 has outliers"):
        report = LinearClassifier(loss=loss, penalty=penalty, alpha=1e-3, standardize=False).fit(X, y > 0).report_
    assert (report.gap, report.converged) == (None, False)


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
def test_an_outlier_does_not_raise_huber_s_default_penalty(rows, penalty):
    X, y = rows
    y[0] = 999999
    assert_allclose(LinearRegressor(loss="huber", penalty=penalty).fit(X, y).coef_, [1, 2, 3], atol=0.15)


def test_a_far_target_does_not_make_j_count_as_zero(rows):
    class Smooth(Loss):
        name = "smooth_absolute"

        def value(self, scores, target):
            return ((scores - target) ** 2 + 1).sqrt() - 1

    X, y = rows
    for steps in range(10, 25):  # float32 cannot hold this intercept to within tol
        with pytest.warns(ConvergenceWarning):
            LinearRegressor(loss=Smooth, max_iter=steps).fit(X.astype(np.float32), y + 1e6)


def test_wide_ridge_beside_a_raw_timestamp():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 400))
    y, X[:, 0] = X[:, 1:6].sum(axis=1) + rng.standard_normal(100), 1.7e9 + 3e7 * X[:, 0]
    assert Ridge(alpha=1.0, standardize=False).fit(X, y).report_.converged


def test_a_path_ends_at_alpha_zero_as_fit_does(rows):
    X, y = rows
    twice = regularization_path(Lasso(), X[:, [0, 0, 1]], y, alphas=[0.1, 0]).coefs[1]
    assert twice[0] == pytest.approx(twice[1])
    rare = np.arange(1000) == np.argmax(y > 0)
    with pytest.warns(ConvergenceWarning, match="alpha=0"):
        regularization_path(LogisticRegression(), np.column_stack([X, rare]), y > 0, alphas=[0.1, 0])


def test_softmax_certifies_classes_that_it_separates_with_a_wide_margin():
    for seed in range(12):
        X = np.random.default_rng(seed).random((15, 30))
        assert LinearClassifier().fit(X, np.arange(15) % 3).report_.converged


@pytest.mark.parametrize("value", [0.1, 1.1e200, 1.1e-200])
def test_a_constant_target_of_any_size_is_fitted_exactly(value):
    model = Ridge().fit(np.random.default_rng(0).standard_normal((30, 2)), np.full(30, value))
    assert model.intercept_ == value
    assert not model.coef_.any()


def test_targets_whose_differences_overflow_are_refused():
    with pytest.raises(InputError, match="differences between the targets overflow"):
        Ridge().fit(np.eye(3), [1.7e308, -1.7e308, 0.0])
