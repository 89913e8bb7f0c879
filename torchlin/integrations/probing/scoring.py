"""A head's headline metric on some rows, with its confidence interval and the score of a constant prediction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from torchlin.data.label_matrices import is_matrix
from torchlin.errors import InputError
from torchlin.integrations.probing.features import Extracted, is_marked
from torchlin.metrics import Scored, multilabel_metrics

RESAMPLES = 1000
JACKKNIFE_BLOCKS = 20
"""Each costs a sort for every label. More would narrow the interval by under 7%."""


class Score(NamedTuple):
    value: float
    lower: float = np.nan
    upper: float = np.nan


class Cases(NamedTuple):
    """The rows that count. `example` numbers the independent units from 0: the tokens of one text share a number."""

    predicted: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    example: np.ndarray


def accuracy(cases: Cases, level: float | None) -> Score:
    """Wilson's interval, which stays within 0 and 1 and has a width even when every row is right."""
    is_right, weight = np.ravel(cases.predicted) == np.ravel(cases.target), cases.weight
    share = float(np.average(is_right, weights=weight))
    if level is None:
        return Score(share)
    rows, z = weight.sum() ** 2 / (weight @ weight), scipy.stats.norm.isf((1 - level) / 2)
    deviations = np.bincount(cases.example, weight * (is_right - share)) / weight.sum()
    if len(deviations) < len(weight) and deviations.any():
        # Tokens of one text err together, so they count as the number of independent rows that would vary as much.
        rows = min(rows, share * (1 - share) / (deviations @ deviations))
    centre = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    reach = z * np.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2)) / (1 + z**2 / rows)
    return Score(share, float(np.clip(centre - reach, 0, share)), float(np.clip(centre + reach, share, 1)))


@np.errstate(all="ignore")
def r2(cases: Cases, level: float | None) -> Score:
    """The interval is of the percentiles over resamples of the examples."""
    target = cases.target.reshape(len(cases.target), -1).astype(np.float64)
    errors, centred = (cases.predicted.reshape(target.shape) - target) ** 2, target - target.mean(axis=0)

    def under(weights: np.ndarray) -> float:
        spread = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum()
        return float(np.mean(1 - weights @ errors / spread))

    if level is None:
        return Score(under(cases.weight))
    generator, count = np.random.default_rng(0), cases.example.max() + 1
    copies = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    draws = [under(cases.weight * each[cases.example]) for each in copies]
    return Score(under(cases.weight), *np.nanquantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist())


def mean_average_precision(cases: Cases, level: float | None) -> Score:
    """The interval is Student's, from a jackknife that leaves out one random block of the examples at a time."""

    def under(weights: np.ndarray) -> float:
        return multilabel_metrics(Scored(cases.predicted, cases.target, weights)).get("mean_average_precision", np.nan)

    value, count = under(cases.weight), cases.example.max() + 1
    if level is None or (blocks := min(count, JACKKNIFE_BLOCKS)) < 2:
        return Score(value)
    block = np.random.default_rng(0).permutation(count)[cases.example] % blocks
    error = np.sqrt((blocks - 1) * np.var([under(cases.weight * (block != k)) for k in range(blocks)]))
    reach = error * scipy.stats.t.isf((1 - level) / 2, blocks - 1)
    return Score(value, *np.clip([value - reach, value + reach], 0, 1).tolist())


def _most_common(cases: Cases, train: Extracted) -> np.ndarray:
    """That of the scored rows themselves, since a sampler may have balanced the training rows."""
    labels, positions = np.unique(cases.target, return_inverse=True)
    return labels[np.bincount(positions.ravel(), cases.weight).argmax()]


class Metric(NamedTuple):
    measure: Callable[[Cases, float | None], Score]
    method: str
    """The head's method whose output is measured."""
    constant: Callable[[Cases, Extracted], Any]
    """What the baseline gives for every row."""
    label: str
    constant_label: str


METRICS = {
    "accuracy": Metric(accuracy, "predict", _most_common, "accuracy (share of rows)", "majority class"),
    "r2": Metric(r2, "predict", lambda _, train: np.average(train.target, 0, train.weight), "R²", "training mean"),
    "mean_average_precision": Metric(
        mean_average_precision, "scores", lambda *_: 0.0, "mean average precision", "constant scores"
    ),
}
"""By the `headline` of a kind of target."""


def score(head: Any, layer: str, rows: Extracted, level: float | None = None) -> Score:
    """With a `level`, it has an interval."""
    return METRICS[head.target_kind.headline].measure(_cases(head, layer, rows), level)


def baseline(head: Any, layer: str, rows: Extracted, train: Extracted) -> float:
    metric, cases = METRICS[head.target_kind.headline], _cases(head, layer, rows)
    constant = np.broadcast_to(metric.constant(cases, train), cases.target.shape)
    return metric.measure(cases._replace(predicted=constant), None).value


def _cases(head: Any, layer: str, rows: Extracted) -> Cases:
    """A label that training lacks counts as an error, whereas `evaluate` would refuse it."""
    kind, (features, target, weight) = head.target_kind, rows.arguments(layer)
    predicted = getattr(head, METRICS[kind.headline].method)(features)
    weight = np.ones(len(target)) if weight is None else weight.astype(np.float64)
    kept, has_columns = np.ones(len(target), dtype=bool), is_matrix(target) or head.fitted_state.multilabel
    if kind.has_classes:
        kept = ~is_marked(target, kind.ignored_label(None if has_columns else head.classes_))
    if not weight[kept].any():
        raise InputError("No row is left to score: each has the weight 0 or the label ignore_index.")
    if kind.has_classes and has_columns:
        truth = kind.decided(head, Scored(predicted, target)).target
        target = truth if truth.ndim == 2 else head.classes_[truth]
    else:
        target = target[kept]
    example = np.arange(len(target)) if rows.groups is None else np.unique(rows.groups[kept], return_inverse=True)[1]
    return Cases(predicted[kept], target, weight[kept], example)
