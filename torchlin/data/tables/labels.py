"""Text as categories, classes and booleans. "Oslo", "OSLO" and " oslo " are one label."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.cells import MISSING, distinct_cells, mask, sample, spread
from torchlin.data.tables.table import TEXT, Table, fold, once_per_column, tidy

# Among text, the other spellings of "missing" may be meant: "NA" is North America, "None" a risk and "-" a blood group.
MISSING_LABEL = ("n/a", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "?")
_PAIRS = ({"false", "true", "no", "yes", "0", "1"}, {"n", "y"}, {"f", "t"})
TRUTH = dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), 0.0)
TRUTH |= dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), 1.0)
# Yes, no and "missing" have fewer spellings than this, so a column with more distinct cells is ruled out unread.
MAX_BOOLEAN_SPELLINGS = 100


@once_per_column
def read_cells(table: Table, column: str) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the column's distinct cells, or -1 if it is missing, and those cells."""
    codes, cells = distinct_cells(table.text(column))
    is_missing = mask(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_LABEL, TEXT)))
    return (np.where(spread(is_missing, codes, True), -1, codes) if is_missing.any() else codes), cells


def count_labels(table: Table, column: str, rows: np.ndarray | slice) -> tuple[dict[str, int], list[list[str]]]:
    """How often each label occurs in `rows`, in alphabetical order, and the spellings that were merged."""
    codes, cells = read_cells(table, column)
    counts, key = np.bincount(codes[rows] + 1, minlength=len(cells) + 1)[1:], _key(table)
    spellings: dict[str, dict[str, int]] = {}
    for cell, count in zip(cells.filter(counts > 0).to_pylist(), counts[counts > 0].tolist(), strict=True):
        alike = spellings.setdefault(key(cell), {})
        alike[tidy(cell)] = alike.get(tidy(cell), 0) + count
    groups = [spellings[name] for name in sorted(spellings)]
    labels = {max(sorted(alike), key=alike.__getitem__): sum(alike.values()) for alike in groups}
    return labels, [sorted(alike) for alike in groups if len(alike) > 1]


def positions_among(table: Table, column: str, labels: Sequence[str]) -> np.ndarray:
    """Each row's position in `labels`; -1 for a missing cell, and `len(labels)` for any other."""
    codes, distinct = read_cells(table, column)
    cells = distinct.to_pylist()
    found: list[int | None] = [None] * len(cells)
    for key in (str, _key(table), as_value):
        if None in found:
            places = {key(label): place for place, label in enumerate(labels)}
            found = [places.get(key(cell)) if old is None else old for cell, old in zip(cells, found, strict=True)]
    return spread(np.array([len(labels) if place is None else place for place in found], dtype=np.int64), codes, -1)


def holds_booleans(table: Table, column: str) -> bool:
    """Whether the column has words for yes and no, and nothing else."""
    return _are_booleans(sample(table, column).unique()) and _are_booleans(read_cells(table, column)[1])


def read_booleans(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """0, 1 or NaN for each row, and a mask of the rows with some other word."""
    codes, cells = read_cells(table, column)
    words = [fold(cell) for cell in cells.to_pylist()]
    is_other = np.array([word not in TRUTH and word not in MISSING for word in words], dtype=bool)
    return spread(np.array([TRUTH.get(word, np.nan) for word in words]), codes), spread(is_other, codes, False)


def _are_booleans(cells: pa.Array) -> bool:
    # "None" beside "Yes" and "No" is a third answer.
    words = {fold(cell) for cell in cells[:MAX_BOOLEAN_SPELLINGS].to_pylist()} - (set(MISSING) - {"none"})
    is_few = len(cells) < MAX_BOOLEAN_SPELLINGS
    return is_few and bool(words - {"0", "1"}) and (words <= _PAIRS[0] or words in _PAIRS)


def _key(table: Table) -> Callable[[str], str]:
    return tidy if table.spelling.match_case else fold


def as_value(cell: str) -> float | str:
    """What is left of a cell once pandas has typed it: the level "00501" arrives as 501.0."""
    with contextlib.suppress(ValueError):
        if abs(number := float(cell)) < 2**53:  # longer codes would collide
            return number
    return cell
