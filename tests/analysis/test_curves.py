import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model, model_selection
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from torchlin import InputError, Lasso, LinearRegression, LogisticRegression, Ridge, analysis
from torchlin.analysis.study import Study
from torchlin.data import TableDataModule

X, Y = load_diabetes(return_X_y=True, scaled=False)
FOLDS = model_selection.KFold(4, shuffle=True, random_state=1)
MSE = "neg_mean_squared_error"


def test_fold_scores_match_a_pipeline_that_is_refitted_in_each_fold():
    frame = pd.DataFrame({"bmi": np.where(Y > 250, np.nan, X[:, 2]), "sex": np.where(X[:, 1] == 1, "f", "m")})
    columns = make_column_transformer(
        (SimpleImputer(strategy="median", add_indicator=True), ["bmi"]), (OneHotEncoder(), ["sex"])
    )
    pipeline = make_pipeline(columns, StandardScaler(), linear_model.Lasso(alpha=2.5, tol=1e-12))
    theirs = model_selection.cross_validate(pipeline, frame, Y, cv=FOLDS, scoring=["r2", MSE], return_train_score=True)
    ours = analysis.cross_validate(Lasso(alpha=5), frame, Y, cv=FOLDS)
    np.testing.assert_allclose(ours.val["r2"], theirs["test_r2"], rtol=1e-7)
    np.testing.assert_allclose(ours.train["mse"], -theirs[f"train_{MSE}"], rtol=1e-7)


def test_fold_scores_of_classes_match_scikit_learn():
    X, y = load_iris(return_X_y=True)
    folds = model_selection.StratifiedKFold(5)
    pipeline = make_pipeline(StandardScaler(), linear_model.LogisticRegression(C=1 / (120 * 0.01), tol=1e-10))
    theirs = model_selection.cross_val_score(pipeline, X, y, cv=folds, scoring="neg_log_loss")
    model = LogisticRegression(alpha=0.01, tol=1e-10)
    np.testing.assert_allclose(analysis.cross_validate(model, X, y, cv=folds).val["loss"], -theirs, rtol=1e-4)
    np.testing.assert_allclose(analysis.learning_curve(model, X, y, cv=folds, sizes=[9, 120]).val, [-theirs], rtol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_the_learning_curve_matches_scikit_learn(convert):
    shares = [0.1, 0.5, 1.0]
    sizes, train, val = model_selection.learning_curve(
        linear_model.LinearRegression(), X, Y, cv=FOLDS, train_sizes=shares, scoring=MSE
    )
    curve = analysis.learning_curve(LinearRegression(), convert(X), Y, cv=FOLDS, sizes=shares)
    assert curve.values.tolist() == sizes.tolist()
    np.testing.assert_allclose([curve.train, curve.val], [-train, -val], rtol=1e-7)


def test_the_curves_of_alpha_and_degree_match_scikit_learn():
    lasso = make_pipeline(StandardScaler(), linear_model.Lasso(tol=1e-12, max_iter=10**5))
    options = {"cv": FOLDS, "scoring": MSE}
    _, val = model_selection.validation_curve(
        lasso, X, Y, param_name="lasso__alpha", param_range=[10, 1, 0.1], **options
    )
    curve = analysis.alpha_curve(Lasso(alpha=2), X, Y, cv=FOLDS, alphas=[20, 2, 0.2])
    np.testing.assert_allclose(curve.val, -val, rtol=1e-6)
    np.testing.assert_allclose(curve.path[1], lasso.fit(X, Y)[-1].coef_, atol=1e-5)

    plain, columns = (
        make_pipeline(StandardScaler(), PolynomialFeatures(), linear_model.LinearRegression()),
        X[:, [2, 8]],
    )
    name = "polynomialfeatures__degree"
    _, val = model_selection.validation_curve(plain, columns, Y, param_name=name, param_range=[1, 2, 4], **options)
    curve = analysis.degree_curve(LinearRegression(), columns, Y, cv=FOLDS, degrees=[1, 2, 4])
    np.testing.assert_allclose(curve.val, -val, rtol=1e-6)


def test_folds_keep_groups_whole_time_in_order_and_test_rows_unseen():
    frame = pd.DataFrame({"x": X[:, 2], "t": np.arange(442)[::-1], "shop": np.arange(442) % 17, "y": Y})
    grouped = Study(Ridge(), TableDataModule(frame, "y", groups="shop"))
    assert len(set(grouped.source.groups)) == 15
    assert not any(set(grouped.source.groups[train]) & set(grouped.source.groups[val]) for train, val in grouped.folds)
    for part in Study(Ridge(), TableDataModule(frame, "y", time="t")).parts():
        assert part.train_features[:, 1].max() < part.val_features[:, 1].min() < 398


def test_rows_sorted_by_class_with_a_class_of_one_still_give_a_curve():
    X, y = load_iris(return_X_y=True)
    curve = analysis.learning_curve(LogisticRegression(alpha=0.01), X[:101], y[:101], sizes=[6, 80])
    assert curve.val[0].mean() > curve.val[1].mean()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: analysis.learning_curve(Ridge(), X, Y, sizes=[1000]), "sizes must be"),
        (lambda: analysis.cross_validate(Ridge(), X[:3], Y[:3]), "too few for 5 folds"),
        (lambda: analysis.cross_validate(Ridge(), X), "y is missing"),
        (lambda: analysis.selection_frequency(Ridge(), X, Y), "L1"),
        (lambda: analysis.bias_variance(LogisticRegression(), X, Y > 100), "need a regressor"),
        (lambda: analysis.search_learning_rate(Ridge(), X, Y), "no learning rate"),
    ],
)
def test_what_cannot_be_analysed_is_explained(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_the_search_finds_the_rate_that_theory_gives():
    # On one standardised column the curvature is 2: a rate of 1/2 is exact, and one above 1 diverges.
    search = analysis.search_learning_rate(
        Ridge(solver="gd"), X[:, 2:3], Y, rates=[0.001, 0.2, 0.5, 0.99, 1.5], epochs=10
    )
    assert (search.best, search.outcomes) == (0.5, ["too slow", "right", "right", "unsteady", "diverging"])
    excess = search.curves[0] - search.optimum
    np.testing.assert_allclose(excess[1:] / excess[:-1], 0.998**2, rtol=1e-5)
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in search.figure().axes)


@pytest.mark.parametrize("seed", range(3))
def test_every_group_of_mixed_classes_is_validated_once(seed):
    labels = np.random.default_rng(seed).integers(10, size=300)
    folds = Study(LogisticRegression(alpha=1), X[:300], labels, groups=np.arange(300) // 15).folds
    assert sorted(np.concatenate([val for _, val in folds])) == list(range(300))


def test_given_folds_count_the_rows_without_a_target():
    frame = pd.DataFrame({"x": X[:, 2], "y": np.where(np.arange(442) < 50, np.nan, Y)})
    scores = analysis.cross_validate(Ridge(), frame, "y", cv=[(np.arange(100, 200), np.arange(100))])
    assert scores.val["mse"] == pytest.approx(Ridge().fit(frame[100:200], "y").evaluate(frame[50:100], "y")["mse"])
