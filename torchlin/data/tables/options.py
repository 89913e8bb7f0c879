"""The options for columns, which a config's `data` section and `fit` both take."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from torchlin.data.tables.table import Spelling
from torchlin.errors import InputError
from torchlin.wording import listing

OFFSETS = ("offset", "exposure")
SINGLE = ("groups", "time", "weight", *OFFSETS)


@dataclass(frozen=True)
class ColumnOptions:
    named: dict[str, list[str]]
    """The columns that each option names."""
    spelling: Spelling
    min_level_rows: int | None

    @classmethod
    def of(
        cls,
        prefix: str = "",
        *,
        na_values: Any = None,
        match_case: bool = False,
        decimal: str | None = None,
        day_first: bool | None = None,
        min_level_rows: int | None = None,
        **named: Any,
    ) -> "ColumnOptions":
        """`prefix` is as in `Spelling`. Every further option names columns."""
        option = Spelling(prefix=prefix).option
        if min_level_rows is not None and min_level_rows < 1:
            raise InputError(f"{option('min_level_rows')} must be at least 1, not {min_level_rows}.")
        missing = tuple(as_texts(na_values, option("na_values")))
        spelling = Spelling(missing, match_case, decimal, day_first, prefix=prefix)
        named = {key: as_texts(names, option(key)) for key, names in named.items()}
        for key in SINGLE:
            if len(named.get(key, ())) > 1:
                raise InputError(f"{option(key)} takes one column, not {listing(named[key])}.")
        return cls(named, spelling, min_level_rows)


def as_texts(value: Any, option: str, distinct: bool = True) -> list[str]:
    values = [] if value is None else list(value) if pd.api.types.is_list_like(value) else [value]
    if any(pd.api.types.is_bool(item) for item in values):
        in_yaml = "YAML reads yes, no, on and off as booleans: put them in quotes."
        raise InputError(f"{option} is {value}. {in_yaml if option.startswith('data.') else 'Give text or numbers.'}")
    texts = [str(item).strip() for item in values]
    return list(dict.fromkeys(texts)) if distinct else texts
