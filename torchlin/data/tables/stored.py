"""A table whose cells lie on disk. One column at a time comes into memory, and is read by the code that reads any."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from torchlin.data.tables.table import StoredColumn, Table
from torchlin.rows.disk import Scratch


def stored_table(chunks: Iterable[Table], scratch: Scratch) -> Table:
    kept = [
        replace(chunk, arrays=_mapped(chunk.arrays, scratch), places=scratch.keep(chunk.places)) for chunk in chunks
    ]
    table = Table.joined(kept, StoredColumn)
    return replace(table, places=scratch.keep(table.places), scratch=scratch)


def _mapped(arrays: list[pa.Array], scratch: Scratch) -> list[pa.Array]:
    batch, stream = pa.record_batch(arrays, names=[""] * len(arrays)), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    stored = scratch.keep(np.frombuffer(stream.getvalue(), np.uint8))
    return pa.ipc.open_stream(pa.py_buffer(stored)).read_next_batch().columns
