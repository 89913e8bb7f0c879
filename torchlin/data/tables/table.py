"""A table whose cells can be traced back to their place in a file."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.arrow import PACKED, TEXT, as_array, concatenated, stored_arrays, taken, without
from torchlin.errors import InputError
from torchlin.rows import LOCAL
from torchlin.rows.disk import Scratch
from torchlin.rows.spill import SpillBuffer
from torchlin.wording import listing, printable, suggest

# Above a table of every human gene. Each column costs a millisecond or two, however few its rows.
MAX_COLUMNS = 100_000
# A quick test looks at this many first cells of a column: more see more of it, and cost more in every column.
HEAD_CELLS = 1000
# In a table of several files, a row's place is its line plus this much for each file before its own.
PART = 2**40
FEATURE = "is a feature"
Result = TypeVar("Result")


@dataclass(frozen=True)
class Spelling:
    """How cells are written, according to the user's options and to the training rows."""

    na_values: tuple[str, ...] = ()
    match_case: bool = False
    decimal: str | None = None
    day_first: bool | None = None
    trained: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `styles` of the table that a model was trained on."""
    prefix: str = "data."
    """What stands before an option's name where the user would set it. With nothing, it is a keyword in Python."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'{self.option("decimal")} must be "." or ",", not {self.decimal!r}.')

    @property
    def missing_cells(self) -> list[str]:
        cases = (str,) if self.match_case else (str, str.lower, str.upper, str.title, str.capitalize)
        return sorted({"", *(case(word) for word in self.na_values for case in cases)})

    def option(self, name: str) -> str:
        """An option as the user would write it."""
        return self.prefix + name if self.prefix else "y" if name == "target" else f"{name}="


