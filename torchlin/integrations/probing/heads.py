"""Fits a copy of a probe's head to one layer's features, with the α that suits them."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchlin.data.arrays import TrainingData
from torchlin.data.label_matrices import is_matrix, strata_of
from torchlin.errors import InputError
from torchlin.integrations.probing.features import Extracted
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.classes import Labels
from torchlin.models.fitting import unfitted_copy
from torchlin.selection.folds import dealt_folds
from torchlin.selection.search import USUAL_ALPHAS

Head = LinearRegressor | LinearClassifier
# A classifier's path costs a fit per α, and its accuracy hardly changes within a factor of five.
CLASSIFIER_ALPHAS = 13
# The fits that only compare values of α need no more than this. The head itself is fitted to its own tol.
SEARCH_TOL = 1e-3


def for_target(template: Head, target: np.ndarray) -> Head:
    """The head with its kind of target fixed, since a part of the rows may happen to have one label each."""
    if not (isinstance(template, LinearClassifier) and is_matrix(target)):
        return template
    kind = template.target_kind.for_data(TrainingData(np.empty((len(target), 0)), target))
    return unfitted_copy(template, multilabel=isinstance(kind, Labels))


def strata(template: Head, target: np.ndarray) -> np.ndarray:
    """A number for each row, which splits keep in proportion."""
    if not template.target_kind.has_classes:
        return np.zeros(len(target), dtype=int)
    return strata_of(target) if is_matrix(target) else np.unique(target, return_inverse=True)[1].ravel()


def copy_of(template: Head, fitted: Head | None = None, **changes: Any) -> Head:
    """A new head like the given one, or with the α that a `fitted` one chose."""
    changes["in_features"], settings = None, template.settings
    if isinstance(template, LinearClassifier) and changes.get("alpha", settings.alpha) != "auto":
        changes["alphas"] = CLASSIFIER_ALPHAS if settings.alphas == USUAL_ALPHAS else settings.alphas
    if fitted is not None and settings.chooses_alpha:
        changes |= {"alpha": fitted.alpha_, "l1_ratio": fitted.l1_ratio_, "alphas": USUAL_ALPHAS}
    return unfitted_copy(template, **changes)


def fit_head(template: Head, layer: str, train: Extracted, val: Extracted | None = None) -> Head:
    """An α that is left open is chosen on `val`, or else on folds of the training rows."""
    given, settings = train.arguments(layer), template.settings
    if not settings.chooses_alpha:
        return copy_of(template).fit(*given)
    searched, changes = given, dict[str, Any]()
    if val is not None:
        searched = _joined(layer, train, val, template.target_kind.has_classes)
        changes = {"alpha": "cv", "cv": [np.split(np.arange(len(searched[1])), [len(train.target)])]}
    elif train.groups is not None and isinstance(settings.cv, int) and settings.cv_split in ("auto", "grouped"):
        folds = dealt_folds(settings.cv, len(train.target), strata(template, train.target), train.groups, train.weight)
        changes = {"cv": folds}
    search = copy_of(template, tol=max(settings.tol, SEARCH_TOL), **changes).fit(*searched)
    head, found = copy_of(template, search).fit(*given), search.fitted_state
    method = found.alpha_method if val is None else "validation"
    head.fitted_state = replace(head.fitted_state, cv_results=found.cv_results, alpha_method=method)
    return head


def _joined(layer: str, train: Extracted, val: Extracted, has_classes: bool) -> tuple[Any, Any, Any]:
    """The training rows, and then the validation rows."""
    if train.target.shape[1:] != val.target.shape[1:]:
        raise InputError(
            f'alpha_from="validation" needs targets of one form, but the training rows have the shape '
            f"{train.target.shape} and the validation rows {val.target.shape}."
        )
    if has_classes and not is_matrix(val.target):  # a class that training lacks has an infinite loss at every α
        val = val.take(np.flatnonzero(np.isin(val.target, train.target)))
    features, target = (
        np.concatenate(pair) for pair in zip(*(r.arguments(layer)[:2] for r in (train, val)), strict=True)
    )
    weights = [np.ones(len(rows.target)) if rows.weight is None else rows.weight for rows in (train, val)]
    return features, target, np.concatenate(weights)
