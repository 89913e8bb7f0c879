"""A problem of extreme size as one of ordinary size, whose squares neither overflow nor underflow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchlin.objective.arrays import power_of_two
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.problem.problem import Point, Problem

WEAKEST, STRONGEST = 1e-40, 1e20
"""The range that the factors are kept in. Beyond it a penalty changes nothing, or keeps a weight at 0, in float64."""
LOGARITHM_ROUNDING = 1e-12
"""The relative error of a penalty's strength that has been worked out through logarithms of up to a few thousand."""


def in_target_unit(problem: Problem) -> tuple[Problem, float]:
    """The problem without its penalty and with its target divided by a unit, and that unit."""
    unit = float(max(power_of_two(np.array([problem.unit])) if problem.target_units is None else problem.target_units))
    rows = problem.rows.replace(target=problem.rows.target / unit, units=None)
    return replace(problem, rows=rows, loss=problem.loss.in_unit(unit), alpha=0.0, target_units=None), unit


@dataclass(frozen=True)
class Rescaling:
    """`inner` has the weights W/unit and the objective J/unit^degree of the problem that it stands for."""

    inner: Problem
    unit: float
    excess: np.ndarray
    """Per column, the true factor over the one that `inner` has."""

    @classmethod
    def of(cls, problem: Problem) -> "Rescaling":
        inner, unit = in_target_unit(problem)
        ratio, degree, penalised = problem.regulariser.l1_ratio, problem.loss.degree or 0, problem.factors > 0
        with np.errstate(all="ignore"):
            logs = np.log(problem.factors)
            if problem.alpha:
                # The logarithms of the two strengths for a factor of 1. Common units make the larger one 1.
                l1 = np.log(problem.alpha) + np.log(ratio) + (1 - degree) * np.log(unit)
                l2 = np.log(problem.alpha) + np.log(1 - ratio) + (2 - degree) * np.log(unit)
                common = max(l1, l2 / 2)
                l1, l2 = float(np.exp(l1 - common)), float(np.exp(l2 - 2 * common))
                inner = replace(inner, alpha=l1 + l2, regulariser=ElasticNetPenalty(l1 / (l1 + l2)))
            else:
                common = -np.median(logs[penalised])  # the factors only choose among equally good weights
            factors = np.exp(logs + common).clip(WEAKEST, STRONGEST) * penalised
            excess = np.where(penalised & (problem.alpha > 0), np.exp(logs + common).clip(0, 1e300) / factors, 1.0)
        return cls(replace(inner, factors=factors), unit, excess)

    def evaluate(self, weights: np.ndarray) -> Point:
        """The point of `inner` for these outer weights, with the true penalty."""
        point, penalty = self.inner.evaluate(weights / self.unit), self.inner.penalty
        with np.errstate(all="ignore"):
            correction = penalty.value(point.weights * self.excess) - penalty.value(point.weights)
        return point._replace(objective=point.objective + correction)

    def outer_bound(self, bound: float) -> float:
        return float(in_outer_unit(bound * (1 - LOGARITHM_ROUNDING), self.unit, self.inner.loss.degree))

    def outer_weights(self, weights: np.ndarray) -> np.ndarray:
        """Under an overwhelming L2 term a weight falls with the square of its factor. Under L1 it is 0 already."""
        shrink = 1 / self.excess.clip(1)
        return weights * self.unit * shrink * shrink


def in_outer_unit(value: Any, unit: float, degree: int | None) -> Any:
    """A loss or an objective times unit^degree. The result may underflow or overflow, but no step before it does."""
    with np.errstate(all="ignore"):
        root = np.float64(unit) ** ((degree or 0) / 2)
        return value * root * root
