"""The columns that are not features: the target, the weight, the offset, the group and the time of each row."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.cells import mask
from torchlin.data.tables.dates import date_reader, holds_dates
from torchlin.data.tables.guessing import merging_notices, mixed_kind
from torchlin.data.tables.labels import TRUTH, count_labels, holds_booleans, positions_among, read_booleans, tally
from torchlin.data.tables.numbers import holds_numbers, number_reader, stray_words
from torchlin.data.tables.table import HEAD_CELLS, Table, fold
from torchlin.errors import InputError
from torchlin.rows.blocks import map_rows
from torchlin.wording import Caution, counted, listing

# Each class has a row of weights, and a score for every training row.
MAX_CLASSES = 25_000
# The word "Total" is looked for in this many first columns, where labels stand. Each further one costs time.
TOTAL_COLUMNS = 20
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average)( \(.*\))?:?", re.IGNORECASE)


def holds_labels(table: Table, name: str, has_classes: bool | None) -> bool:
    """Whether a target is text. Whole numbers can be classes too, but they stay numbers."""
    if pa.types.is_boolean(table.type_of(name)):
        return has_classes is not False
    if not holds_numbers(table, name) or (has_classes is not False and holds_booleans(table, name)):
        return True
    if has_classes is not False and mixed_kind(table, name):
        return True
    cells = tally(table, name, most=HEAD_CELLS).cells.to_pylist() if has_classes and table.is_text(name) else []
    return any(cell.isdigit() and cell[0] == "0" and len(cell) > 1 for cell in cells)


def find_labels(table: Table, name: str, notices: list[str]) -> list[str]:
    """The classes of a text target, sorted."""
    if (count := len((found := tally(table, name)).cells)) > MAX_CLASSES:
        raise InputError(
            f'{table.name}: the target "{name}" has {count:,} different values, and the limit for classes is '
            f"{MAX_CLASSES:,}. Choose another target."
        )
    counts, merged = count_labels(table, found)
    notices += merging_notices(table, name, merged)
    if holds_booleans(table, name):  # so "NA" is no third answer
        counts = {label: count for label, count in counts.items() if fold(label) in TRUTH}
    elif doubtful := _doubtful_labels(table, name, list(counts)):
        option = table.spelling.option("na_values")
        notices.append(Caution(f'Read {listing(doubtful)} as a class. If it means "missing", use {option}.'))
    labels = list(counts)
    # Capitals sort first, so a stray "YES" beside "no" must not turn the classes round.
    return sorted(label.lower() for label in labels) if merged and labels != sorted(labels) else sorted(labels)


def _doubtful_labels(table: Table, name: str, labels: list[str]) -> list[str]:
    """Those that may mean "missing": the usual marks, and words among numbers."""
    is_mixed = holds_numbers(table, name) and mixed_kind(table, name)
    words = stray_words(table, name).cells.to_pylist() if is_mixed else []
    return [label for label in labels if label in ("NA", "-", "--", ".") or (label in words and label.isalpha())]


def read_target(table: Table, names: Sequence[str], classes: Sequence[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The target, as float64 or as positions in `classes`, and a mask of the rows that have one."""
    if classes is None:
        readers = [(number_reader if len(names) == 1 else _reader_of_numbers_or_answers)(table, name) for name in names]
        values = table.per_row(lambda piece: np.column_stack([read(piece) for read in readers]))
        return values[:, 0] if len(names) == 1 else values, map_rows(lambda part: ~np.isnan(part).any(axis=1), values)
    name, are_answers = names[0], holds_booleans(table, names[0])

    def positions_of(piece: Table) -> np.ndarray:
        positions = positions_among(piece, name, classes)
        if are_answers and (is_unknown := positions == len(classes)).any():
            positions[is_unknown & np.isnan(read_booleans(piece, name)[0])] = -1
        if (is_unknown := positions == len(classes)).any():
            piece.refuse(name, is_unknown, f"which is not among the classes of the training rows: {listing(classes)}.")
        return positions

    positions = table.per_row(positions_of)
    return positions, map_rows(lambda part: part >= 0, positions)


