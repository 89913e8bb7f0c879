"""Linear models for PyTorch Lightning that reach the optimum and prove it."""

import importlib
from typing import TYPE_CHECKING, Any

from torchlin.errors import ConvergenceWarning, DivergenceError, InputError, NotFittedError, TorchlinError

if TYPE_CHECKING:
    from torchlin.models import (
        ElasticNet,
        Lasso,
        LinearClassifier,
        LinearRegression,
        LinearRegressor,
        LinearSVM,
        LogisticRegression,
        Ridge,
        load,
        regularization_path,
    )
    from torchlin.objective.losses import Loss

__all__ = [
    "ConvergenceWarning", "DivergenceError", "ElasticNet", "InputError", "Lasso", "LinearClassifier",
    "LinearRegression", "LinearRegressor", "LinearSVM", "LogisticRegression", "Loss", "NotFittedError", "Ridge",
    "TorchlinError", "load", "regularization_path",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Imports torch only when a model is asked for, so that `torchlin --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'torchlin' has no attribute {name!r}")
    return getattr(importlib.import_module("torchlin.objective.losses" if name == "Loss" else "torchlin.models"), name)


def __dir__() -> list[str]:
    return __all__
