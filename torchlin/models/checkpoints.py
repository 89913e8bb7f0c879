"""What a checkpoint holds of a model besides its `state_dict`, and how a run resumes from it."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchlin.errors import InputError
from torchlin.models import layer, legacy
from torchlin.models.settings import QUALIFIED, Settings, plain
from torchlin.models.state import FORMAT_VERSION, check_version
from torchlin.objective.penalties import PENALTIES
from torchlin.problem.scaling import is_same
from torchlin.storable import as_arrays, as_storable
from torchlin.training.base import Model
from torchlin.training.copies import builtin_class

ARRAY = "numpy.ndarray"
"""The only key of a dict that stands for an array."""


def stored_arguments(model: Model) -> dict[str, Any]:
    return model.arguments | {"loss": model.settings.qualified_loss}


def describe(model: Model) -> dict[str, Any]:
    training = model._ended[1] if model._ended is not None and model._ended[0] is model.fitted_state else None
    if model._training is not None:
        training = model._training.state_dict()
    builtin = builtin_class(model)
    stored = {"format": FORMAT_VERSION, "model": builtin.__name__, "settings": stored_arguments(model)}
    return stored | {
        "training": as_storable(training),
        "constants": _constants(model),
        "subclass": None if type(model) is builtin else _subclass(model),
    }


def restore(model: Model, checkpoint: dict[str, Any]) -> None:
    """Check the checkpoint, and ready the model for its `state_dict`, which the caller loads next."""
    if "torchlin" not in checkpoint:
        raise InputError("The checkpoint does not hold a torchlin model.")
    check_version(checkpoint["torchlin"]["format"])
    stored, arguments = checkpoint["torchlin"]["settings"], stored_arguments(model)
    for name in ("loss", "fit_intercept", *["solver"] * (model._training is not None)):
        if name == "loss" and QUALIFIED + stored[name] == arguments[name]:
            raise InputError(f"The checkpoint has a loss of your own named {stored[name]!r}. Import its class first.")
        if stored[name] != arguments[name]:
            raise InputError(f"The checkpoint has {name}={stored[name]!r}, not {arguments[name]!r}.")
    then, now = checkpoint["torchlin"].get("constants", {}), _constants(model)
    if changed := [name for name in then if then[name] != now.get(name, then[name])]:
        warnings.warn(
            f"The model was saved with {changed[0]} = {then[changed[0]]:.60}, which is now {now[changed[0]]:.60}. "
            "Its weights and its report belong to the old objective. Restore that value, or fit again.",
            stacklevel=3,
        )
    if model._training is None:
        if checkpoint["torchlin"]["format"] == 1:
            legacy.ignore_no_label(model)
        layer.prepare_to_load(model, checkpoint["state_dict"], replacing=True)
    else:
        legacy.upgrade_checkpoint(checkpoint)
        _resume(model, checkpoint)


@contextlib.contextmanager
def naming_the_stored_class(kind: Any, path: Any) -> Iterator[None]:
    """Lightning gives a checkpoint's settings to the constructor of `kind`, which fails on those of another task."""
    try:
        yield
    except TypeError as error:
        stored: dict[str, Any] = {}
        with contextlib.suppress(Exception):  # the first error then stands
            if hasattr(path, "seek"):
                path.seek(0)
            stored = torch.load(path, map_location="cpu", weights_only=True)["torchlin"]
        if not any(f"unexpected keyword argument {name!r}" in str(error) for name in stored.get("settings", ())):
            raise
        raise InputError(
            f"The checkpoint holds a {stored['model']}, which {kind.__name__} cannot load. "
            f"Use torchlin.load, or {stored['model']}.load_from_checkpoint."
        ) from error


