"""Which rows train and which validate in each fold."""

from typing import Any, NamedTuple

import numpy as np

from torchlin.errors import InputError

SPLITS = ("auto", "blocks", "shuffled", "stratified", "grouped", "time")


class Fold(NamedTuple):
    """How many times each row counts in training, and in validation."""

    train: np.ndarray
    test: np.ndarray


def make_folds(
    cv: Any,
    split: str,
    rows: int,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
    weight: np.ndarray | None = None,
) -> list[Fold]:
    return as_counts(weighted_fold_rows(cv, split, rows, strata, groups, weight), rows)


def as_counts(folds: list[tuple[np.ndarray, np.ndarray]], rows: int) -> list[Fold]:
    return [Fold(*(np.bincount(part, minlength=rows).astype(np.int32) for part in pair)) for pair in folds]


def dealt_folds(
    most: int, rows: int, strata: np.ndarray | None, groups: np.ndarray | None, weight: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Shuffled folds that keep groups whole and classes in proportion, and are fewer if there are few rows or groups.

    A group counts as its rarest class. A row or group that alone holds a class always trains.
    """
    counted = np.arange(rows) if weight is None else np.flatnonzero(weight)
    units = np.arange(len(counted)) if groups is None else np.unique(groups[counted], return_inverse=True)[1]
    strata = np.zeros_like(units) if strata is None else strata[counted]
    sizes = np.bincount(strata)
    rarest = np.full(units.max() + 1, len(sizes))
    np.minimum.at(rarest, units, np.argsort(np.argsort(sizes, kind="stable"))[strata])
    holders, held = np.divmod(np.unique(units * len(sizes) + strata), len(sizes))
    order = np.lexsort((np.random.default_rng(0).random(len(rarest)), rarest))
    order = order[~np.isin(order, holders[np.bincount(held)[held] == 1])]
    if not len(order):
        unit = "row" if groups is None else "group"
        cause = "the training rows have only one" if len(rarest) == 1 else "each is the only one with some class"
        raise InputError(f'alpha="auto" needs a {unit} to hold out, but {cause}. Give alpha a number.')
    fold = np.full(len(rarest), -1)
    fold[order] = np.arange(len(order)) % most
    return [(counted[fold[units] != k], counted[fold[units] == k]) for k in range(min(most, len(order)))]


def weighted_fold_rows(
    cv: Any, split: str, rows: int, strata: np.ndarray | None, groups: np.ndarray | None, weight: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`fold_rows`, with some weight on both sides of every fold.

    If a fold has none, a number of folds is dealt again from the rows that count. Of given folds, it is left out.
    """
    folds = fold_rows(cv, split, rows, strata, groups)
    usable = folds if weight is None else [fold for fold in folds if all(weight[side].any() for side in fold)]
    if weight is not None and len(usable) < len(folds) and isinstance(cv, int):
        kept = np.flatnonzero(weight)
        strata, groups = (None if labels is None else labels[kept] for labels in (strata, groups))
        return [(kept[train], kept[test]) for train, test in fold_rows(cv, split, len(kept), strata, groups)]
    if not usable:
        raise InputError("In every fold, all training or all validation rows have weight 0. Use other folds.")
    return usable


def fold_rows(
    cv: Any, split: str, rows: int, strata: np.ndarray | None, groups: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`cv` is a count, a list of (training rows, validation rows), or a scikit-learn splitter."""
    try:
        if not isinstance(cv, list):
            splitter = _splitter(cv, split, strata, groups) if isinstance(cv, int) else cv
            cv = splitter.split(np.empty((rows, 0)), strata, groups) if splitter else _blocks(rows, cv)
        folds = [(_positions(train, rows), _positions(test, rows)) for train, test in cv]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"The folds cannot be made from {rows:,} rows: {str(error).rstrip('.')}. Check cv.") from error
    if not folds:
        raise InputError("cv holds no folds.")
    return folds


def _splitter(count: int, split: str, strata: np.ndarray | None, groups: np.ndarray | None) -> Any:
    if split == "auto":
        split = "grouped" if groups is not None else "blocks" if strata is None else "stratified"
    if (split == "grouped") != (groups is not None):
        raise ValueError("no groups" if groups is None else f'groups go with cv_split="grouped", but it is {split!r}')
    if split == "stratified" and strata is None:
        raise ValueError("only classes can be stratified")
    if split == "blocks":
        return None

    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

    if split == "shuffled":
        return (KFold if strata is None else StratifiedKFold)(count, shuffle=True, random_state=0)
    return {"stratified": StratifiedKFold, "grouped": GroupKFold, "time": TimeSeriesSplit}[split](count)


def _blocks(rows: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Runs of consecutive rows. This is the usual case, and importing scikit-learn for it would take a second."""
    if count > rows:
        raise ValueError(f"there are {count} folds")
    everything = np.arange(rows)
    return [(np.delete(everything, block), block) for block in np.array_split(everything, count)]


def _positions(part: Any, rows: int) -> np.ndarray:
    if not len(part):
        raise ValueError("a fold is empty")
    return np.arange(rows)[np.asarray(part)]
