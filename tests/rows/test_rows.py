"""Every back end, held to a few lines of NumPy and to the others."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose

from tests.problem.cases import scaled_problem
from tests.reference import CLASSIFICATION, L1_RATIO, REGRESSION, Case, make_data
from torchlin.objective.arrays import to_numpy
from torchlin.objective.losses import SquaredError
from torchlin.rows import Rows
from torchlin.rows.canonical import canonical
from torchlin.rows.coordinates import Coordinates
from torchlin.solvers import make_solver

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=no_gpu)]


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, np.float32, sp.csr_array, torch.tensor])
@pytest.mark.parametrize("outputs", [1, 3, 6])
@pytest.mark.parametrize("intercept", [True, False])
def test_questions(store, outputs, intercept):
    rng, n = np.random.default_rng(0), 20_001  # several chunks
    X = (rng.standard_normal((n, 9)) * (rng.random((n, 9)) < 0.5)).astype(np.float32).astype(float)
    y, weight, factor = rng.standard_normal((n, outputs)), rng.integers(3, size=n), rng.random(n)
    rows, share = Rows.of(store(X), y, weight), weight / weight.sum()
    mean, variance = rows.moments()
    assert_allclose([mean, variance], [share @ X, share @ (X - share @ X) ** 2])

    rows = rows.replace(coordinates=Coordinates(mean + 1, variance, intercept))
    Z = np.column_stack([(X - mean - 1) * variance, np.ones((n, int(intercept)))])
    W = rng.standard_normal((outputs, rows.width))
    residual = Z @ W.T - y
    value, gradient, _ = rows.evaluate(SquaredError(), W)
    assert_allclose(to_numpy(rows.scores(W)), Z @ W.T, atol=1e-12)
    assert_allclose(value, share @ (residual**2).sum(axis=1))
    assert_allclose(gradient, 2 * residual.T * share @ Z)
    assert_allclose(rows.gram(), Z.T * share @ Z)
    assert_allclose(rows.gram(rows.matrix.array(factor)), Z.T * share * factor @ Z)
    assert_allclose(rows.gram_diagonal(rows.matrix.array(factor)), share * factor @ Z**2)
    assert_allclose(rows.target_products()[0], y.T * share @ Z)
    assert_allclose(rows.take(np.arange(5, 200)).row_products(W[0]), Z[5:200] * W[0] @ Z[5:200].T, atol=1e-12)


@pytest.mark.parametrize("index", [[], [0], [1, 4, 5], list(range(7))], ids=["none", "first", "some", "all"])
@pytest.mark.parametrize(("value_type", "index_type"), [(np.float64, np.int32), (np.float32, np.int64)])
def test_some_columns_of_a_run_of_sparse_rows(index, value_type, index_type):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((40, 7)) * (rng.random((40, 7)) < 0.3)).astype(value_type)
    stored = sp.csr_array(X)
    stored.indices, stored.indptr = stored.indices.astype(index_type), stored.indptr.astype(index_type)
    part = Rows.of(stored, np.zeros((40, 1))).matrix.rows(slice(5, 30)).columns(np.array(index, int))
    np.testing.assert_array_equal(part.raw(), X[5:30, index])
    assert part.size == np.count_nonzero(X[5:30, index])


@pytest.mark.parametrize("outputs", [1, 5])
def test_products_of_sparse_rows_that_are_wide_enough_to_be_prefetched(outputs):
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.standard_normal((30, 40_000)) * (rng.random((30, 40_000)) < 0.002))
    matrix = Rows.of(X, np.zeros((30, 1))).matrix
    W, u = rng.standard_normal((outputs, 40_001)), rng.standard_normal((30, outputs))
    assert_allclose(matrix.times(W), X @ W[:, :-1].T + W[:, -1])
    assert_allclose(matrix.correlate(u), np.column_stack([u.T @ X, u.sum(axis=0)]))


def solve_in_torch(case, device):
    problem, scaling = scaled_problem(case, features=torch.tensor(case.X, device=device))
    solver = make_solver("auto", problem).run()
    assert solver.proved
    return scaling.to_user(solver.weights)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("penalty", L1_RATIO)
@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
def test_plain_torch_finds_the_tuned_optimum(loss, penalty, device):
    case = Case(*make_data(loss, classes=3), loss, penalty)
    assert case.objective(*solve_in_torch(case, device)) == pytest.approx(case.fit().report_.objective, rel=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("loss", "penalty", "shape"),
    [
        ("hinge", "l2", {"rows": 20_000, "columns": 12}),
        ("logistic", "l1", {"rows": 20_000, "columns": 12}),
        ("logistic", "l2", {"rows": 2000, "columns": 110, "classes": 4}),
        ("huber", "l2", {"rows": 40, "columns": 1100}),
        ("mse", "l1", {"rows": 40, "columns": 1100}),
    ],
)
def test_plain_torch_follows_the_paths_of_large_problems(loss, penalty, shape, device):
    case = Case(*make_data(loss, **shape), loss, penalty)
    assert case.objective(*solve_in_torch(case, device)) == pytest.approx(case.fit().report_.objective, rel=1e-6)


@no_gpu
@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
def test_tensors_on_a_gpu_stay_there(loss):
    case = Case(*make_data(loss), loss, "l2")
    X = torch.tensor(case.X, device="cuda")
    model = case.model().fit(X, case.y)
    assert model(X).is_cuda
    assert_allclose(model.predict(X).cpu(), case.fit().predict(case.X), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 5), (7, 1), (70, 33), (6, 1300)])
@pytest.mark.parametrize("outputs", [2, 3, 17])
def test_products_with_several_outputs_take_any_number_of_rows(shape, outputs):
    rng = np.random.default_rng(0)
    X, u, W = (rng.standard_normal(size) for size in (shape, (shape[0], outputs), (outputs, shape[1] + 1)))
    rows, Z = Rows.of(X, u, origin=np.ones(shape[1])), np.column_stack([X - 1, np.ones(len(X))])
    assert_allclose(rows.scores(W), Z @ W.T, atol=1e-11)
    assert_allclose(rows.correlate(u), u.T @ Z / len(X), atol=1e-11)
    assert_allclose(rows.evaluate(SquaredError(), W)[1], 2 * (Z @ W.T - u).T @ Z / len(X), atol=1e-9)


@pytest.mark.parametrize("length", [0, 1, 40, 300])
@pytest.mark.parametrize("replace", [False, True])
def test_unsorted_and_repeated_entries_become_canonical_in_a_copy(length, replace):
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.choice(320, length, replace=replace) for _ in range(5)])
    X = sp.csr_array((rng.standard_normal(5 * length), columns.copy(), length * np.arange(6)), (5, 320))
    found = canonical(X)
    assert all((np.diff(row) > 0).all() for row in np.split(found.indices, found.indptr[1:-1]))
    assert_allclose(found.toarray(), X.toarray())
    assert (X.indices == columns).all()


@pytest.mark.parametrize("arrange", [np.asarray, np.sort, np.round], ids=["shuffled", "sorted", "tied"])
def test_the_weighted_median_of_many_rows_is_numpys(arrange):
    rng = np.random.default_rng(0)
    values, weight = arrange(3 * rng.standard_cauchy(150_001))[:, None], rng.integers(4, size=150_001)
    expected = np.quantile(values, 0.5, axis=0, weights=weight, method="inverted_cdf")
    assert Rows.of(values, values, weight).median(values) == expected


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_rows_are_copied_exactly_where_scipy_finds_them_out_of_order(kind):
    rng, copies = np.random.default_rng(0), 0
    for _ in range(300):
        starts = np.append(0, rng.integers(3, size=4).cumsum()).astype(kind)
        parts = rng.standard_normal(starts[-1]), rng.integers(4, size=starts[-1]).astype(kind), starts
        X, twin = (sp.csr_array(parts, (4, 4), copy=True) for _ in range(2))
        assert (canonical(X) is X) == twin.has_canonical_format
        copies += not twin.has_canonical_format
    assert 50 < copies < 250
