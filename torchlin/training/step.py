"""The step that autograd trains on: whether it is J, what its value is, and which slopes it gives."""

import math
import warnings
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from torchlin.data.batch_forms import features_of
from torchlin.data.batches import Batches
from torchlin.errors import InputError
from torchlin.optim.curvature import BuiltInObjective, Objective
from torchlin.optim.krylov import MeasuredObjective
from torchlin.optim.plan import Plan
from torchlin.optim.preconditioners import LARGEST_MATRIX
from torchlin.optim.surrogates import WithoutProximalSlope
from torchlin.problem.problem import Problem
from torchlin.training.base import Model, StepContext, named
from torchlin.training.overrides import STEP, StepMean, overridden, stand_in


class TrainedStep:
    """`mean` is given if a subclass has overridden the step, and `is_own` says whether it then differs from J."""

    def __init__(
        self, model: Model, problem: Problem, loader: Any, trainer: Trainer | None, mean: StepMean | None, is_own: bool
    ) -> None:
        self.model, self.problem, self.loader, self.is_own = model, problem, loader, is_own
        self.context = StepContext(own_batches=isinstance(loader, Batches))
        self.module = stand_in(model, None, builtin=True) if mean is None and overridden(model, STEP) else model
        """Whose `training_step` runs. It is a copy without the overrides if they need a Trainer, and there is none."""
        self.has_elastic_net = problem.regulariser.is_elastic_net or problem.penalty.is_zero
        if mean is None and not self.has_elastic_net:
            mean = StepMean(self.module, loader, problem.rows.comm, trainer)
        self.mean = mean

    def rows_in(self, batch: Any) -> int:
        return len(batch[0] if self.context.own_batches else features_of(batch, self.model.settings.batch_keys))

    def value(self) -> float:
        """The step's mean over all rows, at the model's weights."""
        if not self.model.linear.weight.isfinite().all():
            return math.inf
        if self.is_own and self.mean is not None and self.mean.failure is None:
            return self.mean.value(self.mean.variables.read())
        return self.problem.evaluate(self.model.variables.read()).objective

    def objective(self, plan: Plan, may_be_proximal: bool) -> Objective:
        """What the default optimizer is to minimise."""
        if self.mean is None or self.mean.failure or (self.has_elastic_net and not self.is_own):
            return BuiltInObjective(self.problem, self.model.variables, plan, self.use_proximal(may_be_proximal))
        self.mean.refresh()
        variables = self.mean.variables
        is_able = variables.read().size <= LARGEST_MATRIX and (self.has_elastic_net or not variables.others)
        proximal = self.use_proximal(may_be_proximal and is_able)
        if self.problem.regulariser.is_bounded and not proximal:
            raise InputError(
                f"The default optimizer keeps bounds by a proximal step, for up to {LARGEST_MATRIX:,} weights. It has "
                'none here. Use an exact solver, or name an optimizer, such as solver_options={"optimizer": "Adam"}.'
            )
        return MeasuredObjective(self.problem, self.mean, plan, proximal)

    def use_proximal(self, is_wanted: bool) -> bool:
        """Leave the nonsmooth part of the penalty to the optimizer, if the step has one. Returns whether it has."""
        penalty, mean = self.problem.penalty, self.mean
        proximal = is_wanted and penalty.has_prox and not penalty.is_smooth
        proximal = proximal and (mean is None or not self.is_own or mean.adds_the_penalty_once())
        self.context = replace(
            self.context, loss=None, penalty=WithoutProximalSlope(self.problem.regulariser) if proximal else None
        )
        if mean is not None:
            mean.context = self.context
        return proximal

    def has_changed(self) -> bool:
        """Whether the step has ceased to be what it was taken for. A term may act only late, or near the solution."""
        mean = self.mean
        if mean is None or not mean.overrides or not self.model.linear.weight.isfinite().all():
            return False
        if self.is_own:
            mean.refresh()
            return mean.failure is None and self.context.penalty is not None and not mean.adds_the_penalty_once()
        self.is_own = not mean.is_j()
        if isinstance(mean.failure, InputError):
            raise mean.failure
        if mean.failure is not None:
            warnings.warn(f"A copy of the model fails in {named(mean.overrides)}: {mean.failure}", stacklevel=2)
        return self.is_own and mean.failure is None
