"""How a batch reaches the model's device."""

from typing import Any

import torch
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import move_data_to_device
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from torchlin.objective.arrays import CPU, has_float64


def to_device(batch: Any, device: torch.device) -> Any:
    return move_data_to_device(batch, _destination(batch, device))


def spare_float64(strategy: Strategy) -> None:
    """Make a Trainer follow `to_device`, until `stop_sparing`.

    The model cannot define `transfer_batch_to_device` for this, or Lightning would warn each user of a DataModule.
    """
    if has_float64(strategy.root_device):
        return

    def batch_to_device(batch: Any, device: torch.device | None = None, dataloader_idx: int = 0) -> Any:
        device = _destination(batch, device or strategy.root_device)
        return type(strategy).batch_to_device(strategy, batch, device, dataloader_idx)

    vars(strategy)["batch_to_device"] = batch_to_device


def stop_sparing(strategy: Strategy) -> None:
    if not has_float64(strategy.root_device):
        vars(strategy).pop("batch_to_device", None)


def _destination(batch: Any, device: torch.device) -> torch.device:
    """The CPU, if the device lacks float64 and the batch holds some, or is sparse and so is multiplied in float64."""
    if has_float64(device):
        return device
    tensors: list[Tensor] = []
    apply_to_collection(batch, Tensor, lambda tensor: tensors.append(tensor) or tensor, allow_frozen=True)  # type: ignore[func-returns-value]
    return CPU if any(each.dtype == torch.float64 or each.layout != torch.strided for each in tensors) else device
