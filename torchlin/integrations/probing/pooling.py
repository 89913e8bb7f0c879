"""From whatever a layer returns to one vector per example, or per token."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchlin.errors import InputError

Pooling = str | Callable[..., Tensor]
POOLINGS = ("mean", "max", "first", "last", "tokens", "channels", "flatten")
_OUTPUT_KEYS = ("last_hidden_state", "logits")


def pooled(values: Tensor, mask: Tensor | None, pooling: Pooling, rows: int, layer: str) -> Tensor:
    """A copy on the CPU, since a later layer may change its input in place."""
    if values.is_nested:  # the fast path of torch's TransformerEncoder, which has cut the padding off
        lengths = torch.tensor([len(tokens) for tokens in values.unbind()])
        values, mask = values.to_padded_tensor(0.0), torch.arange(int(lengths.max())) < lengths[:, None]
    if callable(pooling):
        values = pooling(values, mask) if _takes_mask(pooling) else pooling(values)
    if not isinstance(values, Tensor) or values.shape[:1] != (rows,):
        shape = tuple(getattr(values, "shape", ()))
        raise InputError(
            f'Layer "{layer}" gives the shape {shape} for a batch of {rows}. Leave it out, '
            "or pass a function as pooling that returns one row per example."
        )
    values = values if values.dtype == torch.float64 else values.float()
    if values.ndim == 3 and pooling in ("mean", "max", "first", "last", "tokens"):
        values = _of_tokens(values, mask, str(pooling), layer)
    elif pooling == "tokens":
        raise InputError(
            f'pooling="tokens" needs the shape (batch, tokens, features), but layer "{layer}" gives '
            f"{tuple(values.shape)}. Name another layer."
        )
    elif values.ndim > 2 and not callable(pooling) and pooling != "flatten":
        values = values.flatten(2).amax(dim=2) if pooling == "max" else values.flatten(2).mean(dim=2)
    return (values if pooling == "tokens" else values.reshape(rows, -1)).detach().to("cpu", copy=True)


def _of_tokens(values: Tensor, mask: Tensor | None, pooling: str, layer: str) -> Tensor:
    """Padding, at either end, counts for nothing."""
    rows, tokens, _ = values.shape
    is_real = torch.ones(rows, tokens, device=values.device).bool() if mask is None else mask.to(values.device) != 0
    if is_real.shape != (rows, tokens):
        raise InputError(
            f'Layer "{layer}" has {tokens} tokens, but attention_mask has the shape {tuple(is_real.shape)}. Leave the '
            "layer out, or pass a function as pooling."
        )
    if pooling == "tokens":
        return values[is_real]
    if pooling == "max":
        return values.where(is_real[..., None], -torch.inf).amax(dim=1).where(is_real.any(dim=1, keepdim=True), 0)
    if pooling == "mean":
        return values.where(is_real[..., None], 0).sum(dim=1) / is_real.sum(dim=1, keepdim=True).clamp(min=1)
    place = is_real.int().argmax(dim=1) if pooling == "first" else tokens - 1 - is_real.flip(1).int().argmax(dim=1)
    return values[torch.arange(rows, device=values.device), place]


def tensor_in(output: Any, layer: str) -> Tensor:
    while not isinstance(output, Tensor):
        if isinstance(output, Mapping) and output:
            output = output[next((key for key in _OUTPUT_KEYS if key in output), next(iter(output)))]
        elif isinstance(output, Sequence) and output and not isinstance(output, str):
            output = output[0]
        else:
            raise InputError(f'Layer "{layer}" returns a {type(output).__name__} and no tensor. Leave it out.')
    return output


def _takes_mask(function: Callable[..., Tensor]) -> bool:
    try:
        parameters = inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters
    except ValueError:  # a built-in, such as torch.flatten
        return False
    return sum(each.default is each.empty or "mask" in name for name, each in parameters.items()) > 1
