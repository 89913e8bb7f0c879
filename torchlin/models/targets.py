"""What differs between kinds of target. A model has one such object, which holds the arguments of its kind."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError
from torchlin.metrics import Scored
from torchlin.models.state import FittedState
from torchlin.objective.arrays import device_for
from torchlin.objective.losses import Loss
from torchlin.rows import serial_blas
from torchlin.rows.disk import total_memory
from torchlin.training.base import Model
from torchlin.wording import counted

WEIGHT_COPIES = 8
"""No solver holds fewer arrays in the shape of the weights: the layer, the gradient, the step and their temporaries."""


def check_memory(data: TrainingData, outputs: int, has_classes: bool, alphas: int = 0, per_row: int = 0) -> None:
    """Refuse a problem that cannot fit, before it is allocated. `per_row` counts the numbers that each row needs."""
    rows, width = data.features.shape
    needed = 8 * ((WEIGHT_COPIES + alphas) * outputs * width + per_row * rows)
    with data.comm.together():
        if needed > total_memory():
            kind = f"{max(outputs, 2):,} classes" if has_classes else counted(outputs, "target")
            path = f" and at {alphas:,} values of alpha" if alphas else ""
            raise InputError(
                f"{kind} by {counted(width, 'column')}, on {counted(rows, 'row')}{path}, "
                f"need at least {needed / 1e9:,.1f} GB of memory, but there are {total_memory() / 1e9:,.1f} GB. "
                f"Use fewer {'alphas, ' * bool(alphas)}columns or {'classes' if has_classes else 'targets'}."
            )


class Encoded(NamedTuple):
    """The training rows' target and weights as the loss takes them, and what has been learnt from them."""

    state: FittedState
    loss: Loss
    outputs: int
    target: np.ndarray
    weight: np.ndarray | None
    strata: np.ndarray | None = None
    """The class of each row, or a column per class. Folds keep the classes in proportion."""


class TargetKind(ABC):
    """Targets come as the user gave them. Scores are float64, and only those of `predictions` have `target_shift`."""

    has_classes: ClassVar[bool]
    headline: ClassVar[str]
    """The metric by which models are usually compared. Higher is better."""
    alpha_per_target: bool = False

    def for_data(self, data: TrainingData) -> "TargetKind":
        """The kind with the same arguments that reads these training rows."""
        return self

    def for_state(self, state: FittedState) -> "TargetKind":
        """The kind with the same arguments that has learnt this state."""
        return self

    @abstractmethod
    def read(self, data: TrainingData, loss: type[Loss]) -> Encoded: ...

    @abstractmethod
    def blank(self, loss: type[Loss]) -> tuple[FittedState, int]:
        """The state and the number of outputs of a head that has seen no data."""

    @abstractmethod
    def make_loss(self, loss: type[Loss], state: FittedState, outputs: int) -> Loss: ...

    @abstractmethod
    def encode(self, model: Model, y: Any) -> Tensor:
        """A batch's target as the loss takes it."""

    def loss_for(self, model: Model, y: Any) -> Loss:
        """The loss that takes `encode(model, y)`. A model that was trained on labels may be given probabilities."""
        return model.loss_function

    def weigh(self, model: Model, y: Any, weight: Any) -> Tensor | None:
        """The weight of each row's loss, in float64, or None if all are equal."""
        if weight is None:
            return None
        weight = as_tensor(weight) if hasattr(weight, "dtype") else torch.tensor(weight)
        return weight.to(device_for(torch.float64, weight.device)).double()

    @abstractmethod
    def predictions(self, model: Model, scores: Tensor) -> Any: ...

    @abstractmethod
    def metrics(self, model: Model, rows: Scored) -> dict[str, float]: ...

    def measure(self, model: Model, rows: Scored) -> dict[str, float]:
        """The mean loss and the metrics, over all processes."""
        total = count = 0.0
        with serial_blas():  # NumPy and torch take turns here, and the idle threads of one would stall the other
            for block in rows.blocks():
                losses, weight = self.losses(model, block), self.weigh(model, block.target, block.weight)
                total += float(losses.sum() if weight is None else losses @ weight)
                count += float(len(losses) if weight is None else weight.sum())
            total, count = rows.comm.sums(total, count)
            return {"loss": float(total / max(count, 1e-300))} | self.metrics(model, rows)

    def losses(self, model: Model, rows: Scored) -> Tensor:
        loss, target = self.loss_for(model, rows.target), self.encode(model, rows.target)
        return loss.value(as_tensor(rows.scores), target.cpu()).sum(dim=1)

    def is_ready(self, rows: TrainingData, classes: Any) -> bool:
        """Whether `partial_fit` has enough rows for a fit. `classes` is its argument."""
        return True

    def check_validation(self, has_rows: bool) -> None:  # noqa: B027
        """Raises if the model needs validation rows, and there are none."""

    def learn_from_validation(self, model: Model, rows: Scored) -> None:  # noqa: B027
        """Called with each epoch's validation rows. What is chosen here must leave J as it is."""
