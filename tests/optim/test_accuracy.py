"""With its defaults, solver="autograd" ends within 1% of the optimum that an exact solver has proved."""

import math

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn import datasets

from torchlin import LinearClassifier, LinearRegressor
from torchlin.data import TableDataModule
from torchlin.data.loaders import gather
from torchlin.objective.losses import Loss

PENALTIES = ["none", "l2", "l1", "elasticnet"]
DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
CANCER = datasets.load_breast_cancer(return_X_y=True)
WINE = datasets.load_wine(return_X_y=True)


def fit_near_optimum(kind, X, y, weight=None, batch_size=256, max_iter=None, **settings):
    exact = kind(**settings).fit(X, y, weight)
    model = kind(solver="autograd", max_iter=max_iter, solver_options={"batch_size": batch_size}, **settings)
    model.fit(X, y, weight)
    excess = model.report_.objective - exact.report_.objective
    assert -exact.report_.gap <= excess <= 0.01 * exact.report_.objective
    assert model.report_.gap is None or model.report_.gap >= excess
    return model, exact


def read(path, task, target=None):
    module = TableDataModule(path, target, val_fraction=0, test_fraction=0, task=task)
    module.setup("fit")
    rows = gather(module.train_dataloader())
    return rows.features, rows.target


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["mse", "huber", "absolute", "quantile"])
def test_regression_in_dollars(loss, penalty):
    X, y = DIABETES
    fit_near_optimum(LinearRegressor, X * np.logspace(-4, 5, 10), 2000 * y, loss=loss, penalty=penalty, quantile=0.9)


@pytest.mark.parametrize("penalty", PENALTIES[1:])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "cross_entropy"])
@pytest.mark.parametrize("data", [CANCER, WINE], ids=["two classes", "three classes"])
def test_nearly_separable_classes(data, loss, penalty):
    fit_near_optimum(LinearClassifier, *data, loss=loss, penalty=penalty)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_small_batches(loss):
    fit_near_optimum(LinearClassifier, *WINE, batch_size=16, loss=loss, penalty="l1")


@pytest.mark.parametrize(
    ("kind", "data", "settings"),
    [
        (LinearRegressor, DIABETES, {"alpha": 4.0}),
        (LinearRegressor, DIABETES, {"alpha": 10.0, "penalty": "elasticnet", "l1_ratio": 0.99}),
        (LinearClassifier, CANCER, {"alpha": 0.01}),
        (LinearClassifier, WINE, {"alpha": 0.02}),
    ],
)
def test_l1_gives_the_zeros_of_the_optimum(kind, data, settings):
    model, exact = fit_near_optimum(kind, *data, batch_size=32, **{"penalty": "l1"} | settings)
    assert (exact.coef_ == 0).any()
    np.testing.assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


def test_the_subgradient_gives_no_zeros():
    settings = {"penalty": "l1", "alpha": 4.0}
    model = LinearRegressor(solver="autograd", solver_options={"proximal": False}, **settings).fit(*DIABETES)
    assert model.coef_.all()
    assert model.report_.objective < 1.01 * LinearRegressor(**settings).fit(*DIABETES).report_.objective


@pytest.mark.parametrize("loss", ["mse", "absolute"])
def test_housing_with_its_rare_level(reference_data, loss):
    data = read(reference_data / "tables/housing.csv", "regression", "median_house_value")
    fit_near_optimum(LinearRegressor, *data, max_iter=20, loss=loss)


def test_sparse_a9a_reaches_the_recomputed_objective(reference_data):
    X, y = read(reference_data / "svmlight/a9a", "classification")
    model = LinearClassifier(solver="autograd", alpha=1e-4, standardize=False, max_iter=10).fit(X, y)
    assert model.report_.objective == pytest.approx(0.32441304, rel=0.01)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("settings", [{"standardize": False}, {"fit_intercept": False}, {"class_weight": "balanced"}])
def test_other_settings(settings, penalty):
    fit_near_optimum(LinearClassifier, *CANCER, batch_size=64, penalty=penalty, **settings)


def test_sample_weights_and_text_labels():
    X, y = WINE
    weight = np.random.default_rng(0).exponential(size=len(y)) ** 2 * (np.arange(len(y)) % 7 > 0)
    fit_near_optimum(LinearClassifier, X, np.array(["c", "a", "b"])[y], weight, batch_size=32, alpha=0.01)


@pytest.mark.parametrize("loss", ["mse", "absolute"])
def test_each_of_several_targets_is_fitted_whatever_its_size(loss):
    X, y = DIABETES
    Y = np.column_stack([1e4 * y, 1e-3 * np.log(y)])
    model, exact = fit_near_optimum(LinearRegressor, X, Y, loss=loss, penalty="none")
    errors = [abs(each.predict(X) - Y).mean(axis=0) for each in (model, exact)]
    np.testing.assert_allclose(*errors, rtol=0.01)


@pytest.mark.parametrize("convert", [np.float32, scipy.sparse.csr_array, torch.tensor])
def test_other_kinds_of_matrix(convert):
    fit_near_optimum(LinearClassifier, convert(CANCER[0]), CANCER[1], loss="hinge", penalty="l1", alpha=0.01)


def test_collinear_and_constant_columns():
    X, y = DIABETES
    fit_near_optimum(LinearRegressor, np.column_stack([X, X[:, 0] + X[:, 1], np.ones(len(y))]), y, penalty="none")


def test_a_constant_target():
    model = LinearRegressor(solver="autograd", loss="absolute", max_iter=5).fit(DIABETES[0], np.full(442, 3.0))
    np.testing.assert_allclose(model.predict(DIABETES[0]), 3.0)


def test_a_loss_of_the_users_own():
    class SoftAbsolute(Loss):
        name = "soft_absolute_for_autograd"

        def value(self, scores, target):
            return torch.logaddexp(scores - target, target - scores) - math.log(2)

    fit_near_optimum(LinearRegressor, *DIABETES, loss=SoftAbsolute.name)


def test_a_kinked_loss_of_the_users_own():
    class OwnAbsolute(Loss):
        name, smooth = "own_absolute_for_autograd", False

        def value(self, scores, target):
            return (scores - target).abs()

    model = LinearRegressor(solver="autograd", loss=OwnAbsolute.name, penalty="none").fit(*DIABETES)
    exact = LinearRegressor(loss="absolute", penalty="none").fit(*DIABETES)
    assert model.report_.objective < 1.01 * exact.report_.objective


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_columns_too_many_for_a_matrix(penalty):
    generator = np.random.default_rng(0)
    X = scipy.sparse.random_array((300, 50_000), density=4e-4, rng=generator, format="csr")
    y = generator.integers(2, size=300)
    fit_near_optimum(LinearClassifier, X, y, penalty=penalty, alpha=1e-3, standardize=False)


def test_fit_repeats_exactly_and_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    with torch.no_grad():
        first, second = (LinearRegressor(solver="autograd", max_iter=3).fit(*DIABETES) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    assert first.report_.iterations == 3
    assert torch.equal(before, torch.get_rng_state())
