import numpy as np
import pandas as pd
import pytest

from torchlin import Lasso, LinearRegression, LogisticRegression, regularization_path


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"area": generator.uniform(30, 200, 200), "city": generator.choice(["Bergen", "Oslo"], 200)})
    frame["price"] = 3 * frame.area + 80 * (frame.city == "Oslo") + generator.normal(0, 30, 200)
    frame.loc[:9, "area"] = np.nan
    return frame


def test_a_raw_frame_fits_as_its_hand_made_features_do(frame):
    design = np.column_stack(
        [np.ones(200), frame.area.fillna(frame.area.median()), frame.area.isna(), frame.city == "Oslo"]
    )
    expected = design @ np.linalg.lstsq(design, frame.price)[0]
    for X, y in ((frame, "price"), (frame[["area", "city"]], frame.price)):
        model = LinearRegression().fit(X, y)
        assert model.feature_names == ["area", "area (missing)", "city=Bergen", "city=Oslo"]
        copy = LinearRegression()
        copy.load_state_dict(model.state_dict())
        np.testing.assert_allclose(copy.predict(frame[["city", "area"]]), expected)
        np.testing.assert_allclose(model.predict(frame.iloc[3:4]), expected[3:4])
        assert model.evaluate(frame, "price")["mse"] == pytest.approx(np.mean((expected - frame.price) ** 2))
    assert regularization_path(Lasso(), frame, "price", alphas=3).coefs.shape == (3, 4)


def test_missing_cells_of_a_numeric_frame_are_filled_also_when_predicting(frame):
    model = LinearRegression().fit(frame[["area"]].dropna().assign(price=frame.price), "price")
    assert model.predict(pd.DataFrame({"area": [np.nan]})) == model.predict(np.array([[frame.area.median()]]))


def test_rows_without_a_target_are_dropped_with_their_weights(frame):
    holed, weight = frame.assign(price=frame.price.where(frame.index % 4 > 0)), np.arange(200.0)
    kept = holed.price.notna()
    expected = LinearRegression().fit(frame[kept], "price", weight[kept])
    for X, y in ((holed, "price"), (holed.drop(columns="price"), holed.price)):
        with pytest.warns(UserWarning, match="Dropped 50 rows"):
            model = LinearRegression().fit(X, y, weight)
        with pytest.warns(UserWarning, match="Dropped 50 rows"):
            assert model.evaluate(X, y, weight) == pytest.approx(expected.evaluate(frame[kept], "price", weight[kept]))


@pytest.mark.parametrize("labels", [("cheap", "dear"), (False, True), (3, 7)])
def test_labels_keep_their_type(frame, labels):
    rows = frame.assign(price=np.where(frame.price > 400, labels[1], labels[0]))
    model = LogisticRegression().fit(rows, "price")
    assert model.classes_.dtype.kind == np.array(labels).dtype.kind
    assert model.evaluate(rows, "price")["accuracy"] == (model.predict(rows) == rows.price).mean() > 0.8


def test_a_target_left_among_the_features_draws_a_warning(frame):
    with pytest.warns(UserWarning, match='"price" alone gives the target away'):
        LinearRegression().fit(frame, frame.price)


def test_labels_are_read_alike_by_name_and_as_a_series(frame):
    y = pd.Series(["yes", "No", "no ", "Yes", "yes"] * 40)
    model = LogisticRegression().fit(frame, y)
    assert model.classes_.tolist() == ["No", "yes"]
    assert model.evaluate(frame, y) == LogisticRegression().fit(frame.assign(y=y), "y").evaluate(frame, y.str.upper())
