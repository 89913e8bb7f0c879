"""The TensorBoard logger."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from torchlin.wording import printable

CHARTS = {
    "Training": {
        "loss": ["Multiline", ["^loss/train$", "^loss/val$", "^loss/best$"]],
        "objective": ["Multiline", ["^objective/value$"]],
        "gap to the optimum": ["Multiline", ["^objective/gap$"]],
    }
}
HPARAMS = {"loss": "", "penalty": "", "alpha": 0.0, "solver": "", "degree": 1, "lr": 0.0, "l1_ratio": 0.0, "source": ""}
RESULTS = ("loss/val", "r2/val", "accuracy/val", "auroc/val", "gap", "rmse/val", "f1/val", "average_precision/val")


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

    def log_png(self, tag: str, image: bytes) -> None:
        from matplotlib.image import imread

        self.experiment.add_image(tag, imread(io.BytesIO(image))[..., :3], dataformats="HWC")

    @rank_zero_only
    def log_results(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Fills the "HParams" tab with the model's hyperparameters and `metrics`, which are tagged `final/<name>`."""
        from torch.utils.tensorboard.summary import hparams

        results = {f"final/{name}": float(value) for name, value in metrics.items()}
        # TensorBoard takes the table's columns from any one run, and shows the first five. So every run names the same.
        columns, _, _ = hparams(HPARAMS, dict.fromkeys(f"final/{name}" for name in RESULTS) | results)
        self.experiment._get_file_writer().add_summary(columns)  # as Lightning does; it reopens a closed file
        self.log_hyperparams(self.hparams, results, step)
        self.finalize("success")
