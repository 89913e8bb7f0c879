"""A DataFrame that is given straight to `fit` or `evaluate`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.arrays import TrainingData, as_target, as_weight
from torchlin.data.tables import outcomes
from torchlin.data.tables.encoding import Tally
from torchlin.data.tables.examples import Examples
from torchlin.data.tables.guessing import Guesses
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Table, fold, tidy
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


def examples_of(frame: pd.DataFrame, y: Any, has_classes: bool) -> tuple[Examples, np.ndarray, np.ndarray]:
    """The rows that have a target, that target as a model takes it, and their positions in the frame."""
    table = Table.of(frame)
    if has_classes and _is_words(frame, y):
        return examples_of(*_joined(frame, y), has_classes)
    if not (names := names_in(frame, y)):
        examples, kept = _with_given_target(table, y)
        return examples, examples.target, kept
    # Text labels stay text, even where they look like numbers.
    is_text = has_classes and frame.iloc[:, table.positions[table.find(names, "y names")[0]]].dtype.kind == "O"
    examples = Examples.of(table, {"target": names, "categorical": names if is_text else []}, has_classes)
    kept = np.flatnonzero(outcomes.read_target(table, examples.named["target"], examples.classes)[1])
    return examples, _typed(frame, table, examples, kept, has_classes), kept


def training_data(frame: pd.DataFrame, y: Any, weight: Any, groups: Any, has_classes: bool) -> TrainingData:
    examples, target, kept = examples_of(frame, y, has_classes)
    rows = np.arange(len(kept))
    preparation, notices = examples.prepare(rows)
    features = preparation._encode(examples.table, Tally()).matrix()
    warn_of(examples.notices + notices + examples.leak_notices(preparation, rows, has_classes))
    weight = None if weight is None else as_weight(weight, len(frame))[kept]
    groups = None if groups is None else as_target(groups, len(frame), "groups")[kept]
    data = TrainingData.of(features, target, weight, groups)
    return replace(data, feature_names=preparation.feature_names, preparation=preparation.to_dict())


def further_rows(
    frame: pd.DataFrame, y: Any, weight: Any, has_classes: bool, preparation: dict[str, Any], labels: list[str]
) -> TrainingData:
    """More training rows, under the preparation of earlier ones and in their spelling of `labels`, which may grow."""
    examples, target, kept = examples_of(frame, y, has_classes)
    warn_of(examples.notices)
    if target.dtype.kind == "U":
        known, (found, positions) = {fold(label): label for label in labels}, np.unique(target, return_inverse=True)
        labels += [label for label in found.tolist() if fold(label) not in known]
        target = np.array([known.get(fold(label), label) for label in found.tolist()])[positions]
    features = Preparation.from_dict(preparation).transform(frame.iloc[kept])
    return TrainingData.part(features, target, None if weight is None else as_weight(weight, len(frame))[kept])


def with_target(
    frame: pd.DataFrame, y: Any, weight: Any, classes: np.ndarray | None, is_prepared: bool
) -> tuple[pd.DataFrame, Any, Any]:
    """The rows that have a target, that target with labels spelt as in `classes`, and their weights."""
    is_labels = is_prepared and classes is not None and classes.dtype.kind == "U"
    given = frame
    if is_labels and (_is_words(frame, y) or getattr(y, "dtype", None) == np.bool_):
        frame, y = _joined(frame, y)
    if names := names_in(frame, y):
        table = Table.of(frame)
        labels = classes.tolist() if classes is not None and classes.dtype.kind == "U" else None
        target, has_target = outcomes.read_target(table, table.find(names, "y names"), labels)
        y = target if labels is None else np.array(labels)[target]
    else:
        has_target = _has_target(y, len(frame))
    if has_target.all():
        return given, y, weight
    warn_of(outcomes.dropped_notices(int((~has_target).sum())))
    return given[has_target], y[has_target], None if weight is None else as_weight(weight, len(frame))[has_target]


def _is_words(frame: pd.DataFrame, y: Any) -> bool:
    is_column = np.ndim(y) == 1 and len(y) == len(frame)
    return is_column and pd.api.types.infer_dtype(np.asarray(y, dtype=object)) == "string"


def _joined(frame: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, str]:
    """The frame with `y` as a column, so that its labels are read as those of any other."""
    name = _free_name(getattr(y, "name", None) or "target", frame.columns)
    return frame.assign(**{name: np.asarray(y, dtype=object)}), name


def _free_name(name: Any, columns: Iterable[Any]) -> str:
    """A target made from a column, such as tomorrow's price, often keeps that column's name."""
    return f"{tidy(name)} (target)" if tidy(name) in map(tidy, columns) else tidy(name)


def _has_target(y: Any, rows: int) -> np.ndarray:
    if isinstance(y, pd.Series | pd.DataFrame) and len(y) == rows > 0:
        return y.notna().to_numpy().reshape(rows, -1).all(axis=1)
    return np.ones(rows, dtype=bool)


def _typed(frame: pd.DataFrame, table: Table, examples: Examples, kept: np.ndarray, has_classes: bool) -> np.ndarray:
    """Labels that the frame holds as numbers or booleans keep their type."""
    column = frame.iloc[kept, table.positions[examples.named["target"][0]]]
    if has_classes and examples.target.ndim == 1 and column.dtype.kind in "biuf":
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
    names = [_free_name(name, table.columns) for name in names]
    notices = outcomes.dropped_notices(len(table) - len(kept))
    table = table if has_target.all() else table.take(kept)
    return Examples(table, defaultdict(list, target=names), Guesses(), target, None, notices), kept
