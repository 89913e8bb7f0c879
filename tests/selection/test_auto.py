"""alpha="auto" and alpha_per_target. Expected values come from refits without each row, and from scikit-learn."""

import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import TimeSeriesSplit

import torchlin
from tests.distributed.threads import in_ranks
from torchlin import InputError, Lasso, LinearClassifier, LinearRegressor, LinearSVM, LogisticRegression, Ridge
from torchlin.analysis import cross_validate, diagnose
from torchlin.data import ArrayDataModule, TableDataModule
from torchlin.data.arrays import TrainingData
from torchlin.integrations.sklearn import Regressor
from torchlin.models import fitting
from torchlin.selection import leave_one_out
from torchlin.selection.folds import dealt_folds

ALPHAS = [10.0, 1.0, 0.1, 0.01]
EXACT, APPROXIMATE, FOLDS = "leave-one-out", "approximate leave-one-out", "cross-validation"


class Norm(torchlin.Penalty):
    """It couples the outputs that it is given."""

    name = "auto_test_norm"

    def value(self, weights):
        return weights.norm()

    def prox(self, weights, step):
        return weights * (1 - step / weights.norm().clamp(min=step / 2)).clamp(min=0)

    def conjugate(self, v):
        return 0.0 if v.norm() <= 1 else math.inf


class Softplus(torchlin.Loss):
    name = "auto_test_softplus"
    task = "classification"

    def value(self, scores, target):
        return torch.nn.functional.softplus(-scores * target)


class Doubled(Ridge):
    def penalty_value(self):
        return 2 * super().penalty_value()


def quantities(rows=40, columns=5, noises=(0.1, 1.0, 5.0)):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, columns)) * generator.uniform(0.5, 2, columns) + 1
    y = X @ generator.normal(size=(columns, len(noises))) / columns**0.5 + generator.normal(
        0, noises, (rows, len(noises))
    )
    return X, y + 3, generator.uniform(0.2, 3, rows)


def labels(rows=90, columns=4, classes=2):
    generator = np.random.default_rng(1)
    X = generator.normal(size=(rows, columns))
    scores = X @ generator.normal(size=(columns, classes)) * 1.5 / columns**0.5 + generator.gumbel(size=(rows, classes))
    return X, scores.argmax(axis=1), generator.uniform(0.5, 2, rows)


def by_refits(X, y, weight, alpha, kind, **options):
    """Each row's loss under a fit without it. The penalty keeps its ratio to the sum of the losses."""
    losses = []
    for i in range(len(y)):
        rest = np.where(np.arange(len(y)) == i, 0.0, weight)
        model = kind(alpha=alpha * weight.sum() / rest.sum(), standardize=False, **options).fit(X, y, rest)
        losses.append(model.evaluate(X[i : i + 1], y[i : i + 1])["loss"])
    return np.array(losses)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, np.asfortranarray])
@pytest.mark.parametrize("columns", [5, 70])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_has_the_losses_and_the_choices_of_ridge_cv(form, columns, intercept):
    X, y, weight = quantities(columns=columns)
    theirs = {"alphas": np.array(ALPHAS) * weight.sum() / 2, "fit_intercept": intercept, "alpha_per_target": True}
    peer = linear_model.RidgeCV(**theirs, store_cv_results=True).fit(X, y, weight)
    options = {"alpha": "auto", "alphas": ALPHAS, "standardize": False, "fit_intercept": intercept}
    model, shared = (Ridge(**options, alpha_per_target=each).fit(form(X), y, weight) for each in (True, False))
    assert_allclose(model.cv_results_["mean_loss"], peer.cv_results_.sum(axis=0) / weight.sum(), rtol=1e-7)
    assert_allclose(shared.cv_results_["mean_loss"], peer.cv_results_.sum(axis=(0, 1)) / weight.sum(), rtol=1e-7)
    assert_allclose(model.alpha_, peer.alpha_ * 2 / weight.sum())
    assert_allclose(model.coef_, peer.coef_, atol=1e-8)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-8)
    assert model.report_.converged
    assert model.fitted_state.alpha_method == EXACT


