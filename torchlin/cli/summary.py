"""The contents of summary.json."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from torchlin.callbacks import EarlyStopping
from torchlin.cli import forecasting
from torchlin.data.arrays import TrainingData
from torchlin.data.loaders import gather
from torchlin.data.split_module import SplitDataModule
from torchlin.data.window_module import WindowDataModule
from torchlin.metrics import Scored
from torchlin.models import LinearClassifier, LinearRegressor, fitting, scoring
from torchlin.models.strongest_words import strongest_words
from torchlin.objective.arrays import divide_or_zero
from torchlin.problem.reporting import is_finished, why_stuck
from torchlin.rows import Rows
from torchlin.rows.blocks import map_rows
from torchlin.training.copies import builtin_class

Model = LinearRegressor | LinearClassifier
MAX_CONFUSED_CLASSES = 100


def summarise(model: Model, data: SplitDataModule) -> dict[str, Any]:
    """What a model learnt, and how it does on each split. With several outputs, each weight is a list over them."""
    report = model.report_
    weights, intercepts = np.atleast_2d(model.coef_), np.broadcast_to(model.intercept_, len(np.atleast_2d(model.coef_)))
    single = len(weights) == 1
    outputs = np.asarray(model.classes_).tolist() if isinstance(model, LinearClassifier) else None
    return {
        "class": type(model).__name__,
        "loss": model.settings.loss,
        "penalty": model.settings.penalty,
        "alpha": np.asarray(model.alpha_, dtype=float).tolist(),
        "alpha_method": model.fitted_state.cv_results and (model.fitted_state.alpha_method or "cross-validation"),
        "l1_ratio": float(model.l1_ratio_),
        "cv": model.fitted_state.cv_results,
        "solver": report.solver,
        "exact": model.exact,
        "objective": float(report.objective),
        "gap": None if report.gap is None else float(report.gap),
        "converged": bool(report.converged),
        "message": report.message,
        "target": data.target_names,
        "classes": outputs,
        "intercept": intercepts.item() if single else intercepts.tolist(),
        "coefficients": dict(
            zip(
                data.feature_names or [f"x{j}" for j in range(weights.shape[1])],
                (weights[0] if single else weights.T).tolist(),
                strict=True,
            )
        ),
        "rows": {name: rows.all_rows for name, rows in data.splits.items()},
        "notices": data.notices,
        "strongest_words": strongest_words(model),
    } | (forecasting.measures(model, data) if isinstance(data, WindowDataModule) else _measures(model, data))


def _measures(model: Model, data: SplitDataModule) -> dict[str, Any]:
    splits = {name: data.rows_of(name) for name, batches in data.splits.items() if len(batches)}
    constant = _constant_predictor(model, splits["train"])
    scored = {name: _scored(model, rows) for name, rows in splits.items()}
    measure = model.target_kind.measure
    nothing: dict[str, dict[str, float]] = {name: {} for name in data.splits}
    metrics = nothing | {name: measure(model, rows) for name, rows in scored.items()}
    baseline = nothing | {name: measure(constant, _scored(constant, _blind(rows))) for name, rows in splits.items()}
    return {"metrics": metrics, "constant_metrics": baseline} | _classes(model, scored)


def _scored(model: Model, rows: TrainingData) -> Scored:
    """The scores of rows on disk go there too."""
    scored = scoring.scored(model, rows)
    return scored._replace(scores=map_rows(lambda _, scores: scores, rows.target, scored.scores))


def feature_deviations(model: Model, data: SplitDataModule) -> np.ndarray:
    """Without the rows' weights. Where the model's scales are these, they save a pass."""
    if model.exact and model.settings.fit_intercept and model.fitted_state.mean_weight is None:
        return divide_or_zero(1, model.scaling.gain)
    rows = gather(data.splits["train"])
    return np.sqrt(Rows.of(rows.features, np.empty((len(rows.target), 0)), comm=rows.comm).moments()[1])


def _classes(model: Model, splits: dict[str, Scored]) -> dict[str, Any]:
    """The confusion matrices and, of two classes, the threshold in use and the one that validation would choose."""
    if not (isinstance(model, LinearClassifier) and has_confusion(model)):
        return {"multilabel": True, "threshold": model.threshold_} if model.fitted_state.multilabel else {}
    counts = {name: model.target_kind.confusion(model, rows) for name, rows in splits.items()}
    summary: dict[str, Any] = {"confusion": {name: matrix.tolist() for name, matrix in counts.items()}}
    if len(model.classes_) == 2:
        summary |= decision_of(model)
        if model.arguments["threshold"] is None and "val" in counts and counts["val"].sum(axis=1).all():
            model.target_kind.tune(tuned := copy.copy(model), splits["val"], "f1")
            summary["best_threshold"] = {
                "threshold": tuned.threshold_,
                "f1": model.target_kind.measure(tuned, splits["val"])["f1"],
            }
    return summary


def has_confusion(model: LinearClassifier) -> bool:
    """Whether one matrix of a readable size shows the model's errors."""
    return len(model.classes_) <= MAX_CONFUSED_CLASSES and not model.fitted_state.multilabel


def decision_of(model: LinearClassifier) -> dict[str, Any]:
    if len(model.classes_) > 2:
        return {}
    return {"positive_class": model.positive_class_.item(), "threshold": model.threshold_}


def why_training_ended(trainer: Trainer, last: Model, stopping: EarlyStopping | None) -> str:
    if is_finished(last.report_):
        return "the solver converged"
    if stopping is not None and stopping.has_stopped and stopping.wait_count >= max(stopping.patience, 1):
        return f"early stopping, as {stopping.monitor} had not improved for {stopping.wait_count} epochs"
    if stopping is not None and stopping.has_stopped:
        return f"early stopping, as {stopping.monitor} crossed its threshold"
    if trainer.max_epochs is not None and 0 <= trainer.max_epochs <= trainer.current_epoch:
        return "it reached trainer.max_epochs"
    if 0 <= trainer.max_steps <= trainer.global_step:
        return "it reached trainer.max_steps"
    if last.exact and (stuck := why_stuck(last.report_)):
        return stuck
    if last.report_.iterations >= (last.settings.max_iter or np.inf):
        return "it reached model.max_iter"
    return "it reached the solver's own limit or trainer.max_time, or a callback stopped it"


def _constant_predictor(model: Model, rows: TrainingData) -> Model:
    """The best model that ignores the features, under the same loss."""
    kept = ("loss", "class_weight", "positive_class", "multilabel", "label_smoothing", "ignore_index")
    options = {name: value for name, value in model.arguments.items() if name in kept}
    with warnings.catch_warnings(action="ignore"):  # the fit on the same rows has given them
        rows = replace(_blind(rows), target_names=model.fitted_state.target_names)
        constant = fitting.fit(builtin_class(model)(**options | fitting.loss_argument(model)), rows)
    if isinstance(constant, LinearClassifier) and abs(weights := constant.variables.read()).max() < 1e-9:
        constant.variables.write(0 * weights)  # so that rounding does not choose between balanced classes
    return constant


def _blind(rows: TrainingData) -> TrainingData:
    return replace(rows, features=map_rows(lambda target: np.zeros((len(target), 1)), rows.target))
