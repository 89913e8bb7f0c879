"""Newton's method for the losses with a kink, where the rows do not far outnumber the columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from torchlin.objective.arrays import Array, divide_or_zero, to_numpy
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import basis_for, cholesky
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.smooth.line_search import NO_PROGRESS

Solve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
TO_BOUNDARY = 0.995
"""How much of the way to the boundary a step may go. More saves steps, but can leave the iterate badly centred."""
PATIENCE = 5
"""Steps without improvement before giving up. Near the optimum, rounding can stall a few before one succeeds."""


class InteriorPoint(Solver):
    """A primal-dual interior-point method, with the predictor and corrector of Mehrotra (1992).

    Each row's loss, and each weight's L1 term, is a kink: max a·r over a multiplier a between two limits. Split r into
    two positive parts. At the optimum each part is zero unless a is at its limit, so part·room = 0, for a's distance
    `room` from the limit. A step is Newton's on part·room = μ, for a μ that falls to zero. It costs one weighted
    Gram matrix, of the columns or the rows. About 20 steps are always needed, and a warm start saves none of them.
    """

    checkpointed = ("iterate", "multiplier", "room", "parts", "idle")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows, l1 = problem.rows, problem.elastic_net.l1
        share, self.target = to_numpy(rows.share), to_numpy(rows.target)
        self.weighted, self.penalised = np.flatnonzero(share), np.flatnonzero(l1)
        self.share, self.count = share[self.weighted], len(self.weighted)
        self.limits = [np.broadcast_to(limit, self.target.shape) for limit in problem.loss.domain(self.target)]
        low, high = (self.share * limit[self.weighted, 0] for limit in self.limits)
        self.iterate = problem.zeros()
        self.multiplier = np.append((low + high) / 2, 0 * l1[self.penalised])
        self.room = np.tile(np.append((high - low) / 2, l1[self.penalised]), (2, 1))
        """From each multiplier to its upper limit, and to its lower."""
        r = self._residual(self.iterate)
        self.all_rows = int(rows.comm.sum(self.count))
        typical = problem.unit * rows.comm.sum((high - low).sum()) / self.all_rows
        self.parts = np.stack([r, -r]).clip(0) + typical / self.room
        self.idle = 0
        """For how many steps neither J nor the bound has improved."""

    @property
    def done(self) -> bool:
        """Steps go on past `tol` while they are cheap, or while weights may still fall to zero."""
        enough = 1e-13 if self.problem.is_small else 1e-10 if len(self.penalised) else np.inf
        tight = self.proved and self._complementarity <= enough * max(self.objective, 1e-3 * self.problem.baseline)
        return bool(self.stopped) or tight

    @property
    def dual(self) -> Array:
        return self.problem.rows.array(self._per_row(self.multiplier[: self.count]).clip(*self.limits))

    def certify(self) -> None:
        bound = bound_from(self.problem, self.iterate, self.dual, thorough=self.idle > 1)
        self.idle = 0 if bound > self.bound else self.idle
        self.bound = max(self.bound, bound)

    def _may_converge(self) -> bool:
        return self._complementarity <= 10 * self.problem.allowed_gap(self.objective)

    @property
    def _complementarity(self) -> float:
        return self._total(self.parts * self.room)

    def _total(self, values: np.ndarray) -> float:
        """The sum over all kinks. Each process has those of its own rows, and those of all weights."""
        return self.problem.rows.comm.sum(values[:, : self.count].sum()) + float(values[:, self.count :].sum())

    @np.errstate(all="ignore")  # a step that is not finite, as at an exact fit, is not taken
    def _step(self) -> None:
        parts, room, slack = self.parts, self.room, self._complementarity
        scaling = (parts / room).sum(axis=0)
        solve = self._factorise(scaling)
        residual = self._residual(self.iterate)
        imbalance = self._correlate(self.multiplier) + self.problem.elastic_net.l2 * self.iterate

        def towards(products: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            wanted = products / room
            weights, multiplier = solve(imbalance, residual - wanted[0] + wanted[1])
            new_room = np.stack([-multiplier, multiplier])
            new_parts = wanted - parts - parts * new_room / room
            overshoot = self.problem.rows.comm.most(np.maximum(-new_room / room, -new_parts / parts))
            return max(overshoot, TO_BOUNDARY), weights, new_room, new_parts

        overshoot, _, new_room, new_parts = towards(np.zeros_like(room))
        length = 1 / max(overshoot, 1.0)
        left = self._total((parts + length * new_parts) * (room + length * new_room)) / slack
        overshoot, weights, new_room, new_parts = towards(
            left**3 * slack / (2 * (self.all_rows + len(self.penalised))) - length**2 * new_room * new_parts
        )
        length = TO_BOUNDARY / overshoot
        if np.isfinite(weights).all() and np.isfinite(length):
            self.iterate, self.multiplier = self.iterate + length * weights, self.multiplier + length * new_room[1]
            self.room, self.parts = room + length * new_room, parts + length * new_parts
        self._keep_if_better()
        if self.idle > PATIENCE or self._complementarity <= 1e-30 * self.problem.baseline:
            self.stopped = NO_PROGRESS

    def _keep_if_better(self) -> None:
        """A weight whose multiplier stays clear of its limits is on its way to zero, and is put there."""
        problem, weights = self.problem, self.iterate.copy()
        clearance = self.room[:, self.count :].min(axis=0) / problem.elastic_net.l1[self.penalised]
        weights[0, self.penalised[abs(weights[0, self.penalised]) < clearance * 1e-3 * abs(weights).max()]] = 0
        point = problem.evaluate(weights)
        self.idle = self.idle + 1 if self._may_converge() and point.objective >= self.objective else 0
        if point.objective <= self.objective:
            self.point = point

    def _factorise(self, scaling: np.ndarray) -> Solve:
        """Solves Aᵀ·Δa + L2·Δw = −imbalance and scaling·Δa − A·Δw = excess, where A maps weights to kinks."""
        problem = self.problem
        ridge = problem.elastic_net.l2.copy()
        ridge[self.penalised] += 1 / scaling[self.count :]
        by_columns = self.count >= problem.rows.width or problem.penalty.is_zero or problem.rows.sharded
        return (self._by_columns if by_columns else self._by_rows)(scaling, ridge)

    def _by_columns(self, scaling: np.ndarray, ridge: np.ndarray) -> Solve:
        rows, basis = self.problem.rows, basis_for(self.problem, self.problem.rows.precision)
        gram = rows.gram(rows.array(self._per_row(1 / scaling[: self.count])[:, 0]), basis)
        factor = cholesky(gram + (np.diag(ridge) if basis is None else (basis * ridge) @ basis.T))

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (side,) = imbalance + self._correlate(excess / scaling)
            side = side if basis is None else basis @ side  # it is empty if all columns are 0
            step = -(lapack.dpotrs(factor, side)[0] if len(side) else side)[None]
            weights = step if basis is None else step @ basis
            return weights, (excess + self._scores(weights)) / scaling

        return solve

    def _by_rows(self, scaling: np.ndarray, ridge: np.ndarray) -> Solve:
        problem, rows, count = self.problem, self.problem.rows, self.count
        inverse = divide_or_zero(1, ridge)
        products = rows.row_products(inverse) if len(self.penalised) else problem.row_kernel / problem.alpha
        factor = cholesky(products[np.ix_(self.weighted, self.weighted)] + np.diag(scaling[:count]))
        ones = lapack.dpotrs(factor, np.ones(count))[0]

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            side, multiplier = imbalance.copy(), np.zeros_like(excess)
            side[0, self.penalised] += (excess / scaling)[count:]
            multiplier[:count] = lapack.dpotrs(factor, (excess - self._scores(inverse * side))[:count])[0]
            # The intercept has no ridge to divide by. Its step is the one that balances the multipliers.
            intercept = -(side[0, -1] + multiplier.sum()) / ones.sum() * rows.coordinates.intercept
            multiplier[:count] += intercept * ones
            weights = -inverse * (side + self._correlate(multiplier))
            weights[0, -1] += intercept
            multiplier[count:] = (excess[count:] + weights[0, self.penalised]) / scaling[count:]
            return weights, multiplier

        return solve

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        return np.append(to_numpy(self.problem.rows.scores(weights))[self.weighted, 0], weights[0, self.penalised])

    def _residual(self, weights: np.ndarray) -> np.ndarray:
        residual = self._scores(weights)
        residual[: self.count] -= self.target[self.weighted, 0]
        return residual

    def _correlate(self, multiplier: np.ndarray) -> np.ndarray:
        rows = self.problem.rows
        total = rows.correlate(rows.array(self._per_row(multiplier[: self.count])))
        total[0, self.penalised] += multiplier[self.count :]
        return total

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        """Values of the rows that count, as a column for `Rows`, which multiplies by the shares itself."""
        column = np.zeros_like(self.target)
        column[self.weighted, 0] = values / self.share
        return column
