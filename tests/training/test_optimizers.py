"""The options of solver="autograd", and the optimizers that a user can choose."""

import sys

import numpy as np
import pytest
from sklearn import datasets

from torchlin import LinearRegressor
from torchlin.errors import DivergenceError, InputError
from torchlin.training.options import parse_options

X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
LASSO = {"penalty": "l1", "alpha": 8.0}


def fit(target=y, *, options=None, **settings):
    options = {"batch_size": 64} | (options or {})
    return LinearRegressor(solver="autograd", solver_options=options, **settings).fit(X, target)


def excess(model, **settings):
    return model.report_.objective / LinearRegressor(**settings).fit(X, y).report_.objective - 1


def recipe(name, **arguments):
    return {"class_path": name, "init_args": arguments}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"optimiser": "Adam"}, "Did you mean 'optimizer'"),
        ({"optimizer": "Adom"}, "Adom"),
        ({"optimizer": 3}, "name of a class"),
        ({"optimizer": {"class_path": "Adam", "lr": 0.1}}, "init_args"),
        ({"optimizer": recipe("Adam", lr=object())}, "numbers, text"),
        ({"lr_scheduler": "Adam"}, "no lr_scheduler 'Adam'"),
        ({"proximal": "no"}, "true or false"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(InputError, match=named):
        parse_options(options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"optimizer": "no_such_package.Optimizer"}, "cannot be imported"),
        ({"optimizer": "collections.Counter"}, "not a subclass"),
        ({"optimizer": recipe("Adam", momentum=0.9)}, "momentum"),
        ({"optimizer": "SparseAdam"}, "Use Adam"),
        ({"lr_scheduler": "StepLR"}, "step_size"),
    ],
)
def test_a_class_that_cannot_be_used_is_named_when_training_starts(options, named):
    with pytest.raises(InputError, match=named):
        fit(options=options)


def test_a_class_path_is_imported_only_when_training_starts(tmp_path, monkeypatch):
    (tmp_path / "own_optimizer.py").write_text("import torch\n\nclass Own(torch.optim.SGD):\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = LinearRegressor(solver="autograd", lr=0.01, max_iter=1, solver_options={"optimizer": "own_optimizer.Own"})
    assert "own_optimizer" not in sys.modules
    model.fit(X, y)
    assert sys.modules.pop("own_optimizer")


def test_a_given_rate_takes_the_textbook_step():
    model = fit(lr=0.1, max_iter=1, penalty="none", options={"batch_size": len(y)})
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    np.testing.assert_allclose(model.coef_ * X.std(axis=0), 0.1 * 2 * Z.T @ y / len(y))


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_a_rate_means_the_same_in_any_unit(optimizer):
    small, large = (fit(y * unit, lr=0.01, max_iter=3, options={"optimizer": optimizer}) for unit in (1, 4096))
    np.testing.assert_allclose(large.coef_, 4096 * small.coef_)


@pytest.mark.parametrize(
    "optimizer", ["SGD", recipe("SGD", momentum=0.9), "Adam", recipe("Adam", amsgrad=True), "RMSprop", "Adagrad"]
)
def test_each_weights_own_step_sets_its_threshold(optimizer):
    model = fit(options={"optimizer": optimizer, "batch_size": 111}, **LASSO)
    assert excess(model, **LASSO) < 0.01
    np.testing.assert_array_equal(model.coef_ == 0, LinearRegressor(**LASSO).fit(X, y).coef_ == 0)


@pytest.mark.parametrize("options", [{"optimizer": "Adamax"}, {"optimizer": "Adam", "proximal": False}])
def test_without_a_threshold_l1_is_in_the_gradient(options):
    model = fit(options=options, **LASSO)
    assert excess(model, **LASSO) < 0.01
    assert model.coef_.all()


def test_lbfgs_on_all_rows_reaches_the_optimum():
    assert excess(fit(max_iter=5, options={"optimizer": "LBFGS", "batch_size": len(y)})) < 1e-6


@pytest.mark.parametrize("scheduler", [recipe("OneCycleLR", max_lr=0.1), "ReduceLROnPlateau"])
def test_a_scheduler_lowers_the_noise_of_a_constant_rate(scheduler):
    assert excess(fit(lr=0.1, options={"lr_scheduler": scheduler})) < excess(fit(lr=0.1)) / 2


def test_a_scheduler_steps_once_per_epoch():
    frozen = fit(lr=0.1, max_iter=5, options={"lr_scheduler": recipe("StepLR", step_size=2, gamma=0.0)})
    np.testing.assert_array_equal(frozen.coef_, fit(lr=0.1, max_iter=2).coef_)


@pytest.mark.parametrize("rate", [1.0, 1e6])
def test_divergence_names_a_rate_that_works(rate):
    with pytest.raises(DivergenceError, match="Use lr=") as caught:
        fit(lr=rate)
    assert excess(fit(lr=float(str(caught.value).split("Use lr=")[1].split()[0]))) < 0.1
