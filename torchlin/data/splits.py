"""Which rows train, which validate and which test."""

import itertools
from numbers import Real
from typing import Any

import numpy as np

from torchlin.errors import InputError
from torchlin.rows.blocks import BLOCK_VALUES, blocks, sum_by_blocks

SPLITS = ("auto", "random", "stratified", "group", "time")
# More bins match the splits' distributions of a quantity more closely, as long as each bin has rows for every split.
MAX_BINS, BIN_ROWS = 10, 10


def choose_split(split: str, has_groups: bool, has_time: bool) -> str:
    if split not in SPLITS:
        raise InputError(f"data.split must be one of {', '.join(SPLITS)}, not {split!r}.")
    needed = [name for name, is_set in (("group", has_groups), ("time", has_time)) if is_set]
    if len(needed) > 1:
        raise InputError("Rows are split by data.groups or by data.time, not by both. Remove one.")
    if needed and split not in ("auto", *needed):
        raise InputError(f'data.{"groups" if has_groups else "time"} needs data.split: {needed[0]}, not "{split}".')
    if split == "group" and not needed:
        raise InputError("data.split is group. Set data.groups to the column that names the groups.")
    return needed[0] if needed else split


def check_fractions(val_fraction: float, test_fraction: float) -> None:
    for name, fraction in (("val_fraction", val_fraction), ("test_fraction", test_fraction)):
        if not isinstance(fraction, Real) or not 0 <= fraction < 1:
            raise InputError(f"{name} must be at least 0 and below 1, such as 0.2 for 20%, not {fraction!r}.")
    if val_fraction + test_fraction >= 1:
        raise InputError(
            f"val_fraction={val_fraction} and test_fraction={test_fraction} leave no rows to train on. "
            "Their sum must be below 1."
        )


def split_rows(
    strata: np.ndarray, val_fraction: float, test_fraction: float, seed: int, unit: str = "row"
) -> dict[str, np.ndarray]:
    """The sorted row numbers of "train", "val" and "test", each with its share of every value in `strata`.

    The rows are shuffled and then grouped by stratum, so evenly spaced picks are a stratified sample. One row of
    each stratum is never picked, so training sees every class. The test rows are picked first, so they stay the same
    when `val_fraction` changes.
    """
    count = len(strata)
    strata = class_positions(strata)
    members = class_counts(strata)
    sizes = {"test": _size(test_fraction, count), "val": _size(val_fraction, count)}
    if sum(sizes.values()) > (pool := count - len(members)):
        classes = f" in {len(members):,} classes" if len(members) > 1 else ""
        raise InputError(
            f"{count:,} {unit}s{classes} are too few to hold out {sizes['val']:,} for validation and "
            f"{sizes['test']:,} for testing. Lower val_fraction and test_fraction; either may be 0."
            + (" If the target is a quantity, use a regression loss." if classes else "")
        )
    # Splits are numbered, with one byte per row. The test rows take their places in the pool, and the rest share out.
    splits = np.zeros(count, np.int8)
    if any(sizes.values()):
        places = 2 * _evenly_spaced(sizes["test"], pool)
        places[places == 0] = _evenly_spaced(sizes["val"], pool - sizes["test"])
        _deal(splits, strata, members, np.append(places, np.int8(0)), seed)
    return {name: np.flatnonzero(splits == number) for number, name in enumerate(("train", "val", "test"))}


