"""DataModules for arrays and files, and the preparation of a table's columns."""

import importlib
from typing import TYPE_CHECKING, Any

from torchlin.data.array_module import ArrayDataModule
from torchlin.data.batches import Batches

if TYPE_CHECKING:
    from torchlin.data.new_rows import read_features
    from torchlin.data.table_module import TableDataModule
    from torchlin.data.tables.preparation import Preparation
    from torchlin.data.window_module import WindowDataModule

__all__ = ["ArrayDataModule", "Batches", "Preparation", "TableDataModule", "WindowDataModule", "read_features"]
_HOMES = {"Preparation": "tables.preparation", "TableDataModule": "table_module", "read_features": "new_rows"}
_HOMES["WindowDataModule"] = "window_module"


def __getattr__(name: str) -> Any:
    """Imports pandas and pyarrow only for those who use tables."""
    if name not in _HOMES:
        raise AttributeError(f"module 'torchlin.data' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchlin.data.{_HOMES[name]}"), name)
