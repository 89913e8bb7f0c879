"""Other versions of Lightning, its older package name, and processes that a Trainer spawns."""

import pytest
import pytorch_lightning as old
import torch
from lightning.pytorch import LightningModule, seed_everything
from numpy.testing import assert_allclose
from torch.utils import data

from tests.reference import make_data
from torchlin import InputError, LinearRegressor, ProbeCallback, Ridge, TorchlinError
from torchlin.data import ArrayDataModule
from torchlin.data.foreign_module import ForeignDataModule

X, Y = map(torch.tensor, make_data("mse", rows=60))
LOADER = data.DataLoader(data.TensorDataset(X, Y), 20)
CHANGE = "import lightning.pytorch as pl"


class OldRows(old.LightningDataModule):
    def train_dataloader(self):
        return LOADER


class OldNetwork(old.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(6, 6).double()

    def training_step(self, batch):
        return self.body(batch[0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


def old_trainer(**options):
    return old.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **options)


@pytest.mark.parametrize(
    "mix",
    [
        lambda new: old_trainer().fit(Ridge(), LOADER),
        lambda new: old_trainer().predict(type("Own", (Ridge,), {"__module__": "theirs"})(), LOADER),
        lambda new: old_trainer().fit(OldNetwork(), datamodule=ArrayDataModule(X, Y)),
        lambda new: new.fit(Ridge(), OldRows()),
        lambda new: new.fit(Ridge(), datamodule=OldRows()),
        lambda new: new.validate(Ridge().fit(X, Y), datamodule=OldRows()),
    ],
)
def test_mixed_packages_are_told_which_import_to_change(trainer, mix):
    with pytest.raises(InputError, match=CHANGE):
        mix(trainer())


def test_the_probe_callback_works_under_a_trainer_of_the_old_package():
    probe = ProbeCallback(LOADER, LOADER, backbone="body", head=Ridge(alpha=1e-9))
    old_trainer(max_epochs=1, callbacks=[probe]).fit(OldNetwork(), LOADER)
    expected = Ridge(alpha=1e-9).fit(X, Y).evaluate(X, Y)["r2"]  # an invertible layer changes no fit
    assert [row["score"] for row in probe.history] == pytest.approx([expected], rel=1e-3)


def test_the_old_package_keeps_its_errors_for_other_objects():
    Ridge()
    with pytest.raises(TypeError, match="must be a `LightningModule`"):
        old_trainer().fit(torch.nn.Linear(1, 1))


def test_a_config_may_name_a_datamodule_of_the_old_package():
    (module := ForeignDataModule(OldRows(), None, "regression")).setup()
    assert torch.equal(module.splits["train"].features, X)
    assert len(module.splits["val"].target) == 0


def test_a_private_name_that_has_gone_stops_the_fit(trainer):
    class Renamed:
        def __init__(self):
            self.dataloader, self.is_defined = lambda: LOADER, lambda: True

        def __setattr__(self, name, value):
            super().__setattr__("given" if name == "instance" else name, value)

    run = trainer()
    run.fit_loop._data_source = Renamed()
    with pytest.raises(TorchlinError, match=r'no Trainer.fit_loop._data_source.instance.*"lightning==2.6.\*"'):
        run.fit(Ridge(), LOADER)


def test_the_type_is_set_in_public_if_its_private_name_has_gone(monkeypatch):
    monkeypatch.setattr(LightningModule, "dtype", property(lambda self: vars(self).get("kind", torch.float32)))
    monkeypatch.setattr(LightningModule, "to", lambda self, dtype: vars(self).update(kind=dtype))
    assert Ridge().fit(X.numpy(), Y.numpy()).dtype == torch.float64


class SeededByRank(ArrayDataModule):
    def setup(self, stage=None):
        if self.trainer is not None:
            seed_everything(5 + self.trainer.global_rank)
        super().setup(stage)


def test_spawned_processes_and_later_calls_share_one_split(trainer, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "")  # so that the port that Lightning sets is forgotten afterwards
    monkeypatch.delenv("MASTER_PORT")
    module, model = SeededByRank(X, Y), LinearRegressor()
    trainer(strategy="ddp_spawn", devices=2).fit(model, module)
    monkeypatch.setenv("PL_GLOBAL_SEED", "9")
    module.setup()
    train = module.splits["train"]
    assert module.seed == 5
    assert_allclose(model.coef_, LinearRegressor().fit(train.features, train.target).coef_)
