"""What a course asks of the way its steps are taken."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer

from torchlin.models.autograd.options import Options
from torchlin.models.autograd.plan import Plan
from torchlin.models.head import LinearHead
from torchlin.problem.problem import Point, Problem


class Method(ABC):
    """An optimizer, with its learning rate and its treatment of the L1 term."""

    optimizer: Optimizer
    proximal: bool
    """Whether the method applies the L1 term itself, so that the gradient must leave it out."""

    def __init__(
        self, head: LinearHead, problem: Problem, plan: Plan, options: Options, trainer: Trainer | None
    ) -> None:
        self.head, self.problem, self.plan, self.trainer = head, problem, plan, trainer
        self.loss = problem.loss
        """What the batches are scored with."""
        self.unit = float(head.target_scale.max()) ** (problem.loss.degree or 0)
        """The size of J for the layer's own units: a power of two, which is 1 for classes."""

    @property
    @abstractmethod
    def lr(self) -> float:
        """The learning rate of the latest step."""

    def for_lightning(self) -> Any:
        """What `configure_optimizers` returns."""
        return self.optimizer

    def before_batch(self) -> None:  # noqa: B027
        """Called before a batch is scored."""

    @abstractmethod
    def steer(self, objective: Tensor, rows: int) -> None:
        """Scale the gradient that the optimizer will see, for a batch of this many rows."""

    def step_alone(self, closure: Callable[[], Any]) -> None:
        """One step with no Trainer."""
        self.optimizer.step(closure)

    def end_epoch_alone(self, point: Point) -> None:  # noqa: B027
        """What a Trainer would do after an epoch."""

    @abstractmethod
    def review(self, whole: bool) -> Point:
        """Bring the head's weights into a state fit to be seen, and evaluate them. `whole` says an epoch has ended."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
