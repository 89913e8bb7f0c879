"""SAG (Le Roux, Schmidt and Bach 2012) and SAGA (Defazio, Bach and Lacoste-Julien 2014)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from torchlin.problem.problem import Point, Problem
from torchlin.solvers.textbook.base import check_whole
from torchlin.solvers.textbook.sampling import Stochastic, check_sampling


class Sag(Stochastic):
    """W ← W − η·(ḡ + l2·W), where ḡ is the mean of the gradients that the rows had when each was last drawn.

    A row's gradient is its slope times its features, so the memory is one number per row and output. It starts at
    zero. Rows are drawn with replacement, since a shuffle makes SAG unstable. The automatic rate is 1/L, for the
    largest curvature L of one draw. A step costs the values stored in its row. `auto` never picks this.
    """

    name = "sag"
    max_iter = 1000
    checkpointed = (*Stochastic.checkpointed, "memory", "mean")
    rate_factor: ClassVar[float] = 1.0
    """The automatic rate, times L."""
    memory: np.ndarray
    """Each row's latest slopes."""
    mean: np.ndarray
    """ḡ, on the columns that the steps see."""

    @dataclass(frozen=True)
    class Options:
        seed: int = 0

        def __post_init__(self) -> None:
            check_whole("seed", self.seed, 0)

    def __init__(self, problem: Problem, start: np.ndarray | None = None, **settings: Any) -> None:
        super().__init__(problem, start, **settings)
        self._forget()

    def safe_rate(self) -> float:
        return self.rate_factor / (self.row_smoothness + float(self.row_pass.l2.max()))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The mean must be that of the memory on these rows. If they have changed, it would lead to another optimum."""
        super().load_state_dict(state)
        rows = self.problem.rows
        if self.memory.shape != (len(rows), self.problem.outputs):
            self._forget()
            return
        mean = self.row_pass.gradient_to_steps(rows.correlate(rows.array(self.memory)))
        if abs(mean - self.mean).max() > 1e-10 * abs(self.memory).max():
            self.mean = mean

    def _draw(self) -> tuple[np.ndarray, np.ndarray]:
        """The coming epoch's rows, and how much of the change in a row's gradient enters its own step."""
        return self.order("replacement"), self.row_pass.share

    def _epoch(self) -> np.ndarray:
        self.lr = float(self.given or self.step_multiplier * self.safe_rate())
        order, factor = self._draw()
        weights, self.memory, self.mean = self.row_pass.sag(
            self.weights, order, factor, self.lr, self.memory, self.mean
        )
        return weights

    def _adapt(self, point: Point) -> bool:
        """J need not fall in every epoch, but it stays near or below its first value unless L was too low."""
        if point.objective <= 10 * self.ceiling:
            return True
        self.step_multiplier /= 2
        self._forget()
        return False

    def _forget(self) -> None:
        self.memory = np.zeros((len(self.problem.rows), self.problem.outputs))
        self.mean = self.problem.zeros()


class Saga(Sag):
    """W ← soft(W − η·(g − g_old + ḡ + l2·W), η·l1), for a row's gradient g and its remembered gradient g_old.

    Unlike SAG's, this direction is unbiased, which allows the proximal step and so exact zeros. The automatic rate is
    1/(2L). The memory and the cost are SAG's. `auto` never picks this.
    """

    name = "saga"
    takes = ("l1",)
    rate_factor = 0.5

    @dataclass(frozen=True)
    class Options(Sag.Options):
        sampling: str = "replacement"

        def __post_init__(self) -> None:
            super().__post_init__()
            check_sampling(self.sampling)

    def _draw(self) -> tuple[np.ndarray, np.ndarray]:
        return self.order(self.options.sampling), self.pool.factor
