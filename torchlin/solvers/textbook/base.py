"""What the textbook methods share: a learning rate, a check for divergence, and a bound from an exact fit."""

import math
from abc import abstractmethod
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from torchlin.errors import DivergenceError, InputError
from torchlin.lazy import lazy
from torchlin.problem.problem import Point, Problem
from torchlin.solvers.base import Names, Solver
from torchlin.solvers.linalg.spectrum import typical_curvature
from torchlin.solvers.reference import reference_bound

BLOWN_UP = 1e6
"""J this many times its first value has diverged. Less would stop schedules that start too fast, and recover."""
HOPELESS = 10
"""An estimated gap of this many times J leaves no bound above zero. The margin allows for the estimate's error."""
RISES = 10
"""J has also diverged if it is above its first value and has risen for this many epochs, which noise does not do."""


class Textbook(Solver):
    """One step is one epoch, at a rate that the user has fixed or that comes from the data.

    A subclass defines `_epoch` and `safe_rate`. A fixed rate is used as it is, and raises `DivergenceError` if J runs
    away. An automatic rate is multiplied by `step_multiplier`, and an epoch that it spoils is undone.
    """

    exact = False
    steps_on_gradient: ClassVar[bool] = False
    """Whether an epoch starts from the gradient of all rows."""
    options: Any
    _point: Point
    checkpointed: ClassVar[Names] = ("step_multiplier", "rises", "ceiling")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self.given = self.lr
        """The user's constant rate, if any."""
        self.fixed = self.follows_textbook(self.lr, self.options)
        self.step_multiplier, self.rises = 1.0, 0
        self.ceiling = max(self.objective, problem.baseline)
        self.change = math.inf
        """By how much the latest epoch moved J."""

    @classmethod
    def follows_textbook(cls, lr: float | None, options: Any) -> bool:
        return lr is not None

    @property
    def point(self) -> Point:
        """Most epochs need only J, so the gradient may be left out until it is asked for."""
        if not self._point.gradient.size:
            with np.errstate(all="ignore"):
                self._point = self.problem.evaluate(self.weights)._replace(objective=self.objective)
        return self._point

    @point.setter
    def point(self, point: Point) -> None:
        self._point = point

    @property
    def weights(self) -> np.ndarray:
        return self._point.weights

    @property
    def objective(self) -> float:
        return self._point.objective

    @lazy
    def curvature(self) -> float:
        return typical_curvature(self.problem)

    def certify(self) -> None:
        reference = reference_bound(self.problem, self.iterations)
        self.bound = max(self.bound, reference)
        with np.errstate(all="ignore"):
            if not reference and (self.stopped or self._may_converge() or self._may_prove_something()):
                super().certify()

    def _may_prove_something(self) -> bool:
        """Whether the slopes could give a bound above zero, and so are worth a pass."""
        penalty = self.problem.penalty
        # With no penalty, a dual point costs as much as a step of Newton's method, and fails far from the optimum.
        if penalty.is_zero:
            return False
        return penalty.has_l1 or not self.problem.estimated_gap(self.point) > HOPELESS * self.objective

    def _may_converge(self) -> bool:
        problem = self.problem
        allowed = problem.allowed_gap(self.objective)
        if self.change > allowed:
            return False
        if problem.penalty.is_zero or self.iterations % 10 == 0 or reference_bound(problem, self.iterations):
            return True
        return problem.estimated_gap(self.point) <= allowed

    def step(self, certify: bool = False) -> None:
        has_settled = self.change <= self.problem.allowed_gap(self.objective)
        self._wants_gradient = self.steps_on_gradient or certify or has_settled
        super().step(certify)

    def _begin_at(self, weights: np.ndarray) -> None:
        self._wants_gradient = self.steps_on_gradient
        self._point = self._evaluate(weights)

    def _step(self) -> None:
        before = self.objective
        with np.errstate(all="ignore"):
            point = self._evaluate(self._epoch())
        self.change = abs(point.objective - before)
        if self.fixed:
            self.rises = self.rises + 1 if point.objective > before else 0
            keeps_rising = self.rises >= RISES and point.objective > self.ceiling
            if keeps_rising or not point.objective <= BLOWN_UP * self.ceiling:
                raise self._diverged(point.objective)
        if self.fixed or self._adapt(point):
            self._point = point
        else:
            self.change = math.inf

    def _evaluate(self, weights: np.ndarray) -> Point:
        """The point, perhaps without its gradient. On full rows, or from a Gram matrix, that comes nearly free."""
        problem, rows = self.problem, self.problem.rows
        if self._wants_gradient or problem.gram_loss is not None or 2 * rows.size > len(rows) * rows.width:
            return problem.evaluate(weights)
        return Point(weights, problem.objective(weights), np.empty((1, 0)), None)

    def _diverged(self, objective: float) -> DivergenceError:
        safe = self.safe_rate()
        power = 10.0 ** math.floor(math.log10(safe))
        setting, remedy = self._advice(math.floor(safe / power) * power)
        reached = f"reached {objective:.3g}" if math.isfinite(objective) else "overflowed"
        return DivergenceError(
            f"The solver {self.name!r} diverged with {setting}: J {reached} in epoch {self.iterations + 1}. "
            f"{remedy}, or give no rate, and one is derived from the data."
        )

    def _advice(self, rate: float) -> tuple[str, str]:
        """The setting that failed, and how to set this `rate` instead."""
        return f"lr={self.given:g}", f"Use lr={rate:g}"

    @abstractmethod
    def safe_rate(self) -> float:
        """A rate that is stable on this problem."""

    @abstractmethod
    def _epoch(self) -> np.ndarray:
        """The weights after one more epoch. Sets `lr`."""

    @abstractmethod
    def _adapt(self, point: Point) -> bool:
        """Set `step_multiplier` from the result of an epoch at the automatic rate. Returns whether to keep it."""


def check_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"solver_options: {name} must be a whole number of at least {least}, but is {value!r}.")


def check_positive(name: str, value: Any) -> None:
    """None, which leaves an option unset, passes too."""
    is_positive = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf
    if value is not None and not is_positive:
        raise InputError(f"solver_options: {name} must be a positive number, but is {value!r}.")
