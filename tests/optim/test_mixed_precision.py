"""precision="16-mixed" on a GPU is autocast and a gradient scaler. Both also run on the CPU."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import MixedPrecision
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader, TensorDataset

from torchlin import Lasso

X = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
ROWS = DataLoader(TensorDataset(X[:, 1:], X[:, :3].sum(dim=1)), batch_size=50)


def mixed(scaler):
    return MixedPrecision("16-mixed", "cpu", scaler)


@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_it_changes_no_result(solver, trainer):
    model, expected = Lasso(solver=solver), Lasso(solver=solver)
    trainer(plugins=mixed(torch.amp.GradScaler("cpu")), max_epochs=3).fit(model, ROWS)
    trainer(max_epochs=3).fit(expected, ROWS)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6)


@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_step_that_the_scaler_leaves_out_counts_as_taken_and_its_rows_are_forgotten(accumulated, trainer):
    def overflow(run, model):
        if run.global_step == 1:
            model.linear.weight.grad.fill_(torch.inf)

    rows, scaler = set(), torch.amp.GradScaler("cpu")
    watch = LambdaCallback(on_after_backward=overflow, on_before_optimizer_step=lambda *given: rows.add(given[2].rows))
    run = trainer(plugins=mixed(scaler), max_epochs=10, accumulate_grad_batches=accumulated, callbacks=watch)
    run.fit(model := Lasso(alpha=0.1, solver="autograd"), ROWS)
    assert scaler.get_scale() == 2**15
    assert rows == {50 * accumulated}
    assert run.optimizers[0].progress.steps == run.global_step
    assert model.report_.gap < 1e-3 * model.report_.objective
