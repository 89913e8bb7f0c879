import numpy as np
import pytest
import scipy.sparse
import torch

from tests.data.conftest import whole
from torchlin.data import TableDataModule
from torchlin.errors import InputError

HOUSES = "area,city,price\n50,Oslo,1.5\n,Bergen,2\n80,Oslo,3\n60,,4\n"


def least_squares(data):
    """Intercept and coefficients, and R², from NumPy."""
    train = data.splits["train"]
    design, y = np.column_stack([np.ones(len(train.target)), train.features]), train.target.numpy()
    solution = np.linalg.lstsq(design, y)[0]
    return solution, 1 - np.mean((design @ solution - y) ** 2) / y.var()


@pytest.mark.parametrize(
    "text",
    [
        HOUSES,
        HOUSES.replace(",", ";"),
        HOUSES + "\x1a",
        HOUSES.replace(",", "\t"),
        HOUSES.replace(",", " , "),
        HOUSES.replace("\n", "\r"),
        HOUSES.replace("\n", ",\n"),
        "\ufeff" + HOUSES.replace("\n", "\r\n"),
        "Prices\nprice,,\n,,\n" + HOUSES + ",,\n,,\n",
        "sep=;\nHouse price, by city\n" + HOUSES.replace(",", ";").replace("1.5", "1,5"),
        HOUSES.replace(",", "|").replace("80|Oslo", "80|oslo"),
        HOUSES.replace("Oslo", ' "Oslo" ').replace("60,,", "60,N/A,").replace("\n,Bergen", "\n?,Bergen"),
        HOUSES.replace("\n", ",\n").replace("price,", "price"),
        HOUSES.replace("price", "PRICE"),
        "Report:,price,2024\n\n" + HOUSES,
        "".join(f"{',' if k == 0 else f'{k},a'},,,{line}\n" for k, line in enumerate(HOUSES.split())),
        "\n" + HOUSES.replace("\n", "\n\n"),
        HOUSES.replace("\n,Bergen", '\nNA,"Bergen"').replace("50", "+.5e2"),
    ],
)
def test_spellings_of_one_file_give_the_same_features(load, text):
    data = load(text)
    assert data.preparation.feature_names == ["area", "area (missing)", "city=Bergen", "city=Oslo", "city (missing)"]
    train = data.splits["train"]
    assert train.features.dtype == train.target.dtype == torch.float64
    assert train.features.tolist() == [[50, 0, 0, 1, 0], [60, 1, 1, 0, 0], [80, 0, 0, 1, 0], [60, 0, 0, 0, 1]]
    assert train.target.tolist() == [1.5, 2, 3, 4]
    assert 'Read as categories: "city" (2 levels).' in data.notices


def test_numbers_are_read_to_the_last_digit(load):
    values = np.random.default_rng(0).standard_normal(200).tolist()
    data = load("x,price\n" + "".join(f"{value!r},1.5\n" for value in values))
    assert data.splits["train"].features[:, 0].tolist() == values


