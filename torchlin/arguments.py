"""Checks of single arguments. Each raises an `InputError` that names the argument and what it may be."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from torchlin.errors import InputError


def choice(name: str, value: Any, known: Collection[str], advice: str = "") -> None:
    if not isinstance(value, str) or value not in known:
        close = difflib.get_close_matches(str(value).lower(), known, n=1)
        advice = f" Did you mean {close[0]!r}?" if close else advice
        raise InputError(f"There is no {name} {value!r}. Choose from {', '.join(known)}.{advice}")


def number(name: str, value: Any, wanted: str, low: float, high: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, (float, int, Real))  # the first two are quick to check
        or not math.isfinite(value)
        or not low <= float(value) <= high
    ):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    return number(name, value, "a number above 0", low=math.ulp(0))


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def fraction(name: str, value: Any, wanted: str = "above 0 and below 1") -> float:
    return number(name, value, wanted, math.ulp(0), math.nextafter(1, 0))
