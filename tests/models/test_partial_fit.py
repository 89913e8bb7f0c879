import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import torchlin
from tests.reference import Case, make_data
from torchlin import InputError, NotFittedError
from torchlin.rows.disk import is_mapped

PIECES = [slice(0, 40), slice(40, 41), slice(41, 200), slice(200, 300)]


@pytest.mark.parametrize("density", [1, 0.5])
@pytest.mark.parametrize(
    ("loss", "penalty"), [("mse", "none"), ("mse", "l1"), ("huber", "l2"), ("logistic", "l2"), ("hinge", "l1")]
)
def test_each_call_leaves_the_optimum_of_all_rows_so_far(loss, penalty, density):
    X, y = make_data(loss, rows=300, density=density)
    weight = np.random.default_rng(0).integers(0, 3, 300)
    model = Case(X, y, loss, penalty).model()
    for piece in PIECES:
        model = pickle.loads(pickle.dumps(model.partial_fit(X[piece], y[piece], weight[piece])))
        case = Case(X[: piece.stop], y[: piece.stop], loss, penalty, weight=weight[: piece.stop])
        objective = case.objective(model.coef_, model.intercept_)
        assert model.report_.converged
        assert model.report_.objective == pytest.approx(objective, rel=1e-9)
        assert objective == pytest.approx(case.fit().report_.objective, rel=1e-6)


def test_least_squares_keeps_its_digits_and_no_rows():
    X, y = make_data("mse", rows=20_000)
    X, y = np.column_stack([X, 1.7e9 + np.arange(20_000), np.full(20_000, 0.1)]), np.column_stack([y, 1e6 * y[::-1]])
    model, sizes = torchlin.LinearRegression(), []
    for piece in np.split(np.arange(20_000), 20):
        sizes.append(len(pickle.dumps(model.partial_fit(X[piece], y[piece]))))
    assert_allclose(model.coef_, torchlin.LinearRegression().fit(X, y).coef_, rtol=1e-7)
    assert max(sizes) < 1.1 * sizes[0]
    assert "std_error" not in model.summary().table


def test_pieces_sorted_by_class_spill_to_disk_and_give_the_same_model(monkeypatch):
    monkeypatch.setenv("TORCHLIN_MEMORY_GB", "1e-5")
    X, y = make_data("logistic", rows=300, classes=3)
    X, y = X.astype(np.float32), np.array(["a", "bb", "a longer label"])[y]
    model = torchlin.LogisticRegression().partial_fit(X[y == "a"], y[y == "a"].astype("U1"))
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.partial_fit(X[y == "bb"], y[y == "bb"].astype("U2"), solve=False)
    model.partial_fit(X[y == "a longer label"], y[y == "a longer label"])
    assert is_mapped(model._pieces.rows().features)
    assert model.linear.weight.dtype == torch.float32
    assert_allclose(model.predict_proba(X), torchlin.LogisticRegression().fit(X, y).predict_proba(X), atol=1e-4)


def test_later_frames_are_read_as_the_first():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"size": generator.normal(size=200), "city": generator.choice(["Oslo", "Bergen"], 200)})
    frame["sold"] = np.where(frame["size"] + generator.normal(size=200) > 0, "yes", "no")
    later = frame[100:].assign(sold=frame.sold.str.upper())[["sold", "city", "size"]]
    model = torchlin.LogisticRegression().partial_fit(frame[:100], "sold").partial_fit(later, "sold")
    assert_allclose(model.coef_, torchlin.LogisticRegression().fit(frame, "sold").coef_, atol=1e-6)


@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_a_refused_piece_changes_nothing(loss):
    X, y = make_data(loss)
    model = torchlin.Ridge(loss=loss).partial_fit(X[:50], y[:50])
    before = model.coef_
    for piece, words in [(X[:, :3], "one form"), (X * np.nan, "NaN"), (X * 1e200, "overflow")]:
        with pytest.raises(InputError, match=words):
            model.partial_fit(piece, y)
    assert_array_equal(model.coef_, before)
    assert_allclose(model.partial_fit(X[50:], y[50:]).coef_, torchlin.Ridge(loss=loss).fit(X, y).coef_, rtol=1e-5)


def test_rows_that_it_has_not_kept_are_not_forgotten_silently(tmp_path):
    X, y = make_data("logistic")
    model = torchlin.LogisticRegression().partial_fit(X, y)
    with pytest.raises(InputError, match="label 1, which is not among classes"):
        model.partial_fit(X, y, classes=[0, 2])
    torchlin.save(model, tmp_path / "model.ckpt")
    for other in (torchlin.load(tmp_path / "model.ckpt"), model.fit(X[:99], y[:99])):
        with pytest.raises(InputError, match="no record of the rows"):
            other.partial_fit(X, y)


@pytest.mark.parametrize("ignored", [7.3, 1e36])
def test_a_first_row_of_weight_zero_does_not_count(ignored):
    X, y = make_data("mse")
    X[:, 1], weight = 0.1, np.append(0, np.random.default_rng(0).random(len(y) - 1))
    X[0] = ignored
    model = torchlin.Ridge().partial_fit(X[:50], y[:50], weight[:50]).partial_fit(X[50:], y[50:], weight[50:])
    assert_allclose(model.coef_, torchlin.Ridge().fit(X[1:], y[1:], weight[1:]).coef_, rtol=1e-9)


def test_numbered_columns_are_matched_by_their_labels():
    X, y = make_data("mse")
    frame = pd.DataFrame(X)
    model = torchlin.Ridge().partial_fit(frame[:50], y[:50]).partial_fit(frame.iloc[50:, ::-1], y[50:])
    assert_allclose(model.coef_, torchlin.Ridge().fit(X, y).coef_, rtol=1e-9)


@pytest.mark.parametrize("options", [{"class_weight": {2: 5}}, {"num_classes": 3}])
def test_a_class_that_an_argument_needs_may_come_last(options):
    X, y = make_data("logistic", classes=3)
    model = torchlin.LogisticRegression(**options)
    for rows in (y < 2, y == 2):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert model.report_.objective == pytest.approx(torchlin.LogisticRegression(**options).fit(X, y).report_.objective)
