"""The TensorBoard logger."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from torchlin.data.batches import global_seed
from torchlin.wording import printable

CHARTS = {
    "Training": {
        "loss": ["Multiline", ["^loss/train$", "^loss/val$", "^loss/best$"]],
        "objective": ["Multiline", ["^objective/value$"]],
        "gap to the optimum": ["Multiline", ["^objective/gap$"]],
    }
}
# TensorBoard opens on its first two groups of tags, and sorts capitals first. Each loss has a chart to itself, since
# the values of two losses cannot be compared.
CURVES = {"loss": "Learning curves/{loss} loss"}
CURVES |= {name: f"Scores/{name}" for name in ("r2", "accuracy", "mean_average_precision")}
# The "HParams" tab shows this many columns until more are ticked, and these are in the order of their claim to one.
SHOWN_HPARAMS = 5
HPARAMS = {"loss": "", "alpha": 0.0, "seed": 0, "batch_size": 0, "source": ""}
HPARAMS |= {"penalty": "", "solver": "", "degree": 1, "lr": 0.0, "l1_ratio": 0.0}
RESULTS = ("loss/val", "r2/val", "accuracy/val", "auroc/val", "gap", "rmse/val", "f1/val", "average_precision/val")


class TensorBoard(TensorBoardLogger):
    """Lightning's logger, with training and validation loss on one chart, which is the first that TensorBoard shows.

    That page draws one line per run and tag, so the two curves are also written to the sub-runs `train` and `val`.
    """

    def __init__(self, save_dir: str | Path = ".", name: str = "lightning_logs", **options: Any) -> None:
        # TensorBoard keeps the first hyperparameter record of a run, so a placeholder metric would hide the results.
        super().__init__(save_dir, name, default_hp_metric=False, **options)
        self._has_charts = False
        self._curves: dict[str, Any] = {}
        self._run_settings: dict[str, Any] = {}
        self._results_step: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_curves": {}}

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._has_charts:
            self.experiment.add_custom_scalars(CHARTS)
            self._has_charts = True
        step = step if self._results_step is None else self._results_step
        super().log_metrics(metrics, step)
        for tag, value in metrics.items():
            name, _, split = tag.partition("/")
            if name in CURVES and split in ("train", "val") and not isinstance(value, dict):
                if split not in self._curves:
                    self._curves[split] = type(self.experiment)(os.path.join(self.log_dir, split))
                loss = self.hparams.get("loss")
                chart = CURVES[name].format(loss=loss if isinstance(loss, str) else "mean")
                self._curves[split].add_scalar(chart, value, step)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        while self._curves:
            self._curves.popitem()[1].close()
        super().finalize(status)

    def describe_run(self, settings: Mapping[str, Any]) -> None:
        """Settings that are not the model's, such as the batch size. They join "HParams", but not hparams.yaml."""
        self._run_settings |= settings

    def log_lines(self, tag: str, lines: Iterable[str], step: int | None = None) -> None:
        """Text for the "Text" tab. TensorBoard reads Markdown, so it goes in as an indented block, which stays text."""
        self.experiment.add_text(tag, "\n".join(f"    {printable(line)}".replace("\n", " ") for line in lines), step)

    def log_png(self, tag: str, image: bytes) -> None:
        from matplotlib.image import imread

        self.experiment.add_image(tag, imread(io.BytesIO(image))[..., :3], dataformats="HWC")

    @rank_zero_only
    def log_results(
        self, metrics: Mapping[str, float], step: int | None = None, *, varied: Mapping[str, str] | None = None
    ) -> None:
        """Fills the "HParams" tab with the run's settings and `metrics`, which are tagged `final/<name>`.

        `varied` holds the settings that tell this run from others, as text. Their columns are the ones that are shown.
        """
        results, varied = {f"final/{name}": float(value) for name, value in metrics.items()}, dict(varied or {})
        # TensorBoard takes the table's columns from any one run. So every run names the same.
        columns = _columns(varied | HPARAMS, dict.fromkeys(f"final/{name}" for name in RESULTS) | results)
        self.experiment._get_file_writer().add_summary(columns)  # as Lightning does; it reopens a closed file
        seed = {"seed": global_seed()} if "PL_GLOBAL_SEED" in os.environ else {}
        self.save()  # so that hparams.yaml holds only what a model's constructor takes
        others = {name: value for name, value in varied.items() if name not in HPARAMS}
        self._results_step = step  # Lightning 2.4 takes no step here, and would log the results at 0
        self.log_hyperparams(seed | self._run_settings | dict(self.hparams) | others, results)
        self._results_step = None
        self.finalize("success")


def _columns(settings: dict[str, Any], results: dict[str, Any]) -> Any:
    """The record that lays out "HParams". Columns are sorted by name, after those that are marked as `differs`."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
    from torch.utils.tensorboard.summary import hparams

    record, _, _ = hparams(settings, results)
    stored = record.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(stored.content)
    for column in content.experiment.hparam_infos[:SHOWN_HPARAMS]:
        column.differs = True
    stored.content = content.SerializeToString()
    return record
