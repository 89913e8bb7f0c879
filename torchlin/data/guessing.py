"""Decides what each column of a table is, and learns its statistics.

Whether a column holds numbers is judged on all rows, so that a bad cell is reported wherever the split puts it.
Medians and levels come from the training rows only.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from torchlin.data.columns import CategoryColumn, Column, NumberColumn
from torchlin.data.preparation import Preparation
from torchlin.data.table import NUMBER, Table, counted, listing
from torchlin.errors import InputError

# One-hot features are dense: at this limit a column costs 8 kB per row.
MAX_LEVELS = 1000
# Text that is this often distinct names its row and predicts nothing. In fewer rows, real categories look the same.
IDENTIFIER_SHARE, IDENTIFIER_MIN_ROWS = 0.9, 10

# Numbers as people write them: "1,5", "1 200", "$12", "12 EUR", "5%", "(30)". They must not pass for categories.
_SIGN = "[-+−–(<>]?"
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽]"
_DIGITS = "[.,]?[0-9][0-9.,'’_ \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?"
_UNIT = f"[%‰°]|°[CF]|{_CURRENCY}|[ \u00a0][A-Za-zł]{{1,3}}"
_WRITTEN_NUMBER = f"{_SIGN}(?:(?:{_CURRENCY})[ \u00a0]?|[A-Z]{{3}}[ \u00a0])?{_SIGN}{_DIGITS}(?:{_UNIT})?[-)]?"


def reject_total_row(table: Table) -> None:
    """A spreadsheet's closing "Total" row parses like any other, and would then dominate the fit."""
    for position, cell in enumerate(table.frame.iloc[-1]):
        is_total = re.fullmatch(r"(grand )?totals?:?", str(cell).strip(), re.IGNORECASE)
        if is_total and (table.frame.iloc[:, position] == cell).sum() == 1:
            raise InputError(
                f'{table.name}, {table.index_unit} {table.frame.index[-1]}: the last row is marked "{cell}", so it '
                "seems to sum the others. Delete it, or move it up if it is an ordinary row."
            )


def read_targets(table: Table, names: Sequence[str], categorical: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The target, as float64 or as text labels, and a mask of the rows that have one."""
    if len(names) == 1 and (names[0] in categorical or not _holds_numbers(table, names[0])):
        labels = table.text(names[0]).to_numpy(dtype=str)
        return labels, labels != ""
    values = np.column_stack([_numbers(table, name) for name in names])
    return values[:, 0] if len(names) == 1 else values, ~np.isnan(values).any(axis=1)


def learn_preparation(
    table: Table, train: np.ndarray, targets: Sequence[str], categorical: Sequence[str], drop: Sequence[str]
) -> tuple[Preparation, list[str]]:
    """The preparation of every column but `targets` and `drop`, and notices about each guess."""
    training = table.take(train)
    notices: list[str] = []
    columns: list[Column] = []
    for name in dict.fromkeys(table.columns):
        column: Column | None = None
        if name in targets or name in drop:
            continue
        if not name:
            notices.append(f"Left out {counted(table.columns.count(''), 'column')} without a name.")
        elif name not in categorical and _holds_numbers(table, name):
            column = _learn_number(table, name, train, notices)
        else:
            column = _learn_category(training, name, name in categorical, notices)
        if column is not None:
            columns.append(column)
    if not columns:
        raise InputError(" ".join([f"{table.name} has no column to predict {listing(targets)} from.", *notices]))
    categories = [f'"{c.name}" ({counted(len(c.levels), "level")})' for c in columns if isinstance(c, CategoryColumn)]
    if categories:
        notices.append(f"Read as categories: {', '.join(categories)}.")
    preparation = Preparation(columns, list(targets), list(table.na_values))
    name, uses = Counter(preparation.feature_names).most_common(1)[0]
    if uses > 1:
        raise InputError(f'{table.name}: two features would be named "{name}". Rename the column of that name.')
    return preparation, notices


def spelling_notices(name: str, labels: Sequence[str]) -> list[str]:
    """Says so when labels such as "Yes" and "yes" are kept apart, which is seldom meant."""
    first_spelling: dict[str, str] = {}
    for label in labels:
        if (other := first_spelling.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)) != label:
            return [f'"{name}" holds both "{other}" and "{label}", which count as different values.']
    return []


def has_leading_zeros(table: Table, name: str) -> bool:
    return table.frame[name].dtype.kind not in "biuf" and bool(table.text(name).str.fullmatch("0[0-9]+").any())


def _holds_numbers(table: Table, name: str) -> bool:
    """Whether the column is meant as numbers, even if some or all of its cells cannot be parsed."""
    values, is_word = table.parse(name)
    if not is_word.any():
        return True
    counts = table.text(name)[is_word | ~np.isnan(values)].value_counts()
    is_number = np.asarray(counts.index.str.fullmatch(f"(?:{NUMBER}|{_WRITTEN_NUMBER})"), dtype=bool)
    # Distinct values count too: many numbers and one word for "unknown" are numbers, however common the word is.
    return bool(2 * counts[is_number].sum() >= counts.sum() or is_number.mean() > 0.5)


def _numbers(table: Table, name: str) -> np.ndarray:
    return table.numbers(
        name,
        'Write numbers plainly, like 1234.5, or list the cell under data.na_values if it means "missing". '
        "If the column holds no quantity, list it under data.categorical or data.drop.",
    )


def _learn_number(table: Table, name: str, train: np.ndarray, notices: list[str]) -> NumberColumn | None:
    values = _numbers(table, name)[train]
    is_missing = np.isnan(values)
    if is_missing.all():
        notices.append(f'Left out "{name}", which is empty in the training rows.')
        return None
    if has_leading_zeros(table, name):
        notices.append(f'Read "{name}" as numbers despite leading zeros. If they are codes, use data.categorical.')
    return NumberColumn(name, median=float(np.median(values[~is_missing])), indicator=bool(is_missing.any()))


def _learn_category(training: Table, name: str, declared: bool, notices: list[str]) -> CategoryColumn | None:
    cells = training.text(name)
    present = cells[cells != ""]
    levels = present.unique()
    if len(present) == 0:
        notices.append(f'Left out "{name}", which is empty in the training rows.')
        return None
    if not declared and len(present) >= IDENTIFIER_MIN_ROWS and len(levels) >= IDENTIFIER_SHARE * len(present):
        notices.append(f'Left out "{name}", which looks like an identifier: nearly all its values differ.')
        return None
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f'{training.name}: column "{name}" has {len(levels):,} different values, and the limit for categories is '
            f"{MAX_LEVELS:,}. Group its values, or list it under data.drop."
        )
    column = CategoryColumn(name, levels=sorted(map(str, levels)), indicator=len(present) < len(cells))
    notices += spelling_notices(name, column.levels)
    return column
