"""From an array, a DataFrame or a file to a series with one row for every step in time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchlin.data.arrays import as_features, on_host
from torchlin.data.names import as_frame
from torchlin.data.readers.bundled import BUNDLED, load_bundled
from torchlin.data.readers.files import find_file
from torchlin.data.readers.formats import read_table
from torchlin.data.readers.layout import Layout
from torchlin.data.tables.dates import DAY, holds_dates, read_dates
from torchlin.data.tables.guessing import guess_kind, row_counter
from torchlin.data.tables.numbers import read_numbers
from torchlin.data.tables.outcomes import read_times
from torchlin.data.tables.table import Table
from torchlin.data.time_steps import Step
from torchlin.errors import InputError
from torchlin.wording import Caution, counted, listing

MOST_STEPS_PER_ROW = 10
"""A series whose gaps would make it longer than this has a wrong time somewhere, and could take all memory."""


@dataclass(frozen=True)
class Series:
    values: np.ndarray
    """Of shape (steps, channels), with NaN for what is missing."""
    channels: list[str]
    times: pd.Index
    """Those of the rows that were given. The last is that of the last step."""
    step: Step

    def times_of(self, start: int, stop: int) -> pd.Index:
        """The times of these steps, which may lie past the end."""
        last = len(self.values) - 1
        return self.step.after(self.times, range(start - last, stop - last))


def open_series(source: Any, layout: Layout) -> tuple[Table, pd.Index]:
    """The table, and the times that its rows have if no column gives any: a DataFrame's index, or their numbers."""
    if isinstance(source, str | os.PathLike):
        is_bundled = source in BUNDLED and not os.path.isfile(source)
        table = load_bundled(str(source))[0] if is_bundled else read_table(find_file(source, BUNDLED), layout)
        return table, pd.RangeIndex(1, len(table) + 1, name="step")
    frame = source.to_frame() if isinstance(source, pd.Series) else as_frame(source)
    if not isinstance(frame, pd.DataFrame):
        values = source if isinstance(source, Tensor) else np.asanyarray(source)
        if values.ndim not in (1, 2) or 0 in values.shape:
            raise InputError(f"A series has the shape (time,) or (time, channels), not {tuple(values.shape)}.")
        frame = pd.DataFrame(on_host(as_features(values.reshape(len(values), -1))))
    if frame.empty:
        raise InputError(f"The series is too short: its shape is {frame.shape}.")
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    # Numbers that only rise show where rows were dropped. Any others are labels, as after a sort or a concatenation.
    is_rising = index.dtype.kind in "iuf" and index.is_monotonic_increasing and index.is_unique
    if not (is_rising or isinstance(index, pd.DatetimeIndex)):
        if index.nlevels == 1 and holds_dates(labels := Table.of(index.to_frame(name="index")), "index"):
            index = _column_times(labels, "index").rename(index.name)
        else:
            index = pd.RangeIndex(len(frame))
    return Table.of(frame, "The series"), index


def time_columns(table: Table, drop: Sequence[str] = ()) -> list[str]:
    """The first column of dates, and the first of times of day."""
    found = [name for name in table.columns if name not in drop and holds_dates(table, name)]
    dates = [name for name in found if not _is_clock(table, name)]
    return dates[:1] + [name for name in found if name not in dates][:1]


