"""solver="autograd" under a Trainer."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn import datasets
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from torchlin import LinearClassifier, LinearRegressor
from torchlin.data import ArrayDataModule, Batches
from torchlin.errors import InputError

X, y = map(torch.tensor, datasets.load_diabetes(return_X_y=True, scaled=False))
LASSO = {"penalty": "l1", "alpha": 4.0}


def batches(features=X, target=y, size=128):
    return Batches(features, target, batch_size=size, shuffle=True, seed=0)


def train(model, loader=None, val=None, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = Trainer(**quiet | {"enable_checkpointing": False} | options)
    trainer.fit(model, batches() if loader is None else loader, val, ckpt_path=checkpoint)
    return trainer


def excess(model, weight=None, **settings):
    return model.report_.objective / LinearRegressor(**settings).fit(X, y, weight).report_.objective - 1


class Record(Callback):
    def __init__(self, name):
        self.name, self.values = name, []

    def on_train_epoch_start(self, trainer, model):
        if self.name in trainer.callback_metrics:
            self.values.append(float(trainer.callback_metrics[self.name]))


@pytest.mark.parametrize("loss", ["mse", "absolute"])
@pytest.mark.parametrize("options", [{}, {"proximal": False}, {"optimizer": "Adam"}])
def test_a_step_returns_the_loss_plus_the_whole_penalty(loss, options):
    class Compare(Callback):
        def on_train_batch_start(self, trainer, model, batch, index):
            self.expected = model.objective(*batch).item()

        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            assert outputs["loss"].item() == pytest.approx(self.expected, rel=1e-12)

    model = LinearRegressor(solver="autograd", loss=loss, penalty="elasticnet", alpha=0.05, solver_options=options)
    train(model, max_epochs=2, callbacks=[Compare()])
    assert model.coef_.any()


def test_the_weights_come_from_autograds_gradients():
    class Blind(Callback):
        def on_after_backward(self, trainer, model):
            model.linear.weight.grad.zero_()

    model = LinearRegressor(solver="autograd", fit_intercept=False)
    train(model, max_epochs=2, callbacks=[Blind()])
    assert not model.coef_.any()


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 30},
        {"max_steps": 102},
        {"max_epochs": 30, "accumulate_grad_batches": 3},
        {"max_epochs": 60, "limit_train_batches": 2},
        {"max_epochs": 30, "gradient_clip_val": 5.0},
        {"max_epochs": 30, "val_check_interval": 0.5},
    ],
    ids=str,
)
def test_the_steps_follow_the_trainers_plan(options):
    model = LinearRegressor(solver="autograd", **LASSO)
    train(model, val=batches(size=500), **options)
    assert excess(model, **LASSO) < 0.01
    assert (model.coef_ == 0).any()


def test_one_epoch_is_enough_for_many_rows():
    features, target = map(torch.tensor, datasets.make_regression(20_000, 10, noise=30, random_state=0))
    model = LinearRegressor(solver="autograd")
    train(model, batches(features, target), max_epochs=1)
    assert model.report_.gap < 0.01 * model.report_.objective


def test_a_run_with_no_end_stops_at_tol():
    model = LinearRegressor(solver="autograd", tol=1e-4)
    assert train(model, max_epochs=-1).current_epoch < 100
    assert model.report_.converged


def test_max_iter_ends_the_run():
    assert train(LinearRegressor(solver="autograd", max_iter=3), max_epochs=50).current_epoch == 3


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_dataloader_of_float32(drop_last):
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(TensorDataset(X.float(), y.float()), 100, True, drop_last=drop_last, generator=generator)
    model = LinearRegressor(solver="autograd")
    train(model, loader, max_epochs=30)
    assert excess(model) < 0.01


def test_a_weighted_sampler_beside_weights_in_the_batches():
    chances, weight = y / 1e5, 1 + X[:, 1]
    sampler = WeightedRandomSampler(chances, len(y), generator=torch.Generator().manual_seed(0))
    model = LinearRegressor(solver="autograd", alpha=1.0)
    train(model, DataLoader(TensorDataset(X, y, weight), 128, sampler=sampler), max_epochs=40)
    assert excess(model, chances * weight, alpha=1.0) < 0.01


def test_a_loader_that_does_not_know_its_batch_size():
    model = LinearRegressor(solver="autograd")
    train(model, DataLoader(list(zip(X.split(128), y.split(128), strict=True)), batch_size=None), max_epochs=30)
    assert excess(model) < 0.01


def test_the_learning_curve_never_rises():
    features, target = map(torch.tensor, datasets.load_breast_cancer(return_X_y=True))
    curve = Record("objective/value")
    train(LinearClassifier(solver="autograd"), batches(features, target), max_epochs=20, callbacks=[curve])
    assert len(curve.values) == 19
    assert (np.diff(curve.values) <= 1e-12).all()


@pytest.mark.parametrize("validates", [False, True])
def test_a_plateau_lowers_the_rate(validates):
    scheduler = {"class_path": "torch.optim.lr_scheduler.ReduceLROnPlateau", "init_args": {"patience": 0}}
    rates = Record("lr")
    model = LinearRegressor(solver="autograd", lr=0.1, solver_options={"lr_scheduler": scheduler})
    train(model, val=batches(size=500) if validates else None, max_epochs=20, callbacks=[rates])
    assert rates.values[0] == 0.1 > rates.values[-1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("mse", {}),
        ("absolute", {}),
        ("mse", {"optimizer": "Adam"}),
        ("mse", {"optimizer": "LBFGS"}),
        ("mse", {"lr_scheduler": {"class_path": "StepLR", "init_args": {"step_size": 2}}}),
    ],
    ids=str,
)
def test_resuming_repeats_the_run_exactly(tmp_path, loss, options, dtype):
    settings = {"solver": "autograd", "loss": loss, "penalty": "l1", "alpha": 0.05, "solver_options": options}
    whole, resumed = LinearRegressor(**settings), LinearRegressor(**settings)
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    train(whole, batches(X.to(dtype)), max_epochs=5, callbacks=[saver], enable_checkpointing=True)
    train(resumed, batches(X.to(dtype)), checkpoint=tmp_path / "epoch=2.ckpt", max_epochs=5)
    np.testing.assert_array_equal(resumed.coef_, whole.coef_)
    assert resumed.report_ == whole.report_


def test_resuming_in_the_middle_of_an_epoch(tmp_path):
    saver = ModelCheckpoint(tmp_path, "middle", every_n_train_steps=6)
    train(LinearRegressor(solver="autograd", **LASSO), max_steps=7, callbacks=[saver], enable_checkpointing=True)
    model = LinearRegressor(solver="autograd", **LASSO)
    train(model, checkpoint=tmp_path / "middle.ckpt", max_epochs=30)
    assert excess(model, **LASSO) < 0.01


def test_resuming_with_another_optimizer_is_refused(tmp_path):
    train(
        LinearRegressor(solver="autograd"),
        max_epochs=1,
        callbacks=[ModelCheckpoint(tmp_path, "first")],
        enable_checkpointing=True,
    )
    model = LinearRegressor(solver="autograd", solver_options={"optimizer": "Adam"})
    with pytest.raises(InputError, match="cannot be resumed by Adam"):
        train(model, checkpoint=tmp_path / "first.ckpt", max_epochs=2)


def test_a_bound_from_other_rows_is_not_resumed(tmp_path):
    """The same labels in another order leave the scales as they were, and lower the optimum."""
    X = np.random.default_rng(0).standard_normal((200, 3))
    easy = (X[:, 0] + 0.3 * X[::-1, 1] > 0).astype(int)

    def fit(y, epochs, **options):
        model = LinearClassifier(alpha=0.01, solver="autograd", lr=0.01)
        trainer = Trainer(max_epochs=epochs, accelerator="cpu", logger=False, enable_checkpointing=False)
        trainer.fit(model, ArrayDataModule(X, y, val_fraction=0, test_fraction=0), **options)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return model.report_

    fit(np.random.default_rng(0).permutation(easy), 2)
    report = fit(easy, 3, ckpt_path=tmp_path / "last.ckpt")
    assert report.objective - report.gap <= LinearClassifier(alpha=0.01).fit(X, easy).report_.objective
