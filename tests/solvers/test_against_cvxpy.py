"""Every loss, penalty and solver that is offered, held to an independent optimum."""

import warnings
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reference import CLASSIFICATION, L1_RATIO, REGRESSION, Case, make_data
from torchlin import ConvergenceWarning, InputError

LOSSES = REGRESSION + CLASSIFICATION
SMOOTH = ("mse", "huber", "logistic", "squared_hinge", "cross_entropy")
EVERY_PENALTY, NO_L1 = ("none", "l2", "l1", "elasticnet"), ("none", "l2")
OFFERED = {
    "auto": (LOSSES, EVERY_PENALTY),
    "closed_form": (("mse",), NO_L1),
    "newton": (LOSSES, EVERY_PENALTY),
    "lbfgs": (SMOOTH, NO_L1),
    "cd": (SMOOTH, EVERY_PENALTY),
    "gd": (SMOOTH, EVERY_PENALTY),
    "sgd": (LOSSES, EVERY_PENALTY),
    "sag": (SMOOTH, NO_L1),
    "saga": (SMOOTH, EVERY_PENALTY),
    "autograd": (LOSSES, EVERY_PENALTY),
}
EXACT = ("auto", "closed_form", "newton", "lbfgs", "cd")
SHAPES = {
    "tall": {},
    "wide": {"rows": 30, "columns": 320},
    "sparse": {"rows": 200, "columns": 25, "density": 0.3},
    "sparse and wide": {"rows": 60, "columns": 1100, "density": 0.1},
    "three classes": {"classes": 3},
}


@cache
def solved(loss, penalty, shape):
    case = Case(*make_data(loss, **SHAPES[shape]), loss, penalty)
    return case, case.optimum()


def is_offered(loss, penalty, solver):
    losses, penalties = OFFERED[solver]
    return loss in losses and penalty in penalties


def check_report(case, model, optimum):
    """The report states J of the stored weights, and its gap covers their true error. Returns that error."""
    report, objective = model.report_, case.objective(model.coef_, model.intercept_)
    assert report.objective == pytest.approx(objective, rel=1e-8, abs=1e-12)
    assert report.gap is None or report.gap >= report.objective - optimum - 1e-11 * optimum
    return objective - optimum


COMBINATIONS = [case for case in product(LOSSES, EVERY_PENALTY, OFFERED) if is_offered(*case)]


def test_every_other_combination_is_refused():
    for loss, penalty, solver in set(product(LOSSES, EVERY_PENALTY, OFFERED)) - set(COMBINATIONS):
        with pytest.raises(InputError, match=f"{solver!r} cannot take"):
            Case(None, None, loss, penalty).model(solver=solver)


@pytest.mark.parametrize(("loss", "penalty", "solver"), COMBINATIONS)
def test_every_solver_reaches_the_optimum_and_bounds_its_error(loss, penalty, solver):
    case, optimum = solved(loss, penalty, "tall")
    model = case.fit(solver=solver)
    assert check_report(case, model, optimum) <= (1e-6 if solver in EXACT else 1e-2) * optimum
    assert model.report_.converged or solver not in EXACT


@pytest.mark.parametrize("penalty", L1_RATIO)
@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (loss, shape)
        for loss in LOSSES
        for shape in list(SHAPES)[1:]
        if "classes" not in shape or loss in CLASSIFICATION
    ],
)
def test_exact_solvers_certify_every_shape(loss, shape, penalty):
    if penalty == "none" and "wide" in shape:
        case = Case(*make_data(loss, **SHAPES[shape]), loss, penalty)
        if loss in ("logistic", "cross_entropy"):
            with pytest.warns(ConvergenceWarning, match="separable"):
                assert not case.fit().report_.converged
        else:
            model = case.fit()
            assert model.report_.converged
            assert case.objective(model.coef_, model.intercept_) < 1e-11
        return
    case, optimum = solved(loss, penalty, shape)
    for solver in EXACT:
        if is_offered(loss, penalty, solver):
            model = case.fit(solver=solver)
            assert model.report_.converged
            assert check_report(case, model, optimum) <= 1e-6 * optimum


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(COMBINATIONS), st.integers(0, 10**6), st.sampled_from([1, 2, 3, 5, 30]))
def test_gap_covers_the_error_after_an_early_stop_on_odd_scales(combination, seed, steps):
    loss, penalty, solver = combination
    rng = np.random.default_rng(seed)
    X, y = make_data(loss, rows=80, columns=int(rng.integers(1, 7)), seed=seed, classes=int(rng.integers(2, 4)))
    X = (X + rng.choice([0, 100], X.shape[1])) * 10 ** rng.uniform(-2, 3, X.shape[1])
    y = y * 10 ** rng.uniform(-1, 2) if loss in REGRESSION else y
    weight = rng.exponential(size=len(y)) if rng.random() < 0.5 else None
    case = Case(X, y, loss, penalty, 10 ** rng.uniform(-5, 1), weight, *(rng.random(2) < 0.7).tolist())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = case.fit(solver=solver, max_iter=steps)
    optimum = case.optimum()
    error = check_report(case, model, optimum)
    assert not model.report_.converged or error <= 1e-6 * optimum + 1e-12
