"""The model as an estimator: `fit`, `predict` and the fitted attributes, with no Trainer and no files."""

import copy
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import (
    TrainingData,
    as_features,
    as_tensor,
    check_finite,
    column_names,
    is_frame,
)
from torchlin.data.inputs import training_data
from torchlin.errors import InputError, NotFittedError
from torchlin.models.course import Course, SolverCourse
from torchlin.models.facts import CHANGED, Facts
from torchlin.models.head import LinearHead
from torchlin.models.inference import standard_errors
from torchlin.models.posing import Posing, Targets
from torchlin.models.summary import Summary
from torchlin.objective.arrays import Array, namespace
from torchlin.objective.losses import SquaredHinge
from torchlin.objective.losses.base import HAS_CLASSES
from torchlin.problem.certificate import Report
from torchlin.problem.reporting import warn_if_short
from torchlin.problem.scaling import NotFinite, Scaling, Standardisation
from torchlin.rows import LOCAL, Communicator, Rows, serial_blas
from torchlin.rows.rows import Coordinates
from torchlin.solvers import SOLVERS, Problem

if TYPE_CHECKING:
    from torchlin.data import Preparation


Scored = tuple[Tensor, np.ndarray, Tensor | None, Communicator]
"""The centred scores, the target and the weights of some rows, and the processes that have the others."""


