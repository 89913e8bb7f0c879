"""A Trainer on a device gives the results of one on the CPU."""

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader, TensorDataset

from tests.devices.cases import EXACT, OFFSET, STEPPED, TARGETS, WEIGHT, X, assert_same_fit, built, y
from torchlin import LinearRegressor, LogisticRegression, Ridge
from torchlin.callbacks import EarlyStopping
from torchlin.data import ArrayDataModule, WindowDataModule
from torchlin.rows.communicator import ProcessGroup

pytestmark = pytest.mark.filterwarnings("ignore:Training ended at an objective")
CASES = {f"exact {name}": EXACT[name] for name in ("ridge", "groups", "softmax", "saga")}
CASES |= {name: STEPPED[name] for name in ("hinge", "softmax", "own parameter")}


def loader(*tensors):
    return DataLoader(TensorDataset(*tensors), batch_size=60)


def metrics(trainer):
    return {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("loss")}


@pytest.mark.parametrize("name", CASES)
def test_training_and_validation_agree_with_the_cpu(name, trainer, device_trainer, device):
    (model, target), (expected, _), seen = built(CASES[name]), built(CASES[name]), set()
    watch = LambdaCallback(on_before_backward=lambda _, model, loss: seen.update([model.linear.weight.device]))
    rows = loader(X, target, WEIGHT)
    (run := device_trainer(callbacks=watch)).fit(model, rows, rows)
    (reference := trainer()).fit(expected, rows, rows)
    assert seen == {device}
    assert_same_fit(model, expected, rtol=1e-4)
    assert metrics(run) == pytest.approx(metrics(reference), rel=1e-3)


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("rows", ["float64", "float64 target", "on the device"])
def test_every_stage_takes_rows_of_any_type_and_place(rows, solver, trainer, device_trainer, device):
    def run(build, place):
        x = X.double() if rows == "float64" else X.to(place if rows == "on the device" else "cpu")
        target = TARGETS["count"].to(x.device) if rows == "on the device" else TARGETS["count"].double()
        data = ArrayDataModule(x, target, offset=OFFSET, batch_size=64, task="regression")
        model, own = LinearRegressor(loss="poisson", solver=solver), build(max_epochs=2 if solver == "autograd" else 20)
        own.fit(model, data)
        loss = own.test(model, data, verbose=False)[0]["loss/test"]
        assert "batch_to_device" not in vars(own.strategy)
        return model, loss, torch.cat(own.predict(model, data.test_dataloader())).cpu()

    (model, *results), (expected, *wanted) = run(device_trainer, device), run(trainer, "cpu")
    assert model.report_.objective == pytest.approx(expected.report_.objective, rel=1e-5)
    assert model.linear.weight.dtype == expected.linear.weight.dtype
    for result, value in zip(results, wanted, strict=True):
        assert_allclose(result, value, rtol=1e-4)


def test_whole_numbers_on_the_device_are_features(device_trainer, device):
    x = X.long()
    device_trainer().fit(model := Ridge(), ArrayDataModule(x.to(device), y, test_fraction=0, val_fraction=0))
    assert model.report_.objective == pytest.approx(Ridge().fit(x, y).report_.objective)


def test_a_data_module_keeps_its_own_transfer(device_trainer, float64_device):
    seen = set()

    class Own(LightningDataModule):
        def train_dataloader(self):
            return loader(X.double(), y)

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            seen.add(device)
            return [part.to(device) for part in batch]

    device_trainer().fit(Ridge(), Own())
    assert seen == {float64_device}


@pytest.mark.parametrize("name", ["lasso", "adam"])
def test_a_run_resumes_on_another_device(name, trainer, device_trainer, tmp_path):
    rows, (expected, _) = loader(X, y), built(STEPPED[name])
    every = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    device_trainer(callbacks=every, enable_checkpointing=True).fit(expected, rows)
    for build in (device_trainer, trainer):
        build().fit(model := built(STEPPED[name])[0], rows, ckpt_path=tmp_path / "epoch=0.ckpt")
        assert_same_fit(model, expected, rtol=1e-4)


def test_early_stopping_and_a_tuned_threshold(trainer, device_trainer):
    fits = [LogisticRegression(solver="autograd", threshold="f1") for _ in range(2)]
    for model, build in zip(fits, (device_trainer, trainer), strict=True):
        rows, others = loader(X, TARGETS["two"]), loader(X, TARGETS["labels"][:, 2].long())
        (run := build(callbacks=EarlyStopping(patience=1), max_epochs=20)).fit(model, rows, others)
        assert run.current_epoch < 20
    assert_same_fit(*fits)
    assert fits[0].threshold_ == pytest.approx(fits[1].threshold_, rel=1e-4)


def test_a_forecast_comes_back_where_the_series_is(trainer, device_trainer, device):
    series, forecasts = torch.sin(torch.arange(120) / 3) + y / 10, []
    for build, place in ((device_trainer, device), (trainer, torch.device("cpu"))):
        build().fit(model := Ridge(), WindowDataModule(series.to(place), lookback=6, horizon=2))
        forecasts.append(model.to(place).forecast(series.to(place)))
        assert forecasts[-1].device == place
    assert_allclose(forecasts[0].cpu(), forecasts[1], rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_mixed_precision_changes_no_result(solver, trainer, device_trainer, device, kind):
    if kind == "sim-without-float64":
        pytest.skip("torch's gradient scaler does without float64 only on the real MPS")
    scaler, rows = torch.amp.GradScaler(device.type), loader(X, y)
    plugin = MixedPrecision("16-mixed", device.type, scaler)
    device_trainer(plugins=plugin, max_epochs=3).fit(model := Ridge(solver=solver), rows, rows)
    trainer(max_epochs=3).fit(expected := Ridge(solver=solver), rows, rows)
    assert scaler.state_dict()["_growth_tracker"] > 0
    assert_same_fit(model, expected)


def test_what_processes_exchange_is_on_the_device(device_trainer, device, float64_device, monkeypatch):
    """One process stands for the first of two. NCCL would refuse a tensor on the CPU."""
    if device != float64_device:
        pytest.skip("Lightning runs a single process on MPS")
    sent = []

    class FirstOfTwo(SingleDeviceStrategy):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.parallel_devices, self.world_size = [device], 2

        def reduce(self, tensor, *arguments, **options):
            sent.append(tensor.device)
            return tensor

    DDPStrategy.register(FirstOfTwo)
    run = device_trainer(FirstOfTwo, use_distributed_sampler=False)
    run.fit(model := Ridge(), loader(X, y), loader(X, y))
    run.test(model, loader(X, y), verbose=False)
    assert set(sent) == {device}

    sent.clear()
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor: sent.append(tensor.mul_(2).device))
    assert_allclose(ProcessGroup(device).sums(np.arange(3))[0], [0, 2, 4])
    assert sent == [device]
