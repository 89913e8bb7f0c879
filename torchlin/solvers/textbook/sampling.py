"""What the stochastic methods share: which rows an epoch draws, and how much each draw counts."""

from typing import Any, NamedTuple

import numpy as np

from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty
from torchlin.rows.stochastic import RowPass
from torchlin.solvers.textbook.base import Textbook

SAMPLINGS = ("shuffle", "replacement")
HEAVY = 2.0
"""A row is split if it has this many times the mean importance. Epochs then grow by at most a share 1/HEAVY."""


class Pool(NamedTuple):
    """The draws that make up an epoch."""

    rows: np.ndarray
    """The row of each draw. A row of weight zero has none."""
    factor: np.ndarray
    """Per row, what its gradient is multiplied by, so that the mean over the draws is the gradient of the loss."""


class Stochastic(Textbook):
    """A method that steps on rows drawn at random. The draws depend only on the seed and the epoch's number.

    At a fixed rate every row is equally likely, as in the textbook. The stable rate is then set by the row of largest
    importance, its weight times ‖z‖². So the automatic rate splits such a row into several lighter draws, which does
    not change J, and shrinks the columns whose L2 term has more curvature than the loss.
    """

    serial = True

    @classmethod
    def unsupported(cls, loss: Loss, penalty: Penalty) -> str | None:
        return super().unsupported(loss, penalty) or (None if loss.kernel else "a loss that has no compiled kernel")

    @property
    def batch_size(self) -> int:
        return 1

    @property
    def largest_fixed_rate(self) -> float:
        return self.given or 0.0

    @lazy
    def row_pass(self) -> RowPass:
        problem = self.problem
        stiffness = np.ones(problem.rows.width) if self.fixed else 1 + problem.penalty.curvature / self.curvature
        return RowPass(problem.rows, problem.loss, problem.elastic_net, 1 / np.sqrt(stiffness), self.largest_fixed_rate)

    @lazy
    def pool(self) -> Pool:
        share = self.row_pass.share
        draws = (share > 0).astype(np.intp)
        if not self.fixed and self._importance.any():
            limit = HEAVY * self.batch_size * self._importance.sum() / draws.sum()
            draws = np.maximum(draws, np.ceil(self._importance / limit).astype(np.intp))
        rows = np.arange(len(share)) if (draws == 1).all() else np.repeat(np.arange(len(share)), draws)
        return Pool(rows, share * len(rows) / np.maximum(draws, 1))

    @lazy
    def row_smoothness(self) -> float:
        """The largest curvature that the loss of one draw can have."""
        return self.curvature * (float((self.pool.factor * self._norms).max()) or 1.0)

    def order(self, sampling: str) -> np.ndarray:
        """The rows that the coming epoch draws."""
        generator = np.random.default_rng([self.options.seed, self.iterations])
        return self.row_pass.order(generator, self.pool.rows, replace=sampling == "replacement")

    @lazy
    def _norms(self) -> np.ndarray:
        return np.where(self.row_pass.share > 0, self.row_pass.square_norms(), 0.0)

    @lazy
    def _importance(self) -> np.ndarray:
        return self.row_pass.share * self._norms


def check_sampling(value: Any) -> None:
    if value not in SAMPLINGS:
        raise InputError(f'solver_options: sampling must be "shuffle" or "replacement", but is {value!r}.')
