"""gd, sgd, sag and saga reach the optimum, and say how far they are from it."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.datasets import load_breast_cancer, load_diabetes

from tests.solvers.textbook.cases import (
    CASES,
    NAMES,
    NOISY,
    SIGNAL,
    SMOOTH,
    X,
    assert_reached,
    excess,
    make_problem,
    optimum,
)
from torchlin.objective import losses
from torchlin.solvers import make_solver, reference


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("case", SMOOTH)
@pytest.mark.parametrize(("name", "l1_ratio"), [("gd", 0), ("gd", 1), ("sag", 0), ("saga", 0.5), ("saga", 1)])
def test_the_automatic_rate_reaches_the_tolerance(name, l1_ratio, case, storage):
    assert_reached(make_solver(name, make_problem(storage(X), *CASES[case], l1_ratio=l1_ratio)).run())


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("case", CASES)
def test_sgd_comes_close_for_every_loss_and_penalty(case, l1_ratio, storage):
    assert_reached(make_solver("sgd", make_problem(storage(X), *CASES[case], l1_ratio=l1_ratio)).run())


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, torch.as_tensor], ids=["dense", "sparse", "torch"])
@pytest.mark.parametrize("settings", [{"standardize": False}, {"intercept": False}, {"alpha": 0.0}], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_other_standardisations_reach_their_optimum(name, settings, storage):
    assert_reached(make_solver(name, make_problem(storage(X), *CASES["mse"], **settings)).run())


@pytest.mark.parametrize("batch_size", [7, 299, 300])
def test_sgd_takes_any_batch_size(batch_size):
    assert_reached(make_solver("sgd", make_problem(X, *CASES["mse"]), batch_size=batch_size).run())


@pytest.mark.parametrize("lr", [None, 0.002])
@pytest.mark.parametrize("name", ["sgd", "sag", "saga"])
def test_a_weight_counts_as_that_many_copies(name, lr):
    loss, y, _ = CASES["mse"]
    weight = np.arange(300) % 4
    y = y + weight[:, None] * SIGNAL[:, 1:]  # so that ignoring the weights would give another optimum
    wild = np.where(weight[:, None] == 0, 1e6, X)
    wild[:, 0] = X[:, 0]
    copies = optimum(make_problem(X.repeat(weight, axis=0), loss, y.repeat(weight, axis=0)))
    solver = make_solver(name, make_problem(wild, loss, y, weight=weight), lr=lr).run()
    assert solver.objective == pytest.approx(copies.objective, rel=2e-2 if name == "sgd" else 1e-6)


@pytest.mark.parametrize("name", ["sgd", "sag", "saga"])
def test_one_heavy_row_does_not_slow_the_others(name):
    weight = np.append(300.0, np.ones(299))
    assert_reached(make_solver(name, make_problem(X, *CASES["mse"], weight=weight)).run(100))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ["gd", "sgd", "saga"])
def test_l1_gives_the_exact_zeros_of_the_optimum(name, storage):
    problem = make_problem(storage(X), *CASES["mse"], alpha=0.4, l1_ratio=1.0)
    zeros = optimum(problem).weights == 0
    assert zeros.sum() == 4
    np.testing.assert_array_equal(make_solver(name, problem).run().weights == 0, zeros)


def test_sgd_needs_no_tuning_on_real_data():
    features, target = load_diabetes(return_X_y=True, scaled=False)
    assert (
        excess(make_solver("sgd", make_problem(features, losses.SquaredError(), 1e4 * target, alpha=0.01)).run()) < 2e-3
    )
    features, target = load_breast_cancer(return_X_y=True)
    assert (
        excess(make_solver("sgd", make_problem(features, losses.Logistic(), 2.0 * target - 1, alpha=0.01)).run()) < 2e-3
    )


def test_sgd_fits_a_target_in_fractions_beside_one_in_millions():
    problem = make_problem(X, losses.Absolute(), NOISY * [1e6, 1e-3], 2, alpha=0.0)
    small, weights = problem.output(1), make_solver("sgd", problem).run().weights[1:]
    assert small.evaluate(weights).objective < 1.005 * optimum(small).objective


@pytest.mark.parametrize("name", ["sgd", "saga"])
def test_wide_sparse_rows_stay_sparse(name):
    wide = sp.random_array((2000, 50_000), density=2e-4, rng=np.random.default_rng(0), format="csr").sorted_indices()
    solver = make_solver(name, make_problem(wide, losses.Logistic(), np.sign(np.arange(2000) % 2 - 0.5)))
    solver.step()
    tracemalloc.start()
    solver.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # as a dense array they would take 800 MB
    assert solver.objective < np.log(2)


@pytest.mark.parametrize("case", CASES)
def test_the_gap_after_one_epoch_is_the_true_error(case):
    solver = make_solver("sgd", make_problem(X, *CASES[case], alpha=1e-4)).run(1)
    best = optimum(solver.problem).objective
    assert best * (1 - 1e-6) <= solver.bound <= best * (1 + 1e-12)


def test_the_reference_is_fitted_once_and_only_when_it_is_needed_and_cheap(monkeypatch):
    fits = []
    monkeypatch.setattr(reference, "_exact_bound", lambda problem: fits.append(problem) or 1e-3)
    solver = make_solver("sgd", make_problem(X, *CASES["logistic"]))
    solver.step()
    assert not fits
    monkeypatch.setattr(reference, "SMALL", X.size - 1)
    solver.step(certify=True)
    assert not fits
    assert 0 < solver.bound < optimum(solver.problem).objective
    while solver.iterations < reference.EPOCHS_PER_FIT + 5:
        solver.step(certify=True)
    assert len(fits) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Hinge(), losses.SquaredHinge()], ids=lambda loss: loss.name)
def test_the_reference_is_silent_on_separable_classes(loss):
    assert 0 <= reference.reference_bound(make_problem(X, loss, np.sign(SIGNAL[:, 0]), alpha=0.0)) < 1e-12
