"""Every analysis of one model, and the verdict that they support."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchlin.analysis.bootstrap import BiasVariance, Selection
from torchlin.analysis.curves import AlphaCurve, Curve, FoldScores, penalty_curve, polynomial_curve, rows_curve
from torchlin.analysis.errors import ClassErrors, Residuals
from torchlin.analysis.learning_rates import RateSearch
from torchlin.analysis.page import as_page, evidence_line
from torchlin.analysis.results import Result
from torchlin.analysis.richer import flexible_trial
from torchlin.analysis.sources import Source
from torchlin.analysis.study import Model, Study, counting
from torchlin.analysis.style import as_png
from torchlin.analysis.verdict import Judge, Optimiser, Remedy
from torchlin.atomic import write_atomically
from torchlin.errors import ConvergenceWarning
from torchlin.training.overrides import STEP, overridden
from torchlin.wording import joined

# A diagnosis is a few hundred fits. Beyond this many rows it takes a sample.
MAX_ROWS = 100_000
# Few rows give noisy folds, so they are dealt up to three times, until about this many rows have been validated.
VALIDATED_ROWS = 300
RESAMPLES = 30


@dataclass(frozen=True)
class Diagnosis(Result):
    verdict: str
    """One of "underfit", "overfit" and "good"."""
    reason: str
    evidence: dict[str, float]
    """The number of rows, and the mean losses over the folds that the verdict rests on."""
    remedies: list[Remedy]
    optimiser: Optimiser | None
    """None if the model had not been trained."""
    notes: list[str]
    cross_validation: FoldScores
    learning_curve: Curve
    regularisation: AlphaCurve
    degree: Curve
    errors: Residuals | ClassErrors
    bias_variance: BiasVariance | None
    selection: Selection | None
    learning_rates: RateSearch | None = None

    def figures(self) -> dict[str, Figure]:
        results = {
            "learning_curve": self.learning_curve,
            "regularisation": self.regularisation,
            "selection": self.selection,
            "degree": self.degree if len(self.degree.values) > 1 else None,
            "bias_variance": self.bias_variance,
            "residuals" if isinstance(self.errors, Residuals) else "classes": self.errors,
            "learning_rates": self.learning_rates,
        }
        return {name: result.figure() for name, result in results.items() if result is not None}

    def write_html(self, path: str | os.PathLike, title: str = "Diagnosis") -> None:
        """One page that needs no other file."""
        images = {name: as_png(figure) for name, figure in self.figures().items()}
        write_atomically(path, self.page(images, title).encode())

    def page(self, images: dict[str, bytes], title: str) -> str:
        """The HTML, given the PNG image of each of `figures`."""
        lines = [evidence_line(self.evidence), *([self.optimiser.message] if self.optimiser else []), *self.notes]
        remarks = {
            "bias_variance": self.bias_variance.note if self.bias_variance else None,
            "selection": f"Selected: {joined(self.selection.selected, 100) or 'none'}." if self.selection else None,
        }
        figures = {name: (image, remarks.get(name)) for name, image in images.items()}
        return as_page(title, (self.verdict, self.reason), lines, self.remedies, self.cross_validation, figures)


def diagnose(
    model: Model,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    progress: Callable[[float, str], None] | None = None,
    **options: Any,
) -> Diagnosis:
    """Says whether the model underfits or overfits these rows, and what would help.

    The model is not changed. If it has been trained, the diagnosis also says whether its optimiser finished.
    `progress` is called with the share that is done and the name of the next step.
    """
    source, notes = Source.of(X, y, sample_weight, groups, model.target_kind.has_classes), []
    if len(source) > MAX_ROWS and isinstance(options.get("cv", 5), int):
        notes.append(f"This is from a sample of {MAX_ROWS:,} of the {len(source):,} rows. All of them overfit less.")
        source = source.take(
            np.sort(np.random.default_rng(options.get("seed", 0)).choice(len(source), MAX_ROWS, False))
        )
    options.setdefault("repeats", int(np.clip(VALIDATED_ROWS // len(source), 1, 3)))
    with counting(ConvergenceWarning) as short:
        study = Study(model, source, **options)
        found = _measure(study, progress or (lambda share, step: None))
    if short:
        notes.append("Some fits stopped short of tol, so a few points of the curves are approximate.")
    if overridden(model, STEP):
        notes.append(
            f"The fits train on {type(model).__name__}'s own step, and are judged by the {model.settings.loss} loss."
        )
    if model.settings.chooses_alpha:
        notes.append("alpha was chosen once, on all these rows, so the validation scores are slightly too good.")
    if isinstance(model.arguments.get("threshold"), str):
        notes.append("The scores and the confusion matrix here are at the usual threshold, and not at the tuned one.")

    judge = Judge(study, found["own"], found["constant"])
    verdict, reason, remedies = judge.decide(*(found[key] for key in ("rows", "alphas", "l1", "degrees", "flexible")))
    evidence = {
        "rows": len(source),
        "training_loss": judge.own.train.mean(),
        "validation_loss": judge.own.val.mean(),
        "flexible_model_loss": found["flexible"].val.mean(),
        "constant_loss": judge.constant.val.mean(),
    }
    optimiser = None if model.fitted_state.report is None else Optimiser.of(model)
    results = (found[key] for key in ("scores", "rows", "alphas", "degrees", "errors", "bias", "selection"))
    return Diagnosis(verdict, reason, evidence, remedies, optimiser, notes, *results)


def _measure(study: Study, progress: Callable[[float, str], None]) -> dict[str, Any]:
    has_l1, found = study.reference.settings.has_l1, dict[str, Any]()

    def constant() -> Any:
        blank = (
            part._replace(train_features=np.zeros((len(part.train), 1)), val_features=np.zeros((len(part.val), 1)))
            for part in study.parts(1)
        )
        return study.trial(blank, builtin=True, fit_intercept=True, penalty="l2", alpha=1.0)

    def fewer_features() -> AlphaCurve | None:
        """A path costs too much to try where nothing hints at overfitting."""
        has_gap = found["own"].val.mean() > 1.1 * found["own"].train.mean()
        return penalty_curve(study, 8, "l1") if has_gap and not has_l1 and len(study.features.names) > 1 else None

    def degrees() -> Curve:
        """A subclass's own term may fit its present number of features only."""
        with contextlib.suppress(*(RuntimeError, IndexError) if overridden(study.model, STEP) else ()):
            return polynomial_curve(study)
        return polynomial_curve(study, [study.degree])

    steps: dict[str, tuple[str, Callable[[], Any]]] = {
        "scores": ("cross-validation", lambda: FoldScores.of(study)),
        "own": ("cross-validation", lambda: study.trial(study.parts())),
        "constant": ("a constant model", constant),
        "rows": ("the learning curve", lambda: rows_curve(study)),
        "alphas": ("the penalty", lambda: penalty_curve(study, 17)),
        "l1": ("fewer features", fewer_features),
        "degrees": ("polynomial degrees", degrees),
        "flexible": ("a richer model", lambda: flexible_trial(study)),
        "errors": ("the errors", lambda: (ClassErrors if study.has_classes else Residuals).of(study)),
        "bias": ("bias and variance", lambda: None if study.has_classes else BiasVariance.of(study, RESAMPLES)),
        "selection": ("selected features", lambda: Selection.of(study, RESAMPLES) if has_l1 else None),
    }
    for done, (key, (title, step)) in enumerate(steps.items()):
        progress(done / len(steps), title)
        found[key] = step()
    return found
