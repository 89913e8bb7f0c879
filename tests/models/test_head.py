"""The model as a torch module."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from torch.testing import assert_close

from tests.reference import CLASSIFICATION, REGRESSION, Case, make_data
from torchlin import InputError, LinearClassifier, LinearRegressor, Loss

X, Y = map(torch.tensor, make_data("mse"))
LABELS = torch.tensor(make_data("logistic", classes=3)[1])


@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
@pytest.mark.parametrize("intercept", [True, False])
def test_scores_and_objective_agree_with_the_coefficients(loss, intercept):
    y, weight = Y if loss in REGRESSION else LABELS, torch.arange(150.0) % 3
    case = Case(X.numpy(), y.numpy(), loss, "elasticnet", weight=weight.double().numpy(), intercept=intercept)
    model = case.fit()
    scores = torch.tensor(case.X @ np.atleast_2d(model.coef_).T + model.intercept_)
    forms = X, X.reshape(-1, 2, 3), X.to_sparse(), X.to_sparse(sparse_dim=1), X.to_sparse_bsc((2, 2))
    for found in (*map(model, forms), model.to_linear()(X)):
        assert_close(found, scores)
    assert model.objective(X, y, weight).item() == pytest.approx(case.objective(model.coef_, model.intercept_))


def test_target_never_broadcasts():
    model = LinearRegressor().fit(X, Y)
    assert model.objective(X, Y) == model.objective(X, Y[:, None])
    for y in (Y[None], Y[:1], Y[:, None].expand(-1, 2)):
        with pytest.raises(InputError, match="shape"):
            model.objective(X, y)


class Network(LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = torch.nn.Linear(6, 8)
        self.head = LinearClassifier(in_features=8, num_classes=3, alpha=1e-3)

    def training_step(self, batch):
        return self.head.objective(self.backbone(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


def test_embedded_head_trains_with_its_backbone(trainer):
    torch.manual_seed(0)
    network, x = Network(), X.float()
    network.head.calibrate(network.backbone(x))
    before = network.backbone.weight.clone()
    trainer(max_epochs=1).fit(network, torch.utils.data.DataLoader([(x, LABELS)] * 300, batch_size=None))
    features, best = network.backbone(x), LinearClassifier(penalty="none").fit(x, LABELS)
    assert network.head.evaluate(features, LABELS)["loss"] < 1.01 * best.report_.objective
    assert not torch.equal(network.backbone.weight, before)
    assert_close(network.head.to_linear()(features), network.head(features), atol=1e-4, rtol=1e-4)
    (other := Network()).load_state_dict(network.state_dict())
    assert torch.equal(other.head(features), network.head(features))
    with pytest.raises(InputError, match="label -1 is not among"):
        network.head.objective(features, LABELS - 1)


def test_calibration_standardises_and_keeps_the_scores():
    model = LinearRegressor().fit(X, Y)
    before = model(X)
    model.calibrate(3 * X + 5)
    assert_allclose(model.gain, 1 / (3 * X).std(dim=0, correction=0))
    assert_close(model(X), before)


def test_copies_are_whole():
    model = LinearClassifier(alpha="cv", alphas=3).fit(X, np.array(["a", "b", "c"])[LABELS])
    (loaded := LinearClassifier()).load_state_dict(model.state_dict())
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
        assert_array_equal(other.predict(X), model.predict(X))
        assert_array_equal(other.coef_, model.coef_)
        assert_array_equal(other.cv_results_["fold_losses"], model.cv_results_["fold_losses"])
        assert (other.alpha_, other.report_) == (model.alpha_, model.report_)


def test_casting_keeps_the_scales_in_float64():
    model = LinearRegressor().fit(X + 1.7e9, Y)
    expected = model(X + 1.7e9)
    assert_close(model.float()(X + 1.7e9), expected.float())


class LogCosh(Loss):
    name = "unit_log_cosh"

    def value(self, scores, target):
        return torch.logaddexp(scores - target, target - scores) - math.log(2)


@pytest.mark.parametrize(
    ("solver", "penalty"),
    [("auto", "none"), ("newton", "l2"), ("lbfgs", "l2"), ("cd", "l2"), ("autograd", "l2"), ("gd", "l2")],
)
def test_users_own_loss_trains(solver, penalty):
    Z, alpha = ((X - X.mean(0)) / X.std(0, correction=0)).numpy(), 0.05 * (penalty == "l2")
    optimum = minimize(
        lambda w: np.log(np.cosh(Z @ w[1:] + w[0] - Y.numpy())).mean() + alpha / 2 * w[1:] @ w[1:], np.zeros(7)
    ).fun
    model = LinearRegressor(loss=LogCosh, penalty=penalty, alpha=alpha, solver=solver).fit(X, Y)
    assert model.report_.objective == pytest.approx(optimum, rel=1e-6 if model.exact else 1e-2)
    assert model.report_.objective - model.report_.gap <= optimum
    assert model.report_.converged or not model.exact


def test_a_layer_too_coarse_for_its_columns_draws_a_warning():
    rows = X + 1.7e9
    model = LinearRegressor().fit(rows, Y).float()
    with pytest.warns(UserWarning, match="mean dwarfs its spread"):
        model.to_linear()
    assert_close(model.to_linear(torch.float64)(rows).float(), model(rows), atol=1e-4, rtol=1e-4)
