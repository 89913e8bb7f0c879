"""Losses from a user's own Python file. It is run only when a config or a flag names it, never for a checkpoint."""

import importlib.util
import sys
import traceback
from pathlib import Path

from torchlin.errors import InputError


def import_losses(name: str) -> None:
    """Imports the file. Defining a subclass of `Loss` is what makes its name known to the models."""
    path = Path(name).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(_module_name(path), path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f'The loss_file "{name}" is missing, or is not a .py file. Name one that defines a Loss.')
    # Numba's cache finds a compiled kernel again through the name of its module.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[spec.name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise InputError(f"The loss_file failed at {place}: {type(error).__name__}: {error}") from error


def _module_name(path: Path) -> str:
    """The name that `import` would give the file, unless that would hide another module."""
    name = path.stem.replace(".", "_")
    try:
        other = importlib.util.find_spec(name)
    except ValueError:  # as for __main__
        return f"loss_file_{name}"
    return name if other is None or Path(other.origin or "").resolve() == path else f"loss_file_{name}"
