"""The choice of α and γ by cross-validation."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from torchlin.errors import ConvergenceWarning
from torchlin.objective.arrays import Array, repeat_rows, to_numpy
from torchlin.objective.penalties import Penalty
from torchlin.problem.eigenbasis import in_row_span, is_wide, suits_eigenbasis
from torchlin.problem.gram import GramLoss, suits_gram
from torchlin.problem.rescaling import in_outer_unit, in_target_unit
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows
from torchlin.rows.parallel import mapped
from torchlin.selection.folds import Fold
from torchlin.selection.path import alpha_grid, is_ordinary, solve_path
from torchlin.selection.squares import gram_path
from torchlin.solvers import Problem
from torchlin.solvers.smooth.l2_path import fold_tol, l2_paths, suits_l2_paths

RULES = ("best", "1se")
MOST_POOLED_VALUES = 2**24
"""The Gram matrices of the folds' parts are kept only while they take less than 128 MB."""
SHARED_OUTPUTS = 128
"""About this many scores per row share one matrix product. More would take memory, and gain no speed."""
MOST_SPAN_ROWS = 1500
"""With more rows, their eigendecomposition in each fold costs more than the narrower columns save."""
WEIGHT_COST = 10
"""In a step, a column's weights cost about as much as this many stored values."""
SERIAL_PASS = 4_000_000
"""Up to this many stored values, a pass over the rows keeps few cores busy."""
LEAST_THREADED_ROWS, LEAST_THREADED_WIDTH = 256, 32
"""With fewer rows, or a smaller Gram matrix, a fold is mostly Python, and threads would only wait for each other."""


@dataclass(frozen=True)
class Curve:
    """The validation loss of each candidate in each fold."""

    alpha: np.ndarray
    l1_ratio: np.ndarray
    fold_losses: np.ndarray
    unit: float = 1.0
    """The losses, of this `degree`, are those of the target divided by this unit, so that they can be compared."""
    degree: int | None = None

    @property
    def mean_loss(self) -> np.ndarray:
        return self.fold_losses.mean(axis=1)

    @property
    def standard_error(self) -> np.ndarray:
        return self.fold_losses.std(axis=1) / np.sqrt(max(self.fold_losses.shape[1] - 1, 1))

    def choose(self, rule: str) -> tuple[float, float]:
        """α and γ. The rule "1se" keeps the best γ, and takes the largest α within one standard error of the best."""
        best = int(self.mean_loss.argmin())
        limit = self.mean_loss[best] + (self.standard_error[best] if rule == "1se" else 0.0)
        good = (self.mean_loss <= limit) & (self.l1_ratio == self.l1_ratio[best])
        return float(self.alpha[good].max()), float(self.l1_ratio[best])

    def as_table(self) -> dict[str, Any]:
        losses = {name: getattr(self, name) for name in ("mean_loss", "standard_error", "fold_losses")}
        losses = {name: in_outer_unit(values, self.unit, self.degree).tolist() for name, values in losses.items()}
        return {"alpha": self.alpha.tolist(), "l1_ratio": self.l1_ratio.tolist()} | losses


