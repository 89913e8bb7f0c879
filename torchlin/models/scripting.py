"""A model's scores as TorchScript, whose compiler cannot read the model itself."""

import copy
import os

import torch
from torch import Tensor, nn

from torchlin.errors import InputError
from torchlin.training.base import Model
from torchlin.training.overrides import overridden


class Scorer(nn.Module):
    """A copy of a model's `forward` for dense rows, on the CPU. Like the model, it centres them in float64."""

    shift: Tensor
    gain: Tensor
    target_scale: Tensor
    target_shift: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        scaling = model.scaling
        for name in ("shift", "gain", "target_scale", "target_shift"):
            self.register_buffer(name, torch.tensor(getattr(scaling, name)))
        self.linear: nn.Linear = copy.deepcopy(model.linear).cpu()

    def forward(self, x: Tensor) -> Tensor:
        features = self.linear.in_features
        if x.dim() > 2 and x.size(-1) != features:
            x = x.flatten(1)
        if x.size(-1) != features:
            raise ValueError(f"The model takes {features} features, but x has {x.size(-1)}.")
        scores = self.linear(((x.double() - self.shift) * self.gain).to(self.linear.weight))
        return torch.addcmul(self.target_shift.to(scores), scores, self.target_scale.to(scores))


def scripted(model: Model, path: str | os.PathLike | None) -> torch.jit.ScriptModule:
    if overridden(model, ["forward"]):
        raise InputError('The subclass has its own forward, which cannot be scripted. Use method="trace".')
    module = torch.jit.script(Scorer(model).eval())
    if path is not None:
        torch.jit.save(module, path)
    return module
