import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.conftest import whole
from torchlin.data import read_features
from torchlin.data.readers import delimited
from torchlin.errors import InputError

FRAME = pd.DataFrame(
    {
        "area": [50.125, np.nan, 80.0, 60.5],
        "city": ["Oslo", "NA", "Oslo, Norway", None],
        "lift": [True, False, True, True],
        "sold": pd.to_datetime(["2024-01-02", "2024-03-04", None, "2024-05-06"]),
        "price": [1.5, 2, 3, 4],
    },
    index=[7, 3, 9, 1],
)


def workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes on price"]]).to_excel(book, sheet_name="About", header=False, index=False)
        frame.to_excel(book, sheet_name="Sales", startrow=3, startcol=1, index=False)
        book.sheets["Sales"]["A1"] = "price"


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", pd.DataFrame.to_csv),
        ("a.TSV.gz", lambda frame, path: frame.to_csv(path, sep="\t", index=False, na_rep="NULL")),
        ("a.txt", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", index=False)),
        ("a.parquet", lambda frame, path: frame.astype({"city": "category"}).to_parquet(path)),
        ("a.xlsx", workbook),
        ("a.xls", lambda frame, path: shutil.copy(Path(__file__).parent / "fixtures/houses.xls", path)),
        ("a.csv.zip", pd.DataFrame.to_csv),
        ("a.zip", lambda frame, path: archive(path, {"b/a.parquet": frame.to_parquet(), "README.txt": "", "b/": ""})),
        ("b.zip", lambda frame, path: archive(path, {"a.csv": frame.to_csv(), "__MACOSX/._a.csv": ""})),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
        ("a.ndjson.gz", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
        ("a.dta", lambda frame, path: frame.astype({"city": "category"}).to_stata(path, write_index=False)),
    ],
)
def test_every_format_gives_the_features_of_the_frame(tmp_path, name, write):
    write(FRAME, tmp_path / name)
    data, clean = whole(tmp_path / name, "price"), whole(FRAME, "price")
    assert clean.splits["train"].features[1].tolist() == [60.5, 1, 1, 0, 0, 0, 0, 19786, 0]
    assert data.feature_names == clean.feature_names
    assert data.splits["train"].features.tolist() == clean.splits["train"].features.tolist()
    assert data.splits["train"].target.tolist() == [1.5, 2, 3, 4]
    assert read_features(tmp_path / name, clean.preparation)[0].tolist() == clean.splits["train"].features.tolist()


def test_numpy_files(tmp_path):
    matrix = np.arange(12.0).reshape(4, 3) ** 2
    np.save(tmp_path / "a.npy", matrix)
    np.save(tmp_path / "new.npy", matrix[:, 1:])
    pd.DataFrame(matrix).to_csv(tmp_path / "new.csv", index=False)
    np.savez(tmp_path / "a.npz", y=matrix[:, 0], X=matrix[:, 1:].astype(">f4"))
    for data, names in (whole(tmp_path / "a.npy", 1), "column2 column3"), (whole(tmp_path / "a.npz"), "X1 X2"):
        assert data.feature_names == names.split()
        assert data.splits["train"].target.tolist() == matrix[:, 0].tolist()
        for new in ("a.npy", "new.npy", "new.csv"):
            assert read_features(tmp_path / new, data.preparation)[0].tolist() == matrix[:, 1:].tolist()
    assert whole(tmp_path / "a.npy", -1).preparation.target_names == ["column3"]


def test_a_file_without_a_header(load, tmp_path):
    text = '18.0   8\t"ford torino"\n 15.0  1  "vw"\n'
    data = load(text, "mpg", columns=["mpg", "cylinders", "name"])
    assert data.splits["train"].features.tolist() == [[8, 1, 0], [1, 0, 1]]
    for new in ('4 "vw"\n', "0,4,vw\n", "name;cylinders\nvw;4\n"):
        (tmp_path / "new.csv").write_text(new)
        assert read_features(tmp_path / "new.csv", data.preparation)[0].tolist() == [[4, 0, 1]]
    (tmp_path / "new.csv").write_text("1,2,3,4\n")
    with pytest.raises(InputError, match="has 4 columns and no header"):
        read_features(tmp_path / "new.csv", data.preparation)
    with pytest.raises(InputError, match=r"data\.header: false"):
        load(text, 1)


@pytest.mark.parametrize("block", [40, 41, 57, 300])
def test_rows_and_lines_do_not_depend_on_where_a_chunk_ends(load, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK", block)
    rows = [f'{k},"a\n\nb",{k}.5\n' if k % 7 == 0 else f"{k},c,{k}.5\n" + "\n" * (k == 9) for k in range(40)]
    text = "x,note,price\n" + "".join(rows)
    assert load(text).splits["train"].features[:, 0].tolist() == list(range(40))
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}: column"):
        load(text + "oops,c,1\n")


