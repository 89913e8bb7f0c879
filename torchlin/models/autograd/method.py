"""What a course asks of the way its steps are taken."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from torchlin.data.loaders import Batch
from torchlin.models.autograd.options import Options
from torchlin.models.autograd.plan import Plan
from torchlin.models.head import LinearHead
from torchlin.solvers.problem import Point, Problem


class Method(ABC):
    """An optimizer, with its learning rate and its treatment of the L1 term."""

    optimizer: Optimizer
    lr: float
    """The learning rate of the latest step."""
    proximal: bool
    """Whether the method applies the L1 term itself, so that the gradient must leave it out."""

    def __init__(self, head: LinearHead, problem: Problem, plan: Plan, options: Options) -> None:
        self.head, self.problem, self.plan = head, problem, plan

    @abstractmethod
    def for_lightning(self, validates: bool) -> Any:
        """What `configure_optimizers` returns."""

    @abstractmethod
    def steer(self, objective: Tensor, batch: Batch) -> Tensor:
        """The same value, with the gradient that the optimizer is to see."""

    def step_alone(self, closure: Any) -> None:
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
