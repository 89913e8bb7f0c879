"""Linear models of classes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.models.base import LinearModel
from torchlin.models.facts import Facts
from torchlin.models.labels import class_weights, find_classes, positions_in
from torchlin.models.metrics import classification_metrics
from torchlin.models.posing import Targets
from torchlin.models.settings import count, plain, positive
from torchlin.objective.arrays import Array, to_numpy
from torchlin.objective.losses import LOSSES, Loss
from torchlin.solvers.scaling import Scaling


class LinearClassifier(LinearModel):
    """Predicts a class per row. Labels may be of any type. `LinearModel` lists the other arguments.

    Two classes have one output, which is positive for `classes_[1]`. More have one output each.

    Args:
        loss: "logistic" (softmax for three classes or more), "hinge", "squared_hinge" or "cross_entropy".
        class_weight: Multiplies the weight of each class's rows: a dict from labels to numbers, or "balanced", which
            gives all classes the same total.
        num_classes: The number of classes. Only a head inside another module needs it; its labels are 0, 1, 2, ….
    """

    task = "classification"

    def __init__(
        self,
        *,
        loss: str = "logistic",
        class_weight: str | dict[Any, float] | None = None,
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
        self.finish_init(class_weight=class_weight, num_classes=num_classes)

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

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of `classes_`. One-vs-rest probabilities are normalised."""
        if not self.has_probabilities:
            raise InputError(f'The loss {self.settings.loss!r} gives no probabilities. Use loss="logistic".')
        scores = as_tensor(self.scores(X))
        odds = scores * (self.loss_function.log_odds or 1.0)
        if not self.loss_function.coupled:
            odds = torch.nn.functional.logsigmoid(torch.hstack([-odds, odds]) if odds.shape[1] == 1 else odds)
        probabilities = odds.softmax(dim=1)
        return probabilities.to(X.device) if isinstance(X, Tensor) else probabilities.numpy()

    def make_loss(self, facts: Facts) -> Loss:
        return LOSSES[self.settings.loss]().for_classes(2 if facts.classes is None else len(facts.classes))

    def read_target(self, data: TrainingData) -> Targets:
        classes, positions = find_classes(data.target, data.weight)
        if self.arguments["num_classes"] not in (None, len(classes)):
            raise InputError(
                f"num_classes is {self.arguments['num_classes']}, but the training rows have {len(classes)} classes. "
                "Each class needs a row."
            )
        factors = class_weights(self.arguments["class_weight"], classes, positions, data.weight)
        weight = data.weight
        if factors is not None:
            weight = np.take(factors, positions) * (1.0 if weight is None else weight)
        facts = Facts(classes=classes, class_weights=factors)
        target = self.make_loss(facts).encode(positions[:, None].astype(np.float64), len(classes))
        return Targets(facts, target, weight, _outputs(len(classes)), positions)

    def blank(self, features: int) -> tuple[Scaling, Facts]:
        classes, given = np.arange(self.arguments["num_classes"] or 2), self.arguments["class_weight"]
        factors = None if given == "balanced" else class_weights(given, classes, classes, None)
        scaling = Scaling.identity(features, _outputs(len(classes)), self.settings.fit_intercept)
        return scaling, self.blank_facts(Facts(classes=classes, class_weights=factors))

    def encode(self, y: Any, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        positions, factors = positions_in(self.classes_, y), self.facts.class_weights
        if factors is not None:
            factor = torch.tensor(factors, dtype=torch.float64, device=positions.device)[positions]
            weight = factor if weight is None else weight.to(factor) * factor
        elif self.arguments["class_weight"] == "balanced":
            raise InputError('class_weight="balanced" needs the class counts. Call calibrate(features, target) first.')
        return self.loss_function.encode(positions[:, None].double(), len(self.classes_)), weight

    def predictions(self, scores: Array) -> Any:
        positions = to_numpy(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1))
        return self.classes_[positions.astype(np.intp)]

    def metrics(self, centred: Tensor, y: Any, weight: Tensor | None) -> dict[str, float]:
        return classification_metrics(centred, positions_in(self.classes_, y), weight)


def _outputs(classes: int) -> int:
    return 1 if classes == 2 else classes
