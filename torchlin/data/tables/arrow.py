"""Arrow arrays, as which a table holds its cells: their types, and how they are made, joined and stored."""

import contextlib
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.rows.disk import Scratch

TEXT = pa.large_string()
# Text with few distinct cells may be stored as its file had it. A table gives it out as TEXT, and never as a category.
PACKED = pa.dictionary(pa.int32(), TEXT)


def common_type(types: Sequence[pa.DataType]) -> pa.DataType:
    """Files of one folder may differ in a column's type, as when one has whole numbers alone, or nothing."""
    if len(set(types)) == 1:
        return types[0]
    types = [TEXT if kind == PACKED else kind for kind in types]
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in types], promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT


def concatenated(chunks: Sequence[pa.Array]) -> pa.Array:
    if len(chunks) == 1:
        return chunks[0]
    kind = common_type([chunk.type for chunk in chunks])
    return pa.concat_arrays([chunk if chunk.type == kind else chunk.cast(kind, safe=False) for chunk in chunks])


def stored_arrays(arrays: list[pa.Array], scratch: Scratch) -> list[pa.Array]:
    """Arrays of one length, on disk."""
    batch = pa.record_batch(arrays, names=[""] * len(arrays))

    def write(sink: IO[bytes]) -> None:
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)

    write(counter := pa.MockOutputStream())
    return pa.ipc.open_stream(pa.py_buffer(scratch.written(counter.size(), write))).read_next_batch().columns


def taken(cells: pa.Array, rows: np.ndarray | slice) -> pa.Array:
    return cells[rows] if isinstance(rows, slice) else cells.take(rows)


def as_array(values: Any) -> pa.Array:
    """A typed array where all cells have one type, and otherwise text."""
    kind = getattr(values, "dtype", None)
    if isinstance(getattr(getattr(kind, "categories", None), "dtype", kind), pd.IntervalDtype | pd.PeriodDtype):
        values = values.astype("string")
    # Left to itself, Arrow would read a number among dates as a date, and cut the time off a timestamp among dates.
    is_objects = getattr(values, "dtype", object) == object  # noqa: E721
    if not is_objects or pd.api.types.infer_dtype(values) not in ("mixed", "mixed-integer", "date"):
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            array = pa.array(values, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return pa.array([None if pd.isna(cell) is True else _as_text(cell) for cell in values], TEXT)


def _as_text(cell: Any) -> str:
    is_doubtful = isinstance(cell, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(cell))
    return f"{cell}0" if is_doubtful else str(cell)  # 1.2340 cannot be taken for a thousand


def without(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    is_word = pc.is_in(cells, pa.array(words, TEXT))
    return pc.if_else(is_word, None, cells) if is_word.true_count else cells
