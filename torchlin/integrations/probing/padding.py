"""Keeps padding on the left from changing an example's features.

It shifts the positions of the tokens. Passing `position_ids` would not cure that in general: RoBERTa counts from 2,
BART's encoder takes none, and a recurrent layer reads the padding first. Moving the padding to the right cures all.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import as_tensor

Features = dict[str, Tensor]
TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2
"""The relative change that rounding may cause when a row runs in another batch, in full and in half precision."""


def mask_of(inputs: Any) -> Tensor | None:
    """True at the real tokens."""
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    return None if mask is None else torch.as_tensor(mask).cpu() != 0


def without_left_padding(run: Callable[[Any], Features], inputs: Any, per_token: bool, tolerance: float) -> Features:
    """What `run` gives for a batch, with any padding on the left moved to the right.

    A network that reads its last position needs the padding where it is. So the most padded example also runs alone,
    and a layer that does not then give the same features gets the batch as it came.
    """
    mask = mask_of(inputs)
    if mask is None or mask.ndim != 2 or not (shifts := mask.int().argmax(dim=1)).any():
        return run(inputs)
    row, moved, single = int(shifts.argmax()), dict(inputs), dict(inputs)
    order = torch.arange(len(mask))[:, None], (torch.arange(mask.shape[1]) + shifts[:, None]) % mask.shape[1]
    for key, value in inputs.items():
        if isinstance(value, Tensor | np.ndarray) and value.shape[:1] == mask.shape[:1]:
            single[key] = value[row : row + 1]
            if value.shape[:2] == mask.shape and not str(key).startswith("decoder_"):
                moved[key], single[key] = as_tensor(value)[order], single[key][:, int(shifts[row]) :]
    own = slice(int(mask[:row].sum()), int(mask[: row + 1].sum())) if per_token else slice(row, row + 1)
    try:
        alone, features = run(single), run(moved)
    except Exception:  # The network may need a fixed length. Any other fault is raised again below.
        alone, features = {}, {}

    def agrees(layer: str, values: Tensor) -> bool:
        if layer not in alone or alone[layer].shape != values[own].shape:
            return False
        return bool((values[own] - alone[layer]).norm() <= tolerance * alone[layer].norm())

    corrected = {layer: values for layer, values in features.items() if agrees(layer, values)}
    if corrected and len(corrected) == len(features):
        return corrected
    features = run(inputs) | corrected
    if wrong := [layer for layer, values in features.items() if not agrees(layer, values)]:
        warnings.warn(
            f'The batches are padded on the left, which may change the features of layer "{wrong[0]}", and the probe '
            'cannot correct that here. Pad on the right, put position_ids in the batch, or use pooling="last" on a '
            "layer that has all tokens.",
            stacklevel=2,
        )
    return features
