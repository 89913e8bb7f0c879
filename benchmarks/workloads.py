"""The problems. Each is stated on raw columns, so torchlin runs it with standardize=False."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

GENERATED = (
    "ridge", "lasso_cv", "lasso_path_wide", "logistic_l2", "logistic_l1", "huber",
    "softmax", "hinge", "absolute", "sparse_l2", "sparse_l1",
)  # fmt: skip
SMALL = ("small", "small_logistic")
REAL = ("a9a_l2", "a9a_l1", "housing_ridge", "housing_huber", "housing_absolute")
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
    folds: int = 0  # with `alphas`: choose alpha by unshuffled k-fold cross-validation, then refit

    def objective(self, coef: np.ndarray, intercept: Any) -> float:
        """J in float64, computed without torchlin."""
        w = np.atleast_2d(np.asarray(coef, float))
        f = self.X @ w.T + np.asarray(intercept, float)
        if w.shape[0] > 1:
            losses = logsumexp(f, axis=1) - f[np.arange(len(f)), self.y]
        elif self.loss in ("logistic", "hinge"):
            margin = (2 * self.y - 1) * f[:, 0]
            losses = np.logaddexp(0, -margin) if self.loss == "logistic" else np.maximum(0, 1 - margin)
        else:
            r = np.abs(f[:, 0] - self.y)
            huber = np.where(r <= DELTA, r**2, 2 * DELTA * r - DELTA**2)
            losses = {"mse": r**2, "absolute": r, "huber": huber}[self.loss]
        penalty = self.l1_ratio * np.abs(w).sum() + (1 - self.l1_ratio) / 2 * (w**2).sum()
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
            n, d, k = int(30_000 * size), 256, 50
            y = rng.integers(k, size=n)
            mixing = np.linalg.qr(rng.standard_normal((d, d)))[0] * (4 / np.sqrt(np.arange(1, d + 1)))
            X = (0.2 * rng.standard_normal((k, d))[y] + rng.standard_normal((n, d))) @ mixing.T + 0.5
            return Problem(X.astype(np.float32), y, "logistic", 1e-4)
        case "sparse_l2" | "sparse_l1":  # like text: Zipf-distributed words, rows of unit length
            n, d, words = int(100_000 * size), 50_000, 60
            columns = (d ** rng.random(n * words)).astype(np.int32) - 1
            rows = np.repeat(np.arange(n, dtype=np.int32), words)
            X = sp.csr_matrix((np.log(2.0 + columns), (rows, columns)), shape=(n, d))
            X = sp.csr_matrix(X.multiply(1 / sp.linalg.norm(X, axis=1)[:, None]))
            return Problem(X, labels(signal(X, 5_000)), "logistic", 1e-5, float(name.endswith("l1")))
        case "small":
            X = correlated(500, 10)
            return Problem(X, signal(X, 10) + rng.standard_normal(len(X)), "mse", 1e-3)
        case "small_logistic":
            X = correlated(500, 10)
            return Problem(X, labels(signal(X, 10)), "logistic", 1e-3)
    raise ValueError(f"No workload is called {name!r}.")


def read(name: str, folder: Path) -> Problem:
    """Real rows, whose columns are heavy-tailed and whose levels can be rare."""
    import pandas as pd
    from sklearn.datasets import load_svmlight_file

    if name.startswith("a9a"):
        X, y = load_svmlight_file(folder / "svmlight" / "a9a")
        X = sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
        return Problem(X, (y > 0).astype(np.int64), "logistic", 1e-4, float(name.endswith("l1")))
    table = pd.get_dummies(pd.read_csv(folder / "tables" / "housing.csv"), drop_first=True, dtype=float)
    y, X = table.pop("median_house_value").to_numpy() / 1e5, table.fillna(table.median()).to_numpy()
    X = np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))  # as the peers' manuals advise
    loss = name.removeprefix("housing_").replace("ridge", "mse")
    return Problem(X, y, loss, 0.0 if loss == "absolute" else 1e-4)
