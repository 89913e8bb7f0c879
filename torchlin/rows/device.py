"""Dense features in plain torch, on any device with float64. This is the reference for the compiled kernels."""

import numpy as np
import torch

from torchlin.objective.arrays import Array
from torchlin.rows.matrix import DenseAlgebra


class TorchMatrix(DenseAlgebra):
    """A tensor that stays where it is. Sums are formed on its device, and reach the host once per pass."""

    def __init__(self, values: torch.Tensor, origin: np.ndarray, on_device: torch.Tensor | None = None) -> None:
        super().__init__(values, origin)
        self.origin_on_device = self.array(origin) if on_device is None else on_device

    def rows(self, index: slice | np.ndarray) -> "TorchMatrix":
        return TorchMatrix(self.values[index], self.origin, self.origin_on_device)

    def array(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.values.device)

    @property
    def precision(self) -> float:
        wide = self.values.dtype == torch.float64 or not self.values.is_floating_point()
        return torch.finfo(torch.float64 if wide else torch.float32).eps

    @property
    def size(self) -> int:
        return self.values.numel()

    def chunk_length(self, outputs: int, copied: bool) -> int:
        # Long chunks keep a device busy between launches; each costs 8 bytes per value while it is read.
        return max(8_000_000 // (len(self.origin) + 1 + outputs), 256)

    def tasks(self, effort: int) -> int:
        return 1  # torch spreads each operation by itself

    def raw(self) -> np.ndarray:
        return self.values.double().cpu().numpy()

    def read(self, extra: int = 0) -> torch.Tensor:
        n, d = self.values.shape
        chunk = torch.empty((n, d + 1 + extra), dtype=torch.float64, device=self.values.device)
        torch.sub(self.values.double(), self.origin_on_device, out=chunk[:, :d])
        chunk[:, d] = 1
        return chunk
