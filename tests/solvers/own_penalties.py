"""Penalties as a user would write them, each with the same R for CVXPY, and problems to try them on."""

import math
import warnings

import cvxpy as cp
import numpy as np
import torch

from tests.problem.cases import scaled_problem
from tests.reference import Case, make_data
from torchlin.objective.penalties import Penalty
from torchlin.problem.reporting import report_on
from torchlin.solvers import make_solver


class OwnL1(Penalty):
    def value(self, weights):
        return weights.abs()

    def prox(self, weights, step):
        return weights.sign() * (weights.abs() - step).clamp(min=0)

    def conjugate(self, v):
        return 0.0 if v.abs().max() <= 1 else math.inf

    def for_cvxpy(self, w):
        return cp.sum(cp.abs(w)), []


class Pairs(Penalty):
    """The group lasso. A group is two neighbouring columns, across all outputs."""

    def norms(self, weights):
        return weights.reshape(len(weights), -1, 2).norm(dim=(0, 2))

    def value(self, weights):
        return self.norms(weights).sum()

    def prox(self, weights, step):
        return weights * (1 - step / self.norms(weights).clamp(min=step / 2)).clamp(min=0).repeat_interleave(2)

    def conjugate(self, v):
        return 0.0 if self.norms(v).max() <= 1 else math.inf

    def for_cvxpy(self, w):
        return cp.sum(cp.norm(cp.vstack([w[:, ::2], w[:, 1::2]]), 2, axis=0)), []


class NonNegative(Penalty):
    def value(self, weights):
        return torch.where(weights < 0, math.inf, 0 * weights)

    def prox(self, weights, step):
        return weights.clamp(min=0)

    def conjugate(self, v):
        return torch.where(v > 0, math.inf, 0.0)

    def for_cvxpy(self, w):
        return 0, [w >= 0]


def own_case(loss, alpha=0.05, weighted=False, standardize=True, intercept=True, targets=1, spread=0, **shape):
    """`spread` is the number of decades by which the columns' scales are spread further."""
    X, y = make_data(loss, **shape)
    rng = np.random.default_rng(1)
    X = X * 10 ** rng.uniform(-spread / 2, spread / 2, X.shape[1]) if spread else X
    y = np.column_stack([y, *(y + 3 * rng.standard_normal((targets - 1, len(y))))]) if targets > 1 else y
    return Case(X, y, loss, "none", alpha, rng.exponential(size=len(y)) if weighted else None, standardize, intercept)


def fit(case, penalty, max_iter=None):
    """The report, the coefficients and the intercepts."""
    problem, scaling = scaled_problem(case, penalty)
    run = make_solver("auto", problem).run(max_iter)
    report = report_on(problem, run.point, run.bound, solver=run.name, iterations=run.iterations, stopped=run.stopped)
    return report, *scaling.to_user(run.weights)


def objective(case, penalty, coef, intercept):
    seen = coef * _deviation(case) if case.standardize else coef
    return case.objective(coef, intercept) + case.alpha * float(penalty.value(torch.as_tensor(seen)).sum())


def optimum(case, penalty):
    """J at CVXPY's solution, which is never below the true optimum."""
    size, mean = _deviation(case), case.share @ case.dense * case.intercept
    size[size == 0] = 1
    w, b = cp.Variable((case.target.shape[1], len(size))), cp.Variable((1, case.target.shape[1]))
    scores = (case.dense - mean) / size @ w.T + np.full((len(case.y), 1), float(case.intercept)) @ b
    term, constraints = penalty.for_cvxpy(w if case.standardize else w @ np.diag(1 / size))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = cp.Problem(cp.Minimize(case._objective(cp, w, scores) + case.alpha * term), constraints)
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    coef = (w.value.clip(0) if constraints else w.value) / size
    return objective(case, penalty, coef, (b.value[0] - coef @ mean) * case.intercept)


def _deviation(case):
    return np.sqrt(case.share @ (case.dense - case.share @ case.dense) ** 2)
