"""Continues a series with a model that was trained on its windows."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from torchlin.data.names import as_frame
from torchlin.data.series import Series
from torchlin.data.windowing import Windowing
from torchlin.errors import InputError
from torchlin.models import layer, scoring
from torchlin.training.base import Model
from torchlin.wording import counted, listing


def windowing_of(model: Model) -> Windowing:
    layer.require(model)
    if model.fitted_state.windowing is None:
        raise InputError("The model was not trained on a series. Train it on a WindowDataModule, or use predict.")
    return Windowing(**model.fitted_state.windowing)


def forecast(model: Model, source: Any) -> Any:
    """`LinearRegressor.forecast`."""
    windowing = windowing_of(model)
    future = continued(model, windowing.read(source, windowing.lookback, last=True))
    if isinstance(index := getattr(source, "index", None), pd.PeriodIndex):
        future = future.to_period(index.freq)
    if isinstance(source, pd.Series):
        return future.iloc[:, 0].rename(source.name)
    if isinstance(source, str | os.PathLike) or isinstance(as_frame(source), pd.DataFrame):
        return future
    return scoring.like_input(future.to_numpy(copy=True)[:, 0 if np.ndim(source) == 1 else slice(None)], source)


def continued(model: Model, series: Series) -> pd.DataFrame:
    """The steps after the end."""
    windowing = windowing_of(model)
    channels, back = np.array(series.channels), windowing.lookback
    if (is_unknown := np.isnan(series.values[: len(series.values) - back + 1]).all(axis=0)).any():
        raise InputError(
            f"The first value of {listing(channels[is_unknown].tolist())} comes less than {back:,} steps before the "
            "end, and nothing earlier can fill the window. Give more of the past."
        )
    if (is_missing := np.isnan(series.values[-back:])).any():
        warnings.warn(
            f"The last {back:,} steps lack {counted(int(is_missing.sum()), 'value')} of "
            f"{listing(channels[is_missing.any(axis=0)].tolist())}. Earlier values stand in for them.",
            stacklevel=4,
        )
    return forecast_at(model, windowing, series, len(series.values))


def forecast_at(model: Model, windowing: Windowing, series: Series, start: int) -> pd.DataFrame:
    """The forecast from the step `start` on, made from the steps before it alone."""
    past = np.nan_to_num(windowing.standardised(series.values[:start])[-windowing.lookback :])
    rows = model.predict(windowing.windows(past, windowing.lookback).numpy())
    times = series.times_of(start, start + windowing.horizon)
    return pd.DataFrame(windowing.in_own_units(rows), times, series.channels)