class Estimator(LinearHead):
    @abstractmethod
    def read_target(self, data: TrainingData) -> Targets: ...

    @abstractmethod
    def predictions(self, scores: Array) -> Any:
        """What `predict` returns for these float64 scores."""

    @abstractmethod
    def metrics(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> dict[str, float]:
        """The task's metrics, from float64 scores that lack `target_shift`."""

    @abstractmethod
    def blank(self, features: int) -> tuple[Scaling, Facts]:
        """The state of a head that has seen no data."""

    def check_validation(self, has_rows: bool) -> None:
        """Raises if the model needs validation rows, and there are none."""

    def learn_from_validation(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator) -> None:
        """Called with each epoch's validation rows. What is chosen here must leave J as it is."""

    # Fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Minimise J on these rows, from zero weights. If it fails, the model stays as it was.

        Args:
            X: Features of shape (rows, columns): an array, a tensor, or a SciPy or torch sparse matrix. A DataFrame
                may also have text, dates and missing cells.
            y: One number or label per row, or the name of a DataFrame's column. A regressor also takes several.
            sample_weight: One weight per row. Weight 3 equals three copies of the row.
            groups: One label per row. With `alpha="cv"`, rows of one group stay in one fold.
        """
        self.check_validation(has_rows=False)
        return self.fit_to(training_data(X, y, sample_weight, groups, HAS_CLASSES[self.task]))

    def fit_to(self, data: TrainingData, warm: bool = False, dtype: torch.dtype | None = None) -> Self:
        """`fit`, for rows that have been checked. `warm` starts from the present weights."""
        with serial_blas():
            scaled, facts = Posing(self, data, self.read_target(data)).settle()
        before = (self.scaling, self.facts, self.linear.weight.dtype, self.solver_weights()) if self.has_layer else None
        try:
            if warm:
                warm = self.rescale(scaled.scaling, facts, dtype or data.dtype)
            else:
                self.build(scaled.scaling, facts, dtype or data.dtype)
            if isinstance(data.features, Tensor):
                self.to(data.features.device)
            self.record(self.make_course(scaled.problem, data, warm).run(), scaled.problem)
        except BaseException:
            if before is not None:
                self.build(*before[:3])
                self.store_weights(before[3])
            elif self.has_layer:
                del self.linear
                self._buffers.clear()
                self.facts = Facts()
            raise
        if self.exact:
            warn_if_short(self.report_)
        return self

    def calibrate(self, features: Any, target: Any = None) -> Self:
        """Take the scales from these rows, for a head that is trained inside another module.

        With a `target`, it also takes the classes, or the target's scale, and the default α and δ. A head that has
        been trained keeps its scores.
        """
        if target is None:
            scaling, facts, dtype = self._scales_of(TrainingData.of(features, np.zeros(np.shape(features)[0])))
        else:
            data = TrainingData.of(features, target)
            (_, scaling), facts = Posing(self, data, self.read_target(data)).settle()
            dtype = data.dtype
        # A feature that is constant now, such as a dead unit of a backbone, may not stay so.
        scaling = replace(scaling, gain=np.where(scaling.gain > 0, scaling.gain, 1.0))
        self.rescale(scaling, facts, self.linear.weight.dtype if self.has_layer else dtype)
        return self

    def rescale(self, scaling: Scaling, facts: Facts, dtype: torch.dtype) -> bool:
        """`build`, but trained weights of the right shape are carried over to the new scales. Says if they were."""
        shape = (len(scaling.target_scale), len(scaling.gain))
        carried = self.has_layer and self.linear.weight.shape == shape and bool(self.solver_weights().any())
        if carried:
            weights = self.solver_weights() if self.scaling.equals(scaling) else scaling.from_user(*self.user_weights())
        self.build(scaling, facts, dtype)
        if carried:
            self.store_weights(weights)
        return carried

    def make_course(
        self, problem: Problem, data: TrainingData, warm: bool = False, batch_size: int | None = None
    ) -> Course:
        if self.settings.solver == "autograd":
            from torchlin.models.autograd import AutogradCourse

            return AutogradCourse(self, problem, data, batch_size)
        return SolverCourse(self, problem, self.solver_weights() if warm else None, batch_size)

    def record(self, report: Report, problem: Problem) -> None:
        self.facts = replace(
            self.facts, report=report, inference=standard_errors(self, problem, report), checksum=self.checksum()
        )

    def _scales_of(self, data: TrainingData) -> tuple[Scaling, Facts, torch.dtype]:
        width = data.features.shape[1]
        old, facts = (self.scaling, replace(self.facts, report=None)) if self.has_layer else self.blank(width)
        if len(old.gain) != width:
            raise InputError(f"The model takes {len(old.gain)} features, but the rows have {width}.")
        # The scales do not depend on the loss, so any will do that asks for no Gram matrix.
        standardisation = Standardisation(
            SquaredHinge(), 1, self.settings.standardize, old.intercept, self.settings.tol
        )
        try:
            new = standardisation.problem_of(
                Rows.of(data.features, data.target[:, None]), np.zeros(1), np.ones(1)
            ).scaling
        except NotFinite:
            check_finite(data.features, "X")
            raise
        return replace(old, shift=new.shift, gain=new.gain, factors=new.factors), facts, data.dtype

    # Using

    def predict(self, X: Any) -> Any:
        """One prediction per row: a tensor for a tensor, and otherwise an array. Labels that are text are an array."""
        return self.returned(self.predictions(self.scores(X)), X)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean loss, without the penalty, and the task's metrics."""
        return self.measure(*self.scored_rows(X, y, sample_weight))

    def scored_rows(self, X: Any, y: Any, sample_weight: Any) -> Scored:
        """Those of the rows that have a target."""
        classes = self.facts.classes
        if is_frame(X):
            from torchlin.data.tables.frames import with_target

            X, y, sample_weight = with_target(X, y, sample_weight, classes, self.facts.preparation is not None)
        data = TrainingData.of(self._matched(X), y, sample_weight)
        is_numbers = data.target.dtype.kind in "biuf"
        if classes is not None and classes.dtype.kind not in "biuf" and is_numbers and not isinstance(y, Tensor):
            raise InputError(f"y holds numbers, but the classes are labels such as {str(classes[0])!r}. Pass those.")
        return self.scored(data)

    def scored(self, data: TrainingData) -> Scored:
        is_empty = len(data.target) == 0
        centred = np.empty((0, self.linear.out_features)) if is_empty else self.scores(data.features, centred=True)
        return as_tensor(centred), data.target, None if data.weight is None else as_tensor(data.weight), data.comm

    def measure(self, centred: Tensor, y: Any, weight: Tensor | None, comm: Communicator = LOCAL) -> dict[str, float]:
        losses, mass = comm.sums(*map(float, self.summed_loss(centred, y, weight)))
        return {"loss": float(losses / max(mass, 1e-300))} | self.metrics(centred, y, weight, comm)

    def scores(self, X: Any, centred: bool = False) -> Array:
        """The scores of any kind of matrix, in float64 and a chunk at a time. `centred` leaves out `target_shift`."""
        scaling, features = self.scaling, as_features(self._matched(X))
        if features.shape[1] != len(scaling.gain):
            raise InputError(f"The model takes {len(scaling.gain)} features, but X has {features.shape[1]}.")
        rows = Rows.of(features, np.empty((features.shape[0], 0)), origin=scaling.shift)
        rows.coordinates = Coordinates(scaling.shift, scaling.gain, scaling.intercept)
        with np.errstate(all="ignore"):
            scores = rows.scores(self.solver_weights())
        if not namespace(scores).isfinite(scores).all():
            check_finite(features, "X")
        return scores if centred else scores + rows.matrix.array(scaling.target_shift)

    def returned(self, values: Any, X: Any) -> Any:
        if not isinstance(X, Tensor) or (isinstance(values, np.ndarray) and values.dtype.kind not in "biuf"):
            return values
        return as_tensor(values).to(X.device)

    def summary(self, *, robust: bool = False, level: float = 0.95) -> Summary:
        """The coefficients in the user's units, with standard errors and confidence intervals where they are valid.

        Args:
            robust: Use sandwich errors, which do not assume equal noise in all rows, or a correct model.
            level: The coverage of the intervals.
        """
        return Summary.of(self, robust, level)

    def _matched(self, X: Any) -> Any:
        """A DataFrame's columns are found by name."""
        names, known = column_names(X), self.facts.feature_names
        if is_frame(X) and (preparation := self.preparation) is not None:
            # A frame that already holds the features, such as "city=Oslo", has nothing left to prepare.
            is_prepared = names == known != [getattr(column, "name", None) for column in preparation.columns]
            return X if is_prepared else preparation.transform(X)
        if names is None or known is None or names == known:
            return X
        if missing := [name for name in known if name not in names]:
            raise InputError(f"X lacks the column {missing[0]!r}, which the model was trained on.")
        return X[known]

    # What was learnt

    @property
    def exact(self) -> bool:
        """Whether the solver runs until the gap meets `tol`."""
        solver = self.settings.solver
        return solver == "auto" or (solver in SOLVERS and SOLVERS[solver][0].exact)

    @property
    def report_(self) -> Report:
        if self.facts.report is None:
            raise NotFittedError("The model has no report yet. Call fit, or train it with a Trainer.")
        if self.facts.checksum != self.checksum():
            return replace(self.facts.report, objective=np.nan, gap=None, converged=False, message=CHANGED)
        return self.facts.report

    @property
    def alpha_(self) -> float:
        self.require_layer()
        return self.facts.alpha

    @property
    def l1_ratio_(self) -> float:
        self.require_layer()
        return self.facts.l1_ratio

    @property
    def cv_results_(self) -> dict[str, np.ndarray]:
        """Per candidate: `alpha`, `l1_ratio`, `mean_loss`, its `standard_error`, and `fold_losses`."""
        if self.facts.cv_results is None:
            raise NotFittedError('The model has no cv_results_. Fit it with a penalty and alpha="cv".')
        return {name: np.array(values) for name, values in self.facts.cv_results.items()}

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(self.facts.feature_names)

    @property
    def preparation(self) -> "Preparation | None":
        """How a table's columns become features, for a model trained on a `TableDataModule` or a raw DataFrame."""
        if self.facts.preparation is None:
            return None
        from torchlin.data import Preparation

        return Preparation.from_dict(self.facts.preparation)

    def __getattr__(self, name: str) -> Any:
        # Python comes here after any AttributeError, and torch would replace a property's message with its own.
        if isinstance(attribute := getattr(type(self), name, None), property):
            return attribute.__get__(self)
        if name == "linear":
            self.require_layer()
        return super().__getattr__(name)
