"""What must not change a fit, and what `fit` refuses."""

import datetime
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from tests.reference import CLASSIFICATION, REGRESSION, Case, make_data
from torchlin import (
    ConvergenceWarning,
    InputError,
    Lasso,
    LinearClassifier,
    LinearRegression,
    LinearRegressor,
    LogisticRegression,
    NotFittedError,
    Ridge,
)

X, Y = make_data("mse")
LABELS = make_data("logistic", classes=3)[1]
LOSSES = REGRESSION + CLASSIFICATION


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_weight_three_equals_three_copies(loss, penalty):
    y, weight = Y if loss in REGRESSION else LABELS, np.arange(len(X)) % 4
    kind = LinearRegressor if loss in REGRESSION else LinearClassifier
    weighted = kind(loss=loss, penalty=penalty).fit(X, y, weight)
    copied = kind(loss=loss, penalty=penalty).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert weighted.report_.objective == pytest.approx(copied.report_.objective, rel=1e-7)
    assert_allclose(weighted.coef_, copied.coef_, atol=1e-5)


@pytest.mark.parametrize("loss", REGRESSION)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
def test_default_fit_is_the_same_in_dollars_and_millions(loss, penalty):
    small, large = (LinearRegressor(loss=loss, penalty=penalty).fit(X * unit, Y * unit**2) for unit in (1, 1e3))
    assert_allclose(large.predict(X * 1e3), 1e6 * small.predict(X), rtol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        torch.tensor,
        sp.csc_matrix,
        sp.coo_array,
        pd.DataFrame,
        np.ndarray.tolist,
        lambda values: torch.tensor(values).to_sparse(),
        lambda values: torch.tensor(values).to_sparse(sparse_dim=1),
        lambda values: values.repeat(2, axis=1)[:, ::2],
    ],
)
@pytest.mark.parametrize("loss", ["mse", "absolute", "logistic"])
def test_storage_of_x_does_not_matter(convert, loss):
    case = Case(X * (X > 0), Y if loss in REGRESSION else LABELS, loss, "elasticnet")
    given, expected = convert(case.X), case.fit()
    model = case.model().fit(given, case.y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert isinstance(model.predict(given), torch.Tensor if isinstance(given, torch.Tensor) else np.ndarray)
    assert_allclose(model.predict(given), expected.predict(case.X), atol=1e-6)


def test_scikit_learn_agrees_under_the_documented_conversions():
    n, alpha, binary = len(X), 0.3, LABELS > 0
    pairs = [
        (Ridge(alpha=alpha, standardize=False), linear_model.Ridge(alpha=n * alpha / 2), np.column_stack([Y, -(Y**2)])),
        (Lasso(alpha=alpha, standardize=False), linear_model.Lasso(alpha=alpha / 2, tol=1e-12, max_iter=10**5), Y),
        (
            LogisticRegression(alpha=alpha, standardize=False, class_weight="balanced"),
            linear_model.LogisticRegression(C=1 / (n * alpha), class_weight="balanced", solver="newton-cg", tol=1e-12),
            binary,
        ),
    ]
    for ours, theirs, y in pairs:
        assert_allclose(ours.fit(X, y).coef_, theirs.fit(X, y).coef_, atol=1e-7, strict=True)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6, strict=True)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize("columns", [8, 60, 400])