def _resume(model: Model, checkpoint: dict[str, Any]) -> None:
    """The model has been calibrated for the present rows. It keeps those scales, and takes the stored scores."""
    weights, training = checkpoint["state_dict"], checkpoint["torchlin"]["training"]
    if weights["linear.weight"].shape != model.linear.weight.shape:
        raise InputError(
            f"The checkpoint has weights of shape {tuple(weights['linear.weight'].shape)}, but these rows need "
            f"{tuple(model.linear.weight.shape)}. Resume it with the data that it was trained on."
        )
    scaling, state, dtype = layer.scaling_of(model), model.fitted_state, model.linear.weight.dtype
    scaling = replace(scaling, **{name: getattr(scaling, name).copy() for name in layer.SCALES})
    model.load_state_dict(weights)
    old, has_same_scales = model.fitted_state, model.scaling.matches(scaling)
    has_same_method = training is None or ("epochs" not in training) == model._training.sees_all_rows
    has_same_penalty = is_same(old.alpha, state.alpha) and old.l1_ratio == state.l1_ratio
    if continues := has_same_scales and has_same_method and has_same_penalty:
        cut = old.cut if isinstance(model.arguments.get("threshold"), str) else state.cut
        state = replace(state, report=old.report, inference=old.inference, checksum=old.checksum, cut=cut)
    layer.install(model, scaling, state, dtype, warm=True)
    if not continues:
        checkpoint |= {"callbacks": {}, "optimizer_states": [], "lr_schedulers": []}  # they belong to the other J
        warnings.warn(
            "The rows or the objective differ from the checkpoint's. Only its weights are used.", stacklevel=3
        )
    elif training is not None:
        model._training.load_state_dict(as_arrays(training))
    checkpoint["state_dict"] = weights | model.state_dict()


# A subclass


def class_name(kind: type) -> str:
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"


def subclass_arguments(model: Model) -> dict[str, Any] | None:
    """The arguments of a subclass's constructor, which must be running, if they are plain data."""
    if type(model) is builtin_class(model):
        return None
    frame, given = inspect.currentframe(), None
    while frame is not None:
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is model:
            names, _, keywords, values = inspect.getargvalues(frame)
            given = {name: values.get(name) for name in names[1:]} | values.get(keywords or "", {})
        frame = frame.f_back
    with contextlib.suppress(TypeError):
        return given and _pack({name: plain(v) if name in Settings.__annotations__ else v for name, v in given.items()})
    return None


def _subclass(model: Model) -> dict[str, Any]:
    """Its name and its own attributes. Where those are not all plain data, its constructor must make them again."""
    builtin, attributes = builtin_class(model)(**model.arguments), {}
    builtin.save_hyperparameters({})
    own = {name: value for name, value in vars(model).items() if not hasattr(builtin, name)}
    for name in own.keys() - {"loss_function", "penalty_function"}:
        with contextlib.suppress(TypeError):
            attributes[name] = _pack(own[name])
    parts = own.keys() | model._modules.keys() | model._parameters.keys() | model._buffers.keys()
    missing = sorted(parts - {*attributes, *layer.SCALES, "linear", "loss_function", "penalty_function"})
    call = model._constructed_with if missing else None
    return {"name": class_name(type(model)), "attributes": attributes, "missing": missing, "call": call}


def _constants(model: Model) -> dict[str, str]:
    """The plain class attributes of a user's loss and penalty, as text. The objective depends on them."""
    found = {}
    for part in (model.settings.loss_class, PENALTIES[model.settings.penalty]):
        own = [vars(base) for base in reversed(part.__mro__) if not base.__module__.startswith("torchlin.")]
        for name, value in (item for attributes in own for item in attributes.items() if item[0][0] != "_"):
            with contextlib.suppress(TypeError):
                value = _pack(value.tolist() if isinstance(value, np.ndarray | torch.Tensor) else value)
                found[f"{part.__name__}.{name}"] = repr(value)
    return found


def _pack(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {ARRAY: torch.tensor(value)} if value.ndim else value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_pack, value))
    if type(value) is dict:
        return {_pack(key): _pack(entry) for key, entry in value.items()}
    if value is None or type(value) in (bool, int, float, str, torch.Tensor):
        return value.detach() if isinstance(value, torch.Tensor) else value
    raise TypeError(f"a {type(value).__name__} is not plain data")


def unpack(value: Any) -> Any:
    if isinstance(value, dict):
        return value[ARRAY].numpy() if ARRAY in value else {key: unpack(entry) for key, entry in value.items()}
    return type(value)(map(unpack, value)) if isinstance(value, list | tuple) else value
