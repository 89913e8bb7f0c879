"""Metrics of quantities. torchmetrics takes no weights, so they are folded into the residuals. R² is summed here."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torchmetrics.functional import mean_absolute_error, mean_squared_error

from torchlin.metrics.scored import Scored
from torchlin.objective.arrays import is_extreme, power_of_two


@np.errstate(all="ignore")  # a run that has diverged gets infinite or NaN metrics, which its caller reports
def regression_metrics(rows: Scored) -> dict[str, float]:
    """mse, rmse, mae, sse and r2, with the scores as the predictions.

    sse is summed over the outputs and the others are averaged. r2 is undefined when an output is constant.
    """
    if rows.scores.shape != rows.target.shape:
        raise ValueError(f"predictions have shape {rows.scores.shape}, but the target has {rows.target.shape}")
    comm, outputs = rows.comm, rows.target.shape[1]
    # Subtracting the first row makes a constant output exactly 0, and keeps a large mean from cancelling.
    own = next((target[:1] for block in rows.blocks() if len(target := block.counted()[1])), rows.target[:0])
    if not len(first := comm.joined(own)[:1].astype(np.float64)):
        return {}

    def sums(predictions: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        residual = np.subtract(predictions, target, dtype=np.float64, order="C")
        errors = _sum(mean_absolute_error, residual, weight), _sum(mean_squared_error, residual, np.sqrt(weight))
        return weight.sum(), *errors, weight @ (target - first)

    total, *others = rows.total(sums)
    mae, mse_by_output, centre = (values / total for values in others)
    mse = float(mse_by_output.mean())
    metrics = {"mse": mse, "rmse": math.sqrt(mse), "mae": float(mae.mean()), "sse": mse * float(total) * outputs}
    variance = rows.total(lambda _, target, weight: (weight @ (target - first - centre) ** 2,))[0] / total
    if not 1e-250 < variance.max() < 1e250 and is_extreme(unit := _unit(rows)):
        # The squares have left float64's range, so measure the rows in another unit.
        inner = regression_metrics(rows._replace(scores=rows.scores / unit, target=rows.target / unit))
        for name in ("mse", "mse", "sse", "sse", "rmse", "mae"):  # a square takes the unit twice
            inner[name] *= float(unit)
        return inner
    if (variance > 0).all():
        metrics["r2"] = float((1 - mse_by_output / variance).mean())
    return metrics


def _sum(metric: Callable[..., torch.Tensor], residual: np.ndarray, factor: np.ndarray) -> np.ndarray:
    scaled, (count, outputs) = torch.from_numpy(residual * factor[:, None]), residual.shape
    mean = metric(scaled, scaled.new_zeros(1).expand_as(scaled), num_outputs=outputs).reshape(-1)
    return mean.numpy() * count if count else np.zeros(outputs)


def _unit(rows: Scored) -> np.ndarray:
    largest = [abs(block.counted()[1].astype(np.float64)).max(initial=0) for block in rows.blocks()]
    return power_of_two(np.array([rows.comm.most(largest)]))[0]
