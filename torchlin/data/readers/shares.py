"""Each process's share of a source: a run of its files or, if those are too few, of Parquet's row groups."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from torchlin.data.readers.folder import conformed, files_of
from torchlin.data.readers.formats import Share, format_of, read_share
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.typed import row_groups
from torchlin.data.tables.pieces import PiecedTable, as_pieces, in_all
from torchlin.data.tables.table import PART, Spelling, Table
from torchlin.errors import InputError
from torchlin.rows import Communicator
from torchlin.rows.disk import Scratch
from torchlin.rows.parallel import prefetched


def share_of(path: Path, layout: Layout, comm: Communicator) -> Share | None:
    """None if there is one process, or the source has fewer parts than there are processes. It sends nothing."""
    if comm.size == 1:
        return None
    sizes = {file: file.stat().st_size if file.exists() else 1 for file in files_of(path)}
    files = [file for file, size in sizes.items() if size]
    if len(files) >= comm.size:
        return {file: {} for file in files[_run([sizes[file] for file in files], comm)]}
    if format_of(path, layout.format) != "parquet":
        return None
    groups = [(file, number, rows) for file in files for number, rows in enumerate(row_groups(file))]
    if len(groups) < comm.size:
        return None
    share: Share = {}
    for file, number, _ in groups[_run([rows for *_, rows in groups], comm)]:
        share.setdefault(file, {"groups": []})["groups"].append(number)
    return share


def _run(sizes: Sequence[int], comm: Communicator) -> slice:
    """The parts whose middle lies in this process's equal share of the total size. Every process gets at least one."""
    middles, cuts = np.cumsum(sizes) - np.divide(sizes, 2), [0]
    for rank in range(1, comm.size):
        cut = int(np.searchsorted(middles, sum(sizes) * rank / comm.size))
        cuts.append(min(max(cut, cuts[-1] + 1), len(sizes) - comm.size + rank))
    return slice(*[*cuts, len(sizes)][comm.rank :][:2])


def read_pieces(
    path: Path, layout: Layout, spelling: Spelling, scratch: Scratch | None, share: Share | None, comm: Communicator
) -> PiecedTable:
    """The table whose pieces the processes read from their shares. With a `scratch`, the cells go to disk."""
    own: list[Table] = []

    def read() -> list[Table]:
        chunks = (replace(chunk, spelling=spelling) for chunk in read_share(path, layout, share))
        own.extend(as_pieces(prefetched(chunks), scratch))
        return [_header(piece) for piece in own if len(piece)][:1]

    if not (headers := [header for each in in_all(comm, read) for header in each]):
        raise InputError(f"{path} has no rows.")
    first = headers[0]
    for header in headers:
        conformed(first, header)
    empty = replace(first, name=str(path), scratch=scratch)
    return PiecedTable.of_pieces([conformed(first, piece) for piece in own] or [empty], comm)


def _header(piece: Table) -> Table:
    """Its columns without their cells, under the name of its first file."""
    name = piece.parts[piece.places[0] // PART] if piece.parts else piece.name
    arrays = [pa.nulls(0, array.type) for array in piece.arrays]
    return replace(piece, name=name, arrays=arrays, places=np.arange(0), notices=[], scratch=None)
