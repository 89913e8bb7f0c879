"""The DataModule for files, DataFrames and bundled data sets: what a config's `data` section builds."""

import contextlib
import os
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.arrays import TrainingData
from torchlin.data.cache import Cache
from torchlin.data.new_rows import NewRows
from torchlin.data.readers import svmlight
from torchlin.data.readers.bundled import BUNDLED, load_bundled
from torchlin.data.readers.files import find_file, suffix_of
from torchlin.data.readers.folder import files_of
from torchlin.data.readers.formats import Share, format_of, outgrows, read_table
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.shares import read_pieces, share_of
from torchlin.data.split_module import MAX_GUESSED_CLASSES, SplitDataModule
from torchlin.data.splits import choose_split, distinct_values
from torchlin.data.tables.columns import IndexedColumns
from torchlin.data.tables.encoding import SPARSE_WIDTH
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.options import ColumnOptions, as_texts
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Table
from torchlin.data.tables.writing import OutOfOrder, own_rows, write_splits
from torchlin.errors import InputError
from torchlin.rows import LOCAL, Communicator, serial_blas
from torchlin.rows.blocks import map_rows, sum_by_blocks
from torchlin.rows.disk import Scratch, cache_folder, memory_budget
from torchlin.rows.spill import SpillBuffer
from torchlin.wording import Caution, listing

# YAML reads a column named 2024 as a number, and one named "no" as a boolean, which gets a message of its own.
Name = str | int | bool | None
Names = Name | list[str | int | bool]
PARTS = ("features", "target", "weight", "groups", "offset")


