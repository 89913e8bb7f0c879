"""Numbers as people write them: 1.5, "1,5", "1 200", "$1,234.50", "12 %", "(30)"."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.ambiguity import Readings, conventions, settled
from torchlin.data.tables.cells import MISSING, distinct_cells, floats, mask, mostly, sample, spread, valued_text
from torchlin.data.tables.table import HEAD_CELLS, TEXT, Table, once_per_column
from torchlin.wording import Caution

# Cells such as "12 kg" with more distinct values than this are measurements to report. With fewer they are categories.
MAX_MEASURED_LEVELS = 20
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


def stray_words(table: Table, column: str) -> pa.Array:
    """The cells that are neither numbers nor missing."""
    readings = scan_numbers(table, column)
    is_stray = readings.present & np.logical_and.reduce([np.isnan(values) for values in readings.values.values()])
    return table.text(column).filter(is_stray) if is_stray.any() else pa.array([], TEXT)


def _is_typed_number(table: Table, column: str) -> bool:
    kind = table.value_type(column)
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(check(kind) for check in checks) or pa.types.is_duration(kind)


@once_per_column
def read_numbers(table: Table, column: str) -> np.ndarray:
    """The column in float64, with NaN for missing cells. Anything else that is not a finite number raises."""
    readings, mark = scan_numbers(table, column), _decimal_mark(table, column)
    values = readings.under(mark)
    if (is_bad := readings.present & ~np.isfinite(values)).any():
        row = int(np.argmax(is_bad))
        if any(np.isinf(each[row]) for each in readings.values.values()):
            table.refuse(column, is_bad, f"which is not a finite number. {table.way_out(column, 'quantity')}")
        if any(np.isfinite(each[row]) for each in readings.values.values()):
            table.refuse(column, is_bad, f'but its other cells have the decimal mark "{mark}". Write them all alike.')
        table.refuse(column, is_bad, f"which is not a number. {table.way_out(column, 'quantity')}")
    is_grouped = len(readings.values) > 1 and mark is not None and _contains(table.text(column), _OTHER[mark])
    unit = _unit(table, column, values)
    style = {"decimal": mark, "grouped": is_grouped, "unit": unit, "separator": mark and table.separator}
    table.styles[column] = {key: value for key, value in style.items() if value}
    table.styles[column] |= settled(table, column, scan_numbers, table.spelling.decimal)
    codes = missing_numbers(table.spelling.na_values)
    if table.array(column).type == pa.float32():
        codes = np.array(codes, dtype=np.float32).tolist()
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def missing_numbers(na_values: Sequence[str]) -> list[float]:
    """A code such as -200 also matches "-200,0"."""
    return [float(code.replace(",", ".")) for code in na_values if re.fullmatch(_CODE, code)]


def _decimal_mark(table: Table, column: str) -> str | None:
    doubtful = scan_numbers(table, column).doubtful()
    cell = table.written(column)[int(np.argmax(doubtful))].as_py() if doubtful.any() else ""
    trained = table.spelling.trained.get(column, {})
    # The training rows decide a doubtful cell only if they used that mark, and had the same separator and unit.
    seen = trained.get("decimal") if trained.get("grouped") or trained.get("decimal", "?") in cell else None
    has_unit = bool(re.search(r"[^-+\d.,\s]", cell))
    is_alike = table.separator in (None, trained.get("separator")) and has_unit == ("unit" in trained)
    marks = conventions(table, column, scan_numbers, table.spelling.decimal, seen if is_alike else None)
    if len(marks) == 1 or not cell:
        return next(iter(marks), None)
    if marks or seen == "," or not _is_usual_point(table, column, cell):
        option = table.spelling.option("decimal")
        point, comma = (f"{scan_numbers(table, column).under(mark)[np.argmax(doubtful)]:g}" for mark in ".,")
        advice = "Set it, or convert the column to numbers."
        table.refuse(column, doubtful, f'which is {point} if {option} is "." and {comma} if it is ",". {advice}')
    return "."


def _is_usual_point(table: Table, column: str, cell: str) -> bool:
    """A bare 1.234 is what every program writes. It is in doubt only in the layouts of decimal-comma countries."""
    if not re.fullmatch(r"\s*[-+]?\d+\.\d+\s*", cell) or table.separator == ";":
        return False
    return table.separator != "\t" or pc.all(pc.match_substring(valued_text(table, column), ".")).as_py()


def _contains(cells: pa.Array, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, mark)).as_py())


@once_per_column
def scan_numbers(table: Table, column: str) -> Readings:
    if _is_typed_number(table, column):
        array = table.array(column)
        is_duration = pa.types.is_duration(array.type)
        values = array.to_pandas().dt.total_seconds().to_numpy() if is_duration else floats(array)
        return Readings({None: values}, ~np.isnan(values))
    cells = valued_text(table, column)
    present = mask(cells.is_valid()).copy()
    if (plain := _plain(cells)) is not None:
        return Readings(plain, present)
    codes, parts = _parts(table, column)
    signs = pc.binary_join_element_wise(*(parts[name] for name in ("lead", "sign", "close", "trail")), _NO_SEPARATOR)
    sign = np.select([_is_in(signs, "", "+"), _is_in(signs, "-", "()")], [1.0, -1.0], np.nan)
    present &= ~spread(_is_in(pc.utf8_lower(parts["cell"]), *MISSING), codes, False)
    return Readings({mark: spread(sign * _magnitudes(parts["digits"], mark), codes) for mark in ".,"}, present)


def _plain(cells: pa.Array) -> dict[str | None, np.ndarray] | None:
    """The usual column, of bare numbers whose first cells show the mark, is cast in one call: 30 times as fast."""
    first = cells.slice(0, HEAD_CELLS).drop_null()
    certain = first.filter(pc.invert(pc.match_substring_regex(first, _DOUBTFUL)))
    mark = next((mark for mark in ".," if _contains(certain, mark)), None)
    if mark != "." and _contains(cells, "."):
        return None
    try:
        for part in (first, cells):  # Arrow is slow to fail, so the first cells go first
            values = floats(pc.replace_substring(part, ",", ".") if mark == "," else part)
    except pa.ArrowInvalid:
        return None
    return {mark: values}


@once_per_column
def _parts(table: Table, column: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Each row's distinct cell, and the signs, units and digits of those cells."""
    codes, cells = distinct_cells(valued_text(table, column))
    # The accounting format of spreadsheets shows zero as a dash beside the currency sign.
    written = pc.replace_substring_regex(_plain_typography(cells), rf"^({_SYMBOL}) *-$|^- *({_SYMBOL})$", r"0 \1\2")
    parts = pc.extract_regex(written, _PARTS)
    return codes, dict(zip(parts.type.names, parts.flatten(), strict=True)) | {"cell": cells}


