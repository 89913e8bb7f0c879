"""Reads the formats whose values have types: Parquet, JSON Lines, Stata, .npy and .npz. Pickles are refused."""

import contextlib
import io
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from torchlin.data.readers.files import opened
from torchlin.data.readers.layout import Layout
from torchlin.data.tables.arrow import PACKED, TEXT, as_array
from torchlin.data.tables.table import Table, check_width, tidy
from torchlin.errors import InputError

# Larger chunks need more memory, and smaller ones more calls for each column.
CHUNK_CELLS, MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 2**23, 1024, 2**17
# Text of more bytes per row is too varied to gain from staying packed, and so is that of a shorter file.
PACKED_BYTES, LEAST_PACKED_ROWS = 4, 100


def read_parquet(path: Path, layout: Layout, groups: list[int] | None = None) -> Iterator[Table]:
    """`groups` are consecutive row groups to read. None reads all."""
    with _parquet_file(path) as file:
        repetitive = _repetitive_text(file)
    with _parquet_file(path, metadata=file.metadata, read_dictionary=repetitive) as file:
        given = file.schema_arrow.names
        kept = [k for k, name in enumerate(given) if not name.startswith("__index_level_")]  # pandas' row labels
        names, rows = [tidy(given[k]) for k in kept], file.metadata.num_rows
        start = sum(file.metadata.row_group(k).num_rows for k in range(groups[0] if groups else 0))
        for batch in file.iter_batches(_chunk_rows(rows, len(names)), groups):
            places, start = np.arange(start, start + len(batch)) + 1, start + len(batch)
            arrays = [batch[k].cast(PACKED) if given[k] in repetitive else _plain(batch[k]) for k in kept]
            yield Table(str(path), names, arrays, places, share_read=start / rows)


def _repetitive_text(file: pyarrow.parquet.ParquetFile) -> list[str]:
    """The text columns that the file holds as a dictionary and positions in it. Unpacked, they are far larger."""
    schema, metadata = file.schema_arrow, file.metadata
    is_text = {field.name: field.type in (pa.string(), TEXT) for field in schema}
    if len(is_text) < len(schema) or metadata.num_rows < LEAST_PACKED_ROWS or not any(is_text.values()):
        return []
    groups, found = [metadata.row_group(k) for k in range(metadata.num_row_groups)], []
    for k in range(metadata.num_columns):
        if is_text.get(name := file.schema.column(k).path):
            parts = [group.column(k) for group in groups]
            size = sum(part.total_uncompressed_size for part in parts)
            # Arrow cannot keep a column packed whose later pages have fallen back on a delta encoding.
            is_packed = all(part.has_dictionary_page and "DELTA" not in "".join(part.encodings) for part in parts)
            if is_packed and size < PACKED_BYTES * metadata.num_rows:
                found.append(name)
    return found


def row_groups(path: Path) -> list[int]:
    """The length of each in a Parquet file."""
    with _parquet_file(path) as file:
        return [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]


@contextlib.contextmanager
def _parquet_file(path: Path, **options: Any) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with opened(path, "rb") as stream:
            # Without these two settings, it would hold whole row groups.
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False, **options)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file, or is damaged: {error}") from error


def _chunk_rows(rows: int, columns: int) -> int:
    """The chunks of a file are about equally long, since a short one would be copied to join the next."""
    most = min(max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, columns)), MAX_CHUNK_ROWS)
    return -(-rows // -(-rows // most)) if rows else most


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType):  # pandas' periods and intervals
        array = as_array(array.to_pandas())
    if pa.types.is_dictionary(array.type) and array.type.value_type == TEXT:  # a category must not pass for PACKED
        return array.cast(pa.dictionary(array.type.index_type, pa.string(), array.type.ordered))
    return array.cast(TEXT) if array.type == pa.string() else array


def read_json_lines(path: Path, layout: Layout) -> Iterator[Table]:
    """pandas is told to convert nothing, so that text such as "00501" is read as it is in any other format."""
    with opened(path, "rt", encoding=layout.encoding) as file:
        try:
            lines = io.StringIO(file.read().removeprefix("\ufeff"))
            plain = {"dtype": False, "convert_axes": False, "convert_dates": False, "precise_float": True}
            frame = pd.read_json(lines, lines=True, **plain)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f'{path} is not JSON Lines ({error}). Each line must be one row, such as {{"area": 50, "price": 2}}.'
            ) from error
    yield _from_frame(path, frame)


def read_stata(path: Path, layout: Layout) -> Iterator[Table]:
    """Values that have labels become those labels."""
    with opened(path, "rb") as file:
        try:
            frame = pd.read_stata(file)
        except (ValueError, KeyError, struct.error) as error:
            raise InputError(
                f"{path} cannot be read as a Stata file ({tidy(error)}). Save it as CSV, with Stata's export delimited."
            ) from error
    yield _from_frame(path, frame)


def _from_frame(path: Path, frame: pd.DataFrame) -> Table:
    arrays = [_plain(as_array(column)) for _, column in frame.items()]
    return Table(str(path), [tidy(name) for name in frame.columns], arrays, np.arange(len(frame)) + 1)


def read_numpy(path: Path, layout: Layout) -> Iterator[Table]:
    """A matrix has numbered columns. In an archive, a vector is a column, and a matrix X gives X1, X2 and so on."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, is not a NumPy file, or holds Python objects, which are not read."
        ) from error
    if len({array.shape[:1] for array in arrays.values()}) != 1 or not all(array.ndim for array in arrays.values()):
        shapes = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
        raise InputError(f"{path} must hold arrays with one row per example, but it has the shapes {shapes or '()'}.")
    names: list[str] = []
    columns: list[np.ndarray] = []
    for key, array in arrays.items():
        if array.dtype.names:
            parts = {tidy(name): array[name] for name in array.dtype.names}
        else:
            matrix = array.reshape(len(array), int(np.prod(array.shape[1:])))
            numbered = [f"{key or 'column'}{k + 1}" for k in range(matrix.shape[1])]
            check_width(str(path), numbered)
            parts = dict(zip(numbered if len(numbered) > 1 or not key else [key], matrix.T, strict=True))
        names, columns = names + list(parts), columns + list(parts.values())
    is_plain = "" in arrays and not arrays[""].dtype.names
    names = layout.names_for(str(path), len(names)) if is_plain else names
    step = _chunk_rows(rows := len(next(iter(arrays.values()))), len(names))
    for start in range(0, rows, step):
        cells = [as_array(column[start : start + step].astype(column.dtype.newbyteorder("="))) for column in columns]
        places = np.arange(start, min(rows, start + step)) + 1
        yield Table(str(path), names, cells, places, by_position=True, share_read=places[-1] / rows)
