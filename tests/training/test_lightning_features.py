"""Each argument of the Trainer and each of Lightning's callbacks works, or is refused before the first batch."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from torch.utils import data

import torchlin
from tests.reference import make_data
from torchlin import InputError, LinearClassifier, LinearRegressor
from torchlin.callbacks import AtomicCheckpointIO, EarlyStopping
from torchlin.data import ArrayDataModule

X, LABELS = make_data("logistic", rows=120, columns=3)
Y = 100 * make_data("mse", rows=120, columns=3)[1]
ALPHA, TRAIN, VAL = 0.1, slice(90), slice(90, None)


def loader(target, rows=TRAIN):
    return data.DataLoader(data.TensorDataset(torch.tensor(X[rows]), torch.tensor(target[rows])), 30)


def objective(model):
    weights, margins = model.coef_.ravel(), (X @ model.coef_.ravel() + model.intercept_) * (2 * LABELS - 1)
    return np.logaddexp(0, -margins[TRAIN]).mean() + ALPHA / 2 * weights @ weights


OPTIMUM = objective(LogisticRegression(C=1 / (90 * ALPHA), tol=1e-10).fit(X[TRAIN], LABELS[TRAIN]))


@dataclass
class Case:
    """`value` is an argument's, or a callback's arguments. `exact` and `autograd` match a refusal, if there is one."""

    name: str
    value: Any = None
    exact: str | None = None
    autograd: str | None = None
    also: dict | None = None
    """Further arguments of the Trainer."""
    is_short: bool = False
    """Whether training is cut short or sees few rows, so that the optimum is out of reach."""

    def __str__(self):
        return self.name

    def options(self, folder):
        value = self.value(folder) if inspect.isfunction(self.value) else self.value
        if self.name in inspect.signature(Trainer).parameters:
            return {self.name: value} | (self.also or {})
        if not hasattr(callbacks, self.name):
            pytest.skip(f"this version of Lightning has no {self.name}")
        return {"callbacks": [getattr(callbacks, self.name)(**value or {})]} | (self.also or {})


OWN_STEPS = "takes its own"
CASES = [
    Case("accelerator", "cpu"),
    Case("strategy", "auto"),
    Case("devices", 1),
    Case("num_nodes", 1),
    Case("precision", "bf16-true", "Half-precision", "Half-precision"),
    Case("precision", "64-true"),
    Case("logger", lambda folder: CSVLogger(folder)),
    Case("callbacks", []),
    Case("fast_dev_run", True, is_short=True),
    Case("max_epochs", 2, also={"check_val_every_n_epoch": 5}, is_short=True),
    Case("min_epochs", 8, also={"check_val_every_n_epoch": 5}),
    Case("max_steps", 2, also={"check_val_every_n_epoch": 5}, is_short=True),
    Case("min_steps", 7),
    Case("max_time", "00:01:00:00"),
    Case("limit_train_batches", 2, is_short=True),
    Case("limit_train_batches", 0, "limit_train_batches above 0", "limit_train_batches above 0"),
    Case("limit_val_batches", 1),
    Case("limit_val_batches", 0, "validation", "validation"),
    Case("limit_test_batches", 1),
    Case("limit_predict_batches", 1),
    Case("overfit_batches", 2, is_short=True),
    Case("val_check_interval", 2),
    Case("val_check_interval", 0.7),
    Case("val_check_interval", 50, also={"check_val_every_n_epoch": None}),
    Case("check_val_every_n_epoch", 50),
    Case("num_sanity_val_steps", -1),
    Case("log_every_n_steps", 1),
    Case("enable_checkpointing", True),
    Case("enable_progress_bar", True),
    Case("enable_model_summary", True),
    Case("accumulate_grad_batches", 2, OWN_STEPS),
    Case("gradient_clip_val", 5.0, OWN_STEPS),
    Case("gradient_clip_algorithm", "value", OWN_STEPS, also={"gradient_clip_val": 5.0}),
    Case("deterministic", True),
    Case("benchmark", False),
    Case("inference_mode", False),
    Case("use_distributed_sampler", False),
    Case("profiler", "simple"),
    Case("detect_anomaly", True),
    Case("barebones", True),
    Case("plugins", [AtomicCheckpointIO()], also={"enable_checkpointing": True}),
    Case("sync_batchnorm", True),
    Case("reload_dataloaders_every_n_epochs", 1, "one set of rows", "one set of rows"),
    Case("default_root_dir", lambda folder: folder / "elsewhere"),
    Case("enable_autolog_hparams", False),
    Case("model_registry", None),
    Case("BackboneFinetuning", None, "needs a backbone", "needs a backbone"),
    Case("BatchSizeFinder", None, "changes the batches", "changes the batches"),
    Case("DeviceStatsMonitor", lambda _: {"cpu_stats": False}, also={"logger": True}),
    Case("EarlyStopping", {"monitor": "loss/val"}, is_short=True),
    Case("EMAWeightAveraging", {"decay": 0.5}, OWN_STEPS),
    Case("GradientAccumulationScheduler", {"scheduling": {0: 1, 2: 3}}, OWN_STEPS, "give the model an lr"),
    Case("LambdaCallback"),
    Case("LearningRateFinder", {"num_training_steps": 15, "min_lr": 1e-2}, OWN_STEPS, is_short=True),
    Case("LearningRateMonitor", {"log_momentum": True, "log_weight_decay": True}, also={"logger": True}),
    Case(
        "ModelCheckpoint", {"monitor": "loss/val"}, also={"enable_checkpointing": True, "check_val_every_n_epoch": 50}
    ),
    Case("ModelPruning", {"pruning_fn": "l1_unstructured"}, 'penalty="l1"', 'penalty="l1"'),
    Case("ModelSummary"),
    Case("OnExceptionCheckpoint", lambda folder: {"dirpath": folder}, also={"enable_checkpointing": True}),
    Case("RichModelSummary"),
    Case("RichProgressBar", also={"enable_progress_bar": True}),
    Case("SpikeDetection"),
    Case("StochasticWeightAveraging", {"swa_lrs": 0.5}, OWN_STEPS),
    Case("ThroughputMonitor", {"batch_size_fn": lambda batch: len(batch[0])}),
    Case("Timer", {"duration": {"microseconds": 1}}, also={"check_val_every_n_epoch": 5}, is_short=True),
    Case("TQDMProgressBar", also={"enable_progress_bar": True}),
    Case("WeightAveraging", None, OWN_STEPS),
]
BASES = {"BaseFinetuning", "BasePredictionWriter", "Callback", "Checkpoint", "ProgressBar"}
"""These do nothing until they are subclassed."""


def test_the_table_leaves_nothing_out():
    assert {*inspect.signature(Trainer).parameters, *callbacks.__all__} - BASES <= {case.name for case in CASES}


@pytest.fixture
def torch_settings(monkeypatch):
    """`deterministic=True` changes the whole process."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", "")
    yield
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.mark.filterwarnings("ignore::torchlin.ConvergenceWarning", "ignore:.*reads all training rows")
@pytest.mark.usefixtures("torch_settings")
@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_works_or_is_refused_at_the_start(trainer, tmp_path, case, solver):
    model = LinearClassifier(alpha=ALPHA, standardize=False, threshold="f1", solver=solver)
    run = trainer(**{"max_epochs": 8} | case.options(tmp_path))
    schedule = run.check_val_every_n_epoch
    if reason := case.exact if solver == "auto" else case.autograd:
        with pytest.raises(InputError, match=reason):
            run.fit(model, loader(LABELS), loader(LABELS, VAL))
        assert run.global_step == 0
        return
    run.fit(model, loader(LABELS), loader(LABELS, VAL))
    assert model.report_.objective == pytest.approx(objective(model), rel=1e-9)
    assert objective(model) < (np.log(2) if case.is_short else OPTIMUM * (1 + (1e-6 if solver == "auto" else 1e-2)))
    if case.name != "StochasticWeightAveraging":  # it never shows its average to the validation rows
        tuned = copy.deepcopy(model)
        tuned.tune_threshold(X[VAL], LABELS[VAL])
        assert model.threshold_ == pytest.approx(tuned.threshold_, rel=1e-9)
    assert run.check_val_every_n_epoch == schedule


