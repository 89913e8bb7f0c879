"""Newton's method for smooth losses, proximal where the penalty is not smooth (Lee, Sun and Saunders 2014)."""

from typing import Any, ClassVar

import numpy as np

from torchlin.objective.arrays import Array, namespace
from torchlin.objective.losses import WithOffset
from torchlin.problem.hessian import Hessian, MatrixHessian, ProductHessian, basis_for, hessian, is_explicit
from torchlin.problem.problem import Point, Problem
from torchlin.problem.separation import SEPARABLE, separates
from torchlin.rows import Rows
from torchlin.rows.blocks import fill_rows
from torchlin.solvers.base import Names, Solver
from torchlin.solvers.linalg.proximal import newton_step
from torchlin.solvers.smooth.line_search import NEGLIGIBLE, NO_PROGRESS, lengthened, line_search
from torchlin.solvers.smooth.subsample import Minorant, draw, misses_columns

ROWS_PER_WEIGHT = 150
"""The size of the Hessian's row sample. A step then divides J − J* by about 50, and costs about two passes."""
PILOT_ROWS_PER_WEIGHT = 30
"""The same for the first steps, which need only come within a few percent."""
FAST, SLOW = 0.05, 0.25
"""Ratios of successive predicted decreases. Below FAST a new Hessian would cost more than the steps that it saves,
and above SLOW the row sample is too small."""
NEAR = 0.02
"""Within this share of J from the optimum, the curvature changes so little that a Hessian can be kept."""
SETTLED = 1e-5
"""Within this share, a kept Hessian is right to about three digits."""
MOST_DAMPING = 1e3
COSTLY_WIDTH = 200
"""Beyond this many columns a Hessian costs so many passes that a sparse copy of the rows repays its own."""


