"""A folder of files as one table, such as the parts that Spark, Dask or pyarrow write."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from torchlin.data.readers.files import suffix_of
from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.table import PART, Table
from torchlin.errors import InputError
from torchlin.wording import Caution, listing

KINDS = {".csv": "CSV", ".tsv": "CSV", ".parquet": "Parquet", ".pq": "Parquet", ".npy": "NumPy"}
# Each of these formats keeps a log of which Parquet files are current, and leaves replaced and deleted rows on disk.
LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
    "snapshot/LATEST": "Paimon",
}
_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_of(source: Path) -> list[Path]:
    """A file itself, or a folder's data files in the order of their names, where part-2 comes before part-10."""
    if not source.is_dir():
        return [source]
    files = [file for file in _visible(source) if suffix_of(file) in KINDS]
    if len(kinds := {KINDS[suffix_of(file)] for file in files}) != 1:
        held = f"{' and '.join(sorted(kinds))} files, which may repeat each other" if kinds else "no data files"
        raise InputError(f"The folder {source} holds {held}. Give it CSV, Parquet or .npy files alone, or name a file.")
    return files


def _visible(folder: Path) -> list[Path]:
    """Without the likes of _SUCCESS and .part-0.crc."""
    files, root = [], folder.resolve()
    while root != root.parent and (root.name == "data" or "=" in root.name):  # the folder may be a table's partition
        _refuse_logged_table(root := root.parent)
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_refuse):
        _refuse_logged_table(Path(parent))
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        files += [Path(parent, name) for name in names if name[0] not in "._"]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _refuse_logged_table(folder: Path) -> None:
    for log, name in LOGS.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is a table in the {name} format, which is not read: its files also hold rows that were "
                f"replaced or deleted. Load it with a {name} library, and pass the DataFrame or save it as Parquet."
            )


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def read_folder(folder: Path, read: Callable[[Path], Iterable[Table]]) -> Iterator[Table]:
    """The chunks of each file, with their columns in the first file's order. A folder such as year=2024 is a column."""
    files = files_of(folder)
    sizes, parts = [file.stat().st_size if file.exists() else 1 for file in files], list(map(str, files))
    others = [file.name for file in _visible(folder) if suffix_of(file) not in KINDS]
    notices: list[str] = [Caution(f"Ignored {listing(others, 3)} in {folder}.")] * bool(others)
    if empty := [file.name for file, size in zip(files, sizes, strict=True) if not size]:
        notices.append(Caution(f"Found nothing in {listing(empty, 3)} in {folder}. Did an export fail?"))
    first, done, total = None, 0, sum(sizes)
    for number, file in enumerate(files):
        for chunk in read(file) if sizes[number] else ():
            if not len(chunk):
                continue
            chunk = _with_partitions(chunk, file.relative_to(folder).parts[:-1])
            first = first or replace(chunk, arrays=[], places=chunk.places[:1].copy())
            yield replace(
                conformed(first, chunk),
                name=str(folder),
                places=chunk.places + number * PART,
                parts=parts,
                notices=notices + [type(notice)(f"{file}: {notice}") for notice in chunk.notices],
                share_read=(done + chunk.share_read * sizes[number]) / total,
            )
            notices = []
        done += sizes[number]


def _with_partitions(chunk: Table, folders: tuple[str, ...]) -> Table:
    pairs = [map(unquote, name.split("=", 1)) for name in folders if "=" in name]
    values = {name: None if value == _NULL else value for name, value in pairs if name not in chunk.columns}
    arrays = [pa.repeat(pa.scalar(value, TEXT), len(chunk)) for value in values.values()]
    return replace(chunk, columns=[*chunk.columns, *values], arrays=[*chunk.arrays, *arrays])


def conformed(first: Table, chunk: Table) -> Table:
    """A chunk of a later file, with the columns of the `first`."""
    arrays = _in_order_of(first, chunk)
    if chunk.separator != first.separator:  # 4,607 in one would be read as the other's cells suggest
        raise InputError(
            f"{chunk.name} has {chunk.separator!r} between its cells, but {first.name} has {first.separator!r}, so "
            "their numbers and dates may be written differently too. Save all files alike."
        )
    return replace(chunk, columns=first.columns, arrays=arrays)


def _in_order_of(first: Table, chunk: Table) -> list[pa.Array]:
    if chunk.columns == first.columns:
        return chunk.arrays
    found = chunk.find([name for name in first.columns if name], f"{first.name} has")
    if extra := [name for name in chunk.columns if name and name not in found]:
        raise InputError(
            f"{chunk.name} has {listing(extra)}, which {first.name} lacks. Give all files the same columns."
        )
    arrays = map(chunk.array, found)
    return [next(arrays) if name else pa.nulls(len(chunk), TEXT) for name in first.columns]
