"""Finds a column that gives the target away, such as a refund that is paid only after a customer has left."""

from collections.abc import Iterable, Iterator

import numpy as np

from torchlin.data.tables.columns import CategoryColumn, NamedColumn
from torchlin.data.tables.encoding import Encoded
from torchlin.data.tables.words import TextColumn
from torchlin.rows import Communicator

# With fewer rows, or fewer that differ from the commonest target, an honest column can look perfect by chance. A larger
# sample costs time and adds nothing.
MIN_ROWS, MIN_MINORITY_ROWS, SAMPLE = 30, 10, 5000
# The share of the target's variation that a leak may leave unexplained. More finds noisy leaks, and honest columns too.
UNEXPLAINED = 0.002


def sample_rows(train: np.ndarray, comm: Communicator) -> np.ndarray:
    """This process's part of a sample of the training rows, in their order."""
    counts = comm.each(len(train)).astype(int)
    drawn = np.random.default_rng(0).choice(counts.sum(), min(counts.sum(), SAMPLE), replace=False)
    own = np.sort(drawn) - counts[: comm.rank].sum()
    return train[own[(own >= 0) & (own < len(train))]]


def sorting_keys(columns: list[NamedColumn], encoded: Encoded, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
    """For each column, a matrix whose rows are the ways in which it orders these rows of a table."""
    for column, start in zip(columns, encoded.firsts, strict=True):
        first = encoded.entries[start]
        if isinstance(column, TextColumn):
            yield np.empty((0, 0))
        elif isinstance(column, CategoryColumn):
            yield np.where(first.value[rows], np.asarray(first.feature)[rows], -1)[None]
        else:
            yield np.array([entry.value[rows] for entry in encoded.entries[start : start + 1 + column.indicator]])


def leaking_columns(
    columns: list[NamedColumn], keys: Iterable[np.ndarray], target: np.ndarray, has_classes: bool
) -> list[str]:
    """Sorts the rows by each column, and asks whether neighbours then have the same target.

    That finds a copy, any monotone function, a threshold, a relabelling, and a cell that is empty for one class only.
    """
    if len(target) < MIN_ROWS:
        return []
    # Shuffled, or ties in a file that is sorted by the target would be neighbours in it too.
    order = np.random.default_rng(0).permutation(len(target))
    targets = [_ranks(values) for values in target[order].reshape(len(order), -1).T]
    return [
        column.name
        for column, own in zip(columns, keys, strict=True)
        if any(
            _explains(key[order], y, isinstance(column, CategoryColumn), has_classes) for key in own for y in targets
        )
    ]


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