@pytest.mark.skipif(not hasattr(callbacks, "WeightAveraging"), reason="older versions of Lightning take no time")
@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_a_run_that_ends_before_its_validation_is_due_is_validated(trainer, solver):
    run = trainer(max_epochs=8, val_check_interval="00:01:00:00", callbacks=[EarlyStopping()])
    run.fit(model := LinearRegressor(solver=solver), loader(Y), loader(Y, VAL))
    assert float(run.callback_metrics["loss/val"]) == pytest.approx(model.evaluate(X[VAL], Y[VAL])["loss"])


def test_a_trainer_that_has_stopped_early_trains_again(trainer):
    run = trainer()
    run.fit(model := LinearRegressor(), loader(Y))
    run.fit(model, loader(-Y))
    assert_allclose(model.coef_, LinearRegressor().fit(X[TRAIN], -Y[TRAIN]).coef_)


# The learning rate finder

SWEEP = {"min_lr": 1e-3, "max_lr": 0.3}


@pytest.mark.parametrize("arguments", [{}, {"penalty": "l1", "alpha": 5.0}, {"solver_options": {"optimizer": "Adam"}}])
def test_the_rate_that_is_found_is_the_one_that_trains(trainer, arguments):
    def make(**more):
        return LinearRegressor(solver="autograd", **arguments, **more)

    found = Tuner(trainer()).lr_find(tuned := make(), loader(Y), num_training=15, **SWEEP).suggestion()
    trainer(max_epochs=5).fit(tuned, loader(Y))
    finder = callbacks.LearningRateFinder(num_training_steps=15, **SWEEP)
    trainer(max_epochs=5, callbacks=[finder]).fit(at_once := make(), loader(Y))
    (by_hand := make()).hparams.lr = found
    trainer(max_epochs=5).fit(by_hand, loader(Y))
    trainer(max_epochs=5).fit(given := make(lr=found), loader(Y))
    assert [model.arguments["lr"] for model in (tuned, at_once, by_hand)] == [found] * 3
    for model in (tuned, at_once, by_hand):
        assert_array_equal(model.coef_, given.coef_)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_the_sweep_takes_the_steps_that_training_would(trainer, penalty):
    """With one rate from end to end. The finder records a moving average of the losses."""
    losses, arguments = [], {"solver": "autograd", "penalty": penalty, "alpha": 5.0 if penalty == "l1" else 0.1}
    record = callbacks.LambdaCallback(on_train_batch_end=lambda _, __, out, *___: losses.append(out["loss"].item()))
    trainer(max_epochs=1, callbacks=[record]).fit(LinearRegressor(lr=0.1, **arguments), loader(Y))
    sweep = {"num_training": 3, "min_lr": 0.1, "max_lr": 0.1, "update_attr": False}
    smoothed = Tuner(trainer()).lr_find(LinearRegressor(**arguments), loader(Y), **sweep).results["loss"]
    assert_allclose(
        smoothed[2] / smoothed[0], np.dot(losses, [0.98**2, 0.98, 1]) / losses[0] * (1 - 0.98**2) / (1 - 0.98**4)
    )


