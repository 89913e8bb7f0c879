"""Prediction intervals for the commands: a run calibrates them, and `torchlin predict --interval` writes them."""

import argparse
import io
from typing import Any

import torch

from torchlin.atomic import write_atomically
from torchlin.callbacks import Checkpoints
from torchlin.cli.output import show_notices
from torchlin.cli.trained import open_rows
from torchlin.data.arrays import TrainingData
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.integrations.export import Model, output_names
from torchlin.metrics import Scored
from torchlin.models import LinearRegressor, intervals, scoring

FRESH_ROWS = "with --calibration FILE, or calibrate_interval"


def calibrate_run(best: Model, data: SplitDataModule, checkpoints: Checkpoints) -> None:
    """Calibrates the model of best.ckpt on the validation rows, and stores that in the file."""
    if not (isinstance(best, LinearRegressor) and data.splits["val"].all_rows):
        return
    caution = ""
    if data.split == "time":
        caution = (
            "The intervals were calibrated on one stretch of time, and hold only while errors stay as large as they "
            f"were then. Calibrate on recent rows {FRESH_ROWS}."
        )
    elif not best.exact and checkpoints.monitor.endswith("/val"):
        caution = (
            "The intervals were calibrated on the validation rows, which also chose the epoch, so they may be slightly "
            f"narrow. For the full guarantee, calibrate on other held-out rows {FRESH_ROWS}."
        )
    intervals.calibrate(best, scoring.scored(best, data.rows_of("val")), caution)

    def store() -> None:
        checkpoint = torch.load(checkpoints.best_model_path, map_location="cpu", weights_only=True)
        checkpoint["state_dict"]["_extra_state"] = best.get_extra_state()
        torch.save(checkpoint, buffer := io.BytesIO())
        write_atomically(checkpoints.best_model_path, buffer.getvalue())

    data.comm.led(store)


def prepare_intervals(model: Model, options: argparse.Namespace) -> None:
    """Checks `--interval`, and calibrates on the rows of `--calibration`. The checkpoint is not changed."""
    if options.interval is None:
        if options.calibration:
            raise InputError("--calibration sizes prediction intervals. Ask for them too, as with --interval 0.9.")
    elif not isinstance(model, LinearRegressor):
        raise InputError("--interval is for a model of numbers, but this one predicts classes. Leave it out.")
    elif options.calibration:
        rows = open_rows(model, argparse.Namespace(**vars(options) | {"rows": options.calibration}))
        parts = (
            TrainingData.part(part.features, part.target, part.weight, offset=part.offset)
            for part in rows.labelled(None)
        )
        scored = Scored.joined([scoring.scored(model, part) for part in parts])
        model.loss_function.check_target(scored.target.reshape(scored.scores.shape))
        intervals.calibrate(model, scored)
        show_notices(rows.notices)
    elif model.fitted_state.calibration is None:
        raise InputError(
            f"{options.model} holds no intervals. A run that has validation rows stores them in best.ckpt when it "
            "ends. Otherwise name a file of held-out rows that have the target, with --calibration FILE."
        )
    else:
        show_notices(intervals.cautions(model))


def interval_columns(model: Any, features: Any, level: float | None, offset: Any) -> dict[str, Any]:
    if level is None:
        return {}
    lower, upper = intervals.predict(model, features, level, offset)
    suffixes = [f"_{name}" for name in output_names(model)] if lower.shape[1] > 1 else [""]
    ends = {"lower": lower, "upper": upper}
    return {end + suffix: values[:, k] for k, suffix in enumerate(suffixes) for end, values in ends.items()}
