"""Linear models of classes."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchlin import metrics
from torchlin.arguments import choice, count, fraction, number, positive
from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import CRITERIA, Scored
from torchlin.models import layer, scoring
from torchlin.models.labels import find_classes, position_of, positions_in
from torchlin.models.module import LinearModel
from torchlin.models.settings import plain
from torchlin.models.state import FittedState
from torchlin.models.targets import Encoded, TargetKind, check_memory
from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import Loss
from torchlin.rows import LOCAL, Communicator


class LinearClassifier(LinearModel):
    """Predicts a class per row. Labels may be of any type. `LinearModel` lists the other arguments.

    Two classes have one output, which is positive for `classes_[1]`. More have one output each.

    Args:
        loss: "logistic" (softmax for three classes or more), "hinge", "squared_hinge" or "cross_entropy".
        class_weight: Multiplies the weight of each class's rows: a dict from labels to numbers, or "balanced", which
            gives all classes the same total.
        threshold: Of two classes, the positive one is predicted from this probability up or, for a loss without
            probabilities, from this score. "f1" or "balanced_accuracy" chooses it on a Trainer's validation rows.
        positive_class: The label that the threshold, precision, recall and F1 are about. None takes the second of
            the two classes, unless the first is rare.
        num_classes: The number of classes. Only a head inside another module needs it; its labels are 0, 1, 2, ….
    """

    task = "classification"
    target_kind: "Classes"

    def __init__(
        self,
        *,
        loss: str = "logistic",
        class_weight: str | dict[Any, float] | None = None,
        threshold: float | str | None = None,
        positive_class: str | bool | int | float | None = None,
        num_classes: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(loss=loss, **options)
        kind = Classes(*map(plain, (class_weight, num_classes, threshold, positive_class)))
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
        """The labels, sorted."""
        if self.fitted_state.classes is None:
            raise NotFittedError("The model has no classes yet. Call fit, or train it with a Trainer.")
        return self.fitted_state.classes

    @property
    def has_probabilities(self) -> bool:
        return self.settings.loss_class.log_odds is not None

    @property
    def positive_class_(self) -> Any:
        return self._two_classes()[self.fitted_state.positive]

    @property
    def threshold_(self) -> float:
        """The probability of `positive_class_` from which it is predicted or, without probabilities, its score."""
        self._two_classes()
        score, log_odds = self.fitted_state.cut * (2 * self.fitted_state.positive - 1), self.loss_function.log_odds
        return score + 0.0 if log_odds is None else (1 + math.tanh(log_odds * score / 2)) / 2

    def tune_threshold(self, X: Any, y: Any, sample_weight: Any = None, *, metric: str = "f1") -> Self:
        """Set the threshold that gives the best "f1" or "balanced_accuracy" on these rows, which should be held out."""
        choice("metric", metric, CRITERIA)
        self._two_classes()
        self.target_kind.tune(self, self._scored(X, y, sample_weight), metric)
        return self

    def confusion_matrix(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """The rows' count or weight by true class (down) and predicted class (across), in the order of `classes_`."""
        return self.target_kind.confusion(self, self._scored(X, y, sample_weight))

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of `classes_`. One-vs-rest probabilities are normalised."""
        if not self.has_probabilities:
            raise InputError(f'The loss {self.settings.loss!r} gives no probabilities. Use loss="logistic".')
        scores = as_tensor(self.scores(X))
        return scoring.like_input(self.loss_function.inverse_link(scores), X)

    def _two_classes(self) -> np.ndarray:
        if len(self.classes_) != 2:
            raise NotFittedError(f"A threshold is for two classes, but the model has {len(self.classes_)}.")
        return self.classes_


@dataclass
class Classes(TargetKind):
    """A target of one label per row."""

    class_weight: str | dict[Any, float] | None
    num_classes: int | None
    threshold: float | str | None
    positive_class: Any
    has_classes = True

    def __post_init__(self) -> None:
        if isinstance(self.class_weight, dict):
            for label, value in self.class_weight.items():
                positive(f"The class_weight of {label!r}", value)
        elif self.class_weight not in (None, "balanced"):
            raise InputError(f'class_weight must be "balanced", a dict or None, not {self.class_weight!r}.')
        if self.num_classes is not None:
            count("num_classes", self.num_classes, least=2)

    def read(self, data: TrainingData, loss: type[Loss]) -> Encoded:
        classes, positions = find_classes(data.target, data.weight, data.comm)
        if self.num_classes not in (None, len(classes)):
            raise InputError(
                f"num_classes is {self.num_classes}, but the training rows have {len(classes)} classes. "
                "Each class needs a row."
            )
        (state, outputs), weight = self._state(loss, classes, positions, data.weight, data.comm), data.weight
        if self.class_weight == "balanced":
            (totals,) = data.comm.sums(np.bincount(positions, weight, minlength=len(classes)))
            state = replace(state, class_weights=(totals.mean() / totals).tolist())
        if state.class_weights is not None:
            weight = np.take(state.class_weights, positions) * (1.0 if weight is None else weight)
        built = self.make_loss(loss, state, outputs)
        if outputs > 1 and not built.coupled:  # one-vs-rest has a target and a score per row and class
            check_memory(data, outputs, True, per_row=2 * outputs)
        target = built.encode(positions[:, None].astype(np.float64), len(classes))
        return Encoded(state, built, outputs, target, weight, positions)

    def blank(self, loss: type[Loss]) -> tuple[FittedState, int]:
        classes = np.arange(self.num_classes or 2)
        return self._state(loss, classes, classes, None, LOCAL)

    def make_loss(self, loss: type[Loss], state: FittedState, outputs: int) -> Loss:
        return loss.build(None, outputs).for_classes(max(outputs, 2))

    @torch.compiler.disable
    def encode(self, model: LinearClassifier, y: Any) -> Tensor:
        positions = torch.from_numpy(positions_in(model.classes_, y)).double()
        return model.loss_function.encode(positions[:, None], len(model.classes_))

    @torch.compiler.disable
    def weigh(self, model: LinearClassifier, y: Any, weight: Any) -> Tensor | None:
        weight, factors = super().weigh(model, y, weight), model.fitted_state.class_weights
        if factors is None and self.class_weight == "balanced":
            raise InputError('class_weight="balanced" needs the class counts. Call calibrate(features, target) first.')
        if factors is None:
            return weight
        factor = torch.from_numpy(np.take(factors, positions_in(model.classes_, y))).to(getattr(y, "device", "cpu"))
        return factor if weight is None else weight * factor.to(weight.device)

    def predictions(self, model: LinearClassifier, scores: Tensor) -> Any:
        return model.classes_[metrics.predicted_positions(to_numpy(scores), model.fitted_state.cut)]

    def metrics(self, model: LinearClassifier, rows: Scored) -> dict[str, float]:
        state = model.fitted_state
        return metrics.classification_metrics(_with_positions(model, rows), state.positive, state.cut)

    def confusion(self, model: LinearClassifier, rows: Scored) -> np.ndarray:
        return metrics.confusion_counts(_with_positions(model, rows), model.fitted_state.cut)

    def tune(self, model: LinearClassifier, rows: Scored, criterion: str) -> None:
        if (cut := metrics.best_cut(_with_positions(model, rows), model.fitted_state.positive, criterion)) is None:
            raise InputError("A threshold is chosen on rows of both classes, but these hold one. Hold out more rows.")
        model.fitted_state = replace(model.fitted_state, cut=cut)

    def is_ready(self, rows: TrainingData, classes: Any) -> bool:
        """An argument that names or counts classes means nothing until they are all there."""
        names_some = isinstance(self.class_weight, dict) or self.positive_class is not None
        needed = self.num_classes or (len(np.unique(classes)) if names_some and classes is not None else 2)
        return len(np.unique(rows.target if rows.weight is None else rows.target[rows.weight > 0])) >= needed

    def check_validation(self, has_rows: bool) -> None:
        if isinstance(self.threshold, str) and not has_rows:
            raise InputError(
                f"threshold={self.threshold!r} is chosen on a Trainer's validation rows, and there are none. Hold some "
                "out, or leave the argument out and call tune_threshold(X, y) after fitting."
            )

    def learn_from_validation(self, model: LinearClassifier, rows: Scored) -> None:
        if isinstance(self.threshold, str):
            self.tune(model, rows, self.threshold)

    def _state(
        self,
        loss: type[Loss],
        classes: np.ndarray,
        positions: np.ndarray,
        weight: np.ndarray | None,
        comm: Communicator,
    ) -> tuple[FittedState, int]:
        """The state for these classes, with the given weights and threshold, and the number of outputs."""
        threshold, label, factors = self.threshold, self.positive_class, None
        if isinstance(self.class_weight, dict):
            given = {position_of(name, classes, "class_weight"): value for name, value in self.class_weight.items()}
            factors = [float(given.get(position, 1.0)) for position in range(len(classes))]
        if len(classes) > 2:
            if threshold is not None or label is not None:
                raise InputError(f"threshold and positive_class are for two classes, but there are {len(classes)}.")
            return FittedState(classes=classes, class_weights=factors), len(classes)
        position = (
            metrics.usual_positive(positions, weight, comm)
            if label is None
            else position_of(label, classes, "positive_class")
        )
        cut = 0.0
        if isinstance(threshold, int | float):
            score = threshold if loss.log_odds is None else math.log(threshold / (1 - threshold)) / loss.log_odds
            cut = score * (2 * position - 1)
        return FittedState(classes=classes, class_weights=factors, positive=position, cut=cut), 1


def _with_positions(model: LinearClassifier, rows: Scored) -> Scored:
    return rows._replace(target=positions_in(model.classes_, rows.target))