@pytest.mark.parametrize(("columns", "size"), [(3, 1.0), (3, 1e7), (30, 1.0)])
def test_ridge_leaves_a_row_out_with_all_its_weight(columns, size):
    X, y, weight = quantities(rows=15, columns=columns)
    X[:, 0] *= size
    weight[3] = 0
    found = Ridge(alpha="auto", alphas=[0.1], standardize=False).fit(X, y, weight).cv_results_
    losses, share = by_refits(X, y, weight, 0.1, Ridge), weight / weight.sum()
    error = np.sqrt(share**2 @ (losses - share @ losses) ** 2 / (1 - share @ share))
    assert_allclose([found["mean_loss"][0], found["standard_error"][0]], [share @ losses, error], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "classes", "columns"),
    [
        ({}, 2, 4),
        ({}, 3, 4),
        ({}, 3, 100),
        ({"penalty": "l1"}, 2, 12),
        ({"penalty": "elasticnet"}, 3, 4),
        ({"loss": "squared_hinge"}, 3, 4),
        ({"loss": Softplus.name}, 2, 4),
    ],
)
def test_one_newton_step_is_close_to_the_refits(options, classes, columns):
    X, y, weight = labels(rows=60, columns=columns, classes=classes)
    alpha = 0.02 if columns < 50 else 0.5
    model = LinearClassifier(alpha="auto", alphas=[alpha], standardize=False, **options).fit(X, y, weight)
    expected = np.average(by_refits(X, y, weight, alpha, LinearClassifier, **options), weights=weight)
    optimism = expected - model.evaluate(X, y, weight)["loss"]
    assert model.fitted_state.alpha_method == APPROXIMATE
    assert abs(model.cv_results_["mean_loss"][0] - expected) < 0.15 * optimism


def test_the_walk_stops_once_the_loss_has_turned():
    X, y, _ = labels(rows=60, columns=25)
    found = LogisticRegression(alpha="auto").fit(X, y).cv_results_
    assert found["alpha"].min() > 1e-4
    assert 0 < found["mean_loss"].argmin() < len(found["alpha"]) - 3


def test_class_weights_count_as_sample_weights():
    X, y, _ = labels()
    model = LogisticRegression(alpha="auto", class_weight={0: 1, 1: 4}).fit(X, y)
    same = LogisticRegression(alpha="auto").fit(scipy.sparse.csr_array(X), y, np.where(y, 40.0, 10.0))
    assert_allclose(model.cv_results_["mean_loss"], same.cv_results_["mean_loss"], rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-120, 1e6])
@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_the_fit_follows_the_unit_of_the_target(kind, unit):
    X, y, _ = quantities(rows=200, noises=[0.1])
    plain, scaled = (kind(alpha="auto").fit(X, y * size) for size in (1, unit))
    assert_allclose(scaled.coef_ / unit, plain.coef_, atol=1e-9 if unit > 1 else 0.02)


@pytest.mark.parametrize(
    "options", [{"loss": "absolute"}, {"penalty": Norm.name}, {"cv_split": "blocks"}, {"cv": TimeSeriesSplit(3)}]
)
def test_folds_serve_a_kink_a_penalty_of_ones_own_and_a_given_split(options):
    X, y, _ = quantities(noises=[1.0])
    model = LinearRegressor(alpha="auto", **options).fit(X, y)
    assert (model.fitted_state.alpha_method, model.report_.converged) == (FOLDS, True)
    assert len(model.cv_results_["alpha"]) < 20


def test_folds_serve_where_the_hessian_is_too_large(monkeypatch):
    monkeypatch.setattr(leave_one_out, "LARGEST_HESSIAN", 10)
    assert LogisticRegression(alpha="auto").fit(*labels(classes=3)).fitted_state.alpha_method == FOLDS


