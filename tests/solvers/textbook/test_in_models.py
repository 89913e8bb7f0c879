"""The textbook methods as a user meets them: through the models, with `fit` or a Trainer."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_iris
from torch.utils.data import DataLoader, TensorDataset

from torchlin import LinearClassifier, LinearRegressor

NAMES = ["gd", "sgd", "sag", "saga"]
rng = np.random.default_rng(42)
X = 2 * rng.random((100, 1))
Y = 4 + 3 * X[:, 0] + rng.normal(size=100)
Z = np.column_stack([X, np.ones(100)])
PLAIN = {"penalty": "none", "standardize": False}


def weights_of(model):
    return np.append(model.coef_, model.intercept_)


def train(model, folder, epochs, batch_size=10, checkpoint=None, X=X):
    trainer = Trainer(
        max_epochs=epochs, accelerator="cpu", logger=False, enable_progress_bar=False, enable_model_summary=False,
        callbacks=ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    )  # fmt: skip
    loader = DataLoader(TensorDataset(torch.as_tensor(X), torch.as_tensor(Y)), batch_size=batch_size)
    trainer.fit(model, loader, ckpt_path=checkpoint)


def test_a_fixed_rate_steps_on_the_raw_columns():
    w = np.zeros(2)
    for _ in range(5):
        w -= 0.1 * 2 / 100 * Z.T @ (Z @ w - Y)
    np.testing.assert_allclose(weights_of(LinearRegressor(solver="gd", lr=0.1, max_iter=5, **PLAIN).fit(X, Y)), w)


@pytest.mark.parametrize(
    "settings", [{"solver": "gd", "lr": 0.1}, {"solver": "sgd", "solver_options": {"t0": 5, "t1": 50}}], ids=str
)
def test_the_toy_line(settings):
    model = LinearRegressor(**settings, **PLAIN).fit(X, Y)
    np.testing.assert_allclose(weights_of(model), np.linalg.lstsq(Z, Y)[0], atol=1e-2)


@pytest.mark.parametrize("name", NAMES)
def test_the_gap_of_an_early_stop_is_its_true_error(name):
    features, labels = load_iris(return_X_y=True)
    best = LinearClassifier(alpha=0.01, tol=1e-10).fit(features, labels).report_.objective
    report = LinearClassifier(alpha=0.01, solver=name, max_iter=2).fit(features, labels).report_
    assert not report.converged
    assert report.objective - best <= report.gap <= report.objective - best * (1 - 1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("features", "target", "intercept"),
    [
        (X[:1], Y[:1], True),
        (X, np.full(100, 7.0), True),
        (np.zeros((100, 2)), Y, False),
        (sp.csr_array((100, 2)), Y, True),
        (np.column_stack([X, np.full(100, 3.0)]), Y, True),
        ((100 * X).astype(int), Y, True),
    ],
    ids=["one row", "constant target", "nothing to fit", "no stored values", "constant column", "integers"],
)
def test_odd_inputs_reach_the_exact_fit(name, features, target, intercept):
    exact = LinearRegressor(fit_intercept=intercept).fit(features, target)
    model = LinearRegressor(fit_intercept=intercept, solver=name).fit(features, target)
    np.testing.assert_allclose(model.predict(features), exact.predict(features), atol=0.02)


def test_sgd_takes_the_batch_size_of_the_loader(tmp_path):
    model = LinearRegressor(solver="sgd", lr=0.05, **PLAIN)
    train(model, tmp_path, epochs=3, batch_size=25)
    alone = LinearRegressor(solver="sgd", lr=0.05, max_iter=3, solver_options={"batch_size": 25}, **PLAIN).fit(X, Y)
    np.testing.assert_allclose(weights_of(model), weights_of(alone), rtol=1e-12)


@pytest.mark.parametrize("name", ["sgd", "saga"])
def test_a_run_resumed_from_a_checkpoint_repeats_exactly(name, tmp_path):
    whole, resumed = LinearRegressor(solver=name, tol=1e-12), LinearRegressor(solver=name, tol=1e-12)
    train(whole, tmp_path, epochs=6)
    train(resumed, tmp_path / "resumed", epochs=6, checkpoint=tmp_path / "epoch=2.ckpt")
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))


def test_a_run_resumes_whole_where_its_scales_differ_by_rounding(tmp_path):
    """Another machine, device or number of processes sums the rows in another order."""
    whole, resumed = LinearRegressor(solver="saga", tol=1e-12), LinearRegressor(solver="saga", tol=1e-12)
    train(whole, tmp_path, epochs=4)
    train(resumed, tmp_path / "resumed", epochs=4, checkpoint=tmp_path / "epoch=1.ckpt", X=X * (1 + 1e-14))
    assert not torch.equal(resumed.gain, whole.gain)
    np.testing.assert_allclose(weights_of(resumed), weights_of(whole), rtol=1e-10)
    with pytest.warns(UserWarning, match="Only its weights"):
        train(LinearRegressor(solver="saga"), tmp_path / "other", 4, checkpoint=tmp_path / "epoch=1.ckpt", X=X + 1e-8)
