"""A subclass stays itself in checkpoints, cross-validation, paths, probes and diagnoses."""

import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import torchlin
from tests.reference import make_data
from torchlin import InputError, LinearProbe, LinearRegressor, Loss, Penalty, Ridge, analysis
from torchlin.objective.losses.base import LOSSES

X, Y = make_data("mse", rows=80, columns=4)


class Doubled(Ridge):
    """Its objective at α is that of `Ridge` at `factor`·α. Its attribute `bounds` is none of torchlin's business."""

    built = 0

    def __init__(self, factor, **options):
        super().__init__(**options)
        self.factor, self.bounds, self.num_classes = factor, np.array([0.0, 1.0]), "many"
        Doubled.built += 1

    def penalty_value(self):
        return self.factor * super().penalty_value()


class WithModules(Ridge):
    def __init__(self, width, teacher=None):
        super().__init__(alpha=0.5)
        self.criterion, self.extra, self.teacher = torch.nn.MSELoss(), torch.nn.Linear(width, 1), teacher


@pytest.fixture
def doubled():
    """Makes a `Doubled`, and checks afterwards that no copy of it has called its constructor."""
    Doubled.built = 0
    yield lambda **options: Doubled(2.0, **options)
    assert Doubled.built == 1


def reloaded(model, folder):
    torchlin.save(model, folder / "model.ckpt")
    return torchlin.load(folder / "model.ckpt")


def test_a_checkpoint_keeps_the_class_and_its_attributes(doubled, tmp_path):
    loaded = reloaded(model := doubled(alpha=0.5).fit(X, Y), tmp_path)
    assert (type(loaded), loaded.factor, loaded.report_) == (Doubled, 2.0, model.report_)
    assert_array_equal(loaded.bounds, model.bounds, strict=True)
    assert_allclose(loaded.fit(X, Y).coef_, Ridge(alpha=1.0).fit(X, Y).coef_, rtol=1e-4)


def test_a_checkpoint_keeps_the_modules_of_a_subclass(tmp_path):
    loaded = reloaded(model := WithModules(3).fit(X, Y), tmp_path)
    assert (type(loaded), type(loaded.criterion)) == (WithModules, torch.nn.MSELoss)
    assert torch.equal(loaded.extra.weight, model.extra.weight)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_subclass_that_cannot_be_rebuilt_loads_as_the_built_in_class(tmp_path):
    model = WithModules(3, teacher=torch.nn.Identity()).fit(X, Y)
    with pytest.warns(UserWarning, match="WithModules.load_from_checkpoint"):
        loaded = reloaded(model, tmp_path)
    assert type(loaded) is Ridge
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_loading_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "unknown_models.py").write_text("raise SystemExit('this file was run')\n")
    monkeypatch.syspath_prepend(tmp_path)
    torchlin.save(model := Doubled(2.0).fit(X, Y), path := tmp_path / "model.ckpt")
    stored = torch.load(path, weights_only=True)
    stored["torchlin"]["subclass"]["name"] = "unknown_models.Doubled"
    torch.save(stored, path)
    loaded = torchlin.load(path)
    assert (type(loaded), loaded.report_, "unknown_models" in sys.modules) == (Ridge, model.report_, False)


def test_a_path_follows_the_subclass(doubled):
    path = torchlin.regularization_path(doubled(), X, Y, alphas=[0.1, 3.0, 1.0])
    expected = torchlin.regularization_path(Ridge(), X, Y, alphas=[0.2, 6.0, 2.0])
    assert_allclose(path.coefs, expected.coefs, rtol=1e-3)
    assert_allclose(path.objectives, expected.objectives, rtol=1e-6)
    assert np.isnan(path.gaps).all()


def test_alpha_is_chosen_by_folds_of_the_subclass(doubled):
    weight = np.arange(80.0) % 3
    model = doubled(alpha="cv", alphas=[0.01, 0.1, 5.0], cv=3).fit(X, Y, weight)
    expected = Ridge(alpha="cv", alphas=[0.02, 0.2, 10.0], cv=3).fit(X, Y, weight)
    assert_allclose(model.cv_results_["fold_losses"], expected.cv_results_["fold_losses"], rtol=1e-3)
    assert 2 * model.alpha_ == expected.alpha_


def test_the_analyses_train_the_subclass(doubled):
    model, stock = doubled(alpha=0.5), Ridge(alpha=1.0)
    scores, expected = (analysis.cross_validate(each, X, Y, cv=2) for each in (model, stock))
    assert_allclose(scores.val["loss"], expected.val["loss"], rtol=1e-3)
    parts, expected = (analysis.bias_variance(each, X, Y, resamples=4) for each in (model, stock))
    assert parts.variance == pytest.approx(expected.variance, rel=1e-2)
    assert not model.has_layer


def test_a_probe_keeps_its_heads_class(doubled):
    rows = [(torch.tensor(X), torch.tensor(Y))]
    head = LinearProbe(torch.nn.Identity(), head=doubled(alpha=0.5)).fit(rows, rows).head
    assert type(head) is Doubled
    assert_allclose(head.coef_, Ridge(alpha=1.0).fit(X, Y).coef_, rtol=1e-3)


