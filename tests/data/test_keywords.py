"""The options for columns, as keywords of `fit`."""

import numpy as np
import pandas as pd
import pytest

from tests.data.conftest import whole
from torchlin import InputError, LinearRegression, LogisticRegression, Ridge

ROWS = np.arange(40)
FRAME = pd.DataFrame(
    {
        "id": ROWS,
        "shop": ROWS % 3,
        "code": ["001", "002"] * 20,
        "day": 20240101 + ROWS % 5,
        "sold": ["02/01/1970", "03/01/1970"] * 20,
        "area": ["1,234", "-9", "2,500", "3,000"] * 10,
        "city": ["Oslo"] * 18 + ["oslo"] * 18 + ["Å", "Å", "Hell", "Hell"],
        "note": "ask",
        "y": np.where(ROWS == 7, -9, np.sin(ROWS)),
    }
)
OPTIONS = {"numeric": ["id", "code"], "categorical": "shop", "dates": pd.Index(["day"]), "na_values": -9}
OPTIONS |= {"decimal": ",", "day_first": False, "min_level_rows": 3, "match_case": True}
pytestmark = pytest.mark.filterwarnings("ignore:Dropped 1 row")


@pytest.mark.parametrize("choice", [{"drop": "note"}, {"features": list(FRAME)[:-2]}])
def test_keywords_prepare_a_frame_as_the_config_keys_do(choice):
    model = LinearRegression().fit(FRAME, "y", **OPTIONS, **choice)
    data = whole(FRAME, "y", **OPTIONS, **choice)
    assert model.feature_names == data.feature_names
    assert {"id", "shop=2", "code", "day (days)", "area (missing)", "city=oslo", "city (other)"} < {*data.feature_names}
    train = data.splits["train"]
    np.testing.assert_array_equal(model.predict(FRAME.drop(index=7)), model.predict(train.features.numpy()))
    assert model.evaluate(FRAME, "y") == pytest.approx(model.evaluate(train.features, train.target))


def test_keywords_apply_to_a_frame_of_numbers_with_the_target_beside_it():
    y = np.array([5.0, -1, 2])[ROWS % 3]
    model = LinearRegression().fit(FRAME[["id", "shop"]], y, categorical="shop", drop="id")
    assert model.feature_names == ["shop=0", "shop=1", "shop=2"]
    np.testing.assert_allclose(model.predict(pd.DataFrame({"shop": [2, 0]})), [2, 5])


def test_labels_are_read_in_evaluate_as_in_fit():
    frame = pd.DataFrame({"x": [0, 1, 2, 9], "y": ["a", "A", "A", "unknown"]})
    model = LogisticRegression().fit(frame, "y", match_case=True, na_values="unknown")
    assert model.classes_.tolist() == ["A", "a"]
    assert model.evaluate(frame, "y")["accuracy"] == 1


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        (["1", "2", "ask"], {}, "na_values=.*categorical= or drop="),
        (["1,234", "2", "3"], {}, "decimal="),
        (["03/04/2024"] * 3, {}, "day_first="),
        ([1, 2, 3], {"categorical": "b"}, "which categorical= names"),
        ([1, 2, 3], {"features": "y"}, "features= and y both"),
        ([1, 2, 3], {"min_level_rows": 0}, "min_level_rows= must"),
        (list("abc"), {"min_level_rows": 2}, "min_level_rows= lowers"),
    ],
)
def test_errors_name_keywords(cells, options, words):
    with pytest.raises(InputError, match=words) as error:
        LinearRegression().fit(pd.DataFrame({"a": cells, "y": [1, 2, 4]}), "y", **options)
    assert "data." not in str(error.value)


def test_warnings_name_keywords():
    with pytest.warns(UserWarning, match=r"\(features= would keep it"):
        LinearRegression().fit(FRAME[["id", "shop", "y"]], "y")


def test_keywords_need_a_frame():
    with pytest.raises(InputError, match="categorical= applies to a DataFrame"):
        LinearRegression().fit(np.eye(3), [1, 2, 3], categorical=[0])


@pytest.mark.parametrize("distinct", [126, 127, 128])
def test_free_text_with_a_missing_cell_is_read_whatever_its_number_of_distinct_cells(distinct):
    frame = pd.DataFrame({"note": [f"word{k % distinct} here" for k in range(3 * distinct)] + [None]})
    y = np.append(np.arange(3 * distinct) % distinct, -5.0)
    assert np.allclose(Ridge(alpha=1e-12).fit(frame, y, text="note").predict(frame), y, atol=1e-3)
