"""Which reader a file gets."""

import codecs
import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torchlin.data.readers.delimited import read_delimited
from torchlin.data.readers.files import inner_name, suffix_of
from torchlin.data.readers.folder import files_of, read_folder
from torchlin.data.readers.layout import Layout
from torchlin.data.readers.typed import read_json_lines, read_numpy, read_parquet, read_stata
from torchlin.data.readers.workbook import read_workbook
from torchlin.data.tables.table import Table
from torchlin.errors import InputError

READERS: dict[str, Callable[..., Iterator[Table]]] = {
    "csv": read_delimited,
    "xlsx": read_workbook,
    "xls": partial(read_workbook, engine="calamine"),
    "parquet": read_parquet,
    "jsonl": read_json_lines,
    "stata": read_stata,
    "numpy": read_numpy,
}
SUFFIXES = {".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet", ".pq": "parquet", ".npy": "numpy", ".npz": "numpy"}
SUFFIXES |= dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight")
SUFFIXES |= {".xls": "xls", ".jsonl": "jsonl", ".ndjson": "jsonl", ".dta": "stata"}
_WAYS_OUT = {
    ".xlsb .ods .numbers": "Save the sheet as xlsx or CSV.",
    ".zip .7z .rar .tar .tgz .bz2 .xz .zst .lz4": "Unpack it, and name the table's file.",
    ".json": "If each line is one row, rename it to .jsonl. Otherwise save the table as CSV or Parquet.",
    ".arff": "Load it with scipy.io.arff.loadarff, and save the table as CSV or Parquet.",
    ".rds .rda .rdata": "Load it in R, and save the table with write.csv.",
    ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf .sql": "Export one table of the database as CSV or Parquet.",
    ".sav .zsav .por .sas7bdat .xpt .mat .h5 .hdf5 .nc .feather .arrow .orc .avro .pkl .pickle .joblib .pt .pth "
    ".safetensors .tfrecord .xml .html .htm .geojson .pdf .docx": "Save the table as CSV, xlsx or Parquet.",
}
UNREAD = {suffix: advice for suffixes, advice in _WAYS_OUT.items() for suffix in suffixes.split()}
# The most that a file may grow in memory, compressed and plain. A file that fits even so is not read twice to see.
PACKED_GROWTH, PLAIN_GROWTH = 200, 16
Share = dict[Path, dict[str, Any]]
"""The files that one process reads, each with the options that tell its reader which part."""


def format_of(path: Path, given: str | None) -> str:
    if given not in (None, *READERS, "svmlight"):
        raise InputError(f"data.format must be one of {', '.join(READERS)} and svmlight, not {given!r}.")
    path = files_of(path)[0]
    if given is not None:
        return given
    suffix = suffix_of(name := inner_name(path))
    if suffix in UNREAD:
        raise InputError(f"{name}: {suffix} files are not read. {UNREAD[suffix]}")
    if name != path and (name.suffix.lower() == ".gz" or SUFFIXES.get(suffix) == "numpy"):
        raise InputError(f"{name} is not read inside a zip. {UNREAD['.zip']}")
    return SUFFIXES.get(suffix, "csv")


def read_chunks(path: Path, layout: Layout) -> Generator[Table, None, None]:
    """The rows of a file or a folder, in order. There is at least one."""
    rows = 0
    for chunk in read_share(path, layout, None):
        rows += len(chunk)
        yield chunk
    if not rows:
        raise InputError(f"{path} has no rows.")


def read_share(path: Path, layout: Layout, share: Share | None) -> Iterable[Table]:
    try:
        codecs.lookup(layout.encoding)
    except LookupError as error:
        raise InputError(f'"{layout.encoding}" is not an encoding. Usual ones are utf-8, cp1252 and utf-16.') from error
    is_named_alike = layout.as_trained("suffix") == suffix_of(path)
    if (
        kind := format_of(path, layout.format or (layout.as_trained("format") if is_named_alike else None))
    ) not in READERS:
        raise InputError(f"{path} is an svmlight file, but the model was trained on named columns. Give it a table.")

    def read(file: Path) -> Iterable[Table]:
        options = {} if share is None else share.get(file)
        return () if options is None else READERS[kind](file, layout=layout, **options)

    return read_folder(path, read) if path.is_dir() else read(path)


def read_table(path: Path, layout: Layout) -> Table:
    return Table.joined(read_chunks(path, layout))


def outgrows(path: Path, layout: Layout, budget: int) -> bool:
    """Whether the table would take more bytes than this in memory, to judge by its first chunk."""
    files, kind = files_of(path), format_of(path, layout.format)
    is_plain = kind == "csv" and not path.is_dir() and path.suffix.lower() not in (".gz", ".zip")
    size = sum(file.stat().st_size for file in files if file.is_file())
    if size * (PLAIN_GROWTH if is_plain else PACKED_GROWTH) <= budget or kind not in ("csv", "parquet", "numpy"):
        return False
    with contextlib.closing(read_chunks(path, layout)) as chunks:
        first = next(chunks)
    return sum(max(array.nbytes, 8 * len(array)) for array in first.arrays) > budget * first.share_read
