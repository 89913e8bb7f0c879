"""What a model needs of a Trainer and its data."""

import warnings
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy

from torchlin.errors import InputError, TorchlinError
from torchlin.rows import Communicator
from torchlin.solvers import SOLVERS

AVERAGING = ("StochasticWeightAveraging", "WeightAveraging")


def check_trainer(trainer: Trainer, solver: str) -> None:
    check_processes(trainer, solver)
    if trainer.precision in ("bf16-true", "16-true"):
        raise InputError('Half-precision weights cannot hold an optimum. Use precision="bf16-mixed" or "32-true".')
    if trainer.reload_dataloaders_every_n_epochs:  # type: ignore[attr-defined]
        raise InputError("J is defined by one set of rows. Remove reload_dataloaders_every_n_epochs.")
    _refuse(trainer, "ModelPruning", "replaces the weights that J is minimised over", 'For zeros, use penalty="l1".')
    _refuse(
        trainer,
        "BatchSizeFinder",
        "changes the batches after the steps have been planned for them",
        "Give the loader its batch_size. It has no effect on an exact solver.",
    )
    if not hasattr(trainer.lightning_module, "backbone"):
        _refuse(trainer, "BackboneFinetuning", "needs a backbone", "Put the model in your module as its head.")


def check_solver(trainer: Trainer, solver: str) -> None:
    """For the solvers that step on all rows at once."""
    for name, default in (("gradient_clip_val", 0), ("accumulate_grad_batches", 1)):
        if getattr(trainer, name) not in (None, default):
            raise InputError(f'The solver {solver!r} takes its own steps. Remove {name}, or use solver="autograd".')
    cause = f"works on an optimizer's steps, and the solver {solver!r} takes its own"
    for name in (*AVERAGING, "GradientAccumulationScheduler"):
        _refuse(trainer, name, cause, 'Remove it, or use solver="autograd".')
    advice = 'Use solver="autograd". An exact solver has no rate, and search_learning_rate serves the others.'
    _refuse(trainer, "LearningRateFinder", cause, advice)
    limit = trainer.limit_train_batches
    name = "overfit_batches" if trainer.overfit_batches else "limit_train_batches"  # type: ignore[attr-defined]
    if not (trainer.fast_dev_run or (isinstance(limit, float) and limit == 1)):  # type: ignore[attr-defined]
        warnings.warn(f"The solver {solver!r} reads all training rows, and ignores {name}.", stacklevel=2)


def check_planned_rate(trainer: Trainer) -> None:
    """For autograd with a rate that is derived from the data, and falls over the steps that are planned."""
    cause = "changes the number of steps, which the learning rate has been planned for"
    _refuse(trainer, "GradientAccumulationScheduler", cause, "Use accumulate_grad_batches, or give the model an lr.")


def _refuse(trainer: Trainer, name: str, cause: str, advice: str) -> None:
    for callback in callbacks_of(trainer, name):
        raise InputError(f"{type(callback).__name__} {cause}. {advice}")


def averaging_callbacks(trainer: Trainer) -> list[Callback]:
    """Those that keep an average of the weights in a copy of the model."""
    return callbacks_of(trainer, *AVERAGING)


def callbacks_of(trainer: Trainer, *names: str) -> list[Callback]:
    """The Trainer's instances of these classes of Lightning's. Not every version has every class."""
    kinds = tuple(getattr(callbacks, name) for name in names if hasattr(callbacks, name))
    return [callback for callback in trainer.callbacks if isinstance(callback, kinds)]  # type: ignore[attr-defined]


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
