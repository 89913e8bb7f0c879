"""A preparation as plain data that someone without torchlin can follow. docs/handing-on.md describes the format.

Each column says which features a cell gives, by their names.
"""

from typing import Any

from torchlin.data.tables.cells import MISSING
from torchlin.data.tables.columns import CYCLES, BooleanColumn, CategoryColumn, DateColumn, NamedColumn
from torchlin.data.tables.dates import DAY, missing_dates
from torchlin.data.tables.labels import MISSING_LABEL, TRUTH, as_value
from torchlin.data.tables.numbers import missing_numbers
from torchlin.data.tables.preparation import Preparation
from torchlin.data.tables.table import fold, tidy
from torchlin.data.tables.words import TextColumn


def recipe_of(preparation: Preparation) -> dict[str, Any]:
    names, products = preparation.feature_names, {}
    if polynomial := preparation.polynomial:
        factors = [[names[j], centre] for j, centre in zip(polynomial.features, polynomial.centres, strict=True)]
        terms = zip(polynomial.names(names), polynomial.terms, strict=True)
        products = {name: [factors[k] for k in term] for name, term in terms}
    return {
        "na_values": preparation.spelling().missing_cells,
        "columns": [_column(column, preparation) for column in preparation.named_columns],
        "products": products,
        "offsets": [
            {"name": name, "log": role == "exposure", "replace": _replacements(preparation.styles.get(name, {}))}
            for role, name in preparation.offset_names.items()
        ],
    }


def matrix_recipe(names: list[str]) -> dict[str, Any]:
    """That of features which are used as they are, with nothing to fill a missing one."""
    plain: dict[str, Any] = {"missing": [], "codes": [], "replace": [], "fill": None, "indicator": None}
    columns = [{"name": name, "kind": "number", "feature": name} | plain for name in names]
    return {"na_values": [""], "columns": columns, "products": {}, "offsets": []}


def _column(column: NamedColumn, preparation: Preparation) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": column.name, "kind": column.kind, "missing": list(MISSING_LABEL)}
    if isinstance(column, TextColumn):
        return entry | {"idf": dict(zip(column.words, column.idf, strict=True))}
    if isinstance(column, CategoryColumn):
        return entry | _levels(column, preparation.match_case)
    style, features = preparation.styles.get(column.name, {}), iter(column.feature_names)
    entry |= {
        "missing": [*MISSING, *(note.lower() for note in style.get("notes", ()))],
        "feature": next(features),
        "fill": column.median,
        "indicator": next(features) if column.indicator else None,
    }
    if isinstance(column, BooleanColumn):
        return entry | {"values": dict(TRUTH)}
    if isinstance(column, DateColumn):
        entry["cycles"] = {
            part: [next(features) if k in seen else None for k in range(len(CYCLES[part].names))]
            for part, seen in column.cycles.items()
        }
        codes = [seconds / DAY for seconds in missing_dates(preparation.na_values)]
        return entry | {"codes": codes, "day_first": style.get("day_first")}
    return entry | {"codes": missing_numbers(preparation.na_values), "replace": _replacements(style)}


def _levels(column: CategoryColumn, match_case: bool) -> dict[str, Any]:
    names, count = column.feature_names, len(column.levels)
    other = names[count] if column.rare else None
    features = dict(zip(column.levels + column.rare, names[:count] + [other] * len(column.rare), strict=True))
    numbers = [[value, name] for level, name in features.items() if isinstance(value := as_value(level), float)]
    return {
        "match_case": match_case,
        "levels": {(tidy if match_case else fold)(level): name for level, name in features.items()},
        "numbered_levels": numbers,
        "other": other,
        "indicator": names[-1] if column.indicator else other,
    }


def _replacements(style: dict[str, Any]) -> list[list[str]]:
    """What turns a number, as the training file wrote it, into the form that programming languages read."""
    is_comma = style.get("decimal") == ","
    removed = [style.get("unit"), style.get("grouped") and ("." if is_comma else ",")]
    return [[text, ""] for text in removed if text] + [[",", "."]] * is_comma
