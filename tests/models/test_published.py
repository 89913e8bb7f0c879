"""Results from books, NIST and other libraries."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_svmlight_file

from torchlin import Lasso, LinearRegression, LinearRegressor, LinearSVM, LogisticRegression, Ridge

NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius", *(f"Wampler{number}" for number in range(1, 6))]


@pytest.mark.parametrize("name", NIST)
def test_nist(reference_data, name):
    path = reference_data / "nist" / f"{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", path.read_text(), re.MULTILINE), dtype=float)
    table, intercept = np.loadtxt(path, skiprows=60), not name.startswith("NoInt")
    X = table[:, 1:] if name == "Longley" else table[:, 1:] ** np.arange(1, len(certified) + 1 - intercept)
    model = LinearRegression(fit_intercept=intercept).fit(X, table[:, 0])
    found = model.summary().table
    assert_allclose(found["coefficient"], certified[:, 0], rtol=1e-7 if name == "Filip" else 1e-9)
    exact_fit = not certified[:, 1].any()
    assert_allclose(found["std_error"], certified[:, 1], rtol=1e-6, atol=1e-8 * exact_fit)
    assert model.report_.converged


@pytest.fixture(scope="module")
def prostate(reference_data):
    table = pd.read_csv(reference_data / "textbook" / "prostate.data", sep="\t", index_col=0)
    X, train = table.iloc[:, :8], table["train"] == "T"
    X = (X - X.mean()) / X.std()
    return X[train], table["lpsa"][train], X[~train], table["lpsa"][~train]


def test_prostate_least_squares(prostate):
    model = LinearRegression().fit(*prostate[:2])
    coefficients = [0.6795281, 0.2630531, -0.1414648, 0.2101466, 0.3052006, -0.2884928, -0.0213050, 0.2669558]
    assert_allclose([model.intercept_, *model.coef_], [2.4649329, *coefficients], atol=1e-7)
    assert model.evaluate(*prostate[2:])["mse"] == pytest.approx(0.521274, abs=1e-6)


def test_prostate_lasso(prostate):
    model = Lasso(alpha=0.4182).fit(*prostate[:2])
    assert_allclose([model.intercept_, *model.coef_], [2.468, 0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0], atol=6e-4)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 3, 4]


def test_prostate_ridge(prostate):
    model = Ridge(alpha=0.72657, standardize=False).fit(*prostate[:2])
    assert_allclose(model.coef_, [0.420, 0.238, -0.046, 0.162, 0.227, 0.000, 0.040, 0.133], atol=0.002)


def test_south_african_heart_disease(reference_data):
    table = pd.read_csv(reference_data / "textbook" / "SAheart.data")
    X = table[["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]]
    model = LogisticRegression(penalty="none").fit(X.assign(famhist=X["famhist"] == "Present"), table["chd"])
    found = model.summary().table
    coefficients = [-4.1295997, 0.0057607, 0.0795256, 0.1847793, 0.9391855, -0.0345434, 0.0006065, 0.0425412]
    assert_allclose(found["coefficient"], coefficients, atol=1e-7)
    errors = [0.9642, 0.00563, 0.02622, 0.05741, 0.22487, 0.02911, 0.00446, 0.01018]
    assert_allclose(found["std_error"], errors, rtol=2e-5, atol=6e-6)
    assert found.index.tolist() == ["(intercept)", *X.columns]


@pytest.mark.parametrize(
    ("quantile", "expected"),
    [(0.25, [95.48354, 0.4741032]), (0.5, [81.48225, 0.5601806]), (0.75, [62.39659, 0.6440141])],
)
def test_engel(reference_data, quantile, expected):
    table = pd.read_csv(reference_data / "textbook" / "engel.csv")
    model = LinearRegressor(loss="quantile", quantile=quantile, penalty="none").fit(table[["income"]], table["foodexp"])
    assert_allclose([model.intercept_, *model.coef_], expected, rtol=2e-7)


def test_stack_loss(reference_data):
    table = pd.read_csv(reference_data / "textbook" / "stackloss.csv")
    model = LinearRegressor(loss="absolute", penalty="none").fit(table.iloc[:, 1:], table["STACKLOSS"])
    assert_allclose([model.intercept_, *model.coef_], [-39.689855, 0.8318841, 0.5739130, -0.0608696], atol=2e-7)


def test_heights_and_weights():
    model = LinearRegression().fit([[160], [166], [172], [174], [180]], [56.3, 60.6, 65.1, 68.5, 75])
    assert_allclose([model.intercept_, *model.coef_, *model.predict([[176]])], [-93.273469, 0.9294218, 70.304762])


def test_diabetes():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = LinearRegression().fit(X, y)
    assert_allclose([model.intercept_, *model.coef_[[2, 8]]], [-334.56714, 5.6029621, 68.483125])
    assert model.evaluate(X, y)["r2"] == pytest.approx(0.5177484, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "preset", "alpha", "objective"),
    [
        ("a9a", LogisticRegression, 1e-4, 0.32441304),
        ("heart_scale", LinearSVM, 0.01, 0.3545200),
        ("vehicle.scale", LogisticRegression, 1e-3, 0.69622215),
    ],
)
def test_libsvm_sets(reference_data, name, preset, alpha, objective):
    X, y = load_svmlight_file(reference_data / "svmlight" / name)
    model = preset(alpha=alpha, standardize=False).fit(X, y)
    assert model.report_.objective == pytest.approx(objective, rel=1e-6)
    if name == "a9a":
        test = load_svmlight_file(reference_data / "svmlight" / "a9a.t", n_features=X.shape[1])
        assert model.evaluate(*test)["accuracy"] == pytest.approx(0.84982, abs=1e-4)


def test_wine_quality(reference_data):
    table = pd.read_csv(reference_data / "tables" / "winequality-red.csv", sep=";")
    X, y = table.drop(columns="quality"), table["quality"]
    assert LinearRegression().fit(X, y).evaluate(X, y)["r2"] == pytest.approx(0.360552, abs=1e-6)
