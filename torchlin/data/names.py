"""The labels that tables carry. Columns are matched by name, and rows are paired by position."""

import sys
import warnings
from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from torchlin.errors import InputError


def is_frame(X: Any) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def as_frame(X: Any) -> Any:
    """Another library's table, such as Arrow's or Polars', as a DataFrame. Anything else is returned as it is."""
    return X.to_pandas() if hasattr(type(X), "to_pandas") and hasattr(X, "columns") else X


def as_frames(X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> tuple[Any, Any]:
    """X and y by `as_frame`. It warns if two of the arguments have the same row labels in different orders."""
    if (pd := sys.modules.get("pandas")) is not None and not (
        type(X) is type(y) is np.ndarray and groups is offset is None
    ):
        given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups, "offset": offset}
        indexes = [(name, part.index) for name, part in given.items() if isinstance(part, (pd.Series, pd.DataFrame))]
        for position, (name, index) in enumerate(indexes):
            if first := next((other for other, labels in indexes[:position] if _is_reordered(labels, index)), None):
                warnings.warn(
                    f"The index of {name} holds the labels of {first}'s in another order, but rows are paired by "
                    f"position. Pass {name}.loc[{first}.index] to pair them by label, or {name}.to_numpy() if the "
                    "positions are right.",
                    stacklevel=4,
                )
    return as_frame(X), as_frame(y)


def _is_reordered(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    return bool(first.isin(second).all() and second.isin(first).all()) and first.tolist() != second.tolist()


def column_names(X: Any) -> list[str] | None:
    """A table's column labels as text. The labels 0 to p − 1 are only pandas' own numbering, and name nothing."""
    if not (labels := list(getattr(X, "columns", ()))):
        return None
    if all(isinstance(label, Integral) for label in labels) and sorted(labels) == list(range(len(labels))):
        return None
    return [str(label) for label in labels]


def target_names(X: Any, y: Any) -> list[str] | None:
    """The names of several targets: y's own, or those of the columns of X that it lists. One name is never checked."""
    is_list = isinstance(y, list) and is_frame(X) and len(y) != len(X) and all(isinstance(name, str) for name in y)
    names = list(y) if is_list else column_names(y)
    return names if names and len(names) > 1 else None


def matched_columns(X: Any, known: list[str] | None) -> Any:
    """The `known` columns of X, in that order, if both have names."""
    if known is None or (names := column_names(X)) is None or names == known:
        return X
    return _take_columns(X, _positions(names, known, "X"))


def matched_targets(X: Any, y: Any, known: list[str] | None) -> Any:
    """y, or the list of names that it is, with the `known` targets in their order."""
    if known is None or (names := target_names(X, y)) is None or names == known:
        return y
    if len(set(map(spelling, known))) == len(known) and not set(known) <= set(names):
        names, known = list(map(spelling, names)), list(map(spelling, known))
    positions = _positions(names, known, "y")
    return [y[position] for position in positions] if isinstance(y, list) else _take_columns(y, positions)


def spelling(name: str) -> str:
    """A table finds a target's column whatever its case and spacing."""
    return " ".join(name.split()).casefold()


def _positions(names: list[str], known: list[str], argument: str) -> list[int]:
    places, given, needed = {name: place for place, name in enumerate(names)}, Counter(names), Counter(known)
    for name in known:
        if name not in places:
            raise InputError(f"{argument} lacks the column {name!r}, which the model was trained on.")
        if given[name] > 1 or needed[name] > 1:
            raise InputError(f"Several columns are named {name!r}. Give {argument} the columns of training, in order.")
    return [places[name] for name in known]


def _take_columns(table: Any, positions: list[int]) -> Any:
    return table.iloc[:, positions] if is_frame(table) else np.asarray(table)[:, positions]
