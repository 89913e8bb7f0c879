"""Linear models of classes."""

import math
from typing import Any, Self

import numpy as np

from torchlin.arguments import choice, fraction, number
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import CRITERIA
from torchlin.models import layer, scoring
from torchlin.models.classes import Classes, Labels
from torchlin.models.module import LinearModel
from torchlin.models.settings import plain


class LinearClassifier(LinearModel):
    """Predicts a class per row. Labels may be of any type. `LinearModel` lists the other arguments.

    Two classes have one output, which is positive for `classes_[1]`. More have one output each.

    The target may also have a column per class. Rows that sum to 1 are class probabilities. Any other matrix of 0 and
    1 gives each row several labels, and `predict` and `predict_proba` then have its shape.

    Args:
        loss: "logistic" (softmax for three classes or more), "hinge", "squared_hinge" or "cross_entropy".
        class_weight: Multiplies the weight of each class's rows: a dict from labels to numbers, or "balanced", which
            gives all classes the same total.
        threshold: Of two classes, the positive one is predicted from this probability up or, for a loss without
            probabilities, from this score. "f1" or "balanced_accuracy" chooses it on a Trainer's validation rows.
        positive_class: The label that the threshold, precision, recall and F1 are about. None takes the second of
            the two classes, unless the first is rare.
        num_classes: The number of classes. Only a head inside another module needs it; its labels are 0, 1, 2, ….
        multilabel: Whether each column of the target is a label of its own, which may then also be a probability.
            None decides by the training rows.
        label_smoothing: The share of each row's target that is spread evenly over the classes, as in
            `torch.nn.CrossEntropyLoss`. It needs the logistic loss, as probabilities do.
        ignore_index: Rows with this label count nowhere. "auto" is −100 where the other labels are 0, 1, 2, ….
    """

    task = "classification"
    target_kind: Classes | Labels

    def __init__(
        self,
        *,
        loss: str = "logistic",
        class_weight: str | dict[Any, float] | None = None,
        threshold: float | str | None = None,
        positive_class: str | bool | int | float | None = None,
        num_classes: int | None = None,
        multilabel: bool | None = None,
        label_smoothing: float = 0.0,
        ignore_index: int | str | None = "auto",
        **options: Any,
    ) -> None:
        super().__init__(loss=loss, **options)
        own = class_weight, num_classes, threshold, positive_class, multilabel, label_smoothing, ignore_index
        kind = (Labels if multilabel else Classes)(*map(plain, own))
        if kind.label_smoothing:
            self.settings.loss_class.build(None, 1).for_probabilities(coupled=False)  # raises if the loss cannot
        if isinstance(kind.threshold, str):
            choice("threshold", kind.threshold, CRITERIA, " A number sets it directly.")
        elif kind.threshold is not None and self.has_probabilities:
            fraction("threshold", kind.threshold, "a probability above 0 and below 1")
        elif kind.threshold is not None:
            number("threshold", kind.threshold, "a score", -math.inf)
        layer.reset(self, self.settings, kind)

    @property
    def coef_(self) -> np.ndarray:
        """Of shape (1, features) for two classes, and (classes, features) for more."""
        return self.user_weights()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self.user_weights()[1]

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. For a target with a column per class, those columns' names or positions."""
        if self.fitted_state.classes is None:
            raise NotFittedError("The model has no classes yet. Call fit, or train it with a Trainer.")
        return self.fitted_state.classes

    @property
    def has_probabilities(self) -> bool:
        return self.settings.loss_class.log_odds is not None

    @property
    def positive_class_(self) -> Any:
        self._check_threshold(shared=False)
        return self.classes_[self.fitted_state.positive]

    @property
    def threshold_(self) -> float:
        """The probability of `positive_class_` from which it is predicted or, without probabilities, its score."""
        self._check_threshold()
        score, log_odds = self.fitted_state.cut * (2 * self.fitted_state.positive - 1), self.loss_function.log_odds
        return score + 0.0 if log_odds is None else (1 + math.tanh(log_odds * score / 2)) / 2

    def tune_threshold(
        self, X: Any, y: Any, sample_weight: Any = None, *, metric: str = "f1", offset: Any = None
    ) -> Self:
        """Set the threshold that gives the best "f1" or "balanced_accuracy" on these rows, which should be held out."""
        choice("metric", metric, CRITERIA)
        self._check_threshold()
        self.target_kind.tune(self, self._scored(X, y, sample_weight, offset), metric)
        return self

    def confusion_matrix(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> np.ndarray:
        """The rows' count or weight by true class (down) and predicted class (across), in the order of `classes_`.

        With several labels per row, each label has such a matrix of two by two.
        """
        return self.target_kind.confusion(self, self._scored(X, y, sample_weight, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class, in the order of `classes_`. With one class per row, they sum to 1."""
        if not self.has_probabilities:
            raise InputError(f'The loss {self.settings.loss!r} gives no probabilities. Use loss="logistic".')
        return scoring.like_input(self.target_kind.probabilities(self, self._scores(X, offset)), X)

    def _check_threshold(self, shared: bool = True) -> None:
        """Two classes have a threshold, and several labels have a `shared` one."""
        count, several = len(self.classes_), self.fitted_state.multilabel
        if several and not shared:
            raise NotFittedError("A positive class is for two classes, but the model has several labels per row.")
        if count != 2 and not several:
            raise NotFittedError(f"A threshold is for two classes, but the model has {count}.")
