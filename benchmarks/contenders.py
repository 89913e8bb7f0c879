"""torchlin and each peer, set up to minimise the same J."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import torchlin
from benchmarks.workloads import DELTA, Problem


class Answer(NamedTuple):
    coef: np.ndarray
    intercept: Any
    alpha: float | None = None
    """The α that cross-validation chose."""


class Peer(NamedTuple):
    solve: Callable[[float], Answer]
    tolerances: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
    """From the loosest."""


def ours(p: Problem, tol: float = 1e-6) -> Answer:
    """The whole public call, from the constructor to the coefficients, with its checks and its certificate."""
    penalty = "none" if p.alpha == 0 else "l1" if p.l1_ratio else "l2"
    options: dict[str, Any] = {"loss": p.loss, "penalty": penalty, "alpha": p.alpha, "standardize": False, "tol": tol}
    if p.folds:
        options |= {"alpha": "cv", "cv": p.folds, "alphas": p.alphas}
    classifies = p.loss in ("logistic", "hinge")
    model = torchlin.LinearClassifier(**options) if classifies else torchlin.LinearRegressor(delta=DELTA, **options)
    if p.alphas is not None and not p.folds:
        path = torchlin.regularization_path(model, p.X, p.y, alphas=p.alphas)
        return Answer(path.coefs[-1], path.intercepts[-1])
    model.fit(p.X, p.y)
    return Answer(model.coef_, model.intercept_, model.alpha_ if p.folds else None)


def peers(p: Problem) -> dict[str, Peer]:
    """The solvers that can be the fastest for this kind of problem."""
    import glum
    import skglm
    import statsmodels.api as sm
    from sklearn import linear_model as sk
    from sklearn.svm import LinearSVC

    n = len(p.y)
    C = 1 / (n * p.alpha) if p.alpha else np.inf

    def fitted(estimator: Any) -> Answer:
        return Answer(estimator.fit(p.X, p.y).coef_, estimator.intercept_)

    def logistic(solver: str, **more: Any) -> Peer:
        settings = {"C": C, "l1_ratio": p.l1_ratio, "solver": solver, "max_iter": 5000, "random_state": 0} | more
        return Peer(lambda tol: fitted(sk.LogisticRegression(tol=tol, **settings)))

    def glum_logistic(tol: float) -> Answer:
        settings = {"family": "binomial", "alpha": p.alpha, "l1_ratio": p.l1_ratio}
        return fitted(glum.GeneralizedLinearRegressor(gradient_tol=tol, **settings))

    def lasso_cv(tol: float) -> Answer:
        model = sk.LassoCV(alphas=p.alphas / 2, cv=p.folds, tol=tol, max_iter=50_000)
        return fitted(model)._replace(alpha=2 * model.alpha_)

    def skglm_path(tol: float) -> Answer:
        coefs = skglm.Lasso(tol=tol).path(np.asfortranarray(p.X), p.y, p.alphas / 2)[1]
        return Answer(coefs[:-1, -1], coefs[-1, -1])

    def sklearn_path(tol: float) -> Answer:
        mean = p.X.mean(axis=0)
        w = sk.lasso_path(p.X - mean, p.y - p.y.mean(), alphas=p.alphas / 2, tol=tol, max_iter=50_000)[1][:, -1]
        return Answer(w, p.y.mean() - mean @ w)

    def huber(tol: float) -> Answer:  # skglm's Huber loss is half of ours
        parts = skglm.datafits.Huber(DELTA), skglm.penalties.L1_plus_L2(p.alpha / 2, 0.0)
        return fitted(skglm.GeneralizedLinearEstimator(*parts, skglm.solvers.AndersonCD(tol=tol)))

    def hinge(tol: float) -> Answer:  # liblinear penalises the intercept; intercept_scaling makes that negligible
        return fitted(LinearSVC(C=C, loss="hinge", tol=tol, intercept_scaling=3, max_iter=10**6, random_state=0))

    def median(tol: float) -> Answer:
        params = sm.QuantReg(p.y, sm.add_constant(p.X)).fit(q=0.5, p_tol=tol).params
        return Answer(params[1:], params[0])

    if p.alphas is not None:
        paths = {"skglm": Peer(skglm_path), "scikit-learn": Peer(sklearn_path)}
        return {"scikit-learn LassoCV": Peer(lasso_cv)} if p.folds else paths
    if p.loss != "logistic":
        return {
            "mse": {
                "scikit-learn cholesky": Peer(lambda _: fitted(sk.Ridge(n * p.alpha / 2, solver="cholesky")), (0,))
            },
            "huber": {"skglm": Peer(huber)},
            "hinge": {"liblinear": Peer(hinge)},
            "absolute": {"statsmodels": Peer(median)},
        }[p.loss]
    narrow = p.X.shape[1] < 1000
    chosen = {"glum": Peer(glum_logistic)} if narrow and p.y.max() == 1 else {}
    if p.l1_ratio:
        return chosen | ({"liblinear": logistic("liblinear", intercept_scaling=3)} if sp.issparse(p.X) else {})
    if chosen:
        return chosen | {f"scikit-learn {name}": logistic(name) for name in ("newton-cholesky", "lbfgs")}
    dual = logistic("liblinear", dual=True, intercept_scaling=1)._replace(tolerances=(10, 1, 0.1, 0.01))
    return {"scikit-learn newton-cg": logistic("newton-cg")} | ({"liblinear dual": dual} if sp.issparse(p.X) else {})
