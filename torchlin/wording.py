"""The parts that messages are made of."""

import difflib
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
