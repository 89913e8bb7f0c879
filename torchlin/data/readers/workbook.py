"""Reads a sheet of an xlsx or xls workbook. A formula gives the value that the spreadsheet last computed."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.readers.delimited import skipped_notices, without_empty_rows
from torchlin.data.readers.files import opened
from torchlin.data.readers.layout import TITLE_ROWS, Header, Layout, find_header, header_names
from torchlin.data.tables.arrow import as_array
from torchlin.data.tables.table import Table, fold
from torchlin.errors import InputError
from torchlin.wording import listing


def read_workbook(path: Path, layout: Layout, engine: str = "openpyxl") -> Iterator[Table]:
    with opened(path, "rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        try:
            with pd.ExcelFile(file, engine=engine) as book:
                sheet, header, notices = _choose_sheet(path, book, layout)
                cells = _cells(book, sheet)
        except InputError:
            raise
        except Exception as error:  # on a damaged file, the two libraries raise a dozen kinds
            raise InputError(
                f"{path} is not a workbook of the kind that its name says, or is damaged or has a password ({error}). "
                "Open it in a spreadsheet program, and save it as xlsx or CSV."
            ) from error
    source, has_header = f'{path}, sheet "{sheet}"', layout.has_header(header)
    if not cells.size:
        raise InputError(f"{source} is empty. Name another in data.sheet.")
    if has_header:
        names = header_names(list(map(str, cells[header.row])), layout.expected, source, f"row {header.row + 1}")
    else:
        names = layout.names_for(source, cells.shape[1])
    start = header.row + 1 if has_header else 0
    arrays = [as_array([None if cell == "" else cell for cell in column]) for column in cells[start:].T]
    skipped: list[int] = []
    table = Table(source, names, arrays, np.arange(start, len(cells)) + 1, by_position=not has_header)
    table.header_place = f", row {header.row + 1}"
    table = without_empty_rows(table, skipped)
    table.notices += notices + skipped_notices(skipped, "row")
    yield table


def _choose_sheet(path: Path, book: pd.ExcelFile, layout: Layout) -> tuple[str, Header, list[str]]:
    """The sheet that was named, or else the first with the expected columns."""
    sheets = [str(name) for name in book.sheet_names if layout.sheet is None or fold(name) == fold(layout.sheet)]
    if not sheets:
        raise InputError(f'{path} has no sheet "{layout.sheet}". It has {listing(book.sheet_names)}.')
    headers = {
        name: find_header(_cells(book, name, TITLE_ROWS).astype(str).tolist(), layout.expected) for name in sheets
    }
    best = max(sheets, key=lambda name: (headers[name].matches, fold(name) == fold(layout.as_trained("sheet") or "")))
    others = [name for name in sheets if name != best and headers[name].matches == headers[best].matches]
    option = "data.sheet" if layout.trained is None else "--sheet"
    notices = [f'Read the sheet "{best}", and not {listing(others)}. {option} chooses.'] if others else []
    return best, headers[best], notices


def _cells(book: pd.ExcelFile, sheet: str, rows: int | None = None) -> Any:
    return pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=rows).to_numpy()
