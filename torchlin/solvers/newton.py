"""Newton's method for smooth losses, proximal where there is an L1 term."""

from typing import Any

import numpy as np

from torchlin.objective.losses import Loss
from torchlin.rows import Rows
from torchlin.solvers.base import Solver
from torchlin.solvers.duality import estimated_gap
from torchlin.solvers.hessian import Hessian, MatrixHessian, ProductHessian, basis_for, hessian, is_explicit
from torchlin.solvers.line_search import NO_PROGRESS, line_search, promise
from torchlin.solvers.problem import Problem
from torchlin.solvers.separation import SEPARABLE, separates

ROWS_PER_WEIGHT = 150
"""The size of the Hessian's row sample. A step then divides J − J* by about 50, and costs about two passes."""


class Newton(Solver):
    """W ← W + t·argmin_D (g·D + ½·DᵀHD + R(W + D)), with the length t from a line search.

    The gradient g and the gap come from all rows, in one pass per step. The Hessian H comes from a sample of them,
    which grows if steps disappoint, and is kept while they do not. Beyond a thousand weights H is not formed, and
    conjugate gradients solve for D. `auto` picks this for most smooth losses.
    """

    name = "newton"
    joint = False

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        self.problem = problem
        self.sample = _sample(problem, ROWS_PER_WEIGHT * problem.rows.width)
        self.model: Hessian | None = None
        self.damping = 1e-3
        """Limits a step to about 1/damping typical scores, which matters where the loss has no curvature."""
        self.promised = np.inf
        """The decrease that the latest step aimed at: about twice J − J* before it."""
        self.contraction = 1.0
        self.products = 0
        self.cut_short = False
        super().__init__(problem, start, **settings)

    @classmethod
    def refusal(cls, loss: Loss, has_l1: bool) -> str | None:
        return None if loss.smooth else "a loss with a kink"

    @property
    def done(self) -> bool:
        return bool(self.stopped) or (self.proved and self._settled())

    def descend(self, precision: float, max_steps: int) -> "Newton":
        """Step, without a certificate, until a step aims at less than `precision`."""
        while self.iterations < max_steps and not self.stopped and self.promised > precision:
            self._step()
            self.iterations += 1
        return self

    def _start(self) -> np.ndarray:
        """The far-off first steps are taken on the sample alone."""
        problem = self.problem
        if self.sample is problem.rows or problem.tilt is not None:
            return problem.zeros()
        pilot = Newton(problem.changed(rows=self.sample))
        pilot.descend(0.02 * pilot.objective, max_steps=3)
        return pilot.descend(0.02 * pilot.objective, max_steps=8).weights

    def _step(self) -> None:
        problem, point = self.problem, self.point
        fresh = self.model is None
        model = self.model or self._hessian()
        slope = float(np.linalg.norm(problem.penalty.steepest(point.weights, point.gradient)))
        orthant = isinstance(model, ProductHessian) and problem.penalty.has_l1
        damping = 0.0 if problem.loss.quadratic and not orthant else self.damping * slope / problem.unit
        accuracy = min(max((self.promised / (abs(point.objective) or 1.0)) ** 0.25, 0.02), 0.3)
        if isinstance(model, ProductHessian):
            model.rounds = 5 if self.cut_short else 0
        step = model.step(point, damping, accuracy)
        promised = abs(promise(problem, point, step))  # an orthant step may overshoot zero, where the search stops it
        self.point, length = line_search(problem, point, step, orthant)
        self.contraction, self.promised = promised / self.promised if self.promised > 0 else 1.0, promised
        self.products += model.products
        self.cut_short |= length < 1

        self.damping = self.damping / 4 if length == 1 else min(max(self.damping, 1e-4) * 4 / (length or 0.01), 1e3)
        sampled, quick = self.sample is not problem.rows, length == 1 and self.contraction < 0.05
        constant = problem.loss.quadratic and not sampled and (model.products == 0 or not self._products_are_slow())
        self.model = model if constant or (sampled and quick and self.iterations) else None
        if sampled and fresh and (length < 1 or self.contraction > 0.25):
            self.sample = _sample(problem, 3 * len(self.sample))
        if length == 0 and not sampled and (damping == 0 or self.damping >= 1e3 or promised <= 1e-12 * point.objective):
            self.stopped = NO_PROGRESS
        if separates(problem, self.point):
            self.stopped = SEPARABLE

    def _hessian(self) -> Hessian:
        problem, rows = self.problem, self.sample
        precision = problem.rows.matrix.precision
        if problem.form is not None:
            basis = basis_for(problem, precision)
            return MatrixHessian(problem, 2 * (problem.form.gram if basis is None else np.eye(len(basis))), basis)
        curvature = problem.loss.derivatives(rows.scores(self.weights), rows.target)[2]
        model = hessian(problem, rows, curvature, precision, insist=self._products_are_slow())
        if rows is not problem.rows and isinstance(model, MatrixHessian) and model.basis is None:
            # A rare level that the sample missed would look flat. In all rows, its column has variance 1.
            missed = 1 - rows.gram_diagonal()
            typical = rows.mean(curvature)[:, None] * np.where(missed > 0.5, missed, 0.0)
            model.matrix[np.diag_indices_from(model.matrix)] += typical.ravel()
        return model

    def _products_are_slow(self) -> bool:
        """Whether the passes of conjugate gradients have cost as much as some factorisations of the Hessian."""
        rows = self.problem.rows
        return self.products >= max(300, (self.problem.outputs * rows.width) ** 3 / (30 * rows.matrix.size + 1))

    def _settled(self) -> bool:
        """The gap bounds J, not the weights. Where it is cheap, one more step gives them twice the digits."""
        return (
            not self.problem.is_small
            or self.problem.loss.quadratic
            or self.promised <= self.problem.allowed_gap(self.objective)
        )

    def _promising(self) -> bool:
        allowed = self.problem.allowed_gap(self.objective)
        if self.problem.form is not None or self.promised <= 1e-6 * allowed:
            return True
        if self.problem.penalty.is_zero:
            return self.promised * min(self.contraction, 1) <= allowed / 10 and self._settled()
        return self._settled() and estimated_gap(self.problem, self.point) <= allowed / 2


def _sample(problem: Problem, count: int) -> Rows:
    """About `count` rows, or all of them where a copy would be large or save little."""
    rows = problem.rows
    count = min(max(count, 2000), len(rows) // 8) if count <= ROWS_PER_WEIGHT * rows.width else count
    if problem.form is not None or problem.is_small or not is_explicit(problem):
        return rows
    if not 20 * rows.width <= count <= len(rows) // 8:
        return rows
    # One row from each of `count` equal runs, so that sorted or periodic data is fairly represented.
    edges = np.arange(count + 1) * len(rows) // count
    positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return rows.take(positions) if float(rows.share[positions].sum()) > 0.2 * count / len(rows) else rows
