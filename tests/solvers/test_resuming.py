"""A solver that is stopped after any step, stored and rebuilt goes on as if nothing had happened."""

import pickle

import pytest
from numpy.testing import assert_allclose

from tests.problem.cases import scaled_problem
from tests.reference import Case, make_data
from torchlin.solvers import make_solver

CASES = [
    ("mse", "l2", "closed_form", {}),
    ("logistic", "l2", "newton", {"rows": 40_000}),
    ("huber", "l1", "newton", {"rows": 40_000}),
    ("logistic", "l2", "newton", {"rows": 2500, "columns": 1100, "density": 0.02}),
    ("squared_hinge", "l2", "newton", {"classes": 3}),
    ("logistic", "l1", "cd", {"rows": 400, "columns": 320}),
    ("logistic", "l2", "lbfgs", {"classes": 4}),
    ("hinge", "l1", "newton", {}),
    ("absolute", "l2", "newton", {"rows": 40_000}),
    ("squared_hinge", "l2", "auto", {"rows": 2100, "columns": 2200, "density": 0.01}),
    ("logistic", "l2", "auto", {"rows": 400, "columns": 1100, "density": 0.01, "classes": 3}),
    *(("logistic", "l2", solver, {}) for solver in ("gd", "sgd", "sag", "saga")),
]


@pytest.mark.parametrize(("loss", "penalty", "name", "shape"), CASES)
def test_the_steps_after_a_break_are_those_of_an_unbroken_run(loss, penalty, name, shape):
    case = Case(*make_data(loss, **shape), loss, penalty, alpha=1e-3)

    def start(weights=None):
        return make_solver(name, scaled_problem(case)[0], weights)

    whole, states = start(), []
    while not (states and whole.done) and len(states) < 8:
        whole.step(certify=True)
        states.append((whole.weights, pickle.dumps(whole.state_dict())))
    for weights, state in states:
        resumed = start(weights)
        resumed.load_state_dict(pickle.loads(state))
        resumed.certify()
        while not resumed.done and resumed.iterations < 8:
            resumed.step(certify=True)
        assert resumed.iterations == whole.iterations
        assert_allclose(resumed.weights, whole.weights, rtol=0, atol=1e-11 * abs(whole.weights).max())
