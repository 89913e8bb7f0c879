"""J and its optimum, written without torchlin, and seeded problems to try them on."""

import warnings
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

import torchlin

REGRESSION = ("mse", "huber", "absolute", "quantile")
CLASSIFICATION = ("logistic", "hinge", "squared_hinge", "cross_entropy")
L1_RATIO = {"none": 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": 0.4}
DELTA, TAU = 0.8, 0.3


@dataclass
class Case:
    X: Any
    y: np.ndarray
    loss: str
    penalty: str
    alpha: float = 0.02
    weight: np.ndarray | None = None
    standardize: bool = True
    intercept: bool = True

    def model(self, **options):
        shared = {"loss": self.loss, "penalty": self.penalty, "alpha": self.alpha, "l1_ratio": L1_RATIO["elasticnet"]}
        shared |= {"standardize": self.standardize, "fit_intercept": self.intercept} | options
        if self.loss in REGRESSION:
            return torchlin.LinearRegressor(delta=DELTA, quantile=TAU, **shared)
        return torchlin.LinearClassifier(**shared)

    def fit(self, **options):
        return self.model(**options).fit(self.X, self.y, self.weight)

    def objective(self, coef, intercept):
        return float(self._objective(NumPy, np.atleast_2d(coef), self.dense @ np.atleast_2d(coef).T + intercept))

    def optimum(self):
        """J at CVXPY's solution. It is never below the true optimum, and above it by about 1e-9 of J."""
        mean = self.share @ self.dense if self.intercept else 0.0
        size = np.sqrt(self.share @ (self.dense - mean) ** 2)
        size[size == 0] = 1
        w, b = cp.Variable((self.target.shape[1], len(size))), cp.Variable((1, self.target.shape[1]))
        scores = (self.dense - mean) / size @ w.T + np.full((len(self.y), 1), float(self.intercept)) @ b
        problem = cp.Problem(cp.Minimize(self._objective(cp, w @ np.diag(1 / size), scores)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
        coef = w.value / size
        return self.objective(coef, b.value[0] - coef @ mean if self.intercept else 0.0)

    @property
    def dense(self):
        return (self.X.toarray() if sp.issparse(self.X) else np.asarray(self.X)).astype(float)

    @property
    def share(self):
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return weight / weight.sum()

    @property
    def target(self):
        if self.loss in REGRESSION:
            return self.y.reshape(len(self.y), -1)
        classes = np.unique(self.y)
        return np.where(self.y[:, None] == (classes if len(classes) > 2 else classes[1:]), 1.0, -1.0)

    def _objective(self, m, coef, scores):
        r, margin = scores - self.target, m.multiply(self.target, scores)
        if self.loss == "logistic" and self.target.shape[1] > 1:
            losses = m.log_sum_exp(scores, axis=1) - m.sum(m.multiply(self.target > 0, scores), axis=1)
        else:
            each = {
                "mse": lambda: m.square(r),
                "huber": lambda: m.huber(r, DELTA),
                "absolute": lambda: m.abs(r),
                "quantile": lambda: m.maximum(-TAU * r, (1 - TAU) * r),
                "logistic": lambda: m.logistic(-margin),
                "cross_entropy": lambda: m.logistic(-2 * margin),
                "hinge": lambda: m.maximum(1 - margin, 0),
                "squared_hinge": lambda: m.square(m.maximum(1 - margin, 0)),
            }
            losses = m.sum(each[self.loss](), axis=1)
        deviation = np.sqrt(self.share @ (self.dense - self.share @ self.dense) ** 2)
        w, ratio = coef @ np.diag(deviation) if self.standardize else coef, L1_RATIO[self.penalty]
        penalty = ratio * m.sum(m.abs(w)) + (1 - ratio) / 2 * m.sum(m.square(w))
        return self.share @ losses + (0 if self.penalty == "none" else self.alpha * penalty)


class NumPy:
    """NumPy under CVXPY's names."""

    multiply, square, abs, maximum, sum, log_sum_exp = np.multiply, np.square, np.abs, np.maximum, np.sum, logsumexp

    def logistic(x):
        return np.logaddexp(0, x)

    def huber(r, delta):
        return np.where(abs(r) <= delta, r**2, 2 * delta * abs(r) - delta**2)


def make_data(loss, rows=150, columns=6, seed=0, classes=2, density=1.0):
    """Correlated columns of unlike scales, and a noisy target, so that classes overlap."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + 0.7 * rng.standard_normal((rows, 1)) + rng.standard_normal(columns)
    X *= rng.random(X.shape) < density
    scores = X[:, :4] @ rng.standard_normal((min(columns, 4), classes)) / 2
    X *= 10 ** rng.uniform(-1, 1, columns)
    if loss in REGRESSION:
        y = 3 + 2 * scores[:, 0] + rng.standard_t(3, rows)
    else:
        y = (scores - scores.mean(axis=0) + 1.5 * rng.gumbel(size=scores.shape)).argmax(axis=1)
    return (sp.csr_array(X) if density < 1 else X), y
