"""Metrics of several labels per row."""

import numpy as np
import torch
from torchmetrics.functional.classification import multilabel_average_precision, multilabel_f1_score

from torchlin.metrics.ranking import Ranking
from torchlin.metrics.scored import Scored


def multilabel_metrics(rows: Scored, cut: float = 0.0) -> dict[str, float]:
    """The metrics of raw scores against a boolean target. A score above `cut` predicts its label.

    The mean average precision and the macro F1 are over the labels that some row has.
    """
    (scores, truth, weight), comm = rows.counted(), rows.comm
    predicted = scores > cut
    total, exact, actual = comm.sums(weight.sum(), weight @ (predicted == truth).all(axis=1), weight @ truth)
    metrics = {"subset_accuracy": float(exact / total)} if total else {}
    if not actual.any() or comm.sum(not np.isfinite(scores).all()):
        return metrics
    if rows.weight is None and comm.size == 1:
        micro, f1, precisions = _by_torchmetrics(scores, predicted, truth)
    else:  # torchmetrics takes no weights, and would send every row to every process
        hits, claimed = comm.sums(weight @ (predicted & truth), weight @ predicted)
        micro, f1 = 2 * hits.sum() / (actual + claimed).sum(), 2 * hits / (actual + claimed).clip(1e-300)
        precisions = np.zeros(len(actual))
        for k in np.flatnonzero(actual):
            precisions[k] = Ranking.of(scores[:, k], truth[:, k], weight, comm).average_precision()
    return {
        "mean_average_precision": float(precisions[actual > 0].mean()),
        "micro_f1": float(micro),
        "macro_f1": float(f1[actual > 0].mean()),
    } | metrics


def _by_torchmetrics(
    scores: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The micro F1, and each label's F1 and average precision."""
    count, target, decided = truth.shape[1], torch.tensor(truth).long(), torch.tensor(predicted).long()
    # torchmetrics takes scores outside [0, 1] through a sigmoid, which would tie all large ones.
    ordered = torch.from_numpy((scores - scores.min(axis=0)) / np.ptp(scores, axis=0).clip(1e-300))
    # It also warns of a label that no row has, so such a label gets a stand-in, whose result is not used.
    precisions = multilabel_average_precision(ordered, target.where(target.any(dim=0), 1), count, "none")
    f1 = multilabel_f1_score(decided, target, count, average="none")
    micro = multilabel_f1_score(decided, target, count, average="micro")
    return float(micro), f1.double().numpy(), precisions.double().numpy()


def label_confusions(rows: Scored, cut: float = 0.0) -> np.ndarray:
    """One matrix of two by two for each label, as in scikit-learn's `multilabel_confusion_matrix`."""
    cells = 4 * np.arange(rows.scores.shape[1]) + 2 * rows.target + (rows.scores > cut)
    weight = None if rows.weight is None else np.repeat(rows.weight, cells.shape[1])
    (totals,) = rows.comm.sums(np.bincount(cells.ravel(), weight, 4 * cells.shape[1]))
    return totals.reshape(-1, 2, 2).astype(np.int64 if weight is None else np.float64, copy=False)
