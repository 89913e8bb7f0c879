"""What all solvers share: a state, a step, and the loop that runs until the gap is proved."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from torchlin.errors import InputError
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.objective.penalties.base import TINY_STEP
from torchlin.problem.duality import bound_at
from torchlin.problem.problem import Problem
from torchlin.problem.reporting import STATIONARY

Names = tuple[str, ...]


class Solver(ABC):
    """Minimises a `Problem`, one step at a time. Under a Trainer one step is one epoch.

    A subclass defines `_step`, which leaves new weights in `point`, and says in `takes` what it can solve.
    """

    name: ClassVar[str]
    takes: ClassVar[Names] = ()
    """What it takes beyond a smooth loss with an L2 term: a "kink", "l1", a penalty's "structure", or any "prox"."""
    exact: ClassVar[bool] = True
    """Whether it runs until the gap meets `tol`, and warns otherwise. Only the others take a learning rate."""
    max_iter: ClassVar[int] = 200
    """The number of steps after which it gives up, unless the user sets another."""
    joint: ClassVar[bool] = True
    """Whether it takes several independent outputs at once. If not, each output gets a solver of its own."""
    checkpointed: ClassVar[Names] = ()
    """The attributes, numbers or arrays, that a checkpoint needs besides the weights."""
    per_row: ClassVar[bool] = False
    """Whether some of those have an entry per row. One process writes the checkpoint, so sharded rows go without."""
    serial: ClassVar[bool] = False
    """Whether each row's step needs the one before, so that the rows cannot be spread over processes."""

    @dataclass(frozen=True)
    class Options:
        """What `solver_options` may hold. A subclass declares its own, and checks them in `__post_init__`."""

    def __init__(
        self, problem: Problem, start: np.ndarray | None = None, *, lr: float | None = None, options: Any = None
    ) -> None:
        self.problem = problem
        self.lr = lr
        """The learning rate of the latest step, for solvers that have one."""
        self.options = options or self.Options()
        self.iterations = 0
        self.bound = 0.0
        """The best lower bound on J that has been proved."""
        self.stopped = ""
        """Why no further step will be taken, if the reason is not the gap."""
        start = self._start() if start is None else start
        # A user's penalty may be a constraint, which the start must satisfy.
        self._begin_at(start if problem.penalty.separable else problem.penalty.prox(start, TINY_STEP))

    @classmethod
    def unsupported(cls, loss: Loss, penalty: Penalty) -> str | None:
        """What rules this solver out, in words that follow "cannot take", or None."""
        if not (loss.smooth or "kink" in cls.takes):
            return "a loss with a kink"
        if penalty.is_elastic_net:
            return "an L1 penalty" if penalty.l1_ratio and "l1" not in cls.takes else None
        if penalty.is_built_in:
            return None if "structure" in cls.takes else "penalty_factors, bounds or groups"
        named = f"the penalty {getattr(penalty, 'name', type(penalty).__name__)!r}"
        return named if "prox" not in cls.takes else None if penalty.has_prox else f"{named}, which has no prox"

    @classmethod
    def is_joint(cls, loss: Loss) -> bool:
        return cls.joint

    @classmethod
    def parse_options(cls, given: dict[str, Any]) -> Any:
        for key in given:
            if key not in (known := [option.name for option in fields(cls.Options)]):
                offer = f"Choose from {', '.join(known)}." if known else "It has none; remove solver_options."
                raise InputError(f"The solver {cls.name!r} has no option {key!r}. {offer}")
        return cls.Options(**given)

    @classmethod
    def follows_textbook(cls, lr: float | None, options: Any) -> bool:
        """Whether the user has fixed the steps. With `standardize=False` they are then taken on the raw columns."""
        return False

    @property
    def weights(self) -> np.ndarray:
        return self.point.weights

    @property
    def objective(self) -> float:
        return self.point.objective

    @property
    def proved(self) -> bool:
        # Half, so that rounding the weights to float32 does not undo the proof.
        return self.problem.gap(self.objective, self.bound) <= self.problem.allowed_gap(self.objective) / 2

    @property
    def done(self) -> bool:
        return bool(self.stopped) or self.proved

    def step(self, certify: bool = False) -> None:
        """Take one step. A certificate costs a pass, so unless asked for it is computed only when it may succeed."""
        self._step()
        self.iterations += 1
        if not self.problem.penalty.has_conjugate:
            self.stopped = STATIONARY if self._may_converge() or self.proved else self.stopped
        elif certify or self.stopped or self._may_converge():
            self.certify()

    def run(self, max_iter: int | None = None) -> "Solver":
        limit = self.max_iter if max_iter is None else max_iter
        while not (self.iterations and self.done) and self.iterations < limit:
            self.step(certify=self.iterations == limit - 1)
        return self

    def certify(self) -> None:
        self.bound = max(self.bound, bound_at(self.problem, self.point, thorough=bool(self.stopped)))

    def state_dict(self) -> dict[str, Any]:
        names = () if self.per_row and self.problem.rows.sharded else self.checkpointed
        return {"weights": self.weights} | {name: getattr(self, name) for name in ("iterations", *names)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a checkpoint. The bound is proved anew, since the rows may have changed."""
        self.point, self.iterations = self.problem.evaluate(state["weights"]), state["iterations"]
        if self._can_restore(state):
            vars(self).update({name: state[name] for name in self.checkpointed if name in state})

    def _can_restore(self, state: dict[str, Any]) -> bool:
        """Whether the stored arrays with an entry per row are there, and are those of these rows."""
        stored = (name for name in self.checkpointed if name in state)
        same_shapes = (np.shape(state[name]) == np.shape(getattr(self, name)) for name in stored)
        return not self.per_row or (not self.problem.rows.sharded and all(same_shapes))

    def _start(self) -> np.ndarray:
        return self.problem.zeros()

    def _begin_at(self, weights: np.ndarray) -> None:
        self.point = self.problem.evaluate(weights)

    def _may_converge(self) -> bool:
        """Whether the weights look good enough for `tol`, judged at no cost and without proof."""
        return True

    @abstractmethod
    def _step(self) -> None: ...
