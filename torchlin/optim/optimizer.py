"""The default optimizer: stochastic gradient descent with a preconditioner that is renewed for each epoch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import DivergenceError
from torchlin.optim.curvature import REMEMBERED, Objective
from torchlin.optim.preconditioners import Preconditioner
from torchlin.rows import serial_blas
from torchlin.storable import as_arrays, as_storable

LEAST_PASSES = 20
"""A run of fewer passes than this raises its rate to make up for them, and ends with more noise."""
PROXIMAL_STEPS = 8
"""Per epoch. One costs as much as factorising H; between two, zero weights drift a little."""
BACKTRACKING = (0.5, 0.25, 0.1, 0.03, 0.01, 0.0)
"""The parts of an epoch's move that are tried, in turn, if the whole of it raised the objective."""
SLOWER, FASTER, SLOWEST = 0.7, 1.5, 0.02
"""The change of the step multiplier after an epoch that raised the objective, after any other, and its least value."""


@dataclass
class Progress:
    """All that a checkpoint needs of the optimizer. Arrays have the shape of the variables."""

    step_multiplier: np.ndarray
    """For each term of the objective, a factor of at most 1 on the rate."""
    penalty_slope: np.ndarray
    """The subgradient of the penalty at the latest proximal step."""
    steps: int = 0
    moves: list[np.ndarray] = field(default_factory=list)
    """What the latest epochs added to the weights, the newest first."""
    start: np.ndarray | None = None
    """The weights at the start of the epoch, or None between epochs."""
    first_step: int = 0
    gradient_sum: np.ndarray | float = 0.0
    """Σ η·gradient over the epoch."""
    rate_sum: float = 0.0
    """Σ η over the epoch."""


