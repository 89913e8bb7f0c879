"""`Problem`: rows, a loss and a penalty, which together define J."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torchlin.lazy import lazy
from torchlin.objective.arrays import EPS, EXTREME, divide_or_zero
from torchlin.objective.losses import Loss, WithOffset
from torchlin.objective.penalties import ElasticNetPenalty, Penalty, PerOutputPenalty, ScaledElasticNet, ScaledPenalty
from torchlin.problem.certificate import ROUNDING
from torchlin.problem.gram import GramLoss, row_gram, suits_gram
from torchlin.problem.whitening import Whitening, column_noise, whiten
from torchlin.records import replaced
from torchlin.rows import Rows
from torchlin.rows.compression import compressed

Value = TypeVar("Value")
RIDGE = ElasticNetPenalty(0.0)
SMALL = 200_000
"""Up to this many stored values, times outputs, a pass costs little beside the Python around it."""


class Point(NamedTuple):
    """Weights, with J and the gradient there."""

    weights: np.ndarray
    objective: float
    gradient: np.ndarray
    """Of the mean loss, without the penalty."""
    mass: np.ndarray | None
    """The mean `Loss.mass` of the slopes, or None if the point came from the Gram matrix."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise J(W) = mean loss(Z·Wᵀ, y) + α·R(factors·W), where R is `regulariser`, to a relative gap `tol`."""

    rows: Rows
    loss: Loss
    outputs: int
    factors: np.ndarray
    """Per column, what turns a solver's weight into the weight that is penalised. It is 0 for the intercept."""
    alpha: float
    regulariser: Penalty
    tol: float
    linear_term: np.ndarray | None = None
    """The gradient of a linear term that replaces the loss of rows left out. With one, there is no certificate."""
    target_units: np.ndarray | None = None
    """The size of each output, if some output is of extreme size."""
    relative_alphas: np.ndarray | None = None
    """Each output's own α over `alpha`. R then sees one output at a time, and a `Solver` is given one `output`."""
    _cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def changed(self, **fields: Any) -> "Problem":
        """A related problem. It shares the cached results as long as the rows and the loss are the same."""
        is_alike = fields.get("rows", self.rows) is self.rows and fields.get("loss", self.loss) is self.loss
        return replaced(self, _cache=self._cache if is_alike else {}, **fields)

    def with_alpha(self, alpha: float | list[float], regulariser: Penalty) -> "Problem":
        """The problem with this penalty, at one α or at one for each output."""
        largest = max(alpha) if isinstance(alpha, list) else alpha
        relative = np.divide(alpha, largest) if isinstance(alpha, list) and largest and len(alpha) > 1 else None
        return self.changed(alpha=largest, regulariser=regulariser, relative_alphas=relative)

    @property
    def output_alphas(self) -> np.ndarray:
        return self.alpha * (np.ones(self.outputs) if self.relative_alphas is None else self.relative_alphas)

    def inherit(self, other: "Problem") -> None:
        """Reuse the scale and the whitening of a problem with the same columns, which this one approximates."""
        self._cache.update(baseline=other.baseline, unit=other.unit, source=other)

    def columns(self, index: np.ndarray) -> "Problem":
        """The problem in which all other weights are zero."""
        linear_term = None if self.linear_term is None else self.linear_term[:, index]
        parts = {"factors": self.factors[index], "regulariser": self.regulariser.columns(index)}
        other = self.changed(rows=self.rows.columns(index), linear_term=linear_term, **parts)
        other._cache.update(baseline=self.baseline, unit=self.unit, constant=self._constant_loss)
        return other

    def with_compressed_rows(self) -> "Problem":
        """The same problem, whose rows are stored sparsely where that is faster."""
        other = self.changed(rows=compressed(self.rows))
        other._cache.update(self._cache)
        return other

    def unpenalised(self) -> "Problem":
        """The problem with no penalty and no bounds."""
        return self.changed(alpha=0.0, regulariser=RIDGE)

    def output(self, j: int) -> "Problem":
        """One term of a J that is a sum over the outputs."""
        units = None if self.target_units is None else self.target_units[j : j + 1]
        alpha = self.alpha if self.relative_alphas is None else float(self.output_alphas[j])
        rows, loss = self.rows.output(j, self.outputs), self.loss.for_output(j)
        return self.changed(rows=rows, loss=loss, outputs=1, target_units=units, alpha=alpha, relative_alphas=None)

    @property
    def needs_rescaling(self) -> bool:
        """Whether the target, a column or α is of extreme size. Only the elastic net can be rescaled."""
        is_plain = self.target_units is None and self.rows.units is None
        is_plain = is_plain and (not self.alpha or 1 / EXTREME <= self.alpha <= EXTREME)
        return not is_plain and (self.regulariser.is_elastic_net or not (self.alpha or self.regulariser.is_bounded))

    @lazy
    def penalty(self) -> ScaledPenalty:
        regulariser = self.regulariser if self.alpha or self.regulariser.is_bounded else RIDGE
        if self.alpha and self.relative_alphas is not None:
            regulariser = PerOutputPenalty(regulariser, self.relative_alphas)
        return regulariser.scaled(self.alpha, self.factors, self.gain)

    @property
    def gain(self) -> np.ndarray:
        """Per feature, what turns a solver's weight into the user's coefficient."""
        return self.rows.coordinates.gain if self.rows.units is None else self.rows.coordinates.gain / self.rows.units

    @property
    def elastic_net(self) -> ScaledElasticNet:
        """`penalty`, for the methods that take no other."""
        assert isinstance(self.penalty, ScaledElasticNet)
        return self.penalty

    @property
    def separable(self) -> bool:
        """Whether J is a sum of several terms, one per output."""
        return self.outputs > 1 and not self.loss.coupled and self.penalty.splits

    @lazy
    def inverse_squares(self) -> np.ndarray:
        """1/factors², and 0 for the intercept."""
        return divide_or_zero(1, self.factors**2)

    def zeros(self) -> np.ndarray:
        return np.zeros((self.outputs, self.rows.width))

    def evaluate(self, weights: np.ndarray) -> Point:
        penalty = self.penalty.value(weights)
        if self.gram_loss is not None:
            value, gradient, error = self.gram_loss.evaluate(weights)
            if error <= min(self.tol, 1e-6) / 100 * (value + penalty):
                return Point(weights, value + penalty, gradient, None)
        # Along a path each fit starts where the last one ended, and the loss there does not depend on α.
        if (key := weights.tobytes()) != self._cache.get("latest", [None])[0]:
            self._cache["latest"] = key, *self.rows.evaluate(self.loss, weights)
        _, value, gradient, mass = self._cache["latest"]
        if self.linear_term is not None:
            value, gradient = value + float(np.vdot(self.linear_term, weights)), gradient + self.linear_term
        return Point(weights, value + penalty, gradient, mass)

    def objective(self, weights: np.ndarray) -> float:
        """J alone, which on sparse rows costs half as much as `evaluate`."""
        loss = self.rows.mean_loss(self.loss, weights) if weights.any() else self._loss_at_zero
        return loss + self.penalty.value(weights)

    def gap(self, objective: float, bound: float) -> float:
        """J − `bound`, with room for the rounding of both. A residual is rounded at the size of its target."""
        power, size = 1 / (self.loss.degree or 1), abs(objective)
        rounding = ROUNDING * max(size, size ** (1 - power) * self.baseline**power)
        return max(objective - bound, 0.0) + rounding

    def estimated_gap(self, point: Point) -> float:
        """Roughly the gap that the slopes at `point` would prove for a penalised problem. It proves nothing itself."""
        return self.penalty.estimated_gap(point.weights, point.gradient, point.objective)

    def gradient_norm(self, point: Point) -> float:
        slope = self.penalty.subgradient(point.weights, point.gradient).ravel()
        return math.sqrt(slope.dot(slope))

    def predicted_decrease(self, point: Point, step: np.ndarray) -> float:
        """By how much `step` would lower J if the smooth part of J were linear."""
        return self.penalty.predicted_decrease(point.weights, point.gradient, step)

    def allowed_gap(self, objective: float, precision: float = EPS) -> float:
        """The gap that counts as converged, for weights stored to this relative `precision`."""
        floor = max(1e-13, (8 * precision) ** (self.loss.degree or (2 if self.loss.smooth else 1)))
        return max(self.tol * abs(objective), floor * self._constant_loss)

    @lazy
    def baseline(self) -> float:
        """The size of J at zero weights."""

        def measure() -> float:
            if self.loss.has_classes:
                return float(1 if self.loss.coupled else self.outputs)
            if self.gram_loss is not None:
                return self.gram_loss.target_square
            return self._loss_at_zero

        return self.cached("baseline", measure)

    @lazy
    def _constant_loss(self) -> float:
        """The size beside which J counts as zero. Without a `degree` the target is not centred, so try its mean."""
        if self.loss.degree or self.loss.has_classes or "source" in self._cache:
            return self.baseline
        if isinstance(self.loss, WithOffset):
            return self.baseline
        return self.cached(
            "constant", lambda: float(np.fmin(self.baseline, self._loss_at(self.rows.mean(self.rows.target))))
        )

    @property
    def loss_size(self) -> float:
        """For a loss that `grows_with_target`, its mean curvature at the start. A strength α is small beside this."""
        if not self.loss.grows_with_target:
            return 1.0

        def at_zero(target: Any) -> Any:
            return self.loss.derivatives(0 * target[:, : self.outputs], target)[2]

        return self.cached("size", lambda: float(self.rows.mean_of(at_zero, self.rows.target).mean()))

    @lazy
    def _loss_at_zero(self) -> float:
        return self._loss_at(np.zeros(self.outputs))

    def _loss_at(self, scores: np.ndarray) -> float:
        """The mean loss if all rows have these scores."""

        def losses(target: Any) -> Any:
            return self.loss.derivatives(0 * target[:, : self.outputs] + self.rows.array(scores), target)[0]

        return float(self.rows.mean_of(losses, self.rows.target)[0])

    @lazy
    def unit(self) -> float:
        """The size of a score."""
        degree = self.loss.degree
        return self.cached("unit", lambda: (self.baseline ** (1 / degree) if degree else 1.0) or 1.0)

    @property
    def noise(self) -> np.ndarray:
        """Per column, the rounding error of its correlation with numbers of size 1."""
        return self.cached("noise", lambda: ROUNDING + 2 * column_noise(self.rows, EPS))

    @lazy
    def is_small(self) -> bool:
        """Whether a step costs so little that it is worth taking just to make the weights more exact."""
        return self.rows.size * self.outputs <= SMALL

    @lazy
    def gram_loss(self) -> GramLoss | None:
        """The loss as a function of the Gram matrix, where that is exact and cheaper than the rows."""
        return self.cached("gram", lambda: GramLoss.of(self.rows) if suits_gram(self.loss, self.rows) else None)

    @property
    def row_kernel(self) -> np.ndarray:
        """Z·Zᵀ over the penalised columns, each divided by its factor."""
        if "source" in self._cache and self._cache["source"].rows.matrix is self.rows.matrix:
            return self._cache["source"].row_kernel
        return self.cached("row kernel", lambda: row_gram(self.rows, self.inverse_squares))

    def whitening(self, precision: float) -> Whitening:
        """The directions that the columns span beyond a relative rounding of `precision`."""
        if "source" in self._cache:
            return self._cache["source"].whitening(precision)
        return self.cached(f"whitening {precision}", lambda: whiten(self.rows, self.factors, precision))

    def cached(self, name: str, find: Callable[[], Value]) -> Value:
        """What `find` gives, worked out once for all problems with these rows and this loss."""
        if name not in self._cache:
            self._cache[name] = find()
        return self._cache[name]
