"""From a model's arguments and its training rows to the problem that a solver is given."""

from dataclasses import replace

import numpy as np

from torchlin.data.arrays import TrainingData, check_finite, offset_columns
from torchlin.data.label_matrices import strata_of
from torchlin.data.splits import window_folds
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.models.settings import Settings
from torchlin.models.state import FittedState
from torchlin.models.structure import Features
from torchlin.models.targets import TargetKind, check_memory
from torchlin.objective.losses import Loss, WithOffset
from torchlin.objective.penalties import Penalty, StructuredPenalty
from torchlin.problem.moments import NotFinite
from torchlin.problem.scaling import ScaledProblem, Standardisation
from torchlin.records import replaced
from torchlin.rows import Rows
from torchlin.rows.blocks import map_rows
from torchlin.selection.defaults import adapted_loss, default_penalty
from torchlin.selection.folds import as_counts, dealt_folds, weighted_fold_rows
from torchlin.selection.search import COARSE_GRID, Search
from torchlin.selection.validation import Curve
from torchlin.solvers import SOLVERS


class ProblemBuilder:
    """Finds what the user has left to the data: the scales, the loss's parameters and α. It changes no model."""

    def __init__(self, settings: Settings, target_kind: TargetKind, data: TrainingData) -> None:
        state, loss, outputs, target, weight, self.strata = target_kind.for_data(data).read(data, settings.loss_class)
        if settings.in_features not in (None, width := data.features.shape[1]):
            raise InputError(f"in_features is {settings.in_features}, but the rows have {width} features.")
        self.settings, self.data = settings, data
        self.features = Features(width, data.feature_names, data.preparation)
        self.penalties = [settings.penalty_with(penalty.l1_ratio, self.features) for penalty in settings.penalties]
        self.per_target = target_kind.alpha_per_target and not state.flat
        check_memory(data, outputs, target_kind.has_classes)
        with data.comm.together():
            loss, target = _with_offset(loss, target, data.offset, outputs)
        self.standardisation = Standardisation(
            loss, outputs, settings.standardize, settings.fit_intercept, settings.tol
        )
        with np.errstate(over="ignore", invalid="ignore"):
            self.given = Rows.of(data.features, target, weight, comm=data.comm)
            self.rows, self.target_shift, self.spread = self.standardisation.centre_target(self.given)
        mean_weight = None if weight is None else self.given.total_weight / len(self.given)
        self.state = replaced(
            state,
            feature_names=data.feature_names,
            target_names=data.target_names,
            preparation=data.preparation,
            mean_weight=mean_weight,
            has_offset=data.offset is not None,
            windowing=data.windowing,
        )
        if loss.needs_scale:
            loss = adapted_loss(self._scale().problem)
            self.standardisation = replace(self.standardisation, loss=loss)
            self.state = replace(self.state, loss_parameters=loss.parameters.tolist())

    @lazy
    def unpenalised(self) -> ScaledProblem:
        return self._scale()

    def given_penalty(self) -> tuple[float | list[float], Penalty]:
        """α and R as the settings give them. Where α is left open, or is yet to be chosen, it is the default."""
        penalty = self.penalties[0]
        if (alpha := self.settings.given_alpha(self.standardisation.outputs)) is not None:
            return alpha, penalty
        return default_penalty(self.unpenalised.problem.changed(regulariser=penalty), self.spread)

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training and validation rows of each fold, as positions among the rows of all processes."""
        settings, labels = self.settings, (self.strata, self.data.groups, self.data.weight)
        strata, groups, weight = (None if values is None else self.data.comm.joined(values) for values in labels)
        strata = strata_of(strata) if strata is not None and strata.ndim == 2 else strata
        if self.data.windowing and isinstance(settings.cv, int):
            folds = window_folds(settings.cv, settings.cv_split, len(self.rows), self.data.windowing)
            return weighted_fold_rows(folds, "time", len(self.rows), None, None, weight)
        split = "time" if self._deals_folds and self.data.in_time_order else settings.cv_split
        if self._deals_folds and split == "auto":
            return dealt_folds(settings.cv, len(self.rows), strata, groups, weight)
        return weighted_fold_rows(settings.cv, split, len(self.rows), strata, groups, weight)

    def check_path_memory(self, alphas: int | list[float]) -> None:
        count = alphas if isinstance(alphas, int) else len(alphas)
        check_memory(self.data, self.standardisation.outputs, self.state.classes is not None, alphas=count)

    @property
    def search(self) -> Search:
        candidates = self.penalties, self.settings.alphas, self.per_target
        return Search(self.standardisation, self.rows, self.spread, lambda: self.unpenalised.problem, *candidates)

    def curves(self) -> list[Curve]:
        """The held-out loss of the candidates for each α that is to be chosen."""
        search, data, is_auto = self.search, self.data, self.settings.alpha == "auto"
        are_independent = self._deals_folds and data.groups is None and not data.in_time_order
        with naming_bad_values(data), np.errstate(all="ignore"):
            if are_independent and (curves := search.leave_one_out()):
                return curves
            self.check_path_memory(search.grid(search.penalties[0], COARSE_GRID).tolist() if is_auto else search.alphas)
            return (search.walk_folds if is_auto else search.cross_validate)(as_counts(self.folds(), len(self.rows)))

    def build(self, alpha: float | list[float], penalty: Penalty) -> tuple[ScaledProblem, FittedState]:
        problem, scaling = self._scale(raw=True) if self._follows_textbook() else self.unpenalised
        if isinstance(penalty, StructuredPenalty):
            for j in np.flatnonzero((scaling.gain == 0) & ((penalty.lower > 0) | (penalty.upper < 0))).tolist():
                raise InputError(f"The bounds of {self.features.name(j)} exclude 0, but it is constant. Drop it.")
        if self.per_target or isinstance(alpha, list):
            alpha = np.broadcast_to(alpha, problem.outputs)[0 if self.state.flat else ...].tolist()
        state = replaced(self.state, alpha=alpha, l1_ratio=penalty.l1_ratio)
        return ScaledProblem(problem.with_alpha(alpha, penalty), scaling), state

    @property
    def _deals_folds(self) -> bool:
        """Whether alpha="auto" is free to decide how rows are held out."""
        settings = self.settings
        return settings.alpha == "auto" and settings.cv_split == "auto" and isinstance(settings.cv, int)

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


def _with_offset(loss: Loss, target: np.ndarray, offset: np.ndarray | None, outputs: int) -> tuple[Loss, np.ndarray]:
    """The loss and the target that a solver takes. A loss with a link always gets offsets, to hold its start."""
    if offset is None and not loss.is_deviance:
        return loss, target
    offset = offset_columns(
        np.broadcast_to(0.0, (len(target), outputs)) if offset is None else offset, outputs, loss.coupled
    )
    if loss.degree:
        return loss, map_rows(np.subtract, target, offset)
    if not loss.smooth or loss.needs_scale:
        raise InputError(f"The loss {loss.name!r} takes no offset. Choose a smooth loss, or leave the offset out.")
    return WithOffset(loss, outputs), map_rows(lambda *parts: np.hstack(parts), target, offset)


class naming_bad_values:
    """Looking for NaN costs a pass, so it is done only once a sum has shown that something is wrong."""

    def __init__(self, data: TrainingData) -> None:
        self.data = data

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NotFinite):
            with self.data.comm.together():
                check_finite(self.data.features, "X")
