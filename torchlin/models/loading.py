"""From a model to a checkpoint, and back."""

import io
import os
import pickle
from typing import Any

import torch

from torchlin.atomic import write_atomically
from torchlin.errors import InputError
from torchlin.models import presets
from torchlin.models.base import LinearModel
from torchlin.models.classifier import LinearClassifier
from torchlin.models.facts import check_version
from torchlin.models.regressor import LinearRegressor

MODELS: dict[str, Any] = {
    name: kind for name, kind in vars(presets).items() if isinstance(kind, type) and issubclass(kind, LinearModel)
}


def save(model: LinearRegressor | LinearClassifier, path: str | os.PathLike) -> None:
    """Writes a checkpoint that `load` and the commands read, atomically and with no Trainer."""
    model.require_layer()
    checkpoint, buffer = {"state_dict": model.state_dict()}, io.BytesIO()
    model.on_save_checkpoint(checkpoint)
    torch.save(checkpoint, buffer)
    write_atomically(os.path.expanduser(path), buffer.getvalue())


def load(path: str | os.PathLike) -> LinearRegressor | LinearClassifier:
    """The model in a checkpoint, on the CPU, with the preparation of its columns. No code in the file is run."""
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
    try:
        stored = checkpoint["torchlin"]
        check_version(stored["format"])
        model = MODELS[stored["model"]](**stored["settings"])
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as a torchlin model ({type(error).__name__}: {' '.join(str(error).split())}). "
            "If a newer torchlin wrote it, upgrade torchlin."
        ) from error
    return model
