"""Valid calls of an unusual form, and those that are refused with their cause."""

import errno

import numba.core.caching
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose

import torchlin
from torchlin import InputError, Lasso, LinearClassifier, LinearRegression, Ridge, analysis
from torchlin.data import ArrayDataModule
from torchlin.objective.compiled import kernel

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = X @ [1, -2, 0.5, 0] + RNG.normal(size=60)


@pytest.mark.parametrize("split", ["blocks", "time"])
def test_rows_of_weight_zero_that_fill_a_fold_are_left_out(split):
    settings = {"alpha": "cv", "alphas": 5, "cv_split": split}
    model, expected = Lasso(**settings).fit(X, Y, np.arange(60) >= 15), Lasso(**settings).fit(X[15:], Y[15:])
    assert_allclose(model.cv_results_["fold_losses"], expected.cv_results_["fold_losses"])


def test_a_given_fold_without_weight_is_left_out():
    rows, weight = np.arange(60), np.arange(60) >= 20
    folds = [(np.delete(rows, part), part) for part in np.split(rows, 3)]
    assert Lasso(alpha="cv", alphas=5, cv=folds).fit(X, Y, weight).cv_results_["fold_losses"].shape == (5, 2)
    assert len(analysis.cross_validate(Ridge(), X, Y, weight, cv=folds).val["loss"]) == 2


@pytest.mark.parametrize("form", [np.asarray, torch.tensor])
def test_images_are_flattened(form):
    model, images = LinearClassifier().fit(X, Y > 0), form(X.reshape(60, 1, 2, 2))
    assert_allclose(model.predict_proba(images), model.predict_proba(X))
    assert model.evaluate(images, Y > 0) == model.evaluate(X, Y > 0)


def test_arrays_with_odd_strides():
    packed = np.zeros(60, dtype=[("flag", "i1"), ("x", "f8", 4), ("y", "f8")])
    packed["x"], packed["y"] = X, Y
    model = LinearRegression().fit(packed["x"], packed["y"])
    residual = np.linalg.lstsq(np.c_[X, np.ones(60)], Y)[1]
    assert model.evaluate(packed["x"], Y[:, None][:, ::-1])["sse"] == pytest.approx(residual[0])
    assert_allclose(model(X[::-1]).detach()[:, 0], model.predict(X)[::-1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ridge().fit(X, Y),
        lambda: Ridge().partial_fit(X, Y),
        lambda: Ridge(in_features=4).calibrate(X, Y),
        lambda: Ridge(in_features=4, solver="autograd", max_iter=1).fit(torch.tensor(X), torch.tensor(Y)),
    ],
)
def test_a_model_from_inference_mode_can_be_trained_further(make):
    with torch.inference_mode():
        model = make()
    model(torch.tensor(X, requires_grad=True)).sum().backward()
    model.fit(X, Y)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("loss", "objective"), [("logistic", np.log(2)), ("hinge", 1)])
def test_columns_of_zeros_with_no_intercept(store, loss, objective):
    model = LinearClassifier(loss=loss, penalty="none", fit_intercept=False).fit(store(0 * X), Y > 0)
    assert model.report_.objective == pytest.approx(objective)


def test_a_kernel_runs_when_its_cache_cannot_be_written(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert kernel(lambda x: x + 1)(1) == 2


def test_a_checkpoint_of_another_kind_of_model_is_named(trainer, tmp_path):
    (run := trainer()).fit(LinearClassifier(), ArrayDataModule(X, Y > 0))
    run.save_checkpoint(path := tmp_path / "classifier.ckpt")
    with pytest.raises(InputError, match=r"holds a LinearClassifier.*torchlin\.load"):
        Ridge.load_from_checkpoint(path)
    assert_allclose(LinearClassifier.load_from_checkpoint(path).coef_, torchlin.load(path).coef_)
    torchlin.save(model := Ridge().fit(X, Y), path)
    assert_allclose(Ridge.load_from_checkpoint(path).coef_, model.coef_)


def test_a_problem_beyond_memory_is_refused_by_its_shape():
    features = sp.csr_array((np.ones(2000), np.arange(2000), np.arange(2001)), shape=(2000, 2 * 10**9))
    with pytest.raises(InputError, match="1,000 classes by 2,000,000,000 columns"):
        LinearClassifier().fit(features, np.arange(2000) % 1000)