def test_undetermined_least_squares_gives_the_least_norm(columns):
    features, y = make_data("mse", rows=40, columns=columns)
    features = np.column_stack([features, features[:, 0], features[:, 1] - 2 * features[:, 2], np.full(40, 7.0)])
    expected = np.linalg.pinv(features - features.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(LinearRegression(standardize=False).fit(features, y).coef_, expected, atol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["mse", "huber", "absolute"])
def test_timestamps_fit_like_their_offsets(convert, loss):
    ticks = np.round(X * 100)
    near, far = (LinearRegressor(loss=loss).fit(convert(ticks + origin), Y) for origin in (0, 1.7e12))
    assert_allclose(far.coef_, near.coef_, rtol=1e-7)
    assert_allclose(far.predict(convert(ticks + 1.7e12)), near.predict(ticks), atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_float32_gives_a_float32_module_that_is_still_certified(loss):
    case = Case((X + 1000).astype(np.float32), Y if loss in REGRESSION else LABELS, loss, "l1")
    model = case.fit()
    assert (model.linear.weight.dtype, model.coef_.dtype, model.report_.converged) == (torch.float32, np.float64, True)
    assert case.objective(model.coef_, model.intercept_) - case.optimum() <= model.report_.gap + 1e-11


@pytest.mark.parametrize("loss", REGRESSION)
def test_several_targets_equal_separate_fits(loss):
    targets = np.column_stack([1e4 * Y, np.sin(Y)])
    joint = LinearRegressor(loss=loss, penalty="elasticnet", alpha=0.01).fit(X, targets)
    for j, y in enumerate(targets.T):
        alone = LinearRegressor(loss=loss, penalty="elasticnet", alpha=0.01).fit(X, y)
        assert_allclose(joint.predict(X)[:, j], alone.predict(X), rtol=1e-4, atol=1e-4 * y.std())


@pytest.mark.parametrize(
    "names",
    [
        ["a", "b", "c"],
        [-1.5, 0.5, 7.0],
        [b"a", b"b", b"c"],
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]"),
        np.array([1, 5, 9], dtype=np.uint8),
    ],
)
def test_labels_of_any_type_come_back(names):
    y = np.array(names)[LABELS]
    model = LinearClassifier().fit(X, list(y))
    assert_array_equal(model.predict(X), np.array(names)[LinearClassifier().fit(X, LABELS).predict(X)])
    assert model.evaluate(X, y)["accuracy"] == pytest.approx(np.mean(model.predict(X) == y))


def test_default_delta_follows_the_noise_and_not_the_outliers():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((4000, 3))
    y = features @ [100, -50, 0] + 2 * rng.standard_normal(4000) + 1e5 * (rng.random(4000) < 0.02)
    model = LinearRegressor(loss="huber", penalty="none").fit(features, y)
    assert model.delta_ == pytest.approx(1.345 * 2, rel=0.1)
    assert_allclose(model.coef_, [100, -50, 0], atol=0.15)


@pytest.mark.parametrize("overlap", [0, 6])
def test_separable_classes_are_reported(overlap):
    features = np.r_[-np.arange(1.0, 9), np.arange(1.0, 9), np.zeros(overlap)][:, None]
    y = np.r_[np.zeros(8), np.ones(8), np.arange(overlap) % 2]
    with pytest.warns(ConvergenceWarning, match="separable.*Add a penalty"):
        model = LogisticRegression(penalty="none").fit(features, y)
    assert not model.report_.converged


def test_named_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = Ridge().fit(frame, Y)
    assert_allclose(model.predict(frame[list("fedcba")].assign(note="text")), model.predict(X))
    with pytest.raises(InputError, match="lacks the column 'c'"):
        model.predict(frame.drop(columns="c"))


def test_fit_leaves_inputs_files_and_random_numbers_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features, y, state = X.copy(), Y.copy(), torch.get_rng_state()
    for solver in ("auto", "sgd", "autograd"):
        Ridge(solver=solver, max_iter=2).fit(features, y)
    assert_array_equal(np.c_[features, y], np.c_[X, Y])
    assert torch.equal(torch.get_rng_state(), state)
    assert not os.listdir()


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32])
def test_x_is_not_copied(convert):
    features, y = make_data("logistic", rows=100_000, columns=100)
    features = convert(features)
    LinearClassifier().fit(features, y)  # loading the kernels is not part of a fit
    tracemalloc.start()
    LinearClassifier().fit(features, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 4


def test_threads_change_no_bit():
    features, y = make_data("logistic", rows=40_000, columns=30)
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        with ThreadPoolExecutor(2) as pool:
            results += pool.map(lambda _: LinearClassifier().fit(features, y).coef_, range(2))
    torch.set_num_threads(threads)
    assert all(np.array_equal(result, results[0]) for result in results)


def spoiled(values, value, place=(7, 2)):
    values = np.array(values, dtype=float)
    values[place[: values.ndim]] = value
    return values


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Ridge(), (spoiled(X, np.nan), Y), "X holds NaN at row 7, column 2"),
        (Ridge(alpha="cv"), (spoiled(X, np.nan), Y), "X holds NaN at row 7, column 2"),
        (LinearClassifier(), (sp.csr_array(spoiled(X, np.inf)), LABELS), "X holds infinity at row 7, column 2"),
        (Ridge(), (spoiled(X, 1e200), Y), "column 2 overflow"),
        (Ridge(), (X, spoiled(Y, np.nan)), "y holds NaN at row 7"),
        (Ridge(), (X, Y[1:]), "150 rows, but y has shape"),
        (Ridge(), (X[:, 0], Y), "reshape"),
        (Ridge(), (X, Y, spoiled(Y**2, -1)), "negative at row 7"),
        (Ridge(), (X, LABELS.astype(str)), "Use LinearClassifier"),
        (Ridge(in_features=3), (X, Y), "in_features is 3"),
        (LinearClassifier(), (X, 0 * LABELS), "single class"),
        (LinearClassifier(), (X, LABELS, LABELS == 1), "single class"),
        (LinearClassifier(), (X, Y), "regression loss"),
        (LinearClassifier(), (X, ["a", None] * 75), "None at row 1"),
        (LinearClassifier(class_weight={5: 2.0}), (X, LABELS), "names 5"),
    ],
)
def test_bad_rows_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": "hinge"}, "LinearClassifier"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": float("nan")}, "alpha must be"),
        ({"l1_ratio": 1.5}, "between 0 and 1"),
        ({"quantile": 1}, "below 1"),
        ({"standardize": "no"}, "True or False"),
        ({"solver": "closed_form", "penalty": "l1"}, "cannot take an L1 penalty.*choose from newton, cd"),
        ({"solver": "newton", "solver_options": {"t0": 1}}, "no option 't0'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        LinearRegressor(**options)


def test_prediction_refuses_what_it_cannot_answer():
    model = Lasso(alpha=100.0)
    for ask in (lambda: model.predict(X), lambda: model.coef_, lambda: model.report_, lambda: model.linear):
        with pytest.raises(NotFittedError, match="Call fit"):
            ask()
    model.fit(X, Y)
    with pytest.raises(InputError, match="NaN at row 7"):
        model.predict(spoiled(X, np.nan))
    with pytest.raises(InputError, match="takes 6 features"):
        model.predict(X[:, 1:])
    with pytest.raises(InputError, match="Build a new one"):
        model.alpha = 1.0


def test_failed_fit_keeps_the_earlier_one():
    model = Ridge(solver="gd", lr=0.1, standardize=False, max_iter=50).fit(X / 100, Y)
    coefficients, report = model.coef_, model.report_
    with pytest.raises(RuntimeError, match="lr"):
        model.fit(X[:, :4] * 100, Y)
    assert_array_equal(model.coef_, coefficients)
    assert model.report_ == report
