"""A fit from end to end, with or without a Trainer: build the problem, calibrate the layer, choose a training."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torchlin.data.arrays import TrainingData
from torchlin.data.batches import BATCH_SIZE
from torchlin.data.loaders import batches_of
from torchlin.errors import InputError
from torchlin.models import layer, scoring
from torchlin.models.inference import standard_errors
from torchlin.models.problems import ProblemBuilder, naming_bad_values
from torchlin.models.state import FittedState
from torchlin.objective.losses import SquaredHinge
from torchlin.problem.certificate import Report
from torchlin.problem.problem import Problem
from torchlin.problem.scaling import ScaledProblem, Standardisation
from torchlin.rows import Rows, serial_blas
from torchlin.selection.folds import weighted_fold_rows
from torchlin.selection.path import alpha_grid
from torchlin.selection.validation import Curve
from torchlin.training.base import Model
from torchlin.training.choice import Choice
from torchlin.training.copies import builtin_class, duplicate
from torchlin.training.evaluation import Evaluation
from torchlin.training.overrides import STEP, overridden
from torchlin.training.run import Run, TrainerRows

EXACT: dict[str, Any] = {"solver": "auto", "lr": None, "max_iter": None, "solver_options": None, "in_features": None}
"""The arguments of a copy that is to reach its optimum, whatever solver the model has."""


@torch.inference_mode(False)
def fit(model: Model, data: TrainingData, warm: bool = False, dtype: torch.dtype | None = None) -> Model:
    """`model.fit`, for rows that have been checked. `warm` starts from the present weights."""
    scaled, state = solvable_problem(model, data)
    before = (
        (model.scaling, model.fitted_state, model.linear.weight.dtype, model.variables.read())
        if model.has_layer
        else None
    )
    try:
        layer.install(model, scaled.scaling, state, dtype or data.dtype, warm)
        if isinstance(data.features, Tensor):
            model.to(data.features.device)
        with Choice(model, scaled.problem, partial(_batches, model, data), None).start() as training:
            record(model, report := training.run(), scaled.problem)
    except BaseException:
        if before is None:
            layer.remove(model)
        else:
            layer.install(model, *before[:3])
            model.variables.write(before[3])
        raise
    training.warn_if_short(report, "max_iter")
    return model


def set_up(model: Model, trainer: Trainer, stage: str) -> None:
    """Lightning's `setup`. For a fit, it reads the Trainer's rows and leaves the model ready for its first batch."""
    evaluation = Evaluation.under(trainer, model, stage)
    if stage == "fit":
        rows = TrainerRows(trainer, evaluation)
        scaled, state = solvable_problem(model, rows.data, rows, trainer)
        state = replace(state, mean_weight=rows.mean_weight(state.mean_weight))
        layer.install(model, scaled.scaling, state, rows.data.dtype, warm=True)
        training = Choice(model, scaled.problem, partial(rows.loader, state.classes), trainer).start()
        Run(trainer, rows, training, record).attach(trainer, model)
    evaluation.attach(trainer, model)


def record(model: Model, report: Report, problem: Problem) -> None:
    inference, checksum = standard_errors(model, problem, report), layer.checksum(model)
    model.fitted_state = replace(model.fitted_state, report=report, inference=inference, checksum=checksum)


def calibrate(model: Model, data: TrainingData, has_target: bool) -> None:
    if has_target:
        (_, scaling), state = solvable_problem(model, data)
    else:
        width = data.features.shape[1]
        old, state = (
            (model.scaling, replace(model.fitted_state, report=None)) if model.has_layer else layer.blank(model, width)
        )
        if len(old.gain) != width:
            raise InputError(f"The model takes {len(old.gain)} features, but the rows have {width}.")
        # The scales do not depend on the loss, so any will do that asks for no Gram matrix.
        columns = Standardisation(SquaredHinge(), 1, model.settings.standardize, old.intercept, model.settings.tol)
        with naming_bad_values(data):
            new = columns.problem_of(Rows.of(data.features, data.target[:, None]), np.zeros(1), np.ones(1)).scaling
        state = replace(state, feature_names=state.feature_names or data.feature_names)
        scaling = replace(old, shift=new.shift, gain=new.gain, factors=new.factors)
    # A feature that is constant now, such as a dead unit of a backbone, may not stay so.
    scaling = replace(scaling, gain=np.where(scaling.gain > 0, scaling.gain, 1.0))
    layer.install(model, scaling, state, model.linear.weight.dtype if model.has_layer else data.dtype, warm=True)


def solvable_problem(
    model: Model, data: TrainingData, rows: TrainerRows | None = None, trainer: Trainer | None = None
) -> tuple[ScaledProblem, FittedState]:
    """The problem with its α, which cross-validation chooses if it is asked to. The model is not changed."""
    settings = model.settings
    with serial_blas():
        builder = ProblemBuilder(settings, model.target_kind, data)
        if not settings.cross_validates:
            return builder.build(*builder.given_penalty())
        choice = trial_choice(model, builder, rows, trainer)
        curve = (
            _cross_validate_by_refits(model, builder) if choice and choice.needs_autograd else builder.cross_validate()
        )
        alpha, l1_ratio = curve.choose(settings.cv_rule)
        scaled, state = builder.build(alpha, settings.penalty_with(l1_ratio))
    return scaled, replace(state, cv_results=curve.as_table())


def unfitted_copy(model: Model, **changes: Any) -> Model:
    """A model of the same class and with the same attributes of its own, whose arguments differ by `changes`."""
    builtin = builtin_class(model)(**model.arguments | {"cv": model.settings.cv} | changes)
    if type(model) is type(builtin) and not overridden(model, STEP):
        return builtin
    layer.reset(twin := duplicate(model), builtin.settings, builtin.target_kind)
    return twin


def loss_argument(model: Model) -> dict[str, Any]:
    """The argument that gives another model this fitted one's loss, with what was fitted to the rows, such as δ."""
    name = model.loss_function.argument
    return {} if name not in model.arguments else {name: model.fitted_state.loss_parameters or model.arguments[name]}