def _evenly_spaced(size: int, count: int) -> np.ndarray:
    """`count` zeros, of which `size` are ones."""
    marks = np.zeros(count, np.int8)
    for start in range(0, size, BLOCK_VALUES):
        marks[(2 * np.arange(start, min(start + BLOCK_VALUES, size)) + 1) * count // (2 * size)] = 1
    return marks


def _deal(splits: np.ndarray, strata: np.ndarray, members: np.ndarray, places: np.ndarray, seed: int) -> None:
    """Gives the shuffled rows of each stratum its run of `places`, in turn. The first of each gets the very last."""
    order = np.arange(len(strata), dtype=np.min_scalar_type(len(strata)))
    np.random.default_rng(seed).shuffle(order)
    starts, dealt = np.cumsum(members - 1) - (members - 1), np.zeros_like(members)
    for (rows,) in blocks(order):
        if len(members) == 1:
            own, counts = np.zeros(len(rows), np.intp), np.array([len(rows)])
        else:
            rows = rows[np.argsort(own := strata[rows], kind="stable")]
            own = np.repeat(np.arange(len(members)), counts := np.bincount(own, minlength=len(members)))
        ranks = np.arange(len(rows)) + (dealt - np.cumsum(counts) + counts)[own]
        splits[rows] = places[np.where(ranks > 0, starts[own] + ranks - 1, -1)]
        dealt += counts


def distinct_values(values: np.ndarray) -> np.ndarray:
    """`np.unique`, without a copy of all values."""
    return np.unique(np.concatenate([np.unique(block) for (block,) in blocks(values)]))


def class_positions(labels: np.ndarray) -> np.ndarray:
    """Each label's position among the distinct ones, in the narrowest type."""
    if not len(labels) or (labels.dtype.kind in "biu" and labels.min() == labels.max()):
        return np.broadcast_to(np.int8(0), len(labels))
    classes = distinct_values(labels)
    positions = np.empty(len(labels), np.min_scalar_type(-len(classes)))
    for block, out in blocks(labels, positions):
        out[:] = np.searchsorted(classes, block)
    return positions


def class_counts(positions: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """How many of these rows, or of all, each class has."""
    count = int(positions.max(initial=-1)) + 1
    if count == 1:
        return np.array([len(positions if rows is None else rows)])
    if rows is None:
        return sum_by_blocks(lambda block: np.bincount(block, minlength=count), positions)
    return sum_by_blocks(lambda block: np.bincount(positions[block], minlength=count), rows)


def split_groups(
    strata: np.ndarray, groups: np.ndarray, val_fraction: float, test_fraction: float, seed: int
) -> dict[str, np.ndarray]:
    """As `split_rows`, but it assigns whole groups, so the fractions are shares of the groups.

    A group counts as its rarest class, which spreads the rare classes over the splits.
    """
    labels, group = np.unique(groups, return_inverse=True)
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    rarest = np.full(len(labels), len(rarity))
    np.minimum.at(rarest, group, rarity[strata])
    splits = split_rows(rarest, val_fraction, test_fraction, seed, "group")
    # A class that only ever shares a group with a rarer one may have been held out entirely.
    for stratum in np.setdiff1d(strata, strata[np.isin(group, splits["train"])]):
        needed = group[np.argmax(strata == stratum)]
        splits = {name: np.setdiff1d(chosen, needed) for name, chosen in splits.items()}
        splits["train"] = np.append(splits["train"], needed)
    return {name: np.flatnonzero(np.isin(group, chosen)) for name, chosen in splits.items()}


def split_by_time(times: np.ndarray, val_fraction: float, test_fraction: float) -> dict[str, np.ndarray]:
    """The earliest rows train and the latest test, each in the order of time. Rows of one moment stay together."""
    order, count = (whole := np.argsort(times, kind="stable")), len(times)
    rows = {}
    for name, fraction in (("test", test_fraction), ("val", val_fraction)):
        size = _size(fraction, count)
        cut = np.searchsorted(times, times[order[max(0, len(order) - size)]], sorter=whole) if size else len(order)
        if cut == 0:
            raise InputError(
                f"The rows have too few different times, {len(np.unique(times)):,}, to hold out the latest. "
                "Lower val_fraction and test_fraction; either may be 0."
            )
        order, rows[name] = order[:cut], order[cut:]
    return {"train": order, "val": rows["val"], "test": rows["test"]}


def split_steps(steps: int, lookback: int, horizon: int, val_fraction: float, test_fraction: float) -> dict[str, range]:
    """The steps of a series that each split may have as targets. Each that is asked for holds at least one window."""

    def spans(count: int) -> dict[str, range] | None:
        val, test = _size(val_fraction, count), _size(test_fraction, count)
        if (train := count - val - test) < lookback + horizon or 0 < val < horizon or 0 < test < horizon:
            return None
        return {"train": range(train), "val": range(train, train + val), "test": range(train + val, count)}

    if found := spans(steps):
        return found
    needs = [(lookback + horizon - 2) / (1 - val_fraction - test_fraction)]
    needs += [(horizon - 1) / fraction for fraction in (val_fraction, test_fraction) if fraction]
    least = next(filter(spans, itertools.count(max(int(max(needs)), steps))))
    raise InputError(
        f"The series is too short: it has {steps:,} steps, and needs {least:,}. Training takes lookback + horizon = "
        f"{lookback:,} + {horizon:,} steps for one window, and validation and testing take {horizon:,} each. "
        "Lower lookback or horizon, or change val_fraction and test_fraction; either may be 0."
    )


def window_folds(count: int, split: str, rows: int, windowing: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Folds that train on the past alone. Their last training target comes before their first held-out one."""
    if split not in ("auto", "time"):
        raise InputError(f'cv_split="{split}" would train on the future of a series. Use "time", or leave it out.')
    per_step = len(windowing["channels"]) if windowing["share_weights"] else 1
    steps, gap = rows // per_step, windowing["horizon"] - 1
    if (size := (steps - gap) // (count + 1)) < 1:
        raise InputError(
            f"The series is too short to choose alpha: {count} folds need {gap + count + 1:,} training windows in "
            f"time, and there are {steps:,}. Give alpha a number, or lower cv, lookback or horizon."
        )
    everything = np.arange(rows)
    return [
        (everything[: (start - gap) * per_step], everything[start * per_step : (start + size) * per_step])
        for start in range(steps - count * size, steps, size)
    ]


def quantile_strata(values: np.ndarray) -> np.ndarray:
    """Each value's quantile bin."""
    bins = int(np.clip(len(values) // BIN_ROWS, 1, MAX_BINS))
    order, strata = np.argsort(values, kind="stable"), np.zeros(len(values), np.int8)
    for k in range(1, bins):
        strata[order[-(-k * len(values) // bins) : -(-(k + 1) * len(values) // bins)]] = k
    return strata


def _size(fraction: float, count: int) -> int:
    return max(1, round(fraction * count)) if fraction > 0 else 0
