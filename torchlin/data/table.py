"""A table whose cells can be read as text or as numbers, and traced back to their place in a file."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from torchlin.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Stricter than `float`, which also takes "1_000", "nan" and "infinity".
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# What programs write for a missing number. Among text they are labels: "NA" may be North America.
MISSING_NUMBER = ("na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Table:
    """A DataFrame, of text cells or typed, with the name of its source and the cells that mean "missing"."""

    frame: pd.DataFrame
    name: str = "The table"
    index_unit: str = "row"  # "line" when the frame's index holds line numbers
    na_values: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def take(self, rows: np.ndarray) -> Table:
        return replace(self, frame=self.frame.iloc[rows])

    def require(self, columns: Iterable[str], purpose: str) -> None:
        """Raises unless each of `columns` is present exactly once."""
        wanted = list(columns)
        present = set(self.columns)
        repeated = set(self.frame.columns[self.frame.columns.duplicated()])
        for column in wanted:
            if column in repeated:
                raise InputError(f'{self.name} has more than one column named "{column}". Rename or remove one.')
            if column not in present:
                hint = suggest(column, [name for name in self.columns if name not in wanted])
                header = "Its first line, which must name the columns, has" if self.index_unit == "line" else "It has"
                raise InputError(
                    f'{self.name} has no column "{column}", which {purpose}. '
                    + (hint or f"{header} {listing(self.columns)}.")
                )

    def text(self, column: str) -> pd.Series:
        """The cells without surrounding spaces. A missing one is ""."""
        cells = self.frame[column].astype("string[pyarrow]").fillna("").str.strip()
        return cells.mask(cells.isin(self.na_values), "") if self.na_values else cells

    def parse(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The column in float64, with NaN where it holds no number, and a mask of the cells that hold other text."""
        if self.frame[column].dtype.kind in "biuf":
            values = self.frame[column].to_numpy(dtype=np.float64, na_value=np.nan)
            is_word = np.zeros(len(values), dtype=bool)
        else:
            cells = self.text(column)
            is_number = cells.str.fullmatch(NUMBER).to_numpy(dtype=bool)
            # Arrow rounds correctly; `pandas.to_numeric` can be wrong in the last digits.
            values = cells.where(is_number).astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)
            is_word = ~is_number
            is_word[is_word] = ~cells[is_word].str.lower().isin(["", *MISSING_NUMBER]).to_numpy(dtype=bool)
        # A code such as -200 also matches "-200.0".
        codes = [float(value) for value in self.na_values if re.fullmatch(NUMBER, value)]
        return np.where(np.isin(values, codes), np.nan, values), is_word

    def numbers(self, column: str, way_out: str = "Fix the cell, or leave it empty.") -> np.ndarray:
        """The column in float64, with NaN for missing cells. Anything else that is not a finite number raises."""
        values, is_word = self.parse(column)
        is_bad = is_word | np.isinf(values)
        if is_bad.any():
            row = int(np.argmax(is_bad))
            cell = self.text(column).iloc[row]
            kind = "a finite number" if np.isinf(values[row]) or "inf" in cell.lower() else "a number"
            raise InputError(
                f'{self.name}, {self.index_unit} {self.frame.index[row]}: column "{column}" holds '
                f"{listing([cell])}, which is not {kind}. {way_out}"
            )
        return values


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A question that offers the candidates closest to `name`, or "" if none is close."""
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=3)
    return "Did you mean " + " or ".join(f'"{by_lower[match]}"' for match in matches) + "?" if matches else ""


def listing(names: Sequence[str], limit: int = 12) -> str:
    """Quoted names for a message, cut short in number and in length."""
    shown = ", ".join(f'"{name}"' if len(name) <= 60 else f'"{name[:57]}..."' for name in names[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
