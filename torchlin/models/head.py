"""The model as a torch module: an `nn.Linear` between two fixed changes of scale."""

import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchlin.errors import InputError, NotFittedError
from torchlin.models.facts import Facts
from torchlin.models.settings import Settings
from torchlin.objective.losses import Loss
from torchlin.problem.scaling import Scaling

SCALES = tuple(field.name for field in fields(Scaling) if field.name != "intercept")


class LinearHead(LightningModule, ABC):
    """scores = linear((x − shift)·gain)·target_scale + target_shift. Nothing here needs a Trainer.

    The layer works on numbers near 1, whatever the units of the data. The scales are float64 buffers.
    """

    task: ClassVar[str]
    linear: nn.Linear
    shift: Tensor
    gain: Tensor
    factors: Tensor
    target_shift: Tensor
    target_scale: Tensor
    # All processes work out the same scales. DDP would send them before a forward pass, which one with no rows skips.
    _ddp_params_and_buffers_to_ignore = SCALES

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.facts = Facts()

    @abstractmethod
    def make_loss(self, facts: Facts) -> Loss:
        """The loss, with the parameters and for the classes that `facts` hold."""

    @abstractmethod
    def encode(self, y: Any, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """A batch's target as the loss takes it, in float64 and less `target_shift`, and the weight of each row."""

    # Scores and the objective

    def forward(self, x: Tensor) -> Tensor:
        """The raw scores, of shape (rows, outputs)."""
        scores = self._layer_output(x)
        dtype = self.linear.weight.dtype
        return torch.addcmul(self.target_shift.to(dtype), scores, self.target_scale.to(dtype))

    def objective(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        """J of a batch: its mean loss plus the penalty. It is differentiable in the weights and in `x`."""
        return (self.batch_loss(x, y, weight) + self.penalty_value()).to(self.linear.weight.dtype)

    def batch_loss(self, x: Tensor, y: Any, weight: Tensor | None = None, mean_weight: float | None = None) -> Tensor:
        """The weighted mean loss, in float64.

        Given the `mean_weight` of all rows, it divides by that, so that batches of any size average to the same J.
        """
        return self.mean_loss(self.centred_scores(x), y, weight, mean_weight)

    def centred_scores(self, x: Tensor) -> Tensor:
        """The scores in float64, less `target_shift`."""
        return self._layer_output(x) * self.target_scale

    def mean_loss(
        self, centred: Tensor, y: Any, weight: Tensor | None, mean_weight: float | None = None, loss: Loss | None = None
    ) -> Tensor:
        """`batch_loss`, from `centred_scores`. A given `loss` replaces the model's."""
        total, mass = self.summed_loss(centred, y, weight, loss)
        if mean_weight is not None and isinstance(mass, Tensor):
            return total / (mean_weight * len(centred))
        return total / (mass.clamp(min=1e-300) if isinstance(mass, Tensor) else mass)

    def summed_loss(
        self, centred: Tensor, y: Any, weight: Tensor | None, loss: Loss | None = None
    ) -> tuple[Tensor, Tensor | int]:
        """The weighted sum of the rows' losses, and the sum of their weights, or without weights their number."""
        target, weight = self.encode(y, weight)
        if (
            centred.ndim != 2
            or len(target) != len(centred)
            or (weight is not None and weight.shape != target.shape[:1])
        ):
            raise InputError(
                f"A batch needs one target and one weight per row, but its scores have shape {tuple(centred.shape)}, "
                f"with {len(target)} targets and weights of shape {None if weight is None else tuple(weight.shape)}."
            )
        losses = (loss or self.loss_function).value(centred, target.to(centred.device))
        if weight is None:
            return losses.sum(), len(losses)
        weight = weight.to(losses)
        return losses.sum(dim=1) @ weight, weight.sum()

    def penalty_value(self, l1: bool = True) -> Tensor:
        """α·(γ‖w‖₁ + (1 − γ)/2·‖w‖²), in float64. A proximal optimizer leaves the L1 term out."""
        alpha, ratio = self.facts.alpha, self.facts.l1_ratio
        if alpha != alpha:
            raise InputError('alpha="cv" needs rows to choose from. Call calibrate(features, target) first.')
        w = self.linear.weight * (self.factors * self.target_scale[:, None])
        value = w.square().sum() * (alpha * (1 - ratio) / 2)
        return value + w.abs().sum() * (alpha * ratio) if l1 and ratio else value

    def to_linear(self, dtype: torch.dtype | None = None) -> nn.Linear:
        """A plain `nn.Linear` on raw features, with all scaling folded in. `dtype` defaults to the model's."""
        (coefficients, intercepts), scaling = self.user_weights(), self.scaling
        dtype = dtype or self.linear.weight.dtype
        # A column's mean, which the model subtracts in float64, must now cancel against the bias.
        rounding = torch.finfo(dtype).eps * (abs(coefficients) @ abs(scaling.shift)) / scaling.target_scale
        if dtype != torch.float64 and rounding.max() > 1e-2:
            warnings.warn(
                f"In {dtype}, the layer's scores may be off by {rounding.max():.1g} times their scale, since "
                "a column's mean dwarfs its spread. Use to_linear(torch.float64).",
                stacklevel=2,
            )
        layer = _zero_layer(coefficients.shape, self.settings.fit_intercept, dtype, self.shift.device)
        _copy_into(layer, coefficients, intercepts)
        return layer

    def _layer_output(self, x: Tensor) -> Tensor:
        self.require_layer()
        layer = self.linear
        x = torch.as_tensor(x)
        if torch.is_autocast_enabled(x.device.type):  # one small product gains nothing from three digits
            with torch.autocast(x.device.type, enabled=False):
                return self._layer_output(x)
        if x.ndim == 0 or x.shape[-1] != layer.in_features:
            if x.ndim < 3 or x.shape[1:].numel() != layer.in_features:
                raise InputError(f"The model takes {layer.in_features} features, but x has shape {tuple(x.shape)}.")
            x = x.flatten(1)
        if x.layout == torch.strided:
            return layer(((x - self.shift) * self.gain).to(layer.weight.dtype))
        weight = layer.weight * self.gain  # centring would fill a sparse batch, so it moves into the bias
        scores = torch.sparse.mm(x.double(), weight.T) - weight @ self.shift
        return (scores if layer.bias is None else scores + layer.bias).to(layer.weight.dtype)

    # The weights, in NumPy

    @property
    def has_layer(self) -> bool:
        return "linear" in self._modules

    def require_layer(self) -> None:
        if not self.has_layer:
            raise NotFittedError(
                "The model has no weights yet. Call fit, train it with a Trainer, or give it in_features."
            )

    @property
    def scaling(self) -> Scaling:
        self.require_layer()
        scales = {name: getattr(self, name).numpy(force=True) for name in SCALES}
        return Scaling(**scales, intercept=self.settings.fit_intercept)

    def solver_weights(self) -> np.ndarray:
        """The layer as solvers see it: float64, of shape (outputs, features + 1), with the intercept last."""
        layer = self.linear
        weights = layer.weight.double().numpy(force=True)
        if layer.bias is not None:
            weights = np.concatenate([weights, layer.bias.double().numpy(force=True)[:, None]], axis=1)
        return weights * self.target_scale.numpy(force=True)[:, None]

    def store_weights(self, weights: np.ndarray) -> None:
        """The inverse of `solver_weights`, but for rounding to the layer's type."""
        weights = weights / self.target_scale.numpy(force=True)[:, None]
        _copy_into(self.linear, weights[:, : self.linear.in_features], weights[:, -1])

    def user_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, of shape (outputs, features), and the intercepts, in the user's units."""
        return self.scaling.to_user(self.solver_weights())

    # Building, converting and storing

    def build(self, scaling: Scaling, facts: Facts, dtype: torch.dtype) -> None:
        """Start from zero weights. Existing parameters keep their identity, which optimizers hold on to."""
        shape, device = (
            (len(scaling.target_scale), len(scaling.gain)),
            self.shift.device if self.has_layer else self.device,
        )
        if self.has_layer:
            self.linear.out_features, self.linear.in_features = shape
            for parameter in self.linear.parameters():
                parameter.grad = None
                parameter.data = torch.zeros(shape[: parameter.ndim], dtype=dtype, device=device)
        else:
            self.linear = _zero_layer(shape, scaling.intercept, dtype, device)
        self._buffers.update({name: torch.from_numpy(getattr(scaling, name).copy()).to(device) for name in SCALES})
        self._dtype = dtype
        self.adopt(facts)

    def adopt(self, facts: Facts) -> None:
        self.facts, self.loss_function = replace(facts, loss=self.settings.loss), self.make_loss(facts)

    def checksum(self) -> int:
        return zlib.crc32(self.solver_weights().tobytes())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Moves and casts like any module, except that the scales stay float64."""
        scales = {name: getattr(self, name) for name in SCALES if self.has_layer}
        super()._apply(fn, recurse)
        for name, scale in scales.items():
            if getattr(self, name).dtype != torch.float64:
                self._buffers[name] = scale.to(getattr(self, name).device)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets it 44 times a step, and torch's checks took a tenth of the time
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def get_extra_state(self) -> Tensor:
        return self.facts.to_tensor()

    def set_extra_state(self, state: Tensor) -> None:
        self.adopt(Facts.from_tensor(state))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        stored = state.get(f"{prefix}_extra_state")
        if stored is not None and (loss := Facts.from_tensor(stored).loss) not in (None, self.settings.loss):
            raise InputError(f"The weights were trained with loss={loss!r}. Load them into a model with that loss.")
        if not self.has_layer:
            self.build_like(state, prefix)
        super()._load_from_state_dict(state, prefix, *others)

    def build_like(self, state: dict[str, Tensor], prefix: str = "") -> None:
        """Take the shape and the floating type of stored weights, so that loading them rounds nothing."""
        if (weight := state.get(f"{prefix}linear.weight")) is not None:
            scaling = Scaling.identity(weight.shape[1], len(weight), self.settings.fit_intercept)
            self.build(scaling, Facts.from_tensor(state[f"{prefix}_extra_state"]), weight.dtype)


def _zero_layer(shape: tuple[int, ...], bias: bool, dtype: torch.dtype, device: torch.device) -> nn.Linear:
    """J is convex, so zero is as good a start as any, and it leaves the caller's random numbers alone."""
    layer = nn.Linear.__new__(nn.Linear)  # its constructor draws weights, which takes a tenth of a small fit
    nn.Module.__init__(layer)
    layer.out_features, layer.in_features = shape
    layer.weight = nn.Parameter(torch.zeros(shape, dtype=dtype, device=device))
    layer.register_parameter("bias", nn.Parameter(torch.zeros(shape[0], dtype=dtype, device=device)) if bias else None)
    return layer


def _copy_into(layer: nn.Linear, weight: np.ndarray, bias: np.ndarray) -> None:
    layer.weight.detach().copy_(torch.from_numpy(weight))
    if layer.bias is not None:
        layer.bias.detach().copy_(torch.from_numpy(bias))
