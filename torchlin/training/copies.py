"""Copies of a model of any subclass. They are made without calling its constructor, whose arguments are unknown."""

import copy
import inspect
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchlin.training.base import Model


def builtin_class(model: Model) -> Any:
    """The nearest of the model's classes that is torchlin's own."""
    for kind in type(model).__mro__:
        if kind.__module__.startswith("torchlin.models."):
            return kind
    raise TypeError(f"A {type(model).__name__} is not a torchlin model.")


def duplicate(model: Model, kind: Any = None, shared: Iterable[Any] = ()) -> Model:
    """A deep copy, as an instance of `kind` if that is given. The `shared` objects are not copied."""
    twin = object.__new__(kind or type(model))
    memo = {id(model): twin} | {id(value): value for value in (model.fitted_state, *shared)}
    for name, value in (model.__getstate__() | {"_pieces": None, "_compiler_ctx": None}).items():
        if _wraps_own_method(model, name, value):
            continue
        try:
            with _Detaching():
                twin.__dict__[name] = copy.deepcopy(value, memo)
        except TypeError:  # an open file or a lock, which the two then share
            twin.__dict__[name] = copy.copy(value) if isinstance(value, dict | list) else value
    return twin


def _wraps_own_method(model: Model, name: str, value: Any) -> bool:
    """As a step does that a Trainer has compiled. It is bound to that very model, so a copy must go without it."""
    method = inspect.unwrap(value) if inspect.isfunction(value) else None
    return inspect.ismethod(method) and method.__self__ is model and method.__func__ is getattr(type(model), name, None)


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` copy a tensor that has a graph, such as the last loss that a step has kept for a log."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})
