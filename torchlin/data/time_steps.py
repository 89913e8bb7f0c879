"""The spacing of a series in time: which step it has, where steps are missing, and which times come next."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchlin.wording import counted

TOLERANCE = 1e-3
"""The share of a step by which a time may be off. It forgives the rounding of times that are written as decimals."""
LEAST_WEEKDAYS = 10
"""With fewer rows, a daily series may miss the weekends by chance."""
_CLOCK_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


class Step(NamedTuple):
    """Days and months follow the calendar, so they are regular whatever their length."""

    size: float
    unit: str = ""
    """One of "second", "day", "weekday" and "month", or nothing for times that are plain numbers."""

    @classmethod
    def of(cls, times: pd.Index, unit: str | None = None) -> "Step":
        """The usual distance between two or more increasing times."""
        unit = _unit_of(times) if unit is None else unit
        return cls(_rounded(np.quantile(_distances(times, unit), 0.5, method="lower"), 10), unit)

    def __str__(self) -> str:
        if not self.unit:
            return f"{self.size:g}"
        for name, seconds in _CLOCK_UNITS.items():
            if self.unit == "second" and self.size % seconds == 0:
                return counted(int(self.size // seconds), name)
        return f"{self.size:g} {self.unit}{'s' * (self.size != 1)}"

    def between(self, times: pd.Index) -> np.ndarray:
        """How many steps lie between each time and the next, or 0 if that is no whole number."""
        steps = _distances(times, self.unit) / self.size
        return np.where(abs(steps - steps.round()) <= TOLERANCE, steps.round(), 0).astype(np.int64)

    def after(self, times: pd.Index, counts: range) -> pd.Index:
        """The times that lie these numbers of steps after the last."""
        if not self.unit:
            if times.dtype.kind != "f" and self.size % 1 == 0:
                return pd.Index(times[-1] + int(self.size) * np.array(counts), name=times.name)
            return pd.Index([_rounded(times[-1] + self.size * k, 15) for k in counts], name=times.name)
        offset: Any = {
            "second": lambda n: pd.Timedelta(microseconds=round(1e6 * n)),
            "day": lambda n: pd.DateOffset(days=int(n)),
            "weekday": lambda n: pd.offsets.BDay(int(n)),
            "month": lambda n: (
                pd.offsets.MonthEnd(int(n)) if times.is_month_end.all() else pd.DateOffset(months=int(n))
            ),
        }[self.unit]
        return pd.DatetimeIndex([times[-1] + offset(self.size * k) for k in counts], name=times.name)


def _rounded(value: float, digits: int) -> float:
    """So that 0.3 follows 0.2, and not 0.30000000000000004."""
    return float(f"{value:.{digits}g}")


def _unit_of(times: pd.Index) -> str:
    if not isinstance(times, pd.DatetimeIndex):
        return ""
    clock = times.tz_localize(None)
    if (clock - clock.normalize()).nunique() > 1:
        return "second"
    if times.is_month_end.all() or times.day.nunique() == 1:
        return "month"
    skips_weekends = len(times) >= LEAST_WEEKDAYS and times.day_of_week.max() < 5
    return "weekday" if skips_weekends and Step.of(times, "day").size == 1 else "day"


def _distances(times: pd.Index, unit: str) -> np.ndarray:
    if not unit:
        return np.diff(times.to_numpy()).astype(np.float64)
    if unit == "month":
        return np.diff(12 * times.year + times.month)
    if unit == "second":
        return (times[1:] - times[:-1]).total_seconds().to_numpy()
    clock = times.tz_localize(None).to_numpy()  # a day has 23 or 25 hours when the clocks change
    if unit == "day":
        return np.diff(clock) / np.timedelta64(1, "D")
    days = clock.astype("datetime64[D]")
    return np.busday_count(days[:-1], days[1:]) * np.is_busday(days[1:])
