"""From a model to a checkpoint, and back."""

import io
import os
import pickle
import warnings
from typing import Any

import lightning
import torch

from torchlin.atomic import write_atomically
from torchlin.errors import InputError
from torchlin.models import layer, presets
from torchlin.models.checkpoints import class_name, stored_arguments, unpack
from torchlin.models.classifier import LinearClassifier
from torchlin.models.module import LinearModel
from torchlin.models.regressor import LinearRegressor
from torchlin.models.state import check_version
from torchlin.training.copies import duplicate

MODELS: dict[str, Any] = {
    name: kind for name, kind in vars(presets).items() if isinstance(kind, type) and issubclass(kind, LinearModel)
}


def save(model: LinearRegressor | LinearClassifier, path: str | os.PathLike) -> None:
    """Writes a checkpoint that `load` and the commands read, atomically and with no Trainer."""
    torch.save(checkpoint_of(model), buffer := io.BytesIO())
    write_atomically(os.path.expanduser(path), buffer.getvalue())


def checkpoint_of(model: LinearRegressor | LinearClassifier) -> dict[str, Any]:
    layer.require(model)
    checkpoint = dict[str, Any](state_dict=model.state_dict())
    # These two are what `load_from_checkpoint` needs besides.
    checkpoint |= {"pytorch-lightning_version": lightning.__version__, "hyper_parameters": stored_arguments(model)}
    model.on_save_checkpoint(checkpoint)
    return checkpoint


def load(path: str | os.PathLike) -> LinearRegressor | LinearClassifier:
    """The model in a checkpoint, on the CPU, with the preparation of its columns. No code in the file is run.

    It is of the subclass that wrote it if that has been imported, and otherwise of the built-in class.
    """
    return model_in(read_checkpoint(path), path)


def read_checkpoint(path: str | os.PathLike) -> dict[str, Any]:
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise InputError(f"There is no checkpoint at {path}. A run keeps its model in checkpoints/best.ckpt.")
    with open(path, "rb") as file:
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise InputError(f"{path} is damaged, is not a checkpoint, or holds more than plain data.") from error
    if not isinstance(checkpoint, dict) or "torchlin" not in checkpoint:
        raise InputError(f"{path} does not hold a torchlin model. Load it with the class that wrote it.")
    return checkpoint


def model_in(checkpoint: dict[str, Any], path: str | os.PathLike) -> LinearRegressor | LinearClassifier:
    """`path` is only named in errors."""
    try:
        stored = checkpoint["torchlin"]
        check_version(stored["format"])
        model = MODELS[stored["model"]](**stored["settings"])
        model = _as_subclass(model, stored["subclass"]) if stored.get("subclass") else model
        model.on_load_checkpoint(checkpoint)
        known = model.state_dict().keys() if type(model) in MODELS.values() else checkpoint["state_dict"].keys()
        model.load_state_dict({name: checkpoint["state_dict"][name] for name in known})
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as a torchlin model ({type(error).__name__}: {' '.join(str(error).split())}). "
            "If a newer torchlin wrote it, upgrade torchlin."
        ) from error
    return model


def _as_subclass(builtin: LinearModel, stored: dict[str, Any]) -> Any:
    """The class is looked for among those that exist. Nothing is imported."""
    classes: list[Any] = [type(builtin)]
    for known in classes:
        classes += known.__subclasses__()
    if (kind := next((known for known in reversed(classes) if class_name(known) == stored["name"]), None)) is None:
        return builtin
    if not stored["missing"]:
        model = duplicate(builtin, kind)
    elif stored["call"] is not None:
        layer.reset(model := kind(**unpack(stored["call"])), builtin.settings, builtin.target_kind)
    else:
        warnings.warn(
            f"The model is loaded as a {type(builtin).__name__}, since the checkpoint cannot hold the attribute "
            f"{stored['missing'][0]!r} of {kind.__name__}. To keep it, use {kind.__name__}.load_from_checkpoint.",
            stacklevel=3,
        )
        return builtin
    model.__dict__.update(unpack(stored["attributes"]))
    return model
