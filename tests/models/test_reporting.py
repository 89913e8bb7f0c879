"""Prediction intervals, `explain`, and the page that describes them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import torchlin
from tests.test_readme import python_blocks
from torchlin import InputError, LinearRegressor, LogisticRegression, NotFittedError, Ridge
from torchlin.data import TableDataModule
from torchlin.models import intervals

X, Y = load_diabetes(return_X_y=True, scaled=False)
OFFSET = np.log(X[:, 0] / 50)


def test_the_page_runs_as_written():
    exec("\n".join(python_blocks("docs/reporting.md")), names := {})
    assert_allclose(np.exp(names["shares"].sum(axis=1)), names["model"].predict(names["new"]))


@pytest.mark.parametrize(("level", "rank"), [(0.9, 90), (0.07, 7), (0.905, 91), (0.99, 99)])
def test_the_half_width_is_the_conformal_rank_of_each_target(level, rank, tmp_path):
    y = np.column_stack([Y, 1e9 + Y**2])
    torchlin.save(Ridge().fit(X[99:], y[99:]).calibrate_interval(X[:99], y[:99]), tmp_path / "model.ckpt")
    model = torchlin.load(tmp_path / "model.ckpt")
    reach = np.sort(abs(y[:99] - model.predict(X[:99])), axis=0)[rank - 1]
    lower, upper = model.predict_interval(torch.tensor(X), level=level)
    assert isinstance(lower, torch.Tensor)
    assert_allclose([model.predict(X) - lower.numpy(), upper.numpy() - model.predict(X)] / reach, 1, rtol=1e-10)


@pytest.mark.parametrize("loss", ["mse", "poisson", "gamma", "tweedie", "binomial"])
def test_each_held_out_row_is_covered_by_the_others_nine_times_in_ten(loss):
    y = Y / 350 if loss == "binomial" else Y
    model, covered = LinearRegressor(loss=loss).fit(X[50:], y[50:], offset=OFFSET[50:]), 0
    for row in range(50):
        others = np.delete(np.arange(50), row)
        model.calibrate_interval(X[others], y[others], offset=OFFSET[others])
        lower, upper = model.predict_interval(X[[row]], offset=OFFSET[[row]])
        covered += (lower <= y[row] <= upper).item()
    assert covered == 45


def test_a_link_widens_intervals_with_the_exposure_and_keeps_them_in_range():
    model = LinearRegressor(loss="poisson").fit(X[99:], Y[99:], offset=0).calibrate_interval(X[:99], Y[:99], offset=0)
    offset = np.log([1, 4, 1e-4])
    lower, upper = model.predict_interval(X[[0, 0, 0]], offset=offset)
    assert upper[1] - lower[1] == pytest.approx(2 * (upper[0] - lower[0]))
    assert lower[2] == 0
    with pytest.raises(InputError, match="offset"):
        model.predict_interval(X)
    model = LinearRegressor(loss="binomial").fit(X[99:], Y[99:] > 99).calibrate_interval(X[:99], Y[:99] > 99)
    assert (np.min(ends := model.predict_interval(X)), np.max(ends)) == (0, 1)


def test_thinned_residuals_round_up(monkeypatch):
    model = Ridge().fit(X[:42], Y[:42])
    residuals = np.sort(abs(Y - model.predict(X))[42:])
    monkeypatch.setattr(intervals, "MOST_RESIDUALS", 1)
    monkeypatch.setattr(intervals, "FEWEST_PER_TARGET", 100)
    lower, upper = model.calibrate_interval(X[42:], Y[42:]).predict_interval(X[:1])
    assert (upper - lower).item() / 2 == pytest.approx(residuals[364 - 1])  # of every fourth rank, the next after 361


def test_intervals_that_would_not_hold_are_refused():
    model = Ridge().fit(X, Y).calibrate_interval(X[:8], Y[:8])
    for level, message in ((0.9, "need 9 held-out rows"), (90, "such as 0.9")):
        with pytest.raises(InputError, match=message):
            model.predict_interval(X, level)
    with pytest.raises(InputError, match="1 outputs"):
        model.calibrate_interval(X, X[:, :2])
    model.linear.bias.data += 1
    with pytest.raises(NotFittedError, match="have changed"):
        model.predict_interval(X, 0.5)
    with pytest.raises(NotFittedError, match="no intervals yet"):
        model.fit(X, Y).predict_interval(X, 0.5)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, torch.tensor])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_share_is_the_coefficient_times_the_distance_from_the_mean(form, intercept):
    model = LinearRegressor(loss="gamma", fit_intercept=intercept).fit(X, Y, offset=OFFSET)
    shares = model.explain(form(X), offset=OFFSET)
    assert shares.columns.tolist() == [*(f"x{j}" for j in range(10)), "(baseline)", "(offset)"]
    assert_allclose(shares.iloc[:, :10], (X - intercept * X.mean(axis=0)) * model.coef_, atol=1e-12)
    assert_allclose(np.exp(shares.sum(axis=1)), model.predict(X, offset=OFFSET))
    with pytest.raises(InputError, match="offset"):
        model.explain(X)


def test_the_features_of_a_source_column_are_summed_for_each_class():
    frame = pd.DataFrame({"bmi": np.where(X[:, 0] > 25, X[:, 2], np.nan), "sex": np.where(X[:, 1] == 1, "a", "b")})
    frame.index += 7
    model = LogisticRegression(alpha=0.1).fit(frame, np.array(["low", "mid", "top"])[(Y // 120).astype(int)])
    shares, scores = model.explain(frame), model.scores(frame)
    assert shares.columns.tolist() == ["bmi", "sex", "(baseline)"]
    assert shares.index[1] == (7, "mid")
    assert_allclose(shares.sum(axis=1).unstack(), scores, atol=1e-12)
    assert_allclose(shares["(baseline)"][:3], scores.mean(axis=0))
    other = frame.assign(bmi=np.nan)
    assert_allclose((model.explain(other) - shares)["bmi"].unstack(), model.scores(other) - scores, atol=1e-12)


def test_a_product_is_shared_by_its_columns(trainer):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    square, product = frame.a**2, frame.a * frame.b
    data = TableDataModule(frame.assign(y=square + 4 * product), "y", degree=2, val_fraction=0, test_fraction=0)
    trainer().fit(model := torchlin.LinearRegression(), data)
    expected = np.column_stack([square + 2 * product, 2 * product])
    assert_allclose(model.explain(frame)[["a", "b"]], expected - expected.mean(axis=0), atol=1e-9)


def test_the_words_of_a_text_column_are_one_share():
    frame = pd.DataFrame({"note": ["good fine day", "bad sad day", "good nice day", "bad poor day"] * 10})
    model = LogisticRegression(alpha=0.1).fit(frame, [1, 0] * 20, text=["note"])
    scores = model.scores(["good day", "sad"]).ravel()
    assert_allclose(model.explain(["good day", "sad"])["note"], scores - model.scores(frame).mean())
