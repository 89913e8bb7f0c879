"""A fitted probe's file: the checkpoint of its best head, with the rest of the probe as one more entry."""

import hashlib
import os
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from torchlin.atomic import replacing
from torchlin.errors import InputError
from torchlin.integrations.probing.features import add_to_digest
from torchlin.integrations.probing.heads import Head
from torchlin.models.saving import checkpoint_of, model_in, read_checkpoint

FORMAT_VERSION = 1
"""Of the probe's own entry. Each head has the version of a model's checkpoint."""


def write_probe(
    path: str | os.PathLike, backbone: nn.Module, heads: dict[str, Head], best_layer: str, plain: dict[str, Any]
) -> None:
    stored = {layer: checkpoint_of(head) for layer, head in heads.items()}
    own = {"format": FORMAT_VERSION, "backbone": _fingerprint(backbone), "heads": stored, "best_layer": best_layer}
    with replacing(os.path.expanduser(path)) as file:
        torch.save(stored[best_layer] | {"probe": own | plain}, file)


def read_probe(path: str | os.PathLike, backbone: nn.Module) -> dict[str, Any]:
    """What `write_probe` was given, with the heads as models again."""
    if not isinstance(stored := read_checkpoint(path).get("probe"), dict):
        raise InputError(f"{path} holds a model, but no probe. Use torchlin.load, or write it with LinearProbe.save.")
    if stored["format"] > FORMAT_VERSION:
        raise InputError(
            f"The probe is stored in format {stored['format']}, but this one reads up to {FORMAT_VERSION}. "
            "Upgrade torchlin."
        )
    if isinstance(backbone, nn.Module) and stored["backbone"] != _fingerprint(backbone):
        warnings.warn(
            "The backbone's weights, or their precision, differ from those that the probe was saved with, so its "
            "heads may not suit these features. Load the same weights, or fit the probe again.",
            stacklevel=3,
        )
    return stored | {"heads": {layer: model_in(head, path) for layer, head in stored["heads"].items()}}


def _fingerprint(backbone: nn.Module) -> str:
    digest = hashlib.sha256()
    add_to_digest(
        digest, [each for each in backbone.state_dict().values() if isinstance(each, Tensor) and not each.is_meta]
    )
    return digest.hexdigest()
