import pytest
import torch
from lightning.pytorch import LightningModule, Trainer


class Scripted(LightningModule):
    """Its one weight counts the epochs that it has trained for, and its validation loss follows a script."""

    def __init__(self, losses, exact=False):
        super().__init__()
        self.save_hyperparameters("exact")
        self.losses, self.exact = losses, exact
        self.epochs = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return -self.epochs

    def validation_step(self, batch):
        self.log("loss/val", float(self.losses[int(self.epochs) - 1]), batch_size=1)

    def on_train_epoch_end(self):
        self.log("loss/train", 1 / self.epochs.item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


@pytest.fixture
def fit(tmp_path):
    def fit(losses, *callbacks, exact=False, validate=True, ckpt_path=None, **options):
        defaults = {"max_epochs": len(losses), "logger": False, "enable_progress_bar": False}
        trainer = Trainer(
            callbacks=list(callbacks),
            accelerator="cpu",
            default_root_dir=tmp_path,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            limit_val_batches=1.0 if validate else 0,
            **defaults | options,
        )
        trainer.fit(Scripted(losses, exact), [0.0], [0.0], ckpt_path=ckpt_path)
        return trainer

    return fit
