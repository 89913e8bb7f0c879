"""Training and validation loss across folds, and against the number of rows, α and the polynomial degree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchlin.analysis.results import Result
from torchlin.analysis.study import Model, Study, Trial
from torchlin.analysis.style import BLACK, BLUE, COLOURS, GREY, RED, as_text, logarithmic, panels
from torchlin.arguments import count
from torchlin.data.tables.polynomial import MAX_DEGREE, count_terms
from torchlin.errors import InputError
from torchlin.models.settings import check_alphas, plain

# By default, degrees are tried up to this one, while they have at most this many weights.
USUAL_DEGREES, USUAL_WEIGHTS = 8, 300


@dataclass(frozen=True)
class FoldScores(Result):
    """Each metric's value in each fold. One that a fold does not define is NaN."""

    train: dict[str, np.ndarray]
    val: dict[str, np.ndarray]

    @classmethod
    def of(cls, study: Study, **changes: Any) -> "FoldScores":
        source, scores = study.source, ([], [])  # type: ignore[var-annotated]
        for part in study.parts():
            model = study.fit(part, **changes)
            for found, rows, features in zip(scores, part[:2], part[2:4], strict=True):
                weight = None if source.weight is None else source.weight[rows]
                found.append(model.evaluate(features, source.target[rows], weight))
        return cls(*({name: np.array([s.get(name, np.nan) for s in each]) for name in scores[0][0]} for each in scores))

    def summary(self) -> dict[str, list[tuple[float, float]]]:
        """Per metric, the mean and the standard deviation over the folds, in training and in validation."""
        defined = [name for name, values in self.val.items() if not np.isnan(values).all()]
        return {n: [(float(np.nanmean(s[n])), float(np.nanstd(s[n]))) for s in (self.train, self.val)] for n in defined}


@dataclass(frozen=True)
class Curve(Result):
    """The mean loss for each of the `values` (down) in each fold (across). `chosen` is the model's own value.

    In its figure, a band runs from the lowest fold to the highest.
    """

    name: str
    values: np.ndarray
    train: np.ndarray
    val: np.ndarray
    chosen: float | None
    loss: str
    trials: list[Trial] = field(repr=False)

    @classmethod
    def of(cls, study: Study, name: str, values: Any, trials: list[Trial], chosen: Any = None, **more: Any) -> Any:
        train, val = np.array([trial.train for trial in trials]), np.array([trial.val for trial in trials])
        return cls(name, np.asarray(values), train, val, chosen, study.loss_label, trials, **more)

    @property
    def best(self) -> float:
        """The value with the lowest validation loss."""
        return self.values[np.nanargmin(self.val.mean(axis=1))].item()

    def figure(self) -> Figure:
        figure, (axes,) = panels()
        self._draw(axes)
        return figure

    def _draw(self, axes: Any) -> None:
        for losses, label, colour, style in (
            (self.train, "training", BLUE, "o--"),
            (self.val, "validation", RED, "s-"),
        ):
            axes.plot(self.values, losses.mean(axis=1), style, color=colour, label=label, markersize=3.5)
            axes.fill_between(self.values, losses.min(axis=1), losses.max(axis=1), color=colour, alpha=0.15, lw=0)
        if self.chosen is not None:
            axes.axvline(self.best, color=GREY, linestyle=":", label=f"best: {self.best:.3g}")
        if self.chosen:
            axes.axvline(self.chosen, color=BLACK, linewidth=1, label=f"this model: {self.chosen:.3g}")
        means = np.concatenate([self.train.mean(axis=1), self.val.mean(axis=1)])
        low, high = np.nanmin(means), np.nanmax(means)
        if high > 30 * low > 0:
            axes.set_ylim(max(low / 2, 1e-4 * np.nanmin(self.val.mean(axis=1))), 2 * high)
            logarithmic(axes, "y")
        if self.values.dtype.kind == "i":
            axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel=self.name, ylabel=as_text(self.loss, 60))
        axes.legend(
            frameon=False, fontsize="small", ncols=4, loc="lower right", bbox_to_anchor=(1, 1.04), columnspacing=1
        )


@dataclass(frozen=True)
class AlphaCurve(Curve):
    """`path` has each feature's effect per standard deviation at each α, on all rows. Of several outputs, its norm."""

    penalty: str
    features: list[str] = field(repr=False)
    path: np.ndarray = field(repr=False)
    effect: str = field(repr=False)

    def figure(self) -> Figure:
        figure, (losses, path) = panels(2)
        self._draw(losses)
        order = np.argsort(-np.abs(self.path).max(axis=0), kind="stable")
        for rank, j in enumerate(order[:60]):
            named: dict[str, Any] = {"label": as_text(self.features[j], 24), "color": COLOURS[rank]} if rank < 6 else {}
            path.plot(self.values, self.path[:, j], **(named or {"color": GREY, "lw": 0.5, "alpha": 0.6, "zorder": 1}))
        if self.chosen:
            path.axvline(self.chosen, color=BLACK, linewidth=1)
        path.set(xlabel=self.name, ylabel=as_text(self.effect, 60))
        path.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        for axes in (losses, path):
            logarithmic(axes, "x")
        return figure


