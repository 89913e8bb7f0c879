"""From the rows that a user passes to their scores, and the weights of a batch."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_features, as_offset, as_tensor, check_finite, offset_columns
from torchlin.data.inputs import offset_of, sentences_as_frame
from torchlin.data.label_matrices import is_matrix
from torchlin.data.names import (
    as_frame,
    as_frames,
    column_names,
    is_frame,
    matched_columns,
    matched_targets,
    spelling,
    target_names,
)
from torchlin.errors import InputError
from torchlin.metrics import Scored
from torchlin.objective.arrays import Array, beside, is_extreme, like, namespace, to_numpy
from torchlin.rows import Rows
from torchlin.rows.coordinates import Coordinates
from torchlin.training.base import Model


def scores(model: Model, X: Any, centred: bool = True) -> Array:
    """In float64 and a chunk at a time. `centred` scores leave out `target_shift`, as the loss takes them."""
    scaling, features = model.scaling, matched_features(model, X)
    rows = Rows.of(features, np.empty((features.shape[0], 0)), origin=scaling.shift)
    rows.coordinates = Coordinates(scaling.shift, scaling.gain, scaling.intercept)
    with np.errstate(all="ignore"):
        weights, unit = model.variables.read(), scaling.target_scale
        if is_extreme(unit).any():  # a weight times its gain may then leave float64's range
            values = rows.scores(weights / unit[:, None]) * rows.array(unit)
        else:
            values = rows.scores(weights)
    if not namespace(values).isfinite(values).all():
        check_finite(features, "X")
    return values if centred else values + rows.matrix.array(scaling.target_shift)


def matched_features(model: Model, X: Any) -> Any:
    """The model's features of these rows, in its order."""
    width, features = model.linear.in_features, as_features(_matched(model, as_frame(X)))
    if features.shape[1] != width:
        raise InputError(f"The model takes {width} features, but X has {features.shape[1]}.")
    return features


def scored(model: Model, data: TrainingData) -> Scored:
    centred = scores(model, data.features) if len(data.target) else np.empty((0, model.linear.out_features))
    return Scored(to_numpy(centred), data.target, data.weight, data.comm).plus(
        offsets(model, data.offset, len(centred))
    )


def offsets(model: Model, offset: Any, rows: int) -> np.ndarray | None:
    """A caller's offset, checked, with a column per output."""
    if offset is None:
        _check_none_is_needed(model)
        return None
    return offset_columns(as_offset(offset, rows), model.linear.out_features, model.loss_function.coupled)


def add_offset(model: Model, scores: Tensor, offset: Tensor | None) -> Tensor:
    """For a batch."""
    if offset is None:
        _check_none_is_needed(model)
        return scores
    return scores + offset_columns(like(offset, scores), scores.shape[1], model.loss_function.coupled)


def _check_none_is_needed(model: Model) -> None:
    if model.fitted_state.has_offset:
        raise InputError(
            "The model was trained with an offset, so these rows need one too: pass offset=, or a fourth entry in each "
            "batch. For predictions per unit of exposure, give zeros."
        )


def rows_with_target(model: Model, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> TrainingData:
    state, (X, y) = model.fitted_state, as_frames(X, y, sample_weight, offset=offset)
    y = matched_targets(X, y, state.target_names or _table_targets(state.preparation, target_names(X, y)))
    if is_frame(X):
        from torchlin.data.tables.frames import with_target

        X, y, sample_weight, offset = with_target(X, y, sample_weight, offset, state.classes, state.preparation)
    data = TrainingData.of(_matched(model, X), y, sample_weight, offset=offset_of(X, offset, state.preparation))
    has_text_classes = state.classes is not None and state.classes.dtype.kind not in "biuf"
    if has_text_classes and data.target.dtype.kind in "biuf" and not (isinstance(y, Tensor) or is_matrix(data.target)):
        raise InputError(f"y holds numbers, but the classes are labels such as {str(state.classes[0])!r}. Pass those.")
    if state.classes is None and data.target.dtype.kind in "biuf" and data.target[0].size == model.linear.out_features:
        model.loss_function.check_target(data.target.reshape(len(data.target), -1))
    return data


def calibration_rows(model: Model, X: Any, y: Any) -> TrainingData:
    """A head that knows its columns keeps their order, as its weights do."""
    state, (X, y) = model.fitted_state, as_frames(X, y)
    X = _flattened(model, matched_columns(X, state.feature_names))
    return TrainingData.of(X, np.zeros(np.shape(X)[0]) if y is None else matched_targets(X, y, state.target_names))


def like_input(values: Any, X: Any) -> Any:
    """A tensor on the device of a tensor X, if the values are numbers, and otherwise an array."""
    if isinstance(X, Tensor) and (isinstance(values, Tensor) or values.dtype.kind in "biuf"):
        return beside(as_tensor(values), X)
    return to_numpy(values)


def relative_weights(model: Model, y: Any, weight: Any, mean_weight: float | None) -> Tensor | None:
    """The rows' weights times those of their classes, divided by `mean_weight`, or else by their own mean."""
    if (weight := model.target_kind.weigh(model, y, weight)) is None:
        return None
    weight = weight / (mean_weight or weight.mean().clamp(min=1e-300))
    return beside(weight, y) if isinstance(y, Tensor) else weight


def check_batch(scores: Tensor, target: Tensor, weight: Tensor | None) -> None:
    if scores.ndim != 2 or len(target) != len(scores) or (weight is not None and weight.shape != target.shape[:1]):
        raise InputError(
            f"A batch needs one target and one weight per row, but its scores have shape {tuple(scores.shape)}, "
            f"with {len(target)} targets and weights of shape {None if weight is None else tuple(weight.shape)}."
        )


def _matched(model: Model, X: Any) -> Any:
    """A DataFrame's columns are found by name."""
    X = sentences_as_frame(X, model.fitted_state.preparation)
    names, known = column_names(X), model.fitted_state.feature_names
    if is_frame(X) and (preparation := model.preparation) is not None:
        # A frame that already holds the features, such as "city=Oslo", has nothing left to prepare.
        is_prepared = names == known != [getattr(column, "name", None) for column in preparation.columns]
        return X if is_prepared else preparation.transform(X)
    return _flattened(model, matched_columns(X, known))


def _flattened(model: Model, X: Any) -> Any:
    """Images become one row each, as they do in a Trainer's batches."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    is_images = len(shape) > 2 and model.has_layer and math.prod(shape[1:]) == model.linear.in_features
    return X.reshape(shape[0], model.linear.in_features) if is_images else X


def _table_targets(preparation: dict[str, Any] | None, given: list[str] | None) -> list[str] | None:
    """The targets of a model that was trained on a table. Their names may be made up, so one must be among `given`."""
    known = [] if preparation is None else preparation["target_names"]
    return known if len(known) > 1 and set(map(spelling, known)) & set(map(spelling, given or ())) else None
