"""Whether a run's best epoch is chosen by a logged metric, or is simply its last."""

from lightning.pytorch import LightningModule, Trainer

from torchlin.errors import InputError


def selects_an_epoch(trainer: Trainer, model: LightningModule, monitor: str) -> bool:
    """False for an exact solver, whose iterates mean nothing until it converges, and when no rows feed `monitor`."""
    if getattr(model, "exact", False):
        return False
    return not monitor.endswith("/val") or (trainer.enable_validation and sum(trainer.num_val_batches) > 0)


def check_mode(mode: str) -> None:
    if mode not in ("min", "max"):
        raise InputError(f'mode must be "min" or "max", not {mode!r}.')
