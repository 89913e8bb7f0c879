"""What `torchlin train` prints before and after training."""

from pathlib import Path
from typing import Any

import numpy as np

from torchlin.cli import forecasting
from torchlin.cli.metrics_text import show_classes, show_metrics
from torchlin.cli.output import say, shell_path, show_notices, show_table
from torchlin.data.split_module import SplitDataModule
from torchlin.data.window_module import WindowDataModule
from torchlin.models.strongest_words import word_lines
from torchlin.wording import counted, listing, number

SHOWN_COEFFICIENTS = 8
COEFFICIENT_TITLES = ["largest effects", "coefficient", "per standard deviation"]


def show_data(data: SplitDataModule, notices: list[str]) -> None:
    sizes = ", ".join(f"{rows.all_rows:,} {name}" for name, rows in data.splits.items())
    features = counted(data.splits["train"].features.shape[1], "feature")
    job = f"predicting {listing(data.target_names)} from {features}. Rows"
    say(f"{data.source_name}: {forecasting.job(data) if isinstance(data, WindowDataModule) else job}: {sizes}.", "bold")
    show_notices(data.notices + notices, "  ")
    say()


def alpha_text(alpha: float | list[float], digits: int = 4) -> str:
    """One α, or the range of those of several targets."""
    least, most = (f"{value:.{digits}g}" for value in (np.min(alpha), np.max(alpha)))
    return least if least == most else f"{least} to {most} by target"


def show_summary(
    summary: dict[str, Any], deviations: np.ndarray, folder: Path, checkpoint: Path, loss_file: str | None
) -> None:
    penalty = "no penalty"
    if summary["penalty"] != "none":
        penalty = f"{summary['penalty']} penalty with alpha {alpha_text(summary['alpha'])}"
        penalty += f" and l1_ratio {summary['l1_ratio']:.4g}" if summary["penalty"] == "elasticnet" else ""
        penalty += f", chosen by {summary['alpha_method']}" if summary["cv"] else ""
    say()
    subclass = "" if summary["class"] in ("LinearRegressor", "LinearClassifier") else f"{summary['class']}, "
    say(f"Model: {subclass}{summary['loss']} loss, {penalty}, solver {summary['solver']}.", "bold")
    say(f"Training ended after {counted(summary['epochs'], 'epoch')}: {summary['ended']}.")
    if summary["best_epoch"] != summary["epochs"]:
        say(f"The model kept is that of epoch {summary['best_epoch']}, which did best on the validation rows.")
    say(_distance(summary))
    say()
    (forecasting.show_errors if "last_value_metrics" in summary else _show_metrics)(summary)
    say()
    _show_coefficients(summary, deviations)
    for line in word_lines(summary["strongest_words"]):
        say(line)
    say()
    say(f"Files:    {shell_path(folder)}")
    if (folder / forecasting.FIGURE).is_file():
        say(f"Figure:   {shell_path(folder / forecasting.FIGURE)}")
    say(f"Curves:   tensorboard --logdir {shell_path(folder.parent)}")
    own_loss = f" --loss_file {shell_path(Path(loss_file).expanduser())}" if loss_file else ""
    say(f"Predict:  torchlin predict {shell_path(checkpoint)} new.csv --output predictions.csv{own_loss}")


def _distance(summary: dict[str, Any]) -> str:
    objective, gap = summary["objective"], summary["gap"]
    message = summary["message"].rstrip(".")
    account = message and f"{message[0].upper()}{message[1:]}."
    start = f"{'Objective' if summary['best_epoch'] == summary['epochs'] else 'Its objective is'} {number(objective)}"
    if gap is None:
        unbounded = "" if "from the optimum" in message else ", with no bound on its distance from the optimum"
        return f"{start}{unbounded}. {account}"
    if summary["converged"]:
        return f"{start}, certified to be within {gap:.2g} of the optimum."
    share = f" ({100 * gap / (objective - gap):.2g}%)" if 2 * gap < objective else ""
    advice = account if summary["exact"] else "--model.solver=auto solves it exactly."
    return f"{start}, at most {gap:.3g}{share} above the optimum. {advice}"


def _show_metrics(summary: dict[str, Any]) -> None:
    rows = []
    for split, metrics in summary["metrics"].items():
        rows += [(split, metrics), ("  constant", summary["constant_metrics"][split])] * bool(metrics)
    show_metrics(rows)
    if "confusion" in summary:
        split = next(name for name in ("val", "test", "train") if name in summary["confusion"])
        is_rare = show_classes(summary, np.array(summary["confusion"][split]), f"{split} rows")
        if is_rare and (best := summary.get("best_threshold")):
            say(
                f"A threshold of {best['threshold']:.3g} would give an F1 of {best['f1']:.3g} on the validation rows, "
                f"against {summary['metrics']['val']['f1']:.3g}. --model.threshold=f1 keeps it in the checkpoint."
            )


def coefficient_rows(summary: dict[str, Any], deviations: np.ndarray, limit: int) -> list[list[str]]:
    """Ranks by the change in the score per standard deviation, since a raw coefficient's size is a matter of units."""
    names = list(summary["coefficients"])
    weights = np.array(list(summary["coefficients"].values())).reshape(len(names), -1)
    effects = weights * deviations[:, None]
    largest = np.argsort(-np.abs(effects), axis=None, kind="stable")[:limit]
    outputs = summary["classes"] or summary["target"]
    single = weights.shape[1] == 1
    rows = [
        [names[j] if single else f"{names[j]} (for {outputs[k]})", number(weights[j, k]), number(effects[j, k])]
        for j, k in zip(*np.unravel_index(largest, weights.shape), strict=True)
        if weights[j, k] != 0
    ]
    return [*rows, ["(intercept)", number(summary["intercept"]), ""]] if single else rows


def _show_coefficients(summary: dict[str, Any], deviations: np.ndarray) -> None:
    show_table(COEFFICIENT_TITLES, coefficient_rows(summary, deviations, SHOWN_COEFFICIENTS))
    weights, classes = np.array(list(summary["coefficients"].values())), summary["classes"]
    if classes and weights.ndim == 1:
        say(f'A positive coefficient favours "{classes[1]}" over "{classes[0]}".')
    if zeros := int((weights == 0).sum()):
        advice = " Try a lower model.alpha, or --model.alpha=auto." * (zeros == weights.size and not summary["cv"])
        say(f"Exactly zero: {zeros:,} of {counted(weights.size, 'coefficient')}.{advice}")
