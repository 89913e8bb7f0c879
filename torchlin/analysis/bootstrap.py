"""What changes when the model is refitted on resamples of its rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure

from torchlin.analysis.results import Result
from torchlin.analysis.study import Model, Part, Study, scores_of
from torchlin.analysis.style import BLUE, GREY, RED, as_text, panels
from torchlin.arguments import count
from torchlin.data.arrays import as_target
from torchlin.errors import InputError


@dataclass(frozen=True)
class BiasVariance(Result):
    """The squared error on new rows, as bias² + variance + noise.

    `bias_squared` and `noise` are None where only their sum can be known; `note` says which case holds.
    """

    error: float
    variance: float
    bias_squared_plus_noise: float
    bias_squared: float | None
    noise: float | None
    note: str
    unit: str

    @classmethod
    def of(cls, study: Study, resamples: int = 100, truth: Any = None) -> "BiasVariance":
        if study.has_classes:
            raise InputError("Bias, variance and noise are parts of a squared error, so they need a regressor.")
        y = study.source.target.reshape(len(study.source), -1).astype(np.float64)
        centre = scores_of(study.whole.train_features, study.reference.user_weights())  # so that no sum cancels
        visits, first, second = np.zeros((len(y), 1)), np.zeros_like(y), np.zeros_like(y)
        for part, model in _refits(study, resamples):
            change = scores_of(part.val_features, model.user_weights()) - centre[part.val]
            visits[part.val], first[part.val], second[part.val] = (
                visits[part.val] + 1,
                first[part.val] + change,
                second[part.val] + change**2,
            )
        rows = np.flatnonzero((visits[:, 0] > 1) & (study.share > 0))
        if not len(rows):
            raise InputError("No row was left out of two resamples. Raise resamples.")
        visits, mean = visits[rows], first[rows] / visits[rows]
        spread = (second[rows] - visits * mean**2) / (visits - 1)

        def distance(values: np.ndarray) -> float:
            """From the mean prediction of the fits that did not see the row, less the noise of that mean."""
            return float(study.mean(((centre[rows] + mean - values[rows]) ** 2 - spread / visits).mean(axis=1), rows))

        # The mean over resamples is the fit to this one sample, so it is itself a variance away from the true mean.
        variance, unit = float(study.mean(spread.mean(axis=1), rows)), f"units of {study.source.target_name}, squared"
        if truth is not None:
            truth = truth if study.source.has_target is None else np.asarray(truth)[study.source.has_target]
            if (truth := as_target(truth, len(y), "truth").reshape(len(y), -1)).shape != y.shape:
                raise InputError(f"truth has {truth.shape[1]} columns, but the target has {y.shape[1]}.")
            noise, note = (
                float(study.mean(((y - truth) ** 2).mean(axis=1), study.everything)),
                "The noise is from the true function.",
            )
            bias = max(0.0, distance(truth) - variance)
            return cls(bias + variance + noise, variance, bias + noise, bias, noise, note, unit)
        rest = max(0.0, distance(y) - variance)
        if (repeated := _noise_of_repeats(study, y)) is None:
            note = "Bias cannot be told from noise without the true function or repeated rows, so this is their sum."
            return cls(rest + variance, variance, rest, None, None, note, unit)
        rest, note = max(rest, repeated), "The noise is the spread of the target among rows with the same features."
        return cls(rest + variance, variance, rest, rest - repeated, repeated, note, unit)

    @property
    def terms(self) -> dict[str, float]:
        if self.noise is None or self.bias_squared is None:
            return {"bias² + noise": self.bias_squared_plus_noise, "variance": self.variance}
        return {"bias²": self.bias_squared, "variance": self.variance, "noise": self.noise}

    def figure(self) -> Figure:
        figure, (axes,) = panels(height=2.2)
        bars = axes.barh(list(self.terms), list(self.terms.values()), color=[BLUE, RED, GREY][: len(self.terms)])
        axes.bar_label(bars, [f"{value / (self.error or 1):.1%}" for value in self.terms.values()], padding=3)
        axes.set(xlabel=as_text(f"squared error ({self.unit})", 70), ylabel="part of the error")
        axes.margins(x=0.15)
        axes.invert_yaxis()
        return figure


@dataclass(frozen=True)
class Selection(Result):
    """The features with a coefficient other than zero, and for each the share of the resamples in which it has one."""

    selected: list[str]
    frequency: dict[str, float]

    @classmethod
    def of(cls, study: Study, resamples: int = 50) -> "Selection":
        if not study.reference.settings.has_l1:
            raise InputError('Only an L1 penalty selects features. Use penalty="l1" or "elasticnet".')
        fits = [_non_zero(model, part.names) for part, model in _refits(study, resamples)]
        times, names = Counter(name for fit in fits for name in fit), study.features.names
        frequency = {name: times[name] / len(fits) for name in sorted(names, key=lambda name: -times[name])}
        return cls(_non_zero(study.reference, names), frequency)

    def figure(self) -> Figure:
        names, selected = list(self.frequency)[:25], set(self.selected)
        figure, (axes,) = panels(height=1.4 + 0.2 * len(names))
        for label, colour, is_selected in (("selected on all rows", BLUE, True), ("not selected", GREY, False)):
            if places := [place for place, name in enumerate(names) if (name in selected) == is_selected]:
                axes.barh(places, [100 * self.frequency[names[k]] for k in places], color=colour, label=label)
        axes.set_yticks(range(len(names)), [as_text(name) for name in names])
        axes.set(xlabel="resamples that select it (%)", ylabel="feature", xlim=(0, 100), ylim=(len(names) - 0.4, -0.6))
        figure.legend(frameon=False, loc="outside upper right", ncols=2)
        return figure


def _refits(study: Study, resamples: int) -> Iterator[tuple[Part, Model]]:
    """A row drawn three times gets weight 3. Groups are drawn whole, and a class that was missed is put back."""
    groups, generator = study.source.groups, np.random.default_rng(study.seed)
    units = study.everything if groups is None else np.unique(groups, return_inverse=True)[1]
    size = units.max() + 1
    for _ in range(count("resamples", resamples, 2)):
        counts = np.bincount(generator.integers(size, size=size), minlength=size)[units]
        if study.strata is not None:
            lacking = np.bincount(study.strata, counts * study.share) == 0
            counts[lacking[study.strata]] = 1
        if study.can_train(train := np.flatnonzero(counts)):
            part = study.part(train, np.flatnonzero(counts == 0))
            yield part, study.fit(part, counts[train])


def _non_zero(model: Model, names: list[str]) -> list[str]:
    return [names[j] for j in np.flatnonzero(model.user_weights()[0].any(axis=0))]


def _noise_of_repeats(study: Study, y: np.ndarray) -> float | None:
    """The variance among rows with equal features, if most rows have a twin. Records entered twice are no repeats."""
    features = study.whole.train_features
    if scipy.sparse.issparse(features):
        features = features @ np.random.default_rng(0).standard_normal((features.shape[1], 2))
    _, first, twins, sizes = np.unique(features, axis=0, return_index=True, return_inverse=True, return_counts=True)
    twins, shifted = twins.ravel(), y - y[first][twins.ravel()]
    rows = np.flatnonzero((sizes[twins] > 1) & (study.share > 0))
    if 2 * len(rows) < len(y) or 4 * shifted.any(axis=1).sum() < len(y) - len(sizes):
        return None
    means = np.column_stack([np.bincount(twins, column) / sizes for column in shifted.T])
    squares = ((shifted - means[twins]) ** 2).mean(axis=1)[rows]
    return float(study.mean(squares * sizes[twins[rows]] / (sizes[twins[rows]] - 1), rows))


def bias_variance(
    model: Model,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    truth: Any = None,
    resamples: int = 100,
    **options: Any,
) -> BiasVariance:
    """Splits the squared error by bootstrap. `truth` is the noiseless target of each row, or a function of X."""
    study = Study(model, X, y, sample_weight, **options)
    return BiasVariance.of(study, resamples, truth(X) if callable(truth) else truth)


def selection_frequency(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, resamples: int = 50, **options: Any
) -> Selection:
    """Which features an L1 penalty selects, and how often on bootstrap resamples, at the α of the fit to all rows."""
    return Selection.of(Study(model, X, y, sample_weight, **options), resamples)
