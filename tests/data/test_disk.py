"""Rows on disk give the model that they would give in memory."""

import errno
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from lightning.pytorch import Trainer
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

import torchlin
from tests.data.conftest import loaded
from tests.reference import Case, make_data
from torchlin import InputError, TorchlinError
from torchlin.data import ArrayDataModule
from torchlin.data.loaders import gather
from torchlin.data.readers import delimited, formats, typed
from torchlin.data.tables.arrow import PACKED
from torchlin.models.fitting import fit as fit_rows
from torchlin.rows import Rows, disk, spill
from torchlin.rows.disk import is_mapped
from torchlin.rows.sparse import SparseMatrix


@pytest.fixture
def little_memory(monkeypatch):
    """Arrays past 5 kB go to disk, and files come in many chunks."""
    monkeypatch.setenv("TORCHLIN_MEMORY_GB", "4e-5")
    for module, name in [(delimited, "BLOCK"), (typed, "CHUNK_CELLS"), (spill, "BLOCK_VALUES")]:
        monkeypatch.setattr(module, name, 20_000)


@pytest.fixture
def frame():
    generator, rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "size": np.where(generator.random(rows) < 0.1, np.nan, generator.lognormal(size=rows).round(3)),
            "city": np.sort(generator.zipf(1.5, rows).clip(0, 60)).astype(str).astype(object) + " town",
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 900, rows), "D"),
            "shop": generator.integers(0, 400, rows),
            "w": generator.integers(1, 4, rows),
            "y": np.where(generator.random(rows) < 0.02, None, generator.choice(["no", "yes"], rows)),
        }
    )
    frame.loc[:1500, "size"] = frame["size"].fillna(1).round()
    return frame


def assert_same_rows(module, expected):
    assert module.preparation.columns == expected.preparation.columns
    assert (module.classes, module.task) == (expected.classes, expected.task)
    for name in expected.splits:
        assert_array_equal(module.rows[name], expected.rows[name])
        ours, theirs = module.rows_of(name), expected.rows_of(name)
        for part in ("features", "target", "weight", "groups"):
            assert_array_equal(*(v.toarray() if sp.issparse(v) else v for v in (vars(ours)[part], vars(theirs)[part])))


@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w", "groups": "shop", "degree": 2}, {"categorical": "shop", "min_level_rows": 1, "time": "day"}],
    ids=["plain", "groups", "sparse"],
)
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_table_is_prepared_on_disk_exactly_as_in_memory(tmp_path, frame, little_memory, name, options):
    path = tmp_path / name
    frame.to_csv(path, sep=";", decimal=",", index=False) if name.endswith("csv") else frame.to_parquet(path)
    expected, first, again = (loaded(path, "y", on_disk=choice, **options) for choice in (False, None, None))
    for module, verb in ((first, "Wrote"), (again, "Found")):
        assert is_mapped(module.splits["train"].features)
        assert_same_rows(module, expected)
        assert [(type(n), n) for n in module.notices[:-1]] == [(type(n), n) for n in expected.notices]
        assert module.notices[-1].startswith(verb)
    models = [fit_rows(torchlin.LogisticRegression(), module.rows_of("train")) for module in (again, expected)]
    assert_allclose(models[0].coef_, models[1].coef_, rtol=1e-9)


def test_a_narrow_table_of_levels_is_sparse_on_disk_but_gives_the_dense_batches_of_memory(tmp_path, frame):
    frame.to_parquet(path := tmp_path / "rows.parquet")
    on_disk, in_memory = (loaded(path, "y", on_disk=choice) for choice in (True, False))
    assert sp.issparse(on_disk.splits["train"].features)
    for loader in ("train_dataloader", "val_dataloader", "predict_dataloader"):
        for ours, theirs in zip(getattr(on_disk, loader)(), getattr(in_memory, loader)(), strict=True):
            assert torch.equal(ours[0], theirs[0])


