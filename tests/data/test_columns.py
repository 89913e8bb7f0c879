import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from tests.data.conftest import whole
from torchlin.data import Preparation
from torchlin.data.tables.polynomial import count_terms
from torchlin.errors import InputError

ROWS = np.arange(1000)
NOISE = np.random.default_rng(0).standard_normal((3, len(ROWS)))


def test_rare_levels_are_pooled_and_a_new_level_joins_them():
    frame = pd.DataFrame({"city": ["Oslo"] * 600 + ["Bergen"] * 390 + ["Å"] * 9 + ["Hell"], "y": NOISE[0]})
    preparation = whole(frame, "y").preparation
    assert preparation.feature_names == ["city=Bergen", "city=Oslo", "city (other)"]
    assert preparation.transform(pd.DataFrame({"CITY": ["hell", "OSLO"]})).tolist() == [[0, 0, 1], [0, 1, 0]]
    with pytest.warns(UserWarning, match='in 2 rows .*"Rome"'):
        assert preparation.transform(pd.DataFrame({"city": ["Rome"] * 2})).tolist() == [[0, 0, 1]] * 2
    assert len(whole(frame, "y", min_level_rows=1).feature_names) == 4


def test_many_levels_are_sparse_and_equal_to_dummies():
    frame = pd.DataFrame({"x": NOISE[0], "shop": [f"s{k % 500:03}" for k in ROWS], "y": NOISE[1]})
    features = whole(frame, "y", min_level_rows=2).splits["train"].features
    assert scipy.sparse.issparse(features)
    assert (features.toarray() == pd.get_dummies(frame[["x", "shop"]]).to_numpy(dtype=float)).all()


def test_too_many_levels_are_refused_by_name():
    shops = np.repeat(np.arange(200_001), 2)
    with pytest.raises(InputError, match='"shop" has 200,001 different values'):
        whole(pd.DataFrame({"shop": shops, "y": 0.5}), "y", categorical="shop")


def test_identifiers_are_left_out_unless_asked_for():
    columns = {"ref": [f"r{k}" for k in ROWS], "PassengerId": ROWS, "order_id": ROWS[::-1], "year": ROWS, "paid": ROWS}
    frame = pd.DataFrame(columns | {"shop_id": ROWS % 5, "y": NOISE[0]})
    data = whole(frame, "y")
    assert data.feature_names == ["year", "paid", "shop_id"]
    assert any(notice.startswith('Left out "ref", "PassengerId", "order_id": an identifier') for notice in data.notices)
    assert whole(frame, "y", features=["order_id", "YEAR"]).feature_names == ["order_id", "year"]


@pytest.mark.parametrize("name", ["X", "...1", "V1", "_c0", "Column1", "Obs", "rownames", "level_0", "Unnamed: 0.1"])
def test_a_row_counter_is_left_out_under_the_names_that_tools_give_it(load, name):
    text = f"{name},a,price\n" + "".join(f"{k + 1},{k % 3},{k or ''}\n" for k in range(12))
    assert load(text).feature_names == ["a"]
    assert load(text, numeric=name).feature_names == [name, "a"]


@pytest.mark.parametrize(
    "columns",
    [
        {"X": ROWS + 1},
        {"rownames": ROWS + 1},
        {"X": ROWS, "a": 1},
        {"X": ROWS[::-1] + 1, "a": 1},
        {"a": 1, "X": ROWS + 1},
        {"x": ROWS + 1, "a": 1},
        {"V1": ROWS + 1, "V2": 1},
    ],
)
def test_a_column_that_may_be_meant_is_no_row_counter(load, columns):
    assert load(pd.DataFrame(columns | {"price": NOISE[0]}).to_csv(index=False)).feature_names == list(columns)


def test_x_is_no_row_counter_in_a_frame():
    assert whole(pd.DataFrame({"X": ROWS + 1, "a": 1, "y": NOISE[0]}), "y").feature_names == ["X", "a"]


def test_postal_codes_stay_numbers_with_a_hint():
    frame = pd.DataFrame(dict.fromkeys(["zipcode", "HomeZIP", "Postal Code", "zip_income", "y"], 98001 + ROWS % 7))
    data = whole(frame, "y", numeric="HomeZIP")
    assert data.feature_names == list(frame)[:-1]
    assert [line.split('"')[1] for line in data.notices if "data.categorical" in line] == ["zipcode", "Postal Code"]


def cells(*parts):
    return pd.DataFrame({"a": [str(cell) for part in parts for cell in part], "b": 1, "y": 0.5})


@pytest.mark.parametrize(
    ("frame", "level"),
    [
        (cells(ROWS % 3, ["3+"]), "3+"),
        (cells([0], ["4 or more"], np.tile(ROWS % 4, 5)), "4 or more"),
        (cells(ROWS % 9 + 2, list("JQKA") * 100), "Q"),
        (cells(ROWS % 50 + 400, [f"V{k % 5}" for k in range(100)]), "V3"),
        (cells(np.tile(ROWS % 4, 5), ["other"] * 20), "other"),
        (cells(ROWS % 50, ["36A"] * 10), "36A"),
    ],
)
def test_levels_and_codes_that_mix_numbers_and_text_are_categories(frame, level):
    data = whole(frame, "y")
    assert f"a={level}" in data.feature_names
    assert "among its numbers" in " ".join(data.notices)