def rows_curve(study: Study, sizes: Any = None) -> Curve:
    most = min(len(train) for train, _ in study.folds)
    if sizes is None:
        least = max(5, most // 50, 0 if study.strata is None else 2 * (study.strata.max() + 1))
        sizes = np.geomspace(min(least, most), most, 8).round().astype(int)
    sizes = np.asarray(sizes)
    sizes = np.unique((sizes * most).astype(int) if sizes.dtype.kind == "f" else sizes)
    if not sizes.size or sizes.min() < 1 or sizes.max() > most:
        raise InputError(f"sizes must be counts from 1 to {most:,}, the training rows of a fold, or shares of those.")
    trials = {}
    for size in sizes.tolist():
        try:
            if all(study.can_train(train[:size]) for train, _ in study.folds):
                trials[size] = study.trial(study.part(train[:size], val) for train, val in study.folds)
        except InputError:  # so few rows may leave every column out
            if size == sizes[-1]:
                raise
    if not trials:
        raise InputError("At none of these sizes do the first rows of each fold hold every class. Shuffle the folds.")
    return Curve.of(study, "training rows", list(trials), list(trials.values()))


def penalty_curve(study: Study, alphas: Any = 25, penalty: str | None = None) -> AlphaCurve:
    own = study.model.settings.penalty
    penalty = penalty or ("l2" if own == "none" else own)
    chosen = study.reference.alpha_ if penalty == own or own == "none" else None
    chosen = None if isinstance(chosen, np.ndarray) else chosen  # the curve is of an α that all targets share
    alphas = check_alphas(plain(alphas))
    grid, path = study.path(study.whole, alphas, penalty=penalty)
    if isinstance(alphas, int) and chosen and not np.isclose(grid, chosen, atol=0).any():
        place = int((grid > chosen).sum())
        grid, path = np.insert(grid, place, chosen), [*path[:place], study.reference.user_weights(), *path[place:]]
    trials = study.trials(study.parts(), lambda part: study.path(part, grid.tolist(), penalty=penalty)[1])
    gain = study.reference.scaling.gain
    effects = np.array([weights for weights, _ in path]) / np.where(gain > 0, gain, 1)
    effects = effects[:, 0] if effects.shape[1] == 1 else np.linalg.norm(effects, axis=1)
    unit = "score" if study.has_classes else study.source.target_name
    more = {
        "penalty": penalty,
        "features": study.features.names,
        "path": effects,
        "effect": f"{unit}\nper standard deviation",
    }
    return AlphaCurve.of(study, f"alpha ({penalty} penalty)", grid, trials, chosen, **more)


def usual_degrees(study: Study) -> list[int]:
    numbers, outputs = study.features.numbers, study.reference.linear.out_features
    others = range(2, min(MAX_DEGREE, max(USUAL_DEGREES, study.degree + 2)) + 1) if numbers else []
    budget = max(USUAL_WEIGHTS / outputs, count_terms(numbers, 0, study.degree))
    return sorted({1, study.degree, *(degree for degree in others if count_terms(numbers, 0, degree) <= budget)})


def polynomial_curve(study: Study, degrees: Sequence[int] | None = None) -> Curve:
    degrees = usual_degrees(study) if degrees is None else sorted({count("Each of degrees", each) for each in degrees})
    return Curve.of(study, "polynomial degree", degrees, [study.trial(study.parts(d)) for d in degrees], study.degree)


def cross_validate(model: Model, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> FoldScores:
    """The metrics of each fold. Columns are prepared, and α is chosen, on that fold's training rows alone.

    X may be anything that `fit` takes, or a torchlin DataModule, whose training and validation rows are used. The
    options, here and in the other functions, are `cv`, `groups`, `degree`, `repeats` and `seed`.
    """
    study = Study(model, X, y, sample_weight, **options)
    chosen = ("alpha", "alphas", "l1_ratio", "cv_split")
    return FoldScores.of(study, **{name: model.arguments[name] for name in chosen})


def learning_curve(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, sizes: Any = None, **options: Any
) -> Curve:
    """The loss against the number of training rows. `sizes` are counts, or shares of a fold's training rows.

    Each size takes the first rows of each fold. One whose rows lack a class is left out.
    """
    return rows_curve(Study(model, X, y, sample_weight, **options), sizes)


def alpha_curve(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, alphas: Any = 25, **options: Any
) -> AlphaCurve:
    """The loss and the coefficients against α. A model without a penalty is given an L2 penalty."""
    return penalty_curve(Study(model, X, y, sample_weight, **options), alphas)


def degree_curve(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, degrees: Any = None, **options: Any
) -> Curve:
    """The loss against the degree of the polynomial features. By default it tries those that are cheap."""
    return polynomial_curve(Study(model, X, y, sample_weight, **options), degrees)
