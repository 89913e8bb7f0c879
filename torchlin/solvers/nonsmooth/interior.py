"""Newton's method for the losses with a kink, where the rows do not far outnumber the columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from torchlin.objective.arrays import Array, to_numpy
from torchlin.problem.duality import bound_from
from torchlin.problem.hessian import basis_for, cholesky
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.smooth.line_search import NO_PROGRESS

Solve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class InteriorPoint(Solver):
    """A primal-dual interior-point method, with Mehrotra's correction.

    Each row's loss, and each weight's L1 term, is a kink: max a·r over a multiplier a between two limits. Split r into
    two positive parts. At the optimum each part is zero unless a is at its limit, so part·room = 0. A step is Newton's
    on part·room = μ, for a μ that falls to zero. It costs one weighted Gram matrix, of the columns or of the rows,
    whichever are fewer. About 20 steps are needed however hard the problem is, and a warm start saves none of them.
    """

    carried = ("iterate", "multiplier", "room", "parts", "idle")
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        rows, l1 = problem.rows, problem.elastic_net.l1
        share, self.target = to_numpy(rows.share), to_numpy(rows.target)
        self.live, self.kinked = np.flatnonzero(share), np.flatnonzero(l1)
        self.share, self.count = share[self.live], len(self.live)
        self.limits = [np.broadcast_to(limit, self.target.shape) for limit in problem.loss.domain(self.target)]
        low, high = (self.share * limit[self.live, 0] for limit in self.limits)
        self.iterate = problem.zeros()
        self.multiplier = np.append((low + high) / 2, 0 * l1[self.kinked])
        self.room = np.tile(np.append((high - low) / 2, l1[self.kinked]), (2, 1))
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
        enough = 1e-13 if self.problem.is_small else 1e-10 if len(self.kinked) else np.inf
        return bool(self.stopped) or (
            self.proved and self._slack <= enough * max(self.objective, 1e-3 * self.problem.baseline)
        )

    @property
    def dual(self) -> Array:
        return self.problem.rows.matrix.array(self._per_row(self.multiplier[: self.count]).clip(*self.limits))

    def certify(self) -> None:
        bound = bound_from(self.problem, self.iterate, self.dual, thorough=self.idle > 1)
        self.idle = 0 if bound > self.bound else self.idle
        self.bound = max(self.bound, bound)

    def _may_converge(self) -> bool:
        return self._slack <= 10 * self.problem.allowed_gap(self.objective)

    @property
    def _slack(self) -> float:
        return self._total(self.parts * self.room)

    def _total(self, values: np.ndarray) -> float:
        """The sum over all kinks. Each process has those of its own rows, and those of all weights."""
        return self.problem.rows.comm.sum(values[:, : self.count].sum()) + float(values[:, self.count :].sum())

    def _step(self) -> None:
        parts, room, slack = self.parts, self.room, self._slack
        softness = (parts / room).sum(axis=0)
        solve = self._factorise(softness)
        residual = self._residual(self.iterate)
        imbalance = self._correlate(self.multiplier) + self.problem.elastic_net.l2 * self.iterate

        def towards(products: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            wanted = products / room
            weights, multiplier = solve(imbalance, residual - wanted[0] + wanted[1])
            new_room = np.stack([-multiplier, multiplier])
            new_parts = wanted - parts - parts * new_room / room
            overshoot = self.problem.rows.comm.most(np.maximum(-new_room / room, -new_parts / parts))
            return max(overshoot, 0.995), weights, new_room, new_parts

        overshoot, _, new_room, new_parts = towards(np.zeros_like(room))
        length = 1 / max(overshoot, 1.0)
        left = self._total((parts + length * new_parts) * (room + length * new_room)) / slack
        overshoot, weights, new_room, new_parts = towards(
            left**3 * slack / (2 * (self.all_rows + len(self.kinked))) - length**2 * new_room * new_parts
        )
        length = 0.995 / overshoot
        if np.isfinite(weights).all() and np.isfinite(length):
            self.iterate, self.multiplier = self.iterate + length * weights, self.multiplier + length * new_room[1]
            self.room, self.parts = room + length * new_room, parts + length * new_parts
        self._keep_if_better()
        if self.idle > 5 or self._slack <= 1e-30 * self.problem.baseline:
            self.stopped = NO_PROGRESS

    def _keep_if_better(self) -> None:
        """A weight whose multiplier stays clear of its limits is on its way to zero, and is put there."""
        problem, weights = self.problem, self.iterate.copy()
        clearance = self.room[:, self.count :].min(axis=0) / problem.elastic_net.l1[self.kinked]
        weights[0, self.kinked[abs(weights[0, self.kinked]) < clearance * 1e-3 * abs(weights).max()]] = 0
        point = problem.evaluate(weights)
        self.idle = self.idle + 1 if self._may_converge() and point.objective >= self.objective else 0
        if point.objective <= self.objective:
            self.point = point

    def _factorise(self, softness: np.ndarray) -> Solve:
        """Solves Aᵀ·Δa + L2·Δw = −imbalance and softness·Δa − A·Δw = excess, where A maps weights to kinks."""
        problem = self.problem
        ridge = problem.elastic_net.l2.copy()
        ridge[self.kinked] += 1 / softness[self.count :]
        by_columns = self.count >= problem.rows.width or problem.penalty.is_zero or problem.rows.sharded
        return (self._by_columns if by_columns else self._by_rows)(softness, ridge)

    def _by_columns(self, softness: np.ndarray, ridge: np.ndarray) -> Solve:
        rows, basis = self.problem.rows, basis_for(self.problem, self.problem.rows.matrix.precision)
        gram = rows.gram(rows.matrix.array(self._per_row(1 / softness[: self.count])[:, 0]), basis)
        factor = cholesky(gram + (np.diag(ridge) if basis is None else (basis * ridge) @ basis.T))

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (pull,) = imbalance + self._correlate(excess / softness)
            step = -lapack.dpotrs(factor, pull if basis is None else basis @ pull)[0][None]
            weights = step if basis is None else step @ basis
            return weights, (excess + self._scores(weights)) / softness

        return solve

    def _by_rows(self, softness: np.ndarray, ridge: np.ndarray) -> Solve:
        problem, rows, count = self.problem, self.problem.rows, self.count
        inverse = np.divide(1, ridge, out=np.zeros_like(ridge), where=ridge > 0)
        products = rows.row_products(inverse) if len(self.kinked) else problem.row_kernel / problem.alpha
        factor = cholesky(products[np.ix_(self.live, self.live)] + np.diag(softness[:count]))
        ones = lapack.dpotrs(factor, np.ones(count))[0]

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pull, multiplier = imbalance.copy(), np.zeros_like(excess)
            pull[0, self.kinked] += (excess / softness)[count:]
            multiplier[:count] = lapack.dpotrs(factor, (excess - self._scores(inverse * pull))[:count])[0]
            # The intercept has no ridge to divide by. Its step is the one that balances the multipliers.
            intercept = -(pull[0, -1] + multiplier.sum()) / ones.sum() * rows.coordinates.intercept
            multiplier[:count] += intercept * ones
            weights = -inverse * (pull + self._correlate(multiplier))
            weights[0, -1] += intercept
            multiplier[count:] = (excess[count:] + weights[0, self.kinked]) / softness[count:]
            return weights, multiplier

        return solve

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        return np.append(to_numpy(self.problem.rows.scores(weights))[self.live, 0], weights[0, self.kinked])

    def _residual(self, weights: np.ndarray) -> np.ndarray:
        residual = self._scores(weights)
        residual[: self.count] -= self.target[self.live, 0]
        return residual

    def _correlate(self, multiplier: np.ndarray) -> np.ndarray:
        rows = self.problem.rows
        total = rows.correlate(rows.matrix.array(self._per_row(multiplier[: self.count])))
        total[0, self.kinked] += multiplier[self.count :]
        return total

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        """Values of the rows that count, as a column for `Rows`, which multiplies by the shares itself."""
        column = np.zeros_like(self.target)
        column[self.live, 0] = values / self.share
        return column
