"""Columns, labels and weights that are not those the model was trained with."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

from torchlin import InputError, LinearClassifier, LinearRegression, Ridge
from torchlin.callbacks import EarlyStopping
from torchlin.data import ArrayDataModule, TableDataModule

X, Y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
REVERSED = X[X.columns[::-1]]


def test_an_array_module_keeps_the_names_of_a_frame(trainer):
    model, module = Ridge(), ArrayDataModule(X, Y)
    trainer().fit(model, module)
    assert_allclose(model.predict(REVERSED), model.predict(X.to_numpy()))
    assert_allclose(torch.cat(trainer().predict(model, module)), model.predict(module.splits["test"].features))
    with pytest.raises(InputError, match="their order"):
        trainer().test(model, ArrayDataModule(REVERSED, Y))


def test_another_file_is_not_scored_with_its_own_preparation(trainer, tmp_path):
    frame = X.assign(y=Y, sex=np.where(X.sex == 1, "a", "b"))
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.assign(age=frame.age + 20).to_csv(tmp_path / "older.csv", index=False)
    trainer().fit(model := Ridge(), TableDataModule(tmp_path / "train.csv", "y"))
    assert trainer().test(model, TableDataModule(tmp_path / "train.csv", "y"), verbose=False)[0]["r2/test"] > 0.2
    with pytest.raises(InputError, match="medians"):
        trainer().test(model, TableDataModule(tmp_path / "older.csv", "y"))
    with pytest.warns(UserWarning, match="training did not see"):
        model.predict(frame.assign(sex="c"))


def test_numbers_are_not_taken_for_text_labels():
    model = LinearClassifier().fit(X, np.where(Y > 140, "2", "1"))
    with pytest.raises(InputError, match="labels such as '1'"):
        model.evaluate(X, np.ones(len(X)))


def test_labels_may_be_tuples():
    labels = pd.Series([("high", 1) if value > 140 else ("low", 0) for value in Y])
    assert (LinearClassifier().fit(X, labels).predict(X) == labels).mean() > 0.7


def test_a_report_does_not_outlive_its_weights():
    model = LinearRegression().fit(X, Y)
    with torch.no_grad():
        model.linear.weight[0, 0] += 1
    assert (model.report_.gap, model.report_.converged) == (None, False)
    assert "have changed" in model.summary().note


def test_weights_do_not_load_under_another_loss():
    with pytest.raises(InputError, match="cross_entropy"):
        LinearClassifier().load_state_dict(LinearClassifier(loss="cross_entropy").fit(X, Y > 140).state_dict())


def test_resuming_with_another_alpha_forgets_the_old_best_epoch(trainer, tmp_path):
    first = trainer(max_epochs=3, callbacks=EarlyStopping())
    first.fit(Ridge(solver="autograd"), ArrayDataModule(X, Y))
    first.save_checkpoint(tmp_path / "first.ckpt")
    model, second = Ridge(solver="autograd", alpha=100), trainer(max_epochs=6, callbacks=EarlyStopping())
    with pytest.warns(UserWarning, match="Only its weights"):
        second.fit(model, ArrayDataModule(X, Y), ckpt_path=tmp_path / "first.ckpt")
    assert model.alpha_ == 100


def test_alphas_without_cross_validation_draw_a_warning():
    with pytest.warns(UserWarning, match='alpha="cv"'):
        Ridge(alphas=[1, 2])
