"""The contents of summary.json."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from torchlin.callbacks import EarlyStopping
from torchlin.data.arrays import TrainingData
from torchlin.data.loaders import gather
from torchlin.data.split_module import SplitDataModule
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.estimator import Scored
from torchlin.problem.reporting import why_stuck
from torchlin.rows import Rows

Model = LinearRegressor | LinearClassifier
MAX_CONFUSED_CLASSES = 100


def summarise(model: Model, data: SplitDataModule) -> dict[str, Any]:
    """What a model learnt, and how it does on each split. With several outputs, each weight is a list over them."""
    report = model.report_
    weights, intercepts = np.atleast_2d(model.coef_), np.broadcast_to(model.intercept_, len(np.atleast_2d(model.coef_)))
    single = len(weights) == 1
    outputs = np.asarray(model.classes_).tolist() if isinstance(model, LinearClassifier) else None
    splits = {name: data.rows_of(name) for name, batches in data.splits.items() if len(batches)}
    constant = _constant_predictor(model, splits["train"])
    scored = {name: model.scored(rows) for name, rows in splits.items()}
    nothing: dict[str, dict[str, float]] = {name: {} for name in data.splits}
    metrics = nothing | {name: model.measure(*rows) for name, rows in scored.items()}
    baseline = nothing | {name: constant.measure(*constant.scored(_blind(rows))) for name, rows in splits.items()}
    return {
        "loss": model.hparams["loss"],
        "penalty": model.hparams["penalty"],
        "alpha": float(model.alpha_),
        "l1_ratio": float(model.l1_ratio_),
        "cv": model.facts.cv_results,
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
        "metrics": metrics,
        "constant_metrics": baseline,
        "notices": data.notices,
    } | _classes(model, scored)


def feature_deviations(data: SplitDataModule) -> np.ndarray:
    rows = gather(data.splits["train"])
    return np.sqrt(Rows.of(rows.features, np.empty((len(rows.target), 0)), comm=rows.comm).moments()[1])


def _classes(model: Model, splits: dict[str, Scored]) -> dict[str, Any]:
    """The confusion matrices and, of two classes, the threshold in use and the one that validation would choose."""
    if not isinstance(model, LinearClassifier) or len(model.classes_) > MAX_CONFUSED_CLASSES:
        return {}
    counts = {name: model.confusion(*rows) for name, rows in splits.items()}
    summary: dict[str, Any] = {"confusion": {name: matrix.tolist() for name, matrix in counts.items()}}
    if len(model.classes_) == 2:
        summary |= decision_of(model)
        if model.arguments["threshold"] is None and "val" in counts and counts["val"].sum(axis=1).all():
            tuned = copy.deepcopy(model)
            tuned.choose_cut(*splits["val"], "f1")
            summary["best_threshold"] = {"threshold": tuned.threshold_, "f1": tuned.measure(*splits["val"])["f1"]}
    return summary


def decision_of(model: LinearClassifier) -> dict[str, Any]:
    if len(model.classes_) > 2:
        return {}
    return {"positive_class": model.positive_class_.item(), "threshold": model.threshold_}


def why_training_ended(trainer: Trainer, last: Model, stopping: EarlyStopping | None) -> str:
    if last.report_.converged:
        return "the solver converged"
    if stopping is not None and stopping.stopping_reason is EarlyStoppingReason.PATIENCE_EXHAUSTED:
        return f"early stopping, as {stopping.monitor} had not improved for {stopping.wait_count} epochs"
    if stopping is not None and stopping.stopping_reason is not EarlyStoppingReason.NOT_STOPPED:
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
    options = {
        name: model.hparams[name]
        for name in ("loss", "quantile", "class_weight", "positive_class")
        if name in model.hparams
    }
    if options["loss"] == "huber":
        options["delta"] = model.delta_
    constant = type(model)(**options).fit_to(_blind(rows))
    if isinstance(constant, LinearClassifier) and abs(weights := constant.solver_weights()).max() < 1e-9:
        constant.store_weights(0 * weights)  # so that rounding does not choose between balanced classes
    return constant


def _blind(rows: TrainingData) -> TrainingData:
    return replace(rows, features=np.zeros((len(rows.target), 1)))
