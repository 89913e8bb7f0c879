"""Whatever carries names is matched by name, and rows whose labels are in another order draw a warning."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import torchlin
from torchlin import InputError, Lasso, LinearClassifier, LinearRegression, Ridge, analysis, regularization_path
from torchlin.data import ArrayDataModule, TableDataModule
from torchlin.integrations.sklearn import Regressor

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1, -2, 4] + 3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
TARGETS = pd.DataFrame({"u": Y, "v": 100 - 3 * Y})


@pytest.mark.parametrize("names", [[2019, 2020, 2021], ["a", "b", 0], [("a", 1), ("a", 2), ("b", 1)], [0.5, 1.5, 2.5]])
def test_columns_are_matched_whatever_the_type_of_their_names(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    swapped = frame.iloc[:, [1, 2, 0]]
    torchlin.save(LinearRegression().fit(frame, Y), tmp_path / "model.ckpt")
    model = torchlin.load(tmp_path / "model.ckpt")
    assert_allclose(model.predict(swapped), Y)
    assert_allclose(model.calibrate(swapped).predict(frame), Y)
    with pytest.raises(InputError, match="lacks the column"):
        model.predict(frame.iloc[:, :2])


def test_the_estimators_match_numbers_as_names():
    frame = pd.DataFrame(X, columns=[7, 8, 9])
    assert_allclose(Regressor(penalty="none").fit(frame, Y).predict(frame[[9, 7, 8]]), Y)


def test_pandas_own_numbering_and_the_name_of_one_target_are_not_checked():
    model = LinearRegression().fit(FRAME, TARGETS[["u"]])
    assert model.evaluate(pd.DataFrame(X), pd.DataFrame({"other": Y}))["r2"] == pytest.approx(1)
    assert_allclose(LinearRegression().fit(pd.DataFrame(X), Y).predict(pd.DataFrame(X, columns=[2, 0, 1])), Y)


def test_arrow_tables_are_matched_by_name():
    table, text = pa.table(FRAME), pa.table(FRAME.assign(d=["x", "y"] * 20))
    assert_allclose(LinearRegression().fit(table, Y).predict(table.select(["c", "a", "b"])), Y)
    assert_allclose(LinearRegression().fit(text, Y).predict(text.select(["d", "c", "a", "b"])), Y)
    pieces = LinearRegression().partial_fit(table[:20], Y[:20]).partial_fit(table[20:].select([2, 0, 1]), Y[20:])
    assert_allclose(pieces.coef_, [1, -2, 4])


@pytest.mark.parametrize("loss", ["mse", "huber"])
@pytest.mark.parametrize("by_name", [False, True])
def test_several_targets_are_matched_by_name(loss, by_name):
    def rows(names, span=slice(None)):
        return (FRAME.join(TARGETS)[span], names) if by_name else (FRAME[span], TARGETS[names][span])

    model = LinearRegression(loss=loss, delta=1.0).partial_fit(*rows(["u", "v"], slice(20)))
    model.partial_fit(*rows(["v", "u"], slice(20, None)))
    assert_allclose(model.coef_, [[1, -2, 4], [-3, 6, -12]], atol=1e-5)
    assert model.evaluate(*rows(["v", "u"]))["r2"] == pytest.approx(1)
    with pytest.raises(InputError, match="y lacks the column 'v'"):
        model.evaluate(FRAME, TARGETS.rename(columns={"v": "w"}))


@pytest.mark.parametrize("module", [ArrayDataModule(FRAME, TARGETS), TableDataModule(FRAME.join(TARGETS), ["u", "v"])])
def test_a_trainer_keeps_the_names_of_the_targets(trainer, module):
    trainer().fit(model := LinearRegression(), module)
    assert model.evaluate(FRAME, TARGETS[["v", "u"]])["r2"] == pytest.approx(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda *rows: Ridge().fit(*rows),
        lambda *rows: Ridge().partial_fit(*rows),
        lambda *rows: Ridge().partial_fit(FRAME, Y).partial_fit(*rows),
        lambda *rows: Ridge().fit(FRAME, Y).evaluate(*rows),
        lambda *rows: regularization_path(Lasso(), *rows, alphas=2),
        lambda *rows: analysis.cross_validate(Ridge(), *rows, cv=2),
        lambda *rows: Regressor().fit(*rows),
        lambda X, y, weight: Ridge().fit(X, y, groups=weight),
        ArrayDataModule,
    ],
)
def test_the_same_labels_in_another_order_draw_a_warning(call):
    y, weight = pd.Series(Y), pd.Series(np.arange(1.0, 41))
    for rows in ((FRAME, y[::-1], None), (FRAME, y, weight[::-1]), (X, y, weight[::-1])):
        with pytest.warns(UserWarning, match="another order") as caught:
            call(*rows)
        assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        call(FRAME[::-1], y[::-1], weight.set_axis(range(100, 140)))


@pytest.mark.parametrize("penalty", ["none", "l2"])
def test_a_summary_says_which_class_its_coefficients_favour(penalty):
    labels = np.where(X[:, 0] + X[::-1, 1] > 0, "yes", "no")
    summary = LinearClassifier(penalty=penalty, positive_class="no").fit(FRAME, labels).summary()
    assert summary.table.loc["a", "coefficient"] > 0
    assert "for the class 'yes'" in summary.note