def trial_choice(
    model: Model, builder: ProblemBuilder, rows: TrainerRows | None = None, trainer: Trainer | None = None
) -> Choice | None:
    """How a copy of the model would train at its default α. None if it is plainly a solver's J."""
    if not overridden(model, STEP) and model.settings.penalties[0].has_prox:
        return None
    trial, (scaled, state) = unfitted_copy(model), builder.build(*builder.given_penalty())
    layer.install(trial, scaled.scaling, state, builder.data.dtype)
    loader = partial(_batches, trial, builder.data) if rows is None else partial(rows.loader, state.classes)
    return Choice(trial, scaled.problem, loader, trainer)


def refits(
    model: Model, builder: ProblemBuilder, data: TrainingData, alphas: np.ndarray, l1_ratio: float
) -> Iterator[Model]:
    """One copy of the model, trained on `data` at each α in turn. It serves objectives that no solver can see."""
    twin, loss = unfitted_copy(model, **EXACT, alpha=1.0, l1_ratio=l1_ratio), builder.standardisation.loss
    if builder.state.loss_parameters is not None:  # so that the losses of all folds are alike
        twin.target_kind = replace(twin.target_kind, **{str(loss.argument): builder.state.loss_parameters})
    for alpha in alphas:
        twin.settings = replace(twin.settings, alpha=float(alpha))
        yield fit(twin, data, warm=True)


def _cross_validate_by_refits(model: Model, builder: ProblemBuilder) -> Curve:
    """Each fold is judged by the model's `data_loss`."""
    settings, data, candidates = model.settings, builder.data, []
    if data.comm.size > 1:
        raise InputError('With this objective, alpha="cv" needs a single process. Give alpha a number.')

    def held_out_loss(fitted: Model, rows: TrainingData) -> float:
        ((x, y, *weight),) = batches_of(rows, fitted.fitted_state.classes, len(rows.target))
        with torch.no_grad():
            return float(
                fitted.data_loss(x, y, scoring.relative_weights(fitted, y, next(iter(weight), None), None), None)
            )

    folds = weighted_fold_rows(settings.cv, settings.cv_split, *builder.fold_labels())
    for penalty in settings.penalties:
        grid = -np.sort(-alpha_grid(builder.unpenalised.problem.changed(regulariser=penalty), settings.alphas))
        losses = [
            [
                held_out_loss(fitted, data.take(val))
                for fitted in refits(model, builder, data.take(train), grid, penalty.l1_ratio)
            ]
            for train, val in folds
        ]
        candidates.append((grid, np.full(len(grid), penalty.l1_ratio), np.transpose(losses)))
    alphas, l1_ratios, fold_losses = map(np.concatenate, zip(*candidates, strict=True))
    return Curve(alphas, l1_ratios, fold_losses)


def _batches(model: Model, data: TrainingData) -> Any:
    size = (model.settings.solver_options or {}).get("batch_size") or BATCH_SIZE
    return batches_of(data, model.fitted_state.classes, size)
