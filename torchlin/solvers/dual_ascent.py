"""Stochastic dual coordinate ascent (Hsieh et al. 2008; Shalev-Shwartz and Zhang 2013)."""

from typing import Any

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import Loss, WithOffset
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import FEW_ROWS, is_explicit
from torchlin.problem.problem import Problem
from torchlin.rows.dual_pass import DualPass
from torchlin.rows.sparse import SparseMatrix
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.newton import LARGEST_MATRIX
from torchlin.solvers.outputs import start_solver
from torchlin.solvers.smooth.cd import WorkingSets
from torchlin.solvers.smooth.newton import Newton

FEW_SPARSE_ROWS = 300
"""Up to this many sparse rows, Newton's method with one equation per row costs as little, and is more exact."""
ROUNDS_PER_STEP = 15
"""More rounds between two reports save passes for J, and notice later that progress is slow."""
FOCUS = 0.75
"""Rows are revisited in proportion to this power of their ascent. A higher one spends more on the few slowest rows."""
SLOW = 0.03
"""On a smooth loss, Newton's method is faster than steps that multiply the gap by more than this."""
SPREAD = 0.05
"""Where under this share of the rows holds the ascent, as duplicates with unlike labels do, revisiting them pays."""


def suits_dual(problem: Problem) -> bool:
    """Whether `DualAscent` applies, and there are so many rows, and yet more weights, that a matrix is slow."""
    loss, rows, penalty = problem.loss, problem.rows, problem.penalty
    if loss.quadratic or not penalty.curvature.any():
        return False
    if loss.smooth and penalty.is_smooth and isinstance(rows.matrix, SparseMatrix):
        takes_labels = loss.log_odds is not None and not (loss.soft or isinstance(loss, WithOffset))
        has_step = loss.quadratic_conjugate or (takes_labels and loss.kernel is not None)
        weights = rows.width * (problem.outputs if loss.coupled else 1)
        is_wide = FEW_SPARSE_ROWS < len(rows) < weights and not is_explicit(problem)
        return has_step and is_wide and not rows.sharded  # in Newton's method the processes need not take turns
    return loss.quadratic_conjugate and (FEW_ROWS if loss.smooth else LARGEST_MATRIX) < len(rows) < rows.width


