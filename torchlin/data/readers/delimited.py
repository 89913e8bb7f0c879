"""Reads CSV and its relatives as text cells.

Arrow splits the lines, a block at a time. It cannot say on which line a row stood, and knows neither aligned columns
nor spaces around quotes, so a block with any of these, or with a fault, is split by the `csv` module, ten times more
slowly. `pandas.read_csv` would pad short rows silently, and shift every column after a long first row.
"""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchlin.data.readers.files import opened
from torchlin.data.readers.layout import TITLE_ROWS, Layout, find_header, has_row_names, header_names, is_numbering
from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.cells import mask
from torchlin.data.tables.table import Table
from torchlin.errors import InputError
from torchlin.wording import counted

# On a tie the earlier wins: in 1,5;2,5 the commas are decimal. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",", " ")
# Characters per chunk: enough for Arrow to use every core, and little beside the memory of any machine.
BLOCK = 2**24
# The dialect is found from the title rows and this many more, within this many characters: more are surer and slower.
HEAD_ROWS, HEAD_CHARACTERS = 20, 2**20
# The share of the first rows that a separator must give one length. The rest may be faulty, and are reported later.
EVEN_SHARE = 0.75
_FILE_END = " \n\x1a"  # DOS programs end a file with Ctrl-Z
Record = tuple[int, list[str]]


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    first_line: int
    """The line on which the rows begin."""
    by_position: bool
    notices: tuple[str, ...] = ()


def read_delimited(path: Path, layout: Layout) -> Iterator[Table]:
    try:
        with opened(path, "rt", encoding=layout.encoding) as file:
            yield from _chunks(path, file, layout)
    except UnicodeError as error:
        option = "data.encoding" if layout.trained is None else "--encoding"
        raise InputError(
            f"{path} is not {layout.encoding} text. Save it as CSV in UTF-8, or set {option}, such as cp1252 or utf-16."
        ) from error


def _chunks(path: Path, file: IO[str], layout: Layout) -> Iterator[Table]:
    text = _next_block(file).removeprefix("\ufeff")
    head = list(
        itertools.islice(io.StringIO(text[: max(HEAD_CHARACTERS, 5 * text.find("\n"))]), TITLE_ROWS + HEAD_ROWS)
    )
    if not text.strip(",; \t\n"):
        raise InputError(f"{path} is empty. It needs a line of column names, and then the rows.")
    dialect = _find_dialect(path, head, layout)
    names, line, size = dialect.names, dialect.first_line, max(1, os.path.getsize(path))
    empty = Table(str(path), names, [], np.arange(0), "line", dialect.separator, dialect.by_position)
    empty.header_place = "" if dialect.by_position else f", line {line - 1}"
    empty.find(layout.expected, "data.target names" if layout.trained is None else "the model was trained on")
    text = text[sum(map(len, head[: line - 1])) :] or _next_block(file)
    skipped: list[int] = []
    while text:
        following = _next_block(file)
        text = text if following else text.rstrip(_FILE_END) + "\n" * bool(text.strip(_FILE_END))
        while (split := _split(path, text, line, dialect, is_last=not following)) is None:
            text, following = text + following, _next_block(file)  # a quoted cell goes on in the next block
        arrays, lines = split
        table = without_empty_rows(replace(empty, arrays=arrays, places=lines, notices=[]), skipped)
        table.share_read = os.lseek(file.fileno(), 0, os.SEEK_CUR) / size if path.is_file() else 0.0
        if not following:
            table.notices += [*dialect.notices, *skipped_notices(skipped, "line")]
        yield table
        text, line = following, line + text.count("\n")


def _next_block(file: IO[str]) -> str:
    return file.read(BLOCK) + file.readline()


def _find_dialect(path: Path, head: list[str], layout: Layout) -> Dialect:
    candidates = [layout.separator] if layout.separator is not None else [layout.as_trained("separator"), *SEPARATORS]
    separators = [_checked(separator) for separator in candidates if separator is not None]
    _, separator, records, row, has_header = max((_attempt(head, s, layout) for s in separators), key=lambda a: a.score)
    line, cells = records[row]
    if not has_header:
        line += is_numbering([cells for _, cells in records])
        return Dialect(separator, layout.names_for(str(path), len(cells)), line, True)
    names = header_names(cells, layout.expected, str(path), f"line {line}")
    # Some programs end every row with a separator, but not the header; or the reverse.
    rows = [cells for _, cells in records[row + 1 :]]
    if len(rows) > 1 and len({len(cells) for cells in rows}) == 1:
        width = len(rows[0])
        if not any(names[width:]) and not any("".join(cells[len(names) :]).strip() for cells in rows):
            names = (names + [""] * width)[:width]
    start = line + 1 + "".join(cells).count("\n")
    if len(names) == len(cells) and _has_row_names(head, records[row:], separator):
        notice = f"The header on line {line} is one cell short, so the first cell of each row is read as its name."
        return Dialect(separator, ["", *names], start, False, (notice,))
    return Dialect(separator, names, start, False)


def _has_row_names(head: list[str], records: list[Record], separator: str) -> bool:
    is_quoted = all(head[line - 1].startswith('"') for line, _ in records)
    return has_row_names([cells for _, cells in records], separator, is_quoted)


