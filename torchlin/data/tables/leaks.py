"""Finds a column that gives the target away, such as a refund that is paid only after a customer has left."""

import numpy as np

from torchlin.data.tables.columns import CategoryColumn, NamedColumn
from torchlin.data.tables.encoding import EncodingLog
from torchlin.data.tables.table import Table
from torchlin.data.tables.words import TextColumn

# With fewer rows, or fewer that differ from the commonest target, an honest column can look perfect by chance. A larger
# sample costs time and adds nothing.
MIN_ROWS, MIN_MINORITY_ROWS, SAMPLE = 30, 10, 5000
# The share of the target's variation that a leak may leave unexplained. More finds noisy leaks, and honest columns too.
UNEXPLAINED = 0.002


def leaking_columns(
    table: Table, columns: list[NamedColumn], rows: np.ndarray, target: np.ndarray, has_classes: bool
) -> list[str]:
    """Sorts the rows by each column, and asks whether neighbours then have the same target.

    That finds a copy, any monotone function, a threshold, a relabelling, and a cell that is empty for one class only.
    """
    # Shuffled, or ties in a file that is sorted by the target would be neighbours in it too.
    rows = np.random.default_rng(0).permutation(rows)[:SAMPLE]
    if len(rows) < MIN_ROWS:
        return []
    targets = [_ranks(values) for values in target[rows].reshape(len(rows), -1).T]
    names = []
    for column in columns:
        if isinstance(column, TextColumn):
            continue
        first, *others = column.encode(table, EncodingLog())
        if unordered := isinstance(column, CategoryColumn):
            keys = [np.where(first.value, first.feature, -1)[rows]]
        else:
            keys = [first.value[rows], *([others[0].value[rows]] if column.indicator else [])]
        if any(_explains(key, ranks, unordered, has_classes) for key in keys for ranks in targets):
            names.append(column.name)
    return names


def _explains(key: np.ndarray, ranks: np.ndarray, unordered: bool, has_classes: bool) -> bool:
    order = np.argsort(key, kind="stable")
    steps, shares = np.diff(ranks[order]), np.unique(ranks, return_counts=True)[1] / len(ranks)
    if len(shares) < 2 or (1 - shares.max()) * len(ranks) < MIN_MINORITY_ROWS or key.min() == key.max():
        return False
    if unordered:
        steps = steps[key[order][1:] == key[order][:-1]]
        if len(steps) < len(ranks) / 2:
            return False
    # A column that orders the rows perfectly still steps once from each value of the target to the next.
    if has_classes:
        observed, by_chance, least = float(np.count_nonzero(steps)), 1 - shares @ shares, len(shares) - 1
    else:
        observed, by_chance, least = float(steps @ steps), 2 * ranks.var(), np.square(np.diff(np.unique(ranks))).sum()
    return bool(observed <= (0 if unordered else least * (1 + 1e-9)) + UNEXPLAINED * by_chance * len(steps))


def _ranks(values: np.ndarray) -> np.ndarray:
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[positions]