# Averaging

needs_averaging = pytest.mark.skipif(not hasattr(callbacks, "WeightAveraging"), reason="Lightning is older than 2.6")


@needs_averaging
def test_averaged_weights_are_kept_with_their_report_and_threshold(trainer, tmp_path):
    seen, model = [], LinearClassifier(solver="autograd", lr=0.5, threshold="f1")
    record = callbacks.LambdaCallback(on_train_batch_end=lambda *_: seen.append(model.coef_))
    run = trainer(max_epochs=3, callbacks=[record, callbacks.WeightAveraging()])
    run.fit(model, loader(LABELS), loader(LABELS, VAL))
    assert_allclose(model.coef_, np.mean(seen, axis=0))
    run.save_checkpoint(tmp_path / "model.ckpt")
    loaded = torchlin.load(tmp_path / "model.ckpt")
    assert_array_equal(loaded.coef_, model.coef_)
    assert (loaded.report_, loaded.threshold_) == (model.report_, model.threshold_)


@needs_averaging
def test_an_averaging_run_resumes(trainer, tmp_path):
    def fit(epochs, target=Y, **resume):
        model, run = LinearRegressor(solver="autograd", lr=0.1), trainer(max_epochs=epochs)
        run.callbacks += [callbacks.EMAWeightAveraging(decay=0.7), callbacks.ModelCheckpoint(tmp_path / str(epochs))]
        run.fit(model, loader(target), **resume)
        return model, run.callbacks[-1].best_model_path

    half = fit(2)[1]
    assert_allclose(fit(4, ckpt_path=half)[0].coef_, fit(4)[0].coef_)
    with pytest.warns(UserWarning, match="Only its weights"):
        model = fit(20, 3 * Y, ckpt_path=half)[0]
    assert_allclose(model.coef_, LinearRegressor().fit(X[TRAIN], 3 * Y[TRAIN]).coef_, rtol=0.2)


