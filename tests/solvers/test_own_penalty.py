"""The exact solver under a penalty that a user has written, held to CVXPY's optimum."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.distributed.threads import in_ranks, uneven
from tests.problem.cases import scaled_problem, standardised
from tests.reference import Case
from tests.solvers.own_penalties import NonNegative, OwnL1, Pairs, fit, objective, optimum, own_case
from torchlin import ConvergenceWarning, InputError
from torchlin.objective.losses import Hinge, SquaredError
from torchlin.objective.penalties import Penalty
from torchlin.problem.reporting import warn_if_short
from torchlin.rows import Rows
from torchlin.solvers import make_solver, solver_class
from torchlin.solvers.choice import has_exact_solver
from torchlin.solvers.reference import reference_bound

RAW = {"standardize": False, "spread": 4, "weighted": True, "columns": 12}


class NoConjugate(OwnL1):
    conjugate = Penalty.conjugate


class ValueOnly(Penalty):
    value = OwnL1.value


class InNumPy(OwnL1):
    """Autograd cannot follow this prox."""

    def prox(self, weights, step):
        return np.sign(weights.numpy()) * (abs(weights.numpy()) - step).clip(0)


@pytest.mark.parametrize(
    ("penalty", "loss", "settings"),
    [
        (Pairs, "mse", RAW),
        (Pairs, "mse", {"targets": 2, "alpha": 0.5}),
        (Pairs, "huber", {"targets": 2, "intercept": False}),
        (Pairs, "logistic", {"classes": 3}),
        (Pairs, "logistic", {"rows": 30, "columns": 60}),
        (Pairs, "hinge", {"classes": 3}),
        (OwnL1, "logistic", {"rows": 60, "columns": 1100, "density": 0.1, "alpha": 0.15}),
        (InNumPy, "logistic", {}),
        (NonNegative, "mse", RAW),
        (NonNegative, "logistic", {}),
        (NonNegative, "quantile", {}),
    ],
)
def test_the_optimum_is_reached_and_proved(penalty, loss, settings):
    case = own_case(loss, **settings)
    report, *weights = fit(case, penalty())
    assert report.converged
    assert report.objective == pytest.approx(objective(case, penalty(), *weights), rel=1e-9)
    assert report.objective - optimum(case, penalty()) <= report.gap


@pytest.mark.parametrize("loss", ["mse", "logistic", "absolute"])
def test_an_l1_of_ones_own_is_the_lasso_with_the_same_zeros(loss):
    case = own_case(loss, **RAW)
    lasso = Case(case.X, case.y, loss, "l1", case.alpha, case.weight, standardize=False).fit(tol=1e-9)
    _, coef, _ = fit(case, OwnL1())
    assert 0 < (coef == 0).sum() < coef.size
    assert_array_equal(coef.ravel() == 0, lasso.coef_.ravel() == 0)
    assert_allclose(coef.ravel(), lasso.coef_.ravel(), rtol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_gap_covers_the_error_after_an_early_stop(seed):
    rng, penalty = np.random.default_rng(seed), (OwnL1, Pairs, NonNegative)[seed % 3]()
    loss, alpha = ("mse", "logistic", "huber", "hinge")[seed % 4], 10 ** rng.uniform(-4, 0)
    case = own_case(loss, alpha, *(rng.random(3) < 0.6).tolist(), spread=2, rows=60, seed=seed)
    best, solver = optimum(case, penalty), make_solver("auto", scaled_problem(case, penalty)[0])
    for _ in range(3):
        solver.step(certify=True)
        assert solver.bound <= best * (1 + 1e-12)


@pytest.mark.parametrize("loss", ["mse", "logistic", "absolute"])
def test_without_a_conjugate_the_solver_stops_at_the_optimum_and_claims_nothing(loss):
    case = own_case(loss)
    report, *_ = fit(case, NoConjugate())
    assert (report.gap, report.converged) == (None, False)
    assert "no conjugate" in report.message
    assert report.iterations < 20
    assert report.objective == pytest.approx(optimum(case, OwnL1()), rel=1e-6)
    with warnings.catch_warnings(action="error"):
        warn_if_short(report)


def test_without_a_conjugate_running_out_of_steps_still_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        warn_if_short(fit(own_case("logistic"), NoConjugate(), max_iter=1)[0])


def test_a_conjugate_that_is_too_small_is_refused():
    always_zero = type("AlwaysZero", (OwnL1,), {"conjugate": lambda self, v: -1.0})()
    with pytest.raises(InputError, match="not the conjugate"):
        fit(own_case("mse"), always_zero)


def test_a_box_that_excludes_zero_is_entered_and_survives_float32():
    class Box(Penalty):
        def value(self, weights):
            return torch.where((weights < 0.1) | (weights > 0.3), torch.inf, 0.0)

        def prox(self, weights, step):
            return weights.clamp(0.1, 0.3)

        def conjugate(self, v):
            return torch.maximum(0.1 * v, 0.3 * v)

    problem = scaled_problem(own_case("mse", standardize=False), Box())[0]
    solver = make_solver("auto", problem).run()
    assert solver.proved
    assert problem.evaluate(solver.weights.astype(np.float32).astype(float)).objective < np.inf


@pytest.mark.parametrize("name", ["closed_form", "lbfgs", "cd", "gd", "sgd", "sag", "saga"])
def test_other_solvers_refuse_it_by_name(name):
    with pytest.raises(InputError, match=r"penalty 'Pairs'.*choose from newton, autograd\."):
        solver_class(name, SquaredError(), Pairs())


def test_without_a_prox_only_autograd_is_left():
    assert has_exact_solver(Hinge(), NoConjugate())
    assert not has_exact_solver(SquaredError(), ValueOnly())
    problem = scaled_problem(own_case("mse"), ValueOnly())[0]
    assert reference_bound(problem) == 0
    with pytest.raises(InputError, match=r"has no prox.*choose from autograd\."):
        make_solver("auto", problem)
    assert make_solver("auto", problem.changed(alpha=0.0)).run().proved


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_rows_in_torch_and_rows_in_shards_give_the_same_optimum(loss):
    case = own_case(loss, rows=60)
    standardisation, whole = standardised(case)

    def solve(rows):
        problem = standardisation.problem_of(*standardisation.centre_target(rows)).problem
        solver = make_solver("auto", problem.changed(alpha=case.alpha, regulariser=Pairs())).run()
        assert solver.proved
        return solver.objective

    def solve_shard(comm):
        return solve(Rows.of(case.X[uneven(comm, 60)], whole.target[uneven(comm, 60)], comm=comm))

    objectives = [solve(Rows.of(torch.tensor(case.X), whole.target)), *in_ranks(solve_shard, 3)]
    assert objectives == pytest.approx([optimum(case, Pairs())] * 4, rel=1e-6)
