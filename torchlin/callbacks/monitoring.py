"""Whether a run's best epoch is chosen by a logged metric, or is simply its last."""

from lightning.pytorch import LightningModule, Trainer

from torchlin.errors import InputError

HIGHER_IS_BETTER = (
    "r2", "deviance_explained", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "auroc",
    "average_precision", "mean_average_precision", "micro_f1", "macro_f1", "subset_accuracy",
)  # fmt: skip


def selects_an_epoch(trainer: Trainer, model: LightningModule, monitor: str) -> bool:
    """False for an exact solver, whose iterates mean nothing until it converges, and when no rows feed `monitor`."""
    if getattr(model, "exact", False):
        return False
    return not monitor.endswith("/val") or (trainer.enable_validation and sum(trainer.num_val_batches) > 0)


def mode_for(monitor: str, mode: str | None) -> str:
    if mode not in ("min", "max", None):
        raise InputError(f'mode must be "min" or "max", not {mode!r}.')
    return mode or ("max" if monitor.partition("/")[0] in HIGHER_IS_BETTER else "min")
