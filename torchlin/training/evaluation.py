"""Validation and testing under a Trainer."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import CombinedLoader

from torchlin.data.arrays import TrainingData, as_offset, as_target, as_weight
from torchlin.data.batch_forms import Batch, Keys
from torchlin.data.shards import communicator_of, counted_rows
from torchlin.data.split_module import SplitDataModule
from torchlin.metrics import Scored
from torchlin.objective.arrays import CPU
from torchlin.rows import LOCAL
from torchlin.rows.blocks import map_rows
from torchlin.training.base import Model
from torchlin.training.checks import check_columns
from torchlin.training.running import RunningMetrics
from torchlin.training.transfer import spare_float64, stop_sparing


class RunCallback(Callback):
    """Serves one call of a Trainer. It is a callback so that a subclass may define any hook without calling super()."""

    def attach(self, trainer: Trainer, model: Model) -> None:
        trainer.callbacks = [*trainer.callbacks, self]  # type: ignore[attr-defined]

    def detach(self, trainer: Trainer, model: Model) -> None:
        trainer.callbacks = [other for other in trainer.callbacks if other is not self]  # type: ignore[attr-defined]

    def teardown(self, trainer: Trainer, model: Model, stage: str) -> None:
        self.detach(trainer, model)

    def on_exception(self, trainer: Trainer, model: Model, exception: BaseException) -> None:
        self.detach(trainer, model)


class Evaluation(RunCallback):
    """Keeps the scores of a validation or test epoch until its end, since R² and AUROC are not means over batches."""

    def __init__(self, keys: Keys) -> None:
        self.keys, self.comm = keys, LOCAL
        self.labels: np.ndarray | None = None
        """The text labels that the batches of a torchlin DataModule stand for."""
        self.columns: dict[str, Any] = {}
        """The `feature_names` and the `preparation` of such a DataModule."""
        self._batches: dict[int, list[Scored]] = defaultdict(list)
        self._sums: RunningMetrics | None = None
        """In place of the batches, for the windows of a series."""

    @classmethod
    def under(cls, trainer: Trainer, model: Model, stage: str) -> "Evaluation":
        self, module = cls(model.settings.batch_keys), trainer.datamodule  # type: ignore[attr-defined]
        self.comm = communicator_of(trainer)
        if isinstance(module, SplitDataModule):  # its batches are tuples, wherever its rows came from
            self.keys, self.labels = None, np.array(module.classes) if module.classes else None
            preparation = module.preparation and module.preparation.to_dict()
            self.columns = {"feature_names": module.feature_names, "preparation": preparation}
            self.columns["target_names"] = module.given_target_names
            if stage != "fit":
                check_columns(self.columns, model.fitted_state)
        return self

    def attach(self, trainer: Trainer, model: Model) -> None:
        super().attach(trainer, model)
        model._evaluation = self
        spare_float64(trainer.strategy)

    def detach(self, trainer: Trainer, model: Model) -> None:
        super().detach(trainer, model)
        model._evaluation = None
        stop_sparing(trainer.strategy)

    def labelled(self, y: np.ndarray) -> np.ndarray:
        return y if self.labels is None else map_rows(self.labels.__getitem__, y)

    @torch.compiler.disable
    def add(self, batch: Any, loader: int, score: Callable[[TrainingData], Scored]) -> None:
        x, y, weight, offset = Batch.of(batch, self.keys)
        if len(x):
            target, checked = self.labelled(as_target(y, len(x))), as_weight(weight, len(x), may_be_zero=True)
            added = None if offset is None else as_offset(offset, len(x))
            scored = score(TrainingData(x, target, checked, offset=added))
            (self._sums.add if self._sums else self._batches[loader].append)(scored)

    def on_validation_epoch_start(self, trainer: Trainer, model: Model) -> None:
        self._sums = RunningMetrics(model) if getattr(trainer.val_dataloaders, "windowing", None) else None

    def on_test_epoch_start(self, trainer: Trainer, model: Model) -> None:
        self._sums = RunningMetrics(model) if getattr(trainer.test_dataloaders, "windowing", None) else None

    def on_validation_epoch_end(self, trainer: Trainer, model: Model) -> None:
        self._log(trainer, model, "val", trainer.val_dataloaders)

    def on_test_epoch_end(self, trainer: Trainer, model: Model) -> None:
        self._log(trainer, model, "test", trainer.test_dataloaders)

    def _log(self, trainer: Trainer, model: Model, split: str, loaders: Any) -> None:
        """The metrics of the whole split. The loss has no penalty."""
        if self._sums:
            log_epoch(model, {f"{name}/{split}": value for name, value in self._sums.result(self.comm).items()})
        for index, rows in self._drain(loaders):
            if model._training is not None and index == 0 and not trainer.sanity_checking:
                model.target_kind.learn_from_validation(model, rows)
            tag = f"{split}_{index}" if index else split
            log_epoch(model, {f"{name}/{tag}": value for name, value in model.target_kind.measure(model, rows).items()})

    def _drain(self, loaders: Any) -> Iterator[tuple[int, Scored]]:
        """For each loader that gave rows to any process, its position and this process's rows."""
        own, self._batches = self._batches, defaultdict(list)
        empty = {index: batches[0].take(slice(0)) for index, batches in own.items()}
        empty = {index: rows for each in self.comm.collect(empty) for index, rows in each.items()}
        for index in sorted(empty):
            rows = Scored.joined(own[index] or [empty[index]])._replace(comm=self.comm)
            if self.comm.size > 1:
                rows = rows.take(counted_rows(CombinedLoader(loaders).flattened[index], *rows[:2], self.comm))
            yield index, rows


def log_epoch(model: Model, values: dict[str, float]) -> None:
    if model._training is not None:
        values = values | {"step": model.current_epoch}  # so that the curves of all solvers share an axis
    is_shared = model.trainer.world_size > 1
    device = model.trainer.strategy.root_device if is_shared else CPU  # NCCL reduces nothing that is on the CPU
    tensors = {name: torch.tensor(value, dtype=torch.float64, device=device) for name, value in values.items()}
    model.log_dict(tensors, batch_size=1, sync_dist=is_shared, reduce_fx="max")  # all are equal
