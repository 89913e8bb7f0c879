"""Linear models of numbers."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchlin.arguments import count, fraction, number, positive
from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import Scored, deviance_metrics, regression_metrics
from torchlin.models import intervals, layer, scoring
from torchlin.models.module import LinearModel
from torchlin.models.settings import plain
from torchlin.models.state import UNFITTED, FittedState
from torchlin.models.targets import Encoded, TargetKind
from torchlin.objective.arrays import like, to_numpy
from torchlin.objective.losses import Loss, WithOffset
from torchlin.records import replaced
from torchlin.rows.blocks import map_rows
from torchlin.wording import warn_of


class LinearRegressor(LinearModel):
    """Predicts one number per row, or several. `LinearModel` lists the other arguments.

    Args:
        loss: "mse", "absolute", "huber" or "quantile"; or, with a link, "poisson", "gamma", "tweedie" or "binomial".
        delta: Where Huber's loss turns from square to linear, in the target's units; or one value per target. None
            takes 1.345 robust standard deviations of the residuals.
        quantile: The quantile that the loss "quantile" fits.
        power: The loss "tweedie" takes the variance to grow as this power of the mean, from 1 to 2.
        out_features: The number of targets. Only a head inside another module needs it.
        alpha_per_target: Whether alpha="auto" or "cv" chooses an α for each target. `alpha_` then has the shape of
            `intercept_`, and `alpha` takes such values back.
    """

    task = "regression"

    def __init__(
        self,
        *,
        loss: str = "mse",
        delta: float | list[float] | None = None,
        quantile: float = 0.5,
        power: float = 1.5,
        out_features: int | None = None,
        alpha_per_target: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(loss=loss, **options)
        kind = Quantities(*map(plain, (delta, quantile, out_features, alpha_per_target, power)))
        if kind.alpha_per_target and not isinstance(self.settings.alpha, str | list):
            raise InputError(f'alpha_per_target needs alpha="auto" or "cv", but alpha is {self.settings.alpha}.')
        layer.reset(self, self.settings, kind)

    def forecast(self, series: Any) -> Any:
        """The `horizon` steps after the end of a series, in its own units, for a model trained on a `WindowDataModule`.

        An array or a tensor gives the same. A pandas object or a file gives one whose index continues its times.
        """
        from torchlin.models.forecasting import forecast  # it imports pandas

        return forecast(self, series)

    @property
    def coef_(self) -> np.ndarray:
        """Of shape (features,), or (targets, features) if y had columns."""
        return self.user_weights()[0][0 if self.fitted_state.flat else ...]

    @property
    def intercept_(self) -> Any:
        return self.user_weights()[1][0 if self.fitted_state.flat else ...]

    @property
    def delta_(self) -> Any:
        """The δ of Huber's loss, in the shape of `intercept_`."""
        if not self.has_layer or self.loss_function.argument != "delta":
            raise NotFittedError('Only a fitted model with loss="huber" has a delta_.')
        return self.loss_function.parameters.item() if self.fitted_state.flat else self.loss_function.parameters.copy()

    def calibrate_interval(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Keep the residuals of these rows for `predict_interval`. The model must not have seen them."""
        rows = scoring.rows_with_target(self, X, y, None, offset)
        _numbers(rows.target)
        intervals.calibrate(self, scoring.scored(self, rows))
        return self

    def predict_interval(self, X: Any, level: float = 0.9, *, offset: Any = None) -> tuple[Any, Any]:
        """The lower and upper ends of intervals that hold this share of new targets, each in the form of `predict`.

        That is so on average over rows that are drawn as those of `calibrate_interval` were, whatever the model.
        """
        ends = intervals.predict(self, X, level, offset)
        warn_of(intervals.cautions(self))
        lower, upper = (scoring.like_input(end[:, 0 if self.fitted_state.flat else slice(None)], X) for end in ends)
        return lower, upper


@dataclass
class Quantities(TargetKind):
    """A target of numbers, in one column or several."""

    delta: float | list[float] | None
    quantile: float
    out_features: int | None
    alpha_per_target: bool = False
    power: float = 1.5
    has_classes = False
    headline = "r2"

    def __post_init__(self) -> None:
        for value in self.delta if isinstance(self.delta, list) else [] if self.delta is None else [self.delta]:
            positive("delta", value)
        fraction("quantile", self.quantile)
        number("power", self.power, "between 1 and 2", low=1, high=2)
        if not isinstance(self.alpha_per_target, bool):
            raise InputError(f"alpha_per_target must be True or False, not {self.alpha_per_target!r}.")
        if self.out_features is not None:
            count("out_features", self.out_features)

    def read(self, data: TrainingData, loss: type[Loss]) -> Encoded:
        target = _numbers(data.target).reshape(len(data.target), outputs := math.prod(data.target.shape[1:]))
        if self.out_features not in (None, outputs):
            raise InputError(f"out_features is {self.out_features}, but y has shape {data.target.shape}.")
        built = self.make_loss(loss, state := replaced(UNFITTED, flat=data.target.ndim == 1), outputs)
        with data.comm.together():
            built.check_target(target)
        return Encoded(state, built, outputs, target, data.weight)

    def blank(self, loss: type[Loss]) -> tuple[FittedState, int]:
        return FittedState(flat=(outputs := self.out_features or 1) == 1), outputs

    def make_loss(self, loss: type[Loss], state: FittedState, outputs: int) -> Loss:
        return loss.build(state.loss_parameters or vars(self).get(loss.argument or ""), outputs)

    def loss_for(self, model: LinearModel, y: Any) -> Loss:
        loss = model.loss_function
        return WithOffset(loss, model.linear.out_features) if loss.is_deviance else loss

    def encode(self, model: LinearModel, y: Any) -> Tensor:
        y = y if isinstance(y, Tensor) else as_tensor(_numbers(np.asarray(y)))
        target, shift = y[:, None] if y.ndim == 1 else y, model.target_shift
        if target.shape[1:] != shift.shape:
            raise InputError(f"The model has {len(shift)} outputs, but y has shape {tuple(y.shape)}.")
        target = like(target, shift)
        return torch.hstack([target, shift.expand_as(target)]) if model.loss_function.is_deviance else target - shift

    def predictions(self, model: LinearModel, scores: Tensor) -> Any:
        return model.loss_function.inverse_link(scores)[:, 0 if model.fitted_state.flat else slice(None)]

    def metrics(self, model: LinearModel, rows: Scored) -> dict[str, float]:
        loss, found = model.loss_function, {}
        rows = rows._replace(target=map_rows(lambda y: to_numpy(self.encode(model, y)), rows.target))
        if loss.is_deviance:  # any other loss with a link has no `degree`, and so no shift
            target, shift = np.hsplit(rows.target, 2)
            loss.check_target(target)
            found = deviance_metrics(
                rows := rows._replace(scores=map_rows(np.add, rows.scores, shift), target=target), loss
            )
        means = map_rows(lambda scores: to_numpy(loss.inverse_link(as_tensor(scores))), rows.scores)
        return found | regression_metrics(rows._replace(scores=means))


def _numbers(target: np.ndarray) -> np.ndarray:
    if target.dtype.kind not in "biuf" and target.size:
        raise InputError(
            f"Regression needs numbers, but y holds labels such as {str(target.flat[0])!r}. Use LinearClassifier."
        )
    return target
