"""Statistics of a column that do not depend on how its rows are cut into pieces, and never hold them all."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.table import Table
from torchlin.objective.compiled import scalar_kernel

# The median is looked for between two values of a sample of about this many. A larger one leaves fewer between them.
MEDIAN_SAMPLE = 30_000
# Those two lie this many standard errors from the sample's median, so that the search hardly ever has to be repeated.
MEDIAN_MARGIN = 5


def median(table: Table, read: Callable[[Table], np.ndarray], rows: np.ndarray) -> tuple[float, int]:
    """The exact median of the values in these rows that are not NaN, and how many of those there are."""
    if type(table) is Table:
        values = (own := read(table)[rows])[~np.isnan(own)]
        return float(np.median(values, overwrite_input=True)) if len(values) else np.nan, len(values)

    def sample_of(piece: Table) -> np.ndarray:
        size = math.ceil(len(own := piece.held(rows)) * min(MEDIAN_SAMPLE / table.all_rows, 1))
        return read(piece)[own[np.random.default_rng(piece.start).integers(len(own) or 1, size=size)] - piece.start]

    sample = np.sort(table.fold(sample_of, np.concatenate))
    sample = np.concatenate([[-np.inf], sample[~np.isnan(sample)], [np.inf]])
    reach = MEDIAN_MARGIN * len(sample) ** 0.5 / 2
    while True:
        low, high = sample.take([int(len(sample) / 2 - reach), int(len(sample) / 2 + reach)], mode="clip")
        found = table.each(lambda piece: _around(read(piece), piece.held(rows), piece.start, low, high))  # noqa: B023
        below, at_low, at_high, count = np.sum([counts for counts, _ in found], axis=0).tolist()
        if not count:
            return np.nan, 0
        inside = np.concatenate([[low], *(between for _, between in found), [high]])
        middle = np.array([(count - 1) // 2, count // 2]) - below
        if middle[0] >= 0 and middle[1] < at_low + len(inside) - 2 + at_high:
            inside.sort()
            first, second = inside.take(middle - at_low + 1, mode="clip")
            return float(first if count % 2 else np.mean([first, second])), count
        reach *= 4


@scalar_kernel
def _around(values: np.ndarray, rows: np.ndarray, start: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """How many values lie below `low`, at it, at a greater `high` and anywhere; and those between the two."""
    between, below, at_low, at_high, count, kept = np.empty(len(rows) + 1), 0, 0, 0, 0, 0
    for row in rows:
        between[kept] = value = values[np.uint64(row - start)]
        kept += (value > low) & (value < high)
        below += value < low
        at_low += value == low
        at_high += value == high
        count += value == value
    return np.array([below, at_low, at_high * (high > low), count]), between[:kept].copy()


class Tally(NamedTuple):
    """Distinct cells in the order in which they first occur, and how often each does."""

    cells: pa.Array
    counts: np.ndarray

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @classmethod
    def of(cls, cells: pa.Array, counts: np.ndarray | None = None) -> "Tally":
        encoded = cells.cast(TEXT).dictionary_encode()
        totals = np.bincount(encoded.indices.to_numpy(), counts, len(encoded.dictionary))
        return cls(encoded.dictionary, totals.astype(np.int64))

    @classmethod
    def joined(cls, parts: list["Tally"], most: int | None = None) -> "Tally":
        """Of more than `most` cells, only the first are kept."""
        cells, counts = zip(*parts, strict=True)
        every = cls.of(pa.concat_arrays(cells), np.concatenate(counts))
        return cls(every.cells[:most], every.counts[:most])


def count_distinct(table: Table, read: Callable[[Table], np.ndarray | pa.Array], kept: int) -> tuple[int, int]:
    """How many different numbers or texts `read` gives, and how many in all.

    Beyond `kept` it is an estimate from the smallest hashes (Bar-Yossef et al. 2002), with an error of about 1/√kept.
    """

    def smallest(parts: list[tuple[np.ndarray, int]]) -> tuple[np.ndarray, int]:
        hashes = np.sort(np.concatenate([hashes for hashes, _ in parts]))
        is_new = np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]
        return hashes[is_new][: kept + 1].copy(), sum(count for _, count in parts)

    hashes, count = table.fold(lambda piece: smallest([(own := _hashes(read(piece)), len(own))]), smallest)
    return len(hashes) if len(hashes) <= kept else min(count, kept * 2**64 // int(hashes[-1])), count


def _hashes(values: np.ndarray | pa.Array) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return pd.util.hash_array(values + 0.0)  # adding zero turns −0 into 0
    _, ends, letters = values.buffers()
    ends = np.frombuffer(ends, np.int64)[values.offset :][: len(values) + 1]
    return pd.util.hash_array(_fowler_noll_vo(np.frombuffer(letters or b"", np.uint8), ends))  # it mixes the bits


@scalar_kernel
def _fowler_noll_vo(letters: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The FNV-1a hash of each text. pandas would first make a Python string of each, which takes ten times as long."""
    hashes = np.full(len(ends) - 1, np.uint64(0xCBF29CE484222325))
    for i in range(len(hashes)):
        for k in range(ends[i], ends[i + 1]):
            hashes[i] = (hashes[i] ^ letters[k]) * np.uint64(0x100000001B3)
    return hashes
