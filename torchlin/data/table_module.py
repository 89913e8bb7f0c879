"""The DataModule for files and bundled data sets: what a config's `data` section builds."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data import svmlight_file
from torchlin.data.bundled import BUNDLED, load_bundled
from torchlin.data.columns import IndexedColumns
from torchlin.data.csv_file import read_csv
from torchlin.data.files import find_file
from torchlin.data.guessing import (
    has_leading_zeros,
    learn_preparation,
    read_targets,
    reject_total_row,
    spelling_notices,
)
from torchlin.data.preparation import Preparation
from torchlin.data.split_module import SplitDataModule
from torchlin.data.table import Table, counted, listing
from torchlin.errors import InputError

# YAML reads a column named 2024 as a number, and one named "no" as a boolean, which gets a message of its own.
Names = str | int | bool | list[str | int | bool] | None


class TableDataModule(SplitDataModule):
    """Reads a table, turns its columns into features, and splits and batches its rows.

    Args:
        source: A CSV file, an svmlight file, or one of breast_cancer, diabetes, digits, iris, linnerud, toy_line
            and wine.
        target: The column to predict, or a list of columns. Only a CSV file needs it.
        val_fraction: The share of rows held out for validation. It may be 0.
        test_fraction: The share of rows held out for testing. It may be 0.
        batch_size: Rows per training batch.
        seed: Decides the splits and the shuffles. None takes the seed of `seed_everything`, or else 0.
        task: "regression" or "classification". None asks the Trainer's model, or else guesses from the target.
        format: "csv" or "svmlight". None goes by the file's suffix and first lines.
        encoding: The text encoding of a CSV file.
        categorical: Columns to read as categories, whatever they look like.
        drop: Columns to leave out.
        na_values: Cells that mean "missing", besides empty ones.
        groups: A column, such as a patient's number, whose equal values mark rows that belong together. They stay
            in one split and in one fold of cross-validation. The column is not a feature.
    """

    def __init__(
        self,
        source: str | os.PathLike,
        target: Names = None,
        *,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        batch_size: int = 32,
        seed: int | None = None,
        task: str | None = None,
        format: str | None = None,
        encoding: str = "utf-8",
        categorical: Names = None,
        drop: Names = None,
        na_values: str | int | float | list[str | int | float] | None = None,
        groups: str | int | bool | None = None,
    ) -> None:
        super().__init__(
            val_fraction=val_fraction, test_fraction=test_fraction, batch_size=batch_size, seed=seed, task=task
        )
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                f"source must be a path or the name of a bundled data set, not a {type(source).__name__}. "
                "ArrayDataModule takes rows that are in memory."
            )
        if format not in (None, "csv", "svmlight"):
            raise InputError(f'format must be "csv", "svmlight" or None, not {format!r}.')
        self.source = source
        self.format = format
        self.encoding = encoding
        self.targets = _as_texts(target, "target")
        self.categorical = _as_texts(categorical, "categorical")
        self.drop = _as_texts(drop, "drop")
        self.na_values = _as_texts(na_values, "na_values")
        self.groups = _as_texts(groups, "groups")
        if len(self.groups) > 1:
            raise InputError(f"data.groups takes one column, not {listing(self.groups)}.")

    def _load(self) -> None:
        self.notices = []
        if self.source in BUNDLED and not os.path.isfile(self.source):
            table, usual_targets = load_bundled(str(self.source))
            self._load_table(table, self.targets or usual_targets)
            return
        path = find_file(self.source, BUNDLED)
        if self._is_svmlight(path):
            self._load_svmlight(path)
        else:
            self._load_table(read_csv(path, self.targets, self.encoding), self.targets)

    def _is_svmlight(self, path: Path) -> bool:
        if self.format is not None:
            return self.format == "svmlight"
        if path.suffix.lower() in svmlight_file.SUFFIXES:
            return True
        return not self.targets and svmlight_file.looks_like_svmlight(path)

    def _load_table(self, table: Table, targets: list[str]) -> None:
        if not targets:
            raise InputError(f"Set data.target to the column to predict. {table.name} has {listing(table.columns)}.")
        named = {"target": targets, "categorical": self.categorical, "drop": self.drop, "groups": self.groups}
        for option, names in named.items():
            table.require(names, f"data.{option} names")
        reject_total_row(table)
        table = replace(table, na_values=tuple(self.na_values))
        is_code = self.task == "classification" and has_leading_zeros(table, targets[0])
        target, has_target = read_targets(table, targets, targets if is_code else self.categorical)
        if not has_target.any():
            raise InputError(f"{table.name}: no row has a value for {listing(targets)}. Choose another data.target.")
        if not has_target.all():
            self.notices.append(f"Dropped {counted(int((~has_target).sum()), 'row')} without a target.")
            table, target = table.take(np.flatnonzero(has_target)), target[has_target]
        groups, unused = self._read_groups(table, targets), self.drop + self.groups

        def prepare(train: np.ndarray) -> Tensor:
            self.preparation, guesses = learn_preparation(table, train, targets, self.categorical, unused)
            matrix, fills = self.preparation._encode(table)
            self.notices += guesses + fills
            return torch.from_numpy(matrix)

        self._split(prepare, target if target.dtype.kind == "U" else self._numeric_target(target), groups=groups)
        self.notices += spelling_notices(targets[0], self.classes or [])
        if groups is not None:
            self.notices.append(f'Kept each of the {groups.max() + 1:,} groups of "{self.groups[0]}" in one split.')

    def _read_groups(self, table: Table, targets: list[str]) -> np.ndarray | None:
        """The number of each row's group."""
        if not self.groups:
            return None
        (name,) = self.groups
        if name in targets:
            raise InputError(f'data.groups and data.target both name "{name}". Group the rows by another column.')
        cells = table.text(name).to_numpy(dtype=str)
        if (is_empty := cells == "").any():
            raise InputError(
                f'{table.name}, {table.index_unit} {table.frame.index[is_empty.argmax()]}: column "{name}" is empty, '
                "but data.groups needs a group for every row. Fill the cell, or delete the row."
            )
        return np.unique(cells, return_inverse=True)[1]

    def _load_svmlight(self, path: Path) -> None:
        for option in ("categorical", "drop", "na_values", "groups"):
            if getattr(self, option):
                raise InputError(f"data.{option} does not apply to an svmlight file such as {path}. Remove it.")
        if self.targets:
            self.notices.append("Ignored data.target: the target of an svmlight file is the first value of each line.")
        matrix, labels = svmlight_file.read_svmlight(path)
        if matrix.nnz == 0:
            raise InputError(f'{path} has no features. A row of an svmlight file looks like "1 3:0.5 7:2".')
        first_index = min(int(matrix.indices.min()), 1)
        columns = IndexedColumns(first_index, count=int(matrix.shape[1]) - first_index)
        self.preparation = Preparation([columns], target_names=["target"])
        self._split(lambda _: columns.select(matrix)[0], self._numeric_target(labels))

    def _numeric_target(self, values: np.ndarray) -> Tensor:
        """A file does not say whether 3 is a label or a quantity. Labels become int64, and quantities float64."""
        target = torch.from_numpy(np.ascontiguousarray(values))
        labels = target.long() if torch.equal(target.long().double(), target) else target
        self._settle_task(labels)
        if self.task == "classification" and (count := len(labels.unique())) > max(20, len(labels) ** 0.5):
            self.notices.append(f"Read {count:,} different numbers as classes. A quantity needs a regression loss.")
        return labels if self.task == "classification" else target


def _as_texts(value: Any, option: str) -> list[str]:
    values = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, bool) for item in values):
        raise InputError(f"data.{option} is {value}. YAML reads yes, no, on and off as booleans: put them in quotes.")
    return list(dict.fromkeys(str(item).strip() for item in values))
