"""Changed copies of frozen dataclasses."""

from typing import Any, TypeVar

Record = TypeVar("Record")


def replaced(record: Record, /, **changes: Any) -> Record:
    """`dataclasses.replace` without the constructor, which sets each frozen field by a call of its own.

    Only the fields are copied, so a `lazy` attribute is worked out anew. The class must have no `__post_init__`.
    """
    fields, values = record.__dataclass_fields__, vars(record)  # type: ignore[attr-defined]
    if len(values) != len(fields):
        values = {name: getattr(record, name) for name in fields}
    if len(values := values | changes) > len(fields):
        raise TypeError(f"{type(record).__name__} has no field {min(changes.keys() - fields.keys())!r}.")
    other = object.__new__(type(record))
    object.__setattr__(other, "__dict__", values)
    return other
