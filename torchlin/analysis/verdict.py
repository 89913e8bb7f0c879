"""From the curves to "underfit", "overfit" or "good", and to the remedies.

A high error alone proves nothing, since it may be noise. Underfitting is a richer model doing better on held-out rows.
Overfitting is a simpler one doing better, or a validation loss far above the training loss.
"""

from dataclasses import dataclass, field

import numpy as np

from torchlin.analysis.curves import AlphaCurve, Curve
from torchlin.analysis.results import Result
from torchlin.analysis.study import Model, Study, Trial
from torchlin.problem.reporting import is_finished
from torchlin.training.base import OWN_OBJECTIVE

# A remedy helps if it removes this share of the validation loss, by this many standard errors. The best of several
# candidates also gains a few rows' worth of loss by luck alone, so it must gain more than that.
LEAST_GAIN, STANDARD_ERRORS, LUCKY_ROWS = 0.05, 1.5, 9.0
# Least squares reaches this ratio of validation to training loss at five rows per weight.
OVERFIT_RATIO = 1.5
# Below this share of the constant model's loss, a difference is not worth a verdict.
NEGLIGIBLE, NEGLIGIBLE_FOR_CLASSES = 1e-4, 1e-2
# An optimiser has finished once it is proved to be within this share of the optimum.
FINISHED = 0.01


@dataclass(frozen=True)
class Remedy(Result):
    """`gain` is the share of the validation loss that it removed when tried, or None if it was not tried."""

    action: str
    setting: str
    gain: float | None = None
    standard_error: float | None = None
    helps: bool = False
    note: str = ""
    loss: float = field(default=np.inf, repr=False)


@dataclass(frozen=True)
class Optimiser(Result):
    """Whether training reached the optimum. The verdict is about the optimum either way."""

    solver: str
    objective: float
    gap: float | None
    finished: bool
    message: str

    @classmethod
    def of(cls, model: Model) -> "Optimiser":
        report = model.report_
        gap, objective = report.gap, report.objective
        finished = is_finished(report) or (gap is not None and gap <= FINISHED * (objective - gap))
        if report.message.startswith(OWN_OBJECTIVE):
            message = f"Nothing proves that the optimiser finished: {report.message}."
        elif finished:
            message = "The optimiser finished" + (
                f": it is within {gap:.2g} of the optimum." if gap is not None else "."
            )
        else:
            distance = "nothing bounds its distance from" if gap is None else f"it may be {gap:.3g} above"
            remedy = report.message if model.exact else "model.solver=auto reaches it"
            message = (
                f"The optimiser has not finished: at an objective of {objective:.4g}, {distance} the optimum, and "
                f"{remedy.rstrip('.')}. That is no sign of a model that is too simple."
            )
        return cls(report.solver, objective, gap, finished, message)


