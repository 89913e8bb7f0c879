"""How one column of a table becomes features. Each kind is a dataclass whose fields are stored in checkpoints.

A new kind is a class and an entry in `KINDS`. A new field needs a default, so that older checkpoints still load.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from torchlin.data.tables.dates import DAY, MONTHS, WEEKDAYS, read_dates
from torchlin.data.tables.encoding import EncodingLog, Entry, one_hot
from torchlin.data.tables.labels import cell_positions, read_booleans, read_cells
from torchlin.data.tables.numbers import read_numbers
from torchlin.data.tables.table import Table
from torchlin.data.tables.words import TextColumn
from torchlin.wording import counted


@dataclass(frozen=True)
class NumberColumn:
    """The number itself. Missing cells get the training median, and a 0/1 indicator if training had any."""

    kind: ClassVar[str] = "number"
    name: str
    median: float
    indicator: bool

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} (missing)"] if self.indicator else [self.name]

    def encode(self, table: Table, log: EncodingLog) -> list[Entry]:
        """The column's features, numbered from 0."""
        return self._filled(read_numbers(table, self.name), log)

    def _filled(self, values: np.ndarray, log: EncodingLog) -> list[Entry]:
        is_missing = np.isnan(values)
        log.fill(self.name, count := int(np.count_nonzero(is_missing)))
        filled = Entry(0, np.where(is_missing, self.median, values) if count else values)
        return [filled, Entry(1, is_missing)] if self.indicator else [filled]


@dataclass(frozen=True)
class BooleanColumn(NumberColumn):
    """1 for yes and 0 for no."""

    kind: ClassVar[str] = "boolean"

    def encode(self, table: Table, log: EncodingLog) -> list[Entry]:
        values, is_other = read_booleans(table, self.name)
        _count_unseen(table, self.name, is_other, log, "treated as missing")
        return self._filled(values, log)


class Cycle(NamedTuple):
    """A periodic part of the calendar."""

    names: tuple[str, ...]
    seconds: float
    position: Callable[[np.ndarray], np.ndarray]
    """That of whole seconds. It does not change within an hour."""


CYCLES = {
    "month": Cycle(MONTHS, 365 * DAY, lambda s: s.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12),
    "weekday": Cycle(WEEKDAYS, 7 * DAY, lambda s: (s // DAY + 3) % 7),  # 1970 began on a Thursday
    "hour": Cycle(tuple(map(str, range(24))), DAY, lambda s: s % DAY // 3600),
}


def whole_hours(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each time's position among some hours, and their first seconds. The calendar is then worked out for few times."""
    whole = np.floor(seconds).astype(np.int64)
    hours = whole // 3600
    if not len(hours) or (last := hours.max()) - (first := hours.min()) >= len(hours):
        return np.arange(len(whole)), whole
    return hours - first, 3600 * np.arange(first, last + 1)


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """A trend in days since 1970, and one 0/1 feature for each month, weekday or hour in `cycles`."""

    kind: ClassVar[str] = "date"
    cycles: dict[str, list[int]] = field(default_factory=dict)

    @property
    def feature_names(self) -> list[str]:
        parts = [f"{self.name} {part}={CYCLES[part].names[k]}" for part, seen in self.cycles.items() for k in seen]
        return [f"{self.name} (days)", *super().feature_names[1:], *parts]

    def encode(self, table: Table, log: EncodingLog) -> list[Entry]:
        seconds = read_dates(table, self.name)
        entries = self._filled(seconds / DAY, log)
        start, is_missing = len(entries), np.isnan(seconds)
        codes, hours = whole_hours(np.where(is_missing, self.median * DAY, seconds))
        codes[is_missing] = -1
        for part, seen in self.cycles.items():
            places = np.full(len(CYCLES[part].names), -1)
            places[seen] = np.arange(len(seen))
            entries.append(one_hot(np.append(places[CYCLES[part].position(hours)], -1), codes, start))
            start += len(seen)
        return entries


@dataclass(frozen=True)
class CategoryColumn:
    """One 0/1 feature per level, one for the `rare` levels together, and one for missing cells if training had any.

    A level that training did not see counts as rare. With no rare levels it is all zeros, which a penalised model
    scores as a blend of the others.
    """

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]
    indicator: bool
    rare: list[str] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str]:
        extra = [f"{self.name} (other)"] * bool(self.rare) + [f"{self.name} (missing)"] * self.indicator
        return [f"{self.name}={level}" for level in self.levels] + extra

    def encode(self, table: Table, log: EncodingLog) -> list[Entry]:
        codes, found = cell_positions(table, self.name, self.levels + self.rare)
        found, count = np.append(found, -1), len(self.levels)
        other = count if self.rare else -1
        missing = count + bool(self.rare) if self.indicator else other
        is_unseen = found == count + len(self.rare)
        treatment = "pooled with the rare ones" if self.rare else "given none of the known levels"
        is_unseen[-1] = not self.indicator
        _count_unseen(table, self.name, is_unseen.take(codes) if is_unseen.any() else is_unseen, log, treatment)
        return [one_hot(np.where(found < 0, missing, np.where(found < count, found, other)), codes)]


@dataclass(frozen=True)
class IndexedColumns:
    """The numbered features of an svmlight file, used as they are."""

    kind: ClassVar[str] = "indexed"
    first_index: int
    count: int

    @property
    def feature_names(self) -> list[str]:
        return [f"x{index}" for index in range(self.first_index, self.first_index + self.count)]

    def select(self, matrix: Any) -> tuple[Any, list[str]]:
        """These columns of a CSR matrix whose column numbers are the file's indices, and notices."""
        kept = matrix[:, self.first_index : self.first_index + self.count]
        kept.resize(matrix.shape[0], self.count)  # a file need not mention the last features
        ignored = np.count_nonzero(matrix.data) - np.count_nonzero(kept.data)
        notice = f"Ignored {counted(int(ignored), 'value')} at feature indices that training did not have."
        return kept, [notice] if ignored else []


NamedColumn = NumberColumn | CategoryColumn | TextColumn
Column = NamedColumn | IndexedColumns
KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (NumberColumn, BooleanColumn, DateColumn, CategoryColumn, TextColumn, IndexedColumns)
}


def _count_unseen(table: Table, column: str, is_unseen: np.ndarray, log: EncodingLog, treatment: str) -> None:
    examples = []
    if count := int(np.count_nonzero(is_unseen)):
        codes, cells = read_cells(table, column)
        examples = [cells[code].as_py() if code >= 0 else "" for code in np.unique(codes[is_unseen])[:3]]
    log.unseen(column, count, examples, treatment)
