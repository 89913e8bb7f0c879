"""Decides what each column of a table is, and learns its statistics.

A column's kind and spelling are judged on all rows, so that a bad cell is reported wherever the split puts it. Medians,
levels and everything else that a feature's value depends on come from the training rows only.
"""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.arrow import TEXT, taken
from torchlin.data.tables.cells import floats, mask, sample
from torchlin.data.tables.columns import (
    CYCLES,
    BooleanColumn,
    CategoryColumn,
    DateColumn,
    NamedColumn,
    NumberColumn,
    whole_hours,
)
from torchlin.data.tables.dates import DAY, date_reader, holds_dates
from torchlin.data.tables.labels import count_labels, holds_booleans, is_missing_label, read_booleans, tally
from torchlin.data.tables.numbers import JUDGED_CELLS, holds_numbers, number_reader, stray_words
from torchlin.data.tables.statistics import count_distinct, median
from torchlin.data.tables.table import Table, once_per_column
from torchlin.data.tables.words import MIN_WORD_ROWS, TextColumn, holds_sentences
from torchlin.errors import InputError
from torchlin.wording import Caution, listing

# Above the postal codes of any country but a few. The features are sparse, but a checkpoint holds each level's name.
MAX_LEVELS = 200_000
# A level needs this many training rows, or this share of them if that is fewer, to get a weight of its own.
LEVEL_ROWS, LEVEL_SHARE = 10, 0.01
# Text that is this often distinct names its row and predicts nothing. In fewer rows, real categories look the same.
IDENTIFIER_SHARE, IDENTIFIER_MIN_ROWS = 0.9, 10
# Distinct values are estimated from this many hashes. Within this share of a limit, 6 errors, they are counted.
HASHES, DOUBT = 2**14, 0.05
# Sentences that are this often distinct are free text. Those that repeat more are long labels, as in a survey.
FREE_TEXT_SHARE = 0.2
# Whole numbers that never repeat may be prices or years, so they must also be called what identifiers are called.
IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|idx|index)$|^id[\W_]|^(row|record|serial|s|sl|sr|case)?[\W_]*(no|nr|num|number)\.?$"
    r"|^(row|#|unnamed: [\d.]+)$|^(row[\W_]*(names?|id)|level_0|_*index_level_0_*|objectid|_n_?)$)|[a-z](Id|ID)$"
)
# What R, readr, data.table, Spark, DuckDB, Excel, Access, H2O and SAS call a first column that has no name. Each may
# also be a real column, so it must count the rows to be left out.
COUNTER_NAME = re.compile(
    r"X|X\.1|X?\.\.\.1|[XVCFH]1|_c0|[Cc]olumn ?(0+|1)|(Var|[Ff]ield)1|rn|(?i:obs|row[\W_]*names?)"
)
CODE_NAME = re.compile(r"(?i:(?<!of[\W_])(?<![^\W_])code$)|[a-z](?<!Of)Code$")  # not lines_of_code
POSTAL_NAME = re.compile(r"(zip|zcta|plz|fips|postal)[\W_]*(code|cd|5|prefix)?$|(post|pin)[\W_]*code$", re.IGNORECASE)
# Numbers and words are levels if there are at most this many different ones, and each has this many rows on average.
MIXED_LEVELS, MIXED_LEVEL_ROWS = 30, 3
# Fewer words than this, or than this share of a column, are bad cells among numbers. Higher values refuse more columns
# of labels, and lower ones take more quantities for labels.
FEW_WORDS, FEW_WORDS_SHARE = 5, 0.02
# Among levels, this many words are meant, however long the column.
MANY_WORDS = 20
# A level such as 3+, <5, 1-2 or "4 or more", and a measurement such as <0.5, ~12, 12 kg, 3.5K or "about 12".
_BOUND = r"^(?:[<>≤≥]=? ?[\d.]+|[\d.]+ ?(?:\+|(?:-|–|to) ?[\d.]+|(?:or|and) \pL+))$"
_MEASUREMENT = r"^(?:[<>≤≥~≈=]+ ?|(?i:about|approx|ca?)\.? )?[-+]?\p{Sc}?[\d.,]+(?: ?[a-z/]{1,4}| \pL+|[KMB]|[+*?]+)?$"
# The rows must span this share of a cycle, such as a year. Less would let its levels merely restate the trend.
CYCLE_SHARE = 0.9
DECLARED_KINDS = {"numeric": "number", "categorical": "category", "dates": "date", "text": "text"}
EMPTY = "empty in the training rows"


