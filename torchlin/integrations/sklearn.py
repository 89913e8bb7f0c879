"""The models as scikit-learn estimators, for pipelines, searches and ensembles.

scikit-learn reads an estimator's parameters from its signature, and changes them after construction. So the arguments
are spelt out here, and are checked only when `fit` builds a model from them.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchlin.data.label_matrices import is_matrix
from torchlin.data.names import as_frame, as_frames, column_names, matched_columns
from torchlin.errors import InputError
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.objective.losses import LOSSES
from torchlin.problem.certificate import Report

__all__ = ["Classifier", "Regressor"]

_MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class _Wrapper(BaseEstimator):
    """What was learnt is read from `model_`, so the two cannot disagree."""

    model_: Any
    penalty_factors = bounds = penalty_groups = None  # for estimators that were pickled without them

    def predict(self, X: Any) -> np.ndarray:
        return self._fitted.predict(self._checked(X))

    @property
    def coef_(self) -> np.ndarray:
        return self._fitted.coef_

    @property
    def intercept_(self) -> Any:
        return self._fitted.intercept_

    @property
    def alpha_(self) -> Any:
        return self._fitted.alpha_

    @property
    def report_(self) -> Report:
        return self._fitted.report_

    @property
    def n_iter_(self) -> int:
        """At least 1, as scikit-learn requires, even if zero weights were already optimal."""
        return max(1, self.report_.iterations)

    def _fit(self, model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, **checks: Any) -> Self:
        self.__dict__.pop("model_", None)  # if this fit fails, the old weights must not answer to the new columns
        X, y = as_frames(X, y, sample_weight, groups)
        names, (X, y) = column_names(X), validate_data(self, X, y, **_MATRIX, **checks)
        if model.target_kind.has_classes and y.ndim == 1:
            check_classification_targets(y)
        if sample_weight is not None and np.asarray(sample_weight).ndim == 0:
            sample_weight = np.full(len(y), sample_weight)
        try:
            model.fit(X, y, sample_weight, groups=groups)
        except InputError as error:  # scikit-learn's checks know these failures by their wording
            message = str(error).replace("a single class", "only one class").replace("is 0 in", "is zero in")
            raise InputError(message).with_traceback(error.__traceback__) from None
        model.fitted_state = replace(model.fitted_state, feature_names=names)
        self.model_ = model
        return self

    def _checked(self, X: Any) -> Any:
        if not hasattr(self, "feature_names_in_"):  # scikit-learn checks names only if they are all text
            X = matched_columns(as_frame(X), self._fitted.feature_names)
        return validate_data(self, as_frame(X), reset=False, **_MATRIX)

    @property
    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.model_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, _Wrapper):
    """`torchlin.LinearRegressor` for scikit-learn, with the same arguments.

    Attributes:
        model_: The fitted `LinearRegressor`. `coef_`, `intercept_`, `alpha_` and `report_` are its own.
    """

    alpha_per_target, power = False, 1.5  # for estimators that were pickled without them

    def __init__(
        self,
        *,
        loss: str = "mse",
        penalty: str = "l2",
        alpha: float | str | list[float] | None = None,
        alpha_per_target: bool = False,
        l1_ratio: float | list[float] = 0.5,
        delta: float | list[float] | None = None,
        quantile: float = 0.5,
        power: float = 1.5,
        solver: str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        lr: float | None = None,
        max_iter: int | None = None,
        solver_options: dict[str, Any] | None = None,
        cv: Any = 5,
        alphas: int | list[float] = 100,
        cv_split: str = "auto",
        cv_rule: str = "best",
        penalty_factors: Any = None,
        bounds: Any = None,
        penalty_groups: Any = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a new model. Where α is chosen, rows of one of the `groups` are held out together."""
        model = LinearRegressor(**self.get_params(deep=False))
        return self._fit(model, X, y, sample_weight, groups, multi_output=True, y_numeric=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Wrapper):
    """`torchlin.LinearClassifier` for scikit-learn, with the same arguments. A `threshold` must be a number.

    Attributes:
        model_: The fitted `LinearClassifier`. `classes_`, `coef_`, `intercept_`, `alpha_` and `report_` come from it.
    """

    loss: str
    threshold: float | None
    multilabel, label_smoothing, ignore_index = None, 0.0, None  # for estimators that were pickled without them

    def __init__(
        self,
        *,
        loss: str = "logistic",
        penalty: str = "l2",
        alpha: float | str | None = None,
        l1_ratio: float | list[float] = 0.5,
        class_weight: str | dict[Any, float] | None = None,
        threshold: float | None = None,
        positive_class: str | bool | int | float | None = None,
        multilabel: bool | None = None,
        label_smoothing: float = 0.0,
        ignore_index: int | str | None = "auto",
        solver: str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        lr: float | None = None,
        max_iter: int | None = None,
        solver_options: dict[str, Any] | None = None,
        cv: Any = 5,
        alphas: int | list[float] = 100,
        cv_split: str = "auto",
        cv_rule: str = "best",
        penalty_factors: Any = None,
        bounds: Any = None,
        penalty_groups: Any = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a new model. Where α is chosen, rows of one of the `groups` are held out together."""
        model = LinearClassifier(**self.get_params(deep=False))
        if isinstance(self.threshold, str):
            raise InputError(
                f"threshold={self.threshold!r} is chosen on validation rows, which fit does not have. Give a number, "
                "or wrap the estimator in scikit-learn's TunedThresholdClassifierCV."
            )
        return self._fit(model, X, y, sample_weight, groups, multi_output=is_matrix(np.asarray(y)))

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores. Of two classes they are measured from the threshold, so that above 0 means `classes_[1]`."""
        scores = self._fitted.scores(self._checked(X))
        scores = scores - self.model_.fitted_state.cut - self._free_offset()
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _has_probabilities(self) -> bool:
        if hasattr(self, "model_"):
            return self.model_.has_probabilities
        # The model also takes a loss's class. An unknown name is left for `fit` to explain.
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else self.loss
        return getattr(loss, "log_odds", 1.0) is not None

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. The threshold does not change it."""
        return self._fitted.predict_proba(self._checked(X))

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted.classes_

    @property
    def intercept_(self) -> np.ndarray:
        """For softmax they sum to zero, as scikit-learn's do."""
        return self._fitted.intercept_ - self._free_offset()

    def _free_offset(self) -> float:
        """Softmax ignores a constant added to all intercepts, so equivalent fits may end with different ones."""
        return float(self.model_.intercept_.mean()) if self.model_.loss_function.coupled else 0.0
