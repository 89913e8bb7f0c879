"""What was learnt about a table's columns, so that new rows become features exactly as the training rows did."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.names import as_frame
from torchlin.data.tables.columns import KINDS, Column, IndexedColumns, NamedColumn
from torchlin.data.tables.encoding import Encoded, EncodingLog, Entry
from torchlin.data.tables.outcomes import read_offset
from torchlin.data.tables.polynomial import Polynomial, spreads_of
from torchlin.data.tables.table import Spelling, Table
from torchlin.data.tables.words import TextColumn
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.wording import counted, warn_of

# Raise this only when stored fields change their meaning, and keep reading the older versions.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Preparation:
    """Turns raw rows into the feature matrix of a trained model. It never scales: the model does that."""

    columns: list[Column]
    target_names: list[str]
    na_values: list[str] = field(default_factory=list)
    match_case: bool = False
    weight_name: str | None = None
    styles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """How each column's numbers or dates were written. It decides how a lone new cell such as 1,234 is read."""
    order: list[str] = field(default_factory=list)
    """All columns of a source that had no header."""
    encoding: str = "utf-8"
    polynomial: Polynomial | None = None
    reading: dict[str, str] = field(default_factory=dict)
    """The format, separator and sheet that the user gave for the training file, and that file's suffix."""
    offset_names: dict[str, str] = field(default_factory=dict)
    """The columns that are the "offset" and the "exposure", where training had them."""

    @lazy
    def feature_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.feature_names]
        return names + list(self.polynomial.names(names) if self.polynomial else [])

    @property
    def column_names(self) -> list[str]:
        """The columns that the features are made from."""
        return [column.name for column in self.named_columns]

    def transform(self, frame: pd.DataFrame) -> Any:
        """The float64 features of each row: an array or, for many levels or words, a SciPy CSR matrix.

        Columns are matched by name, and may hold text or typed values. It warns of a category that is new.
        """
        log = EncodingLog()
        matrix = self.encode(self.align(Table.of(as_frame(frame))), log).matrix()
        warn_of(log.notices())
        return matrix

    def offsets(self, frame: pd.DataFrame) -> np.ndarray | None:
        """What each row adds to its scores: its offset plus the logarithm of its exposure. None without either."""
        return read_offset(self.with_offsets(self._named(Table.of(as_frame(frame)))), self.offset_names)

    def with_offsets(self, table: Table) -> Table:
        """New rows, with the columns of `offset_names` spelt as in training."""
        for role, name in self.offset_names.items():
            neutral = f"A column of {int(role == 'exposure')}s would leave it out of the predictions"
            table = table.renamed([name], f"was the {role} in training. {neutral}")
        return table

    @property
    def offset_terms(self) -> list[str]:
        return [f"log({name})" if role == "exposure" else name for role, name in self.offset_names.items()]

    def align(self, table: Table, given: Spelling | None = None) -> Table:
        """New rows, with the columns' names and the cells' meanings that training had."""
        return self._named(table, given).renamed(self.column_names, "the model was trained on")

    def _named(self, table: Table, given: Spelling | None = None) -> Table:
        if self.order and table.columns == list(map(str, range(len(table.columns)))):  # pandas' own numbering
            table = replace(table, columns=names_by_position(table.name, len(table.columns), self))
        return replace(table, spelling=self.spelling(given))

    def spelling(self, given: Spelling | None = None) -> Spelling:
        given = given or Spelling(prefix="")
        return replace(given, na_values=tuple(self.na_values), match_case=self.match_case, trained=self.styles)

    def encode(self, table: Table, log: EncodingLog | None = None, keep: Callable[[Any], Any] = np.asarray) -> Encoded:
        """The features of a table, or of one piece of it. `keep` may move each array to disk."""
        entries: list[Entry] = []
        width, firsts, log = 0, [], log or EncodingLog()
        for column in self.named_columns:
            firsts.append(len(entries))
            entries += [entry.shifted(width, keep) for entry in column.encode(table, log)]
            width += len(column.feature_names)
        log.note(table.notices)
        encoded = Encoded(entries, (len(table), width), firsts)
        return self.polynomial.extend(encoded, keep) if self.polynomial else encoded

    def with_degree(self, degree: int, table: Table, train: np.ndarray) -> "Preparation":
        """This preparation, which has no polynomial yet, with the powers and products of its numbers and booleans."""
        if degree == 1:
            return self
        features = self.number_features
        spreads = table.each(lambda piece: spreads_of(self.encode(piece), features, piece.own(train)))
        return replace(self, polynomial=Polynomial.of(spreads, degree))

    @property
    def number_features(self) -> list[int]:
        """The positions of the features that a polynomial multiplies."""
        return [start for start, column in self._placed() if column.kind in ("number", "boolean")]

    @property
    def text_columns(self) -> list[tuple[int, TextColumn]]:
        """Each with the position of its first feature."""
        return [(start, column) for start, column in self._placed() if isinstance(column, TextColumn)]

    def _placed(self) -> Iterator[tuple[int, Column]]:
        starts = itertools.accumulate((len(column.feature_names) for column in self.columns), initial=0)
        return zip(starts, self.columns, strict=False)

    @property
    def has_names(self) -> bool:
        return not any(isinstance(column, IndexedColumns) for column in self.columns)

    @property
    def named_columns(self) -> list[NamedColumn]:
        if not self.has_names:
            raise InputError("The model was trained on an svmlight file, whose columns have no names. Pass a matrix.")
        return [column for column in self.columns if not isinstance(column, IndexedColumns)]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON and for `torch.load(weights_only=True)`."""
        columns = [{"kind": column.kind, **asdict(column)} for column in self.columns]
        stored = {"version": FORMAT_VERSION} | asdict(replace(self, columns=[])) | {"columns": columns}
        # A Trainer compares this with what a checkpoint holds, and older ones have no such key.
        return stored if self.offset_names else _without(stored, "offset_names")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preparation":
        """The inverse of `to_dict`. What it does not understand it refuses, since skipping it would shift features."""
        try:
            if stored["version"] > FORMAT_VERSION:
                raise ValueError(f"format version {stored['version']}")
            if unknown := stored.keys() - {"version", *(each.name for each in fields(cls))}:
                raise ValueError(f"unknown {min(unknown)}")
            columns = [KINDS[column["kind"]](**_without(column, "kind")) for column in stored["columns"]]
            polynomial = Polynomial(**stored["polynomial"]) if stored.get("polynomial") else None
            return cls(columns, polynomial=polynomial, **_without(stored, "version", "columns", "polynomial"))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The stored preparation of the columns cannot be read ({error}). "
                "If a newer torchlin wrote it, upgrade torchlin."
            ) from error


def names_by_position(source: str, width: int, preparation: Preparation) -> list[str]:
    """The names of new rows that have no header: training's columns, with or without the target."""
    features = [name for name in preparation.order if name not in preparation.target_names]
    for names in (preparation.order, features):
        if len(names) == width:
            return names
    raise InputError(
        f"{source} has {counted(width, 'column')} and no header. The model's training rows had "
        f"{len(preparation.order):,}, or {len(features):,} without the target. Give the same, in the same order."
    )


def _without(stored: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name not in keys}
