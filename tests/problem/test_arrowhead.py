"""The preconditioner for one-hot rows, held to the Hessian written out in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from tests.problem.cases import scaled_problem
from tests.reference import Case
from torchlin.problem.arrowhead import Arrowhead
from torchlin.solvers import make_solver


def one_hot(*variables):
    rows = np.arange(len(variables[0]), dtype=np.int32)
    return sp.csr_array(sp.hstack([sp.csr_array((np.ones(len(rows)), (rows, np.int32(v)))) for v in variables]))


@pytest.mark.parametrize(("frequent", "is_exact"), [(7, True), (5, False)])
def test_it_is_never_below_the_hessian_and_equal_with_one_rare_value_per_row(frequent, is_exact):
    rng = np.random.default_rng(0)
    # A constant column, one whose mean dwarfs its spread, and variables with 3, 2 and 12 levels, one of them unused.
    levels = one_hot(rng.integers(3, size=200), rng.integers(2, size=200), 1 + rng.integers(11, size=200))
    X = np.column_stack([np.ones(200), 100 + rng.random(200), levels.toarray()])
    case = Case(sp.csr_array(X), rng.integers(2, size=200), "logistic", "l2", weight=np.arange(200) % 3 * 1.0)
    (problem, scaling), curvature = scaled_problem(case), rng.random(200)
    Z, ridge = np.column_stack([(X - scaling.shift) * scaling.gain, np.ones(200)]), problem.penalty.curvature
    hessian = Z.T * case.share * curvature @ Z + np.diag(ridge)
    inverse = Arrowhead(problem.rows, curvature, np.arange(frequent)).inverse(ridge)
    product = np.vstack([inverse(row[None]) for row in hessian])
    values = np.linalg.eigvals(product).real
    assert 0 < values.min() <= values.max() < 1 + 1e-8
    if is_exact:
        assert_allclose(product, np.eye(len(hessian)), atol=1e-8)


def test_nested_levels_need_about_one_product_per_step():
    rng, n = np.random.default_rng(0), 30_000
    plane = rng.integers(1100, size=n)
    X = one_hot(plane % 5, rng.geometric(0.5, n).clip(1, 12) - 1, plane)
    case = Case(X, X @ rng.standard_normal(X.shape[1]) + rng.logistic(size=n) > 0, "logistic", "l2", 1e-4)
    case.standardize = False
    problem, scaling = scaled_problem(case)
    solver, peer = make_solver("auto", problem).run(), LogisticRegression(C=1 / 3, solver="newton-cg", tol=1e-9)
    assert solver.proved
    assert solver.products <= 2 * solver.iterations
    assert_allclose(scaling.to_user(solver.weights)[0], peer.fit(X, case.y).coef_, atol=5e-3)
