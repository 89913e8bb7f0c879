import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.conftest import whole
from torchlin.data import read_features
from torchlin.data.readers import delimited
from torchlin.errors import InputError


def values(*cells, **options):
    return whole(pd.DataFrame({"a": cells, "y": 0.5}), "y", **options).splits["train"].features[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2"], [1.5, 2]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["0,125", "1,125"], [0.125, 1.125]),
        (["1.234", "950"], [1.234, 950]),
        (["1 200", "1\u202f200,5", "1’300"], [1200, 1200.5, 1300]),
        (["12,34,567.5"], [1234567.5]),
        (["$1,200.50", "-$3", "$-4", "($5)", "$ (6)", "7"], [1200.5, -3, -4, -5, -6, 7]),
        (["12,50 €", "−3 €", "4 €"], [12.5, -3, 4]),
        (["USD 12", "13 USD"], [12, 13]),
        (["$2", " $ -  "], [2, 0]),
        (["5%", "7.5 %", "0"], [5, 7.5, 0]),
        (["1,5E+03", "2-"], [1500, -2]),
        (["1", "NULL", "n/A", "?", "-", "None", "#N/A", ".", "nan", "3"], [1, *[2] * 8, 3]),
        (["Yes", "no", "TRUE", "NA", "yes"], [1, 0, 1, 1, 1]),
        (["y", "N"], [1, 0]),
        ([True, False], [1, 0]),
        ([1.234, "2.5", 3], [1.234, 2.5, 3]),
    ],
)
def test_numbers_and_booleans_as_people_write_them(cells, expected):
    assert values(*cells) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_in_any_convention_is_read_exactly(cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert values(*cells) == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("a;b;price\n1,234;0,5;1\n", {}, 1.234),
        ("a;b;price\n1,234;0.5;1\n", {}, 1234),
        ("a;b;price\n1.234;0,5;1\n", {}, 1234),
        ("a;price\n1,234;1\n", {"decimal": "."}, 1234),
        ("a;price\n1,234;1\n", {"decimal": ","}, 1.234),
        ("a,b,price\n02/01/1970,13/01/1970,1\n", {}, 1),
        ("a,price\n02/01/1970,1\n", {"day_first": False}, 31),
        ("a,price\n19700103,1\n", {"dates": "a"}, 2),
    ],
)
def test_other_columns_or_an_option_settle_a_doubtful_cell(load, text, options, first):
    assert load(text, **options).splits["train"].features[0, 0] == first


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y"),
        *("%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%fZ"),
        *("%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M", "%Y-%m-%dT%H:%M:%S+02:00", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%Y%m%dT%H%M%S", "%Y%m%dT%H%M", "%Y%m%dT%H%M%S.%fZ", "%Y%m%dT%H%M%S+0200", "%Y%m%dT%H%M+02"),
    ],
)
def test_the_usual_spellings_of_dates(form):
    moments = [datetime.datetime(2024, 3, 4, 0, 30), datetime.datetime(1999, 12, 25, 12, 5)]
    moments = moments if "%M" in form else [moment.replace(hour=0, minute=0) for moment in moments]
    days = [
        (moment - datetime.datetime(1970, 1, 1)).total_seconds() / 86400 - ("+02" in form) / 12 for moment in moments
    ]
    assert values(*(moment.strftime(form) for moment in moments)) == pytest.approx(days, abs=1e-9)


def test_times_of_day_and_months():
    assert values("18.00.00", "6:00", "12:00 AM") == [0.75, 0.25, 0]
    assert values("1970-02", "Mar 1970", "1970 Apr") == [31, 59, 90]


@pytest.mark.parametrize(
    "cells",
    [
        *(["1.2.10", "1.3.11"], ["12-34-56", "40-47-84"], ["10.0.0.1", "10.0.0.2"], ["M", "F"]),
        *(["20140624T000000", "20140624T000099"], ["20141324T000000", "40140624T000000"]),
        *(["20140624T01", "20140624T02"], ["2010-11", "2011-12"], ["1999/00", "2011/12"]),
    ],
)
def test_what_only_looks_like_a_date_or_a_number_is_a_category(cells):
    assert whole(pd.DataFrame({"a": cells, "y": 0.5}), "y").feature_names == sorted(f"a={cell}" for cell in cells)