class DualAscent(Solver):
    """Maximises D(u) = −mean loss*(u) − R*(−mean u·z) over one row's multipliers u at a time. It needs an L2 term.

    Wide rows are nearly orthogonal, so each row's step disturbs the others little. A round is one pass over all rows,
    and half a pass over those that have lately gained most (Csiba, Qu and Richtárik 2015). The multipliers are the
    certificate's dual point. Where rounds gain little on sparse rows and a smooth loss, as when one raw column dwarfs
    the rest, Newton's method takes over. Otherwise, if the conjugate is quadratic, whole steps get Nesterov's momentum
    with restarts (O'Donoghue and Candès 2015). Only `auto` picks it: for many rows and more weights, as in text.
    """

    name = "dual"
    takes = ("kink", "l1")
    max_iter = 1000
    checkpointed = ("spread", "streak")

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self.passes = DualPass(problem.rows, problem.loss, problem.elastic_net, problem.outputs)
        self.pool = np.flatnonzero(self.passes.share)
        self.intercept = self.weights[:, -1]
        """That of the multipliers' weights, which `point` holds only if they are the best so far."""
        self.spread = 1.0
        """Over about what share of the rows the latest pass's ascent was spread."""
        self.streak, self.previous = 0, self.passes.dual
        """For the momentum: how many steps have gone the same way, and the multipliers before the latest."""
        self.primal: Solver | None = None
        """The solver that has taken over, if any."""
        if start is not None:
            self._start_warm()

    @classmethod
    def is_joint(cls, loss: Loss) -> bool:
        return loss.has_classes  # quantities may have unlike scales, and each should meet `tol`

    def certify(self) -> None:
        if self.primal is not None:
            self.primal.certify()
            self.bound = max(self.bound, self.primal.bound)
        elif not self.proved:
            dual = self.problem.rows.array(self.passes.dual)
            self.bound = max(self.bound, bound_from(self.problem, self.weights, dual))

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.primal is not None:
            return state | {"primal": self.primal.state_dict()}
        # One process writes the checkpoint, so sharded rows go without their multipliers.
        per_row = {"rows": self.passes.state, "previous": self.previous, "intercept": self.intercept}
        return state if self.problem.rows.sharded else state | per_row

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "parts" in state:  # an earlier release solved for each class by itself
            state = state | {"weights": np.vstack([part["weights"] for part in state["parts"]])}
        super().load_state_dict(state)
        if "primal" in state:
            self._hand_over().load_state_dict(state["primal"])
        elif np.shape(state.get("rows", ())) == self.passes.state.shape and not self.problem.rows.sharded:
            self.passes.restore(state["rows"])
            self.previous, self.intercept = state["previous"], state["intercept"]
            self._match()
        else:
            self.streak = 0
            self._start_warm()

    def _start_warm(self) -> None:
        """Start from the slopes at `point`, unless they prove less than multipliers of zero."""
        problem, point, rows = self.problem, self.point, self.problem.rows
        if problem.estimated_gap(point) < point.objective:
            scores = to_numpy(rows.scores(point.weights))
            is_slope = problem.loss.quadratic_conjugate
            self.passes.restore(problem.loss.derivatives(scores, to_numpy(rows.target))[1] if is_slope else scores)
            self.intercept = point.weights[:, -1]
            self.passes.match(point.gradient, self.intercept)

    def _step(self) -> None:
        if self.primal is None and self.iterations and self._newton_is_faster():
            self._hand_over()
        if self.primal is not None:
            self.primal.step()
            self.point, self.stopped = self.primal.point, self.primal.stopped
            self.bound = max(self.bound, self.primal.bound)
            return
        passes, before = self.passes, self.passes.dual
        if self.streak > 1 and self.problem.loss.quadratic_conjugate:
            passes.restore(before + (self.streak - 1) / (self.streak + 2) * (before - self.previous))
        if self.iterations:
            self._match()  # also so that rounding errors do not add up
        ahead = passes.dual
        self._ascend()
        agreement = self.problem.rows.comm.sum((passes.share @ ((passes.dual - ahead) * (passes.dual - before))).sum())
        self.streak, self.previous = self.streak + 1 if agreement > 0 else 0, before
        weights = self.passes.weights
        self.intercept = weights[:, -1]
        self.point = min(self.point, self.problem.evaluate(weights), key=lambda point: point.objective)

    def _ascend(self) -> None:
        passes, generator = self.passes, np.random.default_rng(self.iterations)
        priority, previous = np.zeros(len(passes.share)), 0.0
        for _ in range(ROUNDS_PER_STEP):
            objective, gap = passes.run(generator, self.pool)
            ascents = passes.ascents / (passes.ascents.sum() or 1.0)
            self.spread = 1 / (self.problem.rows.comm.sum(len(self.pool) * (ascents @ ascents)) or 1.0)
            # The gap was measured during the pass, so each further half of a round leaves less than it says.
            contraction, previous = gap / previous if 0 < gap < previous else 1.0, gap
            allowed = self.problem.allowed_gap(min(abs(objective), self.objective)) / 2
            if gap * contraction**0.25 <= allowed:
                break
            gains = ascents**FOCUS
            priority = priority / 2 + gains / (gains.sum() or 1.0)
            passes.run(generator, _draw(generator, priority, len(self.pool) // 2))
            if gap * contraction**0.75 <= allowed:
                break

    def _match(self) -> None:
        rows = self.problem.rows
        self.passes.match(rows.correlate(rows.array(self.passes.dual)), self.intercept)

    def _newton_is_faster(self) -> bool:
        """Dense rows that slow the rounds down are correlated, which slows conjugate gradients even more."""
        is_slow = self.objective - self.bound > SLOW**self.iterations * self.objective
        # With a limited slope or a margin, Newton's method keeps guessing which rows are curved.
        is_better = self.spread > SPREAD or not self.problem.loss.quadratic_conjugate
        return is_slow and is_better and self.problem.loss.smooth and self.passes.is_sparse

    def _hand_over(self) -> Solver:
        self.primal = start_solver(WorkingSets if self.problem.penalty.has_l1 else Newton, self.problem, self.weights)
        self.name = self.primal.name  # type: ignore[misc]
        return self.primal

    def _may_converge(self) -> bool:
        return self.primal is None  # the other solver decides for itself when a certificate is worth its pass


def _draw(generator: np.random.Generator, priority: np.ndarray, count: int) -> np.ndarray:
    """About `count` sorted row numbers, in which each row occurs in proportion to its priority."""
    reached = np.floor(np.cumsum(priority) * (count / (priority.sum() or 1.0)) + generator.random())
    return np.repeat(np.arange(len(priority)), np.diff(reached, prepend=0).astype(np.intp))
