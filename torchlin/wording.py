"""The parts that messages are made of."""

import difflib
import re
import warnings
from collections.abc import Iterable, Sequence


class Caution(str):
    """A notice that may mean a wrong result. Where nothing prints the notices, these alone become warnings."""


def warn_of(notices: Iterable[str]) -> None:
    for notice in notices:
        if isinstance(notice, Caution):
            warnings.warn(str(notice), stacklevel=3)


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A question that offers the candidates closest to `name`, or "" if none is close."""
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=3)
    return "Did you mean " + " or ".join(f'"{by_lower[match]}"' for match in matches) + "?" if matches else ""


def listing(names: Sequence[str], limit: int = 12) -> str:
    """Quoted names for a message, cut short in number and in length."""
    return joined([f'"{name}"' if len(name) <= 60 else f'"{name[:57]}..."' for name in names], limit)


def joined(parts: Sequence[str], limit: int = 12) -> str:
    return ", ".join(parts[:limit]) + (f" and {len(parts) - limit:,} more" if len(parts) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.{digits}g}"


def printable(text: str) -> str:
    """Text from a user's file, with the codes that would steer a terminal spelt out."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: repr(match[0])[1:-1], text)