def test_a_level_of_one_row_does_not_end_the_lassos_search():
    X, y, _ = quantities(noises=[0.1])
    X, y = np.column_stack([X, np.arange(40) == 7]), y[:, 0] + 10 * (np.arange(40) == 7)
    assert_allclose(Lasso(alpha="auto").fit(X, y).coef_, linear_model.LinearRegression().fit(X, y).coef_, atol=1)


def test_folds_serve_where_many_rows_are_learnt_by_heart():
    """Each level has two rows, so either decides the level's weights once the other is left out."""
    generator = np.random.default_rng(0)
    X, y = np.column_stack([np.eye(20).repeat(2, axis=0), generator.normal(size=(40, 10))]), np.arange(40) % 4
    model = LogisticRegression(alpha="auto", alphas=[1e-3], standardize=False).fit(X, y)
    assert model.fitted_state.alpha_method == FOLDS
    assert model.cv_results_["mean_loss"][0] > 2 * np.log(4)


def test_copies_of_a_row_in_one_group_do_not_vouch_for_each_other():
    generator = np.random.default_rng(0)
    X, y = (np.repeat(generator.normal(size=shape), 4, axis=0) for shape in ((30, 40), 30))
    grouped = Ridge(alpha="auto").fit(X, y, groups=np.arange(120) // 4)
    assert Ridge(alpha="auto").fit(X, y).cv_results_["mean_loss"].min() < 1e-3
    assert grouped.cv_results_["mean_loss"].min() > 0.5 * y.var()


def test_dealt_folds_keep_groups_whole_and_every_class_in_training():
    groups, strata = np.repeat(list("abcd"), 3), np.array([0, 1, 0] * 3 + [0, 1, 2])
    folds = dealt_folds(5, 12, strata, groups, None)
    assert sorted(set(groups[val]).pop() for _, val in folds) == ["a", "b", "c"]
    assert all(len(val) == 3 and len(train) == 9 for train, val in folds)
    with pytest.raises(InputError, match="needs a group to hold out"):
        Ridge(alpha="auto").fit(*quantities(), groups=np.zeros(40))


def test_a_datamodule_that_splits_by_time_gets_folds_in_time(trainer, tmp_path):
    X, y, _ = quantities(noises=[1.0])
    day = np.random.default_rng(0).permutation(40)
    pd.DataFrame(X).add_prefix("x").assign(y=y, day=day).to_csv(tmp_path / "rows.csv", index=False)
    data = TableDataModule(tmp_path / "rows.csv", "y", time="day", val_fraction=0, test_fraction=0)
    trainer().fit(model := Ridge(alpha="auto", alphas=ALPHAS), data)
    rows = data.rows_of("train")
    assert_allclose(rows.target.ravel(), y[np.argsort(day), 0], rtol=1e-6)
    expected = Ridge(alpha="cv", alphas=ALPHAS, cv=TimeSeriesSplit(5)).fit(rows.features, rows.target)
    assert_allclose(model.cv_results_["fold_losses"], expected.cv_results_["fold_losses"], rtol=1e-6)


@pytest.mark.parametrize("kind", [Ridge, Lasso, LogisticRegression, LinearSVM])
@pytest.mark.parametrize("rows", [3, 6])
def test_a_few_rows_and_constant_columns_are_enough(kind, rows):
    X, y = np.column_stack([np.arange(rows), np.ones(rows)]), np.arange(rows) % 2
    for features in (X, X[:, 1:], np.ones((rows, 9))):
        assert kind(alpha="auto").fit(features, y).report_.converged


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: Ridge(alpha="auto", alpha_per_target=True), quantities()),
        (lambda: Ridge(alpha="auto", alpha_per_target=True), quantities(columns=70)),
        (lambda: Lasso(alpha="auto", alphas=4), quantities(noises=[1.0])),
        (lambda: LogisticRegression(alpha="auto", alphas=ALPHAS), labels(classes=3)),
        (lambda: LinearSVM(alpha="auto", alphas=[1.0, 0.1], cv=2), labels()),
    ],
)
def test_shards_choose_as_all_rows_do(make, data):
    def fit(comm):
        own = slice(*[0, 11, 11, None][comm.rank : comm.rank + 2])  # one shard is empty
        return fitting.fit(make(), TrainingData(*(values[own] for values in data), comm=comm))

    whole, part = make().fit(*data), in_ranks(fit, 3)[1]
    assert_allclose(part.cv_results_["mean_loss"], whole.cv_results_["mean_loss"], rtol=1e-3)
    assert_allclose(part.coef_, whole.coef_, atol=1e-3)


