"""At a fixed rate on raw columns, each method takes the steps of a few lines of NumPy, however the rows are stored."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from torchlin.objective.losses import Logistic, Softmax, SquaredError
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows, stochastic
from torchlin.rows.coordinates import Coordinates
from torchlin.solvers import make_solver

N, D, EPOCHS = 45, 7, 3
STORAGES = {"dense": np.asarray, "sparse": sp.csr_array, "fortran": np.asfortranarray, "torch": torch.as_tensor}
PENALISED = np.append(np.ones(D), 0.0)

rng = np.random.default_rng(0)
X = rng.normal(size=(N, D)) * (rng.random((N, D)) < 0.25)
X[:, 0] = rng.normal(2, 0.3, N)  # a full column among the sparse ones
Z = np.column_stack([X, np.ones(N)])
Y = X @ rng.normal(size=(D, 2)) + rng.normal(size=(N, 2))


@pytest.fixture(params=STORAGES)
def storage(request, monkeypatch):
    monkeypatch.setattr(stochastic, "BLOCK", 100)  # so that gathered blocks end in the middle of a batch
    return STORAGES[request.param]


def solve(name, features, alpha=0.0, l1_ratio=0.0, lr=None, loss=None, target=Y, outputs=2, start=None, **options):
    standardisation = Standardisation(
        loss or SquaredError(), outputs, standardize=False, intercept=True, tol=1e-12, raw=True
    )
    problem = standardisation.problem_of(*standardisation.centre_target(Rows.of(features, target))).problem
    solver = make_solver(
        name, problem.changed(alpha=alpha, regulariser=ElasticNetPenalty(l1_ratio)), start, lr=lr, options=options
    )
    return solver.run(EPOCHS).weights


def draws(sampling, seed=0):
    for epoch in range(EPOCHS):
        generator = np.random.default_rng([seed, epoch])
        yield generator.permutation(N) if sampling == "shuffle" else generator.integers(N, size=N)


def gradient(w, rows):
    return 2 * (Z[rows] @ w.T - Y[rows]).T @ Z[rows] / len(rows)


def soft(w, threshold):
    return np.sign(w) * np.maximum(abs(w) - threshold, 0)


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(actual == 0, expected == 0)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize(("name", "options"), [("gd", {}), ("sgd", {"batch_size": N}), ("sgd", {"batch_size": 10 * N})])
def test_a_step_on_all_rows_is_a_proximal_gradient_step(storage, name, options, l1_ratio):
    w = np.zeros((2, D + 1))
    for _ in range(EPOCHS):
        w -= 0.05 * (gradient(w, np.arange(N)) + 0.4 * (1 - l1_ratio) * PENALISED * w)
        w = soft(w, 0.05 * 0.4 * l1_ratio * PENALISED)
    assert_same(solve(name, storage(X), 0.4, l1_ratio, lr=0.05, **options), w)


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(
    ("settings", "rate"),
    [({"lr": 0.02}, lambda t: 0.02), ({"t0": 2, "t1": 50}, lambda t: 2 / (t + 50))],
    ids=["constant", "falling"],
)
def test_sgd_takes_the_textbook_steps(storage, sampling, batch_size, settings, rate):
    w, t = np.zeros((2, D + 1)), 0
    for order in draws(sampling, seed=3):
        for batch in np.split(order, range(batch_size, N, batch_size)):
            w -= rate(t) * (gradient(w, batch) + 0.3 * PENALISED * w)
            t += 1
    assert_same(solve("sgd", storage(X), 0.3, batch_size=batch_size, sampling=sampling, seed=3, **settings), w)


def test_sgd_takes_the_steps_of_the_cumulative_penalty(storage):
    """The form in which it is usually given: each weight is owed the total penalty less what it has received."""
    w = np.zeros((2, D + 1))
    for order in draws("shuffle"):
        total, received = 0.0, np.zeros_like(w)
        for i in order:
            total += 0.02 * 0.3 * PENALISED
            half = w - 0.02 * gradient(w, [i])
            w = np.where(half > 0, (half - total - received).clip(0), (half + total - received).clip(None, 0))
            received += w - half
    assert (w == 0).any()
    assert_same(solve("sgd", storage(X), 0.3, 1.0, lr=0.02), w)


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(
    ("alpha", "l1_ratio", "factors"),
    [
        (0.1, 1.0, np.linspace(0.2, 2, D)),
        (0.3, 0.5, np.arange(D) % 2),
        (45.0, 0.002, np.ones(D)),
        (60.0, 0.0, np.ones(D)),
        (60.0, 0.001, np.where(np.arange(D) % 2, 1.0, 0.1)),
    ],
    ids=["unequal l1", "l2 on some columns", "a decay that would underflow", "all signs flip", "some signs flip"],
)
@pytest.mark.parametrize(("centre", "intercept"), [(0.0, True), (2.0, True), (0.0, False)])
def test_sgd_takes_the_same_steps_on_sparse_and_dense_rows(alpha, l1_ratio, factors, batch_size, centre, intercept):
    width = D + intercept
    penalty = ElasticNetPenalty(l1_ratio).scaled(alpha, np.append(factors, 0.0)[:width], np.ones(width))
    order, results = np.tile(np.arange(N), 10), []
    for features in (X, sp.csr_array(X)):
        rows = Rows.of(features, Y, origin=np.zeros(D))
        rows.coordinates = Coordinates(centre * np.eye(D)[0], np.ones(D), intercept)
        row_pass = stochastic.RowPass(rows, SquaredError(), penalty, np.ones(width), largest_rate=0.02)
        results.append(row_pass.sgd(np.zeros((2, width)), order, np.ones(N), batch_size, np.full(len(order), 0.02)))
    assert results[0][:, 1:-1].any()
    assert_same(*results)


def test_sgd_takes_the_textbook_steps_for_softmax(storage):
    classes, w = np.arange(N) % 3, np.zeros((3, D + 1))
    for order in draws("shuffle"):
        for i in order:
            p = np.exp(w @ Z[i])
            w -= 0.1 * (np.outer(p / p.sum() - np.eye(3)[classes[i]], Z[i]) + 0.05 * PENALISED * w)
    assert_same(solve("sgd", storage(X), 0.05, lr=0.1, loss=Softmax(), target=classes[:, None], outputs=3), w)


@pytest.mark.parametrize("alpha", [0.0, 0.3, 60.0], ids=["none", "l2", "l2 that flips the sign"])
def test_sag_takes_the_textbook_steps(storage, alpha):
    w, memory = np.zeros((2, D + 1)), np.zeros((N, 2, D + 1))
    for order in draws("replacement"):
        for i in order:
            memory[i] = gradient(w, [i])
            w -= 0.02 * (memory.mean(axis=0) + alpha * PENALISED * w)
    assert_same(solve("sag", storage(X), alpha, lr=0.02), w)


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.3, 0.0), (0.3, 1.0), (0.3, 0.5), (0.01, 1.0), (0.02, 0.5)])
def test_saga_takes_the_textbook_steps(storage, sampling, alpha, l1_ratio):
    start = np.random.default_rng(1).normal(0, 0.3, (2, D + 1))  # some of these must cross zero
    w, memory = start.copy(), np.zeros((N, 2, D + 1))
    for order in draws(sampling):
        for i in order:
            direction = gradient(w, [i]) - memory[i] + memory.mean(axis=0) + alpha * (1 - l1_ratio) * PENALISED * w
            memory[i] = gradient(w, [i])
            w = soft(w - 0.04 * direction, 0.04 * alpha * l1_ratio * PENALISED)
    assert_same(solve("saga", storage(X), alpha, l1_ratio, lr=0.04, start=start, sampling=sampling), w)


@pytest.mark.parametrize("name", ["sgd", "saga", "gd"])
def test_the_gradient_that_is_put_off_is_that_of_the_latest_weights(name):
    standardisation = Standardisation(Logistic(), 1, standardize=False, intercept=True, tol=1e-12, raw=True)
    y = np.sign(Y[:, :1])
    problem = standardisation.problem_of(*standardisation.centre_target(Rows.of(sp.csr_array(X), y))).problem
    solver = make_solver(name, problem.changed(alpha=0.1), lr=0.05)
    for _ in range(EPOCHS):
        solver.step()
        w, margin = solver.weights, y * (Z @ solver.weights.T)
        assert solver.objective == pytest.approx(np.logaddexp(0, -margin).mean() + 0.05 * (PENALISED * w**2).sum())
        assert_same(solver.point.gradient, (-y / (1 + np.exp(margin))).T @ Z / N)
