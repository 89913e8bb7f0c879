"""Where the model goes wrong, from each row's prediction while it was held out."""

from dataclasses import dataclass, field

import numpy as np
import torch
from matplotlib.figure import Figure

from torchlin.analysis.results import Result
from torchlin.analysis.study import Study, scores_of
from torchlin.analysis.style import BLACK, BLUE, GREY, RED, as_text, panels
from torchlin.metrics import Ranking, Scored, confusion_counts, log_odds
from torchlin.models import LinearClassifier

# Beyond these counts a figure is too crowded to read: points, classes, classes with numbers in their cells, curves.
SHOWN_POINTS, SHOWN_CLASSES, NUMBERED_CLASSES, SHOWN_CURVES = 3000, 20, 10, 6
# The fewest rows in a bin of a mean curve. Fewer would show more of its shape, and more noise.
BIN_ROWS = 10


def held_out_scores(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The rows that some fold validates on, and their scores in the first that does."""
    scores = np.full((len(study.source), study.reference.linear.out_features), np.nan)
    for train, val in study.folds:
        if len(val := val[np.isnan(scores[val, 0])]):
            part = study.part(train, val)
            scores[val] = scores_of(part.val_features, study.fit(part).user_weights())
    rows = np.flatnonzero(~np.isnan(scores[:, 0]) & (study.share > 0))
    return rows, scores[rows]


def _bins(order: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(order, int(np.clip(len(order) // BIN_ROWS, 1, most)))


@dataclass(frozen=True)
class Residuals(Result):
    """The target less its prediction. Of several targets, the first."""

    quantiles: dict[str, float]
    target: str
    predictions: np.ndarray = field(repr=False)
    residuals: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, study: Study) -> "Residuals":
        rows, scores = held_out_scores(study)
        target = study.source.target.reshape(len(study.source), -1)
        residuals = target[rows, 0] - scores[:, 0]
        quantiles = {f"{level}%": float(np.percentile(residuals, level)) for level in (1, 25, 50, 75, 99)}
        name = study.source.target_name if target.shape[1] == 1 else "the first target"
        return cls(quantiles, name, scores[:, 0], residuals)

    def figure(self) -> Figure:
        figure, (cloud, histogram) = panels(2)
        order, unit = np.argsort(self.predictions), f"(units of {as_text(self.target)})"
        shown = order[:: -(-len(order) // SHOWN_POINTS)]
        opacity = max(0.25, min(0.8, 200 / len(shown)))
        cloud.scatter(self.predictions[shown], self.residuals[shown], s=9, color=BLUE, alpha=opacity, lw=0)
        bins = _bins(order, 20)
        means = np.array([(self.predictions[each].mean(), self.residuals[each].mean()) for each in bins])
        cloud.plot(*means.T, "o-", color=RED, markersize=3.5, label="mean residual")
        cloud.axhline(0, color=BLACK, linewidth=0.8)
        cloud.set(xlabel=f"held-out prediction {unit}", ylabel=f"residual {unit}")
        cloud.legend(frameon=False)
        histogram.hist(self.residuals, bins=int(np.clip(len(order) ** 0.5, 5, 60)), color=BLUE)
        histogram.set(xlabel=f"residual {unit}", ylabel="rows")
        for axes in (cloud, histogram):
            axes.locator_params(axis="x", nbins=5)
        return figure


@dataclass(frozen=True)
class ClassErrors(Result):
    """`calibration` has, per tenth of the rows, the mean probability given and the share in which it came true.

    With two classes it is the probability of the positive class, and with more that of the predicted class.
    """

    classes: list[str]
    confusion: np.ndarray
    average_precision: dict[str, float]
    calibration: np.ndarray | None
    rankings: dict[str, Ranking] = field(repr=False)

    @classmethod
    def of(cls, study: Study) -> "ClassErrors":
        model, (rows, scores), weights = study.reference, held_out_scores(study), study.source.weight
        assert isinstance(model, LinearClassifier)
        assert study.strata is not None
        truth, weight = study.strata[rows], (study.share[rows] > 0) * (1.0 if weights is None else weights[rows])
        labels, positive = [str(label) for label in model.classes_], model.fitted_state.positive
        is_binary = len(labels) == 2
        odds = {positive: scores[:, 0] * (2 * positive - 1)} if is_binary else dict(enumerate(log_odds(scores).T))
        rankings = {labels[k]: Ranking.of(v, truth == k, weight) for k, v in odds.items() if (truth == k).any()}
        calibration = None
        if model.has_probabilities:
            probabilities = model.loss_function.inverse_link(torch.from_numpy(scores)).numpy()
            predicted = np.full_like(truth, positive) if is_binary else probabilities.argmax(axis=1)
            pairs = np.column_stack([probabilities[np.arange(len(rows)), predicted], truth == predicted])
            bins = _bins(np.argsort(pairs[:, 0]), 10)
            calibration = np.array([np.average(pairs[each], axis=0, weights=weight[each]) for each in bins])
        precisions = {label: ranking.average_precision() for label, ranking in rankings.items()}
        confusion = confusion_counts(Scored(scores, truth, weight), model.fitted_state.cut)
        return cls(labels, confusion, precisions, calibration, rankings)

    def figure(self) -> Figure:
        figure, (confusion, precision, *others) = panels(2 + (self.calibration is not None), width=4.2)
        shown = np.sort(np.argsort(-self.confusion.sum(axis=1), kind="stable")[:SHOWN_CLASSES])
        counts, labels = self.confusion[np.ix_(shown, shown)], [as_text(self.classes[k], 14) for k in shown]
        shares = counts / self.confusion[shown].sum(axis=1, keepdims=True).clip(1e-300)
        confusion.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (i, j), value in np.ndenumerate(counts if len(shown) <= NUMBERED_CLASSES else []):
            colour, size = "white" if shares[i, j] > 0.6 else BLACK, "medium" if len(shown) < 6 else "x-small"
            confusion.text(j, i, f"{value:,.0f}", ha="center", va="center", color=colour, fontsize=size)
        confusion.set_xticks(range(len(shown)), labels, rotation=45 * (len(shown) > 3))
        confusion.set_yticks(range(len(shown)), labels)
        confusion.set(xlabel="predicted class", ylabel="true class", title="held-out rows")

        for label in sorted(self.rankings, key=self.average_precision.__getitem__)[:SHOWN_CURVES]:  # the hardest
            ranking, text = self.rankings[label], f"{as_text(label, 14)}: {self.average_precision[label]:.3f}"
            precision.step(np.append(0, ranking.recall()), np.append(1, ranking.precision()), where="pre", label=text)
        precision.set(xlabel="recall (share of the class found)", ylabel="precision (share right)", ylim=(0, 1.02))
        precision.legend(frameon=False, title="average precision", fontsize="small", loc="lower left")
        for axes in others:
            axes.plot([0, 1], [0, 1], ":", color=GREY, label="calibrated")
            axes.plot(*np.transpose(self.calibration), "o-", color=BLUE, label="this model")  # type: ignore[arg-type]
            axes.set(xlabel="predicted probability", ylabel="share that came true")
            axes.legend(frameon=False)
        return figure
