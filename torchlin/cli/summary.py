"""The contents of summary.json."""

import copy
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from torchlin.callbacks import EarlyStopping
from torchlin.data import Batches
from torchlin.data.split_module import SplitDataModule
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.solvers.reporting import why_stuck

Model = LinearRegressor | LinearClassifier
MAX_CONFUSED_CLASSES = 100


def summarise(model: Model, data: SplitDataModule) -> dict[str, Any]:
    """What a model learnt, and how it does on each split. With several outputs, each weight is a list over them."""
    report = model.report_
    weights, intercepts = np.atleast_2d(model.coef_), np.broadcast_to(model.intercept_, len(np.atleast_2d(model.coef_)))
    single = len(weights) == 1
    outputs = np.asarray(model.classes_).tolist() if isinstance(model, LinearClassifier) else None
    constant = _constant_predictor(model, data)
    metrics: dict[str, dict[str, float]] = {name: {} for name in data.splits}
    baseline = dict(metrics)
    for name, rows in data.splits.items():
        if len(rows):
            target = target_of(rows, data)
            metrics[name] = model.evaluate(rows.features, target, rows.weight)
            baseline[name] = constant.evaluate(np.zeros((len(target), 1)), target, rows.weight)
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
        "rows": {name: len(rows.target) for name, rows in data.splits.items()},
        "metrics": metrics,
        "constant_metrics": baseline,
        "notices": data.notices,
    } | _classes(model, data)


def _classes(model: Model, data: SplitDataModule) -> dict[str, Any]:
    """The confusion matrices and, of two classes, the threshold in use and the one that validation would choose."""
    if not isinstance(model, LinearClassifier) or len(model.classes_) > MAX_CONFUSED_CLASSES:
        return {}
    splits = {
        name: (rows.features, target_of(rows, data), rows.weight) for name, rows in data.splits.items() if len(rows)
    }
    counts = {name: model.confusion_matrix(*rows) for name, rows in splits.items()}
    summary: dict[str, Any] = {"confusion": {name: matrix.tolist() for name, matrix in counts.items()}}
    if len(model.classes_) == 2:
        summary |= decision_of(model)
        if model.arguments["threshold"] is None and "val" in counts and counts["val"].sum(axis=1).all():
            tuned = copy.deepcopy(model).tune_threshold(*splits["val"])
            summary["best_threshold"] = {"threshold": tuned.threshold_, "f1": tuned.evaluate(*splits["val"])["f1"]}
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


def _constant_predictor(model: Model, data: SplitDataModule) -> Model:
    """The best model that ignores the features, under the same loss."""
    options = {
        name: model.hparams[name]
        for name in ("loss", "quantile", "class_weight", "positive_class")
        if name in model.hparams
    }
    if options["loss"] == "huber":
        options["delta"] = model.delta_
    rows = data.splits["train"]
    return type(model)(**options).fit(np.zeros((len(rows.target), 1)), target_of(rows, data), rows.weight)


def target_of(rows: Batches, data: SplitDataModule) -> np.ndarray:
    values = rows.target.numpy()
    return values if data.classes is None else np.array(data.classes)[values]
