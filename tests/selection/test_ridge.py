"""Ridge's folds and paths on wide rows, and with an α per target. Expected values come from scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit

from torchlin import LinearRegression, Ridge, regularization_path

ALPHAS = [30.0, 1.0, 1e-3, 0.0]


def wide(columns=320):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(24, columns)) * generator.uniform(0.5, 2, columns) + 1
    X[:, 5] = np.arange(24) == 3  # it is constant in some folds
    weight = generator.uniform(0.2, 3, 24) * (np.arange(24) != 7)
    return X, X[:, :2] + generator.normal(size=(24, 2)) + 50, weight


def peer(X, y, weight, alpha, standardize=False, intercept=True):
    """The coefficients and the intercepts."""
    X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
    scale = np.sqrt(np.cov(X.T, aweights=weight, ddof=0).diagonal()) if standardize else np.ones(X.shape[1])
    scale[scale < 1e-12] = 1
    model = linear_model.Ridge(max(alpha, 1e-10) * weight.sum() / 2, solver="svd", fit_intercept=intercept)
    model.fit(X / scale, y, weight)
    return model.coef_ / scale, model.intercept_


def fold_losses(X, y, weight, splitter, alphas, **options):
    """Of shape (targets, α, folds)."""

    def losses(train, test, alpha):
        coef, intercept = peer(X[train], y[train], weight[train], alpha, **options)
        return np.average((X[test] @ coef.T + intercept - y[test]) ** 2, axis=0, weights=weight[test])

    return np.transpose([[losses(*fold, alpha) for alpha in alphas] for fold in splitter.split(X)])


@pytest.mark.parametrize(
    ("form", "columns", "splitter", "standardize", "intercept"),
    [
        (np.asarray, 320, KFold(3), False, True),
        (np.asarray, 320, KFold(3), True, True),
        (np.asfortranarray, 320, TimeSeriesSplit(2), False, False),
        (scipy.sparse.csr_array, 320, TimeSeriesSplit(2), False, True),
        (scipy.sparse.csr_array, 320, KFold(3), True, True),
        (np.asarray, 6, KFold(3), True, True),
    ],
)
def test_folds_have_the_losses_of_separate_fits(form, columns, splitter, standardize, intercept):
    X, y, weight = wide(columns)
    expected = fold_losses(X, y, weight, splitter, ALPHAS, standardize=standardize, intercept=intercept)
    options = {"alpha": "cv", "alphas": ALPHAS, "cv": splitter, "standardize": standardize, "fit_intercept": intercept}
    each, shared = (Ridge(**options, alpha_per_target=own).fit(form(X), y, weight) for own in (True, False))
    assert_allclose(each.cv_results_["fold_losses"], expected, rtol=1e-6)
    assert_allclose(shared.cv_results_["fold_losses"], expected.sum(axis=0), rtol=1e-6)
    assert each.report_.converged
    assert shared.report_.converged


@pytest.mark.filterwarnings("ignore::torchlin.ConvergenceWarning")  # of the last fit, which has the outlier
def test_a_held_out_outlier_does_not_round_the_training_rows_away():
    X, y, weight = wide()
    X[-1] += 1e8
    folds = [(np.arange(16), np.arange(16, 23))]
    found = Ridge(alpha="cv", alphas=[1.0], cv=folds, standardize=False).fit(X, y, weight).cv_results_
    coef, intercept = peer(X[:16], y[:16], weight[:16], 1.0)
    errors = ((X @ coef.T + intercept - y) ** 2).sum(axis=1)
    assert_allclose(found["mean_loss"], np.average(errors[16:23], weights=weight[16:23]), rtol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [1.0, 1e-4, 1e-7, 1e-10])
def test_a_repeated_row_with_another_target_counts_as_their_mean(alpha, intercept):
    (X, y, weight), options = wide(), {"standardize": False, "fit_intercept": intercept}
    X[1], merged = X[0], np.append([weight[:2].sum(), 0], weight[2:])
    means = np.vstack([np.average(y[:2], axis=0, weights=weight[:2]), y[1:]])
    fitted = Ridge(alpha=alpha, **options).fit(X, y, weight)
    assert_allclose(fitted.coef_, peer(X, means, merged, alpha, intercept=intercept)[0], atol=1e-9)

    folds = [(np.arange(16), np.arange(16, 24))]
    found = Ridge(alpha="cv", alphas=[alpha], cv=folds, **options).fit(X, y, weight).cv_results_["mean_loss"]
    coef, bias = peer(X[:16], means[:16], merged[:16], alpha, intercept=intercept)
    assert_allclose(found, np.average(((X @ coef.T + bias - y) ** 2).sum(axis=1)[16:], weights=weight[16:]), rtol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_wide_path_is_at_the_optimum_and_its_gaps_say_so(form, intercept):
    (X, y, weight), alphas = wide(), np.geomspace(1e3, 1e-3, 40)
    path = regularization_path(Ridge(standardize=False, fit_intercept=intercept), form(X), y, weight, alphas=alphas)
    for k in (0, 31, 32, 39):
        coef, bias = peer(X, y, weight, alphas[k], intercept=intercept)
        best = np.average(((X @ coef.T + bias - y) ** 2).sum(axis=1), weights=weight) + alphas[k] / 2 * (coef**2).sum()
        assert_allclose(path.coefs[k], coef, atol=1e-9)
        assert path.objectives[k] == pytest.approx(best, rel=1e-8)
        assert path.objectives[k] - path.gaps[k] <= best * (1 + 1e-11)
    assert (path.gaps <= 1e-6 * path.objectives).all()


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(alpha="cv", alphas=ALPHAS, cv=2)])
def test_wide_constant_columns_give_the_mean(model):
    model.fit(np.ones((6, 320)), np.arange(6.0))
    assert_allclose(model.predict(np.zeros((1, 320))), 2.5)
