"""Small problems for the tests of the textbook methods."""

import numpy as np

from torchlin.objective import losses
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows
from torchlin.solvers import make_solver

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
SMOOTH = ["mse", "two targets", "huber", "logistic", "cross_entropy", "squared_hinge", "softmax"]
NAMES = ["gd", "sgd", "sag", "saga"]


def make_problem(features, loss, target, outputs=1, alpha=0.05, l1_ratio=0.0, weight=None, **standardisation):
    standardisation = Standardisation(
        loss, outputs, **{"standardize": True, "intercept": True, "tol": 1e-6} | standardisation
    )
    rows = Rows.of(features, np.reshape(target, (len(target), -1)), weight)
    return standardisation.problem_of(*standardisation.centre_target(rows)).problem.changed(
        alpha=alpha, regulariser=ElasticNetPenalty(l1_ratio)
    )


def optimum(problem):
    return make_solver("auto", problem.changed(tol=1e-10)).run()


def excess(solver):
    return solver.objective / optimum(solver.problem).objective - 1


def assert_reached(solver):
    """sgd keeps some noise. The others must prove the tolerance."""
    assert -1e-9 <= excess(solver) <= (5e-3 if solver.name == "sgd" else 1e-6)
    assert solver.proved or solver.name == "sgd"
    assert solver.bound <= optimum(solver.problem).objective * (1 + 1e-12)
