"""Reads a CSV file as text cells.

The `csv` module splits the lines, because `pandas.read_csv` pads short rows silently, shifts every column after a long
first row, and cannot say on which line a row stood.
"""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchlin.data.files import opened
from torchlin.data.table import Table, counted
from torchlin.errors import InputError

SEPARATORS = (",", ";", "\t")


def read_csv(path: Path, expected: Sequence[str], encoding: str) -> Table:
    """The file's cells, indexed by line number. The separator is the one that isolates the `expected` column names.

    If one of those is absent, only the header is returned: the caller then names the missing column, which helps more
    than a complaint about rows that were split by a guess.
    """
    import pandas as pd

    lines = _read_lines(path, encoding)
    start = next((number for number, line in enumerate(lines) if line.strip(",; \t\n")), None)
    if start is None:
        raise InputError(f"{path} is empty. It needs a line of column names, and then the rows.")
    separator = max(SEPARATORS, key=lambda candidate: _header_score(lines[start:][:10], candidate, expected))
    records = _records(path, lines, start, separator)
    header = [name.strip() for name in next(records)[1]]
    rows: dict[int, list[str]] = {}
    if set(expected) <= set(header):
        _check_names(header, f"{path}, line {start + 1}")
        rows = dict(_full_rows(path, records, header))
        if not rows:
            raise InputError(f"{path} has column names but no rows.")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype="string[pyarrow]")
    return Table(frame, str(path), "line")


def _read_lines(path: Path, encoding: str) -> list[str]:
    try:
        with opened(path, "r", encoding=encoding) as file:
            lines = file.readlines()
    except LookupError as error:
        raise InputError(f'"{encoding}" is not an encoding. Usual ones are utf-8, cp1252 and utf-16.') from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or set data.encoding, such as cp1252 or utf-16."
        ) from error
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    while lines and not lines[-1].strip(" \n"):
        lines.pop()
    return lines


def _header_score(lines: list[str], separator: str, expected: Sequence[str]) -> tuple[int, int]:
    try:
        names = [name.strip() for name in next(csv.reader(lines, delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return 0, 0
    return len(set(names) & set(expected)), len(names)


def _records(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it begins; a quoted cell may span several."""
    # Without `strict`, a quote that is never closed swallows the rest of the file.
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: the row cannot be split into cells ({error}). "
            'Close each quote at the end of its cell, and write a quote inside a cell as "".'
        ) from error


def _check_names(header: list[str], place: str) -> None:
    positions: dict[str, int] = {}
    for position, name in enumerate(header, start=1):
        if name and positions.setdefault(name, position) != position:
            raise InputError(f'{place}: columns {positions[name]} and {position} are both named "{name}". Rename one.')


def _full_rows(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    width = len(header)
    for line, cells in records:
        if len(cells) == width:
            yield line, cells
        elif "".join(cells).strip():
            advice = (
                f'It ends before column "{header[len(cells)]}": add the missing cells, even if they are empty.'
                if len(cells) < width
                else f'It goes on after column "{header[-1]}": put quotes around cells that contain the separator.'
            )
            raise InputError(
                f"{path}, line {line}: the row has {counted(len(cells), 'cell')}, but the header has {width}. {advice}"
            )
        elif width == 1:  # with a single column, a blank line is an empty cell
            yield line, [""]
