"""Linear models for PyTorch Lightning that reach the optimum and prove it."""

import importlib
from typing import TYPE_CHECKING, Any

from torchlin.errors import (
    ConvergenceWarning,
    DivergenceError,
    InputError,
    NotFittedError,
    OverfitWarning,
    TorchlinError,
)

if TYPE_CHECKING:
    from torchlin.integrations.probing import LinearProbe, ProbeCallback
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
        save,
    )
    from torchlin.objective.losses import Loss
    from torchlin.objective.penalties import Penalty

__all__ = [
    "ConvergenceWarning", "DivergenceError", "ElasticNet", "InputError", "Lasso", "LinearClassifier", "LinearProbe",
    "LinearRegression", "LinearRegressor", "LinearSVM", "LogisticRegression", "Loss", "NotFittedError",
    "OverfitWarning", "Penalty", "ProbeCallback", "Ridge", "TorchlinError", "load", "regularization_path", "save",
]  # fmt: skip
_HOMES = {"Loss": "objective.losses", "Penalty": "objective.penalties"}
_HOMES |= dict.fromkeys(["LinearProbe", "ProbeCallback"], "integrations.probing")


def __getattr__(name: str) -> Any:
    """Imports torch only when a model is asked for, so that `torchlin --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'torchlin' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"torchlin.{_HOMES.get(name, 'models')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
