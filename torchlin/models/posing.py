"""From a model's settings and its training rows to the problem that a solver is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchlin.data.arrays import TrainingData, check_finite
from torchlin.errors import InputError
from torchlin.lazy import lazy
from torchlin.models.facts import Facts
from torchlin.models.head import LinearHead
from torchlin.objective.losses import Huber
from torchlin.objective.penalties import ElasticNetPenalty, make_penalty
from torchlin.problem.scaling import NotFinite, ScaledProblem, Standardisation
from torchlin.rows import Rows
from torchlin.selection.defaults import adapted_loss, default_penalty
from torchlin.selection.folds import make_folds
from torchlin.selection.validation import cross_validate
from torchlin.solvers import SOLVERS, solver_class


@dataclass(frozen=True)
class Targets:
    """What a regressor or a classifier makes of the user's y."""

    facts: Facts
    target: np.ndarray
    weight: np.ndarray | None
    outputs: int
    strata: np.ndarray | None = None
    """The class of each row."""


class Posing:
    """Settles what the user left to the data: δ, the scales and α. It leaves the model as it is."""

    def __init__(self, head: LinearHead, data: TrainingData, targets: Targets) -> None:
        self.settings, self.data, self.targets = head.settings, data, targets
        settings, width = head.settings, data.features.shape[1]
        if settings.in_features not in (None, width):
            raise InputError(f"in_features is {settings.in_features}, but the rows have {width} features.")
        self.facts = replace(targets.facts, feature_names=data.feature_names, preparation=data.preparation)
        loss = head.make_loss(self.facts)
        self.standardisation = Standardisation(
            loss, targets.outputs, settings.standardize, settings.fit_intercept, settings.tol
        )
        with self._naming_bad_values():
            self.given = Rows.of(data.features, targets.target, targets.weight, comm=data.comm)
            self.rows, self.target_shift, self.spread = self.standardisation.centre_target(self.given)
        if isinstance(loss, Huber) and self.facts.delta is None:
            self.facts = replace(
                self.facts,
                delta=adapted_loss(
                    self._pose().problem.changed(loss=Huber.build(None, targets.outputs))
                ).parameters.tolist(),
            )
            self.standardisation = replace(self.standardisation, loss=head.make_loss(self.facts))

    @lazy
    def unpenalised(self) -> ScaledProblem:
        return self._pose()

    def settle(self) -> tuple[ScaledProblem, Facts]:
        settings, cv_results = self.settings, None
        alpha, l1_ratio = settings.alpha, settings.l1_ratios[0]
        if settings.penalty == "none":
            alpha = 0.0
        elif alpha is None:
            alpha, penalty = default_penalty(
                self.unpenalised.problem.changed(regulariser=make_penalty(settings.penalty, l1_ratio)), self.spread
            )
            l1_ratio = penalty.l1_ratio
        elif settings.cross_validates:
            alpha, l1_ratio, cv_results = self._cross_validate()
        problem, scaling = self._pose(raw=True) if self._follows_textbook() else self.unpenalised
        facts = replace(self.facts, alpha=alpha, l1_ratio=l1_ratio, cv_results=cv_results)
        return ScaledProblem(problem.changed(alpha=alpha, regulariser=ElasticNetPenalty(l1_ratio)), scaling), facts

    def _cross_validate(self) -> tuple[float, float, dict[str, Any]]:
        settings, labels = self.settings, (self.targets.strata, self.data.groups)
        strata, groups = (None if values is None else self.data.comm.joined(values) for values in labels)
        folds = make_folds(settings.cv, settings.cv_split, len(self.rows), strata, groups)
        with self._naming_bad_values():
            curve = cross_validate(
                self.standardisation, self.rows, folds, settings.alphas, [*map(ElasticNetPenalty, settings.l1_ratios)]
            )
        return *curve.choose(settings.cv_rule), curve.as_table()

    def _follows_textbook(self) -> bool:
        settings = self.settings
        if settings.standardize or settings.solver not in SOLVERS:
            return False
        kind = solver_class(settings.solver, self.standardisation.loss, ElasticNetPenalty(float(settings.has_l1)))
        return kind.follows_textbook(settings.lr, kind.parse_options(settings.solver_options or {}))

    def _pose(self, raw: bool = False) -> ScaledProblem:
        with self._naming_bad_values():
            if not raw:
                return self.standardisation.problem_of(self.rows, self.target_shift, self.spread)
            standardisation = replace(self.standardisation, raw=True)
            return standardisation.problem_of(*standardisation.centre_target(self.given))

    @contextmanager
    def _naming_bad_values(self) -> Iterator[None]:
        """Looking for NaN costs a pass, so it is done only once a sum has shown that something is wrong."""
        try:
            with np.errstate(all="ignore"):
                yield
        except NotFinite:
            with self.data.comm.together():
                check_finite(self.data.features, "X")
            raise
