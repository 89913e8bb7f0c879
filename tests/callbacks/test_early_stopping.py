import math

import pytest
from lightning.pytorch import callbacks

from torchlin.callbacks import Checkpoints, EarlyStopping
from torchlin.errors import DivergenceError, InputError


def ran_and_kept(trainer):
    return trainer.current_epoch, trainer.lightning_module.epochs.item()


def test_it_stops_and_leaves_the_best_weights(fit):
    trainer = fit([3, 1, 2, 2, 0], EarlyStopping(patience=2))
    assert ran_and_kept(trainer) == (4, 2)
    assert isinstance(trainer.early_stopping_callback, callbacks.EarlyStopping)


def test_the_best_weights_are_left_when_the_epochs_run_out(fit):
    assert ran_and_kept(fit([3, 1, 2], EarlyStopping())) == (3, 2)


def test_an_improvement_below_min_delta_is_kept_but_does_not_reset_the_patience(fit):
    assert ran_and_kept(fit([3, 2.9, 2.95, 0], EarlyStopping(patience=2, min_delta=0.5))) == (3, 2)


def test_higher_can_be_better(fit):
    assert ran_and_kept(fit([1, 3, 2, 9], EarlyStopping(patience=1, mode="max"))) == (3, 2)


@pytest.mark.parametrize("options", [{"exact": True}, {"validate": False}])
def test_exact_solvers_and_runs_without_validation_go_to_the_end(fit, options):
    assert ran_and_kept(fit([1, 2, 3, 4], EarlyStopping(patience=1), **options)) == (4, 4)


@pytest.mark.parametrize(("max_epochs", "epochs_run"), [(8, 5), (3, 3)])
def test_resuming_keeps_the_best_weights_and_takes_the_new_patience(fit, tmp_path, max_epochs, epochs_run):
    losses = [3, 1, 2, 2, 2, 2, 2, 2]
    fit(losses, EarlyStopping(patience=1), Checkpoints())
    last = tmp_path / "checkpoints/last.ckpt"
    resumed = fit(losses, EarlyStopping(patience=3), Checkpoints(), ckpt_path=last, max_epochs=max_epochs)
    assert ran_and_kept(resumed) == (epochs_run, 2)


def test_a_nan_loss_is_an_error(fit):
    with pytest.raises(DivergenceError, match="loss/val is nan in epoch 2"):
        fit([1, math.nan, 1], EarlyStopping())


def test_an_unknown_metric_is_answered_with_the_known_ones(fit):
    with pytest.raises(InputError, match=r'"val_loss".*loss/train, loss/val'):
        fit([1], EarlyStopping("val_loss"))


@pytest.mark.parametrize("options", [{"patience": -1}, {"min_delta": math.nan}, {"mode": "lowest"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        EarlyStopping(**options)


@pytest.mark.parametrize(
    ("metric", "mode"),
    [("deviance", "min"), ("deviance_explained", "max"), ("mean_average_precision", "max"), ("macro_f1", "max")],
)
def test_a_monitored_metric_moves_the_way_that_improves_it(metric, mode):
    assert EarlyStopping(monitor=f"{metric}/val").mode == mode
