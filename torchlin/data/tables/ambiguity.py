"""Cells that two conventions read differently: 1,234 and 03/04/2024. Nothing here guesses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchlin.data.tables.table import Table


class Readings(NamedTuple):
    """A column's values under each convention, with NaN where a cell is missing or does not fit.

    A column that needs no convention has the single key None.
    """

    values: dict[Any, np.ndarray]
    present: np.ndarray
    """The cells that had to be read."""

    def evidence(self) -> list[int]:
        """For each convention, how many cells fit it alone."""
        if len(self.values) == 1:
            return [0 if None in self.values else int(self.present.sum())]
        fits = [~np.isnan(values) for values in self.values.values()]
        both = np.logical_and(*fits)
        return [int((fit & ~both).sum()) for fit in fits]

    def doubtful(self) -> np.ndarray:
        """A mask of the cells that have another value under each convention."""
        first, *others = self.values.values()
        return np.abs(first - others[0]) > 0 if others else np.zeros(len(first), dtype=bool)

    def under(self, convention: Any) -> np.ndarray:
        return self.values.get(convention, next(iter(self.values.values())))


def read_under(scan: Callable[[Table], Readings], convention: Any, codes: list[float], piece: Table) -> np.ndarray:
    """A piece's values, with NaN for the `codes` that mean "missing"."""
    values = scan(piece).under(convention)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


class Survey(NamedTuple):
    """What all cells of a column say about its convention."""

    scan: Callable[[Table], Readings]
    """It reads a piece."""
    conventions: tuple[Any, ...] = (None,)
    evidence: tuple[Any, ...] = ()
    """The conventions that some cells fit alone. The one with the most such cells comes first."""
    doubtful: str = ""
    """The first cell that has another value under each convention."""
    is_readable: bool = True
    """Whether one convention reads all cells. That is not looked into where Arrow has read them."""

    @classmethod
    def of(cls, table: Table, column: str, scan: Callable[[Table], Readings]) -> "Survey":
        def of_piece(piece: Table) -> tuple[Any, ...]:
            readings = scan(piece)
            cell = piece.written(column)[int(np.argmax(d))].as_py() if (d := readings.doubtful()).any() else ""
            fails = [(readings.present & np.isnan(values)).any() for values in readings.values.values()]
            return tuple(readings.values), readings.evidence(), cell, fails

        (keys, *_), counts, cells, fails = zip(*table.each(of_piece), strict=True)
        totals = dict(zip(keys, np.sum(counts, axis=0).tolist(), strict=True))
        evidence = tuple(sorted(filter(totals.get, keys), key=lambda key: -totals[key]))
        return cls(scan, keys, evidence, next(filter(None, cells), ""), not np.any(fails, axis=0).all())


Surveyor = Callable[[Table, str], Survey]


def conventions(table: Table, column: str, survey: Surveyor, given: Any, trained: Any) -> set[Any]:
    """The conventions for which there is evidence. Doubtful cells can be read only if there is exactly one.

    The column's own cells decide first, and then the user's option, `given`. Failing both, the table's other columns
    and the convention of the training rows, `trained`, must not disagree.
    """
    found = survey(table, column)
    if found.evidence:
        return {found.evidence[0]}  # a cell of the other kind is then reported as unreadable
    if not found.doubtful:
        return set()
    if given is not None:
        return {given}
    style = table.spelling.trained.get(column, {})
    if "settled" in style and style["settled"] == _surroundings(table, survey):
        return {style.get("decimal", style.get("day_first"))}
    votes = _votes(table, survey)
    return votes if trained is None else {trained} | (votes if len(votes) == 1 else set())


def settled(table: Table, column: str, survey: Surveyor, given: Any) -> dict[str, Any]:
    """The part of a column's style that lets the user's option hold again in new rows that are of the same make."""
    found = survey(table, column)
    return {} if given is None or found.evidence or not found.doubtful else {"settled": _surroundings(table, survey)}


def _surroundings(table: Table, survey: Surveyor) -> list[Any]:
    return [table.separator, *sorted(_votes(table, survey))]


def _votes(table: Table, survey: Surveyor) -> set[Any]:
    if (survey, "") not in table.results:
        others = (survey(table, name) for name in table.columns if name and table.is_text(name))
        table.results[survey, ""] = {key for other in others if other.is_readable for key in other.evidence}
    return table.results[survey, ""]
