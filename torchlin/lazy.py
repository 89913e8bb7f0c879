"""Attributes that are worked out at their first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without the lock that all instances share in Python 3.11.

    Under that lock, fits in several threads wait for each other, and a worker that is forked during a fit hangs.
    It also leaves the instance's `__dict__` alone, since Python 3.11 looks up attributes more slowly once that is used.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self.function, self.name, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        object.__setattr__(instance, self.name, value := self.function(instance))
        return value
