import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from tests.reference import make_data
from torchlin import LinearRegression, LinearRegressor, LogisticRegression, Ridge

X, Y = make_data("mse")
LABELS = make_data("logistic")[1]
DESIGN = np.column_stack([np.ones(len(X)), X])


def sandwich(curvature, slope):
    bread = np.linalg.inv(DESIGN.T * curvature @ DESIGN)
    return np.sqrt(np.diag(bread @ (DESIGN.T * slope**2 @ DESIGN) @ bread))


def test_interval_and_p_value_of_a_line():
    line, table = scipy.stats.linregress(X[:, 0], Y), LinearRegression().fit(X[:, :1], Y).summary(level=0.9).table
    assert_allclose(table["std_error"], [line.intercept_stderr, line.stderr])
    assert_allclose(table.loc["x0", ["lower", "upper"]], scipy.stats.t.interval(0.9, 148, line.slope, line.stderr))
    assert table.loc["x0", "p_value"] == pytest.approx(line.pvalue)


def test_robust_errors_are_the_sandwich():
    model = LinearRegression().fit(X, Y)
    expected = sandwich(1.0, model.predict(X) - Y) * np.sqrt(150 / 143)
    assert_allclose(model.summary(robust=True).table["std_error"], expected)
    model = LogisticRegression(penalty="none").fit(X, LABELS)
    p = model.predict_proba(X)[:, 1]
    assert_allclose(model.summary(robust=True).table["std_error"], sandwich(p * (1 - p), p - LABELS))


@pytest.mark.parametrize("robust", [False, True])
def test_weights_count_as_copies_for_each_target(robust):
    weight, targets = np.arange(150) % 3, np.column_stack([Y, Y**2])
    table = LinearRegression().fit(X, targets, weight).summary(robust=robust).table
    copied = LinearRegression().fit(X.repeat(weight, axis=0), targets[:, 1].repeat(weight)).summary(robust=robust).table
    assert_allclose(table.loc[1], copied, rtol=1e-6)


def test_undetermined_coefficients_get_no_error():
    summary = LinearRegression().fit(np.column_stack([X, 2 * X[:, 0], np.ones(150)]), Y).summary()
    errors = summary.table["std_error"]
    assert errors.index[errors.isna()].tolist() == ["x0", "x6", "x7"]
    assert_allclose(errors.dropna(), LinearRegression().fit(X, Y).summary().table["std_error"].drop("x0"))
    assert "collinear" in str(summary)


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (Ridge(), Y, "penalty biases"),
        (LinearRegressor(loss="absolute", penalty="none"), Y, "not for absolute"),
        (LinearRegression(solver="gd", max_iter=2), Y, "not reached the optimum"),
        (LogisticRegression(penalty="none", class_weight="balanced"), LABELS, "class weights"),
        (LogisticRegression(penalty="none"), np.arange(150) % 3, "three classes"),
    ],
)
def test_invalid_errors_are_left_out_with_the_reason(model, y, reason):
    summary = model.fit(X, y).summary()
    assert summary.table.columns.tolist() == ["coefficient"]
    assert reason in str(summary)