class LeftOut(Exception):
    """Why a column gives no feature."""


@once_per_column
def guess_kind(table: Table, name: str) -> str:
    if table.type_of(name) == TEXT and _casts_to_numbers(sample(table, name)):  # the patterns are slow to compile
        return _number_or_category(table, name)
    if pa.types.is_boolean(table.type_of(name)) or (table.is_text(name) and holds_booleans(table, name)):
        return "boolean"
    if holds_dates(table, name):
        return "date"
    is_declared = pa.types.is_dictionary(table.type_of(name))
    return _number_or_category(table, name) if holds_numbers(table, name) and not is_declared else "category"


def _number_or_category(table: Table, name: str) -> str:
    return "category" if holds_codes(table, name) or mixed_kind(table, name) else "number"


def mixed_kind(table: Table, name: str) -> str:
    """For a column that is mostly numbers: "levels" or "codes" if it has words that belong there, and otherwise "".

    Any other word is a bad cell in a quantity, and is reported when the numbers are read.
    """
    if not (words := stray_words(table, name)).rows:
        return ""
    found = tally(table, name, most=JUDGED_CELLS)
    rows, cells, distinct = found.rows, found.cells, words.cells
    if len(cells) <= min(MIXED_LEVELS, rows / MIXED_LEVEL_ROWS):
        are_many = words.rows >= np.clip(FEW_WORDS_SHARE * rows, FEW_WORDS, MANY_WORDS)
        if are_many or _matches(distinct, _BOUND).all():
            return "levels"
    if CODE_NAME.search(name) or POSTAL_NAME.search(name):
        return "codes"
    distinct = distinct.filter(pc.is_in(distinct, cells)) if len(cells) == JUDGED_CELLS else distinct
    count = (_matches(distinct, r"\d") & ~_matches(distinct, _MEASUREMENT)).sum()
    are_many = count >= (1 if IDENTIFIER_NAME.search(name) else max(FEW_WORDS, FEW_WORDS_SHARE * len(cells)))
    are_subdivided = words.rows >= FEW_WORDS and _matches(distinct, r"^\d+[ABCabc]$").all()  # family 136A
    are_whole = 2 * _matches(cells, r"^\d+$").sum() > len(cells) - len(distinct)
    return "codes" if are_whole and (are_many or are_subdivided) else ""


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, pattern))


def row_counter(table: Table) -> str | None:
    """The name of a file's first column, if a tool made that name up and the column counts the rows."""
    name = table.columns[0] if table.is_file and not table.by_position else ""
    is_one_of_a_series = name[-1:] == "1" and name[:-1] + "2" in table.columns and name[0] != "."
    if not COUNTER_NAME.fullmatch(name) or is_one_of_a_series:
        return None

    def counts_from(piece: Table) -> set[int]:
        if not _casts_to_numbers(cells := piece.array(name)):
            return set()
        firsts = floats(cells) - np.arange(piece.start, piece.start + len(piece))
        return {first for first in ((1,) if name == "X" else (0, 1)) if (firsts == first).all()}

    return name if set.intersection(*table.each(counts_from)) else None


