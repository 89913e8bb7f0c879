"""The errors of a model's forecasts beside those of repeating the last value, and a picture of one forecast."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from torchlin.analysis.style import BLACK, BLUE, GREY, RED, as_text, panels
from torchlin.data.arrays import TrainingData
from torchlin.data.series import Series
from torchlin.data.window_module import WindowDataModule
from torchlin.data.windowing import Windowing
from torchlin.errors import InputError
from torchlin.models import scoring
from torchlin.models.forecasting import forecast_at, windowing_of
from torchlin.training.base import Model
from torchlin.training.running import measure_in_blocks

DRAWN_CHANNELS = 4
Metrics = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Backtest:
    """Metrics by split, over all windows, steps and channels of the standardised series."""

    metrics: Metrics
    last_value_metrics: Metrics
    constant_metrics: Metrics
    """Of each channel's training mean."""
    model: Model
    windowing: Windowing
    series: Series

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("metrics", "last_value_metrics", "constant_metrics")}

    def figure(self) -> Figure:
        """The forecast of the series' last steps, beside what happened."""
        return forecast_figure(self.model, self.windowing, self.series)


def backtest(model: Model, data: Any) -> Backtest:
    """Scores every window of each split of a `WindowDataModule`, or of any other series as the one split "all"."""
    trained = windowing_of(model)
    if not isinstance(data, WindowDataModule):
        return backtest_series(model, trained.read(data, trained.lookback + trained.horizon))
    data.setup()
    if data.feature_names != model.feature_names or data.horizon != trained.horizon:
        raise InputError(
            f"The model was trained with lookback={trained.lookback}, horizon={trained.horizon} and share_weights="
            f"{trained.share_weights}. Give the DataModule the same, and for weights of their own the same channels."
        )
    splits = {name: data.rows_of(name) if len(batches) else None for name, batches in data.splits.items()}
    return _measured(model, data.windowing, data.series, splits)


def backtest_series(model: Model, series: Series) -> Backtest:
    windowing = windowing_of(model)
    rows = windowing.rows(series.values, 0, len(series.values))
    if rows.weight is not None and not rows.weight.any():
        raise InputError("Every window has a missing value in its horizon, so none can be scored. Give more steps.")
    return _measured(model, windowing, series, {"all": TrainingData.of(rows.features, rows.target, rows.weight)})


def _measured(model: Model, windowing: Windowing, series: Series, splits: dict[str, TrainingData | None]) -> Backtest:
    shift, width = model.scaling.target_shift, len(windowing.channels) // windowing.rows_per_step

    def measure(rows: TrainingData, scores: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        return measure_in_blocks(model, rows, lambda span: scores(rows.features[span]))

    forecasts = (
        lambda x: scoring.scores(model, x),
        lambda x: np.tile(x[:, -width:], windowing.horizon) - shift,
        lambda x: np.zeros((len(x), 1)) - shift,
    )
    own, last, mean = ({name: measure(rows, f) if rows else {} for name, rows in splits.items()} for f in forecasts)
    return Backtest(own, last, mean, model, windowing, series)


def forecast_figure(model: Model, windowing: Windowing, series: Series) -> Figure:
    """It is always the last window, so that none is chosen for its looks."""
    stop, count = len(series.values), min(len(series.channels), DRAWN_CHANNELS)
    start = stop - windowing.horizon
    future, times = forecast_at(model, windowing, series, start), series.times_of(start - windowing.lookback, stop)
    times = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
    ahead, dots = times[windowing.lookback :], "." * (windowing.horizon == 1)
    figure, axes = panels(width=8.5, height=3.2 if count == 1 else 2.1, rows=count)
    for k, each in enumerate(axes):
        last = pd.Series(series.values[:start, k]).ffill().iloc[-1]
        each.plot(times, series.values[-len(times) :, k], color=BLACK, linewidth=1, label="series")
        each.plot(ahead, future.iloc[:, k], f"-{dots}", color=BLUE, linewidth=2, label="forecast")
        each.plot(ahead, np.full(len(ahead), last), f"--{dots}", color=RED, label="last value")
        each.axvline(times[windowing.lookback - 1], color=GREY, linewidth=0.8)
        each.set_xlim(times[0], times[-1])
        each.set_ylabel(as_text(series.channels[k], 22))
        if isinstance(times, pd.DatetimeIndex):
            each.xaxis.set_major_formatter(ConciseDateFormatter(each.xaxis.get_major_locator()))
    shown = f", for {count} of {len(series.channels):,} channels" * (count < len(series.channels))
    axes[0].set_title(f"The last steps of the series, forecast from those left of the line{shown}")
    axes[-1].set_xlabel(as_text(times.name or "time"))
    figure.legend(handles=axes[0].lines[:3], loc="outside lower center", ncols=3, frameon=False)
    return figure
