"""The usual names. Each is `LinearRegressor` or `LinearClassifier` with other defaults."""

from typing import Any

from torchlin.models.classifier import LinearClassifier
from torchlin.models.regressor import LinearRegressor


class LinearRegression(LinearRegressor):
    """Least squares with no penalty."""

    def __init__(self, *, penalty: str = "none", **options: Any) -> None:
        super().__init__(penalty=penalty, **options)


class Ridge(LinearRegressor):
    """Least squares with an L2 penalty."""


class Lasso(LinearRegressor):
    """Least squares with an L1 penalty."""

    def __init__(self, *, penalty: str = "l1", **options: Any) -> None:
        super().__init__(penalty=penalty, **options)


class ElasticNet(LinearRegressor):
    """Least squares with an L1 and an L2 penalty, mixed by `l1_ratio`."""

    def __init__(self, *, penalty: str = "elasticnet", **options: Any) -> None:
        super().__init__(penalty=penalty, **options)


class LogisticRegression(LinearClassifier):
    """The logistic loss, or softmax for three classes or more, with an L2 penalty."""


class LinearSVM(LinearClassifier):
    """The hinge loss with an L2 penalty."""

    def __init__(self, *, loss: str = "hinge", **options: Any) -> None:
        super().__init__(loss=loss, **options)
