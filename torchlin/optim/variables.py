"""A model's parameters as the one float64 array that solvers and the default optimizer work on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.lazy import lazy
from torchlin.objective.arrays import Array, beside, like


class Variables:
    """The weights of a layer whose outputs are multiplied by `scale`, in shape (outputs, features + 1), intercept last.

    With `others`, the parameters that a subclass has added, the array is a single row in which these follow the layer.
    They are multiplied by the largest scale, so that a typical change has the same size in all of the variables.
    Tensors of variables are on the device of `scale`, which is the CPU if the layer's has no float64.
    """

    def __init__(self, layer: nn.Linear, scale: Tensor, others: Sequence[Tensor] = ()) -> None:
        self.weight, self.bias = _tensor_of(layer, "weight"), _tensor_of(layer, "bias")
        self._scale, self.others = scale, others

    @lazy
    def parameters(self) -> list[Tensor]:
        return [self.weight, *([] if self.bias is None else [self.bias]), *self.others]

    @lazy
    def layer_shape(self) -> tuple[int, int]:
        return len(self.weight), self.weight.shape[1] + (self.bias is not None)

    @lazy
    def scale(self) -> Tensor:
        """As a column."""
        return self._scale.unsqueeze(1)

    @property
    def device(self) -> torch.device:
        return self._scale.device

    def read(self) -> np.ndarray:
        if self.others:
            return self._join([parameter.detach() for parameter in self.parameters], self.scale).numpy(force=True)
        # A small fit reads its weights several times, and NumPy joins small arrays faster than torch does.
        values = _as_array(self.weight)
        if self.bias is not None:
            values = np.concatenate((values, _as_array(self.bias)[:, None]), axis=1)
        return np.multiply(values, self._scale.numpy(force=True)[:, None], order="C")

    def write(self, values: np.ndarray) -> None:
        if self.others or not (self.weight.is_cpu and self.weight.dtype is torch.float64):
            for parameter, part in self._split(self.tensor(values)):
                parameter.detach().copy_(beside(part, parameter))
            return
        scale = self._scale.numpy(force=True)[:, None]  # as in `read`, NumPy is faster
        for parameter, part in zip(self.parameters, self._parts(values.reshape(len(scale), -1) / scale), strict=True):
            parameter.numpy(force=True)[:] = part
        torch.autograd.graph.increment_version(self.parameters)

    def subtract(self, change: Tensor) -> None:
        for parameter, part in self._split(change):
            parameter.detach().sub_(beside(part, parameter))

    def gradient(self, parts: Sequence[Tensor | None]) -> Tensor:
        """The gradient in the variables, from the gradients in the parameters."""
        filled = [torch.zeros_like(p) if part is None else part for p, part in zip(self.parameters, parts, strict=True)]
        return self._join(filled, self.scale.reciprocal())

    def change(self, values: np.ndarray) -> list[Tensor]:
        """The change of each parameter that a change of the variables makes."""
        return [like(part, parameter) for parameter, part in self._split(self.tensor(values))]

    def spread(self, per_column: np.ndarray) -> np.ndarray:
        """One value per column of the layer, in the shape of the variables. The other parameters get zeros."""
        layer = np.broadcast_to(per_column, self.layer_shape)
        return np.append(layer, np.zeros(sum(p.numel() for p in self.others)))[None] if self.others else layer

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _parts(self, layer: Array) -> list[Array]:
        """Views of the weights and of the bias."""
        return [layer] if self.bias is None else [layer[:, :-1], layer[:, -1]]

    def _join(self, parts: list[Tensor], factor: Tensor) -> Tensor:
        parts = [beside(part, factor) for part in parts]
        layer = (parts[0] if self.bias is None else torch.column_stack(parts[:2])) * factor
        if not self.others:
            return layer
        others = torch.cat([part.flatten() for part in parts[-len(self.others) :]]) * factor[self.scale.argmax()]
        return torch.cat([layer.flatten(), others])[None]

    def _split(self, values: Tensor) -> list[tuple[Tensor, Tensor]]:
        others: list[Tensor] = []
        if self.others:
            values, *others = values[0].split([int(np.prod(self.layer_shape)), *(p.numel() for p in self.others)])
        parts = self._parts(values.reshape(self.layer_shape) / self.scale)
        parts += [
            part.view_as(parameter) / self.scale.max() for part, parameter in zip(others, self.others, strict=True)
        ]
        return list(zip(self.parameters, parts, strict=True))


def _tensor_of(layer: nn.Linear, name: str) -> Any:
    """`getattr`, which finds a parameter only after an error. A pruned weight is no parameter."""
    return layer._parameters[name] if name in layer._parameters else getattr(layer, name)


def _as_array(parameter: Tensor) -> np.ndarray:
    return (parameter.float() if parameter.dtype is torch.bfloat16 else parameter).numpy(force=True)
