"""Penalty factors, bounds and groups, against CVXPY and published fits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn.linear_model import MultiTaskLasso

import torchlin
from tests.reference import REGRESSION, make_data
from tests.solvers.structured import GLMS, STRUCTURES, Structured
from torchlin import (
    ConvergenceWarning,
    InputError,
    Lasso,
    LinearRegression,
    LinearRegressor,
    analysis,
    regularization_path,
)
from torchlin.analysis.study import Study
from torchlin.data.arrays import TrainingData
from torchlin.models.fitting import solvable_problem
from torchlin.problem.duality import bound_at

pytestmark = pytest.mark.filterwarnings("ignore::torchlin.OverfitWarning")
LOSSES = [(loss, 2) for loss in (*REGRESSION, "logistic", "hinge", "squared_hinge", *GLMS)] + [("logistic", 3)]


def assert_in_box(case, coef):
    lower, upper = case.box
    assert ((coef >= lower) & (coef <= upper)).all()


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("loss", "classes"), LOSSES)
def test_every_loss_reaches_cvxpys_optimum_with_a_true_gap(loss, classes, structure):
    variant = len(loss) + len(structure)
    options = {"standardize": variant % 2 == 0, "intercept": variant % 5 > 0, "density": 0.5 if variant % 3 else 1.0}
    case = Structured.of(loss, structure, variant, classes=classes, **options)
    model, best = case.fit(), case.optimum()
    report = model.report_
    assert report.objective == pytest.approx(case.objective(model.coef_, model.intercept_), rel=1e-9)
    assert report.converged
    assert report.objective - report.gap <= best * (1 + 1e-11)
    assert report.objective <= best * (1 + 1e-6)
    assert_in_box(case, model.coef_)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from([("mse", 2), ("logistic", 2), ("logistic", 3), ("poisson", 2), ("huber", 2)]),
    structure=st.sampled_from(list(STRUCTURES)),
    seed=st.integers(0, 1000),
    noise=st.sampled_from([1e-6, 1e-3, 0.03, 1.0]),
)
def test_the_gap_is_never_too_small_away_from_the_optimum(loss, structure, seed, noise):
    case = Structured.of(loss[0], structure, seed, classes=loss[1], standardize=seed % 2 == 0)
    model = case.fit()
    (problem, scaling), _ = solvable_problem(model, TrainingData.of(case.X, case.y))
    weights = model.variables.read()
    weights = problem.penalty.prox(weights + noise * np.random.default_rng(seed).normal(size=weights.shape), noise)
    point = problem.evaluate(weights)
    assert point.objective == pytest.approx(case.objective(*scaling.to_user(weights)), rel=1e-9)
    best = case.objective(model.coef_, model.intercept_)
    assert bound_at(problem, point, thorough=True) <= best * (1 + 1e-11)


@pytest.mark.parametrize("name", ["lasso_penalty_factors", "lasso_bounds", "group_lasso"])
def test_published_fits(reference_data, name):
    known = json.loads((reference_data / "glm/answers.json").read_text())["fits"][name]
    table = pd.read_csv(reference_data / "glm" / known["file"])
    options = {"penalty": "l1", "penalty_factors": known.get("penalty_factors")}
    if known.get("lower_bounds"):
        options["bounds"] = known["lower_bounds"], known["upper_bounds"]
    if "groups" in known:
        options = {"penalty": "group", "penalty_groups": [k for k, group in enumerate(known["groups"]) for _ in group]}
    X = table[known["features"]]
    model = LinearRegressor(alpha=known["alpha"], standardize=False, **options).fit(X, table[known["target"]])
    assert model.report_.converged
    assert model.report_.objective == pytest.approx(known["objective"], rel=1e-10)
    assert_allclose([model.intercept_, *model.coef_], [known["intercept"], *known["coefficients"]], 1e-5, 1e-7)
    assert X.columns[model.coef_ == 0].tolist() == known["zeros"]
    assert (model.coef_ == 1.5).tolist() == [value == 1.5 for value in known["coefficients"]]


@pytest.mark.parametrize("structure", [name for name in STRUCTURES if name != "non_negative"])
@pytest.mark.parametrize(("loss", "classes"), [("mse", 2), ("logistic", 3), ("poisson", 2), ("quantile", 2)])
def test_each_point_of_a_path_is_the_fit_at_its_alpha(loss, classes, structure):
    case = Structured.of(loss, structure, classes=classes)
    path = regularization_path(case.model(), case.X, case.y, alphas=4 if loss == "quantile" else 20)
    assert_in_box(case, path.coefs)
    assert (path.gaps <= 1e-6 * path.objectives).all()
    for k in (1, -2):
        case.alpha = path.alphas[k]
        assert case.objective(path.coefs[k], path.intercepts[k]) == pytest.approx(path.objectives[k], rel=1e-9)
        assert case.fit().report_.objective == pytest.approx(path.objectives[k], rel=2e-6)


@pytest.mark.parametrize("structure", ["weighted_l1", "group"])
def test_a_path_starts_where_the_first_penalised_column_is_about_to_enter(structure):
    case = Structured.of("poisson", structure)
    penalised = np.array(case.penalty_factors or [1] * 8) > 0
    path = regularization_path(case.model(), case.X, case.y, alphas=5)
    assert not path.coefs[0][penalised].any()
    assert case.fit(alpha=0.999 * path.alphas[0]).coef_[penalised].any()


@pytest.mark.parametrize("penalty", ["group", "l1", "l2"])
def test_more_columns_than_a_matrix_is_formed_for(penalty):
    X, y = make_data("logistic", 80, 1200)
    factors = np.arange(1200) >= 3
    groups = (np.arange(1200) // 3).tolist() if penalty == "group" else None
    case = Structured(X, y, "logistic", penalty, 0.03, penalty_factors=1.0 * factors, penalty_groups=groups)
    model = case.fit()
    assert model.report_.converged
    residual = model.predict_proba(X)[:, 1] - y
    assert abs(residual @ X[:, :3] / X[:, :3].std(axis=0)).max() < 1e-3 * len(y)


def test_bounds_alone_give_non_negative_least_squares():
    X, y = make_data("mse", columns=12)
    model = LinearRegression(bounds=(0, None), fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, nnls(X, y)[0], rtol=1e-7)
    assert "p" not in "".join(model.summary().table.dropna(axis=1).columns[1:])


def test_single_columns_across_targets_give_the_multi_task_lasso():
    X, y = make_data("mse")
    Y = np.column_stack([y, y + X[:, 1] / X[:, 1].std(), -y])
    model = LinearRegressor(penalty="group", alpha=0.6, standardize=False).fit(X, Y)
    assert_allclose(model.coef_, MultiTaskLasso(alpha=0.3, tol=1e-13, max_iter=10**5).fit(X, Y).coef_, 1e-5, 1e-9)
    assert not model.coef_.any(axis=0).all()


def test_each_target_may_have_its_own_alpha():
    case = Structured.of("mse", "boxed_group")
    both = case.model(alpha=[0.02, 0.5]).fit(case.X, np.column_stack([case.y, -case.y]))
    singles = [case.fit(), case.model(alpha=0.5).fit(case.X, -case.y)]
    assert both.report_.converged
    assert both.report_.objective == pytest.approx(sum(each.report_.objective for each in singles), rel=1e-6)


def test_float32_rows_give_exact_bounds():
    case = Structured.of("mse", "boxed_net")
    wanted = case.fit().coef_
    model = case.model(tol=1e-5).fit(case.X.astype(np.float32), case.y)
    assert model.report_.converged
    at_bound = (wanted == case.box[0]) | (wanted == case.box[1])
    assert (wanted[at_bound] != 0).any()
    assert (model.coef_[at_bound] == wanted[at_bound]).all()


@pytest.mark.parametrize("options", [{}, {"optimizer": "Adam"}], ids=["default", "adam"])
@pytest.mark.parametrize("structure", ["non_negative", "boxed_group", "weighted_l2"])
def test_autograd_keeps_the_bounds_and_has_a_true_gap(structure, options):
    case = Structured.of("mse", structure)
    best, model = case.fit().report_.objective, case.fit(solver="autograd", solver_options=options, max_iter=25)
    assert_in_box(case, model.coef_)
    report = model.report_
    assert report.objective == pytest.approx(case.objective(model.coef_, model.intercept_), rel=1e-9)
    assert report.objective - report.gap <= best * (1 + 1e-11)
    assert report.objective <= best * (1.1 if options else 1.01)
    step = model.training_step((torch.tensor(case.X), torch.tensor(case.y)))
    assert step.item() == pytest.approx(report.objective, rel=1e-9)


@pytest.mark.parametrize("structure", ["boxed_net", "boxed_group"])
def test_cross_validation_scores_each_fold_within_the_bounds(structure):
    case = Structured.of("mse", structure)
    results = case.fit(alpha="cv", cv=2, alphas=[0.3, 0.03]).cv_results_
    fold = case.model(alpha=0.03).fit(case.X[60:], case.y[60:])
    assert results["fold_losses"][1, 0] == pytest.approx(fold.evaluate(case.X[:60], case.y[:60])["loss"], rel=1e-4)
    assert case.fit(alpha="auto").report_.converged


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=300) for name in ("age", "price", "noise")})
    frame["region"], frame["colour"] = (rng.choice(list(levels), 300) for levels in ("nesw", "rgb"))
    return frame.assign(y=0.1 * frame.age + frame.price + 2 * (frame.region == "n") + 0.3 * rng.normal(size=300))


def test_a_tables_columns_are_groups_and_take_settings_by_name(table, tmp_path):
    model = LinearRegressor(penalty="group", alpha=0.3, penalty_factors={"age": 0}, bounds={"price": (None, 0.5)})
    coef = pd.Series(model.fit(table, "y").coef_, model.feature_names)
    assert (coef.filter(like="region") != 0).all()
    assert not coef.filter(regex="colour|noise").any()
    assert coef["age"] != 0
    assert coef["price"] == 0.5
    torchlin.save(model, tmp_path / "model.ckpt")
    for copy in (torchlin.load(tmp_path / "model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert copy.coef_.tolist() == coef.tolist()
        assert copy.penalty_value() == model.penalty_value()


def test_an_unpenalised_level_with_no_counts_has_no_finite_optimum(table):
    X, y = np.column_stack([table.region == "s", table.price]), np.round(table.y.abs()) * (table.region != "s")
    with pytest.warns(ConvergenceWarning, match="No finite optimum"):
        LinearRegressor(loss="poisson", penalty="l1", alpha=0.01, penalty_factors=[0, 1]).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factors": {"Age": 0}}, "names 'Age', which is no feature. Choose from age, price"),
        ({"penalty_factors": [1, 1]}, "2 values, but the rows have 10 features"),
        ({"penalty_factors": {"age": -1}}, "at least 0"),
        ({"bounds": {"price": (1, 0)}}, "No coefficient of 'price' lies within its bounds"),
        ({"bounds": (0,)}, "no pair"),
        ({"bounds": (float("nan"), 1)}, "no number"),
        ({"bounds": (0, None), "solver": "saga"}, "cannot take penalty_factors, bounds or groups"),
        ({"penalty_groups": [0] * 10}, 'needs penalty="group"'),
        ({"penalty": "group", "penalty_factors": [1] * 9 + [2]}, "are in one group"),
    ],
)
def test_bad_settings_name_their_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        Lasso(**options).fit(table, "y")


def test_a_subclass_keeps_its_own_bounds(table, tmp_path):
    class Clipped(Lasso):
        def __init__(self, bounds=(0, 0), **options):
            super().__init__(**options)
            self.bounds = bounds

    model = Clipped().fit(table, "y")
    assert model.coef_.min() < 0 < model.coef_.max()
    torchlin.save(model, tmp_path / "model.ckpt")
    assert Clipped.load_from_checkpoint(tmp_path / "model.ckpt").bounds == (0, 0)
    with pytest.raises(InputError, match="Build a new one"):
        Lasso().bounds = 0, None


def test_an_analysis_keeps_a_tables_groups_and_names(table):
    options = {"penalty": "group", "alpha": 0.3, "penalty_factors": {"age": 0}, "bounds": {"price": (None, 0.5)}}
    table.loc[:3, "colour"] = "rare"  # so that the folds have different features
    folds = [(np.arange(100, 300), np.arange(100)), (np.arange(200), np.arange(200, 300))]
    study = Study(LinearRegressor(**options), table, "y", cv=folds)
    for part in study.parts():
        alone = LinearRegressor(**options).fit(table.iloc[part.train], "y")
        assert_allclose(study.fit(part).coef_, alone.coef_, atol=1e-5)
    assert analysis.diagnose(LinearRegressor(**options), table, "y").verdict


def test_a_fit_within_bounds_has_no_standard_errors(table):
    summary = LinearRegressor(penalty="none", bounds={"price": (None, 0.5)}).fit(table, "y").summary()
    assert list(summary.table) == ["coefficient"]
    assert "bounds" in summary.note


def test_a_diagnosis_takes_lists_although_its_other_models_have_more_features(table):
    model = Lasso(alpha=0.1, penalty_factors=[0, 1], bounds=(0, [None, 0.5]))
    assert analysis.diagnose(model, table[["age", "price"]].to_numpy(), table.y).verdict