def test_tall_rows_need_little_more_memory():
    X, y, _ = quantities(rows=60_000, columns=50, noises=[1.0])
    Ridge(alpha="auto").fit(X[:9000], y[:9000])  # loads the kernels
    tracemalloc.start()
    Ridge(alpha="auto").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


# One α for each target


@pytest.mark.parametrize("alpha", ["auto", "cv"])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"loss": "huber", "delta": 1.0}, {"penalty": Norm.name}])
def test_each_target_gets_the_fit_that_it_would_get_alone(alpha, options):
    X, y, weight = quantities(noises=(0.1, 5.0))
    options = options | {"alpha": alpha, "alphas": 6, "cv": 2}
    model = LinearRegressor(**options, alpha_per_target=True).fit(X, y, weight)
    alone = [LinearRegressor(**options).fit(X, column, weight) for column in y.T]
    assert_allclose(model.alpha_, [each.alpha_ for each in alone], rtol=1e-6)
    assert_allclose(model.coef_, [each.coef_ for each in alone], atol=1e-3)
    assert model.alpha_[0] < model.alpha_[1]
    assert model.report_.converged
    assert model.report_.objective == pytest.approx(sum(each.report_.objective for each in alone), rel=1e-5)
    assert model.objective(*map(torch.tensor, (X, y, weight))).item() == pytest.approx(model.report_.objective)


@pytest.mark.parametrize("solver", ["auto", "gd", "saga", "autograd"])
@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_the_gap_bounds_the_sum_of_each_targets_own_objective(solver, penalty):
    (X, y, _), alphas, ratio = quantities(), [0.01, 0.3, 2.0], 0.5 * (penalty != "l2")

    def objective(coef, intercept):
        sizes = ratio * abs(coef).sum(axis=1) + (1 - ratio) / 2 * (coef**2).sum(axis=1)
        return ((X @ coef.T + intercept - y) ** 2).mean(axis=0).sum() + sizes @ alphas

    peers = [
        (linear_model.ElasticNet(alpha / 2, tol=1e-12) if ratio else linear_model.Ridge(alpha * 20)).fit(X, column)
        for alpha, column in zip(alphas, y.T, strict=True)
    ]
    best = objective(np.array([peer.coef_ for peer in peers]), np.array([peer.intercept_ for peer in peers]))
    model = LinearRegressor(penalty=penalty, alpha=alphas, solver=solver, standardize=False, max_iter=30).fit(X, y)
    report = model.report_
    assert report.objective == pytest.approx(objective(model.coef_, model.intercept_))
    assert report.objective - best <= report.gap + 1e-10
    assert report.gap < 0.01 * best


@pytest.mark.parametrize("options", [{"penalty": Norm.name, "max_iter": 20}, {"penalty": "l1", "lr": 0.2}])
def test_autograd_reaches_the_optimum_with_an_alpha_for_each_target(options):
    (X, y, _), alphas = quantities(), [0.0, 0.3, 2.0]
    best = LinearRegressor(penalty=options["penalty"], alpha=alphas).fit(X, y).report_
    report = LinearRegressor(alpha=alphas, solver="autograd", **options).fit(X, y).report_
    assert best.converged
    assert report.objective - best.objective <= report.gap < 0.01 * best.objective


