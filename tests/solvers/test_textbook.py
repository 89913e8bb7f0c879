"""gd, sgd, sag and saga reach the optimum, say how far they are from it, and fail with advice."""

import copy
import re
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.datasets import load_breast_cancer, load_diabetes

from torchlin.errors import DivergenceError, InputError
from torchlin.objective import losses
from torchlin.rows import Rows
from torchlin.solvers import make_solver, reference
from torchlin.solvers.scaling import Framing

rng = np.random.default_rng(0)
SCALES = np.array([1, 30, 0.1, 1, 5, 1, 1, 1])
X = (rng.normal(size=(300, 8)) + 0.5) * (rng.random((300, 8)) < 0.4) * SCALES
X[:, 0] = rng.normal(2000, 10, 300)  # a year, whose mean dwarfs its spread
SIGNAL = (X - X.mean(axis=0)) / X.std(axis=0) @ np.array([[1, -1, 0.5, 2, 0, 0, 0, 0], [0, 1, 1, 0, -1, 0, 0, 0]]).T
NOISY = SIGNAL + rng.normal(size=(300, 2))
CLASSES = np.column_stack([NOISY, np.zeros(300)]).argmax(axis=1)[:, None]
CASES = {
    "mse": (losses.SquaredError(), NOISY[:, :1] + 50, 1),
    "two targets": (losses.SquaredError(), NOISY, 2),
    "huber": (losses.Huber([1.0, 0.5]), NOISY, 2),
    "logistic": (losses.Logistic(), np.sign(NOISY[:, :1]), 1),
    "cross_entropy": (losses.CrossEntropy(), np.sign(NOISY[:, :1]), 1),
    "squared_hinge": (losses.SquaredHinge(), np.sign(NOISY), 2),
    "softmax": (losses.Softmax(), CLASSES, 3),
    "absolute": (losses.Absolute(), NOISY[:, :1], 1),
    "quantile": (losses.Quantile(0.8), NOISY[:, :1], 1),
    "hinge": (losses.Hinge(), np.sign(NOISY[:, :1]), 1),
}
SMOOTH = [case for case, (loss, *_) in CASES.items() if loss.smooth]
NAMES = ["gd", "sgd", "sag", "saga"]


def pose(features, loss, target, outputs=1, alpha=0.05, l1_ratio=0.0, weight=None, **framing):
    framing = Framing(loss, outputs, **{"standardize": True, "intercept": True, "tol": 1e-6} | framing)
    rows = Rows.of(features, np.reshape(target, (len(target), -1)), weight)
    return framing.pose(*framing.centre_target(rows)).problem.changed(alpha=alpha, l1_ratio=l1_ratio)


def optimum(problem):
    return make_solver("auto", problem.changed(tol=1e-10)).run()


def excess(solver):
    return solver.objective / optimum(solver.problem).objective - 1


def assert_reached(solver):
    """sgd keeps some noise. The others must prove the tolerance."""
    assert -1e-9 <= excess(solver) <= (5e-3 if solver.name == "sgd" else 1e-6)
    assert solver.proved or solver.name == "sgd"
    assert solver.bound <= optimum(solver.problem).objective * (1 + 1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("case", SMOOTH)
@pytest.mark.parametrize(("name", "l1_ratio"), [("gd", 0), ("gd", 1), ("sag", 0), ("saga", 0.5), ("saga", 1)])
def test_the_automatic_rate_reaches_the_tolerance(name, l1_ratio, case, storage):
    assert_reached(make_solver(name, pose(storage(X), *CASES[case], l1_ratio=l1_ratio)).run())


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("case", CASES)
def test_sgd_comes_close_for_every_loss_and_penalty(case, l1_ratio, storage):
    assert_reached(make_solver("sgd", pose(storage(X), *CASES[case], l1_ratio=l1_ratio)).run())


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, torch.as_tensor], ids=["dense", "sparse", "torch"])
@pytest.mark.parametrize("settings", [{"standardize": False}, {"intercept": False}, {"alpha": 0.0}], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_other_framings_reach_their_optimum(name, settings, storage):
    assert_reached(make_solver(name, pose(storage(X), *CASES["mse"], **settings)).run())


@pytest.mark.parametrize("batch_size", [7, 299, 300])
def test_sgd_takes_any_batch_size(batch_size):
    assert_reached(make_solver("sgd", pose(X, *CASES["mse"]), batch_size=batch_size).run())


@pytest.mark.parametrize("lr", [None, 0.002])
@pytest.mark.parametrize("name", ["sgd", "sag", "saga"])
def test_a_weight_counts_as_that_many_copies(name, lr):
    loss, y, _ = CASES["mse"]
    weight = np.arange(300) % 4
    y = y + weight[:, None] * SIGNAL[:, 1:]  # so that ignoring the weights would give another optimum
    wild = np.where(weight[:, None] == 0, 1e6, X)
    wild[:, 0] = X[:, 0]
    copies = optimum(pose(X.repeat(weight, axis=0), loss, y.repeat(weight, axis=0)))
    solver = make_solver(name, pose(wild, loss, y, weight=weight), lr=lr).run()
    assert solver.objective == pytest.approx(copies.objective, rel=2e-2 if name == "sgd" else 1e-6)


@pytest.mark.parametrize("name", ["sgd", "sag", "saga"])
def test_one_heavy_row_does_not_slow_the_others(name):
    weight = np.append(300.0, np.ones(299))
    assert_reached(make_solver(name, pose(X, *CASES["mse"], weight=weight)).run(100))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ["gd", "sgd", "saga"])
