"""The cells of a text column: which are missing, a sample to judge them by, and the way from Arrow to NumPy."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.arrow import without
from torchlin.data.tables.table import HEAD_CELLS, Table, once_per_column

# Where numbers, dates or booleans are expected, these can only mean that the value is missing.
_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "missing", "\\n")
MISSING = (*_WORDS, "?", ".", "-", "--", "---", "–", "—")
_USUAL_CASES = sorted({"NaN", "NaT"} | {case(word) for word in MISSING for case in (str.lower, str.upper, str.title)})
# A column's kind is judged on this many cells: more are surer and slower. If missing cells leave fewer than the second
# number, the sample is drawn again from the cells that are present.
SAMPLE, MIN_SAMPLE = 2000, 200


def valued_text(table: Table, column: str) -> pa.Array:
    """The column's text, with null for the usual spellings of "missing"."""
    return without(table.text(column), _USUAL_CASES)


@once_per_column
def sample(table: Table, column: str) -> pa.Array:
    """Evenly spread cells that are not missing."""
    if table.all_rows > SAMPLE:
        rows = np.linspace(0, table.all_rows - 1, SAMPLE).astype(np.int64)
        picked = table.fold(lambda piece: piece.cells(column, piece.own(rows)), pa.concat_arrays)
        if len(few := valued_text(table.with_cells(column, picked), column).drop_null()) >= MIN_SAMPLE:
            return few
    if type(table) is Table:
        valued = valued_text(table, column).drop_null()
        return valued.take(np.arange(0, len(valued), max(1, len(valued) // SAMPLE)))
    starts, counts = zip(*table.each(lambda p: (p.start, len(valued_text(p, column).drop_null()))), strict=True)
    before, step = dict(zip(starts, itertools.accumulate(counts, initial=0), strict=False)), sum(counts) // SAMPLE or 1

    def spread_cells(piece: Table) -> pa.Array:
        valued = valued_text(piece, column).drop_null()
        return valued.take(np.arange(-before[piece.start] % step, len(valued), step))

    return table.fold(spread_cells, pa.concat_arrays)


def head(table: Table, column: str) -> pa.Array:
    """The `valued_text` of the first rows."""
    cells = table.fold(lambda piece: piece.cells(column, slice(max(HEAD_CELLS - piece.start, 0))), pa.concat_arrays)
    return valued_text(table.with_cells(column, cells), column)


def mostly(cells: pa.Array, pattern: str) -> bool:
    """Whether most cells match, or most distinct cells: one common word for "unknown" does not outvote many numbers."""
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
    return (array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)).to_numpy(
        zero_copy_only=False
    )
