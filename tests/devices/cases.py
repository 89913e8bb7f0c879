"""Rows and models that between them reach every part that computes on a device."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from torchlin import Lasso, LinearClassifier, LinearRegressor, LogisticRegression, Penalty, Ridge

rng = np.random.default_rng(0)
X = torch.from_numpy(rng.standard_normal((120, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 2000]).float()
scores = (X - X.mean(dim=0)) / X.std(dim=0) @ torch.tensor([1.0, -0.5, 0.0, 0.3])
y = 5 + scores + torch.from_numpy(rng.standard_normal(120)).float()
WEIGHT, OFFSET = torch.from_numpy(rng.uniform(0.5, 2, (2, 120))).float()
TARGETS = {
    "number": y,
    "numbers": torch.column_stack([y, 3 * scores - y]),
    "count": torch.from_numpy(rng.poisson(scores.exp())),
    "two": (y > 5).long(),
    "three": (y > 4.5).long() + (y > 5.5),
    "labels": torch.column_stack([y > 5, y > 4, y - scores > 5]).float(),
}
TARGETS["shares"] = (TARGETS["labels"] + 1).softmax(dim=1)


class Tied(Ridge):
    """Its term uses the layer, the batch and `forward`, as they are on the device."""

    def training_step(self, batch, batch_idx=0):
        x, target, *_ = self.unpack(batch)
        own = self.linear.weight.square().sum() + (self(x)[:, 0] - target).square().mean()
        return super().training_step(batch, batch_idx) + own + self.penalised_weights().diff().square().sum()


class WithParameter(Lasso):
    def __init__(self, **options):
        super().__init__(**options)
        self.centre = torch.nn.Parameter(torch.zeros(()))

    def penalty_value(self):
        return super().penalty_value() + (self.linear.weight - self.centre).square().sum()


class Quartic(Penalty):
    name = "quartic_on_a_device"

    def value(self, weights):
        assert weights.dtype == torch.float64
        return weights**4


EXACT = {
    "ridge": (Ridge, "numbers", {}),
    "lasso": (Lasso, "number", {"alpha": 0.2}),
    "huber": (LinearRegressor, "number", {"loss": "huber"}),
    "quantile": (LinearRegressor, "number", {"loss": "quantile", "quantile": 0.3}),
    "poisson": (LinearRegressor, "count", {"loss": "poisson"}),
    "groups": (LinearRegressor, "numbers", {"penalty": "group", "penalty_groups": [0, 0, 1, 2], "alpha": 0.2}),
    "bounds": (Lasso, "number", {"alpha": 0.05, "bounds": (0, None), "penalty_factors": [0, 1, 2, 1]}),
    "softmax": (LogisticRegression, "three", {"class_weight": "balanced"}),
    "lbfgs": (LogisticRegression, "three", {"solver": "lbfgs", "alpha": 0.01}),
    "sparse softmax": (LogisticRegression, "three", {"penalty": "l1", "alpha": 0.02}),
    "hinge": (LinearClassifier, "two", {"loss": "hinge", "alpha": 0.01}),
    "labels": (LogisticRegression, "labels", {"alpha": 0.01}),
    "shares": (LogisticRegression, "shares", {"label_smoothing": 0.1}),
    "leave one out": (LogisticRegression, "two", {"alpha": "auto", "alphas": 4}),
    "alpha per target": (Ridge, "numbers", {"alpha": "auto", "alpha_per_target": True}),
    "folds": (Lasso, "number", {"alpha": "cv", "alphas": 4, "cv": 3}),
    "softmax folds": (LogisticRegression, "three", {"alpha": "cv", "alphas": [0.01, 0.1], "cv": 2}),
    "saga": (LogisticRegression, "two", {"solver": "saga", "max_iter": 3}),
}
AUTOGRAD = {"solver": "autograd", "max_iter": 3}
ADAM = AUTOGRAD | {"solver_options": {"optimizer": "Adam"}}
STEPPED = {
    "ridge": (Ridge, "numbers", AUTOGRAD | {"alpha": [0.1, 0.2]}),
    "lasso": (Lasso, "number", AUTOGRAD | {"alpha": 0.2}),
    "adam": (Lasso, "number", ADAM | {"alpha": 0.2}),
    "poisson": (LinearRegressor, "count", AUTOGRAD | {"loss": "poisson"}),
    "softmax": (LogisticRegression, "three", AUTOGRAD | {"class_weight": "balanced"}),
    "hinge": (LinearClassifier, "two", AUTOGRAD | {"loss": "hinge", "alpha": 0.01}),
    "groups": (LinearRegressor, "number", ADAM | {"penalty": "group", "alpha": 0.2, "bounds": (0, None)}),
    "own step": (Tied, "number", {"max_iter": 1}),
    "own parameter": (WithParameter, "number", {"alpha": 0.2, "max_iter": 1}),
    "own penalty": (LinearRegressor, "number", ADAM | {"penalty": Quartic.name, "alpha": 0.2}),
}


def built(case):
    """A new model, and its target."""
    kind, target, options = case
    return kind(**options), TARGETS[target]


def assert_same_fit(model, expected, rtol=1e-5):
    assert isinstance(model.coef_, np.ndarray)
    assert_allclose(model.alpha_, expected.alpha_, rtol=1e-6)
    assert_allclose(model.report_.objective, expected.report_.objective, rtol=rtol)
    assert_allclose(model.scores(X), expected.scores(X), atol=3 * rtol**0.5)
    assert model.report_.converged == expected.report_.converged
    assert (model.report_.gap is None) == (expected.report_.gap is None)