def cross_validate(
    standardisation: Standardisation,
    rows: Rows,
    folds: list[Fold],
    alphas: int | list[float],
    penalties: list[Penalty],
    spread: np.ndarray | None = None,
) -> Curve:
    """A path in each fold, which is standardised on its own training rows. A fold is a reweighting, never a copy.

    The folds cover the rows of all shards. `spread` is the target's, from `centre_target`.
    """

    def problem_of(part: Rows) -> Problem:
        outputs = standardisation.outputs
        return standardisation.problem_of(
            part, np.zeros(outputs), np.ones(outputs) if spread is None else spread
        ).problem

    view = _pooled_views(rows, folds) if suits_gram(standardisation.loss, rows) else partial(_view, rows)
    whole = problem_of(rows)
    if whole.gram_loss is not None and whole.rows.matrix is not rows.matrix:  # the origin or the units have changed
        view = _pooled_views(rows.replace(matrix=whole.rows.matrix, units=whole.rows.units), folds)
    unit = 1.0 if whole.target_units is None else float(whole.target_units.max())
    grids = [-np.sort(-alpha_grid(whole.changed(regulariser=penalty), alphas)) for penalty in penalties]

    def validate(
        fold: Fold, problem: Problem | None = None, solved: Sequence[np.ndarray] = ()
    ) -> tuple[np.ndarray, int]:
        problem = problem or problem_of(view(fold.train))
        test = view(fold.test).replace(coordinates=problem.rows.coordinates)
        if test.matrix is not problem.rows.matrix:
            test = test.replace(matrix=problem.rows.matrix)
        if (
            len(penalties) == 1
            and not solved
            and _suits_row_span(ridge := problem.changed(regulariser=penalties[0]), grids[0])
        ):
            problem = in_row_span(ridge)
            test = problem.rows.replace(share=to_numpy(test.share), total_weight=test.total_weight)
        paths = [_path(problem.changed(regulariser=R), grid, solved) for R, grid in zip(penalties, grids, strict=True)]
        if unit != 1:
            problem, test = in_target_unit(problem)[0], test.replace(target=test.target / unit)
        losses = [_losses(problem, test, weights if unit == 1 else weights / unit) for weights, _ in paths]
        return np.concatenate(losses), sum(short for _, short in paths)

    def validate_together() -> Iterator[tuple[np.ndarray, int]]:
        for group in np.array_split(
            range(len(folds)), min(len(folds) * whole.outputs // SHARED_OUTPUTS + 1, len(folds))
        ):
            problems = [problem_of(view(folds[k].train)) for k in group]
            is_shared = all(is_ordinary(problem, grids[0]) for problem in (whole, *problems))
            found = list(l2_paths(whole, problems, grids[0][grids[0] > 0])) if is_shared and grids[0][0] else []
            for position, k in enumerate(group):
                yield validate(folds[k], problems[position], [weights[position] for weights in found])

    if len(penalties) == 1 and whole.gram_loss is None and suits_l2_paths(whole.changed(regulariser=penalties[0])):
        results: Iterable[tuple[np.ndarray, int]] = validate_together()
    else:
        results = (mapped if _suits_threads(whole) and penalties[0].is_built_in else map)(validate, folds)
    losses, short = zip(*results, strict=True)
    if sum(short):
        warnings.warn(
            f"{sum(short)} of the {len(folds) * len(losses[0])} fits of cross-validation stopped short of tol, so "
            "their validation losses are approximate. Give alphas without the smallest values, or raise tol.",
            ConvergenceWarning,
            stacklevel=6,
        )
    l1_ratios = np.repeat([penalty.l1_ratio for penalty in penalties], len(grids[0]))
    return Curve(np.concatenate(grids), l1_ratios, np.column_stack(losses), unit, whole.loss.degree)


def _suits_row_span(problem: Problem, alphas: np.ndarray) -> bool:
    """Whether the penalty is L2 alone, and a square matrix of the rows' components is quicker to pass over."""
    rows = problem.rows
    is_smaller = (
        is_wide(rows) and len(rows) <= MOST_SPAN_ROWS and len(rows) ** 2 <= rows.size + WEIGHT_COST * rows.width
    )
    is_plain = not problem.loss.quadratic and alphas.min() > 0 and is_ordinary(problem, alphas)
    return is_smaller and is_plain and suits_eigenbasis(problem)


def _suits_threads(problem: Problem) -> bool:
    """Whether a fold is mostly compiled code that leaves the other cores idle."""
    if problem.needs_rescaling or problem.rows.sharded or not problem.loss.smooth or problem.loss.kernel is None:
        return False
    if problem.gram_loss is not None:
        return problem.rows.width >= LEAST_THREADED_WIDTH
    return not problem.is_small and len(problem.rows) >= LEAST_THREADED_ROWS and problem.rows.size <= SERIAL_PASS


def _path(problem: Problem, alphas: np.ndarray, solved: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """The weights for each α, of which the first may be `solved`, and how many of them are not at the optimum."""
    if problem.gram_loss is not None and problem.regulariser.is_elastic_net and is_ordinary(problem, alphas):
        weights = gram_path(problem, alphas)
        if _stationary(problem, problem.gram_loss, weights, alphas):
            return weights, 0
    if problem.loss.smooth and not (problem.is_small or problem.regulariser.l1_ratio):
        problem = problem.changed(tol=fold_tol(problem.tol))
    points = list(solve_path(problem, alphas[len(solved) :]))
    return np.array([*solved, *(point.weights for point in points)]), sum(not point.converged for point in points)


def _stationary(problem: Problem, loss: GramLoss, weights: np.ndarray, alphas: np.ndarray) -> bool:
    """Whether J's shortest subgradient vanishes all along a path. One product checks every α."""
    gradients = 2 * ((weights.reshape(-1, len(loss.gram)) @ loss.gram).reshape(weights.shape) - loss.cross)
    unit = problem.changed(alpha=1.0).elastic_net
    l1, l2 = alphas[:, None, None] * unit.l1, alphas[:, None, None] * unit.l2
    slope = abs(gradients + l2 * weights + l1 * np.sign(weights)) - l1 * (weights == 0)
    return bool(slope.max() <= 1e-9 * problem.unit) and alphas.min() > 0


def _losses(problem: Problem, test: Rows, weights: np.ndarray) -> np.ndarray:
    if problem.gram_loss is not None:
        loss = GramLoss.of(test)
        half = (weights.reshape(-1, test.width) @ loss.gram).reshape(weights.shape) - 2 * loss.cross
        losses = (half * weights).sum(axis=(1, 2)) + loss.target_square
        terms = (weights**2 @ loss.gram.diagonal()).sum(axis=1) + loss.target_square
        if (losses > 1e-8 * terms).all():  # otherwise they have cancelled
            return losses
    test = test.take(np.flatnonzero(to_numpy(test.share)))
    if (
        2 * len(used := np.flatnonzero(weights.any(axis=(0, 1)) | (problem.factors == 0))) < test.width
        and len(used) > 1
    ):
        test, weights = test.columns(used), weights[..., used]

    def respond(scores: Array, span: slice) -> tuple[Array, Array]:
        count = scores.shape[1] // problem.outputs
        values = problem.loss.derivatives(scores.reshape(-1, problem.outputs), repeat_rows(test.target[span], count))[0]
        return 0 * test.target[span][:, :1], values.reshape(-1, count)

    groups = np.array_split(weights, min(len(weights) * problem.outputs // SHARED_OUTPUTS + 1, len(weights)))
    return np.concatenate([test.sweep(group.reshape(-1, test.width), respond)[1] for group in groups])


def _view(rows: Rows, counts: np.ndarray) -> Rows:
    return rows.reweighted(counts[rows.shard])


def _counts(rows: Rows, counts: np.ndarray) -> bool:
    """Whether any of these rows has a weight."""
    return rows.comm.sum(to_numpy(rows.share) @ counts[rows.shard]) > 0


def _pooled_views(rows: Rows, folds: list[Fold]) -> Callable[[np.ndarray], Rows]:
    """`_view`, for views whose Gram matrices all come from one pass over the rows.

    Rows that play the same role in every fold make up a part. Each side of each fold is a union of parts.
    """
    role = np.zeros(len(rows), dtype=np.int64)
    for counts in (counts for fold in folds for counts in fold):
        role = 2 * role + counts
        if counts.max() > 1:
            return partial(_view, rows)
        role = (np.cumsum(np.bincount(role) > 0) - 1)[role]
    if (role.max() + 1) * rows.width**2 > MOST_POOLED_VALUES or role.max() > 2 * len(folds):
        return partial(_view, rows)
    masks = (role == number for number in range(role.max() + 1))
    parts = [(int(mask.argmax()), _part(rows, mask[rows.shard])) for mask in masks if _counts(rows, mask)]
    rows.pool([part for _, part in parts])

    def view(counts: np.ndarray) -> Rows:
        union = _view(rows, counts)
        union.pool([part for first, part in parts if counts[first]])
        return union

    return view


def _part(rows: Rows, mask: np.ndarray) -> Rows:
    """A view of the rows in `mask`. A pass over it reads none before the first of them, or after the last."""
    span = slice(int(mask.argmax()), len(mask) - int(mask[::-1].argmax())) if mask.any() else slice(0)
    return rows.take(span).reweighted(mask[span])
