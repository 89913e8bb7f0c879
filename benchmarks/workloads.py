"""The problems. Each is stated on raw columns, so torchlin runs it with standardize=False."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy

from benchmarks.datasets import load, load_grouped

# The data set, loss, penalty and kind of each job, then a fit's α, or an L1 path's last α as a share of its first.
CORE = {
    "small_ridge": ("diabetes", "mse", "l2", "fit", 1e-2),
    "small_logistic": ("cancer", "logistic", "l2", "fit", 1e-2),
    "a9a_logistic": ("a9a", "logistic", "l2", "fit", 1e-4),
    "flights_logistic": ("flights", "logistic", "l2", "fit", 1e-5),
    "mnist_softmax": ("mnist", "logistic", "l2", "fit", 1e-3),
    "news_softmax": ("news", "logistic", "l2", "fit", 1e-5),
    "genes_path": ("genes", "logistic", "l1", "path", 1e-2),
    "grants_path": ("grants", "logistic", "l1", "path", 1e-2),
    "diamonds_path": ("diamonds", "mse", "l1", "path", 1e-3),
    "a9a_path": ("a9a", "logistic", "l1", "path", 1e-3),
    "mnist_path": ("mnist", "logistic", "l1", "path", 2e-2),
    "news_path": ("news", "logistic", "l1", "path", 5e-2),
    "small_lasso_cv": ("diabetes", "mse", "l1", "cv", 1e-3),
    "genes_cv": ("genes", "logistic", "l1", "cv", 1e-2),
    "diamonds_ridge_cv": ("diamonds", "mse", "l2", "cv", np.nan),
    "probe_cv": ("embeddings", "logistic", "l2", "cv", np.nan),
}
REAL = CORE | {
    "genes_ridge_cv": ("one_gene", "mse", "l2", "cv", np.nan),
    "news_cv": ("news", "logistic", "l2", "cv", np.nan),
    "news_squared_hinge": ("news", "squared_hinge", "l2", "fit", 1e-4),
    "a9a_squared_hinge": ("a9a", "squared_hinge", "l2", "fit", 1e-4),
}
# A sparse penalty's α is given as a share of the least that makes all weights zero.
GLM = {
    "contacts_poisson": ("contacts", "poisson", "l2", "fit", 1e-2),
    "contacts_poisson_path": ("contacts", "poisson", "l1", "path", 1e-3),
    "prices_gamma": ("prices", "gamma", "l2", "fit", 1e-4),
    "prices_gamma_path": ("prices", "gamma", "l1", "path", 1e-3),
    "spending_tweedie": ("spending", "tweedie", "l1", "fit", 1e-2),
    "spending_tweedie_path": ("spending", "tweedie", "l1", "path", 1e-3),
    "ames_group": ("ames", "mse", "group", "fit", 1e-2),
    "ames_group_path": ("ames", "mse", "group", "path", 1e-3),
    "caravan_group": ("caravan", "logistic", "group", "fit", 1e-1),
    "caravan_group_path": ("caravan", "logistic", "group", "path", 2e-2),
}
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
WITHOUT_PEER = ("hinge_l1_cv", "probe_1000_classes")
GENERATED = (
    "ridge", "lasso_cv", "lasso_path_wide", "logistic_l2", "logistic_l1", "huber",
    "softmax", "hinge", "absolute", "sparse_l2", "sparse_l1",
)  # fmt: skip
SMALL = ("tiny_ridge", "tiny_logistic")
SINGLE_FITS = ("a9a_l1", "housing_ridge", "housing_huber", "housing_absolute")
Fit = tuple[np.ndarray, np.ndarray]  # coefficients and intercept, in scikit-learn's shapes
DELTA = 1.35


@dataclass
class Problem:
    X: Any
    y: np.ndarray
    loss: str
    alpha: float
    l1_ratio: float = 0.0
    alphas: np.ndarray | None = None  # a whole path is fitted; `alpha` is its last point
    folds: int | list[tuple[np.ndarray, np.ndarray]] = 0  # choose alpha on these folds, or on so many, then refit
    groups: np.ndarray | None = None  # the penalty is the group lasso

    @property
    def classes(self) -> int:
        """Their number, or 0 for a regression."""
        return int(self.y.max()) + 1 if self.loss in ("logistic", "hinge", "squared_hinge") else 0

    @property
    def shape(self) -> str:
        return "{:,} × {:,}".format(*self.X.shape)

    def objective(self, coef: np.ndarray, intercept: Any) -> float:
        """J in float64, computed without torchlin."""
        w = np.atleast_2d(np.asarray(coef, float))
        f = self.X @ w.T + np.asarray(intercept, float)
        if self.classes > 2 and self.loss == "logistic":
            losses = logsumexp(f, axis=1) - f[np.arange(len(f)), self.y]
        elif self.classes:  # each class against the rest; of two classes, only the second has weights
            margin = np.where(self.y[:, None] == np.arange(self.classes)[-len(w) :], f, -f)
            hinge = np.maximum(0, 1 - margin) ** (2 if self.loss == "squared_hinge" else 1)
            losses = (np.logaddexp(0, -margin) if self.loss == "logistic" else hinge).sum(axis=1)
        elif self.loss in POWERS:
            y, mean = self.y, np.exp(f[:, 0])
            losses = {
                "poisson": lambda: xlogy(y, y / mean) - y + mean,
                "tweedie": lambda: 2 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean),
                "gamma": lambda: y / mean - np.log(y / mean) - 1,
            }[self.loss]()
        else:
            r = np.abs(f[:, 0] - self.y)
            huber = np.where(r <= DELTA, r**2, 2 * DELTA * r - DELTA**2)
            losses = {"mse": r**2, "absolute": r, "huber": huber}[self.loss]
        penalty = self.l1_ratio * np.abs(w).sum() + (1 - self.l1_ratio) / 2 * (w**2).sum()
        if self.groups is not None:
            penalty = np.sqrt(np.bincount(self.groups) * np.bincount(self.groups, w[0] ** 2)).sum()
        return float(losses.mean() + self.alpha * penalty)


def build(name: str, seed: int = 0, size: float = 1.0) -> Problem:
    """Build a problem; `size` multiplies its number of rows."""
    rng = np.random.default_rng(seed)

    def correlated(n: int, d: int, rho: float = 0.9) -> np.ndarray:
        columns = rng.standard_normal((d, int(n * size)))
        for j in range(1, d):
            columns[j] = rho * columns[j - 1] + np.sqrt(1 - rho**2) * columns[j]
        return np.ascontiguousarray(columns.T)

    def signal(X: Any, active: int) -> np.ndarray:
        w = np.zeros(X.shape[1])
        w[rng.choice(len(w), active, replace=False)] = rng.standard_normal(active)
        f = X @ w
        return 3 * (f - f.mean()) / f.std() + 0.5

    def labels(f: np.ndarray) -> np.ndarray:
        return (f + rng.logistic(size=len(f)) > 0).astype(np.int64)

    def lasso_path(X: np.ndarray, ratio: float, folds: int) -> Problem:
        y = signal(X, 30) + rng.standard_normal(len(X))
        alphas = 2 * np.abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, ratio, 100)
        return Problem(X, y, "mse", alphas[-1], 1.0, alphas, folds)

    match name:
        case "ridge":
            X = correlated(500_000, 200)
            return Problem(X, signal(X, 200) + rng.standard_normal(len(X)), "mse", 1e-3)
        case "lasso_cv":
            return lasso_path(correlated(100_000, 300), 1e-3, folds=5)
        case "lasso_path_wide":
            return lasso_path(correlated(500, 20_000, 0.6), 1e-2, folds=0)
        case "logistic_l2" | "logistic_l1" | "hinge":
            X = correlated(200_000, 100)
            loss, l1 = name.split("_")[0], name.endswith("l1")
            return Problem(X, labels(signal(X, 30)), loss, 2e-3 if l1 else 1e-4, float(l1))
        case "huber" | "absolute":
            X = correlated(200_000 if name == "huber" else 20_000, 50)
            return Problem(X, signal(X, 50) + rng.standard_t(2, len(X)), name, 1e-4 * (name == "huber"))
        case "softmax":
            return _embeddings(rng, int(30_000 * size), 256, 50)
        case "sparse_l2" | "sparse_l1":  # like text: Zipf-distributed words, rows of unit length
            n, d, words = int(100_000 * size), 50_000, 60
            columns = (d ** rng.random(n * words)).astype(np.int32) - 1
            rows = np.repeat(np.arange(n, dtype=np.int32), words)
            X = sp.csr_matrix((np.log(2.0 + columns), (rows, columns)), shape=(n, d))
            X = sp.csr_matrix(X.multiply(1 / sp.linalg.norm(X, axis=1)[:, None]))
            return Problem(X, labels(signal(X, 5_000)), "logistic", 1e-5, float(name.endswith("l1")))
        case "tiny_ridge":
            X = correlated(500, 10)
            return Problem(X, signal(X, 10) + rng.standard_normal(len(X)), "mse", 1e-3)
        case "tiny_logistic":
            X = correlated(500, 10)
            return Problem(X, labels(signal(X, 10)), "logistic", 1e-3)
    raise ValueError(f"No workload is called {name!r}.")


def read(name: str, folder: Path | None) -> Problem:
    """One of `SINGLE_FITS`: real rows, whose columns are heavy-tailed and whose levels can be rare."""
    if name == "a9a_l1":
        return Problem(*load("a9a", folder), "logistic", 1e-4, 1.0)
    loss = name.removeprefix("housing_").replace("ridge", "mse")
    return Problem(*load("housing", folder), loss, 0.0 if loss == "absolute" else 1e-4)


def real_job(name: str, folder: Path | None) -> Problem:
    """One of `REAL` or `GLM`. A path has 20 values of α under L2, or else 100 from the least that gives all zeros."""
    source, loss, penalty, kind, alpha = (REAL | GLM)[name]
    X, y, groups = load_grouped(source) if penalty == "group" else (*load(source, folder), None)
    problem = Problem(X, y, loss, alpha, float(penalty != "l2"), groups=groups)
    alphas = np.geomspace(10, 1e-5, 20)
    if penalty != "l2":
        slope = y.mean() ** (1 - POWERS[loss]) if loss in POWERS else 2
        target = np.eye(problem.classes)[y] if problem.classes else slope * y
        pull = np.abs(X.T @ (target - target.mean(axis=0))).reshape(X.shape[1], -1).max(axis=1) / len(y)
        pull = pull if groups is None else np.sqrt(np.bincount(groups, pull**2) / np.bincount(groups))
        alphas = pull.max() * np.geomspace(1, alpha, 100)
    if kind == "fit":
        return problem if penalty == "l2" else replace(problem, alpha=alphas[-1])
    fold = np.random.default_rng(0).permutation(len(y)) % 5
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    return replace(problem, alpha=alphas[-1], alphas=alphas, folds=folds if kind == "cv" else 0)


def without_peer(name: str, folder: Path | None, seed: int = 0, size: float = 1.0) -> Problem:
    """One of `WITHOUT_PEER`."""
    if name == "hinge_l1_cv":
        return Problem(*load("states", folder), "hinge", np.nan, 1.0, folds=5)
    return _embeddings(np.random.default_rng(seed), int(20_000 * size), 768, 1000)


def _embeddings(rng: np.random.Generator, n: int, d: int, classes: int) -> Problem:
    """Like a network's features: float32, off centre, and with a variance that falls from one direction to the next."""
    y = rng.integers(classes, size=n)
    mixing = np.linalg.qr(rng.standard_normal((d, d)))[0] * (4 / np.sqrt(np.arange(1, d + 1)))
    X = (0.2 * rng.standard_normal((classes, d))[y] + rng.standard_normal((n, d))) @ mixing.T + 0.5
    return Problem(X.astype(np.float32), y, "logistic", 1e-4)