@pytest.mark.parametrize("zeros", [0, 3])
def test_sparse_rows_stay_on_disk_when_a_column_with_a_large_mean_is_centred(tmp_path, zeros):
    rng = np.random.default_rng(0)
    X = np.column_stack([2000 + rng.integers(3, size=70_000), rng.random(70_000) < 0.1]).astype(float)
    X[:zeros, 0] = 0
    (buffer := spill.SpillBuffer(folder=tmp_path)).add(sp.csr_array(X))
    rows = Rows.of(buffer.whole(), X[:, :1])
    assert_allclose(rows.moments(), [X.mean(axis=0), X.var(axis=0)], rtol=1e-10)
    assert rows.matrix.origin[0] > 0
    assert is_mapped(rows.matrix.values)


@pytest.mark.parametrize("zeros", [0, 3])
@pytest.mark.parametrize(
    ("options", "is_copied"),
    [({}, False), ({"alpha": "cv", "alphas": 3}, False), ({"penalty": "l1"}, False), ({"solver": "sgd"}, True)],
)
def test_least_squares_centres_sparse_rows_on_disk_without_a_copy(tmp_path, monkeypatch, zeros, options, is_copied):
    rng = np.random.default_rng(0)
    X = np.column_stack([1e4 + rng.integers(3, size=150_000), rng.random((150_000, 2)) < 0.4])
    X[:zeros, 0] = 0
    y, copies, moved = X @ [1, 2, 3] + rng.normal(size=len(X)), [], SparseMatrix.moved
    (buffer := spill.SpillBuffer(folder=tmp_path)).add(sp.csr_array(X))
    expected = torchlin.LinearRegressor(max_iter=3, **options).fit(sp.csr_array(X), y)
    monkeypatch.setattr(SparseMatrix, "moved", lambda own, to: copies.append(is_mapped(own.values)) or moved(own, to))
    model = torchlin.LinearRegressor(max_iter=3, **options).fit(buffer.whole(), y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-10)
    assert any(copies) == is_copied


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("second", ["packed", "plain", "category"])
def test_text_is_read_alike_whether_or_not_parquet_packs_it(tmp_path, little_memory, on_disk, second):
    generator, rows = np.random.default_rng(0), 3000
    cells = {
        "number": ["1,5", "2,25", " 7", "NA"],
        "day": ["2024-03-04", "2024-04-15", "2024-05-26"],
        "flag": ["yes", "No", None],
        "code": ["00501", "01234", "90210"],
        "city": [f"town {k}" for k in range(127)] + [None],
        "y": ["low", "high", None],
    }
    frame = pd.DataFrame({name: generator.choice(np.array(values, object), rows) for name, values in cells.items()})
    frame.loc[:700, "flag"] = None
    for name, packs in (("packed", True), ("plain", False)):
        (tmp_path / name).mkdir()
        frame[:2000].to_parquet(tmp_path / name / "1.parquet", use_dictionary=packs, row_group_size=700)
        rest = frame[2000:].astype("category") if second == "category" else frame[2000:]
        rest.to_parquet(tmp_path / name / "2.parquet", use_dictionary=packs and second != "plain", index=False)
    first = next(typed.read_parquet(tmp_path / "packed" / "1.parquet", None))
    assert all(array.type == PACKED for array in first.arrays)
    packed, plain = (loaded(tmp_path / name, "y", on_disk=on_disk) for name in ("packed", "plain"))
    kinds = [column.kind for column in packed.preparation.columns]
    assert kinds == ["number", "date", "boolean", "category", "category"]
    assert_same_rows(packed, plain)


def test_a_csv_file_that_surely_fits_is_parsed_once(tmp_path, frame, monkeypatch):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    monkeypatch.setenv("TORCHLIN_MEMORY_GB", str(50 * disk.COPIES * path.stat().st_size / 1e9))
    reads, read = [], formats.READERS["csv"]
    monkeypatch.setitem(
        formats.READERS, "csv", lambda *arguments, **options: reads.append(1) or read(*arguments, **options)
    )
    assert not is_mapped(loaded(path, "y").splits["train"].features)
    assert len(reads) == 1


