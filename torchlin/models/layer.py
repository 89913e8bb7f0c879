"""A model's `nn.Linear`, and the two fixed changes of scale around it."""

import contextlib
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.data.arrays import as_tensor
from torchlin.errors import InputError, NotFittedError
from torchlin.lightning_internals import record_dtype, update_hparams
from torchlin.models.settings import Settings
from torchlin.models.state import UNFITTED, FittedState
from torchlin.models.structure import Features
from torchlin.models.targets import TargetKind
from torchlin.objective.arrays import CPU, as_entries, beside, device_for, has_float64
from torchlin.optim.variables import Variables
from torchlin.problem.scaling import Scaling
from torchlin.records import replaced
from torchlin.selection.defaults import DEFAULT_ALPHA
from torchlin.training.base import Model

SCALES = tuple(field.name for field in fields(Scaling) if field.name != "intercept")
COARSE = 1e-2
"""`to_linear` warns if rounding may move a score by this share of its scale."""


def output(model: Model, x: Tensor) -> Tensor:
    """linear((x − shift)·gain), in the layer's type. Images are flattened, and sparse rows stay sparse.

    x may be on any device. The result is on that of the scales, where float64 can be had.
    """
    layer, x = model.linear, as_tensor(x) if isinstance(x, np.ndarray) else torch.as_tensor(x)
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    shift, weight = model.shift, layer.weight
    if torch.is_autocast_enabled(weight.device.type):  # one small product gains nothing from half precision
        with torch.autocast(weight.device.type, enabled=False):
            return output(model, x)
    if x.ndim == 0 or x.shape[-1] != layer.in_features:
        if x.ndim < 3 or x.shape[1:].numel() != layer.in_features:
            raise InputError(f"The model takes {layer.in_features} features, but x has shape {tuple(x.shape)}.")
        x = x.flatten(1)
    x = beside(x, shift)
    if x.layout == torch.strided:
        scores = beside(layer(beside(((x - shift) * model.gain).to(weight.dtype), weight)), shift)
    else:
        gained = beside(weight, shift) * model.gain  # centring would fill a sparse batch, so it moves into the bias
        x = x if x.layout == torch.sparse_csr else as_entries(x)
        scores = torch.sparse.mm(x.double(), gained.T) - gained @ shift
        scores = (scores if layer.bias is None else scores + beside(layer.bias, shift)).to(weight.dtype)
    return scores.detach() if model._step.detach_scores else scores


def require(model: Model) -> None:
    if not model.has_layer:
        raise NotFittedError("The model has no weights yet. Call fit, train it with a Trainer, or give it in_features.")


def device_of(model: Model) -> torch.device:
    """Where the model has been put. `model.device` misses the moves of a parent that is no LightningModule."""
    if not model.has_layer or (model.linear.weight.dtype == torch.float64 and not has_float64(model.device)):
        return model.device
    return model.linear.weight.device


def scaling_of(model: Model) -> Scaling:
    require(model)
    shift, gain, factors, target_shift, target_scale = [model._buffers[name].numpy(force=True) for name in SCALES]
    return Scaling(shift, gain, factors, target_shift, target_scale, model.settings.fit_intercept)


def checksum(model: Model) -> int:
    return zlib.crc32(model.variables.read().tobytes())


def reset(model: Model, settings: Settings, target_kind: TargetKind) -> None:
    """Make the model an unfitted one with these arguments. It has a layer only if they give its size."""
    model.__dict__.update(settings=settings, target_kind=target_kind, fitted_state=UNFITTED)
    update_hparams(model, model.arguments)
    remove(model)
    if settings.in_features is not None:
        install(model, *blank(model, settings.in_features), torch.get_default_dtype())


def remove(model: Model) -> None:
    if model.has_layer:
        for name in ("linear", *SCALES):
            delattr(model, name)
        model.fitted_state = UNFITTED


def blank(model: Model, features: int) -> tuple[Scaling, FittedState]:
    """The scales and the state of a head that has seen no data. Its target is taken to be of unit scale."""
    settings, (state, outputs) = model.settings, model.target_kind.blank(model.settings.loss_class)
    if (alpha := settings.given_alpha(outputs)) is None:
        alpha = np.nan if settings.chooses_alpha else DEFAULT_ALPHA
    state = replaced(state, alpha=alpha, l1_ratio=settings.penalties[0].l1_ratio)
    return Scaling.identity(features, outputs, settings.fit_intercept), state


