"""Runs a network for the sake of its layers' outputs, and leaves no trace in it."""

import contextlib
import difflib
import fnmatch
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.data.arrays import as_tensor
from torchlin.errors import InputError
from torchlin.integrations.probing.padding import HALF_TOLERANCE, TOLERANCE, without_left_padding
from torchlin.integrations.probing.pooling import Pooling, pooled, tensor_in

OUTPUT = "output"
"""The name of what the whole backbone returns."""
TOKENIZER_KEYS = ("attention_mask", "token_type_ids", "position_ids")


def find_layers(backbone: nn.Module, layers: str | Sequence[str] | None) -> dict[str, nn.Module]:
    """A `*` stands for one part of a name, as in "encoder.layer.*"."""
    known = {OUTPUT: backbone} | {name: m for name, m in backbone.named_modules(remove_duplicate=False) if name}
    found: dict[str, nn.Module] = {}
    for wanted in [OUTPUT] if layers is None else [layers] if isinstance(layers, str | int) else layers:
        wanted, names = str(wanted) or OUTPUT, [name for name, module in known.items() if module is not backbone]
        matches = [n for n in names if n.count(".") == wanted.count(".") and fnmatch.fnmatchcase(n, wanted)]
        if not (matches := [wanted] if wanted in known else matches):
            close = difflib.get_close_matches(wanted, known, n=3) or list(known)[:8]
            raise InputError(f"The backbone has no layer {wanted!r}. Names come from named_modules(), such as {close}.")
        found |= {name: known[name] for name in matches}
    if not found:
        raise InputError("layers is empty. Name some, or pass None for the backbone's output.")
    return found


@contextlib.contextmanager
def frozen(backbone: nn.Module) -> Iterator[None]:
    """Evaluation mode, with no gradients. Afterwards each module has its own mode and its own buffers again.

    The flags are set directly, since `train` may be overridden to merge weights, which would round them.
    """
    modules = list(backbone.modules())
    states = [(module, module.training, dict(module._buffers)) for module in modules]
    # An embedding with max_norm rescales its rows as it is read, and a counter or an observer changes in any mode.
    mutable: list[Any] = [*backbone.buffers(), *(m.weight for m in modules if getattr(m, "max_norm", None) is not None)]
    copies = [(tensor, tensor.detach().clone()) for tensor in mutable]
    try:
        for module in modules:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module, training, buffers in states:
            module.training = training
            module._buffers.clear()
            module._buffers.update(buffers)
        for tensor, before in copies:
            if tensor.layout == torch.strided and not torch.equal(tensor, before):
                tensor.data = before if tensor.shape != before.shape else tensor.data.copy_(before)


def layer_features(
    backbone: nn.Module, layers: dict[str, nn.Module], inputs: Any, pooling: Pooling
) -> dict[str, Tensor]:
    """Every layer's pooled output. Call it inside `frozen`."""
    is_half = any(each.element_size() < 4 for each in backbone.parameters())
    is_half = is_half or torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")
    run = partial(_one_pass, backbone, layers, pooling)
    return without_left_padding(run, inputs, pooling == "tokens", HALF_TOLERANCE if is_half else TOLERANCE)


def _one_pass(backbone: nn.Module, layers: dict[str, nn.Module], pooling: Pooling, inputs: Any) -> dict[str, Tensor]:
    arguments, keywords = _arguments_of(backbone, inputs)
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    first = next(iter([*arguments, *keywords.values()]))
    rows = len(next(iter(first.values())) if isinstance(first, Mapping) else first)
    features: dict[str, Tensor] = {}
    # Three axes are (batch, channels, time) after a 1-D convolution, and (batch, tokens, features) after the others.
    shaping: list[nn.Module] = [m for m in backbone.modules() if isinstance(m, nn.Conv1d | nn.Linear | nn.RNNBase)]
    latest: list[nn.Module | None] = [None]  # the last of them that ran

    def keep(name: str, module: nn.Module, given: Any, output: Any) -> None:
        if name in features:
            raise InputError(f'Layer "{name}" runs more than once in a pass, so it has no one output. Name another.')
        values, last = tensor_in(output, name), latest[0]
        if values.ndim == 3 and not callable(pooling) and not values.is_nested:
            if getattr(module, "batch_first", True) is False:
                values = values.transpose(0, 1)
            elif pooling != "channels" and isinstance(last, nn.Conv1d) and last.out_channels == values.shape[1]:
                values = values.transpose(1, 2)
        features[name] = pooled(values, mask, pooling, rows, name)

    with contextlib.ExitStack() as hooks:
        for module in shaping if any(isinstance(module, nn.Conv1d) for module in shaping) else []:
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: latest.__setitem__(0, module)))
        for name, module in layers.items():
            if module is not backbone:
                hooks.enter_context(module.register_forward_hook(partial(keep, name)))
        output = backbone(*arguments, **keywords)
    for name in (name for name, module in layers.items() if module is backbone):
        keep(name, backbone, None, output)
    if idle := [name for name in layers if name not in features]:
        raise InputError(
            f'Layer "{idle[0]}" is never called. Of a list of modules, name the members, as in "{idle[0]}.*".'
        )
    return features


def _arguments_of(backbone: nn.Module, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The backbone's arguments, on its device. Of a dict, it gets the entries that its `forward` names."""
    if not isinstance(inputs, Mapping):
        is_several = isinstance(inputs, list | tuple) and all(isinstance(each, Tensor) for each in inputs)
        return [_copy_to(backbone, each) for each in (inputs if is_several else [inputs])], {}
    parameters = inspect.signature(getattr(backbone, "_orig_mod", backbone).forward).parameters
    tensors = {key: _copy_to(backbone, x) for key, x in inputs.items() if isinstance(x, Tensor | np.ndarray)}
    if named := {key: value for key, value in tensors.items() if key in parameters}:
        takes_more = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return [], named | {key: tensors[key] for key in TOKENIZER_KEYS if takes_more and key in tensors}
    if all(each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in parameters.values()):
        return [], tensors
    if len(tensors) == 1:
        return list(tensors.values()), {}
    if list(parameters) in (["batch"], ["inputs"], ["features"]):
        return [tensors], {}
    raise InputError(
        f"The backbone takes {list(parameters)}, but the batch has {list(inputs)}. Rename the keys, or set batch_keys "
        'to the inputs and the target, such as ["image", "label"].'
    )


def _copy_to(backbone: nn.Module, value: Any) -> Any:
    if not isinstance(value, Tensor | np.ndarray):
        return value
    value = as_tensor(value)
    like = next((t for t in itertools.chain(backbone.parameters(), backbone.buffers()) if t.is_floating_point()), value)
    # A copy, so that a first layer that works in place cannot change the user's data.
    return value.to(like.device, like.dtype if value.is_floating_point() else value.dtype, copy=True)