def test_partial_fit_keeps_the_rows_for_a_step_of_ones_own():
    class Absolute(Ridge):
        def data_loss(self, x, y, weight=None, offset=None):
            return torch.nn.functional.smooth_l1_loss(self(x)[:, 0], y)

    model = Absolute().partial_fit(X[:40], Y[:40]).partial_fit(X[40:], Y[40:])
    assert model.report_.objective == pytest.approx(Absolute().fit(X, Y).report_.objective, rel=1e-5)


# Parts


class PlainL1(Penalty):
    name = "plain_l1"

    def value(self, weights):
        return weights.abs().sum()


class ProximalL1(PlainL1):
    name = "proximal_l1"

    def prox(self, weights, step):
        return torch.nn.functional.softshrink(weights, step)


class CertifiedL1(ProximalL1):
    name = "certified_l1"

    def conjugate(self, v):
        return 0.0 if v.abs().max() <= 1 else np.inf


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("penalty", [PlainL1, ProximalL1, CertifiedL1])
def test_a_penalty_gets_what_its_methods_allow(penalty, solver, tmp_path):
    lasso = torchlin.Lasso(alpha=1.5).fit(X, Y)
    options = {"max_iter": 15} if solver == "autograd" or penalty is PlainL1 else {}
    model = reloaded(LinearRegressor(penalty=penalty, alpha=1.5, solver=solver, **options).fit(X, Y), tmp_path)
    is_exact, excess = solver == "auto" and penalty is not PlainL1, model.report_.objective - lasso.report_.objective
    assert model.exact == is_exact
    assert excess < (1e-6 if is_exact else 1e-2) * lasso.report_.objective
    assert (lasso.coef_ == 0).any()
    assert np.array_equal(model.coef_ == 0, lasso.coef_ == 0) or penalty is PlainL1
    assert model.report_.gap >= excess if penalty is CertifiedL1 else model.report_.gap is None


class PlainL2(Penalty):
    name = "plain_l2"

    def value(self, weights):
        return weights.square() / 2


@pytest.mark.parametrize(("penalty", "builtin"), [("plain_l2", "l2"), ("certified_l1", "l1")])
def test_alpha_is_chosen_for_a_penalty_of_ones_own(penalty, builtin):
    options = {"alpha": "cv", "alphas": [0.001, 3.0], "cv": 2}
    model, expected = (LinearRegressor(penalty=name, **options).fit(X, Y) for name in (penalty, builtin))
    assert_allclose(model.cv_results_["mean_loss"], expected.cv_results_["mean_loss"], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"penalty": PlainL1()}, "attributes of its class"),
        ({"penalty": "lasso_of_mine"}, "import its class first"),
        ({"penalty": PlainL1, "solver": "newton"}, "autograd"),
    ],
)
def test_a_penalty_that_cannot_be_used_is_explained(options, named):
    with pytest.raises(InputError, match=named):
        LinearRegressor(**options)


def test_a_loss_brings_its_link_and_its_valid_targets(monkeypatch):
    monkeypatch.setitem(LOSSES, "poisson", LOSSES["poisson"])  # so that later tests get the built-in one back

    class Poisson(Loss):
        name = "poisson"

        def value(self, scores, target):
            return scores.exp() - target * scores + torch.xlogy(target, target) - target

        def inverse_link(self, scores):
            return scores.exp()

        def valid_targets(self, target):
            return target >= 0

    x, counts = np.repeat([[0.0], [1.0]], 4, axis=0), np.array([0, 1, 2, 5, 9, 3, 8, 4.0])
    model = LinearRegressor(loss="poisson", penalty="none").fit(x, counts)
    assert_allclose(model.predict([[0], [1]]), [2, 6], rtol=1e-6)
    assert model.evaluate(x, counts)["mae"] == pytest.approx(2, rel=1e-6)
    with pytest.raises(InputError, match="row 0"):
        model.fit(x, counts - 1)


def test_loading_warns_if_a_constant_of_ones_own_loss_or_penalty_has_changed(tmp_path):
    class Scaled(torchlin.Loss):
        name, factor = "scaled_squares", 2.0

        def value(self, scores, target):
            return self.factor * (scores - target) ** 2

    class Shifted(torchlin.Penalty):
        name, centre = "shifted_squares", torch.tensor([1.0])

        def value(self, weights):
            return (weights - self.centre) ** 2

    model = torchlin.LinearRegressor(loss=Scaled, penalty=Shifted, max_iter=20).fit(X, Y)
    torchlin.save(model, path := tmp_path / "model.ckpt")
    with warnings.catch_warnings(action="error"):
        torchlin.load(path)
    Shifted.centre = torch.tensor([3.0])
    with pytest.warns(UserWarning, match=r"Shifted.centre = \[1.0\], which is now \[3.0\]"):
        torchlin.load(path)
    Scaled.factor = 5.0
    with pytest.warns(UserWarning, match="Scaled.factor = 2.0, which is now 5.0"):
        torchlin.load(path)
    for given in (Scaled(), type("Nameless", (Scaled,), {})):
        with pytest.raises(InputError, match="`name` of its own"):
            torchlin.LinearRegressor(loss=given)
