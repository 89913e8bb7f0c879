"""The search for α: which method judges the candidates, how far it goes, and what it then chooses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchlin.objective.penalties import Penalty
from torchlin.problem.eigenbasis import is_ridge
from torchlin.problem.gram import suits_gram
from torchlin.problem.rescaling import in_outer_unit
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows
from torchlin.selection.folds import Fold
from torchlin.selection.leave_one_out import LeaveOneOutCurve, OutOfReach, approximate_curves, ridge_curves
from torchlin.selection.path import alpha_grid, is_ordinary
from torchlin.selection.ridge_folds import ridge_fold_losses
from torchlin.selection.validation import Curve, cross_validate
from torchlin.solvers import Problem

USUAL_ALPHAS = 100
"""The default of `alphas`. Left at that, alpha="auto" takes one of the shorter grids below."""
FINE_GRID, COARSE_GRID = 25, 17
"""The coarse one serves folds, which cost several fits per α, and ridge on many rows, whose curve is flat."""
MANY_RESIDUALS = 5000
"""Beyond this many rows times targets, the length of ridge's grid shows in the time of a fit."""
STAGES = 3
"""Folds walk down the grid in this many stages. More would stop sooner, but each starts its paths anew."""
RISE, RISEN_STEPS = 1.05, 3
"""The loss has turned once it has been this many times its least value for this many α in a row."""
SEARCH_TOL = 1e-4
"""The fits that only compare values of α need no smaller gap."""


@dataclass(frozen=True)
class Search:
    """Its methods give one curve for each α that is to be chosen: that of each target, or the one that all share."""

    standardisation: Standardisation
    rows: Rows
    spread: np.ndarray
    """These three are as for `cross_validate`."""
    whole: Callable[[], Problem]
    """Gives what they make of all rows. That costs a pass, which folds of least squares make unnecessary."""
    penalties: list[Penalty]
    alphas: int | list[float]
    per_target: bool

    @property
    def problem(self) -> Problem:
        return self.whole()

    def targets(self) -> list["Search"]:
        """The search behind each curve."""
        return [self._output(j) for j in range(self.problem.outputs)] if self.per_target else [self]

    def grid(self, penalty: Penalty, usual: int = USUAL_ALPHAS) -> np.ndarray:
        alphas = usual if self.alphas == USUAL_ALPHAS else self.alphas
        return -np.sort(-alpha_grid(self.problem.changed(regulariser=penalty), alphas))

    def cross_validate(self, folds: list[Fold]) -> list[Curve]:
        """Every candidate in every fold."""
        return self._ridge_folds(folds, USUAL_ALPHAS) or [
            cross_validate(one.standardisation, one.rows, folds, self.alphas, self.penalties, one.spread)
            for one in self.targets()
        ]

    def walk_folds(self, folds: list[Fold]) -> list[Curve]:
        """A short grid in every fold, as far down as the loss keeps falling."""
        return self._ridge_folds(folds, FINE_GRID) or [
            joined([one._walk_folds(folds, penalty) for penalty in self.penalties]) for one in self.targets()
        ]

    def leave_one_out(self) -> list[Curve] | None:
        """None where it cannot serve: with a kink or a user's penalty, and wherever it is `OutOfReach`."""
        if not (self.problem.loss.smooth and self.penalties[0].is_elastic_net):
            return None
        try:
            found = [self._leave_one_out(penalty) for penalty in self.penalties]
        except OutOfReach:
            return None
        return [joined(curves) for curves in zip(*found, strict=True)]

    def _leave_one_out(self, penalty: Penalty) -> list[Curve]:
        problem = self.problem.changed(regulariser=penalty, tol=max(self.problem.tol, SEARCH_TOL))
        is_exact = is_ridge(problem)
        is_large = is_exact and len(self.rows) * problem.outputs > MANY_RESIDUALS
        grid = self.grid(penalty, COARSE_GRID if is_large else FINE_GRID)
        if any(problem.changed(alpha=alpha).needs_rescaling for alpha in (grid[0], grid[-1])):
            raise OutOfReach
        if is_exact:
            return ridge_curves(problem, grid, self.per_target)
        if self.per_target:
            return [one._leave_one_out(penalty)[0] for one in self.targets()]
        (curve,) = walk([curve] for curve in approximate_curves(problem, grid))
        if not np.isfinite(curve.standard_error).all():
            raise OutOfReach
        return [curve]

    def _ridge_folds(self, folds: list[Fold], usual: int) -> list[Curve] | None:
        """For wide rows, or an α per target. Otherwise the Gram matrices that `cross_validate` pools cost less."""
        if len(self.penalties) > 1 or (suits_gram(self.standardisation.loss, self.rows) and not self.per_target):
            return None
        if not is_ridge(problem := self.problem.changed(regulariser=self.penalties[0])):
            return None
        if not is_ordinary(problem, grid := self.grid(problem.regulariser, usual)):
            return None
        try:
            losses = ridge_fold_losses(self.standardisation, problem, folds, grid)
        except OutOfReach:
            return None
        return [Curve(grid, np.zeros(len(grid)), own) for own in (losses if self.per_target else [losses.sum(axis=0)])]

    def _walk_folds(self, folds: list[Fold], penalty: Penalty) -> Curve:
        loose = replace(self.standardisation, tol=max(self.standardisation.tol, SEARCH_TOL))
        # With a Gram matrix, the pass over the rows that each stage makes would be most of the cost.
        count = STAGES if self.problem.gram_loss is None else 1
        stages = (stage.tolist() for stage in np.array_split(self.grid(penalty, COARSE_GRID), count) if len(stage))
        return walk([cross_validate(loose, self.rows, folds, stage, [penalty], self.spread)] for stage in stages)[0]

    def _output(self, j: int) -> "Search":
        problem = self.problem.output(j)
        standardisation = replace(self.standardisation, loss=problem.loss, outputs=1)
        rows, spread = self.rows.output(j, self.problem.outputs), self.spread[j : j + 1]
        return replace(
            self, standardisation=standardisation, rows=rows, spread=spread, whole=lambda: problem, per_target=False
        )


