"""Metrics of a whole split, in float64. Weight 3 equals three copies of a row, and an undefined metric is left out.

torchmetrics takes no sample weights. They fold into its error metrics, while R², F1 and AUROC are summed here.
"""

import math

import torch
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error


def regression_metrics(predictions: Tensor, target: Tensor, weight: Tensor | None = None) -> dict[str, float]:
    """mse, rmse, mae, sse and r2 of `predictions` against `target`, both of shape (n, k).

    sse is summed over the k outputs and the others are averaged. r2 is undefined when an output is constant.
    """
    if predictions.shape != target.shape:
        raise ValueError(f"predictions have shape {tuple(predictions.shape)}, but the target has {tuple(target.shape)}")
    predictions, target, weight = _weighted_rows(predictions, target.cpu().double(), weight)
    if len(weight) == 0:
        return {}
    relative = (weight / weight.mean()).unsqueeze(1)
    residual = (predictions - target).contiguous()
    zero = torch.zeros_like(residual)
    mse_by_output = mean_squared_error(residual * relative.sqrt(), zero, num_outputs=target.shape[1])
    mse = float(mse_by_output.mean())
    metrics = {
        "mse": mse,
        "rmse": math.sqrt(mse),
        "mae": float(mean_absolute_error(residual * relative, zero)),
        "sse": mse * float(weight.sum()) * target.shape[1],
    }
    shifted = target - target[0]  # a constant output becomes exactly 0, and a large mean does not cancel
    variance = (relative * (shifted - (relative * shifted).mean(0)).square()).mean(0)
    if bool((variance > 0).all()):
        metrics["r2"] = float((1 - mse_by_output / variance).mean())
    return metrics


def classification_metrics(scores: Tensor, positions: Tensor, weight: Tensor | None = None) -> dict[str, float]:
    """accuracy, zero_one, f1 and auroc of raw `scores` against the class `positions`, of shape (n,).

    Scores of shape (n, 1) serve two classes: a positive score means class 1, which is the positive class of f1. With
    shape (n, K), f1 and the one-vs-rest auroc are averaged over the classes for which they are defined.
    """
    if scores.ndim != 2 or positions.shape != scores.shape[:1]:
        raise ValueError(f"scores have shape {tuple(scores.shape)}, but the labels have {tuple(positions.shape)}")
    scores, positions, weight = _weighted_rows(scores, positions.cpu(), weight)
    if len(weight) == 0:
        return {}
    binary = scores.shape[1] == 1
    predicted = (scores[:, 0] > 0).long() if binary else scores.argmax(1)
    count = max(2, scores.shape[1])
    right = weight * (predicted == positions)
    hits, actual, claimed = (
        torch.bincount(labels, weights, minlength=count)
        for labels, weights in ((positions, right), (positions, weight), (predicted, weight))
    )
    total = float(weight.sum())
    metrics = {"accuracy": float(right.sum()) / total, "zero_one": float((weight - right).sum()) / total}

    classes = [1] if binary else list(range(count))
    f1 = (2 * hits / (actual + claimed))[classes]
    if not bool(f1.isnan().all()):
        metrics["f1"] = float(f1.nanmean())
    present = actual > 0
    if int(present.sum()) > 1 and bool(scores.isfinite().all()):
        odds = scores if binary else _log_odds(scores)
        areas = [_auroc(odds[:, column], positions == k, weight) for column, k in enumerate(classes) if present[k]]
        metrics["auroc"] = sum(areas) / len(areas)
    return metrics


def _weighted_rows(values: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that count, on the CPU, since not every device has float64."""
    values = values.detach().cpu().double()
    if weight is None:
        return values, target, torch.ones(len(values), dtype=torch.float64)
    weight = weight.detach().cpu().double()
    counts = weight > 0
    return values[counts], target[counts], weight[counts]


def _log_odds(scores: Tensor) -> Tensor:
    """ln(p / (1 − p)) of each class under the softmax. It ranks rows as p does, but never rounds to a tie at 1."""
    log_p = scores.log_softmax(1)
    top = scores.argmax(1, keepdim=True)
    log_rest_of_top = log_p.scatter(1, top, -math.inf).logsumexp(1, keepdim=True)
    return log_p - torch.log1p(-log_p.exp()).scatter(1, top, log_rest_of_top)


def _auroc(scores: Tensor, is_positive: Tensor, weight: Tensor) -> float:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    levels, rank = scores.unique(return_inverse=True)
    positive = torch.bincount(rank, weight * is_positive, minlength=len(levels))
    negative = torch.bincount(rank, weight * ~is_positive, minlength=len(levels))
    return float(positive @ (negative.cumsum(0) - negative / 2) / (positive.sum() * negative.sum()))
