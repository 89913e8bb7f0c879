"""Numbers as people write them: 1.5, "1,5", "1 200", "$1,234.50", "12 %", "(30)"."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.ambiguity import Readings, Survey, conventions, read_under, settled
from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.cells import MISSING, distinct_cells, floats, head, mask, mostly, sample, spread, valued_text
from torchlin.data.tables.statistics import Tally
from torchlin.data.tables.table import HEAD_CELLS, Table, once_per_column, once_per_piece
from torchlin.wording import Caution

# Cells such as "12 kg" with more distinct values than this are measurements to report. With fewer they are categories.
MAX_MEASURED_LEVELS = 20
# Whether a column of numbers and words holds codes is judged on this many of its distinct cells.
JUDGED_CELLS = 2**18
_SYMBOL = r"[A-Z]{0,3}\p{Sc}"
_UNIT = rf"%|‰|°[CF]?|{_SYMBOL}|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč"
_OTHER = {".": ",", ",": "."}
_GROUP = {mark: f"[{other}' ]" for mark, other in _OTHER.items()}
# The pattern of the digits for each decimal mark. In India every group but the last has two digits.
_WRITTEN = {
    mark: rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, group in _GROUP.items()
}
_DIGITS = f"(?:{'|'.join(_WRITTEN.values())})"
_PARTS = (
    rf"^(?P<lead>[-+(]?) ?(?P<before>{_UNIT})? ?(?P<sign>[-+(]?)(?P<digits>{_DIGITS}) ?"
    rf"(?P<close>\)?) ?(?P<after>{_UNIT})?(?P<trail>[-)]?)$"
)
_TYPOGRAPHY = {"[\u00a0\u202f\u2009]": " ", "[−–]": "-", "’": "'"}
_CODE = r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?"
_NO_SEPARATOR = pa.scalar("", TEXT)
_DOUBTFUL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def holds_numbers(table: Table, column: str) -> bool:
    """Whether the column is meant as numbers, even if some of its cells cannot be read."""
    if not table.is_text(column):
        return _is_typed_number(table, column)
    cells = _plain_typography(sample(table, column))
    if not len(cells) or mostly(cells, _PARTS):
        return True
    return len(cells.unique()) > MAX_MEASURED_LEVELS and mostly(cells, rf"^[-+<>]?{_DIGITS} [a-z]{{1,3}}$")


@once_per_column
def stray_words(table: Table, column: str) -> Tally:
    """The cells that are neither numbers nor missing."""
    survey, none = survey_numbers(table, column), pa.array([], TEXT)

    def of_piece(piece: Table) -> Tally:
        readings = survey.scan(piece)
        is_stray = readings.present & np.logical_and.reduce([np.isnan(values) for values in readings.values.values()])
        return Tally.of(piece.text(column).filter(is_stray) if is_stray.any() else none)

    if survey.is_readable:
        return Tally(none, np.arange(0))
    return table.fold(of_piece, partial(Tally.joined, most=JUDGED_CELLS))


def _is_typed_number(table: Table, column: str) -> bool:
    kind = table.value_type(column)
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(check(kind) for check in checks) or pa.types.is_duration(kind)


def read_numbers(table: Table, column: str) -> np.ndarray:
    """The column in float64, with NaN for missing cells. Anything else that is not a finite number raises."""
    return table.per_row(number_reader(table, column))


@once_per_column
def number_reader(table: Table, column: str) -> Callable[[Table], np.ndarray]:
    """Checks all cells, notes their style, and gives the function that reads a piece."""
    survey, mark = survey_numbers(table, column), _decimal_mark(table, column)
    is_typed = _is_typed_number(table, column)

    def check(piece: Table) -> None:
        readings = survey.scan(piece)
        values = readings.under(mark)
        if (is_bad := np.isinf(values) if is_typed else readings.present & ~np.isfinite(values)).any():
            cell = [values[np.argmax(is_bad)] for values in readings.values.values()]
            if np.isinf(cell).any():
                piece.refuse(column, is_bad, f"which is not a finite number. {table.way_out(column, 'quantity')}")
            if np.isfinite(cell).any():
                piece.refuse(
                    column, is_bad, f'but its other cells have the decimal mark "{mark}". Write them all alike.'
                )
            piece.refuse(column, is_bad, f"which is not a number. {table.way_out(column, 'quantity')}")

    if not is_typed or pa.types.is_floating(table.value_type(column)):
        table.each(check)
    is_parsed = len(survey.conventions) > 1
    is_grouped = is_parsed and mark is not None and any(table.each(lambda p: _contains(p.text(column), _OTHER[mark])))
    read = partial(read_under, survey.scan, mark)
    unit = _common_unit(table, column, partial(read, [])) if is_parsed else ""
    _compare_unit(table, column, unit, partial(read, []))
    style = {"decimal": mark, "grouped": is_grouped, "unit": unit, "separator": mark and table.separator}
    table.styles[column] = {key: value for key, value in style.items() if value}
    table.styles[column] |= settled(table, column, survey_numbers, table.spelling.decimal)
    codes = missing_numbers(table.spelling.na_values)
    return partial(read, np.array(codes, np.float32).tolist() if table.type_of(column) == pa.float32() else codes)


def missing_numbers(na_values: Sequence[str]) -> list[float]:
    """A code such as -200 also matches "-200,0"."""
    return [float(code.replace(",", ".")) for code in na_values if re.fullmatch(_CODE, code)]


def _decimal_mark(table: Table, column: str) -> str | None:
    survey = survey_numbers(table, column)
    cell = survey.doubtful
    trained = table.spelling.trained.get(column, {})
    # The training rows decide a doubtful cell only if they used that mark, and had the same separator and unit.
    seen = trained.get("decimal") if trained.get("grouped") or trained.get("decimal", "?") in cell else None
    has_unit = bool(re.search(r"[^-+\d.,\s]", cell))
    is_alike = table.separator in (None, trained.get("separator")) and has_unit == ("unit" in trained)
    marks = conventions(table, column, survey_numbers, table.spelling.decimal, seen if is_alike else None)
    if len(marks) == 1 or not cell:
        return next(iter(marks), None)

    def refuse(piece: Table) -> None:
        readings, option = survey.scan(piece), table.spelling.option("decimal")
        if (doubtful := readings.doubtful()).any():
            point, comma = (f"{readings.under(mark)[np.argmax(doubtful)]:g}" for mark in ".,")
            advice = "Set it, or convert the column to numbers."
            piece.refuse(column, doubtful, f'which is {point} if {option} is "." and {comma} if it is ",". {advice}')

    if marks or seen == "," or not _is_usual_point(table, column, cell):
        table.each(refuse)
    return "."


def _is_usual_point(table: Table, column: str, cell: str) -> bool:
    """A bare 1.234 is what every program writes. It is in doubt only in the layouts of decimal-comma countries."""
    if not re.fullmatch(r"\s*[-+]?\d+\.\d+\s*", cell) or table.separator == ";":
        return False
    return table.separator != "\t" or not any(
        table.each(lambda piece: pc.match_substring(valued_text(piece, column), ".").false_count)
    )


def _contains(cells: pa.Array, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, mark)).as_py())


@once_per_column
def survey_numbers(table: Table, column: str) -> Survey:
    """The usual text column, of bare numbers whose first cells show the mark, is cast in one call: 30 times as fast."""
    if _is_typed_number(table, column):
        return Survey(partial(_typed, column))
    first = head(table, column).drop_null()
    certain = first.filter(pc.invert(pc.match_substring_regex(first, _DOUBTFUL)))
    mark = next((mark for mark in ".," if _contains(certain, mark)), None)
    is_plain = _cast(first, mark) is not None and all(table.each(lambda p: _plain(p, column, mark) is not None))
    return Survey.of(table, column, lambda piece: _plain(piece, column, mark) if is_plain else _parsed(piece, column))


def _typed(column: str, table: Table) -> Readings:
    array = table.array(column)
    values = array.to_pandas().dt.total_seconds().to_numpy() if pa.types.is_duration(array.type) else floats(array)
    return Readings({None: values}, np.broadcast_to(False, len(values)))  # no cell was text


@once_per_piece
def _plain(table: Table, column: str, mark: str | None) -> Any:
    """The `Readings`, or None if some cell is no bare number."""
    values = _cast(cells := valued_text(table, column), mark)
    return None if values is None else Readings({mark: values}, mask(cells.is_valid()))


def _cast(cells: pa.Array, mark: str | None) -> np.ndarray | None:
    if mark != "." and _contains(cells, "."):
        return None
    try:
        for part in (cells[:HEAD_CELLS], cells):  # Arrow is slow to fail, so the first cells go first
            values = floats(pc.replace_substring(part, ",", ".") if mark == "," else part)
    except pa.ArrowInvalid:
        return None
    return values


@once_per_piece
def _parsed(table: Table, column: str) -> Readings:
    codes, parts = _parts(table, column)
    signs = pc.binary_join_element_wise(*(parts[name] for name in ("lead", "sign", "close", "trail")), _NO_SEPARATOR)
    sign = np.select([_is_in(signs, "", "+"), _is_in(signs, "-", "()")], [1.0, -1.0], np.nan)
    present = ~spread(_is_in(pc.utf8_lower(parts["cell"]), *MISSING), codes, True)
    return Readings({mark: spread(sign * _magnitudes(parts["digits"], mark), codes) for mark in ".,"}, present)


@once_per_piece
def _parts(table: Table, column: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Each row's distinct cell, and the signs, units and digits of those cells."""
    codes, cells = distinct_cells(valued_text(table, column))
    # The accounting format of spreadsheets shows zero as a dash beside the currency sign.
    written = pc.replace_substring_regex(_plain_typography(cells), rf"^({_SYMBOL}) *-$|^- *({_SYMBOL})$", r"0 \1\2")
    parts = pc.extract_regex(written, _PARTS)
    return codes, {part.name: array for part, array in zip(parts.type, parts.flatten(), strict=True)} | {"cell": cells}


