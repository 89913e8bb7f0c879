"""torchlin and each peer, set up to minimise the same J."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import torchlin
from benchmarks.workloads import DELTA, POWERS, Fit, Problem


class Answer(NamedTuple):
    coef: np.ndarray
    intercept: Any
    alpha: float | None = None
    """The α that cross-validation chose."""
    path: Sequence[Fit] = ()
    """The fit at each α of a path."""
    seconds: float | None = None
    """The time, if a peer has measured it in a process of its own."""

    @classmethod
    def along(cls, coefs: np.ndarray, intercepts: np.ndarray) -> "Answer":
        path = list(zip(coefs, intercepts, strict=True))
        return cls(*(path[-1] if path else (coefs, intercepts)), path=path)


class Peer(NamedTuple):
    solve: Callable[[float], Answer]
    tolerances: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
    """From the loosest."""
    missing: str = ""
    """Why it cannot run on this machine."""


def ours(p: Problem, tol: float = 1e-6) -> Answer:
    """The whole public call, from the constructor to the coefficients, with its checks and its certificate."""
    penalty = "none" if p.alpha == 0 else "l1" if p.l1_ratio else "l2"
    options: dict[str, Any] = {"loss": p.loss, "penalty": penalty, "alpha": p.alpha, "standardize": False, "tol": tol}
    if p.groups is not None:
        options |= {"penalty": "group", "penalty_groups": p.groups}
    if p.folds:
        options |= {"alpha": "cv", "cv": p.folds} | ({} if p.alphas is None else {"alphas": p.alphas})
    model = torchlin.LinearClassifier(**options) if p.classes else torchlin.LinearRegressor(delta=DELTA, **options)
    if p.alphas is not None and not p.folds:
        path = torchlin.regularization_path(model, p.X, p.y, alphas=p.alphas)
        return Answer.along(path.coefs, path.intercepts)
    model.fit(p.X, p.y)
    return Answer(model.coef_, model.intercept_, model.alpha_ if p.folds else None)


def peers(p: Problem) -> dict[str, Peer]:
    """The solvers that can be the fastest for a generated problem, or for one of `SINGLE_FITS`."""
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


def real_job_peers(p: Problem) -> dict[str, Peer]:
    """The tools that people would otherwise use for a real job. Cross-validation keeps their default tolerances."""
    from sklearn import linear_model as sk
    from sklearn.svm import LinearSVC

    n = len(p.y)

    def fitted(estimator: Any) -> Answer:
        return Answer(estimator.fit(p.X, p.y).coef_, estimator.intercept_)

    def as_it_is(kind: Any, **settings: Any) -> dict[str, Peer]:
        return {f"scikit-learn {kind.__name__}": Peer(lambda _: fitted(kind(**settings)), (0,))}

    def tuned(kind: Any, loosest: int, **settings: Any) -> Peer:
        tolerances = tuple(10.0**-k for k in range(loosest, 8))
        return Peer(lambda tol: fitted(kind(C=1 / (n * p.alpha), tol=tol, max_iter=5000, **settings)), tolerances)

    thresholds = (1e-7,) if p.folds else (1e-7, 1e-9, 1e-11)
    if p.groups is not None:
        return {"adelie": _adelie(p, thresholds)}
    if p.loss in POWERS:
        chosen = {"glum": _glum(p), "glmnet": Peer(partial(_glmnet, p), thresholds, _glmnet_missing())}
        return chosen | ({"adelie": _adelie(p, thresholds)} if p.loss == "poisson" else {})
    if p.l1_ratio:
        chosen = {"glmnet": Peer(partial(_glmnet, p), thresholds, _glmnet_missing())}
        if not p.folds and p.classes <= 2:
            chosen["adelie"] = _adelie(p, thresholds)
        return chosen | (as_it_is(sk.LassoCV, alphas=p.alphas / 2, cv=p.folds) if p.folds and not p.classes else {})
    if p.folds and p.classes:
        Cs = 1 / ((1 - 1 / len(p.folds)) * n * p.alphas)
        return as_it_is(sk.LogisticRegressionCV, Cs=Cs, cv=p.folds, scoring="neg_log_loss", max_iter=1000)
    if p.folds:  # by leave-one-out, which is its default and its fastest way
        return as_it_is(sk.RidgeCV, alphas=n * p.alphas / 2)
    if p.loss == "squared_hinge":
        sides = {"primal": False, "dual": True}
        return {f"LinearSVC {side}": tuned(LinearSVC, 0, dual=dual, random_state=0) for side, dual in sides.items()}
    if p.classes:
        solvers = ["lbfgs", "newton-cg"] + ["newton-cholesky"] * (p.X.shape[1] * p.classes < 1000)
        return {f"scikit-learn {solver}": tuned(sk.LogisticRegression, 2, solver=solver) for solver in solvers}
    return as_it_is(sk.Ridge, alpha=n * p.alpha / 2)


def _lambdas(p: Problem) -> np.ndarray:
    """The path in the terms of glmnet and adelie, whose squared error is half of ours."""
    return (np.array([p.alpha]) if p.alphas is None else p.alphas) / (2 if p.loss == "mse" else 1)


def _glum(p: Problem) -> Peer:
    def solve(tol: float) -> Answer:
        import glum

        settings = {"family": glum.TweedieDistribution(POWERS[p.loss]), "link": "log", "l1_ratio": p.l1_ratio}
        settings |= {"alpha": p.alpha} if p.alphas is None else {"alpha": p.alphas.tolist(), "alpha_search": True}
        model = glum.GeneralizedLinearRegressor(gradient_tol=tol, max_iter=1000, **settings).fit(p.X, p.y)
        if p.alphas is None:
            return Answer(model.coef_, model.intercept_)
        return Answer.along(model.coef_path_, model.intercept_path_)

    return Peer(solve, missing="" if importlib.util.find_spec("glum") else "it is not installed")


@cache
def _glmnet_missing() -> str:
    if shutil.which("Rscript") is None:
        return "Rscript is not on the PATH"
    failed = subprocess.run(["Rscript", "-e", "library(glmnet)"], capture_output=True).returncode
    return "R has no package glmnet" if failed else ""


def _glmnet(p: Problem, tol: float) -> Answer:
    files, columns = {"y": p.y.astype(float), "lambda": _lambdas(p)}, p.X.shape[1]
    if p.folds:
        files["fold"] = np.zeros(len(p.y), np.int32)
        for number, (_, test) in enumerate(p.folds, start=1):
            files["fold"][test] = number
    if sp.issparse(p.X):
        X = sp.csc_matrix(p.X, dtype=float)
        files |= {"x": X.data, "indices": X.indices.astype(np.int32), "indptr": X.indptr.astype(np.int32)}
    else:
        files["x"] = np.asarray(p.X.T, float)
    family = p.loss if p.loss in POWERS else {0: "gaussian", 2: "binomial"}.get(p.classes, "multinomial")
    with tempfile.TemporaryDirectory() as folder:
        for name, values in files.items():
            values.tofile(Path(folder, name))
        command = ["Rscript", Path(__file__).with_name("glmnet.R"), folder, str(columns), family, str(tol)]
        command.append(str(p.l1_ratio))
        seconds = float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        path = np.fromfile(Path(folder, "coef")).reshape(p.classes if p.classes > 2 else 1, -1, columns + 1)
    return Answer.along(path[..., 1:].swapaxes(0, 1), path[..., 0].T)._replace(seconds=seconds)


def _adelie(p: Problem, tolerances: tuple[float, ...]) -> Peer:
    """It is given X in the layout that it prefers, and the conversion is not timed.

    From a cold start its steps on the logistic loss can diverge, so a single such fit ends a path of five values.
    """
    lambdas = _lambdas(p) * (np.geomspace(10, 1, 5) if p.classes and p.alphas is None else 1)

    def solve(tol: float) -> Answer:
        family = getattr(adelie.glm, {"mse": "gaussian", "logistic": "binomial"}.get(p.loss, p.loss))(p.y.astype(float))
        penalty = {"alpha": p.l1_ratio, "groups": None if p.groups is None else np.unique(p.groups, True)[1]}
        whole_path = {"early_exit": False, "adev_tol": 1, "progress_bar": False}
        state = adelie.grpnet(X, family, lmda_path=lambdas, tol=tol, irls_tol=tol, **penalty, **whole_path)
        return Answer.along(state.betas.toarray(), state.intercepts)

    os.environ.setdefault("OMP_PROC_BIND", "FALSE")  # adelie would tie this process, and so every later peer, to a core
    try:
        import adelie
    except ImportError as error:
        return Peer(solve, tolerances, f"it cannot be imported ({error})")
    X = adelie.matrix.sparse(sp.csc_matrix(p.X, dtype=float)) if sp.issparse(p.X) else np.asfortranarray(p.X, float)
    return Peer(solve, tolerances)