def install(model: Model, scaling: Scaling, state: FittedState, dtype: torch.dtype, warm: bool = False) -> None:
    """Give the model these scales, and zero weights. With `warm`, a layer of the right shape keeps its scores.

    Existing parameters keep their identity, since optimizers hold on to them.
    """
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return install(model, scaling, state, dtype, warm)
    shape, weights = (len(scaling.target_scale), len(scaling.gain)), None
    device = device_for(dtype, device_of(model))
    if not model.has_layer:
        model._modules["linear"] = _zero_layer(shape, scaling.intercept, dtype, device)
    else:
        if warm and model.linear.weight.shape == shape and (old := model.variables.read()).any():
            weights = old if model.scaling.matches(scaling) else scaling.from_user(*model.user_weights())
        # A weight that was copied in inference mode could never be changed or trained.
        if model.linear.weight.is_inference() or model.linear.weight.device != device:
            model.linear = _zero_layer(shape, scaling.intercept, dtype, device)
        model.linear.out_features, model.linear.in_features = shape
        for parameter in model.linear.parameters():
            parameter.grad = None
            parameter.data = torch.zeros(shape[: parameter.ndim], dtype=dtype, device=device)
    device = device_for(torch.float64, device)
    for name in SCALES:
        model._buffers[name] = _tensor(getattr(scaling, name).copy(), torch.float64, device)
    record_dtype(model, dtype)
    set_state(model, state)
    if weights is not None:
        model.variables.write(weights)
    return None


def set_state(model: Model, state: FittedState) -> None:
    """Also make the loss and the penalty that go with the state."""
    settings, kind = model.settings, model.target_kind.for_state(state)
    loss = kind.make_loss(settings.loss_class, state, (linear := model._modules["linear"]).out_features)
    features = Features(linear.in_features, state.feature_names, state.preparation)
    state, penalty = replaced(state, loss=settings.loss), settings.penalty_with(state.l1_ratio, features)
    model.__dict__.update(fitted_state=state, target_kind=kind, loss_function=loss, penalty_function=penalty)


def prepare_to_load(model: Model, stored: dict[str, Tensor], prefix: str = "", replacing: bool = False) -> None:
    """A model with no layer, or one that is `replacing` it, takes the shape and the type of the stored weights."""
    if (packed := stored.get(f"{prefix}_extra_state")) is None:
        return
    if (state := FittedState.from_tensor(packed)).loss not in (None, model.settings.loss):
        raise InputError(f"The weights were trained with loss={state.loss!r}. Load them into a model with that loss.")
    if (weight := stored.get(f"{prefix}linear.weight")) is not None and (replacing or not model.has_layer):
        install(
            model, Scaling.identity(weight.shape[1], len(weight), model.settings.fit_intercept), state, weight.dtype
        )


@contextlib.contextmanager
def keeping_float64_scales(model: Model) -> Iterator[None]:
    """Within it the model may be moved and cast like any module, but its scales are only moved."""
    scales = {name: getattr(model, name) for name in SCALES if model.has_layer}
    yield
    for name, scale in scales.items():
        if getattr(model, name).dtype != torch.float64:
            model._buffers[name] = scale.to(device_for(torch.float64, getattr(model, name).device))


def sparing_float64(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A conversion of `Module.to` that leaves float64 tensors on the CPU if their destination cannot hold them."""

    def spare(tensor: Tensor) -> Tensor:
        try:
            return convert(tensor)
        except TypeError:
            if tensor.dtype != torch.float64:
                raise
            return tensor.cpu()

    return spare


def folded(model: Model, dtype: torch.dtype) -> nn.Linear:
    (coefficients, intercepts), scaling = model.user_weights(), model.scaling
    # A column's mean, which the model subtracts in float64, must now cancel against the bias.
    rounding = torch.finfo(dtype).eps * (abs(coefficients) @ abs(scaling.shift)) / scaling.target_scale
    if dtype != torch.float64 and rounding.max() > COARSE:
        warnings.warn(
            f"In {dtype}, the layer's scores may be off by {rounding.max():.1g} times their scale, since "
            "a column's mean dwarfs its spread. Use to_linear(torch.float64).",
            stacklevel=3,
        )
    layer = _zero_layer(coefficients.shape, scaling.intercept, dtype, device_for(dtype, device_of(model)))
    weights = np.column_stack([coefficients, intercepts]) if scaling.intercept else coefficients
    Variables(layer, torch.ones_like(model.target_scale)).write(weights)
    return layer


def _zero_layer(shape: tuple[int, ...], bias: bool, dtype: torch.dtype, device: torch.device) -> nn.Linear:
    """J is convex, so zero is as good a start as any, and it leaves the caller's random numbers alone."""
    layer = nn.Linear.__new__(nn.Linear)  # its constructor draws weights, which takes a tenth of a small fit
    nn.Module.__init__(layer)
    vars(layer).update(out_features=shape[0], in_features=shape[1])
    layer._parameters["weight"] = nn.Parameter(_tensor(np.zeros(shape), dtype, device))
    layer._parameters["bias"] = nn.Parameter(_tensor(np.zeros(shape[0]), dtype, device)) if bias else None
    return layer


def _tensor(values: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """It takes over the float64 `values`. torch's own ways to make a small tensor take several times as long."""
    tensor = torch.from_numpy(values)
    return tensor if dtype is torch.float64 and device == CPU else tensor.to(dtype).to(device)
