"""Cells that two conventions read differently: 1,234 and 03/04/2024. Nothing here guesses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchlin.data.tables.table import Table


@dataclass(frozen=True)
class Readings:
    """A column's values under each convention, with NaN where a cell is missing or does not fit.

    A column that needs no convention has the single key None.
    """

    values: dict[Any, np.ndarray]
    present: np.ndarray

    def evidence(self) -> dict[Any, int]:
        """For each convention, how many cells fit it alone."""
        if len(self.values) == 1:
            return {key: int(self.present.sum()) for key in self.values if key is not None}
        fits = {key: ~np.isnan(values) for key, values in self.values.items()}
        both = np.logical_and(*fits.values())
        return {key: count for key, fit in fits.items() if (count := int((fit & ~both).sum()))}

    def doubtful(self) -> np.ndarray:
        """A mask of the cells that have another value under each convention."""
        first, *others = self.values.values()
        return np.abs(first - others[0]) > 0 if others else np.zeros(len(first), dtype=bool)

    def is_readable(self) -> bool:
        return any(not (self.present & np.isnan(values)).any() for values in self.values.values())

    def under(self, convention: Any) -> np.ndarray:
        return self.values.get(convention, next(iter(self.values.values())))


def conventions(
    table: Table, column: str, scan: Callable[[Table, str], Readings], given: Any, trained: Any
) -> set[Any]:
    """The conventions for which there is evidence. Doubtful cells can be read only if there is exactly one.

    The column's own cells decide first, and then the user's option, `given`. Failing both, the table's other columns
    and the convention of the training rows, `trained`, must not disagree.
    """
    readings = scan(table, column)
    if evidence := readings.evidence():
        return {max(evidence, key=evidence.__getitem__)}  # a cell of the other kind is then reported as unreadable
    if not readings.doubtful().any():
        return set()
    if given is not None:
        return {given}
    style = table.spelling.trained.get(column, {})
    if "settled" in style and style["settled"] == _surroundings(table, scan):
        return {style.get("decimal", style.get("day_first"))}
    votes = _votes(table, scan)
    return votes if trained is None else {trained} | (votes if len(votes) == 1 else set())


def settled(table: Table, column: str, scan: Callable[[Table, str], Readings], given: Any) -> dict[str, Any]:
    """The part of a column's style that lets the user's option hold again in new rows that are of the same make."""
    readings = scan(table, column)
    if given is None or readings.evidence() or not readings.doubtful().any():
        return {}
    return {"settled": _surroundings(table, scan)}


def _surroundings(table: Table, scan: Callable[[Table, str], Readings]) -> list[Any]:
    return [table.separator, *sorted(_votes(table, scan))]


def _votes(table: Table, scan: Callable[[Table, str], Readings]) -> set[Any]:
    if (scan, "") not in table.results:
        others = (scan(table, name) for name in table.columns if name and table.is_text(name))
        table.results[scan, ""] = {key for other in others if other.is_readable() for key in other.evidence()}
    return table.results[scan, ""]
