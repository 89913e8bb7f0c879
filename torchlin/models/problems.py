"""From a model's arguments and its training rows to the problem that a solver is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from torchlin.data.arrays import TrainingData, check_finite
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.models.settings import Settings
from torchlin.models.state import FittedState
from torchlin.models.targets import TargetKind, check_memory
from torchlin.objective.penalties import Penalty
from torchlin.problem.moments import NotFinite
from torchlin.problem.scaling import ScaledProblem, Standardisation
from torchlin.rows import Rows
from torchlin.selection.defaults import adapted_loss, default_penalty
from torchlin.selection.folds import make_folds
from torchlin.selection.validation import Curve, cross_validate
from torchlin.solvers import SOLVERS


class ProblemBuilder:
    """Finds what the user has left to the data: the scales, the loss's parameters and α. It changes no model."""

    def __init__(self, settings: Settings, target_kind: TargetKind, data: TrainingData) -> None:
        state, loss, outputs, target, weight, self.strata = target_kind.read(data, settings.loss_class)
        if settings.in_features not in (None, width := data.features.shape[1]):
            raise InputError(f"in_features is {settings.in_features}, but the rows have {width} features.")
        self.settings, self.data = settings, data
        check_memory(data, outputs, target_kind.has_classes)
        self.standardisation = Standardisation(
            loss, outputs, settings.standardize, settings.fit_intercept, settings.tol
        )
        with naming_bad_values(data):
            self.given = Rows.of(data.features, target, weight, comm=data.comm)
            self.rows, self.target_shift, self.spread = self.standardisation.centre_target(self.given)
        mean_weight = None if weight is None else self.given.total_weight / len(self.given)
        self.state = replace(
            state,
            feature_names=data.feature_names,
            target_names=data.target_names,
            preparation=data.preparation,
            mean_weight=mean_weight,
        )
        if loss.needs_scale:
            loss = adapted_loss(self._scale().problem)
            self.standardisation = replace(self.standardisation, loss=loss)
            self.state = replace(self.state, loss_parameters=loss.parameters.tolist())

    @lazy
    def unpenalised(self) -> ScaledProblem:
        return self._scale()

    def given_penalty(self) -> tuple[float, Penalty]:
        """α and R as the settings give them. Where α is left open, or to cross-validation, it is the default."""
        settings, penalty = self.settings, self.settings.penalties[0]
        if settings.penalty == "none" or settings.alpha not in (None, "cv"):
            return 0.0 if settings.penalty == "none" else settings.alpha, penalty
        return default_penalty(self.unpenalised.problem.changed(regulariser=penalty), self.spread)

    def fold_labels(self) -> tuple[int, np.ndarray | None, np.ndarray | None, np.ndarray | None]:
        """What folds are made from: the number of rows in all processes, and their classes, groups and weights."""
        labels = self.strata, self.data.groups, self.data.weight
        strata, groups, weight = (None if values is None else self.data.comm.joined(values) for values in labels)
        return len(self.rows), strata, groups, weight

    def check_path_memory(self, alphas: int | list[float]) -> None:
        count = alphas if isinstance(alphas, int) else len(alphas)
        check_memory(self.data, self.standardisation.outputs, self.strata is not None, alphas=count)

    def cross_validate(self) -> Curve:
        settings = self.settings
        self.check_path_memory(settings.alphas)
        folds = make_folds(settings.cv, settings.cv_split, *self.fold_labels())
        with naming_bad_values(self.data):
            return cross_validate(
                self.standardisation, self.rows, folds, settings.alphas, settings.penalties, self.spread
            )

    def build(self, alpha: float, penalty: Penalty) -> tuple[ScaledProblem, FittedState]:
        problem, scaling = self._scale(raw=True) if self._follows_textbook() else self.unpenalised
        state = replace(self.state, alpha=alpha, l1_ratio=penalty.l1_ratio)
        return ScaledProblem(problem.changed(alpha=alpha, regulariser=penalty), scaling), state

    def _follows_textbook(self) -> bool:
        settings = self.settings
        if settings.standardize or settings.solver not in SOLVERS:
            return False
        kind = settings.solver_class(self.standardisation.loss)
        return kind.follows_textbook(settings.lr, kind.parse_options(settings.solver_options or {}))

    def _scale(self, raw: bool = False) -> ScaledProblem:
        with naming_bad_values(self.data):
            if not raw:
                return self.standardisation.problem_of(self.rows, self.target_shift, self.spread)
            standardisation = replace(self.standardisation, raw=True)
            return standardisation.problem_of(*standardisation.centre_target(self.given))


@contextmanager
def naming_bad_values(data: TrainingData) -> Iterator[None]:
    """Looking for NaN costs a pass, so it is done only once a sum has shown that something is wrong."""
    try:
        with np.errstate(all="ignore"):
            yield
    except NotFinite:
        with data.comm.together():
            check_finite(data.features, "X")
        raise
