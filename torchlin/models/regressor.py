"""Linear models of numbers."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.metrics import Scored, regression_metrics
from torchlin.models.base import LinearModel
from torchlin.models.facts import Facts
from torchlin.models.posing import Targets
from torchlin.models.settings import count, number, plain, positive
from torchlin.objective.arrays import Array
from torchlin.objective.losses import LOSSES, Huber, Loss, Quantile
from torchlin.problem.scaling import Scaling
from torchlin.rows import Communicator
from torchlin.objective.losses.squares import HUBER_EFFICIENT


class LinearRegressor(LinearModel):
    """Predicts one number per row, or several. `LinearModel` lists the other arguments.

    Args:
        loss: "mse", "absolute", "huber" or "quantile".
        delta: Where Huber's loss turns from square to linear, in the target's units; or one value per target. None
            takes 1.345 robust standard deviations of the residuals.
        quantile: The quantile that the loss "quantile" fits.
        out_features: The number of targets. Only a head inside another module needs it.
    """

    task = "regression"

    def __init__(
        self,
        *,
        loss: str = "mse",
        delta: float | list[float] | None = None,
        quantile: float = 0.5,
        out_features: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(loss=loss, **options)
        delta = plain(delta)
        for value in delta if isinstance(delta, list) else [] if delta is None else [delta]:
            positive("delta", value)
        quantile = number("quantile", plain(quantile), "above 0 and below 1", math.ulp(0), math.nextafter(1, 0))
        out_features = None if out_features is None else count("out_features", out_features)
        self.finish_init(delta=delta, quantile=quantile, out_features=out_features)

    @property
    def coef_(self) -> np.ndarray:
        """Of shape (features,), or (targets, features) if y had columns."""
        return self.user_weights()[0][0 if self.facts.flat else ...]

    @property
    def intercept_(self) -> Any:
        return self.user_weights()[1][0 if self.facts.flat else ...]

    @property
    def delta_(self) -> Any:
        """The δ of Huber's loss, in the shape of `intercept_`."""
        if self.facts.delta is None:
            raise NotFittedError('Only a fitted model with loss="huber" has a delta_.')
        return self.facts.delta[0] if self.facts.flat else np.array(self.facts.delta)

    def make_loss(self, facts: Facts) -> Loss:
        kind = LOSSES[self.settings.loss]
        parameters = {Huber: facts.delta or HUBER_EFFICIENT, Quantile: self.arguments["quantile"]}
        return kind(parameters[kind]) if kind in parameters else kind()

    def read_target(self, data: TrainingData) -> Targets:
        target = _numbers(data.target).reshape(len(data.target), math.prod(data.target.shape[1:]))
        outputs = target.shape[1]
        if self.arguments["out_features"] not in (None, outputs):
            raise InputError(f"out_features is {self.arguments['out_features']}, but y has shape {data.target.shape}.")
        return Targets(Facts(delta=self._deltas(outputs), flat=data.target.ndim == 1), target, data.weight, outputs)

    def blank(self, features: int) -> tuple[Scaling, Facts]:
        outputs = self.arguments["out_features"] or 1
        facts = Facts(delta=self._deltas(outputs, HUBER_EFFICIENT), flat=outputs == 1)
        return Scaling.identity(features, outputs, self.settings.fit_intercept), self.blank_facts(facts)

    def encode(self, y: Any, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        y = y if isinstance(y, Tensor) else as_tensor(_numbers(np.asarray(y)))
        target, shift = y[:, None] if y.ndim == 1 else y, self.target_shift
        if target.shape[1:] != shift.shape:
            raise InputError(f"The model has {len(shift)} outputs, but y has shape {tuple(y.shape)}.")
        return target.to(shift.device, torch.float64) - shift, weight

    def predictions(self, scores: Array) -> Any:
        return scores[:, 0] if self.facts.flat else scores

    def metrics(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> dict[str, float]:
        weights = None if weight is None else weight.cpu().double().numpy(force=True)
        target = self.encode(y, weight)[0].numpy(force=True)
        return regression_metrics(Scored(centred.cpu().double().numpy(force=True), target, weights, comm))

    def _deltas(self, outputs: int, default: float | None = None) -> list[float] | None:
        delta = self.arguments["delta"] or default
        if self.settings.loss != "huber" or delta is None:
            return None
        if isinstance(delta, list) and len(delta) != outputs:
            raise InputError(f"delta has {len(delta)} values, but y has {outputs} columns.")
        return np.broadcast_to(np.asarray(delta, dtype=float), outputs).tolist()


def _numbers(target: np.ndarray) -> np.ndarray:
    if target.dtype.kind not in "biuf" and target.size:
        raise InputError(
            f"Regression needs numbers, but y holds labels such as {str(target.flat[0])!r}. Use LinearClassifier."
        )
    return target
