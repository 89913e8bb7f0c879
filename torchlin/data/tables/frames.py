"""A DataFrame that is given straight to `fit` or `evaluate`."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.arrays import TrainingData, as_target, as_weight
from torchlin.data.tables import outcomes
from torchlin.data.tables.encoding import Tally
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.guessing import Guesses
from torchlin.data.tables.table import Table
from torchlin.errors import InputError
from torchlin.wording import warn_of


def needs_preparing(frame: pd.DataFrame, y: Any) -> bool:
    """A frame of numbers with none missing is a matrix, and gets one coefficient per column."""
    if names_in(frame, y) or any(kind.kind not in "biuf" for kind in frame.dtypes):
        return True
    return bool(frame.isna().any(axis=None)) or (isinstance(y, pd.Series | pd.DataFrame) and y.isna().any(axis=None))


def names_in(frame: pd.DataFrame, y: Any) -> list[str]:
    """The columns that `y` names, or none if it holds the target itself."""
    if isinstance(y, str):
        return [y]
    is_names = isinstance(y, list) and len(y) != len(frame) and all(isinstance(name, str) for name in y)
    return y if is_names else []


def examples_of(frame: pd.DataFrame, y: Any, task: str) -> tuple[Examples, np.ndarray, np.ndarray]:
    """The rows that have a target, that target as a model takes it, and their positions in the frame."""
    table = Table.of(frame)
    if not (names := names_in(frame, y)):
        examples, kept = _with_given_target(table, y)
        return examples, examples.target, kept
    examples = Examples.of(table, {"target": names}, task)
    kept = np.flatnonzero(outcomes.read_target(table, examples.named["target"], examples.classes)[1])
    return examples, _typed(frame, table, examples, kept, task), kept


def training_data(frame: pd.DataFrame, y: Any, weight: Any, groups: Any, task: str) -> TrainingData:
    examples, target, kept = examples_of(frame, y, task)
    rows = np.arange(len(kept))
    preparation, notices = examples.prepare(rows)
    features = preparation._encode(examples.table, Tally()).matrix()
    warn_of(examples.notices + notices + examples.leak_notices(preparation, rows, task == "classification"))
    weight = None if weight is None else as_weight(weight, len(frame))[kept]
    groups = None if groups is None else as_target(groups, len(frame), "groups")[kept]
    data = TrainingData.of(features, target, weight, groups)
    return replace(data, feature_names=preparation.feature_names, preparation=preparation.to_dict())


def with_target(frame: pd.DataFrame, y: Any, weight: Any, classes: np.ndarray | None) -> tuple[pd.DataFrame, Any, Any]:
    """The rows that have a target, that target with labels spelt as in `classes`, and their weights."""
    if names := names_in(frame, y):
        table = Table.of(frame)
        labels = classes.tolist() if classes is not None and classes.dtype.kind == "U" else None
        target, has_target = outcomes.read_target(table, table.find(names, "y names"), labels)
        y = target if labels is None else np.array(labels)[target]
    else:
        has_target = _has_target(y, len(frame))
    if has_target.all():
        return frame, y, weight
    warn_of(outcomes.dropped_notices(int((~has_target).sum())))
    return frame[has_target], y[has_target], None if weight is None else as_weight(weight, len(frame))[has_target]


def _has_target(y: Any, rows: int) -> np.ndarray:
    if isinstance(y, pd.Series | pd.DataFrame) and len(y) == rows > 0:
        return y.notna().to_numpy().reshape(rows, -1).all(axis=1)
    return np.ones(rows, dtype=bool)


def _typed(frame: pd.DataFrame, table: Table, examples: Examples, kept: np.ndarray, task: str) -> np.ndarray:
    """Labels that the frame holds as numbers or booleans keep their type."""
    column = frame.iloc[kept, table.positions[examples.named["target"][0]]]
    if task == "classification" and examples.target.ndim == 1 and column.dtype.kind in "biuf":
        return np.array(column.tolist())
    return examples.target if examples.classes is None else np.array(examples.classes)[examples.target]


def _with_given_target(table: Table, y: Any) -> tuple[Examples, np.ndarray]:
    has_target = _has_target(y, len(table))
    y = y if has_target.all() else y[has_target]
    if not has_target.any():
        raise InputError("No row has a target. X and y need at least one.")
    target, kept = as_target(y, int(has_target.sum())), np.flatnonzero(has_target)
    given = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None) or "target"]
    width = target.size // len(target)
    names = [str(name) for name in given] if len(given) == width else [f"target{k + 1}" for k in range(width)]
    # A target made from a column, such as tomorrow's price, often keeps that column's name.
    names = [f"{name} (target)" if name in table.positions else name for name in names]
    notices = outcomes.dropped_notices(len(table) - len(kept))
    table = table if has_target.all() else table.take(kept)
    return Examples(table, defaultdict(list, target=names), Guesses(), target, None, notices), kept