def _reader_of_numbers_or_answers(table: Table, name: str) -> Callable[[Table], np.ndarray]:
    """For one of several targets. Those that are labels often say yes and no, which become 1 and 0."""
    return (lambda piece: read_booleans(piece, name)[0]) if holds_booleans(table, name) else number_reader(table, name)


def dropped_notices(count: int) -> list[str]:
    return [Caution(f"Dropped {counted(count, 'row')} without a target.")] if count else []


def reject_total_row(table: Table) -> None:
    """A spreadsheet's closing "Total" row parses like any other, and would then dominate the fit."""
    names = [name for name in table.columns[:TOTAL_COLUMNS] if table.is_text(name)]
    if table.all_rows < 2 or not names:
        return

    def last_row(piece: Table) -> tuple[str, list[str]] | None:
        is_last = len(piece) and piece.start + len(piece) == table.all_rows
        return (piece.place(-1), [piece.array(name)[-1].as_py() or "" for name in names]) if is_last else None

    place, cells = next(filter(None, table.each(last_row)))
    for name, cell in zip(names, cells, strict=True):
        if _TOTAL.fullmatch(cell.strip()) and _count(table, name, cell) == 1:
            raise InputError(
                f'{place}: the last row is marked "{cell}", so it seems to '
                "sum the others. Delete it, or move it up if it is an ordinary row."
            )


def _count(table: Table, name: str, cell: str) -> int:
    return sum(table.each(lambda piece: pc.equal(piece.written(name), cell).true_count))


def reject_repeated_header(table: Table, name: str, classes: list[str], positions: np.ndarray) -> None:
    """Files that were joined end to end repeat it. Among numbers it is a stray word, but among text it would pass."""

    def is_header(piece: Table) -> np.ndarray:
        other = next(column for column in table.columns if column != name)
        return (table.part(positions, piece) == classes.index(name)) & mask(pc.equal(piece.text(other), other))

    if name in classes and len(table.columns) > 1:
        table.check(name, is_header, "so the row repeats the header. Delete it.")


def read_weight(table: Table, name: str) -> np.ndarray:
    complaint = "but data.weight needs a number of at least 0 in every row."
    return _checked(table, name, number_reader(table, name), lambda weight: weight >= 0, complaint)


def read_offset(table: Table, names: Mapping[str, str]) -> np.ndarray | None:
    """The sum of the column that `names` has as "offset", and the logarithm of its "exposure". None without either."""
    terms = []
    for role, name in names.items():
        is_exposure = role == "exposure"
        needed = "a number above 0, since its logarithm is taken" if is_exposure else "a number"
        complaint = f"but each row's {role} must be {needed}. Fix the cell, or delete the row."
        is_good = (lambda values: values > 0) if is_exposure else np.isfinite
        values = _checked(table, name, number_reader(table, name), is_good, complaint)
        terms.append(map_rows(np.log, values) if is_exposure else values)
    return map_rows(lambda *parts: sum(parts), *terms) if terms else None


def read_groups(table: Table, name: str) -> np.ndarray:
    """The number of each row's group."""
    labels = list(count_labels(table, tally(table, name))[0])
    complaint = "but data.groups needs a group for every row. Fill the cell, or delete the row."
    return _checked(table, name, lambda piece: positions_among(piece, name, labels), lambda k: k >= 0, complaint)


def read_times(table: Table, name: str, is_date: bool) -> np.ndarray:
    read = (date_reader if is_date or holds_dates(table, name) else number_reader)(table, name)
    return _checked(
        table, name, read, np.isfinite, "but data.time needs a time for every row. Fill it, or delete the row."
    )


def _checked(
    table: Table, name: str, read: Callable[[Table], np.ndarray], is_good: Callable[[np.ndarray], Any], complaint: str
) -> np.ndarray:
    values = table.per_row(read)
    table.check(name, lambda piece: ~is_good(table.part(values, piece)), complaint)
    return values
