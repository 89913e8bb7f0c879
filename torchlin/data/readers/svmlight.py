"""Reads svmlight (LIBSVM) files, whose lines are `label index:value index:value ...`. They stay sparse."""

import io
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from torchlin.data.readers.files import opened
from torchlin.errors import InputError

# A row is looked for in this many lines, since comments may come first.
FIRST_LINES = 20
_ROW_START = re.compile(rb"\s*[-+.\deE]+\s+(qid:\d+\s+)?\d+:[-+.\d]")


def looks_like_svmlight(path: Path) -> bool:
    """Most files of the LIBSVM collection have no suffix to go by."""
    with opened(path, "rb") as file:
        return any(_ROW_START.match(line) for line in itertools.islice(file, FIRST_LINES))


def read_svmlight(path: Path, *, labels_optional: bool = False) -> tuple[Any, np.ndarray]:
    """A CSR matrix in which index i of the file is column i, and the labels.

    Indices are kept as written. Guessing per file whether they start at 0 or 1 would shift every feature of a
    file of new rows that happens to lack the first.
    """
    with opened(path, "rb") as file:
        lines = file.read().removeprefix(b"\xef\xbb\xbf").splitlines()
    rows = {number: row for number, line in enumerate(lines, start=1) if (row := line.partition(b"#")[0].strip())}
    if not rows:
        raise InputError(f"{path} has no rows.")
    if labels_optional:
        rows = {number: b"0 " + row if b":" in row.split(None, 1)[0] else row for number, row in rows.items()}
    try:
        return _parse(list(rows.values()))
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path}, line {_first_bad_line(rows)}: {error}. A row of an svmlight file is a label and then "
            'index:value pairs by rising index, such as "1 3:0.5 7:2".'
        ) from error


def _parse(rows: list[bytes]) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    matrix, labels = load_svmlight_file(io.BytesIO(b"\n".join(rows)), zero_based=True)
    if not (np.isfinite(matrix.data).all() and np.isfinite(labels).all()):
        raise ValueError("a value is NaN or infinite")
    return scipy.sparse.csr_matrix(matrix), labels


def _first_bad_line(rows: dict[int, bytes]) -> int:
    """Found by bisection, because scikit-learn's errors give no place."""
    numbers = list(rows)
    while len(numbers) > 1:
        half = len(numbers) // 2
        try:
            _parse([rows[number] for number in numbers[:half]])
            numbers = numbers[half:]
        except (ValueError, OverflowError):
            numbers = numbers[:half]
    return numbers[0]
