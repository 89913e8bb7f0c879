"""Copies of a model of any subclass. They are made without calling its constructor, whose arguments are unknown."""

import copy
from collections.abc import Iterable
from typing import Any

from torchlin.lightning_internals import without_compiled_steps
from torchlin.training.base import Model


def builtin_class(model: Model) -> Any:
    """The nearest of the model's classes that is torchlin's own."""
    return next(kind for kind in type(model).__mro__ if kind.__module__.startswith("torchlin.models."))


def duplicate(model: Model, kind: Any = None, shared: Iterable[Any] = ()) -> Model:
    """A deep copy, as an instance of `kind` if that is given. The `shared` objects are not copied."""
    twin = object.__new__(kind or type(model))
    memo = {id(model): twin} | {id(value): value for value in (model.fitted_state, *shared)}
    for name, value in without_compiled_steps(model.__getstate__() | {"_pieces": None}).items():
        try:
            vars(twin)[name] = copy.deepcopy(value, memo)
        except (TypeError, RuntimeError):  # an open file, or a tensor with a graph that the step has kept for a log
            vars(twin)[name] = copy.copy(value) if isinstance(value, dict | list) else value
    return twin
