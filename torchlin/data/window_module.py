"""The DataModule for forecasting: windows of a series, split by time."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from torchlin.arguments import count
from torchlin.data.readers.layout import Layout
from torchlin.data.series import Series, number_columns, open_series, read_series, time_columns
from torchlin.data.split_module import SplitDataModule
from torchlin.data.splits import split_steps
from torchlin.data.table_module import Names
from torchlin.data.tables.examples import resolve
from torchlin.data.tables.options import ColumnOptions, as_texts
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Table
from torchlin.data.windowing import Windowing
from torchlin.errors import InputError
from torchlin.wording import Caution, counted, listing


class WindowDataModule(SplitDataModule):
    """Pairs each `lookback` steps of a series with the `horizon` steps that follow. The windows are views, not copies.

    The earliest steps train and the latest test, and no step is a target in two splits. Each channel is standardised
    by its training steps, so batches and metrics are in those units. `model.forecast` works in the series' own.

    Args:
        series: An array or a tensor of shape (time,) or (time, channels), a pandas Series or DataFrame, a file that
            `TableDataModule` reads, or the bundled toy_series.
        lookback: How many past steps a forecast is made from. Setting it, or horizon, makes a config forecast.
        horizon: How many steps are forecast at once.
        share_weights: Whether one map serves all channels, each from its own past. If not, each channel has weights of
            its own, on the past of all channels.
        fill_gaps: Whether a missing step or value takes the last value before it. It is then an input, never a target.
        target: The columns that are the channels. None takes all that hold numbers.
        time: A column of dates or numbers, or two: the date, and the time of day or the hour. None takes an index of
            dates, or else the first column of dates, or else the order of the rows.
        drop: Columns to leave out.
        val_fraction: The share of steps held out for validation. It may be 0.
        test_fraction: The share of steps held out for testing. It may be 0.
        batch_size: Rows per training batch.
        seed: Decides the shuffles. None takes the seed of `seed_everything`, or else 0.
        na_values: As for `TableDataModule`, and so are the remaining arguments.
    """

    series: Series
    windowing: Windowing
    """These two are there after `setup`, and `rows` then holds the steps of each split."""

    def __init__(
        self,
        series: Any,
        lookback: int = 96,
        horizon: int = 24,
        *,
        share_weights: bool = True,
        fill_gaps: bool = False,
        target: Names = None,
        time: Names = None,
        drop: Names = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        batch_size: int = 32,
        seed: int | None = None,
        na_values: str | int | float | list[str | int | float] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        format: str | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        sheet: str | int | None = None,
        header: bool = True,
        columns: list[str | int | bool] | None = None,
    ) -> None:
        super().__init__(
            val_fraction=val_fraction, test_fraction=test_fraction, batch_size=batch_size, seed=seed, task="regression"
        )
        self.source, self.split = series, "time"
        self.lookback, self.horizon = count("lookback", lookback), count("horizon", horizon)
        self.share_weights, self.fill_gaps = bool(share_weights), bool(fill_gaps)
        cells: dict[str, Any] = {"na_values": na_values, "decimal": decimal, "day_first": day_first}
        options = ColumnOptions.of("data.", target=target, drop=drop, **cells)
        self.named, self.spelling = options.named | {"time": as_texts(time, "data.time")}, options.spelling
        expected, names = self.named["target"] + self.named["time"], as_texts(columns, "data.columns")
        self.layout = Layout(
            expected, format, encoding, separator, None if sheet is None else str(sheet), header, names
        )

    @property
    def source_name(self) -> str:
        return str(self.source) if isinstance(self.source, str | os.PathLike) else "The series"

    @property
    def feature_names(self) -> list[str]:
        return self.windowing.names(range(1 - self.lookback, 1))

    @property
    def target_names(self) -> list[str]:
        return self.windowing.names(range(1, self.horizon + 1))

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        if self.trainer is not None:
            self.check_model(self.trainer.lightning_module)

    def check_model(self, model: Any) -> None:
        """Someone else's LightningModule has no such settings, and may do as it likes with the batches."""
        loss = getattr(getattr(model, "settings", None), "loss_class", None)
        if loss is not None and (loss.task != self.task or loss.is_deviance):
            raise InputError(
                f'The loss "{model.settings.loss}" cannot forecast a series, whose values are standardised. '
                'Use "mse", "absolute", "huber" or "quantile".'
            )

    def _load(self) -> None:
        table, index = open_series(self.source, self.layout)
        table = replace(table, spelling=self.spelling)
        named, has_dates = resolve(table, self.named), isinstance(index, pd.DatetimeIndex)
        time = named["time"] or ([] if has_dates else time_columns(table, named["drop"]))
        channels, notices = (named["target"], []) if named["target"] else number_columns(table, time + named["drop"])
        self.series = series = read_series(table, index, channels, time, self.fill_gaps)
        spans = split_steps(len(series.values), self.lookback, self.horizon, self.val_fraction, self.test_fraction)
        self.rows = {name: np.arange(span.start, span.stop) for name, span in spans.items()}
        mean, scale = _moments(series.values[: spans["train"].stop], channels)
        settings = self.lookback, self.horizon, self.share_weights, self.fill_gaps
        step = list(series.step) if time or has_dates else None
        self.windowing = Windowing(*settings, channels, mean, scale, time, step, self._preparation(table))
        self.given_target_names = self.target_names
        self.notices = table.notices + notices
        if step:
            self.notices.append(f"It runs from {series.times[0]} to {series.times[-1]}, in steps of {series.step}.")
        if missing := int(np.isnan(series.values).sum()):
            filled = f"Filled {counted(missing, 'missing value')} from the past."
            self.notices.append(Caution(f"{filled} A window with one in its horizon is neither trained on nor scored."))
        for name, span in spans.items():
            rows = self.windowing.rows(series.values, span.start, span.stop)
            if rows.weight is not None and not rows.weight.any():
                raise InputError(
                    f"Every {name} window has a missing value in its horizon. Shorten the horizon, or leave out the "
                    "channels with the most gaps."
                )
            self._make_split(name, rows)
            self.splits[name].windowing = asdict(self.windowing)
        windows, width = self.splits["train"].all_rows, len(self.feature_names)
        if windows <= width:
            few = f"There are only {counted(windows, 'training window')} for {counted(width, 'input')}."
            self.notices.append(Caution(f"{few} The model can learn them by heart, so lower lookback."))

    def _preparation(self, table: Table) -> dict[str, Any] | None:
        if table.columns == list(map(str, range(len(table.columns)))):
            return None
        reading = {option: value for option in ("separator", "sheet") if (value := getattr(self.layout, option))}
        order, missing = table.columns if table.by_position else [], list(table.spelling.na_values)
        kept = Preparation([], [], missing, styles=table.styles, order=order, encoding=self.layout.encoding)
        return replace(kept, reading=reading).to_dict()


def _moments(train: np.ndarray, channels: list[str]) -> tuple[list[float], list[float]]:
    """A channel that is constant in training keeps its own unit."""
    if empty := [name for name, is_empty in zip(channels, np.isnan(train).all(axis=0), strict=True) if is_empty]:
        raise InputError(f"The training steps have no value of {listing(empty)}. List it under data.drop.")
    first, spread = np.nanmin(train, axis=0), np.nanmax(train, axis=0) - np.nanmin(train, axis=0)
    inner = (train - first) / np.where(spread > 0, spread, 1.0)  # so that no square leaves float64's range
    mean, scale = first + spread * np.nanmean(inner, axis=0), spread * np.nanstd(inner, axis=0)
    return mean.tolist(), np.where(spread > 0, scale, 1.0).tolist()
