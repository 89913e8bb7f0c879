"""A penalty that each output pays by itself, at a strength of its own."""

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.penalties.base import Penalty, ScaledPenalty


class PerOutputPenalty(Penalty):
    """Σₖ cₖ·R(wₖ), where wₖ is the row of weights of output k, and cₖ its entry of `strengths`."""

    def __init__(self, part: Penalty, strengths: np.ndarray) -> None:
        self.part, self.strengths = part, strengths

    def value(self, weights: Tensor) -> Tensor:
        return torch.stack([c * self.part.total(w) for c, w in self._rows(weights)]).sum()

    def prox(self, weights: Tensor, step: float) -> Tensor:
        part = self.part
        return torch.cat([part._checked("prox", part.prox(w, c * step), w) if c else w for c, w in self._rows(weights)])

    def conjugate(self, v: Tensor) -> float:
        """Σₖ cₖ·R*(vₖ/cₖ). The conjugate of a term with cₖ = 0 is finite at zero alone."""
        return sum(
            c * float(torch.as_tensor(self.part.conjugate(row / c), dtype=v.dtype).sum()) if c else np.inf
            for c, row in self._rows(v)
            if c or row.any()
        )

    @property
    def has_prox(self) -> bool:
        return self.part.has_prox

    @property
    def has_conjugate(self) -> bool:
        return self.part.has_conjugate

    def scaled(self, alpha: float, factors: np.ndarray, gain: np.ndarray) -> ScaledPenalty:
        if self.part.is_built_in:
            return self.part.scaled(alpha * self.strengths[:, None], factors, gain)
        return super().scaled(alpha, factors, gain)

    def _rows(self, weights: Tensor) -> list[tuple[float, Tensor]]:
        return list(zip(self.strengths.tolist(), weights.split(1), strict=True))
