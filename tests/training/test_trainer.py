import copy

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils import data

import torchlin
from tests.reference import make_data
from torchlin import ConvergenceWarning, InputError, LinearClassifier, LinearRegressor
from torchlin.callbacks import EarlyStopping
from torchlin.data import ArrayDataModule

X, Y = map(torch.tensor, make_data("mse", rows=101))
LABELS = torch.tensor(make_data("logistic", rows=101, classes=3)[1]) * 5 - 1
ROWS = data.TensorDataset(X, Y)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(zip(X, Y, strict=True))


@pytest.mark.parametrize(
    "loader",
    [
        data.DataLoader(ROWS, 16, shuffle=True, drop_last=True),
        data.DataLoader(list(zip(X, Y, strict=True)), 16, shuffle=True, drop_last=True),
        data.DataLoader(ROWS, batch_sampler=data.BatchSampler(data.RandomSampler(ROWS), 40, drop_last=True)),
        data.DataLoader(ROWS, None, sampler=data.BatchSampler(data.RandomSampler(ROWS), 40, drop_last=True)),
        data.DataLoader(Stream(), 16),
        data.DataLoader(data.TensorDataset(X.reshape(-1, 1, 2, 3), Y), 7),
        data.DataLoader(list(zip(X.split(30), Y.split(30), strict=True)), batch_size=None),
    ],
)
def test_any_loader_gives_the_optimum_of_fit(trainer, loader):
    model, run = LinearRegressor(loss="huber"), trainer()
    run.fit(model, loader)
    assert model.report_.converged
    assert run.current_epoch == model.report_.iterations < 20
    assert_allclose(model.coef_, LinearRegressor(loss="huber").fit(X, Y).coef_, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Total length")
@pytest.mark.parametrize(
    ("loader", "cause"), [(ROWS, "Wrap it in a DataLoader"), (data.DataLoader(ROWS, 200, drop_last=True), "no batches")]
)
def test_rows_that_give_no_batch_are_refused(trainer, loader, cause):
    with pytest.raises(InputError, match=cause):
        trainer().fit(LinearRegressor(), loader)


def test_samplers_and_weights_define_the_rows(trainer):
    weight = torch.arange(101.0) % 3
    loaders = [
        data.DataLoader(data.TensorDataset(X, Y, weight), 16),
        data.DataLoader(ROWS, 16, sampler=data.WeightedRandomSampler(weight, 50)),
        data.DataLoader(ROWS, 16, sampler=data.SubsetRandomSampler(np.repeat(range(101), weight.int()).tolist())),
    ]
    for loader in loaders:
        trainer().fit(model := LinearRegressor(), loader)
        assert_allclose(model.coef_, LinearRegressor().fit(X, Y, weight).coef_, rtol=1e-9)


def test_validation_loss_has_no_penalty_and_covers_the_whole_split(trainer):
    model, run = LinearRegressor(alpha=2.0), trainer()
    run.fit(model, data.DataLoader(ROWS, 16), data.DataLoader(data.TensorDataset(X[:45], Y[:45]), 16))
    residual = (X.numpy() @ model.coef_ + model.intercept_ - Y.numpy()) ** 2
    logged = {name: float(value) for name, value in run.callback_metrics.items()}
    assert logged["loss/val"] == pytest.approx(residual[:45].mean())
    assert logged["r2/val"] == pytest.approx(1 - residual[:45].mean() / Y[:45].numpy().var())
    assert logged["loss/train"] == pytest.approx(residual.mean())
    assert logged["objective/value"] == pytest.approx(model.report_.objective)
    assert logged["objective/value"] > 1.01 * logged["loss/train"]


def test_curves_count_epochs(trainer, tmp_path):
    logger = CSVLogger(tmp_path)
    trainer(logger=logger, max_epochs=3).fit(LinearRegressor(solver="autograd"), ArrayDataModule(X, Y, batch_size=8))
    table = np.genfromtxt(f"{logger.log_dir}/metrics.csv", delimiter=",", names=True, deletechars="")
    for tag in ("loss/train", "loss/val", "objective/gap", "lr"):
        assert table["step"][~np.isnan(table[tag])].tolist() == [0, 1, 2]


def test_text_labels_survive_training_testing_and_loading(trainer, tmp_path):
    names = np.array(["cat", "ant", "bee"])[(LABELS + 1) // 5]
    module, model, run = ArrayDataModule(X, names), LinearClassifier(class_weight={"cat": 2}), trainer()
    run.fit(model, module)
    test = module.splits["test"]
    (results,) = run.test(model, module, verbose=False)
    assert results["accuracy/test"] == pytest.approx(
        np.mean(model.predict(test.features) == model.classes_[test.target])
    )
    assert "step" not in results
    run.save_checkpoint(tmp_path / "model.ckpt")
    for loaded in (
        torchlin.load(tmp_path / "model.ckpt"),
        LinearClassifier.load_from_checkpoint(tmp_path / "model.ckpt"),
    ):
        assert loaded.classes_.tolist() == ["ant", "bee", "cat"]
        assert loaded.report_ == model.report_
        assert torch.equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(np.concatenate(run.predict(model, data.DataLoader(X, 40))), model.predict(X))


class Stop(Callback):
    def on_train_epoch_end(self, trainer, model):
        trainer.should_stop |= trainer.current_epoch == 1


@pytest.mark.filterwarnings("ignore::torchlin.ConvergenceWarning")
@pytest.mark.parametrize(
    ("loss", "solver"),
    [("logistic", name) for name in ("newton", "lbfgs", "cd", "gd", "sgd", "sag", "saga", "autograd")]
    + [("hinge", "auto")],
)
def test_resumed_run_ends_like_an_unbroken_one(trainer, tmp_path, loss, solver):
    def run(callbacks=(), **resume):
        model, runner = (
            LinearClassifier(loss=loss, solver=solver),
            trainer(max_epochs=30 if loss == "hinge" else 12, callbacks=list(callbacks)),
        )
        runner.fit(model, ArrayDataModule(X, LABELS, seed=1), **resume)
        return model, runner

    run([Stop()])[1].save_checkpoint(tmp_path / "half.ckpt")
    resumed, whole = run(ckpt_path=tmp_path / "half.ckpt")[0], run()[0]
    assert_allclose(resumed.coef_, whole.coef_, atol=1e-12 if whole.exact else 0)


def test_lightnings_checkpoints_are_written_and_load(trainer, tmp_path):
    model, saver = torchlin.Lasso(alpha=np.float32(0.1), alphas=np.array([1.0])), ModelCheckpoint(tmp_path)
    trainer(callbacks=[saver], enable_checkpointing=True).fit(model, data.DataLoader(ROWS, 16))
    loaded = torchlin.load(saver.best_model_path)
    assert type(loaded) is torchlin.Lasso
    assert_array_equal(loaded.coef_, model.coef_)

    stored = torch.load(saver.best_model_path, weights_only=True)
    stored["torchlin"]["format"] += 1
    torch.save(stored, tmp_path / "newer.ckpt")
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    (tmp_path / "cut.ckpt").write_bytes((tmp_path / "newer.ckpt").read_bytes()[:900])
    for name, message in {
        "newer": "Upgrade",
        "foreign": "not hold",
        "cut": "damaged",
        "absent": "no checkpoint",
    }.items():
        with pytest.raises(InputError, match=message):
            torchlin.load(tmp_path / f"{name}.ckpt")


def test_early_stopping_leaves_the_best_weights_with_their_report(trainer):
    features, target = make_data("mse", rows=60, columns=35)
    module, model = ArrayDataModule(features, target, val_fraction=0.3), LinearRegressor(solver="gd", penalty="none")
    stopping = EarlyStopping(patience=5)
    run = trainer(callbacks=[stopping], max_epochs=500)
    run.fit(model, module)
    train, val = module.splits["train"], module.splits["val"]
    assert model.report_.iterations == run.current_epoch - 5
    assert model.evaluate(val.features, val.target)["loss"] == pytest.approx(float(stopping.best_score))
    assert model.evaluate(train.features, train.target)["loss"] == pytest.approx(model.report_.objective)


def test_too_few_epochs_are_reported(trainer):
    with pytest.warns(ConvergenceWarning, match="max_epochs"):
        trainer(max_epochs=1).fit(LinearRegressor(loss="absolute"), data.DataLoader(ROWS, 16))


def test_model_holds_no_rows_afterwards_and_trains_again(trainer):
    model = LinearRegressor()
    trainer().fit(model, data.DataLoader(ROWS, 16))
    again = copy.deepcopy(model)
    trainer().fit(again, data.DataLoader(data.TensorDataset(X[:50] + 1, Y[:50]), 16))
    assert_allclose(again.coef_, LinearRegressor().fit(X[:50] + 1, Y[:50]).coef_)
    assert model._training is None


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_precision_settings_do_not_move_the_optimum(trainer, precision):
    model = LinearClassifier()
    loader = data.DataLoader(data.TensorDataset(X.float(), LABELS), 16)
    trainer(precision=precision).fit(model, loader, loader)
    assert_allclose(model.coef_, LinearClassifier().fit(X.float(), LABELS).coef_, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "loader", "message"),
    [
        ({"gradient_clip_val": 1.0}, data.DataLoader(ROWS), "gradient_clip_val"),
        ({"accumulate_grad_batches": 2}, data.DataLoader(ROWS), "accumulate_grad_batches"),
        ({}, iter([(X, Y)]), "only once"),
        ({}, data.DataLoader(X, 16), r"must be \(x, y\)"),
    ],
)
def test_what_cannot_work_is_explained(trainer, options, loader, message):
    with pytest.raises(InputError, match=message):
        trainer(**options).fit(LinearRegressor(), loader)
