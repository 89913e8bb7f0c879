"""Losses from a user's own Python file. It is run only when a config or a flag names it, never for a checkpoint."""

import os
import runpy
import traceback

from torchlin.errors import InputError


def import_losses(name: str) -> None:
    """Runs the file. Defining a subclass of `Loss` is what makes its name known to the models."""
    path = os.path.expanduser(name)
    if not os.path.isfile(path):
        raise InputError(f'There is no loss_file "{name}". Name a Python file that defines a torchlin.Loss.')
    try:
        runpy.run_path(path)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise InputError(f"The loss_file failed at {place}: {type(error).__name__}: {error}") from error
