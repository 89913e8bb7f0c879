"""The lower bound holds at any weights, and is tight at the optimum."""

import numpy as np
import pytest

from tests.problem.cases import scaled_problem
from tests.reference import Case, make_data
from torchlin import LinearClassifier
from torchlin.problem.duality import bound_at
from torchlin.solvers import make_solver


@pytest.mark.parametrize("penalty", ["none", "l2", "l1"])
@pytest.mark.parametrize("loss", ["mse", "logistic"])
def test_the_bound_never_exceeds_the_optimum(loss, penalty):
    case = Case(*make_data(loss), loss, penalty)
    problem, optimum = scaled_problem(case)[0], case.optimum()
    best = make_solver("auto", problem.changed(tol=1e-10)).run().weights
    noise = np.random.default_rng(0).standard_normal(best.shape)
    bounds = [bound_at(problem, problem.evaluate(best + size * noise), thorough=True) for size in (0, 1e-3, 0.1, 10)]
    assert optimum * (1 - 1e-8) <= bounds[0] <= max(bounds) <= optimum * (1 + 1e-12)


@pytest.mark.parametrize("penalty", ["none", "l2"])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_that_are_matched_almost_exactly_are_certified(classes, penalty):
    """J* is then about their entropy, and each slope is the difference of two nearly equal numbers."""
    for seed in range(10):
        generator = np.random.default_rng(seed)
        q = generator.dirichlet(np.ones(classes), 3)
        report = LinearClassifier(penalty=penalty).fit(generator.standard_normal((3, 4)), q).report_
        assert report.converged
        assert report.objective - report.gap == pytest.approx(
            -(q * np.log(q)).sum() / 3, abs=2e-3 if penalty == "l2" else 1e-6
        )
