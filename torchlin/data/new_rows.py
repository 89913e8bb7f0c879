"""Reads rows to predict on."""

import os
from typing import Any

from torchlin.data.columns import IndexedColumns
from torchlin.data.csv_file import read_csv
from torchlin.data.files import find_file
from torchlin.data.preparation import Preparation
from torchlin.data.svmlight_file import read_svmlight


def read_features(
    source: str | os.PathLike, preparation: Preparation, *, encoding: str = "utf-8"
) -> tuple[Any, list[str]]:
    """The features of every row of a file, in order, and notices. The target may be absent.

    The file has the format that the model was trained on. The matrix is a float64 array for CSV, and a SciPy CSR
    matrix for svmlight.
    """
    path = find_file(source)
    names = []
    for column in preparation.columns:
        if isinstance(column, IndexedColumns):
            return column.select(read_svmlight(path, labels_optional=True)[0])
        names.append(column.name)
    return preparation._encode(read_csv(path, names, encoding))
