"""Probes a network while it trains."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DistributedSampler

from torchlin.arguments import count
from torchlin.data.loaders import batching_of, first_loader
from torchlin.errors import InputError
from torchlin.integrations.probing.heads import Head
from torchlin.integrations.probing.probe import LinearProbe
from torchlin.lightning_internals import batches_started


class ProbeCallback(Callback):
    """Logs `probe/<metric>/<layer>` to the run's loggers. The training, random state included, is left as it would be.

    Args:
        train_loader: Labelled rows to fit on. None takes the Trainer's own training and validation loaders.
        val_loader: Labelled rows to score on.
        backbone: The name of the submodule to probe. "" is the whole LightningModule, which needs a `forward`.
        every_n_epochs: It probes after each epoch whose number, counted from 1, is a multiple of this.
        layers, head, options: As for `LinearProbe`.

    Attributes:
        history: One dict per probed epoch and layer, with `epoch` and the columns of `results_`. Checkpoints keep it.
    """

    _resumed_in: float = math.inf
    """The epoch, counted from 0, in which the run's checkpoint was written."""

    def __init__(
        self,
        train_loader: Any = None,
        val_loader: Any = None,
        *,
        backbone: str = "",
        layers: str | Sequence[str] | None = None,
        head: Head | None = None,
        every_n_epochs: int = 1,
        **options: Any,
    ) -> None:
        self.loaders, self.backbone = (train_loader, val_loader), backbone
        self.options: dict[str, Any] = {"layers": layers, "head": head} | options
        self.every_n_epochs = count("every_n_epochs", every_n_epochs)
        self.history: list[dict[str, Any]] = []

    @property
    def state_key(self) -> str:
        return type(self).__qualname__ + repr({"backbone": self.backbone, "layers": self.options["layers"]})

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._resumed_in = checkpoint.get("epoch", math.inf)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._probe_of(pl_module)  # a wrong name fails now, and not after hours of training
        # A checkpoint from an epoch's last step lacks that epoch's probe, and Lightning goes on to the next epoch.
        if batches_started(trainer) == 0 or trainer.current_epoch > self._resumed_in:
            self._probe(trainer, pl_module, trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._probe(trainer, pl_module, trainer.current_epoch + 1)

    def _probe(self, trainer: Trainer, module: LightningModule, epoch: int) -> None:
        is_due = epoch > 0 and epoch % self.every_n_epochs == 0 and all(row["epoch"] != epoch for row in self.history)
        if not is_due or not trainer.is_global_zero:
            return
        train, val = self.loaders
        if train is None:
            train, val = trainer.train_dataloader, trainer.val_dataloaders if val is None else val
            if trainer.world_size > 1 and not isinstance(
                getattr(batching_of(train), "sampler", None), DistributedSampler
            ):
                warnings.warn(
                    "Rank 0 probes alone, and may have only a shard. Give ProbeCallback loaders of all rows.",
                    stacklevel=2,
                )
        probe = self._probe_of(module).fit(train, first_loader(val))
        rows = probe.results_.to_dict("records")
        self.history += [{"epoch": epoch} | row for row in rows]
        scores = {row["layer"]: row["score"] for row in rows}
        if probe.few_shot_ is not None:
            scores |= {f"{row.layer}/{row.shots}_shot": row.mean for row in probe.few_shot_.itertuples()}
        for logger in trainer.loggers:  # and not `module.log`, whose metrics other callbacks act on
            logger.log_metrics({f"probe/{probe.metric}/{name}": scores[name] for name in scores}, trainer.global_step)

    def _probe_of(self, module: LightningModule) -> LinearProbe:
        try:
            backbone = module.get_submodule(self.backbone)
        except AttributeError as error:
            names = [name for name, _ in module.named_children()]
            raise InputError(f"The module has no backbone {self.backbone!r}. It has {names}.") from error
        return LinearProbe(backbone, **self.options)

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])
