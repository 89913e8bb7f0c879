"""How a series becomes the rows of a model. A checkpoint keeps this, so that new series are cut and scaled alike."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData
from torchlin.data.readers.layout import Layout
from torchlin.data.series import Series, number_columns, open_series, read_series, time_columns
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import Spelling
from torchlin.data.time_steps import Step
from torchlin.errors import InputError
from torchlin.wording import counted, warn_of


@dataclass(frozen=True)
class Windowing:
    """Rows are in the order of time. With shared weights each step has one per channel, and otherwise one in all."""

    lookback: int
    horizon: int
    share_weights: bool
    fill_gaps: bool
    channels: list[str]
    mean: list[float]
    scale: list[float]
    """Each channel's mean and standard deviation over the training steps."""
    time: list[str]
    step: list[Any] | None
    """The fields of a `Step`, unless the rows were merely numbered."""
    preparation: dict[str, Any] | None
    """How the cells were written, if the channels had names."""

    @property
    def rows_per_step(self) -> int:
        return len(self.channels) if self.share_weights else 1

    def names(self, steps: range) -> list[str]:
        """Those of the features or the outputs at these distances from the last known step."""
        lags = [f"t{step:+}" if step else "t" for step in steps]
        return lags if self.share_weights else [f"{channel}[{lag}]" for lag in lags for channel in self.channels]

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """A missing value becomes the last one before it, which is known by then. One with none stays NaN."""
        values = (values - self.mean) / self.scale
        return np.array(pd.DataFrame(values).ffill() if self.fill_gaps else values, order="C")

    def in_own_units(self, rows: np.ndarray) -> np.ndarray:
        """From the outputs for the rows of one step to the shape (horizon, channels)."""
        return (rows.T if self.share_weights else rows.reshape(self.horizon, -1)) * self.scale + self.mean

    def windows(self, values: np.ndarray, length: int) -> Tensor:
        """Every run of `length` steps in C-ordered `values`, as a view whose rows overlap."""
        starts, count = max(len(values) - length + 1, 0), len(self.channels)
        if self.share_weights:
            return torch.from_numpy(values).as_strided((starts * count, length), (1, count))
        return torch.from_numpy(values).as_strided((starts, length * count), (count, 1))

    def rows(self, values: np.ndarray, start: int, stop: int) -> TrainingData:
        """The windows whose targets lie within these steps. Their inputs reach back before `start`.

        A window has weight 0 if a value of its target is missing, or if its input begins before the first value.
        """
        start, known = max(start, self.lookback), self.standardised(values[:stop])
        count = max(stop - start - self.horizon + 1, 0)
        missing = np.pad(np.isnan(values[start:stop]).cumsum(axis=0), ((1, 0), (0, 0)))
        is_whole = (missing[self.horizon :] == missing[:count]) & ~np.isnan(known[start - self.lookback :][:count])
        weight = None if is_whole.all() else is_whole.reshape(count * self.rows_per_step, -1).all(axis=1).astype(float)
        np.nan_to_num(known, copy=False)
        features = self.windows(known[start - self.lookback :], self.lookback)[: count * self.rows_per_step]
        return TrainingData(features, self.windows(known[start:], self.horizon), weight)  # type: ignore[arg-type]

    def read(
        self,
        source: Any,
        least: int,
        layout: Layout | None = None,
        spelling: Spelling | None = None,
        last: bool = False,
    ) -> Series:
        """A new series of at least so many steps, with the trained channels. With `last`, only its end is checked."""
        trained = Preparation.from_dict(self.preparation) if self.preparation else None
        layout = layout or Layout(encoding=trained.encoding if trained else "utf-8")
        table, index = open_series(source, replace(layout, expected=self.channels if trained else (), trained=trained))
        table = replace(table, spelling=trained.spelling(spelling) if trained else spelling or Spelling())
        if self.time and set(self.time) <= set(table.columns):
            time = self.time
        else:
            time = [] if isinstance(index, pd.DatetimeIndex) else time_columns(table) if self.step else []
        is_numbered = table.columns == list(map(str, range(len(table.columns))))
        if trained and not is_numbered:
            table, channels = table.renamed(self.channels, "the model was trained on"), self.channels
        else:
            channels = table.columns if is_numbered else number_columns(table, time)[0]
        if len(channels) != len(self.channels):
            raise InputError(
                f"{table.name} has {counted(len(channels), 'channel')}, but the model was trained on "
                f"{len(self.channels):,}. A series has the shape (time, channels)."
            )
        step = Step(*self.step) if self.step else None
        has_step = step and (bool(time or isinstance(index, pd.DatetimeIndex)) if step.unit else time == self.time)
        series = read_series(table, index, channels, time, self.fill_gaps, step if has_step else None, least * last)
        if len(series.values) < least:
            raise InputError(
                f"{table.name} has {counted(len(series.values), 'step')}, but the model needs {least:,}, since it "
                f"looks back {self.lookback:,}. Give it more of the past."
            )
        warn_of(table.notices)
        return series
