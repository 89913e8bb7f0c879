"""DataModules for arrays and files, and the preparation of a table's columns."""

from torchlin.data.array_module import ArrayDataModule
from torchlin.data.batches import Batches
from torchlin.data.new_rows import read_features
from torchlin.data.preparation import Preparation
from torchlin.data.table_module import TableDataModule

__all__ = ["ArrayDataModule", "Batches", "Preparation", "TableDataModule", "read_features"]