def test_mixed_codes_that_hardly_repeat_are_identifiers_and_mixed_levels_can_be_classes():
    assert whole(cells(ROWS, [f"PC {k}" for k in range(100)]), "y").feature_names == ["b"]
    assert whole(cells(ROWS / 10, ["A"]).rename(columns={"a": "NACE code"}), "y").feature_names == ["b"]
    assert whole(cells(ROWS % 2, ["2+"] * 9), "a").classes == ["0", "1", "2+"]
    assert 'Read "unknown" as a class' in " ".join(whole(cells(ROWS % 2, ["unknown"] * 50), "a").notices)


def test_a_subset_of_the_rows_keeps_the_kinds_of_all():
    examples = whole(cells(["some"] * 5, ROWS[:100] % 3), "y").examples.take(np.arange(3, 105))
    assert "a=some" in examples.prepare(np.arange(102))[0].feature_names


@pytest.mark.parametrize(
    "frame",
    [
        cells(ROWS % 5, ["many"] * 3),
        cells(ROWS % 70, ["70+"] * 100),
        cells(ROWS, ["unknown"] * 300),
        cells(ROWS, [f"{k} kg" for k in range(100)]),
        cells(ROWS, [f"<{k}" for k in range(100)]),
        cells(ROWS, ["ask"]).rename(columns={"a": "lines_of_code"}),
        cells(ROWS, ["1O5", "12..5", "4 5"]),
        cells(NOISE[0], [f"E{k}" for k in range(30)]),
    ],
)
def test_a_quantity_with_bad_cells_is_refused_with_the_row(frame):
    with pytest.raises(InputError, match=f'row 1000: column "{frame.columns[0]}" holds'):
        whole(frame, "y")


@pytest.mark.parametrize(
    ("leak", "target"),
    [
        (np.exp(NOISE[0]), NOISE[0]),
        (NOISE[0], np.where(NOISE[0] > 1.5, "gone", "stayed")),
        (np.where(NOISE[0] > 1, "refunded", "none"), np.where(NOISE[0] > 1, "gone", "stayed")),
        (np.where(NOISE[0] > 1, NOISE[2], np.nan), np.where(NOISE[0] > 1, "gone", "stayed")),
        (-np.round(NOISE[0]), np.round(NOISE[0])),
    ],
)
def test_a_column_that_gives_the_target_away_draws_a_warning_and_a_strong_one_does_not(leak, target):
    frame = pd.DataFrame({"leak": leak, "strong": NOISE[0] + NOISE[1] / 5, "flag": ROWS % 2, "y": target})
    notices = [notice for notice in whole(frame.sort_values("y"), "y").notices if "gives the target away" in notice]
    assert [notice.split()[0] for notice in notices] == ['"leak"']


def test_a_split_by_time_trains_on_the_past_and_keeps_each_day_whole():
    days = np.random.default_rng(0).permutation(ROWS // 30)
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D").strftime("%d/%m/%Y"), "y": NOISE[0]})
    data = whole(frame, "y", time="day", val_fraction=0.2, test_fraction=0.1)
    train, val, test = (rows.features[:, 0] for rows in data.splits.values())
    assert train.diff().min() >= 0
    assert (train.max(), val.min(), val.max(), test.min(), len(test)) == (22, 23, 29, 30, 100)


def test_a_quantity_can_be_stratified_and_classes_need_not_be():
    frame = pd.DataFrame({"x": NOISE[0], "y": ROWS / 100, "class": ROWS < 500})
    val = whole(frame, "y", split="stratified", val_fraction=0.2).splits["val"].target
    assert np.abs(np.bincount(val.long()) - 20).max() <= 1
    shares = {
        split: {
            int(whole(frame, "class", split=split, val_fraction=0.2, seed=k).splits["val"].target.sum())
            for k in range(4)
        }
        for split in ("auto", "random")
    }
    assert shares["auto"] == {100}
    assert len(shares["random"]) > 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weight": "w"}, 'line 3: column "w" holds "-1", but data.weight'),
        ({"time": "t"}, 'line 3: column "t" is empty'),
        ({"time": "w", "groups": "t"}, "not by both"),
        ({"split": "group"}, "Set data.groups"),
        ({"split": "time", "val_fraction": 0.5}, 'no training row of the class "b"'),
        ({"features": "y"}, "both name"),
        ({"numeric": "w", "categorical": "W"}, "both name"),
        ({"decimal": ";"}, "data.decimal"),
    ],
)
def test_options_that_cannot_be_met_are_explained(load, options, words):
    with pytest.raises(InputError, match=words):
        load("w,t,y\n1,1,a\n-1,,b\n", "y", **options)


def test_polynomial_terms_are_what_their_names_say_and_survive_storing():
    frame = pd.DataFrame(
        {"x": NOISE[0], "year": 1990 + ROWS % 21, "lift": ROWS % 2 == 0, "city": "Oslo", "y": NOISE[1]}
    )
    data = whole(frame, "y", degree=3)
    features = Preparation.from_dict(json.loads(json.dumps(data.preparation.to_dict()))).transform(frame)
    assert len(data.feature_names) == 16
    assert count_terms(2, 1, 3) == 12
    assert {"x^2", "x*lift", "x*(year-2000)^2"} < set(data.feature_names)
    for name, values in list(zip(data.feature_names, features.T, strict=True))[4:]:
        np.testing.assert_allclose(values, eval(name.replace("^", "**"), dict(frame)))


@pytest.mark.parametrize(("degree", "words"), [(0, "from 1 to 30"), (9, "limit is 20,000")])
def test_a_degree_out_of_range_is_refused(degree, words):
    with pytest.raises(InputError, match=words):
        whole("diabetes", degree=degree)
