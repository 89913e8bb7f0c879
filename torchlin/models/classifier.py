"""Linear models of classes."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import (
    CRITERIA,
    Scored,
    best_cut,
    classification_metrics,
    confusion_counts,
    predicted_positions,
    usual_positive,
)
from torchlin.models.base import LinearModel
from torchlin.models.facts import Facts
from torchlin.models.labels import class_weights, find_classes, position_of, positions_in
from torchlin.models.posing import Targets
from torchlin.models.settings import choice, count, number, plain, positive
from torchlin.objective.arrays import Array
from torchlin.objective.losses import LOSSES, Loss
from torchlin.problem.scaling import Scaling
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
        class_weight = plain(class_weight)
        if isinstance(class_weight, dict):
            for label, value in class_weight.items():
                positive(f"The class_weight of {label!r}", value)
        elif class_weight not in (None, "balanced"):
            raise InputError(f'class_weight must be "balanced", a dict or None, not {class_weight!r}.')
        num_classes = None if num_classes is None else count("num_classes", num_classes, least=2)
        if isinstance(threshold := plain(threshold), str):
            choice("threshold", threshold, CRITERIA, " A number sets it directly.")
        elif threshold is not None and self.has_probabilities:
            number("threshold", threshold, "a probability above 0 and below 1", math.ulp(0), math.nextafter(1, 0))
        elif threshold is not None:
            number("threshold", threshold, "a score", -math.inf)
        decision = {"threshold": threshold, "positive_class": plain(positive_class)}
        self.finish_init(class_weight=class_weight, num_classes=num_classes, **decision)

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
        if self.facts.classes is None:
            raise NotFittedError("The model has no classes yet. Call fit, or train it with a Trainer.")
        return self.facts.classes

    @property
    def has_probabilities(self) -> bool:
        return LOSSES[self.settings.loss].log_odds is not None

    @property
    def positive_class_(self) -> Any:
        return self._two_classes()[self.facts.positive]

    @property
    def threshold_(self) -> float:
        """The probability of `positive_class_` from which it is predicted or, without probabilities, its score."""
        self._two_classes()
        score, log_odds = self.facts.cut * (2 * self.facts.positive - 1), LOSSES[self.settings.loss].log_odds
        return score + 0.0 if log_odds is None else (1 + math.tanh(log_odds * score / 2)) / 2

    def tune_threshold(self, X: Any, y: Any, sample_weight: Any = None, *, metric: str = "f1") -> Self:
        """Set the threshold that gives the best "f1" or "balanced_accuracy" on these rows, which should be held out."""
        choice("metric", metric, CRITERIA)
        self._two_classes()
        self.choose_cut(*self.scored_rows(X, y, sample_weight), metric)
        return self

    def confusion_matrix(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """The rows' count or weight by true class (down) and predicted class (across), in the order of `classes_`."""
        return self.confusion(*self.scored_rows(X, y, sample_weight))

    def confusion(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator = LOCAL) -> np.ndarray:
        return confusion_counts(self._scored(centred, y, weight, comm), self.facts.cut)

    def _scored(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> Scored:
        weights = None if weight is None else weight.cpu().double().numpy(force=True)
        positions = positions_in(self.classes_, y).numpy(force=True)
        return Scored(centred.cpu().double().numpy(force=True), positions, weights, comm)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of `classes_`. One-vs-rest probabilities are normalised."""
        if not self.has_probabilities:
            raise InputError(f'The loss {self.settings.loss!r} gives no probabilities. Use loss="logistic".')
        probabilities = self.probabilities(as_tensor(self.scores(X)))
        return probabilities.to(X.device) if isinstance(X, Tensor) else probabilities.numpy()

    def probabilities(self, scores: Tensor) -> Tensor:
        odds = scores * (self.loss_function.log_odds or 1.0)
        if not self.loss_function.coupled:
            odds = torch.nn.functional.logsigmoid(torch.hstack([-odds, odds]) if odds.shape[1] == 1 else odds)
        return odds.softmax(dim=1)

    def make_loss(self, facts: Facts) -> Loss:
        return LOSSES[self.settings.loss]().for_classes(2 if facts.classes is None else len(facts.classes))

    def read_target(self, data: TrainingData) -> Targets:
        classes, positions = find_classes(data.target, data.weight, data.comm)
        if self.arguments["num_classes"] not in (None, len(classes)):
            raise InputError(
                f"num_classes is {self.arguments['num_classes']}, but the training rows have {len(classes)} classes. "
                "Each class needs a row."
            )
        factors = class_weights(self.arguments["class_weight"], classes, positions, data.weight, data.comm)
        weight = data.weight
        if factors is not None:
            weight = np.take(factors, positions) * (1.0 if weight is None else weight)
        facts = self._with_decision(Facts(classes=classes, class_weights=factors), positions, data.weight, data.comm)
        target = self.make_loss(facts).encode(positions[:, None].astype(np.float64), len(classes))
        return Targets(facts, target, weight, _outputs(len(classes)), positions)

    def blank(self, features: int) -> tuple[Scaling, Facts]:
        classes, given = np.arange(self.arguments["num_classes"] or 2), self.arguments["class_weight"]
        factors = None if given == "balanced" else class_weights(given, classes, classes, None)
        scaling = Scaling.identity(features, _outputs(len(classes)), self.settings.fit_intercept)
        return scaling, self.blank_facts(
            self._with_decision(Facts(classes=classes, class_weights=factors), classes, None)
        )

    def encode(self, y: Any, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        positions, factors = positions_in(self.classes_, y), self.facts.class_weights
        if factors is not None:
            factor = torch.tensor(factors, dtype=torch.float64, device=positions.device)[positions]
            weight = factor if weight is None else weight.to(factor) * factor
        elif self.arguments["class_weight"] == "balanced":
            raise InputError('class_weight="balanced" needs the class counts. Call calibrate(features, target) first.')
        return self.loss_function.encode(positions[:, None].double(), len(self.classes_)), weight

    def predictions(self, scores: Array) -> Any:
        return self.classes_[predicted_positions(as_tensor(scores).numpy(force=True), self.facts.cut)]

    def metrics(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> dict[str, float]:
        return classification_metrics(self._scored(centred, y, weight, comm), self.facts.positive, self.facts.cut)

    def check_validation(self, has_rows: bool) -> None:
        if isinstance(criterion := self.arguments["threshold"], str) and not has_rows:
            raise InputError(
                f"threshold={criterion!r} is chosen on a Trainer's validation rows, and there are none. Hold some out, "
                "or leave the argument out and call tune_threshold(X, y) after fitting."
            )

    def learn_from_validation(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> None:
        if isinstance(criterion := self.arguments["threshold"], str):
            self.choose_cut(centred, y, weight, comm, criterion)

    def choose_cut(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator, criterion: str) -> None:
        cut = best_cut(self._scored(centred, y, weight, comm), self.facts.positive, criterion)
        if cut is None:
            raise InputError("A threshold is chosen on rows of both classes, but these hold one. Hold out more rows.")
        self.facts = replace(self.facts, cut=cut)

    def _with_decision(
        self, facts: Facts, positions: np.ndarray, weight: np.ndarray | None, comm: Communicator = LOCAL
    ) -> Facts:
        threshold, label, classes = self.arguments["threshold"], self.arguments["positive_class"], facts.classes
        assert classes is not None
        if len(classes) > 2:
            if threshold is not None or label is not None:
                raise InputError(f"threshold and positive_class are for two classes, but there are {len(classes)}.")
            return facts
        position = (
            usual_positive(positions, weight, comm) if label is None else position_of(label, classes, "positive_class")
        )
        if threshold is None or isinstance(threshold, str):
            return replace(facts, positive=position)
        log_odds = LOSSES[self.settings.loss].log_odds
        score = threshold if log_odds is None else math.log(threshold / (1 - threshold)) / log_odds
        return replace(facts, positive=position, cut=score * (2 * position - 1))

    def _two_classes(self) -> np.ndarray:
        if len(self.classes_) != 2:
            raise NotFittedError(f"A threshold is for two classes, but the model has {len(self.classes_)}.")
        return self.classes_


def _outputs(classes: int) -> int:
    return 1 if classes == 2 else classes
