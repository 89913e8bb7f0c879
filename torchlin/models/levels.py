"""Reference levels. A model has a coefficient for every level of a category, and a report has differences from one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from torchlin.errors import InputError
from torchlin.training.base import Model
from torchlin.wording import listing, suggest


def categories(model: Model) -> dict[str, dict[str, int]]:
    """For each category, the position among the features of each level. Every training row has just one of them."""
    found: dict[str, dict[str, int]] = {}
    start = 0
    for column in getattr(model.preparation, "columns", ()):
        positions = {feature: position for position, feature in enumerate(column.feature_names, start)}
        for name in [column.name] if column.kind == "category" else _cycles(column):
            found[name] = levels = {f[len(name) + 1 :]: j for f, j in positions.items() if f.startswith(f"{name}=")}
            for label in ("(other)", "(missing)"):
                if (feature := f"{column.name} {label}") in positions:
                    levels[feature if label in levels else label] = positions[feature]  # a level may be spelt so too
        start += len(column.feature_names)
    return found


def _cycles(column: Any) -> list[str]:
    """A date's months, weekdays and hours are categories too."""
    return [f"{column.name} {part}" for part in getattr(column, "cycles", ())]


def level_positions(model: Model) -> list[int]:
    """The weights that a choice of reference levels changes: those of all levels, and last the intercept."""
    positions = sorted({position for levels in categories(model).values() for position in levels.values()})
    return [*positions, model.linear.in_features] if positions and model.settings.fit_intercept else []


def contrasts(model: Model, reference: Mapping[str, Any]) -> tuple[Any, list[int]]:
    """A sparse matrix C, and the positions of the reference levels. A category that is not named takes its first.

    For weights w with the intercept last, C·w gives the same scores and is 0 at those positions.
    """
    if not isinstance(reference, Mapping):
        raise InputError(f'reference must give columns their levels, as {{"race": "white"}} does, not {reference!r}.')
    known, given = categories(model), {str(name): level for name, level in reference.items()}
    for name in given.keys() - known.keys():
        others = f"Its categories are {listing(list(known))}." if known else "It has none."
        raise InputError(
            f'reference names "{name}", which is not a category of the model. {suggest(name, known) or others} To make '
            "a column of numbers or of yes and no a category, list it under categorical, and fit again."
        )
    if known and not model.settings.fit_intercept:
        raise InputError("A reference level goes into the intercept, and the model has none. Leave reference out.")
    width = model.linear.in_features + model.settings.fit_intercept
    matrix, dropped = scipy.sparse.eye_array(width, format="csr"), []
    for name, levels in known.items():
        dropped.append(_position(name, levels, given[name]) if name in given else next(iter(levels.values())))
        moved, signs = [*levels.values(), width - 1], [-1.0] * len(levels) + [1.0]
        matrix = matrix + scipy.sparse.csr_array((signs, (moved, np.full(len(moved), dropped[-1]))), matrix.shape)
    if matrix[dropped].count_nonzero():
        raise InputError(
            "A missing date cannot be the reference, since it belongs to every cycle. Choose another level."
        )
    return matrix, dropped


def _position(name: str, levels: dict[str, int], level: Any) -> int:
    from torchlin.data.tables.table import fold

    spellings = [str(level), f"{level:.15g}"] if isinstance(level, float) else [str(level)]
    for key in (str, fold):
        if matches := [position for known, position in levels.items() if key(known) in map(key, spellings)]:
            return matches[0]
    pooled = ' Rare levels are pooled as "(other)", unless min_level_rows is 1.' * ("(other)" in levels)
    raise InputError(
        f'"{name}" has no level "{level}" to be the reference. Choose from {listing(list(levels))}.{pooled}'
    )
