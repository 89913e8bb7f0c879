"""The columns that are not features: the target, the weight, the offset, the group and the time of each row."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.cells import mask
from torchlin.data.tables.dates import holds_dates, read_dates
from torchlin.data.tables.guessing import merging_notices, mixed_kind
from torchlin.data.tables.labels import count_labels, holds_booleans, positions_among, read_booleans, read_cells
from torchlin.data.tables.numbers import holds_numbers, read_numbers, stray_words
from torchlin.data.tables.table import HEAD_CELLS, Table
from torchlin.errors import InputError
from torchlin.wording import Caution, counted, listing

# Each class has a row of weights, and a score for every training row.
MAX_CLASSES = 25_000
# The word "Total" is looked for in this many first columns, where labels stand. Each further one costs time.
TOTAL_COLUMNS = 20
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average)( \(.*\))?:?", re.IGNORECASE)


def holds_labels(table: Table, name: str, has_classes: bool | None) -> bool:
    """Whether a target is text. Whole numbers can be classes too, but they stay numbers."""
    if pa.types.is_boolean(table.array(name).type):
        return has_classes is not False
    if not holds_numbers(table, name) or (has_classes is not False and holds_booleans(table, name)):
        return True
    if has_classes is not False and mixed_kind(table, name):
        return True
    cells = read_cells(table, name)[1][:HEAD_CELLS].to_pylist() if has_classes else []
    return any(cell.isdigit() and cell[0] == "0" and len(cell) > 1 for cell in cells)


def find_labels(table: Table, name: str, notices: list[str]) -> list[str]:
    """The classes of a text target, sorted."""
    if (count := len(read_cells(table, name)[1])) > MAX_CLASSES:
        raise InputError(
            f'{table.name}: the target "{name}" has {count:,} different values, and the limit for classes is '
            f"{MAX_CLASSES:,}. Choose another target."
        )
    counts, merged = count_labels(table, name, slice(None))
    notices += merging_notices(table, name, merged)
    if holds_booleans(table, name):  # so "NA" is no third answer
        is_answer = ~np.isnan(read_booleans(table, name)[0])
        counts = count_labels(table, name, np.flatnonzero(is_answer))[0]
    elif doubtful := _doubtful_labels(table, name, list(counts)):
        option = table.spelling.option("na_values")
        notices.append(Caution(f'Read {listing(doubtful)} as a class. If it means "missing", use {option}.'))
    labels = list(counts)
    # Capitals sort first, so a stray "YES" beside "no" must not turn the classes round.
    return sorted(label.lower() for label in labels) if merged and labels != sorted(labels) else sorted(labels)


def _doubtful_labels(table: Table, name: str, labels: list[str]) -> list[str]:
    """Those that may mean "missing": the usual marks, and words among numbers."""
    is_mixed = holds_numbers(table, name) and mixed_kind(table, name)
    words = stray_words(table, name).unique().to_pylist() if is_mixed else []
    return [label for label in labels if label in ("NA", "-", "--", ".") or (label in words and label.isalpha())]


def read_target(table: Table, names: Sequence[str], classes: Sequence[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The target, as float64 or as positions in `classes`, and a mask of the rows that have one."""
    if classes is None:
        read = read_numbers if len(names) == 1 else _read_numbers_or_answers
        values = np.column_stack([read(table, name) for name in names])
        return values[:, 0] if len(names) == 1 else values, ~np.isnan(values).any(axis=1)
    positions = positions_among(table, names[0], classes)
    is_unknown = positions == len(classes)
    if is_unknown.any() and holds_booleans(table, names[0]):
        positions[is_unknown & np.isnan(read_booleans(table, names[0])[0])] = -1
    if (is_unknown := positions == len(classes)).any():
        table.refuse(names[0], is_unknown, f"which is not among the classes of the training rows: {listing(classes)}.")
    return positions, positions >= 0


def _read_numbers_or_answers(table: Table, name: str) -> np.ndarray:
    """One of several targets. Those that are labels often say yes and no, which become 1 and 0."""
    return read_booleans(table, name)[0] if holds_booleans(table, name) else read_numbers(table, name)


def dropped_notices(count: int) -> list[str]:
    return [Caution(f"Dropped {counted(count, 'row')} without a target.")] if count else []


def reject_total_row(table: Table) -> None:
    """A spreadsheet's closing "Total" row parses like any other, and would then dominate the fit."""
    for name in table.columns[:TOTAL_COLUMNS] if len(table) > 1 else []:
        cells = table.written(name) if table.is_text(name) else None
        is_total = cells is not None and _TOTAL.fullmatch((cells[-1].as_py() or "").strip())
        if cells is not None and is_total and pc.equal(cells, cells[-1]).true_count == 1:
            raise InputError(
                f'{table.place(-1)}: the last row is marked "{cells[-1]}", so it seems to '
                "sum the others. Delete it, or move it up if it is an ordinary row."
            )


def reject_repeated_header(table: Table, name: str, classes: list[str], positions: np.ndarray) -> None:
    """Files that were joined end to end repeat it. Among numbers it is a stray word, but among text it would pass."""
    if name in classes and len(table.columns) > 1:
        other = next(column for column in table.columns if column != name)
        is_header = (positions == classes.index(name)) & mask(pc.equal(table.text(other), other))
        if is_header.any():
            table.refuse(name, is_header, "so the row repeats the header. Delete it.")


def read_weight(table: Table, name: str) -> np.ndarray:
    weight = read_numbers(table, name)
    if (is_bad := ~(weight >= 0)).any():
        table.refuse(name, is_bad, "but data.weight needs a number of at least 0 in every row.")
    return weight


def read_offset(table: Table, names: Mapping[str, str]) -> np.ndarray | None:
    """The sum of the column that `names` has as "offset", and the logarithm of its "exposure". None without either."""
    total = np.zeros(len(table))
    for role, name in names.items():
        values, is_exposure = read_numbers(table, name), role == "exposure"
        if (is_bad := ~(values > 0) if is_exposure else np.isnan(values)).any():
            needed = "a number above 0, since its logarithm is taken" if is_exposure else "a number"
            table.refuse(name, is_bad, f"but each row's {role} must be {needed}. Fix the cell, or delete the row.")
        total += np.log(values) if is_exposure else values
    return total if names else None


def read_groups(table: Table, name: str) -> np.ndarray:
    """The number of each row's group."""
    labels = list(count_labels(table, name, slice(None))[0])
    groups = positions_among(table, name, labels)
    if (groups < 0).any():
        table.refuse(name, groups < 0, "but data.groups needs a group for every row. Fill the cell, or delete the row.")
    return groups


def read_times(table: Table, name: str, is_date: bool) -> np.ndarray:
    times = (read_dates if is_date or holds_dates(table, name) else read_numbers)(table, name)
    if np.isnan(times).any():
        table.refuse(name, np.isnan(times), "but data.time needs a time for every row. Fill it, or delete the row.")
    return times
