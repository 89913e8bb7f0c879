"""The LightningModules."""

from torchlin.models.classifier import LinearClassifier
from torchlin.models.path import regularization_path
from torchlin.models.presets import ElasticNet, Lasso, LinearRegression, LinearSVM, LogisticRegression, Ridge
from torchlin.models.regressor import LinearRegressor
from torchlin.models.saving import load, save

__all__ = [
    "ElasticNet", "Lasso", "LinearClassifier", "LinearRegression", "LinearRegressor", "LinearSVM",
    "LogisticRegression", "Ridge", "load", "regularization_path", "save",
]  # fmt: skip
