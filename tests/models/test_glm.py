"""Generalised linear models and offsets, against published fits, CVXPY and scikit-learn."""

import json
import pickle
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, xlogy
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset

import torchlin
from tests.distributed.threads import in_ranks, uneven
from torchlin import InputError, LinearClassifier, LinearRegressor
from torchlin.data import ArrayDataModule
from torchlin.data.arrays import TrainingData
from torchlin.models import fitting, scoring
from torchlin.objective.losses import LOSSES, Binomial, Tweedie

pytestmark = pytest.mark.filterwarnings("ignore::torchlin.OverfitWarning")
FAMILIES = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.3, "binomial": None}
L1_RATIO = {"none": 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": 0.5}


def rows(loss, count=120, width=4, seed=0):
    generator = np.random.default_rng(seed)
    X, offset = generator.normal(size=(count, width)), generator.normal(0, 0.5, count)
    score = X[:, :3] @ [0.6, -0.4, 0.2] + offset
    counts = generator.poisson(np.exp(score))
    y = {
        "poisson": counts,
        "gamma": generator.gamma(2, np.exp(score)),
        "tweedie": generator.gamma(2 * counts + 1e-9) * (counts > 0),
        "binomial": generator.binomial(5, expit(score)) / 5,
    }[loss]
    return X, y, generator.integers(1, 4, count).astype(float), offset


def model_of(loss, **options):
    return LinearRegressor(loss=loss, power=1.3, **options)


def half_deviance(xp, loss, f, y):
    times = cp.multiply if xp is cp else np.multiply
    if loss == "binomial":
        return (cp.logistic(f) if xp is cp else np.logaddexp(0, f)) - times(y, f) + xlogy(y, y) + xlogy(1 - y, 1 - y)
    if loss == "poisson":
        return xp.exp(f) - times(y, f) + xlogy(y, y) - y
    if loss == "gamma":
        return f + times(y, xp.exp(-f)) - np.log(y) - 1
    return xp.exp(0.7 * f) / 0.7 + times(y, xp.exp(-0.3 * f)) / 0.3 - y**0.7 / 0.21


def objective(xp, loss, ratio, alpha, data, w, b):
    X, y, weight, offset = data
    penalty = ratio * xp.sum(xp.abs(w)) + (1 - ratio) / 2 * xp.sum(xp.square(w))
    return weight / weight.sum() @ half_deviance(xp, loss, X @ w + b + offset, y) + alpha * penalty


def optimum(loss, ratio, alpha, data, intercept=True):
    w, b = cp.Variable(data[0].shape[1]), cp.Variable()
    problem = cp.Problem(cp.Minimize(objective(cp, loss, ratio, alpha, data, w, b * intercept)))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return objective(np, loss, ratio, alpha, data, w.value, b.value * intercept)


@pytest.mark.parametrize(
    "name", ["poisson_offset", "gamma_log", "tweedie_1.5", "binomial_proportions", "poisson_lasso"]
)
def test_published_fits(reference_data, name):
    known = json.loads((reference_data / "glm/answers.json").read_text())["fits"][name]
    table = pd.read_csv(reference_data / "glm" / known["file"])
    X, y, weight = table[known["features"]], table.eval(known["target"]), known["weight"] and table[known["weight"]]
    offset = known["offset"] and np.log(table.Holders)
    options = {"loss": known["loss"].replace("logistic", "binomial"), "penalty": "l1", "alpha": known["alpha"]}
    model = LinearRegressor(**options, standardize=False).fit(X, y, weight, offset=offset)
    assert model.report_.converged
    assert_allclose([model.intercept_, *model.coef_], [known["intercept"], *known["coefficients"]], 1e-5, 1e-6)
    assert X.columns[model.coef_ == 0].tolist() == known.get("zeros", [])
    assert_allclose(model.predict(X, offset=offset)[:3], known["first_3_fitted_means"], rtol=1e-5)
    found = model.evaluate(X, y, weight, offset=offset)
    assert found["deviance"] == pytest.approx(known["mean_unit_deviance"], rel=1e-6)
    if "null_deviance" in known:
        assert found["deviance_explained"] == pytest.approx(1 - known["deviance"] / known["null_deviance"], rel=1e-7)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", L1_RATIO)
@pytest.mark.parametrize("loss", FAMILIES)
def test_every_loss_and_penalty_reaches_cvxpys_optimum_with_a_true_gap(loss, penalty, intercept):
    X, y, weight, offset = data = rows(loss)
    terms = loss, L1_RATIO[penalty], 0.05 * (penalty != "none")
    best, options = optimum(*terms, data, intercept), {"penalty": penalty, "alpha": 0.05, "fit_intercept": intercept}
    for features, solver, steps in ((X, "auto", None), (scipy.sparse.csr_array(X), "cd", None), (X, "gd", 3)):
        model = model_of(loss, **options, standardize=False, solver=solver, max_iter=steps)
        report = model.fit(features, y, weight, offset=offset).report_
        assert report.objective == pytest.approx(objective(np, *terms, data, model.coef_, model.intercept_), rel=1e-10)
        assert steps or (report.converged and report.objective <= best * (1 + 1e-6))
        assert report.gap is None or report.objective - report.gap <= best * (1 + 1e-12)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    power=st.sampled_from([1.0, 1.01, 1.3, 1.5, 1.99, 2.0, None]),
    y=st.sampled_from([0.0, 1e-6, 0.3, 1.0, 40.0, 1e8]),
    score=st.floats(-25, 25),
    other=st.floats(-25, 25),
)
def test_the_conjugate_is_tight_at_a_slope_and_never_too_small(power, y, score, other):
    loss, y = (Binomial(), min(y, 1.0)) if power is None else (Tweedie(power), y or float(power == 2))
    f, target = np.array([[score], [other]]), np.full((2, 1), y)
    value, slope, curvature = loss.derivatives(f, target)
    for mine, by_torch in zip((value, slope, curvature), loss._by_autograd(f, target), strict=True):
        assert_allclose(mine, by_torch, rtol=1e-9, atol=1e-12 * max(y, 1))
    rest = loss.conjugate(loss.confine(slope, target), target)[0] - (slope[0] * f - value)
    rounding = 1e-11 * (abs(slope[0] * f) + value + y + 1).max()
    assert abs(rest[0]) <= rounding
    assert rest[1] >= -rounding


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"alpha": "auto"}, {"solver": "autograd"}], ids=str)
def test_the_targets_unit_changes_only_the_intercept(loss, options):
    X, y, _, _ = rows(loss, 400)
    plain, dollars = (model_of(loss, **options).fit(X.astype(np.float32), y * unit) for unit in (1, 1e9))
    assert dollars.report_.gap <= (1e-6 if dollars.exact else 2e-3) * dollars.report_.objective
    assert_allclose(dollars.predict(X), 1e9 * plain.predict(X), rtol=1e-3 if dollars.exact else 5e-2)
    found, mean, power = dollars.evaluate(X, 1e9 * y), dollars.predict(X), FAMILIES[loss]
    assert found["deviance"] == pytest.approx(metrics.mean_tweedie_deviance(1e9 * y, mean, power=power))
    assert found["deviance_explained"] == pytest.approx(metrics.d2_tweedie_score(1e9 * y, mean, power=power))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_heavy_tails_do_not_overflow(loss, solver):
    generator = np.random.default_rng(0)
    X = generator.lognormal(0, 1.5, (2000, 4))
    y = generator.lognormal(9 + np.log(X[:, 0]), 2)
    report = model_of(loss, solver=solver).fit(X, y).report_
    assert report.gap <= (1e-6 if solver == "auto" else 0.01) * report.objective


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "binomial"])
def test_a_level_of_zeros_has_no_finite_optimum(loss):
    X, y, _, _ = rows(loss)
    X[:, 3], y[:10] = np.arange(len(y)) < 10, 0
    with pytest.warns(torchlin.ConvergenceWarning, match="No finite optimum exists"):
        report = model_of(loss, penalty="none").fit(X, y).report_
    assert not report.converged
    assert model_of(loss).fit(X, y).report_.converged
    with pytest.raises(InputError, match="No finite intercept"):
        model_of(loss).fit(X, 0 * y)


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1), ("gamma", 0), ("tweedie", -0.5), ("binomial", 3)])
def test_a_target_out_of_range_names_its_row(loss, bad):
    X, y, _, _ = rows(loss)
    model, wrong = model_of(loss).fit(X, y), np.where(np.arange(len(y)) == 17, bad, y)
    for call in (model.fit, model.evaluate):
        with pytest.raises(InputError, match=r"in row 17\. It must be"):
            call(X, wrong)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", FAMILIES)