@dataclass
class Table:
    """Named columns: Arrow arrays of text or typed values, or pandas Series, which are converted when used.

    Whatever depends on all rows is asked of a table's pieces, through `fold`, so that it also serves a `PiecedTable`.
    Any other table is its own only piece.
    """

    name: str
    columns: list[str]
    arrays: list[Any]
    places: np.ndarray
    """Each row's line number, or its label in a DataFrame."""
    unit: str = "row"
    separator: str | None = None
    by_position: bool = False
    """Whether the source has no names of its own, so that the order of its columns matters."""
    spelling: Spelling = field(default_factory=Spelling)
    notices: list[str] = field(default_factory=list)
    styles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """How the numbers or dates of each column that has been read were written."""
    share_read: float = 1.0
    """For a chunk, how much of its file has been read."""
    parts: Sequence[str] = ()
    """The files of a folder."""
    scratch: Scratch | None = None
    """Where a table that is too large for memory keeps what is read from its columns."""
    header_place: str = ""
    """What a message adds to the table's name to point at its header."""
    is_file: bool = True
    start: int = 0
    """The position of the first row among those of the whole table."""
    decided: dict[tuple[Any, ...], Any] | None = None
    """For a piece of a larger table, the `results` of that table."""
    comm = LOCAL

    def __post_init__(self) -> None:
        check_width(self.name, self.columns)
        self.positions = {name: position for position, name in enumerate(self.columns)}
        self.results: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self.places)

    @property
    def all_rows(self) -> int:
        """The number of rows in all processes."""
        return len(self)

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str = "The DataFrame") -> "Table":
        columns = [tidy(label) for label in frame.columns]
        return cls(name, columns, [series for _, series in frame.items()], frame.index.to_numpy(), is_file=False)

    @classmethod
    def joined(cls, chunks: Iterable["Table"]) -> "Table":
        kept = list(chunks)
        arrays = [concatenated(parts) for parts in zip(*(chunk.arrays for chunk in kept), strict=True)]
        places = np.concatenate([chunk.places for chunk in kept])
        return replace(kept[0], arrays=arrays, places=places, notices=[n for chunk in kept for n in chunk.notices])

    def fold(self, function: Callable[["Table"], Result], combine: Callable[[list[Result]], Result]) -> Result:
        """Combines the results of all pieces of all processes, in order. `function` must not fold in its turn."""
        return function(self)

    def each(self, function: Callable[["Table"], Result]) -> list[Result]:
        return self.fold(lambda piece: [function(piece)], lambda parts: list(itertools.chain(*parts)))

    def per_row(self, function: Callable[["Table"], np.ndarray]) -> np.ndarray:
        """The values that `function` gives for the rows of each piece of this process."""
        return function(self)

    def part(self, values: np.ndarray, piece: "Table") -> np.ndarray:
        """The way back from `per_row`."""
        return values[piece.start - self.start :][: len(piece)]

    def own(self, rows: np.ndarray | slice) -> np.ndarray | slice:
        """The positions in this piece of some sorted rows of the whole table."""
        if self.decided is None or isinstance(rows, slice):
            return rows
        return slice(None) if len(held := self.held(rows)) == len(self) else held - self.start

    def held(self, rows: np.ndarray) -> np.ndarray:
        """Those of some sorted rows of the whole table that are in this piece, still by their positions among all."""
        return rows[rows.searchsorted(self.start) : rows.searchsorted(self.start + len(self))]

    def release(self) -> None:
        """Frees the cells of a piece that will not be read again. Its length stays."""
        self.arrays, self.places, self.results = [], np.broadcast_to(0, len(self)), {}

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, arrays=[array.take(rows) for array in self.arrays], places=self.places[rows])

    def filter(self, is_kept: np.ndarray) -> "Table":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def keep(self, values: Any) -> Any:
        """An array, or a tuple or dict of arrays, moved to disk if that is where the table is."""
        if self.scratch is None or values is None:
            return values
        if isinstance(values, tuple):
            return getattr(values, "_make", tuple)(map(self.keep, values))
        if isinstance(values, dict):
            return {key: self.keep(value) for key, value in values.items()}
        return stored_arrays([values], self.scratch)[0] if isinstance(values, pa.Array) else self.scratch.keep(values)

    def new_buffer(self) -> SpillBuffer:
        return SpillBuffer(folder=self.scratch.folder if self.scratch else None)

    def place(self, row: int) -> str:
        if not self.parts:
            return f"{self.name}, {self.unit} {self.places[row]}"
        return f"{self.parts[self.places[row] // PART]}, {self.unit} {self.places[row] % PART}"

    def find(self, names: Iterable[str], purpose: str, may_repeat: bool = False) -> list[str]:
        """The table's own spelling of each name. An exact match goes first, so "T" and "t" can be two columns."""
        wanted = [tidy(name) for name in names]
        others: dict[str, list[str]] = {}
        for column in self.columns:
            others.setdefault(fold(column), []).append(column)
        exact, found = set(wanted), []
        for name in wanted:
            if self.by_position and re.fullmatch("-?[1-9][0-9]*", name) and abs(int(name)) <= len(self.columns):
                name = self.columns[int(name) - (int(name) > 0)]
            alike = others.get(fold(name), [])
            matches = [column for column in alike if column == name] or [c for c in alike if c not in exact]
            if len(matches) > 1 and not may_repeat:
                first, second, *_ = (k + 1 for k, column in enumerate(self.columns) if column in matches)
                drop = f", or leave both out with {self.spelling.option('drop')}" * (purpose == FEATURE)
                raise InputError(
                    f'{self.name}{self.header_place}: columns {first} and {second} are both named "{name}". '
                    f"Rename one{drop}."
                )
            if not matches:
                hint = suggest(name, [column for column in self.columns if column not in exact])
                present = f"It has {listing([column for column in self.columns if column])}."
                if self.separator and not self.by_position:
                    present += " If its first line is a row and not a header, it needs data.header: false."
                raise InputError(f'{self.name} has no column "{name}", which {purpose}. {hint or present}')
            found += matches
        return found

    def renamed(self, names: Sequence[str], purpose: str) -> "Table":
        """The table with these columns in it, spelt as given."""
        new = dict(zip(self.find(names, purpose), names, strict=True))
        return replace(self, columns=[new.get(column, column) for column in self.columns], styles=dict(self.styles))

    def array(self, column: str) -> pa.Array:
        values = self.packed(column)
        return values if values.type == self.type_of(column) else _unpacked(self, column)

    def packed(self, column: str) -> pa.Array:
        """`array`, but text may be `PACKED`."""
        values = self.arrays[self.positions[column]]
        return values if isinstance(values, pa.Array) else _converted(self, column)

    def cells(self, column: str, rows: np.ndarray | slice) -> pa.Array:
        """Some of `array`, without unpacking the others."""
        values = taken(self.packed(column), rows)
        return values if values.type == self.type_of(column) else values.cast(TEXT)

    def type_of(self, column: str) -> pa.DataType:
        kind = self.packed(column).type
        return TEXT if kind == PACKED and isinstance(self.arrays[self.positions[column]], pa.Array) else kind

    def value_type(self, column: str) -> pa.DataType:
        """The type of the cells, whether or not they are dictionary-encoded."""
        kind = self.type_of(column)
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def is_text(self, column: str) -> bool:
        return self.value_type(column) in (pa.string(), pa.large_string(), pa.string_view())

    def text(self, column: str) -> pa.Array:
        """The cells without surrounding spaces. Those that are empty or listed in `na_values` are null."""
        cells = pc.utf8_trim_whitespace(self.written(column))
        notes = self.spelling.trained.get(column, {}).get("notes", ())
        return without(cells, [*self.spelling.missing_cells, *notes])

    def written(self, column: str) -> pa.Array:
        array = self.array(column)
        if pa.types.is_boolean(array.type):
            array = pc.if_else(array, "True", "False")
        try:
            return array.cast(TEXT)
        except pa.ArrowException as error:
            raise InputError(
                f'{self.name}: column "{column}" holds {array.type}, which is not numbers, dates or text. '
                f"Spread it over columns of its own, or list it under {self.spelling.option('drop')}."
            ) from error

    def refuse(self, column: str, is_bad: np.ndarray, complaint: str) -> NoReturn:
        """Raises an error about the first cell in the mask `is_bad`."""
        row = int(np.argmax(is_bad))
        cell = (self.written(column)[row].as_py() or "").strip()
        holds = f"holds {printable(listing([cell]))}" if cell else "is empty"
        raise InputError(f'{self.place(row)}: column "{column}" {holds}, {complaint}')

    def check(self, column: str, find: Callable[["Table"], np.ndarray], complaint: str) -> None:
        """Refuses the first cell, if any, that `find` marks in a piece."""
        self.each(lambda piece: piece.refuse(column, is_bad, complaint) if (is_bad := find(piece)).any() else None)

    def with_cells(self, column: str, cells: pa.Array) -> "Table":
        """A table of some of a column's cells, to read them as this one would. It does not know their places."""
        return Table(self.name, [column], [cells], np.arange(len(cells)), spelling=self.spelling)

    def way_out(self, column: str, holds: str) -> str:
        """What to do about a cell that is no number or no date. No option changes how a trained model reads."""
        if column in self.spelling.trained:
            return 'Fix the cell, or empty it if it means "missing".'
        na_values, categorical, drop = map(self.spelling.option, ("na_values", "categorical", "drop"))
        return (
            f'Fix the cell, or list it under {na_values} if it means "missing". '
            f"If the column holds no {holds}, list it under {categorical} or {drop}."
        )


