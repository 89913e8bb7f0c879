"""Dual coordinate ascent, held to CVXPY and to scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import LogisticRegression

from tests.distributed.threads import in_ranks, uneven
from tests.problem.cases import scaled_problem, standardised
from tests.reference import Case, make_data
from torchlin.rows import Rows
from torchlin.solvers import make_solver
from torchlin.solvers.dual_ascent import DualAscent


def wide_case(loss, penalty="l2", classes=2, **settings):
    X, y = make_data(loss, rows=30, columns=40, classes=classes, density=0.2)
    return Case(X, y, loss, penalty, weight=np.arange(30) % 4 * 1.0, **settings)


def text(classes, rows=400, words=1200):
    """Rows of unit length, whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    columns = (words ** rng.random(20 * rows)).astype(np.int32)
    X = sp.csr_array(
        (np.full(20 * rows, 20**-0.5), (np.arange(20 * rows, dtype=np.int32) // 20, columns)), (rows, words)
    )
    return X, (X @ rng.standard_normal((words, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def assert_reaches_the_optimum(case, features=None):
    (problem, scaling), optimum = scaled_problem(case, features=features), case.optimum()
    solver = DualAscent(problem)
    solver._newton_is_faster = lambda: False
    while not solver.done and solver.iterations < 200:
        solver.step()
        assert solver.bound <= optimum * (1 + 1e-12)
    assert solver.proved
    assert case.objective(*scaling.to_user(solver.weights)) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize(("intercept", "standardize"), [(True, True), (False, False)])
@pytest.mark.parametrize(
    ("loss", "penalty", "classes"),
    [
        ("logistic", "l2", 2),
        ("logistic", "l2", 5),
        ("cross_entropy", "l2", 3),
        ("squared_hinge", "elasticnet", 3),
        ("hinge", "l2", 2),
        ("huber", "l2", 2),
        ("quantile", "elasticnet", 2),
    ],
)
def test_every_bound_is_true_and_the_last_proves_the_optimum(loss, penalty, classes, intercept, standardize):
    assert_reaches_the_optimum(wide_case(loss, penalty, classes, intercept=intercept, standardize=standardize))


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, torch.tensor])
def test_dense_rows_in_any_storage(store):
    case = wide_case("hinge", "elasticnet", classes=3)
    assert_reaches_the_optimum(case, store(case.dense))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_sparse_column_whose_mean_dwarfs_its_spread(intercept):
    case = wide_case("squared_hinge", intercept=intercept, standardize=intercept)
    case.X = sp.csr_array(np.column_stack([case.dense, 2 + np.arange(30) / 1000]))
    assert_reaches_the_optimum(case)


@pytest.mark.parametrize(("loss", "penalty"), [("logistic", "l2"), ("hinge", "elasticnet")])
def test_uneven_shards_reach_the_optimum(loss, penalty):
    case = wide_case(loss, penalty, classes=3)
    (standardisation, whole), penalised = standardised(case), scaled_problem(case)[0]

    def solve(comm):
        own = uneven(comm, 30)
        rows = Rows.of(case.X[own], whole.target[own], case.weight[own], comm=comm)
        problem, scaling = standardisation.problem_of(*standardisation.centre_target(rows))
        solver = DualAscent(problem.changed(alpha=case.alpha, regulariser=penalised.regulariser)).run()
        return solver.proved, case.objective(*scaling.to_user(solver.weights))

    assert in_ranks(solve, 3) == 3 * [(True, pytest.approx(case.optimum(), rel=1e-6))]


@pytest.mark.parametrize(("scale", "solver"), [(0.1, "dual"), (1000, "newton")])
@pytest.mark.parametrize("classes", [2, 3])
def test_newton_takes_over_only_if_a_raw_column_dwarfs_the_words(classes, scale, solver):
    X, y = text(classes)
    X = sp.csr_array(sp.hstack([X, scale * np.random.default_rng(1).random((400, 1))]))
    case = Case(X, y, "logistic", "l2", 1e-3, standardize=False)
    peer, report = LogisticRegression(C=2.5, solver="newton-cg", tol=1e-8).fit(X, y), case.fit().report_
    assert (report.solver, report.converged) == (solver, True)
    assert report.objective - case.objective(peer.coef_, peer.intercept_) <= report.gap


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_a_start_at_the_optimum_needs_one_pass(loss, monkeypatch):
    problem = scaled_problem(Case(*text(3), loss, "l2", 1e-3, standardize=False))[0]
    solver = make_solver("auto", problem, make_solver("auto", problem.changed(tol=1e-12)).run().weights)
    run, passes = solver.passes.run, []
    monkeypatch.setattr(solver.passes, "run", lambda *arguments: passes.append(1) or run(*arguments))
    assert solver.run().proved
    assert len(passes) == 1


def test_it_resumes_a_checkpoint_with_one_part_per_class():
    problem = scaled_problem(Case(*text(3), "squared_hinge", "l2", 1e-3))[0]
    stored, solver = make_solver("newton", problem).run(2), make_solver("auto", problem)
    solver.load_state_dict(stored.state_dict())
    assert (solver.name, solver.objective) == ("dual", pytest.approx(stored.objective))
    assert solver.run().proved