def walk(stages: Iterable[list[Curve]]) -> list[Curve]:
    """Join the stages of some curves until all have clearly turned.

    Stopping saves the slowest fits. It also keeps from the least α, at which one Newton step says little of a row
    that the fit has learnt by heart.
    """
    curves: list[Curve] = []
    for stage in stages:
        if curves and not all(np.isfinite(curve.standard_error).any() for curve in stage):
            break  # a held-out loss has overflowed
        curves = [joined(pair) for pair in zip(curves, stage, strict=True)] if curves else stage
        if all(curve.mean_loss[-RISEN_STEPS:].min() > RISE * curve.mean_loss.min() for curve in curves):
            break
    return curves


def joined(curves: Iterable[Curve]) -> Curve:
    first, *others = curves
    arrays = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
    fields: dict[str, Any] = {name: np.concatenate([vars(c)[name] for c in (first, *others)]) for name in arrays}
    return replace(first, **fields)


def choose(curves: list[Curve], rule: str) -> tuple[list[float], float]:
    """The α of each curve, and the γ at which their least losses have the least sum."""
    if len(curves) == 1:
        alpha, l1_ratio = curves[0].choose(rule)
        return [alpha], l1_ratio
    unit = max(curve.unit for curve in curves)

    def least(curve: Curve, ratio: float) -> float:
        return in_outer_unit(curve.mean_loss[curve.l1_ratio == ratio].min(), curve.unit / unit, curve.degree)

    l1_ratio = min(dict.fromkeys(curves[0].l1_ratio.tolist()), key=lambda ratio: sum(least(c, ratio) for c in curves))
    return [_where(curve, curve.l1_ratio == l1_ratio).choose(rule)[0] for curve in curves], l1_ratio


def method_of(curves: list[Curve]) -> str:
    if not isinstance(curves[0], LeaveOneOutCurve):
        return "cross-validation"
    return "leave-one-out" if curves[0].is_exact else "approximate leave-one-out"


def stacked_tables(curves: list[Curve]) -> dict[str, Any]:
    """Each entry of `Curve.as_table`, as a list over the curves. None fills up a curve whose walk ended sooner."""
    tables, length = [curve.as_table() for curve in curves], max(len(curve.alpha) for curve in curves)

    def padded(values: list[Any]) -> list[Any]:
        return values + [[None] * len(values[0]) if isinstance(values[0], list) else None] * (length - len(values))

    return {name: [padded(table[name]) for table in tables] for name in tables[0]}


def _where(curve: Curve, mask: np.ndarray) -> Curve:
    fields: dict[str, Any] = {name: value[mask] for name, value in vars(curve).items() if isinstance(value, np.ndarray)}
    return replace(curve, **fields)
