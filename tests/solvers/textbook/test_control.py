"""Fixed rates, stopping, divergence, resuming, and what the textbook methods refuse."""

import copy
import re

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.textbook.cases import CASES, NAMES, NOISY, X, assert_reached, excess, make_problem
from torchlin.errors import DivergenceError, InputError
from torchlin.objective import losses
from torchlin.solvers import make_solver


def toy_line():
    generator = np.random.default_rng(42)
    x = 2 * generator.random((100, 1))
    y = 4 + 3 * x[:, 0] + generator.normal(size=100)
    answer = np.linalg.lstsq(np.column_stack([x, np.ones(100)]), y)[0]
    return make_problem(x, losses.SquaredError(), y, alpha=0.0, standardize=False, raw=True), answer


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
    problem = make_problem(storage(X), *CASES["mse"], l1_ratio=0.5 * (name != "sag"))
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
    problem = make_problem(storage(X), *CASES["huber"], l1_ratio=0.5 * (name != "sag"), tol=1e-14)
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
    resumed = make_solver("saga", make_problem(X[kept].copy(), loss, y[kept]))
    resumed.load_state_dict(make_solver("saga", make_problem(X, loss, y)).run(3).state_dict())
    assert_reached(resumed.run())


class Quartic(losses.Loss):
    """It has no kernel, and no largest curvature."""

    def value(self, scores, target):
        return (scores - target) ** 2 + (scores - target) ** 4


def test_gd_takes_a_loss_that_only_defines_its_value():
    assert_reached(make_solver("gd", make_problem(X, Quartic(), NOISY[:, 0])).run())


@pytest.mark.parametrize(
    ("name", "loss", "l1_ratio", "reason"),
    [(name, losses.Absolute(), 0, "a kink.*sgd") for name in ("gd", "sag", "saga")]
    + [(name, Quartic(), 0, "no compiled kernel.*gd") for name in ("sgd", "sag", "saga")]
    + [("sag", losses.SquaredError(), 1, "an L1 penalty.*saga")],
)
def test_a_refusal_names_the_reason_and_a_solver_that_can(name, loss, l1_ratio, reason):
    with pytest.raises(InputError, match=reason):
        make_solver(name, make_problem(X, loss, NOISY[:, 0], l1_ratio=l1_ratio))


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
        make_solver(name, make_problem(X, *CASES["mse"]), lr=0.01, options=options)
