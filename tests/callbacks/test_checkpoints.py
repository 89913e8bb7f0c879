import errno
import os

import pytest
import torch

from torchlin.callbacks import AtomicCheckpointIO, Checkpoints, EarlyStopping
from torchlin.errors import TorchlinError


def best_and_last(folder):
    files = [torch.load(folder / name, weights_only=True) for name in ("best.ckpt", "last.ckpt")]
    return tuple(file["state_dict"]["epochs"].item() for file in files)


def test_best_has_the_lowest_loss_and_last_is_the_last_epoch(fit, tmp_path):
    checkpoints = Checkpoints(tmp_path)
    trainer = fit([3, 1, 2, 2, 0], checkpoints, EarlyStopping(patience=2), plugins=AtomicCheckpointIO())
    assert best_and_last(tmp_path) == (2, 4)
    assert checkpoints.best_epoch == 2
    assert sorted(os.listdir(tmp_path)) == ["best.ckpt", "last.ckpt"]
    assert trainer.validate(dataloaders=[0.0], ckpt_path="best", verbose=False) == [{"loss/val": 1}]


@pytest.mark.parametrize("options", [{"exact": True}, {"validate": False}])
def test_best_is_last_for_exact_solvers_and_without_validation(fit, tmp_path, options):
    fit([1, 2, 3], Checkpoints(tmp_path), **options)
    assert best_and_last(tmp_path) == (3, 3)


def test_only_validated_epochs_compete(fit, tmp_path):
    fit([0, 2, 0, 3, 0], Checkpoints(tmp_path), check_val_every_n_epoch=2)
    assert best_and_last(tmp_path) == (2, 5)


@pytest.mark.parametrize("folder", ["first", "second"])
def test_a_resumed_run_keeps_its_best_in_any_folder(fit, tmp_path, folder):
    losses = [3, 1, 2, 2, 2]
    fit(losses, Checkpoints(tmp_path / "first"), max_epochs=3)
    fit(losses, Checkpoints(tmp_path / folder), ckpt_path=tmp_path / "first/last.ckpt")
    assert best_and_last(tmp_path / folder) == (2, 5)


def test_a_run_resumed_without_its_best_checkpoint_finds_a_new_one(fit, tmp_path):
    losses = [3, 1, 2, 2, 3]
    fit(losses, Checkpoints(tmp_path), max_epochs=3)
    (tmp_path / "best.ckpt").unlink()
    fit(losses, Checkpoints(tmp_path), ckpt_path=tmp_path / "last.ckpt")
    assert best_and_last(tmp_path) == (4, 5)


@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("replace", errno.EACCES)])
def test_a_failed_save_is_an_error_and_spares_the_old_checkpoint(tmp_path, monkeypatch, call, code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    path = tmp_path / "last.ckpt"
    AtomicCheckpointIO().save_checkpoint({"epoch": 1}, path)
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(TorchlinError, match=os.strerror(code)):
        AtomicCheckpointIO().save_checkpoint({"epoch": 2}, path)
    assert torch.load(path, weights_only=True) == {"epoch": 1}
    assert os.listdir(tmp_path) == ["last.ckpt"]
