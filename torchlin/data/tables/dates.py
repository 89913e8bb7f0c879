"""Dates and times of day, as seconds since 1970 in UTC. A time without a date falls on the first of those days."""

import datetime
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.tables.ambiguity import Readings, Survey, conventions, read_under, settled
from torchlin.data.tables.arrow import TEXT
from torchlin.data.tables.cells import distinct_cells, floats, mask, mostly, sample, spread, valued_text
from torchlin.data.tables.table import HEAD_CELLS, Table, once_per_column, once_per_piece
from torchlin.wording import Caution

DAY = 86_400
# A column holds times such as 20140624T093000 if this share of its cells do. With fewer, they are codes of that shape.
COMPACT_SHARE = 0.95
# Not the `calendar` module's names, which follow the locale and would rename a stored model's features.
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_NAME = "(?:" + "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTHS) + r"|Sept)\.?"
_NTH, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d)"
_DATE = "|".join(
    [
        r"[12]\d{3}[-/.] ?\d\d?[-/.] ?\d\d?",
        rf"\d\d?/\d\d?/{_YEAR}|\d\d?-\d\d?-{_YEAR}",
        r"\d\d?\. ?\d\d?\. ?\d{4}|[0-3]\d\.[01]\d\.\d\d",  # 1.2.10 is a version
        rf"{_NTH}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}|{_NAME}[-/ ]{_NTH},?[-/ ]{_YEAR}|\d{{4}}[-/ ]{_NAME}[-/ ]\d\d?",
        rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|\d\d?/(?:19|20)\d\d|{_NAME}[-/ ]\d{{4}}",  # a month
        rf"(?:19|20)\d\d[-/ ]{_NAME}",
    ]
)
_CLOCK = r"(?:[01]?\d|2[0-4])(?::[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?|\.[0-5]\d\.[0-5]\d)(?: ?[ap]\.?m\.?)?"
_ZONE = r"(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))"
_TIME = f"{_CLOCK}{_ZONE}?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*\.?,? )?"
_TIMESTAMP = rf"^{_WEEKDAY}(?:{_DATE})(?:(?:T|,? +| at ){_TIME})?$|^{_TIME}$"
# ISO 8601's basic format. Each part must be in its range, since a batch or an order may have a code of this shape.
_COMPACT = (
    r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))T([01]\d|2[0-3])([0-5]\d)"
    rf"(?:([0-5]\d(?:[.,]\d+)?))?({_ZONE}?)$"
)
# 20240304 is a date only in a column that is known to hold dates.
_PARTS = rf"(?i)^{_WEEKDAY}(?P<date>{_DATE}|[12]\d{{7}})?(?:(?:^|T|,? +| at )(?P<time>{_TIME}))?$"


def holds_dates(table: Table, column: str) -> bool:
    if not table.is_text(column):
        kind = table.type_of(column)
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)
    cells = sample(table, column)
    if _are_seasons(cells):
        return False
    if not mostly(cells, _TIMESTAMP):
        is_declared = pa.types.is_dictionary(table.type_of(column))
        return not is_declared and bool(
            mask(pc.match_substring_regex(cells, _COMPACT)).sum() > COMPACT_SHARE * len(cells)
        )
    # Codes such as 12-34-56 have the shape of a date, but few of them are one.
    readings = _parse(cells, times_only=mostly(cells, f"^{_TIME}$"))
    return bool(np.isfinite(np.fmax(*readings.values.values())).mean() > 0.5) or not mostly(cells, r"^[-\d]{5,8}$")


def _are_seasons(cells: pa.Array) -> bool:
    """2010-11 and 2011-12 are spans of two years, and not two months that happen to follow their years."""
    if not pc.all(pc.match_substring_regex(cells, r"^\d{4}[-/]\d\d$")).as_py():
        return False
    spans = cells.unique().to_pylist()
    return len(spans) > 1 and all((int(span[:4]) + 1) % 100 == int(span[5:]) for span in spans)


def read_dates(table: Table, column: str) -> np.ndarray:
    """Seconds, with NaN for missing cells. Anything else that is not a date raises."""
    return table.per_row(date_reader(table, column))


@once_per_column
def date_reader(table: Table, column: str) -> Callable[[Table], np.ndarray]:
    """Checks all cells, notes their style, and gives the function that reads a piece."""
    survey, spelling = survey_dates(table, column), table.spelling
    trained, scan = spelling.trained.get(column, {}).get("day_first"), survey.scan
    orders = conventions(table, column, survey_dates, spelling.day_first, trained)
    if len(orders) != 1 and survey.doubtful:
        advice = f"Set {spelling.option('day_first')} to true or false, or write the dates as 2024-03-04."
        complaint = f"and nothing shows whether the day or the month comes first. {advice}"
        table.check(column, lambda piece: scan(piece).doubtful(), complaint)
    day_first = next(iter(orders), None)
    if len(survey.conventions) > 1:
        like = "" if day_first is None else f" with the {'day' if day_first else 'month'} first, like the others"
        complaint = f"which is not a date{like}. {table.way_out(column, 'dates')}"
        table.check(column, lambda piece: scan(piece).present & np.isnan(scan(piece).under(day_first)), complaint)
    if survey.doubtful and not survey.evidence and spelling.day_first is None:
        source = "as other columns have it" if trained is None else "as in training"
        table.notices.append(f'Read "{column}" with the {"day" if day_first else "month"} first, {source}.')
    zoned = _has_zone(table, column)
    table.styles[column] = ({} if day_first is None else {"day_first": day_first}) | ({"zoned": True} if zoned else {})
    table.styles[column] |= settled(table, column, survey_dates, spelling.day_first)
    has_changed = column in spelling.trained and zoned != ("zoned" in spelling.trained[column])
    if has_changed and any(table.each(lambda piece: scan(piece).present.any())):
        now = "has a time zone, which it lacked" if zoned else "lacks the time zone that it had"
        table.notices.append(Caution(f'"{column}" {now} in training. Times without one are taken to be in UTC.'))
    return partial(read_under, scan, day_first, missing_dates(spelling.na_values))