@pytest.mark.parametrize(
    "name", ["a.xlsx", "a.parquet", "a.npy", "a.npz", "a.csv.gz", "a.xls", "a.zip", "a.jsonl", "a.dta"]
)
def test_a_damaged_or_foreign_file_is_named(load, name):
    with pytest.raises(InputError, match=name):
        load(gzip.compress(b"x,price\n1,2\n" * 50)[:-9], name=name)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.arff", "loadarff"), ("a.rds", "write.csv"), ("a.sav", "as CSV"), ("a.json", ".jsonl"), ("a.tar.gz", "Unpack")],
)
def test_a_known_format_that_is_not_read_is_named_with_a_way_out(load, name, advice):
    with pytest.raises(InputError, match=f"files are not read.*{advice}"):
        load("x", name=name)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["train.csv", "test.csv"], '"train.csv", "test.csv"'),
        ([], "no table"),
        (["a.arff"], "arff"),
        (["a.npz"], "zip"),
    ],
)
def test_a_zip_must_hold_one_table(tmp_path, names, words):
    with pytest.raises(InputError, match=words):
        whole(archive(tmp_path / "a.zip", dict.fromkeys(names, "x,price\n1,2\n")), "price")


def test_json_lines_keep_their_digits_and_their_text(load):
    text = '{"zip": "00501", "date": 0.1234567890123456, "price": 1}\n\n{"price": 2, "zip": "10001", "date": 3}\n'
    data = load(text, name="a.jsonl")
    assert data.feature_names == ["zip=00501", "zip=10001", "date"]
    assert data.splits["train"].features[:, 2].tolist() == [0.1234567890123456, 3]


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta Lake"), (".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("source", ["", "sales", "sales/data/year=2024"])
def test_a_folder_whose_log_says_which_files_count_is_refused_by_name(tmp_path, log, name, source):
    for file in (tmp_path / "sales" / log, tmp_path / "sales/data/year=2024/a.parquet"):
        file.parent.mkdir(parents=True)
        FRAME.to_parquet(file)
    with pytest.raises(InputError, match=name):
        whole(tmp_path / source, "price")


@pytest.mark.parametrize(
    "text",
    [
        '"a" "b" "price"\n"1" 5 "x y" 1.5\n"2" 6 NA 2\n',
        '"a","b","price"\n"Fiat 128",5,"x y",1.5\n"Volvo",6,NA,2\n',
        "a\tb\tprice\nTP53\t5\tx y\t1.5\nBRCA1\t6\tNA\t2\n",
        "a;b;price\n3;5;x y;1,5\n7;6;NA;2\n",
    ],
)
def test_row_names_without_a_cell_in_the_header_are_left_out(load, tmp_path, text):
    data = load(text)
    assert data.feature_names == ["a", "b=NA", "b=x y"]
    assert data.splits["train"].target.tolist() == [1.5, 2]
    assert "one cell short" in " ".join(data.notices)
    assert read_features(tmp_path / "houses.csv", data.preparation)[0].tolist() == [[5, 0, 1], [6, 1, 0]]


@pytest.mark.parametrize(
    "text", ["a,price\n1,2,5\n2,3,5\n", "a\tprice\n0.5\t2\t5\n0.7\t3\t5\n", "a;price\nx;2;5\nx;3;5\n"]
)
def test_other_rows_that_are_all_too_long_are_not_shifted(load, text):
    with pytest.raises(InputError, match="line 2: the row has 3 cells"):
        load(text)


@pytest.mark.parametrize("options", [{"features": "a"}, {"drop": "score"}])
def test_a_name_may_repeat_among_unused_columns(load, tmp_path, options):
    data = load("score,a,score,price\n1,2,3,4\n", **options)
    assert read_features(tmp_path / "houses.csv", data.preparation)[0].tolist() == [[2]]
    with pytest.raises(InputError, match='columns 1 and 3 are both named "score"'):
        load("score,a,score,price\n1,2,3,4\n", features="score")


def test_names_may_be_decimal_numbers(load):
    assert load("450.5,460.5,470.5\n1,2,3\n", "470.5").feature_names == ["450.5", "460.5"]


def test_pickled_objects_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, 1]], dtype=object))
    with pytest.raises(InputError, match="Python objects"):
        whole(tmp_path / "a.npy", 1)


def test_a_workbook_names_the_sheet_and_row_of_a_bad_cell(tmp_path):
    workbook(FRAME.assign(area=[1.5, 2.5, "ask", 3]), tmp_path / "a.xlsx")
    with pytest.raises(InputError, match='sheet "Sales", row 7: column "area" holds "ask"'):
        whole(tmp_path / "a.xlsx", "price")


def test_too_many_columns_are_refused_by_name(load):
    with pytest.raises(InputError, match=r'limit is 100,000.*"c99999"'):
        load("price," + ",".join(f"c{k}" for k in range(100_000)) + "\n")


def test_separate_files_teach_the_preparation_nothing(load, tmp_path):
    (tmp_path / "val.csv").write_text("Y;x;w\nB;;2\na;100,5;1\n;1;1\n")
    data = load("x,w,y\n1,1,a\n3,5,b\n", "y", weight="w", val_source=tmp_path / "val.csv", val_fraction=0.5)
    val = data.splits["val"]
    assert (val.features.tolist(), val.target.tolist(), val.weight.tolist()) == ([[2], [100.5]], [1, 0], [2, 1])
    assert data.splits["train"].weight.tolist() == [1, 5]
    (tmp_path / "val.csv").write_text("y,x\nc,1\n")
    with pytest.raises(InputError, match=r'val\.csv, line 2: column "y" holds "c", which is not among the classes'):
        load("x,y\n1,a\n3,b\n", "y", test_source=tmp_path / "val.csv")
