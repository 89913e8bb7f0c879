"""J with penalty factors, groups and bounds, written without torchlin, and seeded problems to try it on."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from tests.reference import DELTA, REGRESSION, TAU, Case, NumPy, make_data
from torchlin import LinearRegressor

GLMS = ("poisson", "gamma", "tweedie", "binomial")
FACTORS, GROUPS = [0, 1, 1, 0.5, 0.5, 0.5, 2, 1], [3, 0, 0, 1, 1, 1, 2, 4]
BOX = [None, -0.02, 0, 0, None, 0.01, -1, 0], [0.05, 0.02, None, 0.1, 0, None, 1, 0]
STRUCTURES = {
    "weighted_l1": {"penalty": "l1", "penalty_factors": FACTORS},
    "weighted_l2": {"penalty": "l2", "penalty_factors": FACTORS},
    "non_negative": {"penalty": "none", "bounds": (0, None)},
    "boxed_net": {"penalty": "elasticnet", "penalty_factors": FACTORS, "bounds": BOX},
    "group": {"penalty": "group", "penalty_groups": GROUPS},
    "boxed_group": {"penalty": "group", "penalty_groups": GROUPS, "penalty_factors": FACTORS, "bounds": BOX},
}


@dataclass
class Structured(Case):
    penalty_factors: list | None = None
    bounds: tuple | None = None
    penalty_groups: list | None = None

    @classmethod
    def of(cls, loss, structure, seed=0, rows=120, classes=2, density=1.0, **options):
        X, y = make_data("mse" if loss in GLMS else loss, rows, 8, seed, classes, density)
        if loss in GLMS:
            rng, mean = np.random.default_rng(seed), np.exp(np.clip(y - y.mean(), -6, 6) / 4)
            y = {"gamma": rng.gamma(2, mean), "binomial": rng.binomial(5, mean / (1 + mean)) / 5}.get(loss)
            y = rng.poisson(mean).astype(float) if y is None else y
        return cls(X, y, loss, **STRUCTURES[structure] | options)

    def model(self, **options):
        options = {name: getattr(self, name) for name in ("penalty_factors", "bounds", "penalty_groups")} | options
        if self.loss not in GLMS:
            return super().model(**options)
        shared = {"loss": self.loss, "penalty": self.penalty, "alpha": self.alpha, "l1_ratio": 0.4}
        shared |= {"standardize": self.standardize, "fit_intercept": self.intercept}
        return LinearRegressor(delta=DELTA, quantile=TAU, **shared | options)

    @property
    def target(self):
        return self.y.reshape(len(self.y), -1) if self.loss in (*REGRESSION, *GLMS) else super().target

    @property
    def box(self):
        ends = (np.broadcast_to(np.array(end, dtype=float), self.X.shape[1]) for end in self.bounds or (None, None))
        return [np.where(np.isnan(end), sign * np.inf, end) for sign, end in zip((-1, 1), ends, strict=True)]

    def optimum(self):
        """J at CVXPY's solution, moved into the box."""
        size = np.sqrt(self.share @ self.dense**2)
        w, b = cp.Variable((self.target.shape[1], len(size))), cp.Variable((1, self.target.shape[1]))
        coef, (lower, upper) = w @ np.diag(1 / size), self.box
        scores = self.dense @ coef.T + np.full((len(self.y), 1), float(self.intercept)) @ b
        limits = [w[:, j] >= lower[j] * size[j] for j in np.flatnonzero(np.isfinite(lower))]
        limits += [w[:, j] <= upper[j] * size[j] for j in np.flatnonzero(np.isfinite(upper))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            problem = cp.Problem(cp.Minimize(self._objective(cp, coef, scores)), limits)
            problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        return self.objective(coef.value.clip(lower, upper), b.value[0] * self.intercept)

    def _objective(self, m, coef, scores):
        deviation = np.sqrt(self.share @ (self.dense - self.share @ self.dense) ** 2)
        w = coef @ np.diag(deviation) if self.standardize else coef
        factors = np.ones(len(deviation)) if self.penalty_factors is None else np.array(self.penalty_factors)
        if self.penalty == "group":
            norm, labels = np.linalg.norm if m is NumPy else cp.norm, np.array(self.penalty_groups)
            members = [np.flatnonzero(labels == label) for label in set(self.penalty_groups)]
            penalty = sum(factors[j[0]] * np.sqrt(len(j)) * norm(w[:, j], "fro") for j in members)
        else:
            ratio = {"l1": 1.0, "elasticnet": 0.4}.get(self.penalty, 0.0)
            penalty = m.sum((ratio * m.abs(w) + (1 - ratio) / 2 * m.square(w)) @ factors)
        return self._mean_loss(m, coef, scores) + (0 if self.penalty == "none" else self.alpha * penalty)

    def _mean_loss(self, m, coef, scores):
        if self.loss not in GLMS:
            return Case._objective(Case(self.X, self.y, self.loss, "none", weight=self.weight), m, coef, scores)
        y, f, exp = self.y, scores[:, 0], np.exp if m is NumPy else cp.exp

        def entropy(p):
            return p * np.log(np.where(p > 0, p, 1))

        each = {
            "poisson": lambda: exp(f) - m.multiply(y, f) + entropy(y) - y,
            "gamma": lambda: m.multiply(y, exp(-f)) + f - np.log(y) - 1,
            "tweedie": lambda: 2 * m.multiply(y, exp(-f / 2)) + 2 * exp(f / 2) - 4 * np.sqrt(y),
            "binomial": lambda: m.logistic(f) - m.multiply(y, f) + entropy(y) + entropy(1 - y),
        }
        return self.share @ each[self.loss]()