def test_a_cache_written_under_the_released_rules_is_not_used(tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("a,y\n" + "1,0.5\n2,1.5\n" * 5)
    with monkeypatch.context() as patch:
        patch.setattr("torchlin.data.cache.VERSION", 1)
        loaded(path, "y", on_disk=True, cache_dir=str(tmp_path))
    assert loaded(path, "y", on_disk=True, cache_dir=str(tmp_path)).notices[-1].startswith("Wrote")


def test_the_cache_is_rebuilt_when_its_source_its_settings_or_its_files_change(tmp_path, frame):
    path, cache = tmp_path / "rows.csv", tmp_path / "cache"

    def check(verb, **options):
        module = loaded(path, "y", on_disk=True, cache_dir=str(cache), **options)
        assert module.notices[-1].startswith(verb)
        assert_same_rows(module, loaded(path, "y", **options))

    frame.to_csv(path, index=False)
    check("Wrote")
    check("Wrote", seed=1)
    check("Found", batch_size=7)
    before = path.stat()
    path.write_text(path.read_text().replace("2020-", "2019-").replace("2019-02-29", "2019-02-28"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time, as after cp -p
    check("Wrote")
    (features,) = cache.rglob("train-features.d*")
    os.truncate(features, 100)
    check("Wrote")


def test_threads_that_write_to_scratch_at_once_each_get_their_own_values_back(tmp_path):
    scratch, lengths = disk.Scratch(tmp_path), np.random.default_rng(0).integers(1, 100_000, 100)
    with ThreadPoolExecutor(2 * disk.SCRATCH_WRITERS) as pool:
        kept = list(pool.map(lambda length: scratch.keep(np.arange(length, 2 * length)), lengths))
    for length, values in zip(lengths, kept, strict=True):
        assert is_mapped(values)
        assert_array_equal(values, np.arange(length, 2 * length))


def test_failed_writes_leave_the_scratch_usable(tmp_path):
    def write(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    scratch = disk.Scratch(tmp_path)
    before = scratch.keep(np.arange(10))
    for _ in range(disk.SCRATCH_WRITERS + 1):
        with pytest.raises(TorchlinError, match="No space left"):
            scratch.written(8, write)
    assert_array_equal([before, scratch.keep(-np.arange(10))], [np.arange(10), -np.arange(10)])


def test_a_full_disk_is_an_error_and_leaves_no_entry(tmp_path, frame, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(spill, "write_array", write)
    with pytest.raises(TorchlinError, match=r"No space left.*data\.cache_dir"):
        loaded(path, "y", on_disk=True, cache_dir=str(tmp_path / "cache"))
    assert list((tmp_path / "cache").glob("*/*/")) == []


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_folder_is_one_table(tmp_path, frame, on_disk, suffix):
    folder = tmp_path / "parts"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    parts = {1: frame[:1000].astype({"size": int}), 2: frame[:0], 3: frame[1000:2000], 10: frame[2000:].iloc[:, ::-1]}
    for number, part in parts.items():
        getattr(part, f"to_{suffix}")(folder / f"part-{number}.{suffix}", index=False)
    assert_same_rows(loaded(folder, "y", on_disk=on_disk), loaded(frame, "y"))


def test_an_empty_or_foreign_file_in_a_folder_is_named(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", index=False)
    for name in ("b.csv", "c.json"):
        (tmp_path / name).touch()
    notices = " ".join(loaded(tmp_path, "y").notices)
    assert 'Found nothing in "b.csv"' in notices
    assert 'Ignored "c.json"' in notices


def test_a_renamed_partition_is_a_new_source(tmp_path, frame):
    for name in ("rows", "links"):
        (tmp_path / name).mkdir()
    frame.to_csv(tmp_path / "rows/a.csv", index=False)
    (tmp_path / "links/dose=2").symlink_to(tmp_path / "rows")
    loaded(tmp_path / "links", "y", on_disk=True)
    (tmp_path / "links/dose=2").rename(tmp_path / "links/dose=11")
    assert_same_rows(loaded(tmp_path / "links", "y", on_disk=True), loaded(tmp_path / "links", "y"))


def test_partition_folders_are_columns(tmp_path, frame):
    frame.to_parquet(tmp_path / "parts", partition_cols=["w", "y"])
    expected = loaded(frame.sort_values(["w", "y"], kind="stable"), "y")
    assert_same_rows(loaded(tmp_path / "parts", "y"), expected)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("b.csv", "x,y\n1,2\nabc,3\n", r'b\.csv, line 3: column "x" holds "abc"'),
        ("b.csv", "y\n2\n", r'b\.csv has no column "x", which .*a\.csv has'),
        ("b.csv", "x,y,z\n1,2,3\n", r'b\.csv has "z", which .*a\.csv lacks'),
        ("b.csv", "x;y\n4,607;2\n", r"b\.csv has ';' between its cells, but .*a\.csv has ','"),
        ("a.parquet", "", "CSV and Parquet files"),
    ],
)
def test_a_fault_in_a_folder_names_its_file(tmp_path, name, text, words):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{i},{i % 7}\n" for i in range(30)))
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, "y", on_disk=True)


def mapped(tmp_path, X):
    np.save(tmp_path / "X.npy", X)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(("loss", "solver"), [("mse", "auto"), ("logistic", "auto"), ("mse", "autograd")])
def test_a_mapped_array_is_never_copied_into_memory(tmp_path, monkeypatch, loss, solver):
    X, y = make_data(loss, rows=60_000, columns=100)
    monkeypatch.setenv("TORCHLIN_MEMORY_GB", "0.01")
    monkeypatch.setattr(spill, "BLOCK_VALUES", 20_000)

    def fit(features):
        model = Case(None, None, loss, "l2").model(solver=solver)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        epochs = 9 if model.exact else 1
        Trainer(accelerator="cpu", max_epochs=epochs, **quiet).fit(model, ArrayDataModule(features, y, batch_size=512))
        return model

    expected, features = fit(X), mapped(tmp_path, X)
    tracemalloc.start()
    model = fit(features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)


def test_least_squares_reads_the_rows_once(tmp_path, monkeypatch):
    passes, total = [], Rows.total

    def counted(rows, *arguments, **options):
        passes.append(rows.matrix.values.shape)
        return total(rows, *arguments, **options)

    monkeypatch.setattr(Rows, "total", counted)
    X, y = make_data("mse", rows=5000)
    assert torchlin.ElasticNet().fit(mapped(tmp_path, X), y).report_.converged
    assert passes == [X.shape]


@pytest.mark.parametrize("solver", ["sgd", "sag", "saga", "autograd"])
def test_a_file_sorted_by_its_label_trains_from_shuffled_blocks(tmp_path, monkeypatch, solver):
    monkeypatch.setattr(disk, "BLOCK_BYTES", 480)
    X, y = make_data("logistic", rows=20_000)
    case = Case(mapped(tmp_path, X[np.argsort(y)]), np.sort(y), "logistic", "l2", alpha=1e-3)
    assert case.fit(solver=solver, max_iter=20).report_.objective < 1.001 * case.fit().report_.objective


def test_a_shuffle_on_disk_reads_few_blocks_at_a_time_and_mixes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "BLOCK_BYTES", 80)
    order = disk.visiting_order(np.random.default_rng(0), 25_600, mapped(tmp_path, np.zeros(25_600)))
    assert sorted(order) == list(range(25_600))
    for buffer in order.reshape(10, -1):
        assert len(np.unique(buffer // 10)) == 256
        assert 0.3 < (buffer[:200] < 12_800).mean() < 0.7


@pytest.mark.parametrize("sparse", [False, True])
def test_a_loader_too_large_to_hold_spills(little_memory, cache_folder, sparse):
    X, y = (torch.tensor(part) for part in make_data("mse", rows=1000))
    batches = list(DataLoader(list(zip(X, y, strict=True)), 64))
    rows = gather([(x.to_sparse() if sparse else x, y) for x, y in batches])
    assert is_mapped(rows.features)
    assert_array_equal(rows.features.toarray() if sparse else rows.features, X)
    assert not [path for path in cache_folder.iterdir() if path.is_file()]
