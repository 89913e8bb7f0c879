"""Columns, targets and α at the edges of floating point, against the same problem at unit scale."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from sklearn import linear_model

from torchlin import (
    ConvergenceWarning,
    InputError,
    Lasso,
    LinearClassifier,
    LinearRegression,
    LinearRegressor,
    Loss,
    Ridge,
    regularization_path,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) + 1
Y = X @ [1, -2, 0.5] + 2 + RNG.normal(size=60)
SHARES = RNG.dirichlet(np.ones(7), 60)
OLS = linear_model.LinearRegression().fit(X, Y)


def fitted(loss, features, target=Y, **settings):
    if loss in ("logistic", "hinge"):
        return LinearClassifier(loss=loss, **settings).fit(features, target > 2)
    return LinearRegressor(loss=loss, **settings).fit(features, target)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("summed_in", "stored_in"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
@pytest.mark.parametrize("settings", [{}, {"loss": "huber"}, {"penalty": "l1", "alpha": "cv", "alphas": 4}])
def test_a_column_that_varies_by_rounding_alone_is_constant(store, summed_in, stored_in, settings):
    total = SHARES.astype(summed_in).sum(axis=1)
    assert total.std() > 0
    model, expected = (
        LinearRegressor(**settings).fit(store(np.c_[X, last].astype(stored_in)), Y) for last in (total, np.ones(60))
    )
    assert model.coef_[3] == 0
    assert_allclose(model.coef_, expected.coef_, rtol=1e-5)
    if "alpha" in settings:
        assert_allclose(model.cv_results_["fold_losses"], expected.cv_results_["fold_losses"], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rounding_is_constant_in_pieces_too(dtype):
    features = np.c_[X, SHARES.astype(dtype).sum(axis=1)].astype(dtype)
    assert Ridge().partial_fit(features[:30], Y[:30]).partial_fit(features[30:], Y[30:]).coef_[3] == 0


@pytest.mark.parametrize(
    "column",
    [
        1e9 + 1e-4 * X[:, 0],
        1e7 + (X[:, 0] > 1),
        np.float32(20240101 + np.arange(60) % 31),
        np.float32(1000 + 0.003 * (np.arange(4000) == 5)),
    ],
)
def test_small_real_variation_is_kept(column):
    target = column.astype(float) - column[0]
    assert_allclose(Ridge(alpha=1e-9).fit(column[:, None], target).coef_, 1, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e170, 1e300])
@pytest.mark.parametrize("loss", ["mse", "absolute", "logistic"])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_the_size_of_a_column_changes_nothing(scale, loss, store):
    units, plain = np.array([scale, 1, scale]), fitted(loss, X)
    model = fitted(loss, store(X * units))
    assert model.report_.objective == pytest.approx(plain.report_.objective, rel=1e-6)
    assert model.report_.objective - plain.report_.objective <= model.report_.gap + 1e-14
    assert_allclose(model.scores(X * units), plain.scores(X), atol=1e-2)
    raw = fitted(loss, store(X * scale), penalty="l1", alpha=0.01 * scale, standardize=False)
    assert_allclose(raw.coef_ * scale, fitted(loss, X, penalty="l1", alpha=0.01, standardize=False).coef_, atol=1e-2)


def test_tiny_values_that_cancel_in_the_mean_are_seen():
    signs = np.tile([1.0, -1.0], 32)[:, None]
    assert_allclose(LinearRegression().fit(sp.csr_array(signs * 1e-200), signs[:, 0]).coef_, 1e200)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e170, 1e300])
def test_an_objective_out_of_range_has_the_right_weights_and_no_gap(scale):
    with pytest.warns(ConvergenceWarning, match="range of float64"):
        model = LinearRegression().fit(X, Y * scale)
    assert (model.report_.gap, model.report_.converged) == (None, False)
    assert_allclose(model.coef_ / scale, OLS.coef_)
    assert model.evaluate(X, Y * scale)["r2"] == pytest.approx(OLS.score(X, Y))
    path, plain = (regularization_path(Lasso(), X, Y * size, alphas=3) for size in (scale, 1))
    assert_allclose(path.coefs / scale, plain.coefs, atol=1e-5)
    assert np.isnan(path.gaps).all()


@pytest.mark.parametrize("scale", [1e-120, 1e-49, 1e120])
@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_cross_validation_follows_the_size_of_the_target(scale, loss):
    model, plain = (Lasso(loss=loss, alpha="cv", alphas=4, cv=2).fit(X, Y * size) for size in (scale, 1))
    assert model.alpha_ / scale == pytest.approx(plain.alpha_, rel=1e-4)
    assert_allclose(model.cv_results_["mean_loss"] / scale**2, plain.cv_results_["mean_loss"], rtol=1e-3)


@pytest.mark.parametrize("loss", ["mse", "absolute", "logistic", "hinge"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_an_extreme_alpha_gives_the_limit(loss, penalty):
    for alpha, limit in ((1e-300, fitted(loss, X, penalty="none")), (1e300, fitted(loss, 0 * X))):
        report = fitted(loss, X, penalty=penalty, alpha=alpha).report_
        assert report.converged
        assert -1e-6 <= report.objective - limit.report_.objective <= report.gap + 1e-14


def test_p_values_do_not_depend_on_the_size_of_the_columns():
    tiny, plain = (LinearRegression().fit(X * size, Y).summary().table for size in (1e-200, 1))
    assert_allclose(tiny["p_value"], plain["p_value"], rtol=1e-6)


def test_a_target_at_which_a_loss_is_not_finite_is_refused():
    class Deviance(Loss):
        name = "deviance_without_a_domain"

        def value(self, scores, target):
            return scores - target.log() + target * torch.exp(-scores) - 1

    model = LinearRegressor(loss=Deviance).fit(X, abs(Y))
    for call in (model.fit, model.evaluate):
        with pytest.raises(InputError, match=r"target 0\.0 in row 3"):
            call(X, abs(Y) * (np.arange(60) != 3))


@pytest.mark.parametrize(
    ("columns", "target", "named"), [(1, 1e170, "target"), (1, 1e-170, "target"), (1e-170, 1, "column")]
)
def test_autograd_refuses_an_objective_that_float64_cannot_hold(columns, target, named):
    with pytest.raises(InputError, match=f"{named}'s spread is about"):
        Ridge(solver="autograd", standardize=False).fit(X * columns, Y * target)
