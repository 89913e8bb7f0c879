"""What every way of training a model can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from torch.optim import Optimizer

from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.problem.certificate import Report
from torchlin.problem.problem import Problem

Model: TypeAlias = Any
"""A `LinearModel`. The class is built from the code that uses this name, so that code cannot import it."""
OWN_OBJECTIVE = "the objective is that of"


@dataclass(frozen=True)
class StepContext:
    """What a training tells the model's step while it runs."""

    own_batches: bool = False
    """Whether torchlin has made the batches, so that they are tuples whatever `batch_keys` says."""
    loss: Loss | None = None
    penalty: Penalty | None = None
    """This and `loss` are surrogates: they have the model's values, and the slopes that the optimizer needs."""
    detach_scores: bool = False
    """Whether the gradient is to leave out all that depends on the weights through the scores."""


PLAIN_STEP = StepContext()


class Training(ABC):
    """Moves the weights of a model that is calibrated for `problem`, by `run` or batch by batch under a Trainer."""

    exact = False
    """Whether it runs until the gap meets `tol`."""
    sees_all_rows = False
    """Whether a step is on all rows, so that an epoch needs one batch only."""
    lr: float | None = None
    """The learning rate of the latest epoch, where there is one."""

    def __init__(self, model: Model, problem: Problem) -> None:
        self.model, self.problem = model, problem

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether further epochs would be of no use, or would pass `max_iter`."""

    @abstractmethod
    def run(self, warm: bool) -> Report:
        """All epochs, with no Trainer. Unless `warm`, the weights are zero. The caller limits BLAS's threads."""

    @abstractmethod
    def configure_optimizers(self) -> Any:
        """What the Lightning hook of this name returns."""

    def use(self, optimizers: Sequence[Optimizer]) -> None:  # noqa: B027
        """Called with the optimizers that the model's `configure_optimizers` has returned."""

    @abstractmethod
    def start_batch(self, batch: Any) -> None: ...

    @abstractmethod
    def report(self, epoch_has_ended: bool) -> Report:
        """Leave weights that are fit to be validated in the model, and certify them."""

    @abstractmethod
    def warn_if_short(self, report: Report, limit: str) -> None:
        """Called after the last epoch. `limit` names the setting that may have ended the run."""

    def __enter__(self) -> Self:
        self.model.__dict__["_training"] = self
        return self

    def __exit__(self, *error: Any) -> None:
        """The model lets go of the rows, and of what the training has told its step."""
        self.model.__dict__.update(_training=None, _step=PLAIN_STEP)
        self.model.__dict__.pop("log", None)

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Numbers, text and arrays, in lists and dicts. Lightning stores the model and the optimizers."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def named(methods: list[str]) -> str:
    return f"the subclass's {' and '.join(methods)}"


def unseen_by_solver(solver: str, methods: list[str]) -> str:
    other = '"autograd"' if solver == "auto" else '"auto" or "autograd"'
    return f"The solver {solver!r} minimises the built-in J, and cannot see {named(methods)}. Use solver={other}."


def without_certificate(report: Report, methods: list[str]) -> Report:
    message = f"{OWN_OBJECTIVE} {named(methods)}, so nothing bounds its distance from the optimum"
    return replace(report, gap=None, converged=False, message=message)
