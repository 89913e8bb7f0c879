"""From the arguments of `fit` to training rows. pandas is imported only for a caller who passes a DataFrame."""

from typing import Any

from torchlin.data.arrays import TrainingData, is_frame


def training_data(X: Any, y: Any, sample_weight: Any, groups: Any, has_classes: bool) -> TrainingData:
    """`TrainingData.of`, but a DataFrame may also have text, dates and missing cells, and `y` may name its column."""
    if is_frame(X):
        from torchlin.data.tables import frames

        if frames.needs_preparing(X, y):
            return frames.training_data(X, y, sample_weight, groups, has_classes)
    return TrainingData.of(X, y, sample_weight, groups)
