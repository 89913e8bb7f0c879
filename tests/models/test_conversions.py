"""The conversions in docs/objective.md. glmnet's values are from its version 5.0, with thresh = 1e-16."""

import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as sk
from sklearn.datasets import load_diabetes, load_wine
from sklearn.svm import SVC

from torchlin import ElasticNet, Lasso, LinearRegressor, LinearSVM, LogisticRegression, Ridge

DIABETES, WINE = ((X[:, :4], y) for X, y in (load_diabetes(return_X_y=True, scaled=False), load_wine(return_X_y=True)))
TWO_WINES = WINE[0], WINE[1] > 0
QUANTILE = {"loss": "quantile", "penalty": "l1", "quantile": 0.3}


@pytest.mark.parametrize(
    ("peer", "kind", "settings", "rows"),
    [
        (sk.Ridge(300), Ridge, {"alpha": 2 * 300 / 442}, DIABETES),
        (sk.Lasso(3, tol=1e-12), Lasso, {"alpha": 6}, DIABETES),
        (sk.ElasticNet(3, l1_ratio=0.3, tol=1e-12), ElasticNet, {"alpha": 6, "l1_ratio": 0.3}, DIABETES),
        (sk.QuantileRegressor(alpha=0.1, quantile=0.3), LinearRegressor, {"alpha": 0.1} | QUANTILE, DIABETES),
        (
            sk.LogisticRegression(C=0.2, solver="newton-cholesky", tol=1e-10),
            LogisticRegression,
            {"alpha": 5 / 178},
            WINE,
        ),
        (SVC(kernel="linear", C=0.2, tol=1e-9), LinearSVM, {"alpha": 5 / 178}, TWO_WINES),
    ],
)
def test_scikit_learn(peer, kind, settings, rows):
    assert_allclose(kind(standardize=False, **settings).fit(*rows).coef_, peer.fit(*rows).coef_, rtol=1e-3, atol=1e-9)


def test_glmnet_gaussian():
    strength, mix = 10, 0.3
    total = mix + (1 - mix) / DIABETES[1].std()
    model = ElasticNet(alpha=2 * strength * total, l1_ratio=mix / total).fit(*DIABETES)
    assert_allclose([model.intercept_, *model.coef_], [-155.7682568, 0, -1.0781242, 7.3952457, 1.2090114], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        (TWO_WINES, [-1.10575013, 0.17615443, -1.51778497, 0.22985306]),
        (WINE, [0.717087281, -0.032170164, 0.926356492, -0.200388047]),
    ],
)
def test_glmnet_classes(rows, first):
    assert_allclose(
        LogisticRegression(penalty="elasticnet", alpha=0.1, l1_ratio=0.3).fit(*rows).coef_[0], first, rtol=1e-5
    )
