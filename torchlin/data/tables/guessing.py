"""Decides what each column of a table is, and learns its statistics.

A column's kind and spelling are judged on all rows, so that a bad cell is reported wherever the split puts it. Medians,
levels and everything else that a feature's value depends on come from the training rows only.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.cells import sample
from torchlin.data.tables.columns import CYCLES, BooleanColumn, CategoryColumn, DateColumn, NamedColumn, NumberColumn
from torchlin.data.tables.dates import DAY, holds_dates, read_dates
from torchlin.data.tables.labels import count_labels, holds_booleans, read_booleans, read_cells
from torchlin.data.tables.numbers import holds_numbers, read_numbers
from torchlin.data.tables.table import TEXT, Table, once_per_column
from torchlin.errors import InputError
from torchlin.wording import listing

# Above the postal codes of any country but a few. The features are sparse, but a checkpoint holds each level's name.
MAX_LEVELS = 200_000
# A level needs this many training rows, or this share of them if that is fewer, to get a weight of its own.
LEVEL_ROWS, LEVEL_SHARE = 10, 0.01
# Text that is this often distinct names its row and predicts nothing. In fewer rows, real categories look the same.
IDENTIFIER_SHARE, IDENTIFIER_MIN_ROWS = 0.9, 10
# Whole numbers that never repeat may be prices or years, so they must also be called what identifiers are called.
IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|idx|index)$|^id[\W_]|^(row|record|serial|s|sl|sr|case)?[\W_]*(no|nr|num|number)\.?$"
    r"|^(row|#|unnamed: \d+)$)|[a-z](Id|ID)$"
)
# The rows must span this share of a cycle, such as a year. Less would let its levels merely restate the trend.
CYCLE_SHARE = 0.9
DECLARED_KINDS = {"numeric": "number", "categorical": "category", "dates": "date"}
EMPTY = "empty in the training rows"


class LeftOut(Exception):
    """Why a column gives no feature."""


@once_per_column
def guess_kind(table: Table, name: str) -> str:
    if table.array(name).type == TEXT and _casts_to_numbers(sample(table, name)):  # the patterns are slow to compile
        return "category" if holds_codes(table, name) else "number"
    if pa.types.is_boolean(table.array(name).type) or (table.is_text(name) and holds_booleans(table, name)):
        return "boolean"
    if holds_dates(table, name):
        return "date"
    is_declared = pa.types.is_dictionary(table.array(name).type)
    return "number" if holds_numbers(table, name) and not is_declared and not holds_codes(table, name) else "category"


def _casts_to_numbers(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def holds_codes(table: Table, name: str) -> bool:
    """Digits such as 00501, whose leading zeros a number would lose. Two digits are a month or an hour."""
    if not table.is_text(name):
        return False
    cells = sample(table, name)
    has_zeros = pc.any(pc.match_substring_regex(cells, r"^0\d\d+$")).as_py()
    return bool(has_zeros and pc.all(pc.utf8_is_digit(cells)).as_py())


@dataclass
class ColumnLearner:
    """Learns columns from the rows `train`. `named` lists the columns under each option, which replaces a guess."""

    table: Table
    train: np.ndarray
    named: dict[str, list[str]]
    min_level_rows: int | None
    notices: list[str] = field(default_factory=list)

    def learn(self, name: str) -> NamedColumn:
        """Raises `LeftOut` for a column that cannot help."""
        declared = (kind for option, kind in DECLARED_KINDS.items() if name in self.named[option])
        learners: dict[str, Callable[[str], NamedColumn]]
        learners = {"number": self._number, "boolean": self._boolean, "date": self._date, "category": self._category}
        return learners[next(declared, None) or guess_kind(self.table, name)](name)

    def _is_requested(self, name: str) -> bool:
        return any(name in self.named[option] for option in ("features", "numeric", "categorical"))

    def _number(self, name: str) -> NumberColumn:
        values = read_numbers(self.table, name)[self.train]
        column = NumberColumn(name, *_median(values))
        if IDENTIFIER_NAME.search(name) and not self._is_requested(name) and (values == values.round()).all():
            _refuse_identifier(len(np.unique(values)), len(values))
        return column

    def _boolean(self, name: str) -> BooleanColumn:
        return BooleanColumn(name, *_median(read_booleans(self.table, name)[0][self.train]))

    def _date(self, name: str) -> DateColumn:
        seconds = read_dates(self.table, name)[self.train]
        median, indicator = _median(seconds / DAY)
        whole, cycles = np.floor(seconds[~np.isnan(seconds)]).astype(np.int64), {}
        for part, cycle in CYCLES.items():
            seen = np.flatnonzero(np.bincount(cycle.position(whole)))
            # Times of day without a date all fall on the first day, and get their hours whatever they span.
            is_covered = np.ptp(whole) >= CYCLE_SHARE * cycle.seconds or whole.max() - min(whole.min(), 0) < DAY
            if is_covered and len(seen) > 1 and len(whole) >= LEVEL_ROWS * len(seen):
                cycles[part] = seen.tolist()
        return DateColumn(name, median, indicator, cycles)

    def _category(self, name: str) -> CategoryColumn:
        codes = read_cells(self.table, name)[0][self.train]
        present = codes[codes >= 0]
        if not len(present):
            raise LeftOut(EMPTY)
        distinct = int(np.count_nonzero(np.bincount(present)))
        if not self._is_requested(name):
            _refuse_identifier(distinct, len(present))
        if distinct > MAX_LEVELS:
            raise InputError(
                f'{self.table.name}: column "{name}" has {distinct:,} different values, and the limit for categories '
                f"is {MAX_LEVELS:,}. Group its values, or list it under data.drop."
            )
        counts, merged = count_labels(self.table, name, self.train)
        least = self.min_level_rows or min(LEVEL_ROWS, int(LEVEL_SHARE * len(self.train)))
        rare = [level for level, count in counts.items() if count < least]
        if len(rare) == len(counts):
            raise LeftOut(f"without a level of {least} rows or more (data.min_level_rows lowers that)")
        self.notices += merging_notices(name, merged)
        if name not in self.named["categorical"] and holds_codes(self.table, name):
            self.notices.append(
                f'Read "{name}" as codes, for its leading zeros. If they are quantities, use data.numeric.'
            )
        pooled = set(rare) if len(rare) > 1 else set()  # pooled alone, a level would stand in for every new one
        levels = [level for level in counts if level not in pooled]
        return CategoryColumn(name, levels, len(present) < len(codes), rare if pooled else [])


def merging_notices(name: str, merged: list[list[str]]) -> list[str]:
    return [f'Read {listing(one, 4)} in "{name}" as one value. data.match_case keeps them apart.' for one in merged[:1]]


def _median(values: np.ndarray) -> tuple[float, bool]:
    """The median of the values that are there, and whether any is not."""
    present = values[~np.isnan(values)]
    if not len(present):
        raise LeftOut(EMPTY)
    return float(np.median(present, overwrite_input=True)), len(present) < len(values)


def _refuse_identifier(distinct: int, rows: int) -> None:
    if rows >= IDENTIFIER_MIN_ROWS and distinct >= IDENTIFIER_SHARE * rows:
        raise LeftOut("an identifier, as its values hardly repeat (data.features would keep it)")
