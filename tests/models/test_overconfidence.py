"""The notice that the default α is too weak."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from torch.utils.data import DataLoader, TensorDataset

from torchlin import LinearProbe, LogisticRegression, OverfitWarning, Ridge, regularization_path
from torchlin.analysis import cross_validate, learning_curve
from torchlin.data import ArrayDataModule

X = np.random.default_rng(0).normal(size=(100, 80))
NOISE = np.random.default_rng(1).normal(size=100)
SEPARABLE, NOISY = (X[:, :3], X[:, 0] > 0), (X[:, :3], X[:, 0] + NOISE > 0)


def notices(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [warning for warning in caught if warning.category is OverfitWarning]


@pytest.mark.parametrize(
    ("kind", "rows", "cause"),
    [
        (LogisticRegression, SEPARABLE, "nearly separable"),
        (LogisticRegression, (X[:, :12], np.arange(100) % 5), "65 weights for 100 rows"),
        (Ridge, (X, NOISE), "80 columns on 100 rows"),
    ],
)
def test_one_notice_names_the_cause_and_the_way_out(kind, rows, cause, trainer):
    model = kind()
    (notice,) = notices(lambda: model.fit(*rows))
    assert cause in str(notice.message)
    assert 'alpha="auto"' in str(notice.message)
    assert notice.filename == __file__
    assert model.alpha_ == 1e-4
    data = ArrayDataModule(*rows, val_fraction=0, test_fraction=0)
    assert len(notices(lambda: trainer().fit(kind(), data))) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: LogisticRegression().fit(*NOISY),
        lambda: LogisticRegression().fit(*load_iris(return_X_y=True)),
        lambda: LogisticRegression().fit(*load_breast_cancer(return_X_y=True)),
        lambda: Ridge().fit(*load_diabetes(return_X_y=True)),
        lambda: Ridge().fit(X, NOISE, np.full(100, 50)),
        lambda: Ridge(penalty="none").fit(X, NOISE),
        lambda: Ridge(alpha=1e-4).fit(X, NOISE),
        lambda: LogisticRegression(alpha="auto").fit(*SEPARABLE),
        lambda: regularization_path(Ridge(), X, NOISE, alphas=3),
        lambda: cross_validate(Ridge(), X, NOISE, cv=2),
        lambda: learning_curve(Ridge(), X, NOISE, cv=2),
        lambda: LinearProbe(torch.nn.Identity(), head=Ridge()).fit(
            DataLoader(TensorDataset(torch.tensor(X), torch.tensor(NOISE)), 50)
        ),
    ],
)
def test_ordinary_fits_given_alphas_and_inner_fits_get_none(call):
    assert not notices(call)
