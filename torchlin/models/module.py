"""The LightningModule: a linear layer, the step that states its objective, and the methods of an estimator."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchlin.data.arrays import as_tensor
from torchlin.data.batch_forms import Batch, features_of, has_offset
from torchlin.data.inputs import offset_of, training_data
from torchlin.errors import InputError, NotFittedError
from torchlin.lightning_internals import check_package, class_only_method, explain_to_old_package
from torchlin.metrics import Scored
from torchlin.models import checkpoints, explanation, fitting, incremental, layer, legacy, scoring, scripting
from torchlin.models.settings import Settings, plain
from torchlin.models.state import CHANGED, FittedState
from torchlin.models.structure import STRUCTURE
from torchlin.models.summary import Summary
from torchlin.models.targets import TargetKind
from torchlin.objective.arrays import beside, like
from torchlin.objective.losses import Loss
from torchlin.objective.penalties import Penalty, PerOutputPenalty
from torchlin.optim.variables import Variables
from torchlin.problem.certificate import Report
from torchlin.problem.scaling import Scaling
from torchlin.training.base import PLAIN_STEP, StepContext, Training
from torchlin.training.checks import check_trainer
from torchlin.training.evaluation import Evaluation
from torchlin.training.overrides import overridden
from torchlin.training.rate_finding import adopt_rate

if TYPE_CHECKING:
    import pandas as pd

    from torchlin.data import Preparation

PLAIN_TYPES = frozenset({type(None), bool, str, dict, list, torch.dtype, torch.device, FittedState})
"""Values of these types are never a parameter, a buffer or a submodule."""


class LinearModel(LightningModule):
    """Minimises J(w, b) = mean loss(x·w + b, y) + α·R(w), where the built-in R is γ‖w‖₁ + (1 − γ)/2·‖w‖².

    The scores are linear((x − shift)·gain)·target_scale + target_shift, so the layer works on numbers near 1 whatever
    the units of the data. A subclass may override `training_step`, `data_loss`, `penalty_value` and
    `configure_optimizers`.

    Args:
        loss: The name of a loss.
        penalty: "none", "l2" (γ = 0), "l1" (γ = 1), "elasticnet", "group", or the name of a `Penalty` of your own.
        alpha: α. None means 1e-4 on a target of unit scale. "auto" chooses it by leave-one-out, or by folds where that
            cannot serve, and "cv" always by folds. A regressor also takes a list with one value per target.
        l1_ratio: γ, for the elastic net. With alpha="auto" or "cv" it may be a list to choose from.
        solver: "auto" is the fastest exact solver: "closed_form", "newton", "lbfgs" or "cd". "autograd" takes
            mini-batch steps with a torch optimizer. "gd", "sgd", "sag" and "saga" are the textbook methods.
        standardize: Whether the penalty applies to the weights of columns scaled to unit variance.
        fit_intercept: Whether there is a b. It is never penalised.
        tol: A fit has converged when it is proved to be within tol·J of the optimum.
        lr: The learning rate, for the solvers that have one. None derives it from the data.
        max_iter: The most steps of an exact solver, or epochs of another. None leaves it to the solver.
        solver_options: Settings that belong to one solver, as plain data.
        cv: The number of folds, a list of (training rows, validation rows), or a scikit-learn splitter.
        alphas: The number of values of α that cross-validation tries, or the values themselves. Left at 100, it
            gives alpha="auto" a shorter grid.
        cv_split: How rows are split into folds: "blocks", "shuffled", "stratified", "grouped" or "time". "auto" is
            grouped where there are groups, stratified for classes, and otherwise blocks. Any other value makes
            alpha="auto" use folds.
        cv_rule: "best" takes the lowest validation loss, and "1se" the largest α within one standard error of it.
        in_features: The number of features. Only a head inside another module needs it.
        batch_keys: Where a Trainer's batches have their inputs, their target and perhaps their weights and offsets:
            keys of a dict or positions in a tuple. None takes (x, y, weight, offset), or the usual names.
        penalty_factors: What multiplies each feature's penalty: a list, or a dict by name such as {"age": 0}.
        bounds: (lower, upper) for the coefficients, where each is None, a number or a list, or a dict of such pairs.
        penalty_groups: For penalty="group", a label per feature. None groups the features of each column of a table.
    """

    task: ClassVar[str]
    settings: Settings
    target_kind: TargetKind
    fitted_state: FittedState
    # `layer.install` makes these, with the float64 buffers of a `Scaling`, once the shape of the data is known.
    linear: nn.Linear
    target_scale: Tensor
    factors: Tensor
    loss_function: Loss
    penalty_function: Penalty
    # These belong to a run, so copies and pickles go without them.
    _training: Training | None = None
    _evaluation: Evaluation | None = None
    _step: StepContext
    _ended: tuple[FittedState, dict[str, Any]] | None = None
    _pieces: incremental.StoredRows | None = None
    _constructed_with: dict[str, Any] | None = None
    # All processes work out the same scales. DDP would send them before a forward pass, which one with no rows skips.
    _ddp_params_and_buffers_to_ignore = layer.SCALES

    def __init__(
        self,
        *,
        loss: str,
        penalty: str = "l2",
        alpha: float | str | list[float] | None = None,
        l1_ratio: float | list[float] = 0.5,
        solver: str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        lr: float | None = None,
        max_iter: int | None = None,
        solver_options: dict[str, Any] | None = None,
        cv: int | list[list[list[int]]] = 5,
        alphas: int | list[float] = 100,
        cv_split: str = "auto",
        cv_rule: str = "best",
        in_features: int | None = None,
        batch_keys: list[str | int | None] | None = None,
        penalty_factors: list[float] | dict[Any, float] | None = None,
        bounds: Sequence[Any] | dict[Any, Any] | None = None,
        penalty_groups: list[Any] | None = None,
    ) -> None:
        given = {name: plain(value) for name, value in locals().items() if name in Settings.__annotations__}
        super().__init__()
        vars(self).update(
            settings=Settings.checked(self.task, given),
            _constructed_with=checkpoints.subclass_arguments(self),
            _step=PLAIN_STEP,  # older versions of `torch.export` cannot read it from the class
        )
        explain_to_old_package()

    # The objective

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """J of a batch. Its mean over the batches is J of all rows."""
        x, y, weight, offset = self.unpack(batch)
        loss = self.data_loss(x, y, weight, offset)
        penalty = self.penalty_value()
        return loss + penalty

    def unpack(self, batch: Any) -> Batch:
        """A batch's flat features, target, weights and offsets. The weights have a mean of 1 over all training rows."""
        x, y, weight, offset = Batch.of(batch, None if self._step.own_batches else self.settings.batch_keys)
        return Batch(x, y, scoring.relative_weights(self, y, weight, self.fitted_state.mean_weight), offset)

    def data_loss(self, x: Tensor, y: Any, weight: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
        """The mean of weight·loss(score + offset, y), in float64."""
        # `target_shift` goes with the target, since it would take the digits of a float32 layer.
        scores, target = layer.output(self, x) * self.target_scale, self.target_kind.encode(self, y)
        scoring.check_batch(scores, target, weight)
        scores = scoring.add_offset(self, scores, offset)
        losses = (self._step.loss or self.target_kind.loss_for(self, y)).value(scores, target.to(scores.device))
        total = losses.sum() if weight is None else losses.sum(dim=1) @ like(weight, losses)
        return beside(total / max(len(losses), 1), self.linear.weight)

    def penalty_value(self) -> Tensor:
        """α·R(w), in float64. With an α per target, it is the sum of each target's own."""
        alpha, penalty = self.alpha_, self._step.penalty or self.penalty_function
        weights = like(self.penalised_weights(), self.factors)
        if isinstance(alpha, np.ndarray):
            return beside(PerOutputPenalty(penalty, alpha).value(weights), self.linear.weight)
        if np.isnan(alpha):
            raise InputError(
                f'alpha="{self.settings.alpha}" needs rows to choose from. Call calibrate(features, target) first.'
            )
        return beside(penalty.total(weights) * alpha, self.linear.weight)

    def penalised_weights(self) -> Tensor:
        """The w that R sees, of shape (outputs, features): with `standardize`, that of standardised columns."""
        weight = self.linear.weight
        return weight * beside(self.factors * self.target_scale[:, None], weight)

    def forward(self, x: Tensor) -> Tensor:
        """The raw scores, of shape (rows, outputs)."""
        scores = layer.output(self, x)
        return beside(torch.addcmul(self.target_shift.to(scores.dtype), scores, self.target_scale.to(scores.dtype)), x)

    def objective(self, x: Tensor, y: Tensor, weight: Tensor | None = None, *, offset: Tensor | None = None) -> Tensor:
        """The weighted mean loss of these rows plus the penalty, for a head inside another module."""
        weight = scoring.relative_weights(self, y, weight, mean_weight=None)
        return beside((self.data_loss(x, y, weight, offset) + self.penalty_value()).to(self.linear.weight.dtype), x)

    # Lightning's hooks. `setup` also gives the Trainer the callbacks that report on each epoch.

    def configure_callbacks(self) -> Any:
        check_package(self.trainer.datamodule)  # type: ignore[attr-defined]
        if self.trainer.state.fn == "fit":  # this hook runs before the processes are connected
            check_trainer(self.trainer, self.settings.solver)
        return []

    def setup(self, stage: str) -> None:
        self.save_hyperparameters(dict(self.hparams))  # for loggers; it searches the stack, too slow for a constructor
        if not overridden(self, ["configure_optimizers"]):  # otherwise `hparams.lr` may be the subclass's own
            adopt_rate(self, self.settings.lr)
        fitting.set_up(self, self.trainer, stage)

    def configure_optimizers(self) -> Any:
        if self._training is None:
            raise InputError(
                "configure_optimizers needs Trainer.fit, and an override of setup must call super().setup(stage). "
                "Inside another module, train on objective(x, y)."
            )
        return self._training.configure_optimizers()

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        assert self._evaluation is not None
        self._evaluation.add(batch, dataloader_idx, partial(scoring.scored, self))

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        keys = self.settings.batch_keys if self._evaluation is None else self._evaluation.keys
        given = {"offset": Batch.of(batch, keys).offset} if has_offset(batch, keys) else {}
        return torch.compiler.disable(self.predict)(features_of(batch, keys), **given)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["torchlin"] = checkpoints.describe(self)
        if "current_model_state" in checkpoint:  # `WeightAveraging` has put its copy's state in place of the model's
            current = checkpoint["current_model_state"]
            checkpoint["state_dict"] |= {name: current[name] for name in (*layer.SCALES, "_extra_state")}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.restore(self, checkpoint)
        if "current_model_state" in checkpoint and not checkpoint.get("optimizer_states"):
            del checkpoint["current_model_state"]  # `WeightAveraging` would load it, with the scales of other rows

    @class_only_method
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **options: Any) -> Self:
        with checkpoints.naming_the_stored_class(cls, checkpoint_path):
            return super(LinearModel, cls).load_from_checkpoint(checkpoint_path, *arguments, **options)  # noqa: UP008

    # As an estimator

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        exposure: str | None = None,
        features: Any = None,
        drop: Any = None,
        numeric: Any = None,
        categorical: Any = None,
        dates: Any = None,
        text: Any = None,
        na_values: Any = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        min_level_rows: int | None = None,
        match_case: bool = False,
    ) -> Self:
        """Minimise the objective on these rows, from zero weights. If it fails, the model stays as it was.

        Args:
            X: Features of shape (rows, columns): an array, a tensor, or a SciPy or torch sparse matrix. A DataFrame
                may also have text, dates and missing cells.
            y: One number or label per row, or the name of a DataFrame's column. It may have several columns.
            sample_weight: One weight per row. Weight 3 equals three copies of the row.
            groups: One label per row. Where α is chosen, rows of one group are held out together. They are also
                the clusters of `summary`.
            offset: A number per row, or per row and output, that is added to the scores. With a log link, the
                logarithm of the exposure. Predictions then need one too. It may also name a DataFrame's column.
            exposure: A column whose logarithm is the offset. Predictions find named columns in their own DataFrame.
            features: The columns of a DataFrame to predict from. None takes all but identifiers.
            drop: Columns to leave out.
            numeric: Columns to read as numbers, whatever they look like.
            categorical: Columns to read as categories.
            dates: Columns to read as dates, such as 20240304.
            text: Columns of free text. Each word becomes a sparse TF-IDF feature.
            na_values: Further cells that mean "missing", such as -200.
            decimal: "." or ",". It decides how a cell such as 1,234 is read.
            day_first: Whether 03/04/2024 is in April.
            min_level_rows: Levels with fewer rows are pooled. None is 10, or 1% of the rows if that is less.
            match_case: Whether "a" and "A" are different labels.
        """
        self.target_kind.check_validation(has_rows=False)
        options = {"features": features, "drop": drop, "numeric": numeric, "categorical": categorical, "dates": dates}
        options |= {"na_values": na_values, "decimal": decimal, "day_first": day_first, "text": text}
        options |= {"min_level_rows": min_level_rows, "match_case": match_case or None, "exposure": exposure}
        data = training_data(X, y, sample_weight, groups, self.target_kind.has_classes, offset, **options)
        return fitting.fit(self, data, advises=True)

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, classes: Any = None, solve: bool = True, offset: Any = None
    ) -> Self:
        """Add these rows to those of earlier calls, and minimise J on all of them. If it fails, nothing is added.

        The result is that of `fit` on all the pieces. Least squares keeps a summary of fixed size. Any other loss
        keeps the rows, on disk once they outgrow memory, and starts from the last weights.

        Args:
            X: As for `fit`. The first DataFrame decides the levels and medians of all.
            y: As for `fit`.
            sample_weight: As for `fit`.
            classes: The labels that may occur; any other is an error. The model has those that it has seen, and no
                weights until it has seen two, or all if `num_classes`, `positive_class` or a `class_weight` needs them.
            solve: False only adds the rows, and leaves the model as it is.
            offset: As for `fit`. Either all pieces have one, or none.
        """
        self.target_kind.check_validation(has_rows=False)
        self._pieces = incremental.add_piece(self, X, y, sample_weight, offset, classes, solve)
        return self

    def calibrate(self, features: Any, target: Any = None) -> Self:
        """Take the scales from these rows, for a head that is trained inside another module.

        With a `target`, it also takes the classes, or the target's scale, and the default α and δ. A head that has
        been trained keeps its scores.
        """
        fitting.calibrate(self, scoring.calibration_rows(self, features, target), has_target=target is not None)
        return self

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """One prediction per row: a tensor for a tensor, and otherwise an array. Labels that are text are an array."""
        values = self.target_kind.predictions(self, self._scores(X, offset))
        return scoring.like_input(values, X)

    def scores(self, X: Any, *, offset: Any = None) -> Any:
        """The scores of any kind of matrix, in float64 and a chunk at a time."""
        scores = scoring.scores(self, X, centred=False)
        offset = scoring.offsets(self, offset_of(X, offset, self.fitted_state.preparation), len(scores))
        return scores if offset is None else scores + like(offset, scores)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> dict[str, float]:
        """The mean loss, without the penalty, and the task's metrics."""
        return self.target_kind.measure(self, self._scored(X, y, sample_weight, offset))

    def summary(
        self, *, robust: bool | str = False, level: float = 0.95, reference: dict[str, Any] | None = None
    ) -> Summary:
        """The coefficients in the user's units, with standard errors and confidence intervals where they are valid.

        Args:
            robust: Use sandwich errors, which do not assume equal noise in all rows, or a correct model. "cluster"
                also allows for rows that are alike within each of the `groups` of the fit.
            level: The coverage of the intervals.
            reference: For a category, the level that its others are compared with. Those not named take their first.
        """
        return Summary.of(self, robust, level, reference)

    def explain(self, X: Any, *, offset: Any = None) -> "pd.DataFrame":
        """Each source column's share of each row's score. With "(baseline)" and any "(offset)", they add up to it."""
        return explanation.explain(self, X, offset)

    def to_linear(self, dtype: torch.dtype | None = None) -> nn.Linear:
        """A plain `nn.Linear` on raw features, with all scaling folded in. `dtype` defaults to the model's."""
        return layer.folded(self, dtype or self.linear.weight.dtype)

    def to_torchscript(self, file_path: Any = None, method: Any = "script", *arguments: Any, **options: Any) -> Any:
        """`model(x)` as TorchScript. With the default method it takes dense rows, and is a copy on the CPU."""
        if method == "script":
            return scripting.scripted(self, file_path)
        return super().to_torchscript(file_path, method, *arguments, **options)

    def _scored(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Scored:
        return scoring.scored(self, scoring.rows_with_target(self, X, y, sample_weight, offset))

    def _scores(self, X: Any, offset: Any) -> Tensor:
        """A subclass's `scores` may take no offset."""
        return as_tensor(self.scores(X) if offset is None else self.scores(X, offset=offset))

    # What the model is, and what it has learnt

    @property
    def arguments(self) -> dict[str, Any]:
        """What the built-in constructor needs to make this model again, as plain data."""
        return self.settings.as_plain() | vars(self.target_kind)

    @property
    def exact(self) -> bool:
        """Whether the solver runs until the gap meets `tol`. Under "auto", a subclass may have needed autograd."""
        if self._training is not None:
            return self._training.exact
        return self.settings.exact and getattr(self.fitted_state.report, "solver", None) != "autograd"

    @property
    def has_layer(self) -> bool:
        return "linear" in self._modules

    @property
    def variables(self) -> Variables:
        layer.require(self)
        return Variables(self._modules["linear"], self._buffers["target_scale"])  # type: ignore[arg-type]

    @property
    def scaling(self) -> Scaling:
        return layer.scaling_of(self)

    def user_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, of shape (outputs, features), and the intercepts, in the user's units."""
        variables = self.variables
        return self.scaling.to_user(variables.read(), self.penalty_function, torch.finfo(variables.weight.dtype).eps)

    @property
    def report_(self) -> Report:
        if (report := self.fitted_state.report) is None:
            raise NotFittedError("The model has no report yet. Call fit, or train it with a Trainer.")
        if self.fitted_state.checksum != layer.checksum(self):
            return replace(report, objective=np.nan, gap=None, converged=False, message=CHANGED)
        return report

    @property
    def alpha_(self) -> Any:
        """A number, or an array with one for each target."""
        layer.require(self)
        return np.array(alpha) if isinstance(alpha := self.fitted_state.alpha, list) else alpha

    @property
    def l1_ratio_(self) -> float:
        layer.require(self)
        return self.fitted_state.l1_ratio

    @property
    def cv_results_(self) -> dict[str, np.ndarray]:
        """Per candidate: `alpha`, `l1_ratio`, `mean_loss`, its `standard_error`, and `fold_losses`.

        With `alpha_per_target`, each has a first axis over the targets, and NaN where a target's search had ended.
        """
        if self.fitted_state.cv_results is None:
            raise NotFittedError('The model has no cv_results_. Fit it with a penalty and alpha="cv" or "auto".')
        return {name: np.array(values, dtype=float) for name, values in self.fitted_state.cv_results.items()}

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(self.fitted_state.feature_names)

    @property
    def preparation(self) -> "Preparation | None":
        """How a table's columns become features, for a model trained on a `TableDataModule` or a raw DataFrame."""
        from torchlin import data

        stored = self.fitted_state.preparation
        return None if stored is None else data.Preparation.from_dict(stored)

    # As a torch module

    def __getattr__(self, name: str) -> Any:
        # Python comes here after any AttributeError, and torch would replace a property's message with its own.
        if isinstance(attribute := getattr(type(self), name, None), property):
            return attribute.__get__(self)
        if name == "linear":
            layer.require(self)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may have attributes of its own by the names in STRUCTURE.
        if name in Settings.__annotations__ and not (
            name in STRUCTURE and not type(self).__module__.startswith("torchlin.")
        ):
            raise InputError(f"Setting {name} on a model would not change it. Build a new one with {name}={value!r}.")
        own, is_new = self.__dict__, "settings" not in self.__dict__  # nothing is registered before the settings are
        # Lightning sets such attributes 44 times a step and 15 times in its constructor, and torch's checks are slow.
        if type(value) in PLAIN_TYPES and (name in own or (is_new and not hasattr(type(self), name))):
            own[name] = value
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        transient = ("_training", "_evaluation", "_step", "_ended")
        return {name: value for name, value in super().__getstate__().items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_step": PLAIN_STEP})
        legacy.upgrade_pickle(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with layer.keeping_float64_scales(self):
            return super()._apply(layer.sparing_float64(fn), recurse)

    def get_extra_state(self) -> Tensor:
        return self.fitted_state.to_tensor()

    def set_extra_state(self, state: Tensor) -> None:
        layer.set_state(self, FittedState.from_tensor(state))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        layer.prepare_to_load(self, state, prefix)
        super()._load_from_state_dict(state, prefix, *others)
