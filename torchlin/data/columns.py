"""How one column of a table becomes features. Each kind is a dataclass whose fields are stored in checkpoints.

A new kind is a class and an entry in `KINDS`. A new field needs a default, so that older checkpoints still load.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from torchlin.data.table import Table, counted, listing

UNSEEN = "a category that training did not see"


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

    def encode(self, table: Table, out: np.ndarray) -> list[str]:
        """Writes the features into `out`, which starts as zeros, and returns notices."""
        values = table.numbers(self.name)
        is_missing = np.isnan(values)
        out[:, 0] = np.where(is_missing, self.median, values)
        if self.indicator:
            out[:, 1] = is_missing
        if not is_missing.any():
            return []
        cells = counted(int(is_missing.sum()), "missing cell")
        return [f'Filled {cells} of "{self.name}" with the training median, {self.median:g}.']


@dataclass(frozen=True)
class CategoryColumn:
    """One 0/1 feature per level seen in training, and one for missing cells if training had any."""

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]
    indicator: bool

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels] + [f"{self.name} (missing)"] * self.indicator

    def encode(self, table: Table, out: np.ndarray) -> list[str]:
        codes, cells = table.text(self.name).factorize()
        places = {level: place for place, level in enumerate(self.levels)}
        if self.indicator:
            places[""] = len(self.levels)
        by_value = {_value(level): place for level, place in places.items()}
        found = np.array([places.get(cell, by_value.get(_value(cell), -1)) for cell in cells], dtype=np.int64)
        positions = found[codes]
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1
        if len(rows) == len(positions):
            return []
        unseen = listing(list(cells[found < 0]), limit=3)
        count = counted(len(positions) - len(rows), "row")
        return [f'"{self.name}" has {UNSEEN} in {count} ({unseen}), encoded as all zeros.']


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


Column = NumberColumn | CategoryColumn | IndexedColumns
KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (NumberColumn, CategoryColumn, IndexedColumns)}


def _value(cell: str) -> float | str:
    """What is left of a cell once pandas has typed it: the level "00501" arrives as 501.0, and "TRUE" as True."""
    with contextlib.suppress(ValueError):
        if abs(number := float(cell)) < 2**53:  # longer codes would collide
            return number
    return cell.lower() if cell.lower() in ("true", "false") else cell
