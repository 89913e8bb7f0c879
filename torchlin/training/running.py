"""Metrics as running sums. A series has `horizon` scores for each of its values, which are too many to keep."""

from collections.abc import Callable, Iterator

import numpy as np

from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.metrics import Scored
from torchlin.objective.arrays import to_numpy
from torchlin.rows import Communicator
from torchlin.training.base import Model

BLOCK_VALUES = 2**17
"""How many values of windows are scored at a time. More would take memory, and fewer would take more calls."""


class RunningMetrics:
    """The loss and `regression_metrics`, for targets of about unit scale, whose variance cannot cancel."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.loss = self.weight = 0.0
        self.sums = np.zeros((4, model.linear.out_features))
        """For each output: the absolute errors, the squared errors, the targets and their squares."""

    def add(self, rows: Scored) -> None:
        model, weight = self.model, np.ones(len(rows.target)) if rows.weight is None else rows.weight
        error = to_numpy(model.loss_function.inverse_link(as_tensor(rows.scores + model.scaling.target_shift)))
        error = error - rows.target
        self.sums += [weight @ values for values in (abs(error), error**2, rows.target, rows.target**2)]
        self.loss += float(weight @ to_numpy(model.target_kind.losses(model, rows)))
        self.weight += float(weight.sum())

    def result(self, comm: Communicator) -> dict[str, float]:
        sums, loss, weight = comm.sums(self.sums, self.loss, self.weight)
        if not weight:
            return {}
        mae, mse, mean, square = sums / weight
        found = {"loss": loss / weight, "mse": mse.mean(), "rmse": mse.mean() ** 0.5, "mae": mae.mean()}
        found["sse"] = sums[1].sum()
        if ((variance := square - mean**2) > 1e-12 * square).all():
            found["r2"] = (1 - mse / variance).mean()
        return {name: float(value) for name, value in found.items()}


def blocks(rows: TrainingData) -> Iterator[slice]:
    size = max(BLOCK_VALUES // (rows.features.shape[1] + rows.target.shape[1]), 1)
    return (slice(start, start + size) for start in range(0, len(rows.target), size))


def measure_in_blocks(model: Model, rows: TrainingData, scores: Callable[[slice], np.ndarray]) -> dict[str, float]:
    """`scores` gives those of a run of rows, without `target_shift`."""
    running = RunningMetrics(model)
    for span in blocks(rows):
        running.add(
            Scored(to_numpy(scores(span)), rows.target[span], None if rows.weight is None else rows.weight[span])
        )
    return running.result(rows.comm)