def test_l1_gives_the_exact_zeros_of_the_optimum(name, storage):
    problem = pose(storage(X), *CASES["mse"], alpha=0.4, l1_ratio=1.0)
    zeros = optimum(problem).weights == 0
    assert zeros.sum() == 4
    np.testing.assert_array_equal(make_solver(name, problem).run().weights == 0, zeros)


def test_sgd_needs_no_tuning_on_real_data():
    features, target = load_diabetes(return_X_y=True, scaled=False)
    assert excess(make_solver("sgd", pose(features, losses.SquaredError(), 1e4 * target, alpha=0.01)).run()) < 2e-3
    features, target = load_breast_cancer(return_X_y=True)
    assert excess(make_solver("sgd", pose(features, losses.Logistic(), 2.0 * target - 1, alpha=0.01)).run()) < 2e-3


def test_sgd_fits_a_target_in_fractions_beside_one_in_millions():
    problem = pose(X, losses.Absolute(), NOISY * [1e6, 1e-3], 2, alpha=0.0)
    small, weights = problem.output(1), make_solver("sgd", problem).run().weights[1:]
    assert small.evaluate(weights).objective < 1.005 * optimum(small).objective


@pytest.mark.parametrize("name", ["sgd", "saga"])
def test_wide_sparse_rows_stay_sparse(name):
    wide = sp.random_array((2000, 50_000), density=2e-4, rng=np.random.default_rng(0), format="csr").sorted_indices()
    solver = make_solver(name, pose(wide, losses.Logistic(), np.sign(np.arange(2000) % 2 - 0.5)))
    solver.step()
    tracemalloc.start()
    solver.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # as a dense array they would take 800 MB
    assert solver.objective < np.log(2)


def toy_line():
    generator = np.random.default_rng(42)
    x = 2 * generator.random((100, 1))
    y = 4 + 3 * x[:, 0] + generator.normal(size=100)
    answer = np.linalg.lstsq(np.column_stack([x, np.ones(100)]), y)[0]
    return pose(x, losses.SquaredError(), y, alpha=0.0, standardize=False, raw=True), answer


def test_the_textbook_rates_find_the_toy_line():
    problem, answer = toy_line()
    np.testing.assert_allclose(make_solver("gd", problem, lr=0.1).run().weights[0], answer, atol=2e-3)
    solver = make_solver("sgd", problem, options={"t0": 5, "t1": 50}).run(50)
    np.testing.assert_allclose(solver.weights[0], answer, atol=2e-2)
    assert solver.lr == 5 / (100 * solver.iterations - 1 + 50)


def test_gd_stops_at_the_first_small_gradient():
    problem, _ = toy_line()
    solver = make_solver("gd", problem, lr=0.1, options={"gradient_tol": 0.01}).run()
    earlier = make_solver("gd", problem, lr=0.1).run(solver.iterations - 1)
    assert np.linalg.norm(solver.point.gradient) < 0.01 <= np.linalg.norm(earlier.point.gradient)
    assert "gradient_tol" in solver.stopped


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("lr", [10.0, 1e200])
@pytest.mark.parametrize(
    ("name", "options"), [("gd", {}), ("sgd", {}), ("sgd", {"batch_size": 64}), ("sag", {}), ("saga", {})], ids=str
)
def test_divergence_suggests_a_rate_that_works(name, options, lr, storage):
    problem = pose(storage(X), *CASES["mse"], l1_ratio=0.5 * (name != "sag"))
    with pytest.raises(DivergenceError, match=f"'{name}' diverged") as error:
        make_solver(name, problem, lr=lr, options=options).run()
    suggested = float(re.search(r"Use lr=([^,]+),", str(error.value))[1])
    assert excess(make_solver(name, problem, lr=suggested, options=options).run()) < (0.2 if name == "sgd" else 1e-6)


