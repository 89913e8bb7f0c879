"""Text as categories, classes and booleans. "Oslo", "OSLO" and " oslo " are one label."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.cells import MISSING, distinct_cells, floats, mask, sample, spread
from torchlin.data.tables.statistics import Tally
from torchlin.data.tables.table import Table, fold, once_per_column, once_per_piece, tidy

# Among text, the other spellings of "missing" may be meant: "NA" is North America, "None" a risk and "-" a blood group.
MISSING_LABEL = ("n/a", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "?")
_PAIRS = ({"false", "true", "no", "yes", "0", "1"}, {"n", "y"}, {"f", "t"})
TRUTH = dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), 0.0)
TRUTH |= dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), 1.0)
# Yes, no and "missing" have fewer spellings than this, so a column with more distinct cells is ruled out unread.
MAX_BOOLEAN_SPELLINGS = 100


def read_cells(table: Table, column: str) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among a piece's distinct cells, or -1 if it is missing, and those cells."""
    codes, cells = _narrow_cells(table, column)
    return codes.astype(np.intp), cells


@once_per_piece
def _narrow_cells(table: Table, column: str) -> tuple[np.ndarray, pa.Array]:
    """The same with positions in the narrowest type, since a large table keeps them on disk."""
    if pa.types.is_dictionary(kind := (array := table.packed(column)).type):
        rows, used = distinct_cells(array.indices)
        stored = array.dictionary.take(used)
    else:  # the cells are tidied once they are few
        is_plain = pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float64())
        rows, stored = distinct_cells(array if is_plain else table.written(column))
    codes, cells = distinct_cells(table.with_cells(column, stored).text(column))
    codes = np.where(spread(is_missing_label(cells), codes, True), -1, codes)
    if not np.array_equal(codes, np.arange(len(codes))):
        rows = spread(codes, rows, np.int32(-1))
    return rows.astype(np.min_scalar_type(-len(cells) - 1)), cells


def is_missing_label(cells: pa.Array) -> np.ndarray:
    return mask(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_LABEL, TEXT)))


def tally(table: Table, column: str, rows: np.ndarray | slice = slice(None), most: int | None = None) -> Tally:
    """The distinct cells of all rows, or the first `most`, and how often each is in `rows` and is not missing."""

    def of_piece(piece: Table) -> Tally:
        codes, cells = read_cells(piece, column)
        return Tally(cells[:most], np.bincount(codes[piece.own(rows)] + 1, minlength=len(cells) + 1)[1:][:most])

    return table.fold(of_piece, partial(Tally.joined, most=most))


def count_labels(table: Table, found: Tally) -> tuple[dict[str, int], list[list[str]]]:
    """How often each label occurs, in alphabetical order, and the spellings that were merged."""
    (cells, counts), key = found, _key(table)
    spellings: dict[str, dict[str, int]] = {}
    for cell, count in zip(cells.filter(counts > 0).to_pylist(), counts[counts > 0].tolist(), strict=True):
        alike = spellings.setdefault(key(cell), {})
        alike[tidy(cell)] = alike.get(tidy(cell), 0) + count
    groups = [spellings[name] for name in sorted(spellings)]
    labels = {max(sorted(alike), key=alike.__getitem__): sum(alike.values()) for alike in groups}
    return labels, [sorted(alike) for alike in groups if len(alike) > 1]


def positions_among(table: Table, column: str, labels: Sequence[str]) -> np.ndarray:
    """The position of each of a piece's rows in `labels`; -1 for a missing cell, and `len(labels)` for any other."""
    codes, places = cell_positions(table, column, labels)
    return spread(places, codes, -1)


def cell_positions(table: Table, column: str, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distinct cell, as in `read_cells`, and the position of each of those in `labels`."""
    codes, distinct = read_cells(table, column)
    cells, shared = distinct.to_pylist(), {} if table.decided is None else table.decided
    found: list[int | None] = [None] * len(cells)
    for key in (str, _key(table), as_value):
        if None in found:
            known, places = shared.get((key, column), (None, None))
            if known != labels:  # the pieces of a table share this work
                places = {key(label): place for place, label in enumerate(labels)}
                shared[key, column] = labels, places
            found = [places.get(key(cell)) if old is None else old for cell, old in zip(cells, found, strict=True)]
    return codes, np.array([len(labels) if place is None else place for place in found], dtype=np.int64)


@once_per_column
def holds_booleans(table: Table, column: str) -> bool:
    """Whether the column has words for yes and no, and nothing else."""
    if not _are_booleans(sample(table, column).unique()):
        return False
    return _are_booleans(tally(table, column, most=MAX_BOOLEAN_SPELLINGS).cells)


def read_booleans(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """0, 1 or NaN for each of a piece's rows, and a mask of the rows with some other word."""
    if table.type_of(column) == pa.bool_() and not table.spelling.na_values:
        return floats(table.array(column)), np.zeros(len(table), dtype=bool)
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
