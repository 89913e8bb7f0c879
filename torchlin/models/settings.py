"""A model's arguments, checked once and kept as plain data."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from torchlin.arguments import choice, count, number, positive
from torchlin.data.batch_forms import check_keys
from torchlin.errors import InputError
from torchlin.models.structure import STRUCTURE, Features, check_structure
from torchlin.objective.losses import LOSSES, Loss
from torchlin.objective.losses.base import BUILT_IN, HAS_CLASSES, RESERVED
from torchlin.objective.penalties import L1_RATIOS, PENALTIES, ElasticNetPenalty, Penalty, make_penalty
from torchlin.selection.folds import SPLITS
from torchlin.selection.validation import RULES
from torchlin.solvers import SOLVERS, Solver, solver_class
from torchlin.training.options import parse_options
from torchlin.wording import counted

QUALIFIED = "torchlin."
"""Before the name of a loss, it means the built-in one."""
SEARCHES = ("auto", "cv")
"""The values of `alpha` that have it chosen on held-out rows."""


@dataclass
class Settings:
    """The arguments that all models share. `LinearModel` documents them."""

    loss: str
    penalty: str
    alpha: Any
    l1_ratio: Any
    solver: str
    standardize: bool
    fit_intercept: bool
    tol: float
    lr: float | None
    max_iter: int | None
    solver_options: dict[str, Any] | None
    cv: Any
    alphas: int | list[float]
    cv_split: str
    cv_rule: str
    in_features: int | None
    batch_keys: list[str | int | None] | None
    penalty_factors: Any = None
    bounds: Any = None
    penalty_groups: Any = None
    is_built_in_loss: bool = False
    """Whether `loss` stays the built-in one if a user's class takes its name."""

    @classmethod
    def checked(cls, task: str, given: dict[str, Any]) -> "Settings":
        for part, base in (("loss", Loss), ("penalty", Penalty)):
            if isinstance(given[part], (base, type)):
                raise InputError(
                    f"{part} takes a name, or a subclass of {base.__name__} that sets a `name` of its own. A "
                    f"checkpoint holds only that name, so make the {part}'s own settings attributes of its class."
                )
        name = given["loss"].removeprefix(QUALIFIED) if isinstance(given["loss"], str) else ""
        if name in BUILT_IN and name not in RESERVED:
            given = given | {"loss": name, "is_built_in_loss": name != given["loss"] or LOSSES[name] is BUILT_IN[name]}
        known = BUILT_IN if given.get("is_built_in_loss") else BUILT_IN | LOSSES
        if not isinstance(loss := given["loss"], str) or loss not in known:
            losses = [name for name, kind in known.items() if HAS_CLASSES[kind.task] == HAS_CLASSES[task]]
            choice("loss", loss, losses, " For a loss of your own, import its class first.")
        if HAS_CLASSES[known[loss].task] != HAS_CLASSES[task]:
            other = "LinearRegressor" if HAS_CLASSES[task] else "LinearClassifier"
            raise InputError(f"{loss!r} is a {known[loss].task} loss. Use it with {other}.")
        settings, options = cls(**given), given["solver_options"] or {}
        if isinstance(settings.alpha, list) and HAS_CLASSES[task]:
            raise InputError('A classifier takes one alpha. To choose among several, give alpha="auto" and alphas.')
        if settings.solver == "autograd":
            parse_options(options)
        elif settings.solver in SOLVERS:
            settings.solver_class(known[loss]()).parse_options(options)
        elif options:
            raise InputError(f'solver="auto" has no option {next(iter(options))!r}. Name the solver that takes it.')
        return settings

    def __post_init__(self) -> None:
        choice("penalty", self.penalty, PENALTIES, " For a penalty of your own, import its class first.")
        choice("solver", self.solver, ["auto", *SOLVERS, "autograd"])
        choice("cv_split", self.cv_split, SPLITS)
        choice("cv_rule", self.cv_rule, RULES)
        for name in ("standardize", "fit_intercept"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if isinstance(self.alpha, list) and self.alpha:
            self.alpha = [number("Each alpha", alpha, "a number of at least 0", low=0) for alpha in self.alpha]
        elif self.alpha not in (None, *SEARCHES):
            self.alpha = number("alpha", self.alpha, 'a number of at least 0, None, "auto" or "cv"', low=0)
        if isinstance(self.l1_ratio, list) and (self.alpha not in SEARCHES or not self.l1_ratio):
            raise InputError(
                f'l1_ratio is the list {self.l1_ratio}. Give one number, or several with alpha="cv" or "auto".'
            )
        for ratio in self.l1_ratio if isinstance(self.l1_ratio, list) else [self.l1_ratio]:
            number("l1_ratio", ratio, "between 0 and 1", low=0, high=1)
        number("tol", self.tol, "a number of at least 0", low=0)
        if self.lr is not None:
            positive("lr", self.lr)
        for name in ("max_iter", "in_features"):
            if getattr(self, name) is not None:
                count(name, getattr(self, name))
        if not isinstance(self.solver_options, dict | None):
            raise InputError(f"solver_options must be a dict or None, not {self.solver_options!r}.")
        if self.is_structured or self.penalty_groups is not None:
            self._check_structure()
        self.batch_keys = check_keys(self.batch_keys)
        self.alphas = check_alphas(self.alphas)
        if isinstance(self.alphas, list) and self.alpha is None:
            warnings.warn('alphas has no effect without alpha="cv" or "auto".', stacklevel=2)
        if not (isinstance(self.cv, list) or hasattr(self.cv, "split")) or isinstance(self.cv, str):
            count("cv", self.cv, least=2)

    def _check_structure(self) -> None:
        check_structure(self.penalty_factors, self.bounds, self.penalty_groups)
        if self.penalty_groups is not None and self.penalty != "group":
            raise InputError(f'penalty_groups needs penalty="group", not {self.penalty!r}.')
        if self.penalty not in (*L1_RATIOS, "group"):
            raise InputError(f"penalty_factors and bounds need a built-in penalty. Write them into {self.penalty!r}.")

    @property
    def loss_class(self) -> type[Loss]:
        if self.is_built_in_loss:
            return BUILT_IN[self.loss]
        if self.loss not in RESERVED and LOSSES[self.loss] is BUILT_IN.get(self.loss):
            raise InputError(f"The model has a loss of your own that is named {self.loss!r}. Import its class first.")
        return LOSSES[self.loss]

    @property
    def qualified_loss(self) -> str:
        """A name that means the same loss whichever classes have been imported."""
        return QUALIFIED * self.is_built_in_loss + self.loss

    @property
    def penalties(self) -> list[Penalty]:
        """The penalties to consider, before the features are known: one, unless cross-validation is to choose γ."""
        ratios = self.l1_ratio if isinstance(self.l1_ratio, list) else [self.l1_ratio]
        name = "l1" if self.penalty == "group" else self.penalty
        found = [make_penalty(name, ratio) for ratio in (ratios if name == "elasticnet" else ratios[:1])]
        return [Features(0).penalty(each.l1_ratio) for each in found] if self.is_structured else found

    def penalty_with(self, l1_ratio: float, features: Features) -> Penalty:
        """The penalty of a fit to these features that has settled on this γ."""
        if self.is_structured:
            return features.penalty(l1_ratio, self.penalty == "group", *(getattr(self, name) for name in STRUCTURE))
        return ElasticNetPenalty(l1_ratio) if self.penalty in L1_RATIOS else self.penalties[0]

    @property
    def is_structured(self) -> bool:
        return self.penalty == "group" or self.penalty_factors is not None or self.bounds is not None

    def solver_class(self, loss: Loss) -> type[Solver]:
        """That of a solver other than "auto" and "autograd". It must take every penalty that may be tried."""
        hardest = max(self.penalties, key=lambda penalty: penalty.l1_ratio)
        return solver_class(
            self.solver, loss, ElasticNetPenalty(0.0) if self.alpha == 0 and self.bounds is None else hardest
        )

    @property
    def has_l1(self) -> bool:
        return self.alpha != 0 and any(penalty.l1_ratio for penalty in self.penalties)

    @property
    def chooses_alpha(self) -> bool:
        return self.alpha in SEARCHES and self.penalty != "none"

    def given_alpha(self, outputs: int) -> float | list[float] | None:
        """α for this many outputs, or None if it is left to the data."""
        if isinstance(self.alpha, list) and len(self.alpha) != outputs:
            raise InputError(
                f"alpha has {counted(len(self.alpha), 'value')}, but there {'is' if outputs == 1 else 'are'} "
                f'{counted(outputs, "target")}. Give one per target, or choose among them with alpha="auto" and alphas.'
            )
        return 0.0 if self.penalty == "none" else None if self.alpha in SEARCHES else self.alpha

    @property
    def exact(self) -> bool:
        return self.solver == "auto" or (self.solver in SOLVERS and SOLVERS[self.solver][0].exact)

    def as_plain(self) -> dict[str, Any]:
        """A splitter is code, which a checkpoint may not hold, so its number of folds stands for it."""
        plain = vars(self) | {"cv": self.cv if isinstance(self.cv, int | list) else getattr(self.cv, "n_splits", 5)}
        for name in STRUCTURE:  # a subclass's constructor may have an argument of its own by such a name
            if plain.get(name) is None:
                plain.pop(name, None)
        is_shadowed = plain.pop("is_built_in_loss", False) and LOSSES[self.loss] is not BUILT_IN[self.loss]
        return plain | {"loss": self.qualified_loss} if is_shadowed else plain


def plain(value: Any) -> Any:
    """NumPy and torch values as Python's own, so that a checkpoint loads with `weights_only=True`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, type):
        return value.name if issubclass(value, Loss | Penalty) and "name" in vars(value) else value
    if isinstance(value, Mapping):
        return {plain(key): plain(entry) for key, entry in value.items()}
    return [plain(entry) for entry in value] if isinstance(value, Iterable) and not isinstance(value, str) else value


def check_alphas(alphas: Any) -> int | list[float]:
    if not isinstance(alphas, list) or not alphas:
        return count("alphas", alphas)
    return [number("Each of alphas", alpha, "a number of at least 0", low=0) for alpha in alphas]
