import io
import json
from pathlib import Path

import pandas as pd
import pytest

from torchlin.data import Preparation, TableDataModule, read_features
from torchlin.data.new_rows import NewRows
from torchlin.errors import InputError

# Checkpoints hold this format, so it must stay readable.
STORED = {
    "version": 1,
    "columns": [
        {"kind": "number", "name": "area", "median": 60.0, "indicator": True},
        {"kind": "category", "name": "zip", "levels": ["00501", "10001"], "indicator": False},
        {"kind": "category", "name": "sold", "levels": ["FALSE", "TRUE"], "indicator": False},
    ],
    "target_names": ["price"],
    "na_values": ["?"],
}
NEW_ROWS = "sold,note,zip,area\nTRUE,a,00501,70\nFALSE,b,99999,?\n,c,,\n"
FEATURES = [[70, 0, 1, 0, 0, 1], [60, 1, 0, 0, 1, 0], [60, 1, 0, 0, 0, 0]]


def learnt(path, text, *target, **options):
    path.write_text(text)
    data = TableDataModule(path, *target, val_fraction=0, test_fraction=0, **options)
    data.setup()
    return Preparation.from_dict(json.loads(json.dumps(data.preparation.to_dict())))


def test_stored_format_is_plain_and_stable(tmp_path):
    text = "area,zip,sold,price\n50,00501,TRUE,1\n?,10001,FALSE,2\n70,10001,TRUE,3\n"
    stored = learnt(tmp_path / "a.csv", text, "price", categorical=["zip", "sold"], na_values="?").to_dict()
    assert stored == Preparation.from_dict(STORED | {"styles": {"area": {}, "price": {}}}).to_dict()


@pytest.mark.parametrize("change", [{"version": 2}, {"rotation": 1}, {"columns": [{"kind": "hologram", "name": "a"}]}])
def test_newer_format_is_refused(change):
    with pytest.raises(InputError, match="upgrade torchlin"):
        Preparation.from_dict(STORED | change)


@pytest.mark.filterwarnings("ignore:.*did not see")
@pytest.mark.parametrize("options", [{"dtype": str, "keep_default_na": False}, {}, {"na_values": "?"}])
def test_text_and_typed_frames_give_the_same_features(options):
    frame = pd.read_csv(io.StringIO(NEW_ROWS), **options)
    preparation = Preparation.from_dict(STORED)
    assert preparation.transform(frame).tolist() == FEATURES
    assert preparation.transform(frame.iloc[1:2]).tolist() == FEATURES[1:2]
    assert preparation.transform(frame.iloc[:0]).shape == (0, 6)


def test_missing_column_and_bad_cell_are_named():
    preparation = Preparation.from_dict(STORED)
    with pytest.raises(InputError, match=r'no column "area".*Did you mean "Areas"'):
        preparation.transform(pd.DataFrame({"Areas": [1], "zip": [1], "sold": [True]}))
    with pytest.raises(InputError, match='row 0: column "area" holds "inf"'):
        preparation.transform(pd.DataFrame({"area": [float("inf")], "zip": [1], "sold": [True]}))


def test_file_of_new_rows_gives_one_row_each_and_counts_unseen_categories(tmp_path):
    (tmp_path / "new.csv").write_text(NEW_ROWS.replace(",", ";"))
    matrix, notices = read_features(tmp_path / "new.csv", Preparation.from_dict(STORED))
    assert matrix.tolist() == FEATURES
    assert '"zip" has a category that training did not see in 2 rows' in notices[1]


def test_a_released_preparation_reads_rows_by_the_rules_that_it_was_trained_with(tmp_path):
    released = json.loads((Path(__file__).parent / "fixtures/released_preparation.json").read_text())
    preparation = Preparation.from_dict(released["preparation"])
    today = learnt(tmp_path / "a.csv", released["rows"], "price")
    assert preparation.feature_names == released["names"] != today.feature_names
    assert read_features(tmp_path / "a.csv", preparation)[0].tolist() == released["features"]
    assert preparation.transform(pd.read_csv(tmp_path / "a.csv")).tolist() == released["features"]


@pytest.mark.parametrize(
    ("name", "text", "options", "features"),
    [
        ("a.csv", "a,y\n1,1\n3,2\nSource: ERP,\n", {}, [1, 3, 2]),
        ("a.csv", "a,y\n1970-01-02,1\n1970-01-04,2\nunsold,\n", {}, [1, 3, 2]),
        ("a.csv", "a,y\n1,1\n3,2\ninf,\n", {}, [1, 3, 2]),
        ("a.csv", "a:y\n1:1\n3:2\n", {"separator": ":"}, [1, 3]),
        ("a.json", '{"a": 1, "y": 2}\n', {"format": "jsonl"}, [1]),
        ("a.csv", "a;b;y\n1,234;0.5;1\n", {"decimal": ","}, [1.234]),
        ("a.csv", "a;y\n(1,234);1\n", {"decimal": "."}, [-1234]),
        ("a.csv", "a,b,y\n02/01/1970,01/13/1970,1\n", {"day_first": True}, [1]),
    ],
)
def test_a_file_that_trains_also_predicts_and_evaluates(tmp_path, name, text, options, features):
    preparation = learnt(tmp_path / name, text, "y", **options)
    assert read_features(tmp_path / name, preparation)[0][:, 0].tolist() == features
    (chunk,) = NewRows(tmp_path / name, preparation).labelled(None)
    assert chunk.features[:, 0].tolist() == features[:2]


def test_new_rows_come_from_the_sheet_that_trained(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year in (2023, 2024):
            pd.DataFrame({"a": [year], "y": 1}).to_excel(book, sheet_name=str(year), index=False)
    data = TableDataModule(tmp_path / "a.xlsx", "y", sheet=2024, val_fraction=0, test_fraction=0)
    data.setup()
    assert read_features(tmp_path / "a.xlsx", data.preparation)[0].tolist() == [[2024]]


def test_an_option_that_settled_training_does_not_settle_a_file_of_another_make(tmp_path):
    preparation = learnt(tmp_path / "a.csv", "a,y\n02/01/1970,1\n", "y", day_first=True)
    (tmp_path / "new.csv").write_text("a,b\n02/01/1970,01/13/1970\n")
    with pytest.raises(InputError, match="Set day_first="):
        read_features(tmp_path / "new.csv", preparation)
    assert read_features(tmp_path / "new.csv", preparation, day_first=False)[0].tolist() == [[31]]


def test_blank_line_in_a_single_column_is_a_row(tmp_path):
    preparation = learnt(tmp_path / "a.csv", "x,y\n1,1\n3,2\n", "y")
    (tmp_path / "new.csv").write_text("x\n5\n\n7\n\n")
    assert read_features(tmp_path / "new.csv", preparation)[0].tolist() == [[5], [2], [7]]


@pytest.mark.parametrize(
    ("training", "new", "expected", "ignored"),
    [
        ("1 1:1 3:1\n", "1 2:5\n", [[0, 5, 0]], 0),
        ("1 0:1 2:1\n", "1 1:5\n", [[0, 5, 0]], 0),
        ("1 1:1 3:1\n", "2:5 9:1\n1:4\n", [[0, 5, 0], [4, 0, 0]], 1),
    ],
)
def test_svmlight_indices_keep_their_training_meaning(tmp_path, training, new, expected, ignored):
    (tmp_path / "new").write_text(new)
    matrix, notices = read_features(tmp_path / "new", learnt(tmp_path / "a.svm", training))
    assert (matrix.toarray().tolist(), len(notices)) == (expected, ignored)
