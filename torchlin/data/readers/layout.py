"""Where a file's rows begin, and what its columns are called."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchlin.data.tables.preparation import Preparation, names_by_position
from torchlin.data.tables.table import fold, tidy
from torchlin.errors import InputError
from torchlin.wording import counted, listing

# The header is looked for in this many rows: more allow a longer title, and take longer.
TITLE_ROWS = 100
# A first row of 0, 1, 2 up to this width may be data. A wider one is unlikely to count upwards by chance.
CHANCE_COUNTING = 3
_NUMBER = r"[-+]?[\d.,]+"


@dataclass(frozen=True)
class Layout:
    """What is known of a file before it is opened."""

    expected: Sequence[str] = ()
    """Names that the header holds."""
    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    header: bool = True
    columns: Sequence[str] = ()
    """The names for a file without a header."""
    trained: Preparation | None = None
    """For new rows, which may have a header or not if the training rows had none."""

    def as_trained(self, option: str) -> str | None:
        """For new rows, the value that one of these options was given for the training file."""
        return None if self.trained is None else self.trained.reading.get(option)

    def has_header(self, found: "Header") -> bool:
        if self.trained is not None and self.trained.order:
            return found.matches > 0
        return self.header and not self.columns

    def names_for(self, source: str, width: int) -> list[str]:
        """The names of columns that have none of their own."""
        if self.trained is not None and self.trained.order:
            return names_by_position(source, width, self.trained)
        if self.columns and len(self.columns) != width:
            given = counted(len(self.columns), "name")
            raise InputError(f"data.columns has {given}, but {source} has {counted(width, 'column')}.")
        return list(self.columns) or [f"column{k + 1}" for k in range(width)]


class Header(NamedTuple):
    matches: int
    """How many of the expected names it holds."""
    row: int


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> Header:
    """The row with the most of the `expected` names. A title may hold one too, so the first is not always it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    counts = [count for count in filled if count]
    usual = statistics.median_low(counts[len(counts) // 2 :]) if counts else 0
    wanted, best, score = {fold(name) for name in expected}, Header(-1, 0), (-1, False, False)
    for row, cells in enumerate(rows):
        is_full = 2 * filled[row] > usual
        if not is_full and filled[row] < 2:
            continue
        matches = len(wanted & {fold(cell) for cell in cells})
        is_title = filled[row + 1 : row + 2] == [0] or cells[0].rstrip().endswith(":")
        has_numbers = any(re.fullmatch(_NUMBER, cell.strip()) for cell in cells)
        if matches > best.matches or (not has_numbers and (matches, is_full, not is_title) > score):
            best, score = Header(matches, row), (matches, is_full, not is_title)
        if score == (len(wanted), True, True):
            break
    return best


def is_numbering(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes above a matrix. Among small integers it may be data."""
    is_counting = [cell.strip() for cell in rows[0]] == list(map(str, range(len(rows[0]))))
    is_above_decimals = len(rows) > 1 and all("." in "".join(row) for row in rows[1:])
    return is_counting and (len(rows[0]) > CHANCE_COUNTING or is_above_decimals)


def header_names(cells: Sequence[str], expected: Sequence[str], source: str, place: str) -> list[str]:
    names = [tidy(cell) for cell in cells]
    numbers = [name for name in names if re.fullmatch(_NUMBER, name)]
    # Years and pandas' 0, 1, 2 are names. Other numbers are a row that happens to hold the target's position.
    is_counting = all(map(str.isdigit, numbers)) and sorted(set(numbers), key=int) == numbers
    positions = {name for name in expected if name.lstrip("-").isdigit()}
    if positions & set(numbers) and 2 * len(numbers) > len(names) and not is_counting:
        raise InputError(
            f"{source}, {place}: {listing(names, 4)} look like values and not names. If the file has no header, set "
            "data.header: false."
        )
    return names


def has_row_names(rows: Sequence[Sequence[str]], separator: str, is_quoted: bool) -> bool:
    """Whether each row begins with a name that has no cell in the header, `rows[0]`, as R's write.table writes them.

    An unquoted decimal comma or a lost column name also makes each row too long, so the cells must look like names.
    """
    header, *body = rows
    names = [row[0].strip() for row in body]
    if not body or any(len(row) != len(header) + 1 for row in body) or len(set(names) - {""}) < len(names):
        return False
    if all(name.isdecimal() for name in names):
        return is_quoted or (separator != "," and names == sorted(names, key=int))
    return is_quoted or (separator != "," and not any(re.fullmatch(_NUMBER, name) for name in names))
