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
    (predictions, target, weight), comm, outputs = rows.counted(), rows.comm, rows.target.shape[1]
    if not (total := comm.sum(weight.sum())):
        return {}

    def mean(values: np.ndarray) -> np.ndarray:
        return comm.sums(weight @ values)[0] / total

    def error(metric: Callable[..., torch.Tensor], factor: np.ndarray) -> np.ndarray:
        scaled = np.subtract(predictions, target, dtype=np.float64, order="C")
        scaled *= factor[:, None]
        residual = torch.from_numpy(scaled)
        own = metric(residual, residual.new_zeros(1).expand_as(residual), num_outputs=outputs).reshape(-1)
        return comm.sums(own.numpy() * len(weight) if len(weight) else np.zeros(outputs))[0] / total

    mae, mse_by_output = error(mean_absolute_error, weight), error(mean_squared_error, np.sqrt(weight))
    mse = float(mse_by_output.mean())
    metrics = {"mse": mse, "rmse": math.sqrt(mse), "mae": float(mae.mean()), "sse": mse * total * outputs}
    # Subtracting the first row makes a constant output exactly 0, and keeps a large mean from cancelling.
    centred = np.subtract(target, comm.joined(target[:1])[0], dtype=np.float64)
    centred -= mean(centred)
    variance = mean(np.square(centred, out=centred))
    if not 1e-250 < variance.max() < 1e250 and is_extreme(unit := power_of_two(np.array(comm.most(abs(target))))):
        # The squares have left float64's range, so measure the rows in another unit.
        inner = regression_metrics(rows._replace(scores=rows.scores / unit, target=rows.target / unit))
        for name in ("mse", "mse", "sse", "sse", "rmse", "mae"):  # a square takes the unit twice
            inner[name] *= float(unit)
        return inner
    if (variance > 0).all():
        metrics["r2"] = float((1 - mse_by_output / variance).mean())
    return metrics
