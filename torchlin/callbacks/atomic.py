"""Checkpoints that survive a crash or a full disk."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from torchlin.atomic import write_atomically


class AtomicCheckpointIO(TorchCheckpointIO):
    """A Trainer plugin for local files. A save that fails is an error, and leaves the previous checkpoint whole.

    Lightning's own goes through the temporary folder, and ignores a `PermissionError`.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_atomically(path, buffer.getvalue())
