"""A table that is too large to hold, or that several processes share, as pieces of consecutive rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from torchlin.data.tables.arrow import common_type, concatenated, stored_arrays
from torchlin.data.tables.table import Result, Table
from torchlin.errors import TorchlinError
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.disk import Scratch
from torchlin.rows.parallel import mapped

# Each step costs some calls per column and piece, so a piece has at least this many rows, however wide the table is.
PIECE_ROWS = 2**16
# The chunks of a piece wait on disk once they take this many bytes, and are joined this many columns at a time.
WAITING_BYTES, JOINED_COLUMNS = 2**27, 8
# This many pieces' results are combined in one call: more take memory, and fewer repeat the work on the running total.
COMBINED = 8


@dataclass
class PiecedTable(Table):
    """Its length, and whatever has one value per row, cover this process's pieces. There is at least one of those.

    Only pieces have cells. The table's own `arrays` are empty, and hold the columns' types.
    """

    pieces: list[Table] = field(default_factory=list)
    comm: Communicator = LOCAL
    count: int = 0

    @classmethod
    def of_pieces(cls, pieces: list[Table], comm: Communicator) -> "PiecedTable":
        """Gives all pieces one type per column, their positions, and one record of what is decided about the cells."""
        own = [list(dict.fromkeys(array.type for array in arrays)) for arrays in _by_column(pieces)]
        notices = [notice for piece in pieces for notice in piece.notices]
        counts, notes, kinds = zip(*comm.collect((sum(map(len, pieces)), notices, own)), strict=True)
        types = [common_type(list(itertools.chain(*each))) for each in zip(*kinds, strict=True)]
        first = replace(pieces[0], notices=list(dict.fromkeys(itertools.chain(*notes))), decided=None)
        starts = list(itertools.accumulate(map(len, pieces), initial=sum(counts[: comm.rank])))
        empty = replace(first, arrays=[pa.nulls(0, kind) for kind in types], places=np.arange(0), start=starts[0])
        whole = cls(**{each.name: getattr(empty, each.name) for each in fields(Table)}, comm=comm, count=sum(counts))
        with comm.together():
            whole.pieces = [
                replace(first, arrays=_cast(piece, types), places=piece.places, start=start, decided=whole.results)
                for piece, start in zip(pieces, starts, strict=False)
            ]
        return whole

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def all_rows(self) -> int:
        return self.count

    def array(self, column: str) -> NoReturn:
        raise AssertionError("Cells are read piece by piece.")

    def fold(self, function: Callable[[Table], Result], combine: Callable[[list[Result]], Result]) -> Result:
        # A column of one piece is little work beside handing it to a thread, so many pieces go in runs.
        length = min(len(self.pieces) // COMBINED + 1, COMBINED)
        runs = [self.pieces[start : start + length] for start in range(0, len(self.pieces), length)]

        def own() -> Result:
            results: list[Result] = []
            for result in mapped(lambda run: combine([function(piece) for piece in run]), runs):
                results = [combine(results), result] if len(results) == COMBINED else [*results, result]
            return combine(results)

        return combine(in_all(self.comm, own))

    def per_row(self, function: Callable[[Table], np.ndarray]) -> np.ndarray:
        def fill() -> None:
            for values in mapped(function, self.pieces):
                buffer.add(values)

        buffer = self.new_buffer()
        in_all(self.comm, fill)
        return buffer.whole()

    def filter(self, is_kept: np.ndarray) -> "PiecedTable":
        def filtered(piece: Table) -> Table:
            own = self.part(is_kept, piece)
            return piece if own.all() else _joined([piece], self.scratch, np.flatnonzero(own))

        with self.comm.together():
            pieces = list(mapped(filtered, self.pieces))
        return PiecedTable.of_pieces(pieces, self.comm)


def in_all(comm: Communicator, work: Callable[[], Result]) -> list[Result]:
    """Each process's result. If some fail, all raise the error of the first, which one process would have met too."""
    if comm.size == 1:
        return [work()]
    try:
        outcome: Any = work(), None
    except TorchlinError as error:
        outcome = None, error
    except Exception as error:
        comm.collect((None, TorchlinError(f"In the process of rank {comm.rank}: {error}")))
        raise
    results, errors = zip(*comm.collect(outcome), strict=True)
    for failure in filter(None, errors):
        raise failure
    return list(results)


def as_pieces(chunks: Iterable[Table], scratch: Scratch | None) -> Iterator[Table]:
    """Joins a reader's chunks into pieces. With a `scratch`, their cells go to disk."""
    waiting: list[Table] = []
    size, room = 0, None
    for chunk in chunks:
        size += sum(array.get_total_buffer_size() for array in chunk.arrays)
        is_enough = sum(map(len, waiting)) + len(chunk) >= PIECE_ROWS
        if scratch is not None and size > WAITING_BYTES and not is_enough:
            chunk = _joined([chunk], room := room or Scratch(scratch.folder))
        waiting.append(chunk)
        if is_enough:
            yield _joined(waiting, scratch)
            waiting, size, room = [], 0, None
    if waiting:
        yield _joined(waiting, scratch)


def _joined(chunks: list[Table], scratch: Scratch | None, rows: np.ndarray | None = None) -> Table:
    columns, places = _by_column(chunks), np.concatenate([chunk.places for chunk in chunks])

    def join(start: int) -> list[pa.Array]:
        some = [concatenated(parts) for parts in columns[start : start + JOINED_COLUMNS]]
        some = some if rows is None else [array.take(rows) for array in some]
        return some if scratch is None else stored_arrays(some, scratch)

    arrays = list(itertools.chain(*mapped(join, range(0, len(columns), JOINED_COLUMNS))))
    notices = [notice for chunk in chunks for notice in chunk.notices]
    piece = replace(chunks[0], arrays=arrays, notices=notices, scratch=scratch)
    piece.places = piece.keep(places if rows is None else places[rows])
    return piece


def _by_column(tables: list[Table]) -> list[tuple[pa.Array, ...]]:
    return list(zip(*(table.arrays for table in tables), strict=True))


def _cast(piece: Table, types: list[pa.DataType]) -> list[pa.Array]:
    pairs = zip(piece.arrays, types, strict=True)
    return [array if array.type == kind else piece.keep(array.cast(kind, safe=False)) for array, kind in pairs]
