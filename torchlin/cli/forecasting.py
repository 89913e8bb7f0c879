"""What the commands do for a series. Figures are imported where they are used, so that other runs need not wait."""

import argparse
import inspect
import json
import os
from pathlib import Path
from typing import Any

from torchlin.atomic import write_atomically
from torchlin.cli.output import say, show_table
from torchlin.cli.table_file import refuse_to_replace, table_writer
from torchlin.cli.trained import reading
from torchlin.data.readers.files import suffix_of
from torchlin.data.readers.formats import SUFFIXES
from torchlin.data.series import Series
from torchlin.data.split_module import SplitDataModule
from torchlin.data.window_module import WindowDataModule
from torchlin.errors import InputError
from torchlin.models.forecasting import continued, windowing_of
from torchlin.training.base import Model
from torchlin.wording import counted, listing, number

FIGURE = "forecast.png"
BASELINES = {"last value": "last_value_metrics", "training mean": "constant_metrics"}


def window_module(options: dict[str, Any], model: Model) -> WindowDataModule | None:
    """That of a `data` section, if it sets `lookback` or `horizon`."""
    if not options.keys() & {"lookback", "horizon"}:
        for key in options.keys() & {"share_weights", "fill_gaps"}:
            raise InputError(f"data.{key} applies to forecasts. Set data.lookback and data.horizon, or remove it.")
        return None
    given = {key: value for key, value in options.items() if value is not None and (key, value) != ("split", "time")}
    source = given.pop("source")
    for key in sorted(given.keys() - inspect.signature(WindowDataModule).parameters.keys()):
        raise InputError(f"data.{key} does not apply to a series, whose channels data.target names. Remove it.")
    data = WindowDataModule(source, **given)
    data.check_model(model)
    return data


def job(data: WindowDataModule) -> str:
    channels = data.windowing.channels
    sharing = (", with shared weights" if data.share_weights else ", with weights for each") * (len(channels) > 1)
    steps = counted(data.horizon, "step")
    return f"forecasting {steps} of {listing(channels)} from the last {data.lookback:,}{sharing}. Windows"


def measures(model: Model, data: WindowDataModule) -> dict[str, Any]:
    from torchlin.analysis import backtest

    kept = ("lookback", "horizon", "share_weights", "channels", "mean", "scale")
    return backtest(model, data).to_dict() | {"series": {name: getattr(data.windowing, name) for name in kept}}


def draw_forecast(model: Model, data: SplitDataModule, folder: Path, logger: Any) -> None:
    if isinstance(data, WindowDataModule):
        from torchlin.analysis.forecasts import forecast_figure
        from torchlin.analysis.style import as_png

        write_atomically(folder / FIGURE, image := as_png(forecast_figure(model, data.windowing, data.series)))
        logger.log_png("forecast", image)


def show_errors(summary: dict[str, Any]) -> None:
    rows = []
    for split, metrics in summary["metrics"].items():
        lines = {split: metrics} | {f"  {label}": summary[key][split] for label, key in BASELINES.items()}
        rows += [[label, number(found["mse"]), number(found["mae"])] for label, found in lines.items() if found]
    show_table(["split", "mse", "mae"], rows)
    first, *others = summary["series"]["scale"]
    unit = "each channel's standard deviation" if others else f"{number(first)}, the standard deviation"
    say(f"Errors are in units of {unit} in training.")


def predict(model: Model, checkpoint: Path, options: argparse.Namespace) -> int:
    if options.keep:
        raise InputError("--keep copies columns of the input, but a forecast's rows come after its end. Remove it.")
    series, output = _read(model, options, has_target=False), os.path.expanduser(options.output)
    refuse_to_replace(
        output, filter(os.path.exists, [checkpoint, os.path.expanduser(options.rows), options.loss_file or ""])
    )
    future = continued(model, series)
    times, name = future.index, future.index.name or "time"
    while name in future:
        name += "_"
    if times.dtype.kind == "M" and suffix_of(Path(output)) not in SUFFIXES:
        times = times.astype(str)  # so that midnight is written like the other hours
    with table_writer(output) as write:
        write({name: times} | {channel: values.to_numpy() for channel, values in future.items()})
    say(f"Wrote the next {counted(len(times), 'step')}, {times[0]} to {times[-1]}, to {output}.")
    return 0


def evaluate(model: Model, options: argparse.Namespace) -> int:
    from torchlin.analysis.forecasts import backtest_series

    series = _read(model, options, has_target=True)
    result = backtest_series(model, series).to_dict()
    if options.json:
        print(json.dumps({"rows": len(series.values)} | {key: each["all"] for key, each in result.items()}, indent=2))
    else:
        say(f"{options.rows}: {counted(len(series.values), 'step')}.\n", "bold")
        show_errors(result | {"series": model.fitted_state.windowing})
    return 0


def _read(model: Model, options: argparse.Namespace, has_target: bool) -> Series:
    windowing = windowing_of(model)
    how = reading(options, (windowing.preparation or {}).get("encoding", "utf-8"))
    return windowing.read(options.rows, windowing.lookback + windowing.horizon * has_target, *how, last=not has_target)
