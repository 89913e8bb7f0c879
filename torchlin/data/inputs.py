"""From the arguments of `fit` to training rows. pandas is imported only for a caller who passes a DataFrame."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchlin.data.arrays import TrainingData
from torchlin.data.names import as_frame, as_frames, is_frame, target_names
from torchlin.errors import InputError


def training_data(
    X: Any, y: Any, sample_weight: Any, groups: Any, has_classes: bool, offset: Any = None, **options: Any
) -> TrainingData:
    """`TrainingData.of`, but a DataFrame may also have text, dates and missing cells, and `y` may name its column.

    `options` are the keywords of `fit` for a DataFrame's columns, with None for those that were not given.
    """
    options = {name: value for name, value in options.items() if value is not None}
    X, y = as_frames(X, y, sample_weight, groups, offset)
    if is_frame(X):
        from torchlin.data.tables import frames

        if options or isinstance(offset, str) or frames.needs_preparing(X, y):
            data = frames.training_data(X, y, sample_weight, groups, has_classes, offset, **options)
            return replace(data, target_names=target_names(X, y))
    if options:
        raise InputError(f"{next(iter(options))}= applies to a DataFrame's columns. Pass X as one, or leave it out.")
    return TrainingData.of(X, y, sample_weight, groups, offset)


def offset_of(X: Any, offset: Any, preparation: dict[str, Any] | None) -> Any:
    """The caller's offset, or the column that it names. Without one, a DataFrame has it where training had."""
    is_in_table = isinstance(offset, str) or (offset is None and "offset_names" in (preparation or ()))
    if not (is_in_table and is_frame(X := as_frame(X))):
        return offset
    from torchlin.data.tables.frames import offset_in

    return offset_in(X, offset, preparation)


def sentences_as_frame(X: Any, preparation: dict[str, Any] | None) -> Any:
    """A model whose only column is free text also takes a list or a Series of its cells. Any other X stays as it is."""
    if preparation is None or [column["kind"] for column in preparation["columns"]] != ["text"]:
        return X
    import pandas as pd

    cells = np.asarray([X] if isinstance(X, str) else X, dtype=object) if isinstance(X, str | list | tuple) else X
    is_text = getattr(cells, "ndim", 0) == 1 and pd.api.types.infer_dtype(cells) == "string"
    return pd.DataFrame({preparation["columns"][0]["name"]: cells}) if is_text else X
