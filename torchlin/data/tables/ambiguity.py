"""Cells that two conventions read differently: 1,234 and 03/04/2024. Nothing here guesses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.table import Table, once_per_column, without

# Where numbers, dates or booleans are expected, these can only mean that the value is missing.
MISSING: tuple[str, ...] = (
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "nat",
    "null",
    "(null)",
    "none",
    "nil",
    "missing",
    "\\n",
)
MISSING += ("?", ".", "-", "--", "---", "–", "—")
_USUAL_CASES = sorted({"NaN", "NaT"} | {case(word) for word in MISSING for case in (str.lower, str.upper, str.title)})
# A column's kind is judged on this many cells, evenly spread. All of them are then read as that kind.
SAMPLE = 2000


@dataclass(frozen=True)
class Readings:
    """A column's values under each convention, with NaN where a cell is missing or does not fit.

    A column that needs no convention has the single key None.
    """

    values: dict[Any, np.ndarray]
    present: np.ndarray

    def proofs(self) -> dict[Any, int]:
        """For each convention, how many cells fit it alone."""
        if len(self.values) == 1:
            return {key: int(self.present.sum()) for key in self.values if key is not None}
        fits = {key: ~np.isnan(values) for key, values in self.values.items()}
        both = np.logical_and(*fits.values())
        return {key: count for key, fit in fits.items() if (count := int((fit & ~both).sum()))}

    def doubtful(self) -> np.ndarray:
        first, *others = self.values.values()
        return np.abs(first - others[0]) > 0 if others else np.zeros(len(first), dtype=bool)

    def is_whole(self) -> bool:
        return any(not (self.present & np.isnan(values)).any() for values in self.values.values())

    def under(self, convention: Any) -> np.ndarray:
        return self.values.get(convention, next(iter(self.values.values())))


def settle(table: Table, column: str, scan: Callable[[Table, str], Readings], given: Any, trained: Any) -> set[Any]:
    """The conventions that something speaks for. Doubtful cells can be read only if there is exactly one.

    The column's own cells go first, and then the user's option. Failing both, the table's other columns and what
    training saw must not disagree.
    """
    readings = scan(table, column)
    if proofs := readings.proofs():
        return {max(proofs, key=proofs.__getitem__)}  # a cell of the other kind is then reported as unreadable
    if not readings.doubtful().any():
        return set()
    if given is not None:
        return {given}
    if (scan, "") not in table.results:
        others = (scan(table, name) for name in table.columns if name and is_text(table, name))
        table.results[scan, ""] = {key for other in others if other.is_whole() for key in other.proofs()}
    votes = table.results[scan, ""]
    return votes if trained is None else {trained} | (votes if len(votes) == 1 else set())


def is_text(table: Table, column: str) -> bool:
    kind = table.array(column).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def valued_text(table: Table, column: str) -> pa.Array:
    """The column's text, with null for the usual spellings of "missing"."""
    return without(table.text(column), _USUAL_CASES)


@once_per_column
def sample(table: Table, column: str) -> pa.Array:
    cells = table.array(column)
    if len(cells) > SAMPLE:
        picked = table_of(table, column, np.linspace(0, len(cells) - 1, SAMPLE).astype(np.int64))
        if len(few := valued_text(picked, column).drop_null()) >= SAMPLE // 10:
            return few
    valued = valued_text(table, column).drop_null()
    return valued.take(np.arange(0, len(valued), max(1, len(valued) // SAMPLE)))


def table_of(table: Table, column: str, rows: np.ndarray) -> Table:
    return Table(table.name, [column], [table.array(column).take(rows)], table.places[rows], spelling=table.spelling)


def mostly(cells: pa.Array, pattern: str) -> bool:
    """Distinct values count too: many numbers and one word for "unknown" are numbers, however common the word is."""
    distinct, counts = pc.value_counts(cells).flatten()
    fits, counts = mask(pc.match_substring_regex(distinct, pattern, ignore_case=True)), counts.to_numpy()
    return bool(fits.any() and (2 * counts[fits].sum() >= counts.sum() or fits.mean() > 0.5))


def distinct_cells(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct cells, or -1 for null, and those cells."""
    encoded = cells.dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def spread(values: np.ndarray, codes: np.ndarray, missing: Any = np.nan) -> np.ndarray:
    """From one value per distinct cell to one per row."""
    return np.append(values, missing)[codes]


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
