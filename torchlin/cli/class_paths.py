"""Objects that a config names by `class_path`. This runs their code."""

import os
import pkgutil
import sys
from typing import Any

from torchlin.errors import InputError


def resolve(path: str | None, name: str) -> Any:
    """The class or function of the section with this `name`. Its module may lie in the working folder."""
    if not path:
        raise InputError(f"{name}.class_path is not set. Name a class or a function there, as in my_module.MyClass.")
    if os.getcwd() not in sys.path:  # `python -m` puts it there, and the installed command does not
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f'{name}.class_path "{path}" cannot be imported: {error}') from error


def construct(section: dict[str, Any], name: str) -> Any:
    """Calls the section's class or function with its `init_args`."""
    found = resolve(path := section.get("class_path"), name)
    try:
        return found(**section.get("init_args") or {})
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f'{name}.class_path "{path}" cannot be built from its init_args: {error}') from error
