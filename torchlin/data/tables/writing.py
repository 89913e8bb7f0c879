"""The rows of a table in pieces, encoded and dealt into its splits in one pass."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from torchlin.data.arrays import PER_ROW, TrainingData
from torchlin.data.tables.encoding import Encoded, EncodingLog
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.leaks import sample_rows, sorting_keys
from torchlin.data.tables.pieces import PiecedTable, in_all
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Table
from torchlin.errors import InputError
from torchlin.rows.blocks import blocks
from torchlin.rows.disk import Scratch
from torchlin.rows.parallel import mapped
from torchlin.rows.spill import SpillBuffer, buffered, row_values, spans

# The encoded columns of a piece stay in memory up to this many values. Those of a wider one wait on disk.
HELD_VALUES = 2**24


class OutOfOrder(Exception):
    """A process holds rows of a split that come before those of an earlier process, as a split by time may have it."""


def own_rows(table: Table, rows: np.ndarray) -> np.ndarray:
    """This process's run of a split. The runs follow each other, so that folds are dealt as in one process."""
    if table.comm.size > 1:
        first = sum(np.count_nonzero(block < table.start) for (block,) in blocks(rows))
        last = sum(np.count_nonzero(block < table.start + len(table)) for (block,) in blocks(rows))
        rows = rows[first:last].copy()
        if table.comm.sum(len(rows) and (rows.min() < table.start or rows.max() >= table.start + len(table))):
            raise OutOfOrder
    with table.comm.together():
        return table.keep(rows)


def write_splits(
    examples: Examples,
    preparation: Preparation,
    data: TrainingData,
    rows: dict[str, np.ndarray],
    buffer: Callable[[str], SpillBuffer],
    has_classes: bool,
) -> list[str]:
    """Fills the buffers "<split>-<part>" with this process's `rows`, and gives notices on all processes' features.

    `data` holds all but the features. The part "rows" is the positions themselves.
    """
    table, comm = examples.table, examples.table.comm

    def copy(name: str, values: Any, positions: np.ndarray, find: Callable[[np.ndarray], np.ndarray]) -> None:
        buffered(lambda span: values[find(positions[span])], len(positions), row_values(values), buffer(name))

    with comm.together():
        # Features are encoded in the order of the source. Those of a split in another order are then copied into it.
        ordered = {s: own if (own[1:] > own[:-1]).all() else table.keep(np.sort(own)) for s, own in rows.items()}
        for split, own in rows.items():
            buffered(own.__getitem__, len(own), 1, buffer(f"{split}-rows"))
            for part in (part for part in PER_ROW if getattr(data, part) is not None):
                copy(f"{split}-{part}", getattr(data, part), own, lambda some: some - table.start)
    for split, own in rows.items() if data.weight is not None else ():
        if comm.sum(len(own)) and not comm.sum(buffer(f"{split}-weight").whole().any()):
            raise InputError(f"All {split} rows have weight 0. Hold out other rows, or give some a weight.")
    features = {s: buffer(f"{s}-features") if ordered[s] is rows[s] else table.new_buffer() for s in rows}
    notices = _write_features(examples, preparation, ordered, features, has_classes)
    with comm.together():
        for split in (split for split in rows if ordered[split] is not rows[split]):
            copy(f"{split}-features", features[split].whole(), rows[split], ordered[split].searchsorted)
    return notices


def _write_features(
    examples: Examples,
    preparation: Preparation,
    rows: dict[str, np.ndarray],
    buffers: dict[str, SpillBuffer],
    has_classes: bool,
) -> list[str]:
    table, columns = examples.table, preparation.named_columns
    assert isinstance(table, PiecedTable)
    sample = sample_rows(rows["train"], table.comm)
    width = len(columns) + len(preparation.polynomial.terms if preparation.polynomial else ())

    def encode(piece: Table) -> tuple[Encoded, EncodingLog]:
        log, is_wide = EncodingLog(), len(piece) * width > HELD_VALUES
        keep = Scratch(piece.scratch.folder).keep if piece.scratch and is_wide else np.asarray
        return replace(preparation.encode(piece, log, keep), is_compact=piece.scratch is not None), log

    def deal(piece: Table, encoded: Encoded) -> None:
        names, parts = [], []
        for split in buffers:
            own = np.arange(len(piece))[piece.own(rows[split])]
            for span in spans(len(own), row_values(encoded)):
                names.append(split)
                parts.append(own[span])
        for split, block in zip(names, mapped(encoded.__getitem__, parts), strict=True):
            buffers[split].add(block)

    def write() -> tuple[EncodingLog, list[np.ndarray], np.ndarray]:
        log, keys, freeing = EncodingLog(), [], ThreadPoolExecutor(1)
        # Pieces are freed as they are written, so that the table is never on disk twice. Freeing a file may wait for
        # the disk, so another thread does it, one piece behind, when nothing else refers to the cells.
        for k, (encoded, own_log) in enumerate(mapped(encode, table.pieces)):
            if k:
                freeing.submit(table.pieces[k - 1].release)
            log.add(own_log)
            keys.append(list(sorting_keys(columns, encoded, table.pieces[k].own(sample))))
            deal(table.pieces[k], encoded)
        del encoded
        freeing.submit(table.pieces[-1].release)
        freeing.shutdown(wait=False)
        return log, list(map(np.hstack, zip(*keys, strict=True))), examples.target[sample - table.start]

    (log, *others), keys, targets = zip(*in_all(table.comm, write), strict=True)
    for other in others:
        log.add(other)
    joined = map(np.hstack, zip(*keys, strict=True))
    return log.notices() + examples.leak_notices(preparation, joined, np.concatenate(targets), has_classes)