def test_paths_and_folds_keep_each_rows_offset(loss, penalty):
    X, y, weight, offset = rows(loss)
    path = torchlin.regularization_path(model_of(loss, penalty=penalty), X, y, weight, alphas=8, offset=offset)
    assert penalty == "l2" or (not path.coefs[0].any() and path.coefs[1].any())
    halves = np.arange(60), np.arange(60, 120)

    def fit(part=slice(None), **options):
        return model_of(loss, penalty=penalty, **options).fit(X[part], y[part], weight[part], offset=offset[part])

    assert_allclose(path.objectives, [fit(alpha=alpha).report_.objective for alpha in path.alphas], rtol=1e-6)
    folds = fit(alpha="cv", alphas=path.alphas[[2, 5]], cv=[halves, halves[::-1]]).cv_results_["fold_losses"]
    v = halves[1]
    expected = fit(halves[0], alpha=path.alphas[2]).evaluate(X[v], y[v], weight[v], offset=offset[v])["loss"]
    assert folds[0, 0] == pytest.approx(expected, rel=1e-4)
    assert fit(alpha="auto").cv_results_["mean_loss"].min() == pytest.approx(path.objectives[-1], rel=0.25)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(("count", "width"), [(30_000, 12), (100, 1500)])
def test_large_problems_converge(loss, count, width):
    X, y, weight, offset = data = rows(loss, count, width)
    path = torchlin.regularization_path(
        model_of(loss, penalty="l1", standardize=False), X, y, weight, alphas=12, offset=offset
    )
    assert (path.gaps <= 1e-6 * path.objectives).all()
    model = model_of(loss, penalty="l1", alpha=path.alphas[6], standardize=False).fit(X, y, weight, offset=offset)
    assert objective(np, loss, 1, path.alphas[6], data, model.coef_, model.intercept_) == pytest.approx(
        path.objectives[6]
    )
    assert model_of(loss, alpha="cv", alphas=[1, 0.1]).fit(X, y, weight, offset=offset).report_.converged