def number_columns(table: Table, unused: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that can be channels, and a notice of the others."""
    names = table.find(
        [name for name in table.columns if name not in ("", row_counter(table), *unused)], "is a channel"
    )
    channels = [n for n in names if guess_kind(table, n) == "number" and not np.isnan(read_numbers(table, n)).all()]
    if not channels:
        raise InputError(f"{table.name} has no column of numbers to forecast. It has {listing(table.columns)}.")
    others = [name for name in names if name not in channels]
    return channels, [Caution(f"Left out {listing(others)}: a channel must hold numbers.")] * bool(others)


def read_series(
    table: Table,
    index: pd.Index,
    channels: Sequence[str],
    time: Sequence[str],
    fill_gaps: bool,
    step: Step | None = None,
    last: int | None = None,
) -> Series:
    """`step` is that of a trained model. With `last`, only so many of the latest rows need to be free of gaps."""
    times = _times(table, time) if time else index
    if times.hasnans:
        raise InputError(f"{table.name} has a row without a time. Fill it in, or delete the row.")
    order = times.argsort(kind="stable")[-last if last and not fill_gaps else 0 :]
    values, times = np.column_stack([read_numbers(table, name) for name in channels])[order], times[order]
    if not times.is_unique:
        at = int(times.duplicated().argmax())
        raise InputError(
            f"{table.place(order[at])}: the time {times[at]} comes twice. If another column has the hour, name both, "
            "as in data.time: [date, hour]. If the rows hold several series, give each a column of its own."
        )
    step = step or (Step.of(times) if len(times) > 1 else Step(1, "day" * isinstance(times, pd.DatetimeIndex)))
    steps = step.between(times)
    if len(steps) and np.quantile(steps, 0.5, method="lower") != 1:
        raise InputError(f"{table.name} has a step of {Step.of(times)}, but the model's is {step}. Resample it.")
    _check_steps(table, order, times, steps, step, fill_gaps)
    if (is_missing := np.isnan(values)).any() and not fill_gaps:
        at, channel = np.argwhere(is_missing)[0]
        raise InputError(
            f'{table.place(order[at])}: "{channels[channel]}" has no value, and the series lacks {is_missing.sum():,} '
            "in all. Fill them in, or train with data.fill_gaps: true."
        )
    regular = np.full((steps.sum() + 1, len(channels)), np.nan)
    regular[np.append(0, steps.cumsum())] = values
    return Series(regular, list(channels), times, step)


def _check_steps(table: Table, order: np.ndarray, times: pd.Index, steps: np.ndarray, step: Step, fill: bool) -> None:
    def refuse(at: Any, complaint: str) -> None:
        raise InputError(
            f"{table.place(order[at + 1])}: the time goes from {times[at]} to {times[at + 1]}, {complaint}"
        )

    if not steps.all():
        refuse(steps.argmin(), f"which does not fit the step of {step}. Resample the series to equal steps.")
    if steps.sum() > MOST_STEPS_PER_ROW * len(times):
        refuse(steps.argmax(), "a gap that is too long to fill. Correct the time, or keep the rows on one side of it.")
    if (gaps := np.flatnonzero(steps > 1)).size and not fill:
        refuse(
            gaps[0],
            f"but the step is {step}. The series has {counted(len(gaps), 'gap')}, of "
            f"{counted(int(steps.sum()) - len(steps), 'step')} in all, and a window cannot span one. "
            "Add the missing rows, or train with data.fill_gaps: true. To take the rows as consecutive steps, drop "
            "the column or the index that has their times.",
        )


def _times(table: Table, names: Sequence[str]) -> pd.Index:
    """A second column holds the time of day, as a clock shows it or in hours."""
    times = _column_times(table, names[0])
    if len(names) == 1:
        return times
    is_clock = holds_dates(table, names[1])
    seconds = read_times(table, names[1], False) * (1 if is_clock else 3600)
    if len(names) > 2 or not isinstance(times, pd.DatetimeIndex) or seconds.min() < 0 or seconds.max() > DAY:
        raise InputError(f"data.time takes one column, or one of dates and one of times of day, not {listing(names)}.")
    return (times.normalize() + pd.to_timedelta(seconds, unit="s")).rename(names[0])


def _column_times(table: Table, name: str) -> pd.Index:
    values = read_times(table, name, False)
    if not holds_dates(table, name):
        return pd.Index(values.astype(np.int64) if (values % 1 == 0).all() else values, name=name)
    times = pd.DatetimeIndex((1e6 * values).round().astype(np.int64).astype("datetime64[us]"), name=name)
    zone = getattr(table.array(name).type, "tz", None) or ("UTC" if "zoned" in table.styles[name] else None)
    return times.tz_localize("UTC").tz_convert(zone) if zone else times


def _is_clock(table: Table, name: str) -> bool:
    """Times without a date are read as falling on the first day of 1970."""
    seconds = read_dates(table, name)
    return not ((seconds < 0) | (seconds > DAY)).any()
