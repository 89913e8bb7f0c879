"""Results as plain data."""

import dataclasses
import math
from typing import Any

import numpy as np


class Result:
    """A dataclass whose fields go into diagnosis.json, except those that are left out of its `repr`."""

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: as_plain(getattr(self, field.name)) for field in fields if field.repr}


def as_plain(value: Any) -> Any:
    """JSON has no NaN, so a value that could not be measured is None."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: as_plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [as_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
