"""From labels of any type to positions in the sorted classes."""

from typing import Any

import numpy as np

from torchlin.data.splits import distinct_values
from torchlin.errors import InputError
from torchlin.objective.arrays import to_numpy
from torchlin.rows import Communicator
from torchlin.rows.blocks import map_rows

MOST_FRACTIONAL_CLASSES = 20
"""More distinct fractions than this are taken for a quantity that was given to a classifier by mistake."""


def find_classes(target: np.ndarray, weight: np.ndarray | None, comm: Communicator) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of the rows that count, and each row's position among them."""
    labels = _one_column(target)
    counted = labels if weight is None else labels[weight > 0]
    try:
        classes = _unique(counted) if comm.size == 1 else comm.unique(_unique(counted))
    except TypeError as error:
        raise InputError(f"The labels cannot be sorted ({error}). Convert them to text.") from error
    if len(classes) < 2:
        raise InputError(f"The training rows hold a single class, {_shown(classes)}. A classifier needs at least two.")
    if classes.dtype.kind == "f" and len(classes) > MOST_FRACTIONAL_CLASSES and (classes != classes.round()).any():
        raise InputError(
            f"y holds {len(classes):,} different fractions, which are not classes. Use a regression loss or, for "
            "probabilities, give y a column per class."
        )
    if len(classes) == 2:
        return classes, map_rows(lambda y: (y == classes[1:]).astype(np.intp), labels)
    return classes, map_rows(lambda y: np.searchsorted(classes, y).clip(0, len(classes) - 1), labels)


def positions_in(classes: np.ndarray, y: Any) -> np.ndarray:
    """Each label's position. Tensors cannot hold text, so where the classes are text, numbers are positions already."""
    labels = _one_column(to_numpy(y))
    known = np.arange(len(classes)) if labels.dtype.kind in "biuf" and classes.dtype.kind not in "biuf" else classes
    order = np.argsort(known)  # the names of a target's columns are not sorted
    positions = order[np.minimum(np.searchsorted(known, labels, sorter=order), len(known) - 1)]
    if (unknown := known[positions] != labels).any():
        raise InputError(
            f"The label {_shown(labels[unknown][:1])} is not among the model's classes: {_shown(classes)}. "
            "Each class needs a training row."
        )
    return positions


def is_numbered(classes: np.ndarray) -> bool:
    """Whether they are 0 to K − 1, as torch's are."""
    return classes.dtype.kind in "iuf" and len(classes) > 1 and np.array_equal(classes, np.arange(len(classes)))


def position_of(label: Any, classes: np.ndarray, argument: str) -> int:
    """YAML and JSON may turn 1 into "1" and the reverse, and YAML turns yes into True."""
    spellings = {True: ("true", "yes", "on"), False: ("false", "no", "off")}[label] if isinstance(label, bool) else ()
    for fits in (lambda known: known == label, lambda known: str(known).lower() in (str(label).lower(), *spellings)):
        if matches := [k for k, known in enumerate(classes.tolist()) if fits(known)]:
            return matches[0]
    raise InputError(f"{argument} names {label!r}, which is not among the classes: {_shown(classes)}.")


def _unique(labels: np.ndarray) -> np.ndarray:
    """`np.unique`, without its cost where there are two numeric labels, as there mostly are."""
    if labels.dtype.kind in "biuf" and len(labels):
        low, high = labels.min(), labels.max()
        if low < high and ((labels == low) | (labels == high)).all():
            return np.array([low, high])
    return distinct_values(labels)


def _one_column(target: np.ndarray) -> np.ndarray:
    if target.ndim == 0 or target.size != len(target):
        raise InputError(
            f"Classification takes one label per row, or a column per class, but y has shape {target.shape}."
        )
    return target.ravel()


def _shown(labels: np.ndarray) -> str:
    return ", ".join(map(repr, labels[:10].tolist())) + (", …" if len(labels) > 10 else "")
