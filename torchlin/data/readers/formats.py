"""Which reader a file gets."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from torchlin.data.readers.delimited import read_delimited
from torchlin.data.readers.files import suffix_of
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.typed import read_numpy, read_parquet
from torchlin.data.readers.workbook import read_workbook
from torchlin.data.tables.table import Table
from torchlin.errors import InputError

READERS = {"csv": read_delimited, "xlsx": read_workbook, "parquet": read_parquet, "numpy": read_numpy}
SUFFIXES = {".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet", ".pq": "parquet", ".npy": "numpy", ".npz": "numpy"}
SUFFIXES |= dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".json", ".jsonl", ".feather", ".pkl")


def format_of(path: Path, given: str | None) -> str:
    if given not in (None, *READERS, "svmlight"):
        raise InputError(f"data.format must be one of {', '.join(READERS)} and svmlight, not {given!r}.")
    if given is None and suffix_of(path) in UNREAD:
        raise InputError(f"{path}: {suffix_of(path)} files are not read. Save the table as CSV, xlsx or Parquet.")
    return given or SUFFIXES.get(suffix_of(path), "csv")


def read_chunks(path: Path, layout: Layout) -> Iterator[Table]:
    """The rows of a file, in order. There is at least one."""
    try:
        codecs.lookup(layout.encoding)
    except LookupError as error:
        raise InputError(f'"{layout.encoding}" is not an encoding. Usual ones are utf-8, cp1252 and utf-16.') from error
    if (kind := format_of(path, layout.format)) not in READERS:
        raise InputError(f"{path} is an svmlight file, but the model was trained on named columns. Give it a table.")
    rows = 0
    for chunk in READERS[kind](path, layout):
        rows += len(chunk)
        yield chunk
    if not rows:
        raise InputError(f"{path} has column names but no rows.")


def read_table(path: Path, layout: Layout) -> Table:
    return Table.joined(list(read_chunks(path, layout)))