class PreconditionedSGD(torch.optim.Optimizer):
    """w ← w − η·H⁻¹·gradient, where η is the batch's share of the rows times a rate that falls from `lr` to 0.

    An epoch at rate 1 thus travels about as far as one step of Newton's method, whatever the batch size, and the noise
    of its batches largely cancels. `lr` is 1 unless a scheduler changes it. A step reads `.grad`, and runs on the
    variables' device. The training loop calls `start_batch` before each batch and `end_epoch` after each epoch.

    A nonsmooth penalty is applied as in regularised dual averaging (Xiao 2010): the epoch's summed gradient meets its
    summed penalty, so the noise of one batch cannot move a weight off zero. Between two such proximal steps, the
    penalty's latest subgradient stands in for it.
    """

    def __init__(self, params: Iterable[Tensor], objective: Objective, gradient_scale: float = 1.0) -> None:
        """`gradient_scale` times `.grad` must be the gradient of the objective, summed over the step's rows."""
        super().__init__(params, {"lr": 1.0})
        plan = objective.plan
        self.gradient_scale, self.rows, self._latest_rows = gradient_scale, 0, 0
        self.peak = self.rate = max(1.0, LEAST_PASSES * plan.rows / (plan.steps * plan.step_rows))
        self.minimise(objective)

    def minimise(self, objective: Objective, steps: int = 0) -> None:
        """Start on this objective, at this step of its plan."""
        self.objective = objective
        self.preconditioner: Preconditioner | None = None
        self.progress = Progress(np.ones((objective.terms, 1)), np.zeros_like(objective.variables.read()), steps)

    def start_batch(self, rows: int) -> None:
        """Count the rows whose gradient the next step will find. The first batch of an epoch measures H."""
        self.rows, self._latest_rows = self.rows + rows, rows
        if self.preconditioner is not None:
            return
        progress, variables = self.progress, self.objective.variables
        if progress.start is None:
            progress.start, progress.first_step = variables.read(), progress.steps
            progress.gradient_sum = progress.rate_sum = 0.0
        with serial_blas():
            self.preconditioner, size = self.objective.precondition(progress.start, progress.moves, progress.first_step)
        self._size, self._multiplier = variables.tensor(size), variables.tensor(progress.step_multiplier)
        self._slope = variables.tensor(progress.penalty_slope)
        self._sum = variables.tensor(np.zeros_like(progress.start) + progress.gradient_sum)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            value = None if closure is None else closure()
        parts = [parameter.grad for parameter in self.objective.variables.parameters]
        if any(part is not None for part in parts):
            self.start_batch(0 if self.rows else self.objective.plan.step_rows)
            assert self.preconditioner is not None
            self._descend(self.preconditioner, self.objective.variables.gradient(parts))
        self.rows = self._latest_rows = 0
        return value

    def _descend(self, preconditioner: Preconditioner, gradient: Tensor) -> None:
        progress, plan = self.progress, self.objective.plan
        share = min(self.rows / plan.rows, 1.0)
        self.rate = self.param_groups[0]["lr"] * min(self.peak * plan.remaining(progress.steps), 1 / share)
        gradient = torch.add(self._slope, gradient, alpha=self.gradient_scale / self.rows)
        direction = preconditioner.solve(gradient)

        # A row that has crossed a kink since H was measured would throw the weights far. So the squared lengths of an
        # epoch's steps, in the norm of H, may add up to the size of the objective at most.
        squared_length = (gradient * direction).reshape(len(self._size), -1).sum(dim=1, keepdim=True)
        planned = self._multiplier * (self.rate * share)
        size = torch.fmin(planned, (self._size * share / squared_length).sqrt())

        progress.steps += 1
        if self.objective.proximal:
            progress.rate_sum += self.rate * share
            self._sum += size * gradient - planned * self._slope
            if (progress.steps - progress.first_step - 1) % max(plan.epoch_steps // PROXIMAL_STEPS, 1) == 0:
                self.proximal_step()
                return
        self.objective.variables.subtract(size * direction)

    def proximal_step(self) -> None:
        """Apply the nonsmooth part of the penalty exactly, for the epoch so far. It leaves the exact zeros."""
        progress, H = self.progress, self.preconditioner
        if H is None or progress.start is None or not progress.rate_sum:
            return
        gradient, time = self._sum.numpy(force=True), progress.rate_sum * progress.step_multiplier
        weights = self.objective.proximal_point(H, progress.start, gradient, time)
        progress.penalty_slope = -(gradient + H.times(weights - progress.start)) / time
        self._slope = self.objective.variables.tensor(progress.penalty_slope)
        self.objective.variables.write(weights)

    def end_epoch(self) -> None:
        """Where the epoch has raised the objective, average its end with its start, and slow down."""
        self.proximal_step()
        progress, objective = self.progress, self.objective
        start, end = progress.start, objective.variables.read()
        progress.start = self.preconditioner = None
        if not np.isfinite(end).all():
            raise DivergenceError(
                f"The weights overflowed within {progress.steps:,} steps. Look for NaN or infinity in the batches, "
                "or for a loss whose gradient is not finite."
            )
        if start is None:
            return
        kept, before = _backtrack(objective.along(start, end - start))
        weights = np.where(kept == 1, end, start + kept * (end - start))
        if objective.proximal and (kept < 1).any():  # an average loses the zeros that only one of its two ends has
            penalised = objective.variables.spread(objective.problem.factors) > 0
            sparse = np.where((kept < 1) & (start * end == 0) & penalised, 0.0, weights)
            weights = np.where(objective.along(sparse, 0 * sparse)(0.0) <= before, sparse, weights)
        objective.variables.write(weights)
        progress.moves = [(end - start) * np.maximum(kept, 0.25), *progress.moves][:REMEMBERED]
        progress.step_multiplier = (progress.step_multiplier * np.where(kept == 1, FASTER, SLOWER)).clip(SLOWEST, 1)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self.rows > self._latest_rows:  # a gradient scaler has met an overflow, and left a step out
            self.rows, self.progress.steps = self._latest_rows, self.progress.steps + 1
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for parameter in self.param_groups[0]["params"]:  # torch's bookkeeping takes longer than this loop
            parameter.grad = None
        return None

    def state_dict(self) -> dict[str, Any]:
        """The progress stands beside `state`, which torch would round to the parameters' type as it loads."""
        if self.preconditioner is not None:
            self.progress.gradient_sum = self._sum.numpy(force=True)
        return super().state_dict() | {"progress": as_storable(asdict(self.progress))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if "progress" in state_dict:
            self.progress, self.preconditioner = Progress(**as_arrays(state_dict["progress"])), None


def _backtrack(values: Callable[[float], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each term, the part of a move to keep, and its value before the move."""
    before, best = (np.nan_to_num(values(part), nan=math.inf) for part in (0.0, 1.0))
    kept, searching = np.ones_like(best), best > before
    for part in BACKTRACKING:
        if not searching.any():
            break
        value = values(part)
        better = searching & (value < best)
        kept[better], best[better] = part, value[better]
        searching &= better | (best > before)
    return kept, before
