"""The TensorBoard logger."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger

from torchlin.wording import printable

CHARTS = {
    "Training": {
        "loss": ["Multiline", ["^loss/train$", "^loss/val$", "^loss/best$"]],
        "objective": ["Multiline", ["^objective/value$"]],
        "gap to the optimum": ["Multiline", ["^objective/gap$"]],
    }
}


class TensorBoard(TensorBoardLogger):
    """Lightning's logger, with training and validation loss on one chart under "Custom Scalars"."""

    def __init__(self, save_dir: str | Path = ".", name: str = "lightning_logs", **options: Any) -> None:
        # TensorBoard keeps the first hyperparameter record of a run, so a placeholder metric would hide the results.
        super().__init__(save_dir, name, default_hp_metric=False, **options)
        self._has_charts = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._has_charts:
            self.experiment.add_custom_scalars(CHARTS)
            self._has_charts = True
        super().log_metrics(metrics, step)

    def log_lines(self, tag: str, lines: Iterable[str], step: int | None = None) -> None:
        """Text for the "Text" tab. TensorBoard reads Markdown, so it goes in as an indented block, which stays text."""
        self.experiment.add_text(tag, "\n".join(f"    {printable(line)}".replace("\n", " ") for line in lines), step)

    def log_results(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Fills the "HParams" tab with the model's hyperparameters and `metrics`, which are tagged `final/<name>`."""
        self.log_hyperparams(self.hparams, {f"final/{name}": float(value) for name, value in metrics.items()}, step)
        self.finalize("success")
