"""The model on a DataModule that knows nothing of torchlin."""

import pytest
import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, IterableDataset

from torchlin import InputError, LinearClassifier

IMAGES = torch.rand(150, 1, 2, 3, generator=torch.Generator().manual_seed(0))
LABELS = (IMAGES.flatten(1)[:, :3] + IMAGES.flatten(1).roll(1, 0)[:, 3:] / 2).argmax(1)
FORMS = {
    "tuple": (lambda k: (IMAGES[k], LABELS[k]), None),
    "dict": (lambda k: {"image": IMAGES[k], "label": int(LABELS[k]), "index": k, "path": f"{k}.png"}, None),
    "own keys": (lambda k: {"scan": IMAGES[k], "mask": IMAGES[0], "grade": LABELS[k]}, ["scan", "grade"]),
    "with index": (lambda k: (IMAGES[k], LABELS[k], k), [0, 1]),
}


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class Theirs(LightningDataModule):
    def __init__(self, form, iterable=False):
        super().__init__()
        self.rows, self.iterable = [FORMS[form][0](k) for k in range(150)], iterable

    def train_dataloader(self):
        return DataLoader(
            Stream(self.rows) if self.iterable else self.rows, 32, shuffle=not self.iterable, drop_last=True
        )

    def val_dataloader(self):
        return DataLoader(Stream(self.rows) if self.iterable else self.rows, batch_size=64)

    test_dataloader = predict_dataloader = val_dataloader


def make_trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(accelerator="cpu", max_epochs=30, **quiet | options)


@pytest.mark.parametrize(
    ("form", "iterable", "precision", "solver"),
    [
        ("tuple", False, "bf16-mixed", "auto"),
        ("dict", True, "64-true", "auto"),
        ("own keys", False, "32-true", "auto"),
        ("with index", True, "32-true", "auto"),
        ("dict", False, "bf16-mixed", "autograd"),
        ("own keys", True, "64-true", "autograd"),
    ],
)
def test_fit_validate_test_and_predict(tmp_path, form, iterable, precision, solver):
    exact = LinearClassifier(alpha=0.01).fit(IMAGES.flatten(1), LABELS)
    model, data = LinearClassifier(alpha=0.01, solver=solver, batch_keys=FORMS[form][1]), Theirs(form, iterable)
    trainer = make_trainer(precision=precision, logger=CSVLogger(tmp_path) if iterable else False)
    trainer.fit(model, datamodule=data)
    assert model.report_.objective == pytest.approx(exact.report_.objective, rel=1e-6 if model.exact else 2e-2)
    predicted = torch.cat(trainer.predict(model, datamodule=data))
    accuracy = (predicted == LABELS).double().mean()
    assert trainer.validate(model, datamodule=data, verbose=False)[0]["accuracy/val"] == pytest.approx(accuracy)
    assert trainer.test(model, datamodule=data, verbose=False)[0]["accuracy/test"] == pytest.approx(accuracy)
    assert accuracy > 0.7


@pytest.mark.parametrize(
    ("form", "keys", "words"),
    [("with index", None, "row numbers"), ("own keys", None, "batch_keys"), ("dict", ["x", "label"], "names 'x'")],
)
def test_a_batch_that_could_be_misread_is_refused(form, keys, words):
    with pytest.raises(InputError, match=words):
        make_trainer().fit(LinearClassifier(batch_keys=keys), datamodule=Theirs(form))
