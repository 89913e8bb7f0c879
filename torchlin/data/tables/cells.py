"""The cells of a text column: which are missing, a sample to judge them by, and the way from Arrow to NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.table import Table, once_per_column, without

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
    cells = table.array(column)
    if len(cells) > SAMPLE:
        rows = np.linspace(0, len(cells) - 1, SAMPLE).astype(np.int64)
        picked = Table(table.name, [column], [cells.take(rows)], table.places[rows], spelling=table.spelling)
        if len(few := valued_text(picked, column).drop_null()) >= MIN_SAMPLE:
            return few
    valued = valued_text(table, column).drop_null()
    return valued.take(np.arange(0, len(valued), max(1, len(valued) // SAMPLE)))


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
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
