"""A model's arguments, checked once and kept as plain data."""

import difflib
import math
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import Tensor

from torchlin.data.batch_forms import check_keys
from torchlin.errors import InputError
from torchlin.objective.losses import LOSSES, Loss
from torchlin.objective.penalties import L1_RATIOS
from torchlin.selection.folds import SPLITS
from torchlin.selection.validation import RULES
from torchlin.solvers import SOLVERS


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
    batch_keys: list[str | int] | None

    def __post_init__(self) -> None:
        choice("penalty", self.penalty, L1_RATIOS)
        choice("solver", self.solver, ["auto", *SOLVERS, "autograd"])
        choice("cv_split", self.cv_split, SPLITS)
        choice("cv_rule", self.cv_rule, RULES)
        for name in ("standardize", "fit_intercept"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.alpha is not None and self.alpha != "cv":
            self.alpha = number("alpha", self.alpha, 'a number of at least 0, None or "cv"', low=0)
        if isinstance(self.l1_ratio, list) and (self.alpha != "cv" or not self.l1_ratio):
            raise InputError(f'l1_ratio is the list {self.l1_ratio}. Give one number, or several with alpha="cv".')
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
        self.batch_keys = check_keys(self.batch_keys)
        self.alphas = check_alphas(self.alphas)
        if isinstance(self.alphas, list) and self.alpha is None:
            warnings.warn('alphas has no effect without alpha="cv".', stacklevel=2)
        if not (isinstance(self.cv, list) or hasattr(self.cv, "split")) or isinstance(self.cv, str):
            count("cv", self.cv, least=2)

    @property
    def l1_ratios(self) -> list[float]:
        """The values of γ to consider: one, unless cross-validation is to choose."""
        fixed = L1_RATIOS[self.penalty]
        given = self.l1_ratio if isinstance(self.l1_ratio, list) else [self.l1_ratio]
        return [float(ratio) for ratio in given] if fixed is None else [fixed]

    @property
    def has_l1(self) -> bool:
        return self.alpha != 0 and any(self.l1_ratios)

    @property
    def cross_validates(self) -> bool:
        return self.alpha == "cv" and self.penalty != "none"


def plain(value: Any) -> Any:
    """NumPy and torch values as Python's own, so that a checkpoint loads with `weights_only=True`."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, type):
        return value.name if issubclass(value, Loss) and "name" in vars(value) else value
    if isinstance(value, Mapping):
        return {plain(key): plain(entry) for key, entry in value.items()}
    return [plain(entry) for entry in value] if isinstance(value, Iterable) and not isinstance(value, str) else value


def check_loss(name: Any, task: str) -> None:
    if isinstance(name, str) and name in LOSSES and LOSSES[name].task != task:
        other = "LinearClassifier" if task == "regression" else "LinearRegressor"
        raise InputError(f"{name!r} is a {LOSSES[name].task} loss. Use it with {other}.")
    own = " For a loss of your own, import its class first."
    choice("loss", name, [known for known, loss in LOSSES.items() if loss.task == task], own)


def check_alphas(alphas: Any) -> int | list[float]:
    if not isinstance(alphas, list) or not alphas:
        return count("alphas", alphas)
    return [number("Each of alphas", alpha, "a number of at least 0", low=0) for alpha in alphas]


def choice(name: str, value: Any, known: Collection[str], advice: str = "") -> None:
    if not isinstance(value, str) or value not in known:
        close = difflib.get_close_matches(str(value).lower(), known, n=1)
        advice = f" Did you mean {close[0]!r}?" if close else advice
        raise InputError(f"There is no {name} {value!r}. Choose from {', '.join(known)}.{advice}")


def number(name: str, value: Any, wanted: str, low: float, high: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not math.isfinite(value)
        or not low <= float(value) <= high
    ):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    return number(name, value, "a number above 0", low=math.ulp(0))


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
