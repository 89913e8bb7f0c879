"""Problems large enough for row samples, smoothing, working sets and conjugate gradients."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

from tests.problem.cases import scaled_problem
from tests.reference import CLASSIFICATION, L1_RATIO, REGRESSION, Case, make_data
from torchlin.solvers.nonsmooth.smoothing import SmoothedNewton
from torchlin.solvers.smooth.lbfgs import Lbfgs
from torchlin.solvers.smooth.newton import Newton
from torchlin.solvers.smooth.subsample import Minorant


@pytest.mark.parametrize("penalty", L1_RATIO)
@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
def test_copies_of_few_rows_have_their_optimum(loss, penalty):
    """Forty thousand rows with heavy tails and a rare level, whose answer CVXPY gives from 400 weighted ones."""
    rng, (X, y) = np.random.default_rng(1), make_data(loss, rows=400, columns=8, seed=1)
    X = np.column_stack([X * np.exp(rng.standard_normal(X.shape)), np.arange(400) < 8])
    copies = np.where(np.arange(400) < 8, 1, rng.integers(1, 200, 400))
    few = Case(X, y, loss, penalty, 1e-3, copies.astype(float))
    model, optimum = few.model().fit(X.repeat(copies, axis=0), y.repeat(copies)), few.optimum()
    assert model.report_.converged
    assert few.objective(model.coef_, model.intercept_) - optimum <= model.report_.gap + 1e-11 * optimum


@pytest.mark.parametrize("max_iter", [1, 2, None])
@pytest.mark.filterwarnings("ignore::torchlin.ConvergenceWarning")
def test_softmax_on_many_unequal_classes(max_iter):
    X, y = make_data("logistic", rows=3000, columns=40, classes=15)
    y = np.where(np.arange(3000) % 4 < 3, y % 2, y)
    case = Case(X, y, "logistic", "l2", 1e-3, standardize=False)
    peer = LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-10).fit(X, y)
    report = case.fit(max_iter=max_iter).report_
    assert (report.solver, report.converged or max_iter is not None) == ("lbfgs", True)
    assert report.objective - case.objective(peer.coef_, peer.intercept_) <= report.gap


def test_no_step_of_lbfgs_ends_at_a_point_evaluated_in_float32():
    case = Case(*make_data("logistic", rows=3000, columns=40, classes=15), "logistic", "l2", 1e-3)
    problem, scaling = scaled_problem(case)
    solver = Lbfgs(problem)
    assert solver.may_round
    while not solver.done:
        solver.step()
        assert solver.objective == pytest.approx(case.objective(*scaling.to_user(solver.weights)), rel=1e-13)
    assert solver.proved


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("loss", ["mse", "logistic", "hinge"])
def test_sparse_rows_are_never_made_dense(loss, penalty):
    """Dense, these rows would take 1.6 GB."""
    rng, n, d = np.random.default_rng(0), 4000, 50_000
    X = sp.csr_array((np.ones(8 * n), (np.arange(8 * n) // 8, (d ** rng.random(8 * n)).astype(int))), shape=(n, d))
    scores = X @ rng.standard_normal(d) + rng.standard_normal(n)
    model = Case(X, None, loss, penalty, 0.02).model().fit(X, scores if loss == "mse" else scores > np.median(scores))
    assert model.report_.converged
    assert not model.coef_.ravel()[X.sum(axis=0) == 0].any()


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_levels_that_a_row_sample_misses_cost_few_steps(penalty):
    """Two sets of one-hot columns, each collinear with the intercept, whose rarest levels have a handful of rows."""
    rng, n = np.random.default_rng(0), 30_000
    X = np.hstack([np.eye(25)[rng.geometric(0.3, n).clip(1, 25) - 1] for _ in range(2)])
    y = X @ rng.standard_normal(50) + rng.logistic(size=n) > 0
    report = Case(X, y, "logistic", penalty, 1e-4, standardize=False).fit(tol=1e-9).report_
    assert report.converged
    assert report.iterations <= 10


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 6])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize(("loss", "classes"), [("huber", 2), ("logistic", 2), ("logistic", 3), ("squared_hinge", 2)])
def test_a_sample_never_proves_too_much_and_near_the_optimum_proves_enough(loss, classes, penalty, intercept, steps):
    X, y = make_data(loss, rows=600, classes=classes)
    case = Case(X, y, loss, penalty, weight=np.arange(600) % 4 * 1.0, intercept=intercept)
    problem, optimum = scaled_problem(case)[0], case.optimum()
    point = Newton(problem).descend(0.0, 2 * steps).point
    minorant = Minorant(problem, point, problem.rows.take(np.arange(0, 600, 3)))
    bounds = [minorant.bound(Newton(minorant.problem, point.weights).descend(0.0, inner).weights) for inner in (0, 8)]
    assert max(bounds) <= optimum * (1 + 1e-12)
    assert steps < 6 or bounds[1] >= optimum * (1 - 1e-8)


@pytest.mark.parametrize("loss", ["mse", "huber", "logistic", "squared_hinge"])
def test_sparse_one_hot_columns_need_no_penalty(loss):
    """Each set is collinear with the intercept, and the long sums of a sparse Gram matrix blur that."""
    rng, n = np.random.default_rng(0), 200_000
    X = np.hstack([np.eye(3)[rng.geometric(0.6, n).clip(1, 3) - 1] for _ in range(10)])
    y = X @ rng.standard_normal(30) / 2 + rng.logistic(size=n)
    y = y if loss in REGRESSION else y > np.median(y)
    dense, sparse = (Case(X, None, loss, "none").model().fit(rows, y) for rows in (X, sp.csr_array(X)))
    assert sparse.report_.converged
    assert sparse.report_.objective == pytest.approx(dense.report_.objective, rel=2e-6)
    assert sparse.coef_ == pytest.approx(dense.coef_, abs=0.01)


@pytest.mark.parametrize(("loss", "penalty"), [("absolute", "none"), ("quantile", "l2"), ("hinge", "l2")])
def test_the_exact_loss_on_the_rows_near_the_kink_gives_the_optimum_of_all_rows(loss, penalty):
    X, y = make_data(loss, rows=2500, columns=5)
    case = Case(X, y, loss, penalty, 1e-2, weight=np.arange(2500) % 4 * 1.0)
    solver, optimum = SmoothedNewton(scaled_problem(case)[0]), case.optimum()
    while not solver.tried_exact and not solver.stalled:
        solver.step(certify=True)
        assert solver.bound <= optimum * (1 + 1e-9)
    assert solver.tried_exact
    assert solver.objective - solver.bound <= 1e-6 * optimum


@pytest.mark.parametrize("loss", ["absolute", "hinge"])
def test_a_kink_needs_under_a_quarter_of_tall_rows_in_extra_memory(loss):
    X, y = make_data(loss, rows=120_000, columns=50)
    model = Case(X, y, loss, "l2", 1e-4).model()
    model.fit(X[:20_000], y[:20_000])  # so that compiling is not counted
    tracemalloc.start()
    try:
        assert model.fit(X, y).report_.converged
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()