def once_per_piece(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches the arrays that are parsed from a column, so that no later step or fold parses its cells again."""

    @functools.wraps(function)
    def cached(table: Table, *arguments: Any) -> Result:
        if (key := (function, *arguments)) not in table.results:
            table.results[key] = table.keep(function(table, *arguments))
        return table.results[key]

    return cached


def once_per_column(function: Callable[[Table, str], Result]) -> Callable[[Table, str], Result]:
    """Caches what is decided on all rows. A piece gets the answer of its table, which must have been asked before."""

    @functools.wraps(function)
    def cached(table: Table, column: str) -> Result:
        key = function, column
        if table.decided is not None:
            return table.decided[key]
        if key not in table.results:
            table.results[key] = function(table, column)
        return table.results[key]

    return cached


@once_per_piece
def _converted(table: Table, column: str) -> pa.Array:
    return as_array(table.arrays[table.positions[column]])


@once_per_piece
def _unpacked(table: Table, column: str) -> pa.Array:
    return table.packed(column).cast(TEXT)


def check_width(source: str, columns: Sequence[str]) -> None:
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"{source} has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}: the first past it is "
            f"{listing([columns[MAX_COLUMNS]])}. Pass wider data as a matrix, or in an svmlight file."
        )


def tidy(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def fold(text: str) -> str:
    """What two spellings of one name or label have in common."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()