def _magnitudes(digits: pa.Array, mark: str) -> np.ndarray:
    fits = pc.match_substring_regex(digits, f"^{_WRITTEN[mark]}$")
    bare = pc.replace_substring_regex(pc.if_else(fits, digits, None), _GROUP[mark], "")
    return floats(pc.replace_substring(bare, ",", "."))


def _compare_unit(table: Table, column: str, unit: str, read: Callable[[Table], np.ndarray]) -> None:
    """New rows must be in the unit of training."""
    if column in table.spelling.trained and unit != (trained := table.spelling.trained[column].get("unit", "")):
        if unit and trained:
            complaint = f'but the model was trained on "{trained}". Convert the column.'
            table.check(column, lambda piece: ~np.isnan(read(piece)), complaint)
        if "%" in (unit, trained) and not all(table.each(lambda piece: np.isnan(read(piece)).all())):
            now = "has percent signs, unlike" if unit else "lacks the percent signs that it had"
            table.notices.append(Caution(f'"{column}" {now} in training. 12% and 12 are read alike, and 0.12 is not.'))


def _common_unit(table: Table, column: str, read: Callable[[Table], np.ndarray]) -> str:
    """The unit symbol of the column's cells. It is dropped, so 12% is 12, and it must be the same throughout."""

    def units_of(piece: Table) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the units. A zero needs none, and has −1."""
        codes, parts = _parts(piece, column)
        kinds, units = distinct_cells(pc.binary_join_element_wise(parts["before"], parts["after"], _NO_SEPARATOR))
        return np.where(np.nan_to_num(read(piece)) != 0, spread(kinds, codes, -1), -1), units.to_pylist()

    def count(piece: Table) -> dict[str, int]:
        kinds, units = units_of(piece)
        return dict(zip(units, np.bincount(kinds + 1, minlength=len(units) + 1)[1:].tolist(), strict=True))

    def is_other(piece: Table) -> np.ndarray:
        kinds, units = units_of(piece)
        return spread(np.array([unit != usual and counts[unit] > 0 for unit in units], dtype=bool), kinds, False)

    counts: Counter[str] = Counter()
    for own in table.each(count):
        counts.update(own)
    if not any(re.fullmatch(r"[%‰]|[^\W\d]+\.?", unit) for unit in counts):
        del counts[""]  # a price may go without its currency symbol, but 0.5 may be 50%
    usual = max(+counts, key=counts.__getitem__, default="")
    if len(+counts) > 1:
        others = f'are in "{usual}"' if usual else "are bare numbers"
        table.check(column, is_other, f"but its other cells {others}. Write them all in one unit.")
    return usual


def _plain_typography(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        for pattern, plain in _TYPOGRAPHY.items():
            cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells


def _is_in(cells: pa.Array, *words: str) -> np.ndarray:
    return mask(pc.is_in(cells, pa.array(words, cells.type)))