class Newton(Solver):
    """W ← W + t·argmin_D (g·D + ½·DᵀHD + R(W + D)), with the length t from a line search.

    The gradient g comes from all rows, in one pass per step. The Hessian H is kept while steps are quick. It comes from
    a sample of the rows, which grows if it misses a rare level, or if progress is slow. Beyond a thousand weights H is
    not formed, and conjugate gradients solve for D. `auto` picks this for most smooth losses.
    """

    name = "newton"
    takes: ClassVar[Names] = ("l1", "structure", "prox")
    joint = False
    checkpointed: ClassVar[Names] = ("stale", "damping", "predicted_decrease", "contraction", "products", "cut_short")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        if problem.gram_loss is None and not problem.is_small and problem.rows.width > COSTLY_WIDTH:
            problem = problem.with_compressed_rows() if is_explicit(problem) else problem
        self.problem = problem
        self.sample = _first_sample(problem)
        self.model: Hessian | None = None
        self.recipe: dict[str, Any] | None = None
        """What `model` was made from. A checkpoint holds this, and not the matrix."""
        self.stale = True
        """Whether the next step needs a new `model`."""
        self.damping = 1e-3
        """Limits a step to about 1/damping typical scores, which matters where the loss has no curvature."""
        self.predicted_decrease = np.inf
        """The decrease that the latest step aimed at: about twice J − J* before it."""
        self.contraction, self.products, self.cut_short = 1.0, 0, False
        """The latest ratio of predicted decreases, all Hessian products so far, and whether any step was shortened."""
        super().__init__(problem, start, **settings)
        while self.sample is not problem.rows and problem.linear_term is None and misses_columns(self.sample):
            self._grow_sample()

    @property
    def done(self) -> bool:
        return bool(self.stopped) or (self.proved and self._settled())

    def certify(self) -> None:
        by_sample = self._bound_by_sample() if self._sample_may_prove() else 0.0
        self.bound = max(self.bound, by_sample)
        # After a near miss, the next step is cheaper than a proof from all rows.
        near_miss = self.objective - by_sample <= 10 * self.problem.allowed_gap(self.objective) and not self.stopped
        if not (by_sample and (self.proved or near_miss)):
            super().certify()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sample": len(self.sample), "recipe": self.recipe}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        rows = self.problem.rows
        self.recipe = recipe = state.get("recipe")
        if recipe is not None:
            self.sample, used = (draw(rows, size, len(rows) // 8) for size in (state["sample"], recipe["sample"]))
            self.model = self._hessian(recipe["weights"], used, recipe["insist"])

    def descend(self, precision: float, max_steps: int) -> "Newton":
        """Step, without a certificate, until a step aims at less than `precision`."""
        while self.iterations < max_steps and not self.stopped and self.predicted_decrease > precision:
            self._step()
            self.iterations += 1
        return self

    def _start(self) -> np.ndarray:
        """The far-off first steps are taken on the sample alone, or saved by a start from the targets."""
        problem = self.problem
        if (start := self._start_from_targets()) is not None:
            return start
        if self.sample is problem.rows or problem.linear_term is not None:
            return problem.zeros()
        pilot = Newton(problem.changed(rows=self.sample), problem.zeros())
        fewer = draw(self.sample, PILOT_ROWS_PER_WEIGHT * problem.rows.width, largest=len(self.sample) // 2)
        pilot.sample = self.sample if misses_columns(fewer) else fewer
        pilot.descend(NEAR * pilot.objective, max_steps=3)
        return pilot.descend(NEAR * pilot.objective, max_steps=8).weights

    def _start_from_targets(self) -> np.ndarray | None:
        """Minimise the quadratic model of each row's loss around a score near its target, as IRLS begins."""
        problem, rows, loss = self.problem, self.problem.rows, self.problem.loss
        if not isinstance(loss, WithOffset) or problem.linear_term is not None or not is_explicit(problem):
            return None
        if loss.inner.starting_scores(*loss.parts(rows.target[:0])) is None:
            return None

        def model_of(target: Array) -> Array:
            """Its slope at a score of zero, and its curvature."""
            _, slope, curvature = loss.derivatives(scores := loss.inner.starting_scores(*loss.parts(target)), target)
            return namespace(target).hstack([slope - curvature * scores, curvature])

        models = fill_rows(model_of, rows.target)
        slope, curvature = models[:, : problem.outputs], models[:, problem.outputs :]
        at_zero = Point(problem.zeros(), np.nan, rows.correlate(slope), None)
        start = newton_step(hessian(problem, rows, curvature, rows.precision), at_zero, 0.0, 0.0)
        # The quadratic model underrates the loss of an outlying row, which grows exponentially.
        shortened = (start * length for length in (1, 0.5, 0.25))
        return next((each for each in shortened if problem.evaluate(each).objective < problem.baseline), 0 * start)

    def _step(self) -> None:
        problem, point, fresh = self.problem, self.point, self.stale
        model = self.model = self._new_model() if fresh or self.model is None else self.model
        orthant = isinstance(model, ProductHessian) and problem.penalty.has_l1
        is_exact = problem.loss.quadratic and problem.penalty.separable and not orthant
        damping = 0.0 if is_exact else self.damping * problem.gradient_norm(point) / problem.unit
        accuracy = min(max((self.predicted_decrease / (abs(point.objective) or 1.0)) ** 0.25, 0.02), 0.3)
        step = newton_step(model, point, damping, accuracy, rounds=5 if self.cut_short else 0)
        # The sign can be wrong where an orthant step overshoots zero. The line search stops it there.
        decrease = abs(problem.predicted_decrease(point, step))
        self.point, length = line_search(problem, point, step, orthant)
        # On a small problem a trial costs far less than a Hessian.
        if length == 1 and problem.is_small and problem.loss.log_odds and decrease > NEAR * point.objective > 0:
            self.point = lengthened(problem, point, self.point) if problem.penalty.is_smooth else self.point
        self.contraction = decrease / self.predicted_decrease if self.predicted_decrease > 0 else 1.0
        self.predicted_decrease = decrease
        self.products += model.products
        self.cut_short |= length < 1

        raised = min(max(self.damping, 1e-4) * 4 / (length or 0.01), MOST_DAMPING)
        self.damping = self.damping / 4 if length == 1 else raised
        sampled = self.sample is not problem.rows
        quick = length == 1 and self.contraction < FAST and decrease < NEAR * abs(point.objective)
        constant = problem.loss.quadratic and not sampled and (model.products == 0 or not self._products_are_slow())
        # A small problem is solved to twice the digits, so it keeps a Hessian only for the step that adds them.
        self.stale = not (constant or (quick and (not problem.is_small or decrease < SETTLED * abs(point.objective))))
        if sampled and fresh and (length < 1 or self.contraction > SLOW):
            self._grow_sample()
        damping_cannot_help = damping == 0 or self.damping >= MOST_DAMPING or decrease <= 1e-12 * point.objective
        if length == 0 and not sampled and (fresh or constant) and damping_cannot_help:
            self.stopped = NO_PROGRESS
        if separates(problem, self.point):
            self.stopped = SEPARABLE

    def _new_model(self) -> Hessian:
        self.recipe = {"weights": self.weights, "sample": len(self.sample), "insist": self._products_are_slow()}
        return self._hessian(self.weights, self.sample, self.recipe["insist"])

    def _hessian(self, weights: np.ndarray, rows: Rows, insist: bool) -> Hessian:
        problem, precision = self.problem, self.problem.rows.precision
        if problem.gram_loss is not None:
            basis = basis_for(problem, precision)
            return MatrixHessian(problem, 2 * (problem.gram_loss.gram if basis is None else np.eye(len(basis))), basis)
        return hessian(problem, rows, rows.curvature(problem.loss, weights), precision, insist)

    def _grow_sample(self) -> None:
        rows = self.problem.rows
        self.sample = draw(rows, 3 * len(self.sample), largest=len(rows) // 8)

    def _sample_may_prove(self) -> bool:
        """Whether J − J*, as the next step would estimate it, is small enough for a `Minorant` to show."""
        problem, model = self.problem, self.model
        if self.sample is problem.rows or model is None or problem.penalty.is_zero:
            return False
        error = problem.predicted_decrease(self.point, newton_step(model, self.point, 0.0, 0.0)) / 2
        part = self.sample.total_weight / problem.rows.total_weight
        return error <= 0.4 * part * problem.allowed_gap(self.objective)

    def _bound_by_sample(self) -> float:
        assert isinstance(self.model, MatrixHessian)
        minorant = Minorant(self.problem, self.point, self.sample)
        inner = Newton(minorant.problem, self.weights)
        inner.sample, inner.damping = self.sample, 0.0
        inner.model, inner.stale = MatrixHessian(inner.problem, self.model.matrix, self.model.basis), False
        enough = self.problem.allowed_gap(self.objective) / minorant.part / 20
        if self.problem.penalty.has_l1:  # shrinking the dual point costs a share of all of J, not of the penalty alone
            enough *= self.problem.penalty.value(self.weights) / (self.objective or 1.0)
        for steps in range(1, 9):
            if inner.problem.estimated_gap(inner.descend(0.0, steps).point) <= enough:
                break
        return minorant.bound(inner.weights)

    def _products_are_slow(self) -> bool:
        """Whether the passes of conjugate gradients have cost as much as some factorisations of the Hessian."""
        rows = self.problem.rows
        return self.products >= max(300, (self.problem.outputs * rows.width) ** 3 / (30 * rows.size + 1))

    def _settled(self) -> bool:
        """The gap bounds J, not the weights. Where it is cheap, one more step gives them twice the digits."""
        worth_a_step = self.problem.is_small and not self.problem.loss.quadratic
        return not worth_a_step or self.predicted_decrease <= self.problem.allowed_gap(self.objective)

    def _may_converge(self) -> bool:
        allowed = self.problem.allowed_gap(self.objective)
        if not self.problem.penalty.separable:
            is_near = self.predicted_decrease <= 100 * allowed and not self.problem.is_small
            is_near = is_near and self.problem.estimated_gap(self.point) <= allowed / 2
            return is_near or self.predicted_decrease <= allowed / 100
        if (
            self.problem.gram_loss is not None
            or self.predicted_decrease <= NEGLIGIBLE * allowed
            or self._sample_may_prove()
        ):
            return True
        if self.problem.penalty.is_zero:
            return self.predicted_decrease * min(self.contraction, 1) <= allowed / 10 and self._settled()
        return self._settled() and self.problem.estimated_gap(self.point) <= allowed / 2


def _first_sample(problem: Problem) -> Rows:
    """At most an eighth of the rows, or all of them where a sample would save little."""
    rows, largest = problem.rows, len(problem.rows) // 8
    if problem.gram_loss is not None or problem.is_small or not (is_explicit(problem) and problem.penalty.separable):
        return rows
    return draw(rows, min(max(ROWS_PER_WEIGHT * rows.width, 2000), largest), largest)
