"""What was learnt about a table's columns, so that new rows become features exactly as the training rows did."""

from __future__ import annotations

import warnings
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from torchlin.data.columns import KINDS, UNSEEN, Column, IndexedColumns
from torchlin.data.table import Table
from torchlin.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Raise this only when stored fields change their meaning, and keep reading the older versions.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Preparation:
    """Turns raw rows into the feature matrix of a trained model. It never scales: the model does that."""

    columns: list[Column]
    target_names: list[str]
    na_values: list[str] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """The float64 features of each row. Columns are matched by name, and may hold text or typed values."""
        matrix, notices = self._encode(Table(frame.rename(columns=lambda name: str(name).strip())))
        for notice in notices:
            if UNSEEN in notice:
                warnings.warn(notice, stacklevel=2)
        return matrix

    def _encode(self, table: Table) -> tuple[np.ndarray, list[str]]:
        """The features, and notices about the cells that had to be filled in."""
        columns = [column for column in self.columns if not isinstance(column, IndexedColumns)]
        if len(columns) < len(self.columns):
            raise InputError("The model was trained on an svmlight file, whose columns have no names. Pass a matrix.")
        table = Table(table.frame, table.name, table.index_unit, tuple(self.na_values))
        table.require([column.name for column in columns], "the model was trained on")
        matrix = np.zeros((len(table.frame), len(self.feature_names)))
        notices, start = [], 0
        for column in columns:
            stop = start + len(column.feature_names)
            notices += column.encode(table, matrix[:, start:stop])
            start = stop
        return matrix, notices

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON and for `torch.load(weights_only=True)`."""
        return {
            "version": FORMAT_VERSION,
            "columns": [{"kind": column.kind, **asdict(column)} for column in self.columns],
            "target_names": list(self.target_names),
            "na_values": list(self.na_values),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Preparation:
        """The inverse of `to_dict`. What it does not understand it refuses, since skipping it would shift features."""
        try:
            if stored["version"] > FORMAT_VERSION:
                raise ValueError(f"format version {stored['version']}")
            columns = [
                KINDS[column["kind"]](**{key: value for key, value in column.items() if key != "kind"})
                for column in stored["columns"]
            ]
            return cls(columns, list(stored["target_names"]), list(stored["na_values"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The stored preparation of the columns cannot be read ({error}). "
                "If a newer torchlin wrote it, upgrade torchlin."
            ) from error
