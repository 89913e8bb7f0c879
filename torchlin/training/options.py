"""The `solver_options` of solver="autograd". A checkpoint holds them, so checking them imports and runs nothing."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from torch import optim

from torchlin.arguments import choice, count
from torchlin.errors import InputError

KINDS = {"optimizer": (optim, optim.Optimizer), "lr_scheduler": (optim.lr_scheduler, optim.lr_scheduler.LRScheduler)}
"""Per option, the module in which a bare name is looked for, and the base of the classes that it takes."""


@dataclass(frozen=True)
class ClassSpec:
    """How to make an optimizer or a scheduler."""

    option: str
    class_path: str
    init_args: dict[str, Any]

    def resolve(self) -> type:
        """The class. This imports its module, so it waits until training starts."""
        home, base = KINDS[self.option]
        module, _, name = self.class_path.rpartition(".")
        try:
            found = getattr(importlib.import_module(module) if module else home, name)
        except (ImportError, AttributeError) as error:
            raise InputError(f"The {self.option} {self.class_path!r} cannot be imported: {error}.") from error
        if not _extends(found, base):
            raise InputError(f"The {self.option} {self.class_path!r} is not a subclass of torch's {base.__name__}.")
        return found

    def make(self, kind: type, first: Any, arguments: dict[str, Any]) -> Any:
        try:
            return kind(first, **arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {self.option} {self.class_path!r} refuses its init_args: {error}.") from error


@dataclass(frozen=True)
class Options:
    optimizer: ClassSpec | None = None
    lr_scheduler: ClassSpec | None = None
    proximal: bool = True
    """Whether L1 is applied by a threshold, which gives exact zeros, and not by its subgradient."""
    batch_size: int | None = None
    """For `fit`. Under a Trainer the loader makes the batches."""


def parse_options(given: Mapping[str, Any]) -> Options:
    for name in given:
        choice("autograd option", name, [field.name for field in fields(Options)])
    proximal, batch_size = given.get("proximal", True), given.get("batch_size")
    if not isinstance(proximal, bool):
        raise InputError(f"solver_options: proximal must be true or false, not {proximal!r}.")
    return Options(
        _class_spec("optimizer", given.get("optimizer")),
        _class_spec("lr_scheduler", given.get("lr_scheduler")),
        proximal,
        None if batch_size is None else count("solver_options: batch_size", batch_size),
    )


def _class_spec(option: str, given: Any) -> ClassSpec | None:
    if given is None:
        return None
    section = given if isinstance(given, Mapping) else {"class_path": given}
    path, arguments = section.get("class_path"), section.get("init_args")
    arguments = {} if arguments is None else arguments
    is_path = isinstance(path, str) and all(part.isidentifier() for part in path.split("."))
    if not is_path or not isinstance(arguments, Mapping) or section.keys() - {"class_path", "init_args"}:
        raise InputError(
            f'solver_options: {option} must be the name of a class, or {{"class_path": name, "init_args": {{…}}}}, '
            f"not {given!r}."
        )
    if not _is_plain(arguments):
        raise InputError(f"solver_options: the init_args of {option} must be numbers, text and lists of them.")
    if "." not in str(path):
        home, base = KINDS[option]
        known = [name for name, kind in vars(home).items() if _extends(kind, base) and not name.startswith("_")]
        choice(option, path, known, " For another, give its full class path.")
    return ClassSpec(option, str(path), dict(arguments))


def _extends(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base) and kind is not base


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _is_plain(entry) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)