@dataclass(frozen=True)
class Judge:
    study: Study
    own: Trial
    constant: Trial

    def remedy(self, action: str, setting: str, trial: Trial, against: Trial | None = None) -> Remedy:
        """The gain is paired by row, or by group, which is far more exact than the spread of the folds."""
        study, before = self.study, (against or self.own).by_row
        rows = np.flatnonzero(~np.isnan(before))
        saved, loss = (before - trial.by_row)[rows], float(study.mean(before[rows], rows))
        mean = float(study.mean(saved, rows))
        units = rows if study.source.groups is None else np.unique(study.source.groups[rows], return_inverse=True)[1]
        error = float(np.linalg.norm(np.bincount(units, (saved - mean) * study.share[rows])) / study.share[rows].sum())
        least = max(loss * max(LEAST_GAIN, LUCKY_ROWS / len(rows)), STANDARD_ERRORS * error, self.negligible)
        return Remedy(action, setting, mean / (loss or 1), error / (loss or 1), mean > least, loss=loss - mean)

    @property
    def negligible(self) -> float:
        return (NEGLIGIBLE_FOR_CLASSES if self.study.has_classes else NEGLIGIBLE) * float(self.constant.val.mean())

    def best_of(self, action: str, setting: str, curve: Curve | None, chosen: np.ndarray | None = None) -> list[Remedy]:
        """The best of the curve's values that the mask has chosen. `setting` is a format for that value."""
        if curve is None or not len(places := np.flatnonzero(np.ones(len(curve.values)) if chosen is None else chosen)):
            return []
        # Of those that do about as well, the one nearest to the model as it is.
        losses = curve.val[places].mean(axis=1)
        good = places[losses <= 1.005 * losses.min()]
        best = good[np.argmin(np.abs(curve.values[good] - (curve.chosen or 0)))]
        return [self.remedy(action, setting.format(curve.values[best]), curve.trials[best])]

    def decide(
        self, rows: Curve, alphas: AlphaCurve, sparse: AlphaCurve | None, degrees: Curve, flexible: Trial
    ) -> tuple[str, str, list[Remedy]]:
        """The verdict, its reason, and the remedies that fit it."""
        alpha, degree = self.study.reference.alpha_, self.study.degree
        penalty = "model.penalty=l2, " * (self.study.model.settings.penalty == "none") + "model.alpha={:.3g}"
        simpler = self.best_of("a stronger penalty", penalty, alphas, alphas.values > np.min(alpha))
        simpler += self.best_of("a lower degree", "data.degree={}", degrees, degrees.values < degree)
        simpler += self.best_of("fewer features", "model.penalty=l1, model.alpha={:.3g}", sparse)
        richer = self.best_of("a weaker penalty", penalty, alphas, alphas.values < np.max(alpha))
        richer += self.best_of("a higher degree", "data.degree={}", degrees, degrees.values > degree)
        if not self.study.model.settings.fit_intercept:
            with_intercept = self.study.trial(self.study.parts(), fit_intercept=True)
            richer.append(self.remedy("an intercept", "model.fit_intercept=true", with_intercept))
        richer.append(self.remedy("more features", "bends and interactions of the columns", flexible))

        train, val = float(self.own.train.mean()), float(self.own.val.mean())
        has_gap = val > OVERFIT_RATIO * train and val - train > self.negligible
        rich, simple = (
            min((r for r in each if r.helps), key=lambda r: r.loss, default=None) for each in (richer, simpler)
        )
        # A richer model with a better penalty beats an overfitted one too, but not that one's training loss.
        if rich and (rich.loss < train or not (has_gap or simple)):
            reason = (
                f"With {rich.action}, the validation loss falls by {rich.gain:.0%}, so part of the error is not noise."
            )
            return "underfit", reason, _ranked(richer)
        if has_gap or simple:
            reason = f"The validation loss is {val:.3g}, against a training loss of {train:.3g}."
            reason += f" With {simple.action} it falls by {simple.gain:.0%}." if simple else ""
            return "overfit", reason, [*_ranked(simpler), self._more_rows(rows), self._cleaner_data()]
        reason = "No richer or simpler model does clearly better, and the validation loss is near the training loss."
        if val > (1 - LEAST_GAIN / 5) * self.constant.val.mean():
            reason += " But it is no better than a constant: these columns say nothing about the target."
        else:
            reason += " As far as these columns show, the error that is left is noise."
        return "good", reason, []

    def _more_rows(self, curve: Curve) -> Remedy:
        half = int(np.argmin(np.abs(np.log(2 * curve.values / curve.values[-1]))))
        past = self.remedy("", "", curve.trials[-1], against=curve.trials[half])
        step = f"{curve.values[half]:,} to {curve.values[-1]:,} rows"
        note = f"Going from {step} changed the loss by {-(past.gain or 0):+.0%}."
        return Remedy("more rows", "", note=note if half < len(curve.values) - 1 else "")

    def _cleaner_data(self) -> Remedy:
        losses = np.sort(np.nan_to_num(self.own.by_row * self.study.share))[::-1]
        worst = max(1, len(losses) // 100)
        share = losses[:worst].sum() / (losses.sum() or 1)
        return Remedy(
            "cleaner data", "", note=f"The worst {worst:,} of {len(losses):,} rows carry {share:.0%} of the loss."
        )


def _ranked(remedies: list[Remedy]) -> list[Remedy]:
    return sorted(remedies, key=lambda remedy: remedy.loss)
