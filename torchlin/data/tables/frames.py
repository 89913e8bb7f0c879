"""A DataFrame that is given straight to `fit` or `evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.arrays import TrainingData, as_features, as_groups, as_offset, as_target, as_weight
from torchlin.data.tables import outcomes
from torchlin.data.tables.examples import Examples, resolve
from torchlin.data.tables.options import ColumnOptions
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Spelling, Table, fold, tidy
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


def examples_of(
    frame: pd.DataFrame, y: Any, sample_weight: Any, groups: Any, has_classes: bool, offset: Any = None, **keywords: Any
) -> tuple[Examples, TrainingData]:
    """The rows that have a target: their raw cells, and their record, whose features are still to be prepared."""
    if isinstance(offset, str):
        keywords, offset = keywords | {"offset": offset}, None
    if "exposure" in keywords and (offset is not None or not np.isscalar(keywords["exposure"])):
        raise InputError("exposure= and an offset= beside it each name a column. For values, pass offset=np.log(...).")
    options = ColumnOptions.of(**keywords)
    if has_classes and _is_text_column(frame, y):
        frame, y = _joined(frame, y)
    if names := names_in(frame, y):
        examples, target = _with_named_target(frame, names, has_classes, options)
    else:
        examples = _with_given_target(replace(Table.of(frame), spelling=options.spelling), y, options)
        target = examples.target
    weight, groups = as_weight(sample_weight, len(frame)), as_groups(groups, len(frame))
    given = weight, groups, None if offset is None else as_offset(offset, len(frame))
    weight, groups, offset = (None if values is None else values[examples.has_target] for values in given)
    offset = examples.offset if offset is None else offset
    return examples, TrainingData(np.empty((len(target), 0)), target, weight, groups, offset=offset)


def training_data(
    frame: pd.DataFrame, y: Any, sample_weight: Any, groups: Any, has_classes: bool, offset: Any = None, **keywords: Any
) -> TrainingData:
    examples, data = examples_of(frame, y, sample_weight, groups, has_classes, offset, **keywords)
    rows = np.arange(len(data.target))
    preparation, notices = examples.prepare(rows)
    encoded, cautions = examples.encode(preparation, rows, has_classes)
    features = as_features(encoded.matrix())
    warn_of(examples.notices + notices + cautions)
    data = replace(data, features=features, feature_names=preparation.feature_names, preparation=preparation.to_dict())
    return data.with_some_weight()


def further_rows(
    frame: pd.DataFrame,
    y: Any,
    sample_weight: Any,
    offset: Any,
    has_classes: bool,
    preparation: dict[str, Any],
    labels: list[str],
) -> TrainingData:
    """More training rows, under the preparation of earlier ones and in their spelling of `labels`, which may grow."""
    examples, data = examples_of(frame, y, sample_weight, None, has_classes, offset)
    warn_of(examples.notices)
    if (target := data.target).dtype.kind == "U":
        known, (found, positions) = {fold(label): label for label in labels}, np.unique(target, return_inverse=True)
        labels += [label for label in found.tolist() if fold(label) not in known]
        target = np.array([known.get(fold(label), label) for label in found.tolist()])[positions]
    features = Preparation.from_dict(preparation).transform(frame[examples.has_target])
    return replace(data, features=as_features(features), target=target)


def with_target(
    frame: pd.DataFrame,
    y: Any,
    sample_weight: Any,
    offset: Any,
    classes: np.ndarray | None,
    preparation: dict[str, Any] | None,
) -> tuple[pd.DataFrame, Any, Any, Any]:
    """The rows that have a target, that target with labels spelt as in `classes`, their weights and offsets."""
    classes = None if len(names_in(frame, y)) > 1 else classes  # each is then a column of numbers
    is_labels = preparation is not None and classes is not None and classes.dtype.kind == "U"
    given = frame
    if is_labels and (_is_text_column(frame, y) or (np.ndim(y) == 1 and getattr(y, "dtype", None) == np.bool_)):
        frame, y = _joined(frame, y)
    if names := names_in(frame, y):
        table = Table.of(frame)
        table.spelling = Preparation.from_dict(preparation).spelling() if preparation else Spelling(prefix="")
        labels = classes.tolist() if classes is not None and classes.dtype.kind == "U" else None
        target, has_target = outcomes.read_target(table, table.find(names, "y names"), labels)
        y = target if labels is None else np.array(labels)[target]
    else:
        has_target = _has_target(y, len(frame))
    if has_target.all():
        return given, y, sample_weight, offset
    warn_of(outcomes.dropped_notices(int((~has_target).sum())))
    weight = as_weight(sample_weight, len(frame))
    offset = offset if offset is None or isinstance(offset, str) else as_offset(offset, len(frame))[has_target]
    return given[has_target], y[has_target], None if weight is None else weight[has_target], offset


def offset_in(frame: pd.DataFrame, name: str | None, preparation: dict[str, Any] | None) -> np.ndarray | None:
    """The column of this name, or else the offsets in the columns that training took them from."""
    known = Preparation.from_dict(preparation) if preparation else Preparation([], [])
    if name is not None:
        known = replace(known, offset_names={"offset": Table.of(frame).find([name], "offset= names")[0]})
    return known.offsets(frame)


def _is_text_column(frame: pd.DataFrame, y: Any) -> bool:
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


def _with_named_target(
    frame: pd.DataFrame, names: list[str], has_classes: bool, options: ColumnOptions
) -> tuple[Examples, np.ndarray]:
    """Labels keep the type that the frame gives them: text stays text, even where it looks like numbers."""
    table = replace(Table.of(frame), spelling=options.spelling)
    named = resolve(table, options.named | {"target": names})
    column = frame.iloc[:, table.positions[named["target"][0]]] if has_classes else None
    if column is not None and column.dtype.kind == "O":
        named["categorical"] += [name for name in named["target"] if name not in named["numeric"]]
    examples = Examples.of(table, named, has_classes, options.min_level_rows)
    if column is not None and examples.target.ndim == 1 and column.dtype.kind in "biuf":
        return examples, np.array(column[examples.has_target].tolist())
    return examples, examples.labels


def _with_given_target(table: Table, y: Any, options: ColumnOptions) -> Examples:
    has_target = _has_target(y, len(table))
    y = y if has_target.all() else y[has_target]
    if not has_target.any():
        raise InputError("No row has a target. X and y need at least one.")
    target = as_target(y, int(has_target.sum()))
    given = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None) or "target"]
    width = target.size // len(target)
    names = [str(name) for name in given] if len(given) == width else [f"target{k + 1}" for k in range(width)]
    names = [_free_name(name, table.columns) for name in names]
    notices = outcomes.dropped_notices(len(table) - len(target))
    named = resolve(table, options.named)
    named["target"] = names
    return Examples(table.filter(has_target), named, target, has_target, notices, None, options.min_level_rows)
