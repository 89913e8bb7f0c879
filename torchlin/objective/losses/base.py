"""What solvers may ask of a loss, with general answers for a loss that only defines its value."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from torchlin.errors import InputError
from torchlin.objective.arrays import Array, like, namespace
from torchlin.objective.compiled import map_loss, row_loss

LOSSES: dict[str, type["Loss"]] = {}
BUILT_IN: dict[str, type["Loss"]] = {}
RESERVED = ("mse", "absolute", "huber", "quantile", "logistic", "hinge", "squared_hinge", "cross_entropy")
"""A user's loss may take the name of any other built-in one, as it could before that was added. It then wins."""
HAS_CLASSES = {"regression": False, "classification": True}
"""For each name that a `task` may have, whether the target holds class labels."""
FORMULAS = (
    "kernel", "vector_kernel", "derivatives", "domain", "conjugate", "degree", "max_curvature", "quadratic",
    "quadratic_conjugate", "for_classes", "for_probabilities",
)  # fmt: skip
"""What holds for one `value` alone. A user's subclass that has another does not inherit it."""


class Loss:
    """A convex, non-negative function of a row's scores and target.

    A subclass that sets `name` and defines `value` is complete: `LinearRegressor(loss=name)` then finds it.
    Everything else has a general default, which the built-in losses replace by their formulas for speed.

        class LogCosh(Loss):
            name = "log_cosh"

            def value(self, scores, target):
                return torch.logaddexp(scores - target, target - scores) - math.log(2)

    Scores have shape (rows, outputs), and so has the target. A classifier's target is +1 or −1.
    """

    name: ClassVar[str]
    task: ClassVar[str] = "regression"
    smooth: ClassVar[bool] = True
    """Whether the slope is continuous. Newton and L-BFGS rely on it."""
    degree: ClassVar[int | None] = None
    """For a function of f − y: the p in loss(c·f, c·y) = cᵖ·loss(f, y). It lets solvers centre and scale the target."""
    max_curvature: ClassVar[float | None] = None
    """An upper bound on the second derivative, from which gradient methods derive their step."""
    quadratic: ClassVar[bool] = False
    """Whether the loss is (f − y)², so that the mean loss depends on the rows only through their Gram matrix."""
    coupled: ClassVar[bool] = False
    """Whether a row's Hessian is diag(c) − ccᵀ for its `curvature` c, as in softmax. Otherwise it is diag(c)."""
    log_odds: ClassVar[float | None] = None
    """For a negative log-likelihood of classes: the log-odds per unit of score."""
    soft: ClassVar[bool] = False
    """Whether the target holds probabilities of classes, and not labels."""
    kernel: ClassVar[Callable[..., float] | None] = None
    """The loss of one row, written for Numba. `sgd`, `sag` and `saga` need it; the other solvers gain speed."""
    vector_kernel: ClassVar[Any] = None
    """The same for flat arrays of scores and targets, as rows of losses, slopes and curvatures. It is several times
    faster where the loss has exponentials. A subclass with a `kernel` of its own does not inherit it."""
    argument: ClassVar[str | None] = None
    """The model's keyword that sets `parameters`. A subclass does not inherit it, since it may fix them itself."""
    robust: ClassVar[bool] = False
    """Whether the slope stops growing with the residual, although the loss has degree 2."""
    quadratic_conjugate: ClassVar[bool] = False
    """Whether loss*(u) is u·y + u²/(2·max_curvature) inside `domain`, or u·y if there is no `max_curvature`."""
    is_deviance: ClassVar[bool] = False
    """Whether it is half the unit deviance of a generalised linear model. It then has `null_scores` and `variance`."""
    fixed_dispersion: ClassVar[bool] = False
    """Whether such a model's variance is `variance` itself, and not a multiple that must be estimated."""
    log_link: ClassVar[bool] = False
    """Whether the mean is eᶠ, so that the exponential of a coefficient is a ratio of rates."""
    weights_are_trials: ClassVar[bool] = False
    """Whether a row's target is the mean of as many trials as its weight says, and not one of that many copies."""
    grows_with_target: ClassVar[bool] = False
    """Whether the target's unit changes the loss's size, though not the scores'. The default α follows that size."""
    valid_range: ClassVar[str] = ""
    """`valid_targets` in words."""
    needs_scale = False
    """Whether `parameters` are placeholders until `with_scale` is told the size of the residuals."""

    def __init_subclass__(cls) -> None:
        cls.argument = vars(cls).get("argument")
        if "value" in vars(cls) and not cls.__module__.startswith("torchlin."):
            cls._forget(*FORMULAS)
        if "kernel" in vars(cls):
            cls._forget("vector_kernel")
        if "name" in vars(cls):
            if cls.__module__.startswith("torchlin."):
                BUILT_IN[cls.name] = cls
            elif cls.name in RESERVED:
                raise InputError(f"{cls.name!r} is the name of a built-in loss. Give {cls.__name__} another name.")
            LOSSES[cls.name] = cls

    @classmethod
    def _forget(cls, *names: str) -> None:
        """Give these attributes their general defaults, unless this very class defines them."""
        for name in set(names) - vars(cls).keys():
            setattr(cls, name, vars(Loss)[name])

    def __init__(self, parameters: Any = 0.0) -> None:
        self.parameters = np.array(parameters, dtype=np.float64, ndmin=1)

    @classmethod
    def build(cls, value: Any, outputs: int) -> "Loss":
        """The loss for this `value` of the keyword `argument`, which is None if the user gave none."""
        return cls() if cls.argument is None or value is None else cls(value)

    def with_scale(self, scale: np.ndarray) -> "Loss":
        """The loss for residuals with this standard deviation in each output."""
        return self

    def in_unit(self, unit: float) -> "Loss":
        """For a loss with a `degree`, the same loss of scores and targets that have been divided by `unit`."""
        return self

    def value(self, scores: Array, target: Array) -> Array:
        """The loss of each score, not summed. Receives torch tensors, and must be differentiable by autograd."""
        raise InputError(f"The loss {type(self).__name__} must define value(self, scores, target).")

    def inverse_link(self, scores: torch.Tensor) -> torch.Tensor:
        """What the scores predict: themselves, or for a loss with `log_odds` the probability of each class."""
        if self.log_odds is None:
            return scores
        odds = scores * self.log_odds
        if not self.coupled:
            odds = torch.nn.functional.logsigmoid(torch.hstack([-odds, odds]) if odds.shape[1] == 1 else odds)
        return odds.softmax(dim=1)

    def variance(self, mean: Array) -> Array:
        """That of a target with this mean, up to the dispersion."""
        raise NotImplementedError

    def saturated_log_likelihood(self, target: np.ndarray, weight: np.ndarray, dispersion: float) -> float:
        """That of one output's rows if each mean were its target: what the deviance leaves out, and the AIC needs."""
        return np.nan

    def null_scores(self, mean: Callable[[Array], np.ndarray], target: Array, offset: Array) -> np.ndarray:
        """The best intercepts of a model with no features, where fits start. `mean` averages over all rows."""
        return np.zeros(offset.shape[1])

    def valid_targets(self, target: np.ndarray) -> np.ndarray:
        """For each entry of `target`, for each row or for all at once, whether the loss is defined there.

        By default that is wherever `value` is finite for one of a few scores. The built-in losses take any number.
        """
        if type(self).value.__module__.startswith("torchlin."):
            return np.array(True)
        given, valid = torch.from_numpy(target.astype(np.float64)), np.zeros(target.shape, dtype=bool)
        for score in (torch.zeros_like, torch.clone, torch.ones_like, torch.log):
            value = self.value(score(given), given)
            # A value of another shape has its own error, at the first step.
            valid |= value.isfinite().numpy() if value.shape == given.shape else True
            if valid.all():
                break
        return valid

    def starting_scores(self, target: Array, offset: Array) -> Array | None:
        """For a loss on which Newton's method is slow from afar: scores, less the offset, near each row's own best."""
        return None

    def check_target(self, target: np.ndarray) -> None:
        valid = np.asarray(self.valid_targets(target))
        if np.count_nonzero(valid) < valid.size:
            row, need = int(np.argwhere(~valid)[0, 0]), self.valid_range and f" It must be {self.valid_range}."
            raise InputError(
                f"The loss {getattr(self, 'name', type(self).__name__)!r} is not defined for the target "
                f"{target[row].squeeze().tolist()} in row {row}.{need} "
                "Correct or remove such rows, or choose another loss."
            )

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, of shape (rows, 1), and its slope and curvature in each score."""
        if self.vector_kernel is not None and isinstance(scores, np.ndarray):
            parts = self.vector_kernel(scores.ravel(), target.ravel(), self.parameters[0]).reshape(3, *scores.shape)
            return parts[0] if scores.shape[1] == 1 else parts[0].sum(axis=1, keepdims=True), parts[1], parts[2]
        if self.kernel is not None and isinstance(scores, np.ndarray):
            # The kernel reads each row as one run of memory, which that of a strided view is not.
            return map_loss(self.address, np.ascontiguousarray(scores), np.ascontiguousarray(target), self.parameters)
        value, slope, curvature = self._by_autograd(scores, target)
        return value.sum(axis=1, keepdims=True), slope, curvature

    def domain(self, target: Array) -> tuple[Any, Any]:
        """The least and the greatest slope, between which the conjugate is finite."""
        return -np.inf, np.inf

    def conjugate(self, dual: Array, target: Array) -> Array:
        """An upper bound on loss*(u) = sup_f (u·f − loss(f)), for u inside `domain`.

        Where u is the slope at a score f, the supremum is at that f. So bracket u between the slopes of two scores,
        close the bracket by bisection, and interpolate: loss* is convex, so it lies below the chord.
        """
        xp = namespace(dual)
        low, high = xp.full_like(dual, -1.0), xp.full_like(dual, 1.0)
        for _ in range(40):
            too_high, too_low = self._by_autograd(low, target)[1] > dual, self._by_autograd(high, target)[1] < dual
            if not (too_high.any() or too_low.any()):
                break
            low, high = xp.where(too_high, 4 * low, low), xp.where(too_low, 4 * high, high)
        else:
            return xp.full_like(dual, np.inf)
        for _ in range(60):
            middle = (low + high) / 2
            slope = self._by_autograd(middle, target)[1]
            # On a flat stretch of the slope, stay near zero, where u·f − loss(f) does not cancel.
            above = (slope > dual) | ((slope == dual) & (middle > 0))
            low, high = xp.where(above, low, middle), xp.where(above, middle, high)
        (value_low, u_low, _), (value_high, u_high, _) = self._by_autograd(low, target), self._by_autograd(high, target)
        share = (dual - u_low) / (u_high - u_low).clip(1e-300)
        return (1 - share) * (u_low * low - value_low) + share * (u_high * high - value_high)

    def mass(self, dual: Array, target: Array) -> Array:
        """The per-row statistic, |u| by default, whose mean `balance` needs besides that of the dual point u."""
        return abs(dual)

    def summed_mass(self, sizes: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Σ share·`mass`, for a loop that keeps no slopes, but only the sums `sizes` of share·|u|."""
        return sizes

    def balance(self, dual: Array, target: Array, mean: np.ndarray, mass: np.ndarray) -> Array:
        """Move a dual point, which has this `mean` and this mean `mass` over all rows, to mean zero.

        An unpenalised intercept requires that. Subtracting the mean could leave the domain; shrinking one sign cannot.
        """
        smaller, larger = (mass - abs(mean)).clip(0), (mass + abs(mean)).clip(1e-300)
        return namespace(dual).where(dual * like(np.sign(mean), dual) > 0, dual * like(smaller / larger, dual), dual)

    def confine(self, dual: Array, target: Array) -> Array:
        """The nearest dual point inside `domain`."""
        low, high = self.domain(target)
        return dual.clip(like(low, dual), like(high, dual))

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        """How each row's slope moves when its scores move by `change`."""
        moved = curvature * change
        if not self.coupled:
            return moved
        return moved - curvature * (moved @ like(np.ones((moved.shape[1], 1)), moved))  # faster than a sum by rows

    def margins(self, scores: Array, target: Array) -> Array:
        """For a log-likelihood: negative where scores that grow in this direction would make the loss grow too.

        For labels it is by how much the score of each row's own class exceeds the best other score.
        """
        return scores * target

    def for_classes(self, count: int) -> "Loss":
        """The loss to use with this many classes. The default is one-vs-rest."""
        return self

    def for_probabilities(self, coupled: bool) -> "Loss":
        """The loss to use with a target of probabilities, which sum to 1 over the outputs if they are `coupled`."""
        raise InputError(f'Class probabilities and label_smoothing need loss="logistic", not {self.name!r}.')

    def for_output(self, j: int) -> "Loss":
        """The loss of one output by itself."""
        return self

    def encode(self, positions: Array, count: int) -> Array:
        """The target of rows whose classes have these `positions` (a float column): ±1 for each output."""
        outputs = like(np.arange(count) if count > 2 else [1], positions)
        return 2 * like(positions == outputs, positions) - 1

    @property
    def has_classes(self) -> bool:
        return HAS_CLASSES[self.task]

    @property
    def is_piecewise_linear(self) -> bool:
        """Whether it is two straight lines that meet at f = y, whose slopes are the ends of `domain`."""
        return self.quadratic_conjugate and not self.smooth

    @property
    def address(self) -> int:
        """Where compiled loops find `kernel`."""
        return row_loss(self.kernel).address

    def _by_autograd(self, scores: Array, target: Array) -> tuple[Array, Array, Array]:
        with torch.inference_mode(False), torch.enable_grad():
            f = torch.as_tensor(scores).clone().requires_grad_()
            value = self.value(f, torch.as_tensor(target).clone())
            if value.shape != f.shape:
                raise InputError(
                    f"{type(self).__name__}.value returned shape {tuple(value.shape)} for scores of shape "
                    f"{tuple(f.shape)}. Return one loss per score, without summing."
                )
            if self.kernel is None and (value < -1e-12).any():
                raise InputError(
                    f"{type(self).__name__}.value returned {value.min().item():.3g}, but the certificate needs a loss "
                    "that is never negative. Subtract each row's least possible loss; the fit stays the same."
                )
            (slope,) = torch.autograd.grad(value.sum(), f, create_graph=True)
            curvature = torch.zeros_like(f)
            if slope.requires_grad:
                (curvature,) = torch.autograd.grad(slope.sum(), f, materialize_grads=True)
        # A second derivative can overflow to 0·∞ far out in a tail, where its limit is zero.
        return like(value.detach(), scores), like(slope.detach(), scores), like(curvature.nan_to_num(0.0), scores)