class _Attempt(NamedTuple):
    score: tuple[float, ...]
    separator: str
    records: list[Record]
    header_row: int
    has_header: bool


def _attempt(head: list[str], separator: str, layout: Layout) -> _Attempt:
    """The right separator isolates the expected names, gives rows of one length and, with no header, frees numbers."""
    every = list(_loose_records(head, separator))
    records = [record for record in every if "".join(record[1]).strip()]
    if not records:
        return _Attempt((-1,), separator, [(1, [""])], 0, False)
    found = find_header([cells for _, cells in every[:TITLE_ROWS]], layout.expected)
    has_header = layout.has_header(found)
    row = min(sum(line < every[found.row][0] for line, _ in records), len(records) - 1) if has_header else 0
    widths = np.array([len(cells) for _, cells in records[row:]])
    is_even = bool((widths == widths[0]).mean() > EVEN_SHARE) or (
        has_header and _has_row_names(head, records[row:], separator)
    )
    is_credible = is_even or separator != " "  # a title is words and spaces too
    numbers = 0.0 if has_header else np.mean([bool(re.fullmatch(r"[-+\d.,eE]+ *", c)) for c in records[0][1]])
    score = found.matches * (has_header and is_credible), widths[0] > 1 and is_credible, is_even, float(numbers)
    return _Attempt(score, separator, records, row, has_header)


def _checked(separator: str) -> str:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
        raise InputError(f'The separator must be one character, such as ";", or "tab", not {separator!r}.')
    return separator


def _split(path: Path, text: str, line: int, dialect: Dialect, is_last: bool) -> tuple[list, np.ndarray] | None:
    """The columns of a block and the line of each row, or None if the block ends inside a quoted cell."""
    if (arrays := _split_regular(text, dialect)) is not None:
        return arrays, np.arange(line, line + len(arrays[0]))
    rows: dict[int, list[str]] = {}
    reader, start = _reader(io.StringIO(text), dialect.separator, strict=True), line
    try:
        for cells in reader:
            rows[start] = _full_row(f"{path}, line {start}", cells, dialect)
            start = line + reader.line_num
    except csv.Error as error:
        if not is_last and "end of data" in str(error):
            return None
        raise InputError(
            f"{path}, line {start}: the row cannot be split into cells ({error}). "
            'Close each quote at the end of its cell, and write a quote inside a cell as "".'
        ) from error
    columns = zip(*rows.values(), strict=True) if rows else [[]] * len(dialect.names)
    return [pa.array(cells, TEXT) for cells in columns], np.array(list(rows), dtype=np.int64)


def _split_regular(text: str, dialect: Dialect) -> list[pa.Array] | None:
    """The columns, if each line is one row of the right length."""
    separator, keys = dialect.separator, [str(position) for position in range(len(dialect.names))]
    edge = f"[\n{re.escape(separator)}]"
    is_padded = '"' in text and (f"{separator} " in text or "\n " in text or '" ' in text or text[0] == " ")
    if separator == " " or (is_padded and re.search(f'(?:^|{edge}) +"|" +{edge}', text)):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(f"{text}\n".encode()),  # a quote left open swallows the extra line, and the count is off
            pyarrow.csv.ReadOptions(column_names=keys, block_size=BLOCK // 4),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    lines = text.count("\n")
    return [column.combine_chunks()[:lines] for column in table.columns] if len(table) == lines + 1 else None


def _reader(lines: Iterable[str], separator: str, strict: bool) -> "csv.Reader":  # type: ignore[name-defined]
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    else:
        padding = re.compile(f'" +(?=[\n{re.escape(separator)}])')
        lines = (padding.sub('"', line) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _loose_records(lines: list[str], separator: str) -> Iterator[Record]:
    """The first records and their lines. A fault among them is reported when the rows are read."""
    reader, line = _reader(lines, separator, strict=False), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        return


def _full_row(place: str, cells: list[str], dialect: Dialect) -> list[str]:
    names = dialect.names
    if len(cells) == len(names):
        return cells
    if not "".join(cells).strip():
        return [""] * len(names)
    advice = (
        f'It ends before column "{names[len(cells)]}": add the missing cells, even if they are empty.'
        if len(cells) < len(names)
        else f'It goes on after column "{names[-1]}": put quotes around cells that contain the separator, or add '
        "the name that is missing."
    )
    model = "the first row" if dialect.by_position else "the header"
    raise InputError(f"{place}: the row has {counted(len(cells), 'cell')}, but {model} has {len(names)}. {advice}")


def without_empty_rows(table: Table, skipped: list[int]) -> Table:
    """Adds the places of empty rows to `skipped`. With a single column, an empty row is a missing cell, and stays."""
    rows = np.arange(len(table) if len(table.columns) > 1 else 0)
    for array in table.arrays:
        cells = array if len(rows) == len(table) else array.take(rows)
        rows = rows[mask(pc.equal(pc.utf8_trim_whitespace(cells.cast(TEXT).fill_null("")), ""))[: len(rows)]]
        if not len(rows):
            return table
    skipped += table.places[rows].tolist()
    return table.take(np.delete(np.arange(len(table)), rows))


def skipped_notices(skipped: list[int], unit: str) -> list[str]:
    return [f"Skipped {counted(len(skipped), 'empty row')}, from {unit} {skipped[0]:,}."] if skipped else []
