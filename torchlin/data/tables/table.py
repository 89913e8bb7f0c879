"""A table whose cells can be traced back to their place in a file."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.errors import InputError
from torchlin.rows.disk import Scratch
from torchlin.wording import listing, printable, suggest

# Above a table of every human gene. Each column costs a millisecond or two, however few its rows.
MAX_COLUMNS = 100_000
# A quick test looks at this many first cells of a column: more see more of it, and cost more in every column.
HEAD_CELLS = 1000
TEXT = pa.large_string()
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


@dataclass(frozen=True)
class StoredColumn:
    """Some rows of a column whose chunks lie on disk."""

    chunks: Sequence[pa.Array]
    rows: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "StoredColumn":
        return StoredColumn(self.chunks, rows if self.rows is None else self.rows[rows])

    def load(self) -> pa.Array:
        return concatenated(self.chunks) if self.rows is None else concatenated(self.chunks).take(self.rows)


def concatenated(chunks: Sequence[pa.Array]) -> pa.Array:
    """Files of one folder may differ in a column's type, as when one has whole numbers alone, or nothing."""
    if len({chunk.type for chunk in chunks}) > 1:
        try:
            schemas = [pa.schema({"": chunk.type}) for chunk in chunks]
            kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            kind = TEXT
        chunks = [chunk.cast(kind, safe=False) for chunk in chunks]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


@dataclass
class Table:
    """Named columns: Arrow arrays of text or typed values, or pandas Series or `StoredColumn`s, converted when used."""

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

    def __post_init__(self) -> None:
        check_width(self.name, self.columns)
        self.positions = {name: position for position, name in enumerate(self.columns)}
        self.results: dict[tuple[Any, str], Any] = {}
        self.recent: dict[tuple[Any, str], Any] = {}
        """With a `scratch`, the results that last only until another column is read."""

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str = "The DataFrame") -> "Table":
        columns = [tidy(label) for label in frame.columns]
        return cls(name, columns, [series for _, series in frame.items()], frame.index.to_numpy(), is_file=False)

    @classmethod
    def joined(cls, chunks: Iterable["Table"], scratch: Scratch | None = None) -> "Table":
        """With a `scratch` the cells are kept on disk, and one column at a time comes into memory to be read."""
        kept = [chunk if scratch is None else _on_disk(chunk, scratch) for chunk in chunks]
        join = concatenated if scratch is None else StoredColumn
        arrays = [join(parts) for parts in zip(*(chunk.arrays for chunk in kept), strict=True)]
        places = kept[0].keep(np.concatenate([chunk.places for chunk in kept]))
        notices = [notice for chunk in kept for notice in chunk.notices]
        return replace(kept[0], arrays=arrays, places=places, notices=notices)

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, arrays=[array.take(rows) for array in self.arrays], places=self.places[rows])

    def filter(self, is_kept: np.ndarray) -> "Table":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def keep(self, values: np.ndarray) -> np.ndarray:
        """`values`, moved to disk if that is where the table is."""
        return values if self.scratch is None else self.scratch.keep(values)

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
        values = self.arrays[self.positions[column]]
        return values if isinstance(values, pa.Array) else _converted(self, column)

    def value_type(self, column: str) -> pa.DataType:
        """The type of the cells, whether or not they are dictionary-encoded."""
        kind = self.array(column).type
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

    def way_out(self, column: str, holds: str) -> str:
        """What to do about a cell that is no number or no date. No option changes how a trained model reads."""
        if column in self.spelling.trained:
            return 'Fix the cell, or empty it if it means "missing".'
        na_values, categorical, drop = map(self.spelling.option, ("na_values", "categorical", "drop"))
        return (
            f'Fix the cell, or list it under {na_values} if it means "missing". '
            f"If the column holds no {holds}, list it under {categorical} or {drop}."
        )


def _on_disk(chunk: Table, scratch: Scratch) -> Table:
    batch, stream = pa.record_batch(chunk.arrays, names=[""] * len(chunk.arrays)), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    stored = scratch.keep(np.frombuffer(stream.getvalue(), np.uint8))
    arrays = pa.ipc.open_stream(pa.py_buffer(stored)).read_next_batch().columns
    return replace(chunk, arrays=arrays, places=scratch.keep(chunk.places), scratch=scratch)


def once_per_column(function: Callable[[Table, str], Result]) -> Callable[[Table, str], Result]:
    """Caches the result in the table, so that each fold of a cross-validation does not parse the cells again."""

    @functools.wraps(function)
    def cached(table: Table, column: str) -> Result:
        key = function, column
        for cache in (table.results, table.recent):
            if key in cache:
                return cache[key]
        if any(other != column for _, other in table.recent):
            table.recent.clear()
        result: Any = function(table, column)
        if table.scratch is None or isinstance(result, np.ndarray | str):
            return table.results.setdefault(key, table.keep(result) if isinstance(result, np.ndarray) else result)
        return table.recent.setdefault(key, result)

    return cached


@once_per_column
def _converted(table: Table, column: str) -> pa.Array:
    values = table.arrays[table.positions[column]]
    return values.load() if isinstance(values, StoredColumn) else as_array(values)


def as_array(values: Any) -> pa.Array:
    """A typed array where all cells have one type, and otherwise text."""
    kind = getattr(values, "dtype", None)
    if isinstance(getattr(getattr(kind, "categories", None), "dtype", kind), pd.IntervalDtype | pd.PeriodDtype):
        values = values.astype("string")
    # Left to itself, Arrow would read a number among dates as a date, and cut the time off a timestamp among dates.
    is_objects = getattr(values, "dtype", object) == object  # noqa: E721
    if not is_objects or pd.api.types.infer_dtype(values) not in ("mixed", "mixed-integer", "date"):
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            array = pa.array(values, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return pa.array([None if pd.isna(cell) is True else _as_text(cell) for cell in values], TEXT)


def _as_text(cell: Any) -> str:
    is_doubtful = isinstance(cell, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(cell))
    return f"{cell}0" if is_doubtful else str(cell)  # 1.2340 cannot be taken for a thousand


def without(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    is_word = pc.is_in(cells, pa.array(words, TEXT))
    return pc.if_else(is_word, None, cells) if is_word.true_count else cells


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
