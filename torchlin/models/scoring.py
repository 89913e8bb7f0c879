"""From the rows that a user passes to their scores, and the weights of a batch."""

from typing import Any

import numpy as np
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_features, as_tensor, check_finite, column_names, is_frame
from torchlin.errors import InputError
from torchlin.metrics import Scored
from torchlin.objective.arrays import Array, namespace, to_numpy
from torchlin.rows import Rows
from torchlin.rows.rows import Coordinates
from torchlin.training.base import Model


def scores(model: Model, X: Any, centred: bool = True) -> Array:
    """In float64 and a chunk at a time. `centred` scores leave out `target_shift`, as the loss takes them."""
    scaling, features = model.scaling, as_features(_matched(model, X))
    if features.shape[1] != len(scaling.gain):
        raise InputError(f"The model takes {len(scaling.gain)} features, but X has {features.shape[1]}.")
    rows = Rows.of(features, np.empty((features.shape[0], 0)), origin=scaling.shift)
    rows.coordinates = Coordinates(scaling.shift, scaling.gain, scaling.intercept)
    with np.errstate(all="ignore"):
        values = rows.scores(model.variables.read())
    if not namespace(values).isfinite(values).all():
        check_finite(features, "X")
    return values if centred else values + rows.matrix.array(scaling.target_shift)


def scored(model: Model, data: TrainingData) -> Scored:
    centred = scores(model, data.features) if len(data.target) else np.empty((0, model.linear.out_features))
    return Scored(to_numpy(centred), data.target, data.weight, data.comm)


def rows_with_target(model: Model, X: Any, y: Any, sample_weight: Any) -> TrainingData:
    state = model.fitted_state
    if is_frame(X):
        from torchlin.data.tables.frames import with_target

        X, y, sample_weight = with_target(X, y, sample_weight, state.classes, state.preparation)
    data = TrainingData.of(_matched(model, X), y, sample_weight)
    has_text_classes = state.classes is not None and state.classes.dtype.kind not in "biuf"
    if has_text_classes and data.target.dtype.kind in "biuf" and not isinstance(y, Tensor):
        raise InputError(f"y holds numbers, but the classes are labels such as {str(state.classes[0])!r}. Pass those.")
    return data


def like_input(values: Any, X: Any) -> Any:
    """A tensor on the device of a tensor X, if the values are numbers, and otherwise an array."""
    if isinstance(X, Tensor) and (isinstance(values, Tensor) or values.dtype.kind in "biuf"):
        return as_tensor(values).to(X.device)
    return to_numpy(values)


def relative_weights(model: Model, y: Any, weight: Any, mean_weight: float | None) -> Tensor | None:
    """The rows' weights times those of their classes, divided by `mean_weight`, or else by their own mean."""
    if (weight := model.target_kind.weigh(model, y, weight)) is None:
        return None
    return weight / (mean_weight or weight.mean().clamp(min=1e-300))


def check_batch(scores: Tensor, target: Tensor, weight: Tensor | None) -> None:
    if scores.ndim != 2 or len(target) != len(scores) or (weight is not None and weight.shape != target.shape[:1]):
        raise InputError(
            f"A batch needs one target and one weight per row, but its scores have shape {tuple(scores.shape)}, "
            f"with {len(target)} targets and weights of shape {None if weight is None else tuple(weight.shape)}."
        )


def _matched(model: Model, X: Any) -> Any:
    """A DataFrame's columns are found by name."""
    names, known = column_names(X), model.fitted_state.feature_names
    if is_frame(X) and (preparation := model.preparation) is not None:
        # A frame that already holds the features, such as "city=Oslo", has nothing left to prepare.
        is_prepared = names == known != [getattr(column, "name", None) for column in preparation.columns]
        return X if is_prepared else preparation.transform(X)
    if names is None or known is None or names == known:
        return X
    if missing := [name for name in known if name not in names]:
        raise InputError(f"X lacks the column {missing[0]!r}, which the model was trained on.")
    return X[known]
