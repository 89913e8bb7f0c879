"""Scores from k training examples per class, over several draws of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchlin.data.label_matrices import is_matrix
from torchlin.errors import InputError
from torchlin.integrations.probing.features import Extracted, is_marked
from torchlin.integrations.probing.heads import Head, fit_head
from torchlin.integrations.probing.scoring import score
from torchlin.models import LinearClassifier
from torchlin.models.fitting import unfitted_copy


def draws(template: Head, train: Extracted, shots: Sequence[int], seeds: int) -> dict[int, list[np.ndarray]]:
    """The rows of each k and seed. A seed's larger draws hold its smaller ones, so that the k compare fairly."""
    if not shots or not isinstance(template, LinearClassifier):
        return {}
    members = _members(template, train)
    if len(members[rarest := min(members, key=lambda name: len(members[name]))]) < max(shots):
        raise InputError(
            f"shots asks for {max(shots)} examples per class, but the class {rarest!r} has {len(members[rarest])} "
            "among the training rows. Lower shots."
        )
    generators = map(np.random.default_rng, range(seeds))
    orders = [[generator.permutation(rows) for rows in members.values()] for generator in generators]
    return {k: [np.unique([rows[:k] for rows in order]) for order in orders] for k in shots}


def fit_draw(template: Head, layer: str, rows: Extracted, k: int, val: Extracted | None) -> Head:
    """The rows count equally, since weights that balance all the classes would unbalance a draw."""
    settings = template.settings
    if settings.chooses_alpha and val is None and k == 1:  # no row can be held out
        template = unfitted_copy(template, alpha=None, l1_ratio=np.ravel(settings.l1_ratio)[0])
    elif settings.chooses_alpha:
        template = unfitted_copy(template, cv=settings.cv if isinstance(settings.cv, int) else 5, cv_split="auto")
    # With groups, folds are dealt so that every class trains in each, however few its rows.
    return fit_head(template, layer, rows._replace(weight=None, groups=np.arange(len(rows.target))), val)


def spread_of(heads: Sequence[Head], layer: str, rows: Extracted) -> dict[str, Any]:
    scores = [score(head, layer, rows).value for head in heads]
    std = float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan
    return {"mean": float(np.mean(scores)), "std": std, "scores": scores}


def _members(template: LinearClassifier, train: Extracted) -> dict[Any, np.ndarray]:
    """The rows of each class that count. Probabilities belong to their likeliest class."""
    kind, target = template.target_kind, train.target
    counts = np.ones(len(target), dtype=bool) if train.weight is None else train.weight > 0
    is_ignored = is_marked(target, kind.ignored_label(None))
    if is_matrix(target):
        has = target > 0.5 if kind.multilabel else target.argmax(axis=1)[:, None] == np.arange(target.shape[1])
        return dict(enumerate(np.flatnonzero(column & counts & ~is_ignored) for column in has.T))
    counts &= ~is_marked(target, kind.ignored_label(np.unique(target[counts & ~is_ignored])))
    return {name: np.flatnonzero(counts & (target.ravel() == name)) for name in np.unique(target[counts]).tolist()}
