"""Stochastic gradient descent (Robbins and Monro 1951), on batches of any size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.problem.problem import EPS, Point
from torchlin.solvers.linalg.spectrum import gram_times, largest_eigenvalue
from torchlin.solvers.textbook.base import check_positive, check_whole
from torchlin.solvers.textbook.sampling import Stochastic, check_sampling

FASTER, SLOWER = 1.1, 0.7
"""What the automatic rate is multiplied by after an epoch that lowers J, and after one that does not.

A deeper cut sheds the noise in fewer epochs, but stalls sooner on ill-conditioned columns.
"""
END = 2.0
"""An epoch's last rate, times the curvature and the number of steps. The weights then remember about one epoch."""


class StochasticGradient(Stochastic):
    """W ← W − η·(g + l2·W), for the mean gradient g of a batch, followed by a cumulative step for L1.

    The rate η is `lr`, or t0/(t + t1) at update t = 0, 1, …, or automatic. The automatic rate falls within each epoch,
    from a peak that makes progress to an end that leaves little noise; the peak is cut whenever J fails to fall.
    A step costs the values stored in its rows, and an epoch one more pass for J. `auto` never picks this.
    """

    name = "sgd"
    takes = ("kink", "l1")
    max_iter = 100
    joint = False  # an output in dollars and one in fractions need different rates

    @dataclass(frozen=True)
    class Options:
        batch_size: int = 1
        sampling: str = "shuffle"
        t0: float | None = None
        t1: float | None = None
        seed: int = 0

        def __post_init__(self) -> None:
            check_whole("batch_size", self.batch_size, 1)
            check_sampling(self.sampling)
            check_positive("t0", self.t0)
            check_positive("t1", self.t1)
            check_whole("seed", self.seed, 0)
            if (self.t0 is None) != (self.t1 is None):
                raise InputError("solver_options: the rate t0/(t + t1) needs both t0 and t1. Give both, or neither.")

    @classmethod
    def follows_textbook(cls, lr: float | None, options: Any) -> bool:
        if lr is not None and options.t0 is not None:
            raise InputError("lr sets a constant rate, and t0 and t1 set a falling one. Give only one of the two.")
        return lr is not None or options.t0 is not None

    @lazy
    def batch_size(self) -> int:
        return min(int(self.options.batch_size), int(np.count_nonzero(self.row_pass.share)))

    @property
    def largest_fixed_rate(self) -> float:
        return self.given or (self.options.t0 / self.options.t1 if self.fixed else 0.0)

    def safe_rate(self) -> float:
        # A short last batch is averaged over its own rows, so it is the one that limits a fixed rate.
        return 0.5 / self._smoothness(len(self.pool.rows) % self.batch_size or self.batch_size)

    def _advice(self, rate: float) -> tuple[str, str]:
        if self.given is not None:
            return super()._advice(rate)
        t0, t1 = self.options.t0, self.options.t1
        return f"t0={t0:g} and t1={t1:g}", f"Use t0={rate * t1:g} and t1={t1:g}"

    def _smoothness(self, batch_size: int) -> float:
        """The curvature that a batch can be expected to have: between that of one row and that of all."""
        draws = len(self.pool.rows)
        alone = 1 / batch_size
        if self.options.sampling == "shuffle" and draws > 1:
            alone *= (draws - batch_size) / (draws - 1)
        together = (1 - alone) * self._mean_smoothness if alone < 1 else 0.0
        return alone * self.row_smoothness + together + float(self.row_pass.l2.max())

    @lazy
    def _mean_smoothness(self) -> float:
        row_pass = self.row_pass

        def times(direction: np.ndarray) -> np.ndarray:
            return row_pass.gradient_to_steps(gram_times(self.problem, row_pass.from_steps(direction)))

        return self.curvature * (largest_eigenvalue(times, self.problem.rows.width, rounds=10) or 1.0)

    def _epoch(self) -> np.ndarray:
        order, size = self.order(self.options.sampling), self.batch_size
        steps = -(-len(order) // size)
        if self.given is not None:
            rates = np.full(steps, float(self.given))
        elif self.fixed:
            rates = self.options.t0 / (self.iterations * steps + np.arange(steps) + float(self.options.t1))
        else:
            rates = self._automatic_rates(steps)
        self.lr = float(rates[-1])
        if not self.fixed:  # the rows of a short last batch should count no more than the others
            rates[-1] *= (len(order) - (steps - 1) * size) / size
        return self.row_pass.sgd(self.weights, order, self.pool.factor, size, rates)

    def _automatic_rates(self, steps: int) -> np.ndarray:
        peak = self.step_multiplier / self._smoothness(self.batch_size)
        end = min(peak, END / (self.curvature * steps))
        exponents = np.linspace(math.log(peak), math.log(end), steps, endpoint=False)
        return np.exp(exponents, out=exponents)

    def _adapt(self, point: Point) -> bool:
        factor = FASTER if point.objective < self.objective else SLOWER
        self.step_multiplier = min(max(self.step_multiplier * factor, EPS), 1.0)
        return point.objective <= self.ceiling
