"""Newton's method for the losses with a kink, where the rows do not far outnumber the columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchlin.objective.arrays import Array, divide_or_zero, to_numpy
from torchlin.problem.duality import bound_from
from torchlin.problem.problem import Problem
from torchlin.solvers.base import Solver
from torchlin.solvers.nonsmooth.design import Design
from torchlin.solvers.smooth.line_search import NO_PROGRESS

Solve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
SIDES = np.array([-1.0, 1.0])[:, None, None]
"""How the room to the upper limit, and to the lower, changes as a multiplier grows."""
TO_BOUNDARY = 0.995
"""How much of the way to the boundary a step may go. More saves steps, but can leave the iterate badly centred."""
ZEROS_SETTLED = 1e-10
"""The complementarity, as a share of J, at which it is clear which weights are zero."""
SPREAD = 0.2
"""How far inside the boundary a start from given weights lies, in mean residuals. Less saves steps, but can jam."""
PATIENCE = 5
"""Steps without improvement before giving up. Near the optimum, rounding can stall a few before one succeeds."""


class Iterates:
    """A primal-dual interior-point method, with the predictor and corrector of Mehrotra (1992).

    Each row's loss, and each weight's L1 term, is a kink: max a·r over a multiplier a between two limits. Split r into
    two positive parts. At the optimum each part is zero unless a is at its limit, so part·room = 0, for a's distance
    `room` from the limit. A step is Newton's on part·room = μ, for a μ that falls to zero. It costs one weighted
    Gram matrix, of the columns or the rows. About 20 steps are always needed, and a warm start saves none of them.

    It advances a batch of independent fits, each to one of the problem's `outputs` at a multiple of the problem's α.
    Arrays have a row per fit. Their columns are the weights, or the kinks: first the rows', then the L1 terms'.
    """

    def __init__(
        self, design: Design, outputs: np.ndarray, multiples: np.ndarray, start: np.ndarray | None = None
    ) -> None:
        """A `start` helps only a single fit whose rows all lie near the kink at those weights."""
        problem, comm = design.problem, design.rows.comm
        self.design, self.problem, self.count = design, problem, len(design.weighted)
        self.penalised = np.flatnonzero(problem.elastic_net.l1)
        self.l2 = np.outer(multiples, problem.elastic_net.l2)
        l1 = np.outer(multiples, problem.elastic_net.l1[self.penalised])
        self.target = to_numpy(problem.rows.target)[design.weighted].T[outputs]
        low, high = (np.broadcast_to(design.share * end, self.target.shape) for end in problem.loss.domain(self.target))
        self.iterate = np.zeros_like(self.l2) if start is None else start
        self.multiplier = np.hstack([(low + high) / 2, 0 * l1])
        self.room = np.tile(np.hstack([(high - low) / 2, l1]), (2, 1, 1))
        """From each multiplier to its upper limit, and to its lower."""
        self.residual = self._residual()
        self.all_rows = int(comm.sum(self.count))
        unit = problem.unit if start is None else SPREAD * comm.sum(design.share @ abs(self.residual[0, : self.count]))
        typical = unit * comm.sums((high - low).sum(axis=1))[0] / self.all_rows
        self.parts = np.stack([self.residual, -self.residual]).clip(0) + typical[:, None] / self.room
        self.complementarity = self._total(self.parts, self.room)

    def restore(self, iterate: np.ndarray, multiplier: np.ndarray, room: np.ndarray, parts: np.ndarray) -> None:
        self.iterate, self.multiplier, self.room, self.parts = iterate, multiplier, room, parts
        self.residual, self.complementarity = self._residual(), self._total(parts, room)

    def keep(self, fits: np.ndarray) -> None:
        """Drop all other fits from the batch."""
        self.l2, self.target = self.l2[fits], self.target[fits]
        self.restore(self.iterate[fits], self.multiplier[fits], self.room[:, fits], self.parts[:, fits])

    @np.errstate(all="ignore")  # a step that is not finite, as at an exact fit, is not taken
    def step(self) -> None:
        parts, room, slack = self.parts, self.room, self.complementarity
        products, signed = parts * room, SIDES / room
        solve = self._factorise(parts[1] * signed[1] - parts[0] * signed[0])
        imbalance = self._correlate(self.multiplier) + self.l2 * self.iterate
        if self.problem.linear_term is not None:
            imbalance += self.problem.linear_term

        # The changes of room and parts are relative. The predictor aims at μ = 0, and shows how far μ can fall.
        room_change = signed * solve(imbalance, self.residual)[1]
        part_change = -1 - room_change
        length = 1 / self._overshoot(room_change, part_change, 1.0)
        second_order = length**2 * room_change * part_change
        left = 1 - length[:, 0] + self._total(products, second_order) / slack
        centre = left**3 * slack / (2 * (self.all_rows + len(self.penalised)))

        wanted = centre[:, None] / products - second_order
        weights, multiplier = solve(imbalance, self.residual - parts[0] * wanted[0] + parts[1] * wanted[1])
        room_change = signed * multiplier
        part_change = wanted - 1 - room_change
        length = TO_BOUNDARY / self._overshoot(room_change, part_change, TO_BOUNDARY)
        failed = ~np.isfinite(length * weights).all(axis=1)
        if failed.any():
            length[failed] = weights[failed] = multiplier[failed] = room_change[:, failed] = part_change[:, failed] = 0
        room, parts = room * (1 + length * room_change), parts * (1 + length * part_change)
        self.restore(self.iterate + length * weights, self.multiplier + length * multiplier, room, parts)

    def sparse_weights(self) -> np.ndarray:
        """A weight whose multiplier stays clear of its limits is on its way to zero, and is put there."""
        room, weights = self.room[..., self.count :], self.iterate.copy()
        clearance, size = room.min(axis=0) / room.mean(axis=0), abs(weights).max(axis=1, keepdims=True)
        penalised = weights[:, self.penalised]
        negligible = abs(penalised) < clearance * 1e-3 * size.clip(1e-3 * self.problem.unit)
        weights[:, self.penalised] = np.where(negligible, 0.0, penalised)
        return weights

    def _overshoot(self, room_change: np.ndarray, part_change: np.ndarray, least: float) -> np.ndarray:
        """How many times a full step would cover the way to the boundary, as a column."""
        lowest = np.minimum(room_change.min(axis=0), part_change.min(axis=0)).min(axis=1, initial=-least)
        return self.problem.rows.comm.each(-lowest).max(axis=0)[:, None]

    def _total(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Σ left·right over both sides of all kinks. Each process has those of its own rows, and of all weights."""
        of_rows, of_weights = (np.vecdot(left[..., k], right[..., k]) for k in np.s_[: self.count, self.count :])
        return self.problem.rows.comm.sums(of_rows.sum(axis=0))[0] + of_weights.sum(axis=0)

    def _factorise(self, scaling: np.ndarray) -> Solve:
        """Solves Aᵀ·Δa + L2·Δw = −imbalance and scaling·Δa − A·Δw = excess, where A maps weights to kinks."""
        problem, ridge = self.problem, self.l2.copy()
        ridge[:, self.penalised] += 1 / scaling[:, self.count :]
        by_columns = self.count >= problem.rows.width or problem.penalty.is_zero or problem.rows.sharded
        return (self._by_columns if by_columns else self._by_rows)(scaling, ridge)

    def _by_columns(self, scaling: np.ndarray, ridge: np.ndarray) -> Solve:
        inverse = self.design.by_columns(1 / scaling[:, : self.count], ridge)

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            weights = -inverse(imbalance + self._correlate(excess / scaling))
            return weights, (excess + self._scores(weights)) / scaling

        return solve

    def _by_rows(self, scaling: np.ndarray, ridge: np.ndarray) -> Solve:
        design, count, metric = self.design, self.count, divide_or_zero(1, ridge)
        inverse = design.by_rows(metric, scaling[:, :count])
        ones = inverse(np.ones_like(self.target))

        def solve(imbalance: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            side = imbalance.copy()
            side[:, self.penalised] += (excess / scaling)[:, count:]
            of_rows = inverse(excess[:, :count] - design.scores(metric * side))
            # The intercept has no ridge to divide by. Its step is the one that balances the multipliers.
            intercept = -(side[:, -1] + of_rows.sum(axis=1)) / ones.sum(axis=1) * design.rows.coordinates.intercept
            of_rows += intercept[:, None] * ones
            weights = -metric * (side + design.correlate(of_rows))
            weights[:, -1] += intercept
            return weights, np.hstack([of_rows, (excess[:, count:] + weights[:, self.penalised]) / scaling[:, count:]])

        return solve

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        return np.hstack([self.design.scores(weights), weights[:, self.penalised]])

    def _residual(self) -> np.ndarray:
        residual = self._scores(self.iterate)
        residual[:, : self.count] -= self.target
        return residual

    def _correlate(self, multiplier: np.ndarray) -> np.ndarray:
        total = self.design.correlate(multiplier[:, : self.count])
        total[:, self.penalised] += multiplier[:, self.count :]
        return total


class InteriorPoint(Solver):
    """`Iterates` for one fit. It keeps the best weights and the best bound that they have given."""

    checkpointed = ("idle",)
    per_row = True

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self.iterates = Iterates(Design(problem), np.zeros(1, int), np.ones(1))
        self.idle = 0
        """For how many steps neither J nor the bound has improved."""

    @property
    def done(self) -> bool:
        """Steps go on past `tol` while they are cheap, or while weights may still fall to zero."""
        enough = 1e-13 if self.problem.is_small else ZEROS_SETTLED if self.problem.penalty.has_l1 else np.inf
        tight = self.proved and self._complementarity <= enough * max(self.objective, 1e-3 * self.problem.baseline)
        return bool(self.stopped) or tight

    @property
    def dual(self) -> Array:
        dual = self.iterates.design.per_row(self.iterates.multiplier[:, : self.iterates.count])
        return self.problem.loss.confine(dual, self.problem.rows.target)

    def certify(self) -> None:
        bound = bound_from(self.problem, self.iterates.iterate, self.dual, thorough=self.idle > 1)
        self.idle = 0 if bound > self.bound else self.idle
        self.bound = max(self.bound, bound)

    def state_dict(self) -> dict[str, Any]:
        own = self.iterates
        stored = {
            "iterate": own.iterate,
            "multiplier": own.multiplier[0],
            "room": own.room[:, 0],
            "parts": own.parts[:, 0],
        }
        return super().state_dict() | ({} if self.problem.rows.sharded else stored)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self._can_restore(state):
            self.iterates.restore(
                state["iterate"], *(state[name][..., None, :] for name in ("multiplier", "room", "parts"))
            )

    def _can_restore(self, state: dict[str, Any]) -> bool:
        return (
            super()._can_restore(state) and np.shape(state.get("multiplier", ())) == self.iterates.multiplier[0].shape
        )

    def _may_converge(self) -> bool:
        return self._complementarity <= 10 * self.problem.allowed_gap(self.objective)

    @property
    def _complementarity(self) -> float:
        return float(self.iterates.complementarity[0])

    def _step(self) -> None:
        self.iterates.step()
        with np.errstate(all="ignore"):
            point = self.problem.evaluate(self.iterates.sparse_weights())
        self.idle = self.idle + 1 if self._may_converge() and point.objective >= self.objective else 0
        if point.objective <= self.objective:
            self.point = point
        if self.idle > PATIENCE or self._complementarity <= 1e-30 * self.problem.baseline:
            self.stopped = NO_PROGRESS
