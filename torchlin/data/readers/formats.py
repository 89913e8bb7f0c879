"""Which reader a file gets."""

import codecs
import contextlib
from collections.abc import Generator
from functools import partial
from pathlib import Path

from torchlin.data.readers.delimited import read_delimited
from torchlin.data.readers.files import suffix_of
from torchlin.data.readers.folder import files_of, read_folder
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.typed import read_numpy, read_parquet
from torchlin.data.readers.workbook import read_workbook
from torchlin.data.tables.table import Table
from torchlin.errors import InputError
from torchlin.rows.disk import Scratch

READERS = {"csv": read_delimited, "xlsx": read_workbook, "parquet": read_parquet, "numpy": read_numpy}
SUFFIXES = {".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet", ".pq": "parquet", ".npy": "numpy", ".npz": "numpy"}
SUFFIXES |= dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".json", ".jsonl", ".feather", ".pkl")
# The most that a file may grow in memory, compressed and plain. A file that fits even so is not read twice to see.
PACKED_GROWTH, PLAIN_GROWTH = 200, 16


def format_of(path: Path, given: str | None) -> str:
    if given not in (None, *READERS, "svmlight"):
        raise InputError(f"data.format must be one of {', '.join(READERS)} and svmlight, not {given!r}.")
    path = files_of(path)[0]
    if given is None and suffix_of(path) in UNREAD:
        raise InputError(f"{path}: {suffix_of(path)} files are not read. Save the table as CSV, xlsx or Parquet.")
    return given or SUFFIXES.get(suffix_of(path), "csv")


def read_chunks(path: Path, layout: Layout) -> Generator[Table, None, None]:
    """The rows of a file or a folder, in order. There is at least one."""
    try:
        codecs.lookup(layout.encoding)
    except LookupError as error:
        raise InputError(f'"{layout.encoding}" is not an encoding. Usual ones are utf-8, cp1252 and utf-16.') from error
    if (kind := format_of(path, layout.format)) not in READERS:
        raise InputError(f"{path} is an svmlight file, but the model was trained on named columns. Give it a table.")
    rows, read = 0, partial(READERS[kind], layout=layout)
    for chunk in read_folder(path, read) if path.is_dir() else read(path):
        rows += len(chunk)
        yield chunk
    if not rows:
        raise InputError(f"{path} has column names but no rows.")


def read_table(path: Path, layout: Layout, scratch: Scratch | None = None) -> Table:
    return Table.joined(read_chunks(path, layout), scratch)


def outgrows(path: Path, layout: Layout, budget: int) -> bool:
    """Whether the table would take more bytes than this in memory, to judge by its first chunk."""
    files, kind = files_of(path), format_of(path, layout.format)
    is_plain = kind == "csv" and not path.is_dir() and path.suffix.lower() != ".gz"
    size = sum(file.stat().st_size for file in files if file.is_file())
    if size * (PLAIN_GROWTH if is_plain else PACKED_GROWTH) <= budget or kind not in ("csv", "parquet", "numpy"):
        return False
    with contextlib.closing(read_chunks(path, layout)) as chunks:
        first = next(chunks)
    return sum(max(array.nbytes, 8 * len(array)) for array in first.arrays) > budget * first.share_read