def test_the_targets_share_the_l1_ratio_that_serves_their_sum():
    X, y, _ = quantities()
    model = torchlin.ElasticNet(alpha="auto", alpha_per_target=True, l1_ratio=[0.1, 1.0]).fit(X, y)
    found = model.cv_results_
    losses = {ratio: np.where(found["l1_ratio"] == ratio, found["mean_loss"], np.inf) for ratio in (0.1, 1.0)}
    assert model.l1_ratio_ == min(losses, key=lambda ratio: losses[ratio].min(axis=1).sum())
    assert_allclose(model.alpha_, found["alpha"][range(3), losses[model.l1_ratio_].argmin(axis=1)])


def test_a_step_of_ones_own_is_refitted_for_each_target():
    X, y, _ = quantities(noises=(0.1, 5.0))
    options = {"alpha": "auto", "alpha_per_target": True, "cv": 2, "cv_split": "blocks"}
    model, same = Doubled(alphas=[1.0, 0.01], **options).fit(X, y), Ridge(alphas=[2.0, 0.02], **options).fit(X, y)
    assert_allclose(model.cv_results_["fold_losses"], same.cv_results_["fold_losses"], rtol=1e-2)
    assert_allclose(model.coef_, same.coef_, atol=1e-3)


@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_a_trainer_pieces_checkpoints_and_estimators_agree(kind, trainer, tmp_path):
    X, y, _ = quantities()
    model, trained, pieces = (kind(alpha="auto", alpha_per_target=True) for _ in range(3))
    torchlin.save(model.fit(X, y), tmp_path / "model.ckpt")
    trainer().fit(trained, ArrayDataModule(X, y, val_fraction=0, test_fraction=0))
    pieces.partial_fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    estimator = Regressor(alpha="auto", alpha_per_target=True, penalty=model.settings.penalty).fit(X, y)
    stored = torchlin.load(tmp_path / "model.ckpt"), pickle.loads(pickle.dumps(model))
    for other in (trained, pieces, estimator, *stored, kind(alpha=model.alpha_).fit(X, y)):
        assert_allclose(other.alpha_, model.alpha_)
        assert_allclose(other.coef_, model.coef_, atol=1e-3)
        assert other.report_.converged


def test_the_analyses_take_an_alpha_for_each_target():
    X, y, _ = quantities(noises=(0.1, 1.0))
    model = Ridge(alpha="auto", alpha_per_target=True)
    assert cross_validate(model, X, y, cv=2).val["r2"].mean() > 0.3
    assert any("chosen once" in note for note in diagnose(model, X, y, cv=2, repeats=1).notes)


def test_a_vector_of_targets_has_one_alpha():
    X, y, _ = quantities()
    assert isinstance(Ridge(alpha="auto", alpha_per_target=True).fit(X, y[:, 0]).alpha_, float)
    assert Ridge(alpha="auto", alpha_per_target=True).fit(X, y[:, :1]).alpha_.shape == (1,)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Ridge(alpha_per_target=True), 'needs alpha="auto" or "cv"'),
        (lambda: Ridge(alpha="auto", alpha_per_target="yes"), "True or False"),
        (lambda: Ridge(alpha="automatic"), '"auto" or "cv"'),
        (lambda: Ridge(alpha=[1.0, -1.0]), "at least 0"),
        (lambda: Ridge(alpha=[1.0, 2.0]).fit(*quantities()), "2 values, but there are 3 targets"),
        (lambda: LogisticRegression(alpha=[1.0, 2.0]), "takes one alpha"),
        (lambda: Ridge(alpha="auto", in_features=2).penalty_value(), 'alpha="auto" needs rows'),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()