def test_a_date_gives_a_trend_and_the_cycles_that_have_come_round():
    days = pd.date_range("2023-01-01", periods=400)
    data = whole(pd.DataFrame({"day": days, "y": 0.5}), "y")
    features = pd.DataFrame(data.splits["train"].features, columns=data.feature_names)
    assert (features["day month=March"] == (days.month == 3)).all()
    assert (features["day weekday=Sunday"] == (days.weekday == 6)).all()
    assert len(data.feature_names) == 1 + 12 + 7
    assert len(whole(pd.DataFrame({"day": days[:100], "y": 0.5}), "y").feature_names) == 1 + 7


def test_one_row_alone_is_read_as_in_training_or_refused(load, tmp_path):
    preparation = load("a;b;d;price\n1,5;1.200,5;13/01/1970;1\n2,5;900;14/01/1970;2\n").preparation

    def alone(text):
        (tmp_path / "new.csv").write_text(text)
        return read_features(tmp_path / "new.csv", preparation)[0].tolist()

    assert alone("a;b;d\n1,234;1.234;02/01/1970\n") == [[1.234, 1234, 1]]
    assert alone("A,B,D\n0.5,1234.5,1970-01-02\n") == [[0.5, 1234.5, 1]]
    with pytest.raises(InputError, match=r'column "b" holds "1\.234"'):
        alone("a;b;d\n0.5;1.234;1970-01-02\n")


def test_new_rows_in_another_unit_are_not_taken_silently(load):
    preparation = load("a,b,price\n$1,5%,1\n$2,7%,2\n").preparation
    with pytest.raises(InputError, match='trained on "\\$"'):
        preparation.transform(pd.DataFrame({"a": ["€1"], "b": ["5%"]}))
    with pytest.warns(UserWarning, match='"b" lacks the percent signs'):
        assert preparation.transform(pd.DataFrame({"a": [1], "b": [5]})).tolist() == [[1, 5]]


def test_labels_in_any_case_give_the_classes_of_the_clean_file(load):
    data = load("x,y\n1,YES\n2,no\n3,YES\n4, yes \n5,No\n6,no\n7,NA\n", "y")
    assert (data.classes, data.splits["train"].target.tolist()) == (["no", "yes"], [1, 0, 1, 1, 0, 0])


def test_a_number_among_typed_dates_is_not_read_as_a_date():
    cells = np.array([datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 2), 5], dtype=object)
    with pytest.raises(InputError, match='row 2: column "a" holds "5"'):
        values(*cells)


@pytest.mark.parametrize(
    ("training", "new"),
    [("950.5,1,1", "x;z\n1.234;1\n"), ("950.5,1,1", "x,z\n1.234 €,1\n"), ('"950,5",1,1', 'x,z\n"$1,234",1\n')],
)
def test_training_does_not_settle_a_cell_in_a_file_of_another_make(load, tmp_path, training, new):
    (tmp_path / "new.csv").write_text(new)
    with pytest.raises(InputError, match="decimal"):
        read_features(tmp_path / "new.csv", load(f"x,z,price\n{training}\n").preparation)


def test_chunks_of_one_file_cannot_follow_different_conventions(load, tmp_path, monkeypatch):
    preparation = load("day,price\n25/03/2024,1\n").preparation
    (tmp_path / "new.csv").write_text("day\n" + "03/04/2024\n" * 50 + "03/25/2024\n")
    monkeypatch.setattr(delimited, "BLOCK", 100)
    with pytest.raises(InputError, match="day_first"):
        read_features(tmp_path / "new.csv", preparation)


def test_na_values_match_typed_cells_and_any_case():
    assert values(*pd.to_datetime(["1970-01-03", "2099-12-31"]), na_values="2099-12-31") == [2, 2]
    assert values(*np.float32([2, -999.9]), na_values=-999.9) == [2, 2]
    assert values("2", "Unknown", na_values="unknown") == [2, 2]


def test_types_of_pandas_keep_their_meaning():
    columns = {"a": pd.Categorical(["10", "20"]), "b": pd.cut([1, 9], [0, 5, 10]), "y": 0.5}
    data = whole(pd.DataFrame(columns | {"c": pd.period_range("2024-01", periods=2, freq="M")}), "y")
    assert data.feature_names == ["a=10", "a=20", "b=(0, 5]", "b=(5, 10]", "c (days)"]
    assert values(datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 2, 18)) == [1, 1.75]


def test_a_lost_time_zone_draws_a_warning():
    moments = pd.date_range("2024-01-01", periods=3, tz="America/New_York")
    with pytest.warns(UserWarning, match="lacks the time zone"):
        whole(pd.DataFrame({"t": moments, "y": 0.5}), "y").preparation.transform(pd.DataFrame({"t": ["2024-01-01"]}))
