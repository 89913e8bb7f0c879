"""A fit from end to end, with or without a Trainer: build the problem, calibrate the layer, choose a training."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from torchlin.data.arrays import TrainingData
from torchlin.data.batch_forms import Batch
from torchlin.data.batches import BATCH_SIZE
from torchlin.data.loaders import batches_of
from torchlin.errors import InputError
from torchlin.models import layer, scoring
from torchlin.models.inference import standard_errors
from torchlin.models.overconfidence import warn_if_overconfident
from torchlin.models.problems import ProblemBuilder, naming_bad_values
from torchlin.models.state import FittedState
from torchlin.objective.arrays import beside
from torchlin.objective.losses import SquaredHinge
from torchlin.problem.certificate import Report
from torchlin.problem.problem import Problem
from torchlin.problem.scaling import ScaledProblem, Standardisation
from torchlin.records import replaced
from torchlin.rows import Rows, serial_blas
from torchlin.selection.search import COARSE_GRID, STAGES, USUAL_ALPHAS, choose, joined, method_of, stacked_tables, walk
from torchlin.selection.validation import Curve
from torchlin.training.base import Model, Training
from torchlin.training.choice import Choice
from torchlin.training.copies import builtin_class, duplicate
from torchlin.training.evaluation import Evaluation
from torchlin.training.overrides import STEP, overridden
from torchlin.training.run import Run, TrainerRows
from torchlin.training.transfer import to_device

EXACT: dict[str, Any] = {"solver": "auto", "lr": None, "max_iter": None, "solver_options": None, "in_features": None}
"""The arguments of a copy that is to reach its optimum, whatever solver the model has."""


def fit(
    model: Model, data: TrainingData, warm: bool = False, dtype: torch.dtype | None = None, advises: bool = False
) -> Model:
    """`model.fit`, for rows that have been checked.

    `warm` starts from the present weights, and `advises` warns of a default α that is too weak.
    """
    # Both settings take time, so one is changed only if need be, and a fit that is all in NumPy limits BLAS once.
    has_gradients = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    with (
        nullcontext() if has_gradients else torch.inference_mode(False),
        nullcontext() if model.settings.solver == "autograd" else serial_blas(),
    ):
        training, report = _train(model, data, warm, dtype)
        training.warn_if_short(report, "max_iter")
        if advises:
            warn_if_overconfident(model, report, training.problem)
    return model


def _train(model: Model, data: TrainingData, warm: bool, dtype: torch.dtype | None) -> tuple[Training, Report]:
    scaled, state = solvable_problem(model, data)
    before = (
        (model.scaling, model.fitted_state, model.linear.weight.dtype, model.variables.read())
        if model.has_layer
        else None
    )
    home = None if data.device is None else layer.device_of(model)
    try:
        if data.device is not None:
            model.to(data.device)
        layer.install(model, scaled.scaling, state, dtype or data.dtype, warm)
        with Choice(model, scaled.problem, partial(_batches, model, data), None).start() as training:
            record(model, report := training.run(warm), scaled.problem, data.groups)
    except BaseException:
        if before is None:
            layer.remove(model)
        else:
            layer.install(model, *before[:3])
            model.variables.write(before[3])
        if home is not None:
            model.to(home)
        raise
    return training, report


def set_up(model: Model, trainer: Trainer, stage: str) -> None:
    """Lightning's `setup`. For a fit, it reads the Trainer's rows and leaves the model ready for its first batch."""
    evaluation = Evaluation.under(trainer, model, stage)
    if stage == "fit":
        rows = TrainerRows(trainer, evaluation)
        scaled, state = solvable_problem(model, rows.data, rows, trainer)
        state = replace(state, mean_weight=rows.mean_weight(state.mean_weight))
        layer.install(model, scaled.scaling, state, rows.data.dtype, warm=True)
        training = Choice(model, scaled.problem, partial(rows.loader, state.classes), trainer).start()
        Run(trainer, rows, training, partial(record, groups=rows.data.groups), warn_if_overconfident).attach(
            trainer, model
        )
    evaluation.attach(trainer, model)


def record(model: Model, report: Report, problem: Problem, groups: np.ndarray | None = None) -> None:
    inference, checksum = standard_errors(model, problem, report, groups), layer.checksum(model)
    model.fitted_state = replaced(model.fitted_state, report=report, inference=inference, checksum=checksum)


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
        with naming_bad_values(data), np.errstate(all="ignore"):
            new = columns.problem_of(Rows.of(data.features, data.target[:, None]), np.zeros(1), np.ones(1)).scaling
        state = replace(state, feature_names=state.feature_names or data.feature_names)
        scaling = replace(old, shift=new.shift, gain=new.gain, factors=new.factors)
    # A feature that is constant now, such as a dead unit of a backbone, may not stay so.
    scaling = replace(scaling, gain=np.where(scaling.gain > 0, scaling.gain, 1.0))
    if data.device is not None and not model.has_layer:
        model.to(data.device)
    layer.install(model, scaling, state, model.linear.weight.dtype if model.has_layer else data.dtype, warm=True)


def solvable_problem(
    model: Model, data: TrainingData, rows: TrainerRows | None = None, trainer: Trainer | None = None
) -> tuple[ScaledProblem, FittedState]:
    """The problem with its α, which held-out rows choose if the settings ask for that. The model is not changed."""
    settings = model.settings
    with serial_blas():
        builder = ProblemBuilder(settings, model.target_kind, data)
        if not settings.chooses_alpha:
            return builder.build(*builder.given_penalty())
        choice = trial_choice(model, builder, rows, trainer)
        curves = _curves_by_refits(model, builder) if choice and choice.needs_autograd else builder.curves()
        alphas, l1_ratio = choose(curves, settings.cv_rule)
        penalty = settings.penalty_with(l1_ratio, builder.features)
        scaled, state = builder.build(alphas if builder.per_target else alphas[0], penalty)
    table = stacked_tables(curves) if builder.per_target else curves[0].as_table()
    return scaled, replace(state, cv_results=table, alpha_method=method_of(curves))


def changed_arguments(model: Model, changes: dict[str, Any]) -> dict[str, Any]:
    """The model's arguments with these changes. An α that is given replaces the choice of one for each target."""
    arguments = model.arguments | changes
    if arguments["penalty"] != "group":
        arguments.pop("penalty_groups", None)
    if model.target_kind.alpha_per_target and not isinstance(arguments["alpha"], str):
        arguments["alpha_per_target"] = False
    return arguments


