"""Reads rows for a trained model: to predict on, or to measure it with."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchlin.data.readers.files import find_file
from torchlin.data.readers.formats import read_chunks
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.svmlight import read_svmlight
from torchlin.data.tables import outcomes
from torchlin.data.tables.columns import IndexedColumns
from torchlin.data.tables.encoding import EncodingLog
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Spelling, Table
from torchlin.errors import InputError
from torchlin.rows.spill import stack


@dataclass(frozen=True)
class Chunk:
    features: Any
    share_read: float = 1.0
    carried: dict[str, pa.Array] = field(default_factory=dict)
    target: np.ndarray | None = None
    """Numbers, or positions in the classes."""
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None


class NewRows:
    """The features of a file or a DataFrame, a chunk at a time. `notices` is complete once the last has been read."""

    def __init__(
        self,
        source: str | os.PathLike | pd.DataFrame,
        preparation: Preparation,
        layout: Layout | None = None,
        spelling: Spelling | None = None,
    ) -> None:
        self.source: Any = source if isinstance(source, pd.DataFrame) else find_file(source)
        self.preparation, self.spelling = preparation, spelling
        self.layout = replace(layout or Layout(encoding=preparation.encoding), trained=preparation)
        self._log, self._dropped, self._offset_names = EncodingLog(), 0, preparation.offset_names
        self._conventions: dict[tuple[str, str], Any] = {}

    @property
    def notices(self) -> list[str]:
        return outcomes.dropped_notices(self._dropped) + self._log.notices()

    def unlabelled(self, carry: Sequence[str] = ()) -> Iterator[Chunk]:
        """Every row, with the cells of the columns in `carry` as they were stored."""
        if self._is_svmlight:
            if carry:
                raise InputError(f"{self.source} is an svmlight file, which has no columns to carry along.")
            yield replace(self._svmlight(labels_optional=True), target=None)
            return
        for table in self._tables():
            carried = {name: table.array(name) for name in table.find(carry, "--keep names")}
            yield replace(self._chunk(table), carried=carried)

    def labelled(self, classes: Sequence[str] | None) -> Iterator[Chunk]:
        """The rows that have a target. `classes` are the labels of a target that is text."""
        if self._is_svmlight:
            yield self._svmlight(labels_optional=False)
            return
        targets, weight_name, total = self.preparation.target_names, self.preparation.weight_name, 0.0
        for table in self._tables():
            table = table.renamed(targets, "holds the target")
            table = table.renamed([weight_name], "holds the weights") if weight_name else table
            target, has_target = outcomes.read_target(table, targets, classes)
            self._dropped += int((~has_target).sum())
            table, target = table.filter(has_target), target[has_target]
            if table.share_read == 1:
                outcomes.reject_total_row(table)
            chunk = self._chunk(table)
            weight = outcomes.read_weight(table, weight_name) if weight_name else None
            total += len(table) if weight is None else weight.sum()
            if len(table):
                yield replace(chunk, target=target, weight=weight)
        if not total:
            weighted = " and a weight above 0" * bool(weight_name)
            raise InputError(f'{table.name}: no row has a value for "{targets[0]}"{weighted}.')

    def _chunk(self, table: Table) -> Chunk:
        """Each chunk is read by itself, so this checks that all chunks follow the same conventions."""
        offset = outcomes.read_offset(table, self._offset_names)
        features = self.preparation.encode(table, self._log).matrix()
        for column, style in table.styles.items():
            for option in style.keys() & {"decimal", "day_first"}:
                if self._conventions.setdefault((column, option), style[option]) != style[option]:
                    raise InputError(
                        f'{table.place(0)}: from here column "{column}" is written otherwise '
                        f"than it was read in the rows before. Write it alike, or set {table.spelling.option(option)}."
                    )
        return Chunk(features, table.share_read, offset=offset)

    @property
    def _is_svmlight(self) -> bool:
        return isinstance(self.preparation.columns[0], IndexedColumns) and not isinstance(self.source, pd.DataFrame)

    def _svmlight(self, labels_optional: bool) -> Chunk:
        (columns,) = self.preparation.columns
        assert isinstance(columns, IndexedColumns)
        matrix, labels = read_svmlight(self.source, labels_optional=labels_optional)
        features, notices = columns.select(matrix)
        self._log.note(notices)
        return Chunk(features, target=labels)

    def _tables(self) -> Iterator[Table]:
        layout = replace(self.layout, expected=[*self.preparation.column_names, *self._offset_names.values()])
        tables = [Table.of(self.source)] if isinstance(self.source, pd.DataFrame) else read_chunks(self.source, layout)
        for table in tables:
            self._log.note(table.notices)
            if len(table) or isinstance(self.source, pd.DataFrame):
                yield self.preparation.with_offsets(self.preparation.align(table, self.spelling))


def read_features(
    source: str | os.PathLike,
    preparation: Preparation,
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> tuple[Any, list[str]]:
    """The features of every row of a file, in order, and notices. The target may be absent.

    The matrix is a float64 array or, for svmlight files and many levels or words, a SciPy CSR matrix. `encoding`
    defaults to that of the training file. `decimal` and `day_first` decide cells such as 1,234 and 03/04/2024.
    """
    spelling = Spelling(decimal=decimal, day_first=day_first, prefix="")
    rows = NewRows(
        source, replace(preparation, offset_names={}), Layout(encoding=encoding or preparation.encoding), spelling
    )
    return stack([chunk.features for chunk in rows.unlabelled()]), rows.notices