@pytest.mark.parametrize("loss", ["mse", "huber", "quantile", "poisson"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_an_offset_along_a_column_moves_that_coefficient(loss, outputs):
    X, y, _, _ = rows("poisson")
    y = y + np.random.default_rng(0).random((outputs, len(y)))
    options = {"loss": loss, "penalty": "none", "delta": 1.0, "tol": 1e-10}
    plain, moved = (LinearRegressor(**options).fit(X, y.T, offset=offset) for offset in (None, 2 * X[:, 0]))
    assert_allclose(plain.coef_ - moved.coef_, [[2, 0, 0, 0]] * outputs, atol=1e-4)
    assert_allclose(moved.predict(X, offset=2 * X[:, 0]), plain.predict(X), rtol=1e-3)
    assert moved.evaluate(X, y.T, offset=2 * X[:, 0])["r2"] == pytest.approx(plain.evaluate(X, y.T)["r2"], abs=1e-4)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("logistic", 3), ("squared_hinge", 3)])
@pytest.mark.parametrize("count", [150, 30_000])
def test_a_classifier_takes_offsets(loss, classes, count):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(count, 4)), generator.integers(classes, size=count)
    offset = generator.normal(size=(count, classes if classes > 2 else 1))
    model = LinearClassifier(loss=loss, alpha=0.01, standardize=False).fit(X, y, offset=offset)

    def J(flat):
        weights = flat.reshape(-1, 5)
        f, signs = X @ weights[:, :4].T + weights[:, 4] + offset, np.where(y[:, None] == np.arange(classes), 1, -1)
        if loss == "squared_hinge":
            losses = (np.maximum(1 - signs * f, 0) ** 2).sum(axis=1)
        else:
            f = f if classes > 2 else np.hstack([0 * f, f])
            losses = np.log(np.exp(f).sum(axis=1)) - f[signs > 0]
        return losses.mean() + 0.005 * np.sum(weights[:, :4] ** 2)

    own = np.column_stack([model.coef_, model.intercept_]).ravel()
    assert model.report_.converged
    assert model.report_.objective == pytest.approx(J(own), rel=1e-10)
    assert model.report_.objective - model.report_.gap <= scipy.optimize.minimize(J, own, options={"maxiter": 3}).fun


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("form", ["tuple", "dict", "module"])
def test_offsets_pass_through_a_trainer_and_its_checkpoint(trainer, tmp_path, form, solver):
    X, y, _, offset = rows("poisson")
    tensors, keys = map(torch.tensor, (X, y, np.ones(len(y)), offset)), None
    loaders = [DataLoader(TensorDataset(*tensors), 40)] * 2
    if form == "dict":
        keys, loaders = ["x", "n", None, "o"], [[dict(zip("xnwo", batch, strict=True)) for batch in loaders[0]]] * 2
        loaders = [DataLoader(batches, None) for batches in loaders]
    model, run = LinearRegressor(loss="poisson", solver=solver, batch_keys=keys), trainer(max_epochs=25)
    if form == "module":
        data = ArrayDataModule(X, y, val_fraction=0, test_fraction=0, offset=offset)
        run.fit(model, data)
    else:
        run.fit(model, *loaders)
        assert_allclose(torch.cat(run.predict(model, loaders[0])), model.predict(X, offset=offset))
    exact, found = LinearRegressor(loss="poisson").fit(X, y, offset=offset), model.evaluate(X, y, offset=offset)
    assert model.report_.objective == pytest.approx(exact.report_.objective, rel=2e-3)
    assert model.training_step(
        tuple(map(torch.tensor, (X, y, 1 + 0 * y, offset))) if keys is None else {"x": X, "n": y, "o": offset}
    ).item() == pytest.approx(model.report_.objective)
    torchlin.save(model, tmp_path / "model.ckpt")
    for copy in (torchlin.load(tmp_path / "model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(X, y, offset=offset) == found
        for call in (copy.predict, lambda X, copy=copy: copy.evaluate(X, y)):
            with pytest.raises(InputError, match="trained with an offset"):
                call(X)


def test_a_trainer_logs_the_metrics_with_offsets(trainer):
    X, y, weight, offset = rows("binomial")
    loader, run = DataLoader(TensorDataset(*map(torch.tensor, (X, y, weight, offset))), 40), trainer()
    run.fit(model := LinearRegressor(loss="binomial"), loader, loader)
    for name, value in model.evaluate(X, y, weight, offset=offset).items():
        assert [run.callback_metrics[f"{name}/{split}"] for split in ("train", "val")] == pytest.approx([value] * 2)


@pytest.mark.parametrize("loss", ["poisson", "mse"])
def test_shards_and_pieces_keep_their_offsets(loss):
    X, y, weight, offset = rows("poisson")
    whole = LinearRegressor(loss=loss).fit(X, y, weight, offset=offset)

    def work(comm):
        data = TrainingData(X, y, weight, comm=comm, offset=offset).take(uneven(comm, len(y)))
        model = fitting.fit(LinearRegressor(loss=loss), data)
        return model.target_kind.measure(model, scoring.scored(model, data))

    for found in in_ranks(work, 3):
        assert found == pytest.approx(whole.evaluate(X, y, weight, offset=offset), rel=1e-5)
    pieces = LinearRegressor(loss=loss)
    for part in (slice(50), slice(50, None)):
        pieces.partial_fit(X[part], y[part], weight[part], offset=offset[part])
    assert_allclose(pieces.coef_, whole.coef_, atol=1e-5)
    with pytest.raises(InputError, match="Some pieces have an offset"):
        pieces.partial_fit(X, y)


@pytest.mark.parametrize(
    ("model", "offset", "message"),
    [
        (LinearRegressor(loss="poisson"), np.zeros(7), r"offset has shape \(7,\)"),
        (LinearRegressor(loss="poisson"), np.where(np.arange(120) == 5, -np.inf, 0), "row 5.*exposure of 0"),
        (LinearRegressor(loss="poisson"), np.arange(120) * 100.0, "logarithm of an exposure"),
        (LinearClassifier(), np.ones(120), "a column for each of 3 outputs"),
        (LinearClassifier(loss="hinge"), np.ones(120), "takes no offset"),
    ],
)
def test_a_bad_offset_is_refused(model, offset, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows("poisson")[0], np.arange(120) % 3, offset=offset)


def test_a_users_loss_may_take_a_built_in_name_and_checkpoints_know_which_was_meant(tmp_path, monkeypatch):
    X, y, _, _ = rows("poisson")
    built_in = LinearRegressor(loss="poisson").fit(X, y)
    torchlin.save(built_in, tmp_path / "built_in.ckpt")
    with monkeypatch.context() as patch:
        patch.setitem(LOSSES, "poisson", LOSSES["poisson"])

        class Own(torchlin.Loss):
            name = "poisson"

            def value(self, scores, target):
                return scores.exp() - target * scores + torch.xlogy(target, target) - target

        torchlin.save(own := LinearRegressor(loss="poisson", alpha=built_in.alpha_).fit(X, y), tmp_path / "own.ckpt")
        assert_allclose(np.exp(own.predict(X)), built_in.predict(X), rtol=1e-4)
        assert_allclose(torchlin.load(tmp_path / "own.ckpt").predict(X), own.predict(X))
        for copy in (torchlin.load(tmp_path / "built_in.ckpt"), fitting.unfitted_copy(built_in).fit(X, y)):
            assert_allclose(copy.predict(X), built_in.predict(X))
        pickled = pickle.dumps(own.settings)
    with pytest.raises(InputError, match="Import its class first"):
        torchlin.load(tmp_path / "own.ckpt")
    with pytest.raises(InputError, match="Import its class first"):
        _ = pickle.loads(pickled).loss_class


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("options", [{"penalty": "none"}, {"penalty": "l1", "alpha": 1e-3}])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_far_row_with_no_weight_changes_nothing(loss, options, store):
    rng = np.random.default_rng(0)
    X, weight = rng.standard_normal((500, 3)), 1.0 * (np.arange(500) >= 2)
    y = rng.poisson(np.exp(X[:, 0])) + 0.1
    X[:2, 0] = 1e5, -1e5
    with warnings.catch_warnings(action="error"):
        model = LinearRegressor(loss=loss, **options).fit(store(X), y, weight)
    assert model.report_.converged
    ours, expected = (each.summary().table for each in (model, LinearRegressor(loss=loss, **options).fit(X[2:], y[2:])))
    pd.testing.assert_frame_equal(ours, expected, atol=1e-6)


def test_a_tiny_count_is_fitted_as_zero_and_a_huge_one_is_refused():
    X, y = np.arange(6.0)[:, None], np.array([0.0, 1, 0, 3, 2, 6])
    tiny, zero = (LinearRegressor(loss="poisson").fit(X, y + added).coef_ for added in (1e-200, 0))
    assert_allclose(tiny, zero, rtol=1e-8)
    with pytest.raises(InputError, match=r"row 1.*at most 1e\+100"):
        LinearRegressor(loss="poisson").fit(X, y * 1e200)