def test_stochastic_averaging_ends_with_the_mean_of_its_epochs(trainer):
    seen, model = [], LinearRegressor(solver="autograd", solver_options={"optimizer": "SGD"})
    record = callbacks.LambdaCallback(on_train_epoch_start=lambda *_: seen.append(model.coef_))
    averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1)
    (run := trainer(max_epochs=5, callbacks=[record, averaging])).fit(model, loader(Y))
    assert_allclose(model.coef_, np.mean(seen[1:], axis=0))
    assert float(run.callback_metrics["lr"]) == pytest.approx(0.01)


def test_early_stopping_does_not_discard_an_average(trainer):
    run = trainer(callbacks=[callbacks.StochasticWeightAveraging(0.1), EarlyStopping()])
    with pytest.raises(InputError, match="Use Lightning's EarlyStopping"):
        run.fit(LinearRegressor(solver="autograd"), loader(Y), loader(Y, VAL))


def test_accumulation_may_follow_a_schedule_once_the_rate_is_given(trainer):
    def fit(**options):
        trainer(max_epochs=2, **options).fit(model := LinearRegressor(solver="autograd", lr=0.1), loader(Y))
        return model.coef_

    assert_array_equal(fit(callbacks=[callbacks.GradientAccumulationScheduler({0: 3})]), fit(accumulate_grad_batches=3))


def test_the_tuner_is_told_why_it_cannot_scale_the_batches(trainer):
    with pytest.raises(InputError, match="Give the loader its batch_size"):
        Tuner(trainer()).scale_batch_size(LinearRegressor(), datamodule=ArrayDataModule(X, Y))


# TorchScript


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_script_gives_the_scores_of_the_model(tmp_path, fit_intercept):
    x = torch.tensor(np.column_stack([X, X[:, 0] ** 2 + 1.7e9]))
    model = LinearRegressor(fit_intercept=fit_intercept).fit(x, Y).float()
    model.to_torchscript(tmp_path / "model.pt")
    script = torch.jit.load(tmp_path / "model.pt")
    for rows in (x, x[0], x.reshape(-1, 2, 2), x.reshape(2, -1, 4), x.long()):
        torch.testing.assert_close(script(rows), model(rows))
    with pytest.raises(torch.jit.Error, match="takes 4 features, but x has 1"):
        script(x[:, :1])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:Training does not call")
def test_a_forward_of_ones_own_is_traced():
    class Probabilities(LinearClassifier):
        def forward(self, x):
            return super().forward(x).sigmoid()

    x, model = torch.tensor(X), Probabilities().fit(X, LABELS)
    with pytest.raises(InputError, match='method="trace"'):
        model.to_torchscript()
    torch.testing.assert_close(model.to_torchscript(method="trace", example_inputs=x[:2])(x), model(x))
