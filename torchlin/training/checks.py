"""What a model needs of a Trainer and its data."""

import warnings
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy

from torchlin.errors import InputError, TorchlinError
from torchlin.rows import Communicator
from torchlin.solvers import SOLVERS


def check_trainer(trainer: Trainer, solver: str) -> None:
    check_processes(trainer, solver)
    if trainer.precision in ("bf16-true", "16-true"):
        raise InputError('Half-precision weights cannot hold an optimum. Use precision="bf16-mixed" or "32-true".')
    if trainer.reload_dataloaders_every_n_epochs:  # type: ignore[attr-defined]
        raise InputError("J is defined by one set of rows. Remove reload_dataloaders_every_n_epochs.")


def check_solver(trainer: Trainer, solver: str) -> None:
    """For the solvers that step on all rows at once."""
    for name, default in (("gradient_clip_val", 0), ("accumulate_grad_batches", 1)):
        if getattr(trainer, name) not in (None, default):
            raise InputError(f'The solver {solver!r} takes its own steps. Remove {name}, or use solver="autograd".')
    limit = trainer.limit_train_batches
    if not (trainer.fast_dev_run or (isinstance(limit, float) and limit == 1)):  # type: ignore[attr-defined]
        warnings.warn(f"The solver {solver!r} reads all training rows, and ignores limit_train_batches.", stacklevel=2)


def check_processes(trainer: Trainer, solver: str) -> None:
    if trainer.world_size == 1:
        return
    if not isinstance(trainer.strategy, DDPStrategy) or isinstance(trainer.strategy, DeepSpeedStrategy):
        raise InputError('Each process needs all of the weights. Use strategy="ddp".')
    if solver in SOLVERS and SOLVERS[solver][0].serial:
        raise InputError(
            f"The solver {solver!r} steps on one row after another, so it cannot be spread over processes. "
            'Use solver="auto" for the optimum, or "autograd" for mini-batches.'
        )


def check_agreement(weights: np.ndarray, comm: Communicator) -> None:
    """Each process solves for the weights itself. If they drifted apart, their sums would mix several models."""
    if comm.size > 1:
        fingerprints = comm.each([np.linalg.norm(weights), weights.ravel() @ np.cos(np.arange(weights.size))])
        if not np.ptp(fingerprints, axis=0).max() <= 1e-9 * fingerprints[:, 0].max():
            raise TorchlinError(
                "The processes have reached different weights. Give all of them the same config, the same versions of "
                "torchlin and its libraries, and the same kind of processor."
            )


def check_columns(columns: dict[str, Any], state: Any) -> None:
    """A DataModule makes its own features. A trained model can score them only if they are those that it knows."""
    if any(given and getattr(state, name) and given != getattr(state, name) for name, given in columns.items()):
        raise InputError(
            "The DataModule's columns, their order, levels or medians differ from those that the model was trained on. "
            "Use the training run's DataModule, or model.evaluate(frame, y), which matches columns by name."
        )