def test_separator_is_the_one_that_isolates_the_target(load):
    assert load("size, in m, net;price\n1;2\n").preparation.feature_names == ["size, in m, net"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,price\n1,2,3\n4,5\n", "houses.csv, line 2: the row has 3 cells, but the header has 2"),
        ('a,price\n"x\ny",2\n\n4\n', 'line 5: the row has 1 cell.*before column "price"'),
        ('price,a\n1,"open\n2,b\n', "line 2: the row cannot be split"),
        ("a,a,price\n1,2,3\n", 'line 1: columns 1 and 2 are both named "a"'),
        ("a,price\n1,2\n-inf,3\n", 'line 3: column "a" holds "-inf", which is not a finite number'),
        ("a,price\n1,2\n1e999,3\n", "line 3.*not a finite number"),
        ("a,price\n1,2\n2,3\n3,ask\n", 'line 4: column "price" holds "ask".*data.na_values'),
        ("a,price\nask,1\nask,1\nask,1\n2,3\n4,3\n", 'line 2: column "a" holds "ask"'),
        ("Report\n\na,price\n1,2\n3,4\n\n12 EUR,5\n", 'line 7: column "a" holds "12 EUR"'),
        ('a,b,price\n1,"x\ny",2\n2,z,3\noops,z,4\n', 'line 5: column "a" holds "oops"'),
        ("a,price\nSmith, J,\nJones,2\n", "line 2: the row has 3 cells"),
        ("a;price\n1,5;1\n2,5;2\n3.5;3\n", 'line 4: column "a" holds "3.5".*decimal mark ","'),
        ('a,price\n"1,234",1\n950,2\n', 'line 2: column "a" holds "1,234".*1234 if data.decimal.*1.234'),
        ("a;price\n1.234;1\n2.500;2\n", 'column "a".*data.decimal'),
        ("a\tprice\n1.234\t1\n950\t2\n", 'column "a".*data.decimal'),
        ("a;b;c;price\n1,234;0.5;0,5;1\n2,500;1;1;2\n", 'column "a".*data.decimal'),
        ("a,price\n$1,1\n$2,2\n€3,3\n", "line 4.*one unit"),
        ("a,price\n5%,1\n7%,2\n0.5,3\n", "line 4.*one unit"),
        ("a,price\n" + "".join(f"{k} kg,1\n" for k in range(30)), '"0 kg", which is not a number'),
        ("a,price\n03/04/2024,1\n05/06/2024,2\n", 'line 2: column "a".*data.day_first'),
        ("a,price\n13/04/2024,1\n14/04/2024,1\n04/15/2024,2\n", "line 4.*not a date with the day first"),
        ("a,price\n2024-02-28,1\n2024-02-30,2\n", "line 3.*not a date"),
        ("name,price\na,1\nb,2\nSum,3\nSource: ERP,\n", 'line 4: the last row is marked "Sum"'),
        ("a,price\nx,low\ny,high\na,price\nx,low\n", "line 4.*repeats the header"),
        ("name,price\na,1\nb,2\nTotal,3\n", 'line 4: the last row is marked "Total"'),
        ("a,Prices\n1,2\n", 'no column "price".*Did you mean "Prices"'),
        ("a,price\n1,\n", "no row has a value"),
        ("price\n1\n", "no column to predict"),
        ("a,price\n", "no rows"),
        ("", "is empty"),
        ("by,price\nTromsø,1\n".encode("cp1252"), "data.encoding"),
    ],
)
def test_what_cannot_be_read_is_located(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_options_are_the_ways_out(load):
    text = "zip,by,n,cost,price\n00501,Tromsø,?,$1,1\n10001,Tromsø,-200.0,$2,2\n10001,Tromsø,7,$2,-200\n501,Å,3,$2,4\n"
    data = load(text.encode("cp1252"), encoding="cp1252", categorical="zip", drop=["cost"], na_values=["?", -200])
    assert data.preparation.feature_names[:5] == ["zip=00501", "zip=10001", "zip=501", "by=Tromsø", "by=Å"]
    assert data.splits["train"].features[:, 5:].tolist() == [[3, 1], [3, 1], [3, 0]]
    assert "Dropped 1 row without a target." in data.notices


def test_doubtful_guesses_are_announced(load):
    text = "zip,by,price\n00501,Oslo,1\n10001,oslo,2\n10001,Oslo,2\n"
    data = load(text)
    assert data.feature_names == ["zip=00501", "zip=10001", "by=Oslo"]
    assert "leading zeros" in " ".join(data.notices)
    assert 'Read "Oslo", "oslo" in "by" as one value' in " ".join(data.notices)
    assert load(text, numeric="zip", match_case=True).feature_names == ["zip", "by=Oslo", "by=oslo"]


def test_none_and_na_stay_labels(load):
    data = load("a,risk\n1,None\n2,NA\n3,High\n4,\n", "risk")
    assert data.classes == ["High", "NA", "None"]
    assert data.splits["train"].target.tolist() == [2, 1, 0]


@pytest.mark.parametrize(("task", "dtype"), [("classification", torch.int64), ("regression", torch.float64)])
def test_whole_numbers_are_labels_or_quantities_by_task(load, task, dtype):
    data = load("a,2024\n1,-1\n2,1.0\n", 2024, task=task)
    assert (data.splits["train"].target.dtype, data.splits["train"].target.tolist()) == (dtype, [-1, 1])
    assert (data.classes, data.preparation.target_names) == (None, ["2024"])


def test_several_targets(load):
    assert load("u,a,v\n1,2,3\n4,5,\n", ["v", "u"]).splits["train"].target.tolist() == [[3, 1]]


def test_statistics_come_from_training_rows(load):
    text = "a,c,price\n" + "".join(f"{2**row},c{row},{row}.5\n" for row in range(8))
    data = load(text, val_fraction=0.5)
    train = data.splits["train"].target.long().tolist()
    assert data.preparation.feature_names == ["a"] + [f"c=c{row}" for row in train]
    assert data.preparation.to_dict()["columns"][0]["median"] == np.median([2**row for row in train])
    assert not data.splits["val"].features[:, 1:].any()


def test_missing_file_or_target_names_what_there_is(load, tmp_path):
    with pytest.raises(InputError, match=r'Set data\.target.*"area", "city", "price"'):
        load(HOUSES, None)
    with pytest.raises(InputError, match=r'Did you mean "houses\.csv"'):
        whole(tmp_path / "house.csv", "price")
    with pytest.raises(InputError, match='Did you mean "diabetes"'):
        whole("diabetis")


@pytest.mark.parametrize(("name", "options"), [("a.svm", {}), ("a9a", {}), ("a.txt", {"format": "svmlight"})])
def test_svmlight_stays_sparse(load, name, options):
    data = load("# comment\n+1 1:0.5 3:2\n-1 2:1\n", None, name, **options)
    train = data.splits["train"]
    assert scipy.sparse.issparse(train.features)
    assert train.features.toarray().tolist() == [[0.5, 0, 2], [0, 1, 0]]
    assert (train.target.tolist(), data.preparation.feature_names) == ([1, -1], ["x1", "x2", "x3"])


@pytest.mark.parametrize("row", ["1 2:x", "1 2:nan", "1 3:1 2:1", "1:1 2:1"])
def test_bad_svmlight_row_is_located(load, row):
    with pytest.raises(InputError, match=r"a\.svm, line 4"):
        load(f"1 1:1\n\n1 1:1\n{row}\n1 1:1\n", None, "a.svm")


def test_bundled_sets_are_in_their_own_units():
    diabetes = whole("diabetes")
    solution, r2 = least_squares(diabetes)
    assert diabetes.preparation.feature_names[2] == "bmi"
    assert (solution[0], solution[3], r2) == pytest.approx((-334.56714, 5.6029621, 0.5177484))
    assert least_squares(whole("toy_line"))[0] == pytest.approx([4, 3], abs=0.3)
    assert whole("iris").classes == ["setosa", "versicolor", "virginica"]
    assert whole("digits").task == "classification"
    assert whole("linnerud").splits["train"].target.shape == (20, 3)


def test_libsvm_file_without_a_suffix(reference_data):
    assert whole(reference_data / "svmlight" / "heart_scale").splits["train"].features.shape == (270, 13)


def test_name_that_yaml_read_as_a_boolean_is_explained():
    with pytest.raises(InputError, match="put them in quotes"):
        TableDataModule("a.csv", False)