def unfitted_copy(model: Model, **changes: Any) -> Model:
    """A model of the same class and with the same attributes of its own, whose arguments differ by `changes`."""
    builtin = builtin_class(model)(**changed_arguments(model, {"cv": model.settings.cv} | changes))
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
    """One copy of the model, trained on `data` at each α in turn. It serves objectives that no solver can see.

    `alphas` may have a column for each target.
    """
    twin, loss = unfitted_copy(model, **EXACT, alpha=1.0, l1_ratio=l1_ratio), builder.standardisation.loss
    if builder.state.loss_parameters is not None:  # so that the losses of all folds are alike
        twin.target_kind = replace(twin.target_kind, **{str(loss.argument): builder.state.loss_parameters})
    for alpha in alphas:
        twin.settings = replace(twin.settings, alpha=alpha.tolist())
        yield fit(twin, data, warm=True)


def _curves_by_refits(model: Model, builder: ProblemBuilder) -> list[Curve]:
    """Each fold is judged by the model's `data_loss`, or by each target's own loss."""
    settings, data, search = model.settings, builder.data, builder.search
    if data.comm.size > 1:
        raise InputError(f'With this objective, alpha="{settings.alpha}" needs a single process. Give alpha a number.')
    if search.per_target and overridden(model, ["data_loss"]):
        raise InputError(
            "alpha_per_target needs each target's loss, but the subclass's data_loss gives only their sum. "
            "Choose one alpha for all targets, or give alpha a list with one value per target."
        )

    @torch.no_grad()
    def held_out_losses(fitted: Model, rows: TrainingData) -> np.ndarray:
        (batch,) = batches_of(rows, fitted.fitted_state.classes, len(rows.target))
        x, y, weight, offset = Batch.of(to_device(batch, fitted.device))
        weight = scoring.relative_weights(fitted, y, weight, None)
        if not search.per_target:
            return np.array([float(fitted.data_loss(x, y, weight, offset))])
        scores = scoring.add_offset(fitted, layer.output(fitted, x) * fitted.target_scale, offset)
        losses = fitted.target_kind.loss_for(fitted, y).value(
            scores, beside(fitted.target_kind.encode(fitted, y), scores)
        )
        return np.average(losses.numpy(force=True), axis=0, weights=rows.weight)

    def stage(grids: np.ndarray, l1_ratio: float) -> list[Curve]:
        """`grids` has a column of α for each curve."""
        alphas = grids if search.per_target else grids[:, 0]
        losses = [
            [
                held_out_losses(twin, data.take(val))
                for twin in refits(model, builder, data.take(train), alphas, l1_ratio)
            ]
            for train, val in folds
        ]
        ratios = np.full(len(grids), l1_ratio)
        return [Curve(grid, ratios, own) for grid, own in zip(grids.T, np.transpose(losses), strict=True)]

    folds, found = builder.folds(), []
    length, stages = (COARSE_GRID, STAGES) if settings.alpha == "auto" else (USUAL_ALPHAS, 1)
    for penalty in builder.penalties:
        grids = np.column_stack([one.grid(penalty, length) for one in search.targets()])
        found.append(walk(stage(part, penalty.l1_ratio) for part in np.array_split(grids, stages) if len(part)))
    return [joined(curves) for curves in zip(*found, strict=True)]


def _batches(model: Model, data: TrainingData) -> Any:
    size = (model.settings.solver_options or {}).get("batch_size") or BATCH_SIZE
    return batches_of(data, model.fitted_state.classes, size)
