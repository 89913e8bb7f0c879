"""A table that is prepared piece by piece, or by several processes, is the table that is prepared in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.data.conftest import loaded
from tests.distributed.threads import in_ranks
from torchlin import InputError, LinearClassifier, LinearRegressor
from torchlin.data import TableDataModule
from torchlin.data.readers import delimited, formats, typed
from torchlin.data.tables import pieces, statistics
from torchlin.data.tables.table import Table
from torchlin.models.fitting import fit as fit_rows
from torchlin.rows import LOCAL

ROWS, FILES = 1200, 5


@pytest.fixture
def small_pieces(monkeypatch):
    for module, name, value in [
        (pieces, "PIECE_ROWS", 90), (typed, "MAX_CHUNK_ROWS", 50), (delimited, "BLOCK", 2**13),
        (statistics, "MEDIAN_SAMPLE", 40), (statistics, "MEDIAN_MARGIN", 0.3),
    ]:  # fmt: skip
        monkeypatch.setattr(module, name, value)


def messy_frame():
    """What one piece shows of a column differs from what the whole table does."""
    generator, late = np.random.default_rng(0), np.arange(ROWS) > 0.9 * ROWS
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.sort(generator.integers(0, 900, ROWS)), "D")
    size = generator.lognormal(size=ROWS).round(3)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "size": np.where(late & (generator.random(ROWS) < 0.5), np.nan, np.sort(size)),
            "price": [f"${n:,}" for n in np.where(late, 5000, 1) * generator.integers(1, 900, ROWS)],
            "city": np.char.add(np.sort(generator.zipf(1.5, ROWS).clip(0, 40)).astype(str), " town"),
            "colour": np.where(late, "RED", generator.choice(["red", "green"], ROWS)),
            "empty at first": np.where(late, size, np.nan),
            "constant at first": np.where(late, 2, 1),
            "born": [
                f"{d}/{m}/1990" for d, m in zip(np.where(late, 25, 3), generator.integers(1, 13, ROWS), strict=True)
            ],
            "day": days,
            "shop": generator.integers(0, 200, ROWS),
            "review": [" ".join(generator.choice(["very", "good", "bad", f"w{k // 100}"], 4)) for k in range(ROWS)],
            "w": generator.integers(1, 4, ROWS),
            "count": generator.poisson(size),
            "label": np.where(generator.random(ROWS) < 0.02, None, np.where(late, "c", np.where(size > 1, "a", "b"))),
        }
    )


def as_folder(tmp_path, frame, suffix):
    (folder := tmp_path / "rows").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), FILES)):
        getattr(frame.iloc[rows], f"to_{suffix}")(folder / f"part-{number}.{suffix}", index=False)
    return folder


def assert_same_table(shares, expected):
    for module in shares:
        assert module.preparation.to_dict() == expected.preparation.to_dict()
        assert (module.classes, module.task) == (expected.classes, expected.task)
        assert [notice for notice in module.notices if "prepared rows" not in notice] == expected.notices
    for split in expected.splits:
        ours, theirs = [module.rows_of(split) for module in shares], expected.rows_of(split)
        assert_array_equal(
            sp.vstack([sp.csr_array(r.features) for r in ours]).toarray(), sp.csr_array(theirs.features).toarray()
        )
        for part in ("target", "weight", "groups", "offset"):
            if getattr(theirs, part) is not None:
                assert_array_equal(np.concatenate([getattr(rows, part) for rows in ours]), getattr(theirs, part))


OPTIONS = {
    "classes": {"target": "label", "drop": "review"},
    "groups": {"target": "label", "weight": "w", "groups": "shop", "degree": 2},
    "counts": {"target": "count", "exposure": "w", "text": "review", "task": "regression"},
    "sorted times": {
        "target": "count",
        "time": "day",
        "categorical": "shop",
        "min_level_rows": 1,
        "task": "regression",
    },
    "unsorted times": {"target": "count", "time": "shop", "task": "regression"},
}


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize(
    ("suffix", "processes", "on_disk"), [("csv", 1, True), ("csv", 2, False), ("parquet", 3, True)]
)
def test_pieces_and_shares_give_the_table_in_memory(tmp_path, options, suffix, processes, on_disk):
    folder = as_folder(tmp_path, messy_frame(), suffix)
    shares = in_ranks(lambda comm: loaded(folder, comm=comm, on_disk=on_disk, **options), processes)
    assert_same_table(shares, loaded(folder, on_disk=False, **options))


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(("name", "target"), [("Telco-Customer-Churn.csv", "Churn"), ("AirQualityUCI.csv", "T")])
def test_a_real_table_in_pieces_is_the_same(reference_data, monkeypatch, name, target):
    monkeypatch.setattr(delimited, "BLOCK", 2**17)
    path = reference_data / "tables" / name
    assert_same_table([loaded(path, target=target, on_disk=True)], loaded(path, target=target))


def test_each_process_reads_only_its_own_files(tmp_path, monkeypatch):
    folder, read, opened = as_folder(tmp_path, messy_frame(), "parquet"), formats.READERS["parquet"], []
    monkeypatch.setitem(formats.READERS, "parquet", lambda path, **more: opened.append(path) or read(path, **more))
    shares = in_ranks(lambda comm: loaded(folder, comm=comm, target="label", on_disk=True), 2)
    assert sorted(opened) == sorted(folder.iterdir())
    assert all(0.3 < sum(map(len, module.rows.values())) / ROWS < 0.7 for module in shares)


def test_processes_share_the_row_groups_of_one_file_and_choose_the_alpha_of_one(tmp_path):
    messy_frame().to_parquet(path := tmp_path / "rows.parquet", row_group_size=100)

    def fit(comm):
        module = loaded(path, comm=comm, target="label", features=["size", "w", "city"], on_disk=True)
        return len(module.rows["train"]), fit_rows(LinearClassifier(alpha="cv", alphas=8), module.rows_of("train"))

    shared, (rows, alone) = in_ranks(fit, 3), fit(LOCAL)
    assert sum(own for own, _ in shared) == rows
    assert shared[0][1].alpha_ == pytest.approx(alone.alpha_)
    assert_allclose(shared[0][1].coef_, alone.coef_, rtol=1e-3, atol=1e-6)


@pytest.mark.usefixtures("small_pieces")
def test_a_bad_cell_in_one_share_is_named_in_all(tmp_path):
    frame = messy_frame().astype({"w": object})
    frame.loc[ROWS - 2, "w"] = "abc"
    folder = as_folder(tmp_path, frame, "csv")

    def load(comm):
        with pytest.raises(InputError, match=r'part-4\.csv, line 240: column "w" holds "abc"'):
            loaded(folder, comm=comm, target="label")

    in_ranks(load, 2)


def in_pieces(values, length):
    parts = [
        Table("t", ["x"], [pa.array(part)], np.arange(len(part)))
        for part in np.split(values, range(length, len(values), length))
    ]
    return pieces.PiecedTable.of_pieces(parts, LOCAL), lambda piece: piece.array("x").to_numpy(zero_copy_only=False)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.sampled_from([np.nan, 0.0, 1.0]) | st.floats(-1e9, 1e9), min_size=1), st.integers(1, 9))
def test_the_median_of_pieces_is_exact(values, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "MEDIAN_SAMPLE", 3)
        patch.setattr(statistics, "MEDIAN_MARGIN", 0.1)
        found = statistics.median(*in_pieces(np.array(values), length), np.arange(0, len(values), 2))
    assert_array_equal(found, ((kept := pd.Series(values[::2])).median(), kept.count()))


def test_distinct_values_are_counted_exactly_while_few_and_closely_beyond():
    values = np.arange(60_000.0) % 20_000
    assert statistics.count_distinct(*in_pieces(values, 7000), kept=20_000) == (20_000, 60_000)
    assert statistics.count_distinct(*in_pieces(values, 7000), kept=2500)[0] == pytest.approx(20_000, rel=0.06)


@pytest.mark.parametrize(
    ("loss", "most_bytes"), [("mse", 16), ("poisson", 48), ("huber", 48), ("absolute", 48), ("hinge", 48)]
)
def test_a_fit_from_disk_takes_few_bytes_per_row(tmp_path, trainer, loss, most_bytes):
    def peak(rows):
        generator = np.random.default_rng(0)
        x = generator.standard_normal(rows)
        y = generator.poisson(np.exp(x / 2)) + generator.random(rows)
        table = pa.table({"x": x, "z": generator.random(rows), "y": y > 1.5 if loss == "hinge" else y})
        model = (LinearClassifier if loss == "hinge" else LinearRegressor)(loss=loss)
        pq.write_table(table, path := tmp_path / f"{rows}.parquet")
        tracemalloc.start()
        trainer().fit(model, TableDataModule(path, "y", on_disk=True))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(200_000)  # compiles the kernels, also for values per row that are on disk
    assert (peak(1_500_000) - peak(500_000)) / 1_000_000 < most_bytes
