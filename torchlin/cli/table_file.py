"""Writes a table, a chunk at a time and atomically. Text that a spreadsheet would run stays text."""

import contextlib
import csv
import datetime
import gzip
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from torchlin.atomic import replacing
from torchlin.data.readers.files import suffix_of
from torchlin.data.readers.formats import SUFFIXES, UNREAD
from torchlin.errors import InputError

Write = Callable[[dict[str, Any]], None]
_FORMULA, _SIGNED_NUMBER = re.compile(r"\s*[-=+@]|[\t\r]"), re.compile(r"\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")


def refuse_to_replace(output: str, inputs: Iterable[Any]) -> None:
    if os.path.exists(output) and any(os.path.samefile(output, os.path.expanduser(given)) for given in inputs):
        raise InputError(f"Writing to {output} would destroy an input. Give --output another name.")


@contextlib.contextmanager
def table_writer(path: str) -> Iterator[Write]:
    """Gives a function that appends rows, which come as arrays by the name of their column."""
    suffix = suffix_of(Path(path))
    if suffix in (*UNREAD, ".ckpt") or SUFFIXES.get(suffix, "parquet") != "parquet":
        raise InputError(f"{path}: {suffix} files are not written. End --output in .csv, .tsv or .parquet.")
    with replacing(path) as file, contextlib.ExitStack() as stack:
        stream = stack.enter_context(gzip.open(file, "wb", 3)) if path.lower().endswith(".gz") else file
        yield _parquet(stream, stack) if suffix in SUFFIXES else _delimited(stream, "\t" if suffix == ".tsv" else ",")


def _delimited(file: Any, separator: str) -> Write:
    has_header = False

    def write(columns: dict[str, Any]) -> None:
        nonlocal has_header
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if not has_header:
            writer.writerow(map(_inert, columns))
        writer.writerows(zip(*(map(_inert, values.tolist()) for values in columns.values()), strict=True))
        file.write(text.getvalue().encode())
        has_header = True

    return write


def _parquet(file: Any, stack: contextlib.ExitStack) -> Write:
    writers: list[Any] = []

    def write(columns: dict[str, Any]) -> None:
        table = pa.table(columns)
        if not writers:
            writers.append(stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema)))
        writers[0].write_table(table)

    return write


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text such as =A1 instead of running it."""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # the writer would not quote a bare carriage return
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
