"""Statistics of a column that do not depend on how its rows are cut into pieces, and never hold them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from torchlin.data.tables.table import TEXT, Table
from torchlin.objective.compiled import scalar_kernel

# The median is looked for between two values of a sample of about this many. A larger one leaves fewer between them.
MEDIAN_SAMPLE = 50_000
# Those two lie this many standard errors from the sample's median, so that the search hardly ever has to be repeated.
MEDIAN_MARGIN = 5


def median(table: Table, read: Callable[[Table], np.ndarray], rows: np.ndarray) -> tuple[float, int]:
    """The exact median of the values in these rows that are not NaN, and how many of those there are."""
    share = MEDIAN_SAMPLE / max(table.all_rows, 1)

    def values_of(piece: Table) -> np.ndarray:
        return read(piece)[piece.own(rows)]

    def sample_of(piece: Table) -> np.ndarray:
        values = values_of(piece)
        if share < 1 and piece is not table:
            values = values[
                np.random.default_rng(piece.start).integers(len(values) or 1, size=int(share * len(values)))
            ]
        return values[~np.isnan(values)]

    sample = table.fold(sample_of, np.concatenate)
    if share >= 1 or type(table) is Table:
        return float(np.median(sample, overwrite_input=True)) if len(sample) else np.nan, len(sample)
    sample, reach = np.concatenate([[-np.inf], np.sort(sample), [np.inf]]), MEDIAN_MARGIN * len(sample) ** 0.5 / 2 + 1
    while True:
        low, high = sample.take([int(len(sample) / 2 - reach), int(len(sample) / 2 + reach)], mode="clip")
        counts, between = zip(*table.each(lambda piece: _around(values_of(piece), low, high)), strict=True)  # noqa: B023
        below, at_low, at_high, count = np.sum(counts, axis=0).tolist()
        inside = np.concatenate([[low], np.sort(np.concatenate(between)), [high]])
        middle = np.array([(count - 1) // 2, count // 2]) - below
        if not count:
            return np.nan, 0
        if middle[0] >= 0 and middle[1] < at_low + len(inside) - 2 + at_high:
            first, second = inside.take(middle - at_low + 1, mode="clip")
            return float(first if count % 2 else np.mean([first, second])), count
        reach *= 4


def _around(values: np.ndarray, low: float, high: float) -> tuple[list[int], np.ndarray]:
    """How many values lie below `low`, at it, at a greater `high` and anywhere; and those between the two."""
    masks = values < low, values == low, (values == high) & (high > low), values == values
    return list(map(np.count_nonzero, masks)), values[(values > low) & (values < high)]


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
