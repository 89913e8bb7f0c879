"""Metrics and the confusion matrix, as `train` and `evaluate` print them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchlin.cli.output import say, show_notices, show_table
from torchlin.metrics import RARE_SHARE
from torchlin.wording import Caution, number

SHOWN_METRICS = (
    "loss", "deviance", "deviance_explained", "rmse", "mae", "r2", "accuracy", "balanced_accuracy", "f1", "auroc",
    "average_precision", "mean_average_precision", "micro_f1", "macro_f1", "subset_accuracy",
)  # fmt: skip
SHOWN_CLASSES = 10


def show_metrics(rows: Sequence[tuple[str, dict[str, float]]], title: str = "split") -> None:
    names = [name for name in SHOWN_METRICS if any(name in metrics for _, metrics in rows)]
    cells = [[label, *(_cell(name, metrics.get(name)) for name in names)] for label, metrics in rows]
    show_table([title, *("\n".join(name.rsplit("_", 1)).replace("_", " ") for name in names)], cells)


def _cell(name: str, value: float | None) -> str:
    return (
        "-" if value is None else number(round(value, 12) + 0.0 if name in ("r2", "deviance_explained") else value)
    )  # not -2e-16 for a mean


def show_classes(summary: dict[str, Any], counts: np.ndarray, rows: str) -> bool:
    """Prints the confusion matrix, and says so if a class is never found. Returns whether the positive one is rare."""
    labels = [str(label) for label in summary["classes"]]
    if len(labels) <= SHOWN_CLASSES:
        say()
        cells = [[f"truly {label}", *map(number, row)] for label, row in zip(labels, counts, strict=True)]
        show_table([rows, *(f"predicted\n{label}" for label in labels)], cells)
    if "positive_class" not in summary:
        return False
    label, threshold = str(summary["positive_class"]), summary["threshold"]
    positive = labels.index(label)
    share = counts[positive].sum() / counts.sum()
    say(f'The positive class is "{label}", {share:.1%} of these rows. Its threshold is {threshold:.3g}.')
    if share > 0 and counts[positive, positive] == 0:
        advice = "Train with --model.threshold=f1 or --model.class_weight=balanced."
        show_notices(
            [Caution(f'At this threshold the model finds no "{label}" at all, whatever its accuracy. {advice}')]
        )
    return bool(share < RARE_SHARE)
