import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection

from tests.reference import CLASSIFICATION, REGRESSION, Case, make_data
from torchlin import ElasticNet, InputError, Lasso, LinearRegression, Ridge, regularization_path

X, Y = make_data("mse", columns=12)
ALPHAS = [1.0, 0.1, 0.003]


@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
@pytest.mark.parametrize("penalty", ["l1", "l2", "elasticnet"])
def test_each_point_of_a_path_is_a_certified_fit(loss, penalty):
    case = Case(*make_data(loss, classes=3), loss, penalty)
    path = regularization_path(case.model(), case.X, case.y, alphas=5)
    assert (path.gaps <= 1e-6 * path.objectives).all()
    for case.alpha, coef, intercept, gap in zip(path.alphas, path.coefs, path.intercepts, path.gaps, strict=True):
        alone = case.fit()
        assert coef.shape == alone.coef_.shape
        assert case.objective(coef, intercept) <= alone.report_.objective + gap + 1e-12
    if penalty != "l2":
        assert abs(path.coefs[0]).max() < 1e-6
        assert path.coefs[1].any()


@pytest.mark.parametrize("shape", [(150, 12), (40, 500)])
def test_lasso_path_is_scikit_learns(shape):
    features, y = make_data("mse", *shape)
    path = regularization_path(Lasso(standardize=False), features, y, alphas=20)
    centred = features - features.mean(axis=0)
    _, expected, _ = linear_model.lasso_path(centred, y - y.mean(), alphas=path.alphas / 2, tol=1e-13, max_iter=10**6)
    assert_allclose(path.coefs, expected.T, atol=1e-6)
    assert path.alphas[0] == pytest.approx(2 * abs(centred.T @ y).max() / len(y))


def test_given_alphas_keep_their_order():
    path = regularization_path(Ridge(), X, Y, alphas=np.array([0.1, 0.0, 5.0]))
    assert_allclose(path.coefs, [Ridge(alpha=alpha).fit(X, Y).coef_ for alpha in (0.1, 0.0, 5.0)])


@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_each_fold_is_a_fit_on_its_own_rows(loss, penalty):
    features, y = make_data(loss, density=0.6 if loss == "mse" else 1)
    weight = np.random.default_rng(0).exponential(size=len(y))
    folds = list(model_selection.ShuffleSplit(2, test_size=0.3, random_state=0).split(y))
    case = Case(features, y, loss, penalty, weight=weight)
    model = case.fit(alpha="cv", cv=folds, alphas=ALPHAS[1:])

    def loss_of(alpha, train, test):
        fitted = case.model(alpha=alpha).fit(features[train], y[train], weight[train])
        return fitted.evaluate(features[test], y[test], weight[test])["loss"]

    expected = np.array([[loss_of(alpha, *fold) for fold in folds] for alpha in ALPHAS[1:]])
    assert_allclose(model.cv_results_["fold_losses"], expected, rtol=1e-5)
    assert model.alpha_ == ALPHAS[1 + expected.mean(axis=1).argmin()]
    assert_allclose(model.coef_, case.fit(alpha=model.alpha_).coef_, atol=1e-7)


def test_elastic_net_cv_is_scikit_learns():
    alphas, ratios = np.geomspace(3, 1e-3, 15), [0.2, 1.0]
    ours = ElasticNet(alpha="cv", alphas=alphas, l1_ratio=ratios, standardize=False).fit(X, Y)
    theirs = linear_model.ElasticNetCV(alphas=alphas / 2, l1_ratio=ratios, tol=1e-12, max_iter=10**6).fit(X, Y)
    assert_allclose(ours.cv_results_["fold_losses"], theirs.mse_path_.reshape(30, 5), rtol=1e-7)
    assert (ours.alpha_, ours.l1_ratio_) == (pytest.approx(2 * theirs.alpha_), theirs.l1_ratio_)


@pytest.mark.parametrize(
    ("split", "splitter"),
    [("time", model_selection.TimeSeriesSplit(3)), ("grouped", model_selection.GroupKFold(3))],
)
def test_named_splits(split, splitter):
    groups = np.arange(150) % 7 if split == "grouped" else None
    expected = [
        [Lasso(alpha=alpha).fit(X[a], Y[a]).evaluate(X[b], Y[b])["mse"] for a, b in splitter.split(X, Y, groups)]
        for alpha in ALPHAS
    ]
    for options in ({"cv": 3, "cv_split": split}, {"cv": splitter}):
        model = Lasso(alpha="cv", alphas=ALPHAS, **options).fit(X, Y, groups=groups)
        assert_allclose(model.cv_results_["fold_losses"], expected)


def test_sorted_classes_are_stratified():
    features, y = make_data("logistic", classes=3)
    case = Case(features[np.argsort(y)], np.sort(y), "logistic", "l2")
    assert case.fit(alpha="cv", cv=3, alphas=5).cv_results_["mean_loss"].min() < np.log(3)


def test_one_standard_error_rule():
    best, simple = (Lasso(alpha="cv", cv_rule=rule).fit(X, Y) for rule in ("best", "1se"))
    losses, alphas = best.cv_results_["fold_losses"], best.cv_results_["alpha"]
    lowest = losses[losses.mean(axis=1).argmin()]
    assert simple.alpha_ == alphas[losses.mean(axis=1) <= lowest.mean() + lowest.std(ddof=1) / np.sqrt(5)].max()
    assert simple.alpha_ > best.alpha_


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cv": 151}, "151 folds"), ({"cv_split": "grouped"}, "no groups"), ({"cv": [[[0, 1], [999]]]}, "999")],
)
def test_impossible_folds_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        Lasso(alpha="cv", **options).fit(X, Y)


def test_path_needs_a_penalty():
    with pytest.raises(InputError, match="one penalty"):
        regularization_path(LinearRegression(), X, Y)
