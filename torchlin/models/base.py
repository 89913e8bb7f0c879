"""The arguments that regressors and classifiers share."""

from dataclasses import replace
from typing import Any

import torch

from torchlin.errors import InputError
from torchlin.models.facts import Facts
from torchlin.models.settings import Settings, check_loss, plain
from torchlin.models.trainable import Trainable
from torchlin.objective.losses import LOSSES
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.selection.defaults import DEFAULT_ALPHA
from torchlin.solvers import SOLVERS, solver_class


class LinearModel(Trainable):
    """Minimises J(w, b) = mean loss(x·w + b, y) + α·(γ‖w‖₁ + (1 − γ)/2·‖w‖²).

    Args:
        loss: The name of a loss.
        penalty: "none", "l2" (γ = 0), "l1" (γ = 1) or "elasticnet".
        alpha: α. None means 1e-4 on a target of unit scale, and "cv" chooses it by cross-validation.
        l1_ratio: γ, for the elastic net. With alpha="cv" it may be a list to choose from.
        solver: "auto" is the fastest exact solver: "closed_form", "newton", "lbfgs" or "cd". "autograd" takes
            mini-batch steps with a torch optimizer. "gd", "sgd", "sag" and "saga" are the textbook methods.
        standardize: Whether the penalty applies to the weights of columns scaled to unit variance.
        fit_intercept: Whether there is a b. It is never penalised.
        tol: A fit has converged when it is proved to be within tol·J of the optimum.
        lr: The learning rate, for the solvers that have one. None derives it from the data.
        max_iter: The most steps of an exact solver, or epochs of another. None leaves it to the solver.
        solver_options: Settings that belong to one solver, as plain data.
        cv: The number of folds, a list of (training rows, validation rows), or a scikit-learn splitter.
        alphas: The number of values of α that cross-validation tries, or the values themselves.
        cv_split: How rows are dealt into folds: "blocks", "shuffled", "stratified", "grouped" or "time". "auto" is
            grouped where there are groups, stratified for classes, and otherwise blocks.
        cv_rule: "best" takes the lowest validation loss, and "1se" the largest α within one standard error of it.
        in_features: The number of features. Only a head inside another module needs it.
        batch_keys: Where a Trainer's batches have their inputs, their target and perhaps their weights: keys of a dict
            or positions in a tuple. None takes (x, y, weight), or the usual names, such as "image" and "label".
    """

    def __init__(
        self,
        *,
        loss: str,
        penalty: str = "l2",
        alpha: float | str | None = None,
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
        batch_keys: list[str | int] | None = None,
    ) -> None:
        given = {name: plain(value) for name, value in locals().items() if name in Settings.__annotations__}
        check_loss(given["loss"], self.task)
        super().__init__(Settings(**given))
        self.automatic_optimization = solver == "autograd"
        self._check_solver()

    def finish_init(self, **own: Any) -> None:
        """Record the arguments, with those of the subclass, and build the layer if its size is known."""
        settings = self.settings
        # A splitter is code, which a checkpoint may not hold. The folds' results are kept in `cv_results_`.
        folds = settings.cv if isinstance(settings.cv, int | list) else getattr(settings.cv, "n_splits", 5)
        self.arguments = vars(settings) | {"cv": folds} | own
        self.hparams.update(self.arguments)
        if settings.in_features is not None:
            self.build(*self.blank(settings.in_features), torch.get_default_dtype())

    def blank_facts(self, facts: Facts) -> Facts:
        """With no data, the target is taken to be of unit scale."""
        settings = self.settings
        alpha = 0.0 if settings.penalty == "none" else DEFAULT_ALPHA if settings.alpha is None else settings.alpha
        return replace(facts, alpha=float("nan") if alpha == "cv" else alpha, l1_ratio=settings.l1_ratios[0])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Settings.__annotations__:
            raise InputError(f"Setting {name} on a model would not change it. Build a new one with {name}={value!r}.")
        super().__setattr__(name, value)

    def _check_solver(self) -> None:
        settings, options = self.settings, self.settings.solver_options or {}
        if settings.solver == "autograd":
            from torchlin.models.autograd import parse_options

            parse_options(options)
        elif settings.solver in SOLVERS:
            solver_class(
                settings.solver, LOSSES[settings.loss](), ElasticNetPenalty(float(settings.has_l1))
            ).parse_options(options)
        elif options:
            raise InputError(f'solver="auto" has no option {next(iter(options))!r}. Name the solver that takes it.')