def test_slow_divergence_is_caught_too():
    problem, _ = toy_line()
    limit = 1 / np.linalg.eigvalsh(problem.rows.gram())[-1]
    with pytest.raises(DivergenceError):
        make_solver("gd", problem, lr=1.001 * limit).run(100)
    assert make_solver("gd", problem, lr=0.98 * limit).run().proved


def test_a_schedule_that_diverges_gets_another_t1():
    problem, answer = toy_line()
    with pytest.raises(DivergenceError, match="t0=500") as error:
        make_solver("sgd", problem, options={"t0": 500, "t1": 50}).run()
    t0, t1 = map(float, re.search(r"Use t0=(\S+) and t1=([^,]+),", str(error.value)).groups())
    solver = make_solver("sgd", problem, options={"t0": t0, "t1": t1}).run()
    np.testing.assert_allclose(solver.weights[0], answer, atol=0.1)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("name", "options"), [(name, {}) for name in NAMES] + [("sgd", {"t0": 1, "t1": 200, "batch_size": 7})], ids=str
)
def test_a_resumed_run_repeats_exactly(name, options, storage):
    problem = pose(storage(X), *CASES["huber"], l1_ratio=0.5 * (name != "sag"), tol=1e-14)
    whole = make_solver(name, problem, options=options).run(6)
    state = whole.state_dict()
    saved = copy.deepcopy(state)
    whole.run(12)
    np.testing.assert_equal(state, saved)
    resumed = make_solver(name, problem, options=options)
    resumed.load_state_dict(state)
    np.testing.assert_array_equal(resumed.run(12).weights, whole.weights)
    assert resumed.lr == whole.lr > 0


@pytest.mark.parametrize("kept", [slice(None, None, -1), slice(200)], ids=["reordered", "fewer"])
def test_saga_resumed_on_other_rows_reaches_their_optimum(kept):
    loss, y, _ = CASES["mse"]
    resumed = make_solver("saga", pose(X[kept].copy(), loss, y[kept]))
    resumed.load_state_dict(make_solver("saga", pose(X, loss, y)).run(3).state_dict())
    assert_reached(resumed.run())


class Quartic(losses.Loss):
    """It has no kernel, and no largest curvature."""

    def value(self, scores, target):
        return (scores - target) ** 2 + (scores - target) ** 4


def test_gd_takes_a_loss_that_only_defines_its_value():
    assert_reached(make_solver("gd", pose(X, Quartic(), NOISY[:, 0])).run())


@pytest.mark.parametrize(
    ("name", "loss", "l1_ratio", "reason"),
    [(name, losses.Absolute(), 0, "a kink.*sgd") for name in ("gd", "sag", "saga")]
    + [(name, Quartic(), 0, "no compiled kernel.*gd") for name in ("sgd", "sag", "saga")]
    + [("sag", losses.SquaredError(), 1, "an L1 penalty.*saga")],
)
def test_a_refusal_names_the_reason_and_a_solver_that_can(name, loss, l1_ratio, reason):
    with pytest.raises(InputError, match=reason):
        make_solver(name, pose(X, loss, NOISY[:, 0], l1_ratio=l1_ratio))


@pytest.mark.parametrize(
    ("name", "options"),
    [("sgd", {"batch_size": size}) for size in (0, 2.5, True, "8")]
    + [("sgd", {"t0": 5}), ("sgd", {"t1": 0, "t0": 5}), ("sgd", {"t0": 5, "t1": 50}), ("sgd", {"sampling": "cyclic"})]
    + [("gd", {"gradient_tol": np.nan}), ("sag", {"seed": -1}), ("sag", {"sampling": "shuffle"})]
    + [("saga", {"sampling": None})],
    ids=str,
)
def test_a_bad_option_is_named(name, options):
    with pytest.raises(InputError, match=next(iter(options))):
        make_solver(name, pose(X, *CASES["mse"]), lr=0.01, options=options)


@pytest.mark.parametrize("case", CASES)
def test_the_gap_after_one_epoch_is_the_true_error(case):
    solver = make_solver("sgd", pose(X, *CASES[case], alpha=1e-4)).run(1)
    best = optimum(solver.problem).objective
    assert best * (1 - 1e-6) <= solver.bound <= best * (1 + 1e-12)


def test_the_reference_is_fitted_once_and_only_when_it_is_needed_and_cheap(monkeypatch):
    fits = []
    monkeypatch.setattr(reference, "_exact_bound", lambda problem: fits.append(problem) or 1e-3)
    solver = make_solver("sgd", pose(X, *CASES["logistic"]))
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
    assert 0 <= reference.reference_bound(pose(X, loss, np.sign(SIGNAL[:, 0]), alpha=0.0)) < 1e-12