def _casts_to_numbers(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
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
    """Learns columns from this process's rows `train`. `named` lists each option's columns, which replaces a guess."""

    table: Table
    train: np.ndarray
    named: dict[str, list[str]]
    min_level_rows: int | None
    counter: str | None = None
    """The file's row counter, which is left out only once other columns have given features."""
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rows = int(self.table.comm.sum(len(self.train)))

    def learn(self, name: str) -> NamedColumn:
        """Raises `LeftOut` for a column that cannot help."""
        declared = (kind for option, kind in DECLARED_KINDS.items() if name in self.named[option])
        learners: dict[str, Callable[[str], NamedColumn]]
        learners = {"number": self._number, "boolean": self._boolean, "date": self._date, "category": self._category}
        learners["text"] = self._text
        return learners[next(declared, None) or guess_kind(self.table, name)](name)

    def _option(self, name: str) -> str:
        return self.table.spelling.option(name)

    def _refuse_identifier(self, distinct: int, rows: int, reason: str = "") -> None:
        if rows >= IDENTIFIER_MIN_ROWS and distinct >= IDENTIFIER_SHARE * rows:
            usual = f"an identifier, as its values hardly repeat ({self._option('features')} would keep it)"
            raise LeftOut(reason or usual)

    def is_requested(self, name: str) -> bool:
        return any(name in self.named[option] for option in ("features", "numeric", "categorical", "text"))

    def _median(self, read: Callable[[Table], np.ndarray]) -> tuple[float, bool]:
        """The median of the values that are there, and whether any is not."""
        middle, count = median(self.table, read, self.train)
        if not count:
            raise LeftOut(EMPTY)
        return middle, count < self.rows

    def _distinct(self, read: Callable[[Table], Any]) -> tuple[int, int]:
        """How many different values there are, exactly enough to tell an identifier, and how many in all."""
        distinct, count = count_distinct(self.table, read, HASHES)
        is_close = count > HASHES and abs(distinct / count - IDENTIFIER_SHARE) < DOUBT
        return count_distinct(self.table, read, count) if is_close else (distinct, count)

    def _number(self, name: str) -> NumberColumn:
        table, read = self.table, number_reader(self.table, name)

        def values(piece: Table) -> np.ndarray:
            return read(piece)[piece.own(self.train)]

        def are_whole() -> bool:
            return not any(table.each(lambda piece: ((own := values(piece)) > np.floor(own)).any()))

        column = NumberColumn(name, *self._median(read))
        is_named = IDENTIFIER_NAME.search(name) and name != self.counter
        if is_named and not (self.is_requested(name) or column.indicator) and are_whole():
            self._refuse_identifier(*self._distinct(values))
        if POSTAL_NAME.search(name) and column.median >= 100 and name not in self.named["numeric"] and are_whole():
            advice = f"If it holds postal codes, list it under {self._option('categorical')}."
            self.notices.append(Caution(f'Read "{name}" as a quantity. {advice}'))
        return column

    def _boolean(self, name: str) -> BooleanColumn:
        return BooleanColumn(name, *self._median(lambda piece: read_booleans(piece, name)[0]))

    def _date(self, name: str) -> DateColumn:
        read = date_reader(self.table, name)

        def calendar(piece: Table) -> list[tuple[Any, ...]]:
            seconds = read(piece)[piece.own(self.train)]
            codes, hours = whole_hours(seconds := seconds[~np.isnan(seconds)])
            hours = hours[np.bincount(codes, minlength=len(hours)) > 0]
            seen = [np.bincount(cycle.position(hours), minlength=len(cycle.names)) for cycle in CYCLES.values()]
            return [(len(seconds), seconds.min(), seconds.max(), *seen)] if len(seconds) else []

        middle, indicator = self._median(lambda piece: read(piece) / DAY)
        counts, firsts, lasts, *parts = zip(*itertools.chain(*self.table.each(calendar)), strict=True)
        first, last, cycles = np.floor(min(firsts)), np.floor(max(lasts)), {}
        for (part, cycle), found in zip(CYCLES.items(), parts, strict=True):
            seen = np.flatnonzero(np.any(found, axis=0))
            # Times of day without a date all fall on the first day, and get their hours whatever they span.
            is_covered = last - first >= CYCLE_SHARE * cycle.seconds or last - min(first, 0) < DAY
            if is_covered and len(seen) > 1 and sum(counts) >= LEVEL_ROWS * len(seen):
                cycles[part] = seen.tolist()
        return DateColumn(name, middle, indicator, cycles)

    def _text(self, name: str) -> TextColumn:
        if (column := TextColumn.learn(self.table, name, self.train)) is None:
            raise LeftOut(f"without a word that occurs in {MIN_WORD_ROWS} training rows")
        return column

    def _too_many(self, name: str) -> tuple[int, int] | None:
        """`_distinct` for a column that surely has too many cells for levels. It is far quicker than listing them."""

        def cells(piece: Table) -> pa.Array:
            present = taken(piece.text(name), piece.own(self.train)).drop_null()
            return present.filter(~is_missing_label(present))

        some = sample(self.table, name) if self.rows > MAX_LEVELS else None
        if some is None or 2 * len(some.unique()) <= len(some):
            return None
        distinct, present = self._distinct(cells)
        return (distinct, present) if distinct > (1 + DOUBT) * MAX_LEVELS else None

    def _category(self, name: str) -> CategoryColumn:
        if estimate := self._too_many(name):
            distinct, present = estimate
        else:
            found = tally(self.table, name, self.train)
            distinct, present = int(np.count_nonzero(found.counts)), found.rows
        if not present:
            raise LeftOut(EMPTY)
        is_varied = distinct >= max(IDENTIFIER_MIN_ROWS, FREE_TEXT_SHARE * present)
        is_prose = is_varied and name not in self.named["categorical"] and holds_sentences(self.table, name)
        prose = f"free text ({self._option('text')} would make features of its words)" if is_prose else ""
        if not self.is_requested(name):
            self._refuse_identifier(distinct, present, prose)
        if distinct > MAX_LEVELS:
            raise InputError(
                f'{self.table.name}: column "{name}" has {"about " * bool(estimate)}{distinct:,} different values, and '
                f"the limit for categories is {MAX_LEVELS:,}. Group its values, or list it under "
                f"{self._option('text' if prose else 'drop')}."
            )
        counts, merged = count_labels(self.table, found)
        least = self.min_level_rows or min(LEVEL_ROWS, int(LEVEL_SHARE * self.rows))
        rare = [level for level, count in counts.items() if count < least]
        if len(rare) == len(counts):
            lacks = f"without a level of {least} rows or more ({self._option('min_level_rows')} lowers that)"
            raise LeftOut(prose or lacks)
        if prose:
            self.notices.append(Caution(f'Read "{name}" as categories, but it looks like {prose}.'))
        self.notices += merging_notices(self.table, name, merged)
        if name not in self.named["categorical"]:
            self.notices += self._guess_notices(name)
        pooled = set(rare) if len(rare) > 1 else set()  # pooled alone, a level would stand in for every new one
        levels = [level for level in counts if level not in pooled]
        return CategoryColumn(name, levels, present < self.rows, rare if pooled else [])

    def _guess_notices(self, name: str) -> list[str]:
        """Why a column that looks like numbers is a category."""
        table, numeric = self.table, self._option("numeric")
        if holds_codes(table, name):
            return [f'Read "{name}" as codes, for its leading zeros. If they are quantities, use {numeric}.']
        if (
            pa.types.is_dictionary(table.type_of(name))
            or not holds_numbers(table, name)
            or not (kind := mixed_kind(table, name))
        ):
            return []
        words = listing(stray_words(table, name).cells[:2].to_pylist())
        advice = f"If it is a quantity, list it under {numeric}, and those cells under {self._option('na_values')}."
        return [Caution(f'Read "{name}" as {kind}, since it has text such as {words} among its numbers. {advice}')]


def merging_notices(table: Table, name: str, merged: list[list[str]]) -> list[str]:
    option = table.spelling.option("match_case")
    return [f'Read {listing(one, 4)} in "{name}" as one value. {option} keeps them apart.' for one in merged[:1]]