class TableDataModule(SplitDataModule):
    """Reads a table, turns its columns into features, and splits and batches its rows.

    Args:
        source: A CSV, TSV, xlsx, xls, Parquet, JSON Lines, Stata, .npy, .npz or svmlight file, a zip of one table, a
            folder of CSV, Parquet or .npy files, a DataFrame, or one of breast_cancer, diabetes, digits, iris,
            linnerud, toy_line, toy_series and wine.
        target: The column to predict, or a list of columns. Without a header, 1 is the first and -1 the last.
        val_fraction: The share of rows held out for validation. It may be 0.
        test_fraction: The share of rows held out for testing. It may be 0.
        val_source: A file of validation rows. It replaces val_fraction.
        test_source: A file of test rows. It replaces test_fraction.
        split: "random", "stratified", "group" or "time". "auto" goes by groups and time, and stratifies classes.
        groups: A column, such as a patient's number, whose equal values mark rows that belong together. They stay
            in one split and in one fold of cross-validation. The column is not a feature.
        time: A column of dates or numbers. The earliest rows train, and the latest test. A series may have two: its
            date, and its time of day.
        weight: A column of sample weights. It is not a feature.
        offset: A column that is added to each row's score, and is not a feature. New rows need it too.
        exposure: A column, such as the years of a policy, whose logarithm is added likewise. It suits a log link.
        batch_size: Rows per training batch.
        seed: Decides the splits and the shuffles. None takes the seed of `seed_everything`, or else 0.
        task: "regression" or "classification". None asks the Trainer's model, or else guesses from the target.
        features: The columns to predict from. None takes all but identifiers.
        drop: Columns to leave out.
        numeric: Columns to read as numbers, whatever they look like.
        categorical: Columns to read as categories.
        dates: Columns to read as dates, such as 20240304.
        text: Columns of free text. Each word becomes a sparse TF-IDF feature.
        degree: Adds the powers and products of numbers and booleans, up to this degree.
        min_level_rows: Levels with fewer training rows are pooled. None is 10, or 1% of the rows if that is less.
        na_values: Further cells that mean "missing", such as -200.
        decimal: "." or ",". It decides how a cell such as 1,234 is read.
        day_first: Whether 03/04/2024 is in April.
        match_case: Whether "a" and "A" are different labels.
        format: "csv", "xlsx", "xls", "parquet", "jsonl", "stata", "numpy" or "svmlight". None goes by the suffix.
        encoding: The text encoding of a CSV file.
        separator: The character between cells. None finds it from the target's name.
        sheet: The sheet of a workbook. None takes the first that has the target.
        header: Whether the file names its columns. If not, they are column1, column2 and so on.
        columns: The names for a file without a header.
        on_disk: Whether a file is prepared into a cache on disk, and trained on from there. None does so if it is too
            large for memory. The model is the same either way.
        cache_dir: The folder of that cache. None is TORCHLIN_CACHE_DIR, or else ~/.cache/torchlin.
    """

    def __init__(
        self,
        source: str | os.PathLike | pd.DataFrame,
        target: Names = None,
        *,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        val_source: str | os.PathLike | pd.DataFrame | None = None,
        test_source: str | os.PathLike | pd.DataFrame | None = None,
        split: str = "auto",
        groups: Name = None,
        time: Names = None,
        weight: Name = None,
        offset: Name = None,
        exposure: Name = None,
        batch_size: int = 32,
        seed: int | None = None,
        task: str | None = None,
        features: Names = None,
        drop: Names = None,
        numeric: Names = None,
        categorical: Names = None,
        dates: Names = None,
        text: Names = None,
        degree: int = 1,
        min_level_rows: int | None = None,
        na_values: str | int | float | list[str | int | float] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        match_case: bool = False,
        format: str | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        sheet: str | int | None = None,
        header: bool = True,
        columns: list[str | int | bool] | None = None,
        on_disk: bool | None = None,
        cache_dir: str | None = None,
    ) -> None:
        super().__init__(
            val_fraction=val_fraction if val_source is None else 0,
            test_fraction=test_fraction if test_source is None else 0,
            batch_size=batch_size,
            seed=seed,
            task=task,
        )
        self.source = source
        self.held_out = {name: rows for name, rows in (("val", val_source), ("test", test_source)) if rows is not None}
        for given in (source, *self.held_out.values()):
            if not isinstance(given, str | os.PathLike | pd.DataFrame):
                raise InputError(
                    f"A source must be a path, a DataFrame or the name of a bundled data set, not a "
                    f"{type(given).__name__}. ArrayDataModule takes arrays."
                )
        single = {"groups": groups, "time": time, "weight": weight, "offset": offset, "exposure": exposure}
        lists = {"features": features, "drop": drop, "numeric": numeric, "categorical": categorical, "dates": dates}
        cells = {"na_values": na_values, "match_case": match_case, "decimal": decimal, "day_first": day_first}
        given_options: dict[str, Any] = {"target": target, "text": text, **single, **lists, **cells}
        options = ColumnOptions.of("data.", min_level_rows=min_level_rows, **given_options)
        self.named, self.spelling = options.named, options.spelling
        self.split = choose_split(split, bool(self.named["groups"]), bool(self.named["time"]))
        self.degree, self.min_level_rows = degree, min_level_rows
        sheet = None if sheet is None else str(sheet)
        names = as_texts(columns, "data.columns", distinct=False)
        self.layout = Layout(self.named["target"], format, encoding, separator, sheet, header, names)
        self.on_disk, self.cache_dir = on_disk, cache_dir
        self.examples: Examples | None = None
        """The raw rows, if they are all in this process's memory."""

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        model = self.trainer.lightning_module if stage == "fit" and self.trainer else None
        loss = getattr(getattr(model, "settings", None), "loss_class", None)
        if self.named["exposure"] and getattr(loss, "degree", None):
            warnings.warn(
                "data.exposure adds its logarithm to the score, but this loss has no log link, so its predictions will "
                'not be in proportion to the exposure. For counts, use the loss "poisson".',
                stacklevel=2,
            )

    @property
    def given_target_names(self) -> list[str] | None:  # type: ignore[override]
        """A classifier takes the names of several target columns for its classes."""
        return self.target_names if self.has_classes and len(self.target_names) > 1 else None

    @property
    def source_name(self) -> str:
        return "The DataFrame" if isinstance(self.source, pd.DataFrame) else str(self.source)

    @property
    def _reading(self) -> dict[str, str]:
        """The options that new rows may need again. They have no way to be given `format`."""
        given = {
            option: value for option in ("format", "separator", "sheet") if (value := getattr(self.layout, option))
        }
        return given | ({"suffix": suffix_of(Path(self.source_name))} if "format" in given else {})

    def _load(self) -> None:
        self.notices = []
        is_bundled = isinstance(self.source, str) and self.source in BUNDLED and not os.path.isfile(self.source)
        if isinstance(self.source, pd.DataFrame):
            self._make_splits(self._prepare(Table.of(self.source), []))
        elif is_bundled:
            self._make_splits(self._prepare(*load_bundled(str(self.source))))
        elif self._format(path := find_file(self.source, BUNDLED)) == "svmlight":
            self._load_svmlight(path)
        else:
            self._load_file(path)
        for name, source in self.held_out.items():
            self._load_held_out(name, source)
        if self.comm.size > 1:
            self.examples = None

    def _format(self, path: Path) -> str:
        kind = format_of(path, self.layout.format)
        is_undecided = kind == "csv" and self.layout.format is None and not self.named["target"] and not path.is_dir()
        return "svmlight" if is_undecided and svmlight.looks_like_svmlight(path) else kind

    def _load_file(self, path: Path) -> None:
        """Processes share the files if there are enough. Otherwise each reads all, or maps what one has prepared."""
        comm, on_disk = self.comm, self.on_disk
        with comm.together():
            share = share_of(path, self.layout, comm)
        if on_disk is None:
            budget = memory_budget() // comm.size
            on_disk = comm.led(lambda: outgrows(path, self.layout, budget))
        whole = self._cache(path, LOCAL) if on_disk else None
        if share is not None and comm.sum(whole is None or not whole.folder.exists()):
            with contextlib.suppress(OutOfOrder):
                return self._load_pieces(path, self._cache(path, comm) if on_disk else None, share, comm)
            self.notices = []
        if on_disk:
            return self._load_pieces(path, whole, None, LOCAL)
        return self._make_splits(self._prepare(read_table(path, self.layout), self._usual_targets(path)))

    def _usual_targets(self, path: Path) -> list[str]:
        return ["y"] if self._format(path) == "numpy" else []

    def _cache(self, path: Path, comm: Communicator) -> Cache:
        root = Path(self.cache_dir).expanduser() if self.cache_dir else cache_folder()
        splitting = self.split, self.val_fraction, self.test_fraction, self.seed, self.task
        settings = self.named, self.layout, self.spelling, self.degree, self.min_level_rows, splitting
        return Cache(root, path, files_of(path), settings, comm)

    def _prepare(self, table: Table, usual_targets: list[str]) -> TrainingData:
        """All rows of a table that is in one piece."""
        examples, preparation, data = self._learn(replace(table, spelling=self.spelling), usual_targets)
        encoded, notices = examples.encode(preparation, np.sort(self.rows["train"]), bool(self.has_classes))
        self.examples, self.notices = examples, self.notices + notices + self._split_notices(examples, data)
        return replace(data, features=encoded)

    def _learn(self, table: Table, usual_targets: list[str]) -> tuple[Examples, Preparation, TrainingData]:
        """Splits the rows, and learns the preparation from the training rows. The features are left to be encoded."""
        named = self.named | {"target": self.named["target"] or [n for n in usual_targets if n in table.columns]}
        if not named["target"]:
            raise InputError(f"Set data.target to the column to predict. {table.name} has {listing(table.columns)}.")
        examples = Examples.of(table, named, self.has_classes, self.min_level_rows)
        self.notices += examples.notices
        self.classes, table, comm = examples.classes, examples.table, table.comm
        groups, weight, offset = examples.groups, examples.weight, examples.offset
        target = examples.target if self.classes else self._numeric_target(examples.target, comm)
        is_read = self.has_classes is not False or self.split == "stratified"
        self._assign_rows(
            _of_all(target, comm) if is_read else np.broadcast_to(0.0, table.all_rows),
            *(None if values is None else _of_all(values, comm) for values in (groups, examples.times)),
        )
        self.rows = {split: own_rows(table, rows) for split, rows in self.rows.items()}
        train = table.keep(np.sort(self.rows["train"])) if self.split == "time" else self.rows["train"]
        preparation, readings = examples.prepare(train, self.degree)
        self.preparation = replace(preparation, encoding=self.layout.encoding, reading=self._reading)
        self.notices += readings
        return examples, preparation, TrainingData(None, target, weight, groups, offset=offset)

    def _split_notices(self, examples: Examples, data: TrainingData) -> list[str]:
        if data.groups is not None:
            count = int(examples.table.comm.most(float(data.groups.max(initial=0)))) + 1
            return [f'Kept each of the {count:,} groups of "{self.named["groups"][0]}" in one split.']
        order = f'"{self.named["time"][0]}"' if self.named["time"] else "the order of the rows"
        return [f"Split by {order}: the earliest rows train, and the latest test."] * (self.split == "time")

    def _load_pieces(self, path: Path, cache: Cache | None, share: Share | None, comm: Communicator) -> None:
        """Prepares the table, or this process's share of it, a piece at a time: into the cache, or else in memory."""

        def prepare(buffer: Callable[[str], SpillBuffer]) -> dict[str, Any]:
            table = read_pieces(path, self.layout, self.spelling, Scratch(cache.root) if cache else None, share, comm)
            examples, preparation, data = self._learn(table, self._usual_targets(path))
            del table  # without the rows that lack a target, it would be on disk twice
            self.notices += write_splits(examples, preparation, data, self.rows, buffer, bool(self.has_classes))
            notices = [[n, isinstance(n, Caution)] for n in self.notices + self._split_notices(examples, data)]
            stored = self.preparation and self.preparation.to_dict()
            return {"preparation": stored, "task": self.task, "classes": self.classes, "notices": notices}

        with serial_blas():  # which keeps one pool of threads
            if cache is None:
                buffers: dict[str, SpillBuffer] = defaultdict(SpillBuffer)
                metadata = prepare(buffers.__getitem__)
                arrays = {name: buffer.whole() for name, buffer in buffers.items()}
            else:
                metadata, arrays = cache.open(prepare)
        self.preparation, self.examples = Preparation.from_dict(metadata["preparation"]), None
        self.task, self.classes = metadata["task"], metadata["classes"]
        self.notices = [Caution(notice) if warns else notice for notice, warns in metadata["notices"]]
        if cache is not None:
            action = "Wrote the prepared rows to" if cache.was_built else "Found the prepared rows in"
            self.notices.append(f"{action} {cache.folder}.")
        for split in ("train", "val", "test"):
            self.rows[split] = arrays[f"{split}-rows"]
            stored: dict[str, Any] = {part: arrays.get(f"{split}-{part}") for part in PARTS}
            (self._make_split if share is None else self._set_shard)(split, TrainingData(**stored))
            self.splits[split].as_dense = len(self.preparation.feature_names) < SPARSE_WIDTH  # as they are in memory

    def _load_svmlight(self, path: Path) -> None:
        given = self.named | {"target": [], "na_values": self.spelling.na_values, "degree": self.degree != 1}
        for option in (option for option, value in given.items() if value):
            raise InputError(f"data.{option} does not apply to an svmlight file such as {path}. Remove it.")
        if self.named["target"]:
            self.notices.append("Ignored data.target: the target of an svmlight file is the first value of each line.")
        matrix, labels = svmlight.read_svmlight(path)
        if matrix.nnz == 0:
            raise InputError(f'{path} has no features. A row of an svmlight file looks like "1 3:0.5 7:2".')
        first_index = min(int(matrix.indices.min()), 1)
        columns = IndexedColumns(first_index, count=int(matrix.shape[1]) - first_index)
        self.preparation = Preparation([columns], target_names=["target"])
        target = self._numeric_target(labels)
        self._assign_rows(target)
        self._make_splits(TrainingData(columns.select(matrix)[0], target))

    def _load_held_out(self, name: str, source: Any) -> None:
        """A file of its own is read as new rows are, so nothing is learnt from it."""
        assert self.preparation is not None
        rows = NewRows(source, self.preparation, replace(self.layout, sheet=None), self.spelling)
        if isinstance(rows.source, Path) and os.path.realpath(rows.source) == os.path.realpath(self.source_name):
            raise InputError(f"data.{name}_source is the training file. Save those rows in a file of their own.")
        buffers: dict[str, SpillBuffer] = defaultdict(SpillBuffer)
        for chunk in rows.labelled(self.classes):
            for part in PARTS:
                if (values := getattr(chunk, part, None)) is not None:
                    buffers[part].add(values)
        data = TrainingData(**{part: buffer.whole() for part, buffer in buffers.items()})
        trained = np.asarray(self.splits["train"].target)
        if (
            self.has_classes
            and trained.ndim == 1
            and not np.isin(data.target, self.comm.unique(distinct_values(trained))).all()
        ):
            raise InputError(f"data.{name}_source has a class that the training rows lack. Each needs a training row.")
        self._make_split(name, replace(data, target=data.target.astype(trained.dtype)))
        self.notices += [type(notice)(f"In data.{name}_source: {notice}") for notice in rows.notices]

    def _numeric_target(self, values: np.ndarray, comm: Communicator = LOCAL) -> np.ndarray:
        """A file does not say whether 3 is a label or a quantity. Labels become int64, and quantities float64."""
        if self.has_classes is False:
            return values
        others = sum_by_blocks(lambda part: np.count_nonzero((part != part.round()) | (abs(part) >= 2**63)), values)
        labels = values if comm.sum(others) else map_rows(lambda part: part.astype(np.int64), values)
        self._infer_task(every := _of_all(labels, comm))
        if not (self.has_classes and labels.ndim == 1):
            return values
        if (count := len(distinct_values(every))) > max(MAX_GUESSED_CLASSES, len(every) ** 0.5):
            self.notices.append(f"Read {count:,} different numbers as classes. A quantity needs a regression loss.")
        return labels


def _of_all(values: np.ndarray, comm: Communicator) -> np.ndarray:
    """Those of all processes' rows. Whole numbers, such as classes, travel in the narrowest type that holds them."""
    if comm.size > 1 and values.dtype.kind == "i":
        values = values.astype(np.min_scalar_type(min(int(values.min(initial=0)), -int(values.max(initial=0)) - 1)))
    return comm.joined(values)