def _magnitudes(digits: pa.Array, mark: str) -> np.ndarray:
    fits = pc.match_substring_regex(digits, f"^{_WRITTEN[mark]}$")
    bare = pc.replace_substring_regex(pc.if_else(fits, digits, None), _GROUP[mark], "")
    return floats(pc.replace_substring(bare, ",", "."))


def _unit(table: Table, column: str, values: np.ndarray) -> str:
    """The unit symbol of the column's cells. It is dropped, so 12% is 12, and it must be the same throughout."""
    unit = _common_unit(table, column, values) if len(scan_numbers(table, column).values) > 1 else ""
    if column in table.spelling.trained and unit != (trained := table.spelling.trained[column].get("unit", "")):
        if unit and trained:
            table.refuse(column, ~np.isnan(values), f'but the model was trained on "{trained}". Convert the column.')
        if "%" in (unit, trained) and not np.isnan(values).all():
            now = "has percent signs, unlike" if unit else "lacks the percent signs that it had"
            table.notices.append(Caution(f'"{column}" {now} in training. 12% and 12 are read alike, and 0.12 is not.'))
    return unit


def _common_unit(table: Table, column: str, values: np.ndarray) -> str:
    codes, parts = _parts(table, column)
    kinds, distinct = distinct_cells(pc.binary_join_element_wise(parts["before"], parts["after"], _NO_SEPARATOR))
    kinds, units = np.where(np.nan_to_num(values) != 0, spread(kinds, codes, -1), -1), distinct.to_pylist()
    if "" in units and not any(re.fullmatch(r"[%‰]|[^\W\d]+\.?", unit) for unit in units):
        kinds[kinds == units.index("")] = -1  # a price may go without its currency symbol, but 0.5 may be 50%
    if not (kinds >= 0).any():
        return ""
    usual = int(np.bincount(kinds[kinds >= 0]).argmax())
    if (is_other := (kinds >= 0) & (kinds != usual)).any():
        others = f'are in "{units[usual]}"' if units[usual] else "are bare numbers"
        table.refuse(column, is_other, f"but its other cells {others}. Write them all in one unit.")
    return units[usual]


def _plain_typography(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        for pattern, plain in _TYPOGRAPHY.items():
            cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells


def _is_in(cells: pa.Array, *words: str) -> np.ndarray:
    return mask(pc.is_in(cells, pa.array(words, cells.type)))