def missing_dates(na_values: Sequence[str]) -> list[float]:
    """Those that are dates, in seconds, since typed dates have no spelling to compare."""
    if not na_values:
        return []
    codes = _parse(pa.array(na_values, TEXT), times_only=False)
    seconds = np.fmax(*codes.values.values())
    return seconds[~(codes.doubtful() | np.isnan(seconds))].tolist()


def _has_zone(table: Table, column: str) -> bool:
    if not table.is_text(column):
        return getattr(table.type_of(column), "tz", None) is not None
    return mostly(_with_colons(sample(table, column)), f"{_CLOCK}{_ZONE}$")


@once_per_column
def survey_dates(table: Table, column: str) -> Survey:
    kind = table.type_of(column)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Survey(lambda piece: _typed(piece.array(column)))
    if all(table.each(lambda piece: _cast(piece, column) is not None)):
        return Survey(lambda piece: _cast(piece, column))
    cells = sample(table, column)
    times_only = mostly(cells, f"^{_TIME}$") and not _all_dates(cells)
    return Survey.of(table, column, lambda piece: _parsed(piece, column, times_only))


@once_per_piece
def _cast(table: Table, column: str) -> Any:
    """The `Readings` of text in ISO 8601, or None if some cell is written otherwise."""
    cells = valued_text(table, column)
    try:
        cells[:HEAD_CELLS].cast(pa.timestamp("us"))  # Arrow is slow to fail, so the first cells go first
        return _typed(cells.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        return None


@once_per_piece
def _parsed(table: Table, column: str, times_only: bool) -> Readings:
    return _parse(valued_text(table, column), times_only)


def _typed(array: pa.Array) -> Readings:
    microseconds = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())
    return Readings({None: floats(microseconds) / 1e6}, mask(array.is_valid()))


def _all_dates(cells: pa.Array) -> bool:
    """10.03.04 is a date or a time. The column holds dates if its cells mostly have a day and a month."""
    return mostly(cells, r"^(?:0[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.\d\d$")


def _parse(cells: pa.Array, times_only: bool) -> Readings:
    """A million timestamps have a few thousand distinct dates and times, and only those are read in Python."""
    codes, distinct = distinct_cells(cells)
    distinct = pc.replace_substring_regex(distinct, "[\u00a0\u202f]", " ")
    distinct = _with_colons(distinct)
    dates, times = pc.extract_regex(distinct, f"(?i)^(?P<date>)(?P<time>{_TIME})$" if times_only else _PARTS).flatten()
    (date_codes, dates), (time_codes, times) = distinct_cells(dates), distinct_cells(times)
    seconds = spread(np.array([_seconds(time) for time in times.to_pylist()]), time_codes)
    values = {}
    for day_first in (True, False):
        days = np.array([0.0 if times_only else _days(date, day_first) for date in dates.to_pylist()])
        values[day_first] = spread(DAY * spread(days, date_codes) + seconds, codes)
    return Readings(values, codes >= 0)


def _with_colons(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring_regex(cells, _COMPACT, r"\1T\2:\3:\4\5")
    return pc.replace_substring_regex(cells, r"^(\d{8}T\d\d:\d\d):(\D|$)", r"\1\2")  # it had no seconds


def _days(date: str, day_first: bool) -> float:
    parts = re.findall(r"\d+", date)
    if name := re.search("|".join(month[:3] for month in MONTHS), date, re.IGNORECASE):
        month = str(1 + [month[:3] for month in MONTHS].index(name[0].title()))
        year, day = (parts[0], parts[-1] if parts[1:] else "1") if len(parts[0]) == 4 else parts[::-1]
    elif len(parts) < 2:
        year, month, day = date[:4], date[4:6], date[6:]
    elif len(parts) == 2:
        (month, year), day = sorted(parts, key=len), "1"
    elif len(parts[0]) == 4:
        year, month, day = parts
    elif day_first:
        day, month, year = parts
    elif "." in date and int(parts[1]) <= 12:  # no country writes the month first with points
        return np.nan
    else:
        month, day, year = parts
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
        return (datetime.date(century + int(year), int(month), int(day)) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return np.nan


def _seconds(time: str) -> float:
    match = re.match(r"(\d+)[:.](\d+)(?:[:.]([\d.,]+))? ?([ap])?[^-+]*(?:([-+])(\d\d):?(\d*))?", time.lower())
    if match is None:
        return 0.0
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups()
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    zone = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 0
    return 3600 * hours + 60 * (int(minute) - zone) + float((second or "0").replace(",", "."))
