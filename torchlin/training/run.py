"""A call of `Trainer.fit`: its rows, and the callback that trains, certifies and logs each epoch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from torch.utils.data import WeightedRandomSampler

from torchlin.data.batches import BATCH_SIZE, Batches, global_seed
from torchlin.data.loaders import batch_size_of, batches_of, batching_of, is_sharded
from torchlin.data.shards import gather_shard
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.lightning_internals import given_loader, train_on
from torchlin.metrics import Scored
from torchlin.objective.arrays import to_numpy
from torchlin.problem.certificate import Report
from torchlin.problem.problem import Problem
from torchlin.training.autograd import AutogradTraining
from torchlin.training.base import Model, StepContext, Training
from torchlin.training.checks import averaging_callbacks, callbacks_of, check_agreement, check_solver, check_trainer
from torchlin.training.evaluation import Evaluation, RunCallback, log_epoch
from torchlin.training.rate_finding import RateFinding
from torchlin.training.running import measure_in_blocks

Hook = Callable[[Model, Report, Problem], None]


class TrainerRows:
    """The rows of a Trainer's training loader, read once. With several processes, this one's shard of them."""

    def __init__(self, trainer: Trainer, evaluation: Evaluation) -> None:
        self.given, is_common = given_loader(trainer)
        data = gather_shard(self.given, evaluation.keys, evaluation.comm, is_common)
        self.data = replace(data, target=evaluation.labelled(data.target), **evaluation.columns)
        self.data = replace(self.data, in_time_order=getattr(self.given, "in_time_order", False))
        # The user's loader would repeat rows, or give the processes unequal numbers of steps.
        self._loader = None if data.comm.size > 1 and not is_sharded(self.given) else self.given

    def loader(self, classes: np.ndarray | None) -> Any:
        """The loader that the Trainer is to read."""
        if self._loader is None:
            size, seed = self.data.comm.first((batch_size_of(self.given) or BATCH_SIZE, global_seed()))
            self._loader = batches_of(self.data, classes, size * self.data.comm.size, seed)
        return self._loader

    def mean_weight(self, of_rows: float | None) -> float | None:
        """That of a row in the batches. `of_rows` includes a sampler's chances, which batches show as repeats."""
        sampler = getattr(batching_of(self._loader), "sampler", None)
        if of_rows is not None and isinstance(sampler, WeightedRandomSampler) and sampler.replacement:
            return of_rows / float(sampler.weights.mean())
        return of_rows


class Run(RunCallback):
    """One epoch is one step of a solver, or one pass of `autograd` over the batches.

    `record` stores each report, and `advise` is given the last.
    """

    def __init__(self, trainer: Trainer, rows: TrainerRows, training: Training, record: Hook, advise: Hook) -> None:
        self.data, self.training, self.record, self.advise = rows.data, training, record, advise
        self.has_moved = False
        """Whether the weights have moved since the last report."""
        self.is_last_batch = False
        self.logs: dict[str, float] = {}
        self.check_val_every_n_epoch = trainer.check_val_every_n_epoch
        check_trainer(trainer, training.model.settings.solver)  # a subclass may have its own `configure_callbacks`
        if training.sees_all_rows:
            check_solver(trainer, training.model.settings.solver)
        train_on(trainer, loader := rows.loader(training.model.fitted_state.classes), training.sees_all_rows)
        self.batch_size = batch_size_of(loader)
        if trainer.train_dataloader is None:
            raise InputError(
                "The Trainer has no training batches. Pass a loader, and leave limit_train_batches above 0."
            )
        if trainer.num_training_batches == 0:
            raise InputError(
                "The training loader has no batches. Give it rows, or a smaller batch_size with drop_last."
            )

    def attach(self, trainer: Trainer, model: Model) -> None:
        super().attach(trainer, model)
        trainer.should_stop = False  # older versions of Lightning keep it from the Trainer's last fit
        for callback in averaging_callbacks(trainer):
            callback.setup(trainer, model, "fit")  # again, since it copied the model before that had its layer
        if isinstance(self.training, AutogradTraining) and callbacks_of(trainer, "LearningRateFinder"):
            RateFinding(self.training).attach(trainer, model)
        self.training.__enter__()
        model._step = StepContext(own_batches=isinstance(trainer.train_dataloader, Batches))

    def detach(self, trainer: Trainer, model: Model) -> None:
        super().detach(trainer, model)
        self.training.__exit__()
        model.zero_grad()  # Lightning takes a backward pass even for a solver
        trainer.check_val_every_n_epoch = self.check_val_every_n_epoch

    def on_fit_start(self, trainer: Trainer, model: Model) -> None:
        self.training.use(trainer.optimizers)
        for logger in trainer.loggers:
            if hasattr(logger, "describe_run"):  # torchlin's TensorBoard; another logger may refuse a repeated name
                logger.describe_run(self._settings(trainer, model))

    def on_train_start(self, trainer: Trainer, model: Model) -> None:
        model.target_kind.check_validation(trainer.enable_validation and sum(trainer.num_val_batches or [1]) > 0)

    def on_train_batch_start(self, trainer: Trainer, model: Model, batch: Any, batch_idx: int) -> None:
        self.training.start_batch(batch)
        self.has_moved = True
        self.is_last_batch = trainer.is_last_batch or batch_idx + 1 >= trainer.num_training_batches

    def on_train_batch_end(self, trainer: Trainer, model: Model, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.is_last_batch:
            self._report(trainer, model)
            trainer.should_stop |= self.training.done or trainer.current_epoch + 1 == trainer.max_epochs
        trainer.should_stop |= trainer.global_step == trainer.max_steps
        # The last weights are validated, since that tunes their threshold. Lightning does so for a run that is told
        # to stop, but only in an epoch that `check_val_every_n_epoch` allows, and None allows any.
        if trainer.should_stop and trainer.check_val_every_n_epoch != 1:
            trainer.check_val_every_n_epoch = None

    def on_validation_start(self, trainer: Trainer, model: Model) -> None:
        self._report(trainer, model)

    def on_train_epoch_end(self, trainer: Trainer, model: Model) -> None:
        self._report(trainer, model)
        log_epoch(model, self.logs)
        trainer.should_stop |= self.training.done

    def on_train_end(self, trainer: Trainer, model: Model) -> None:
        if isinstance(self.training, AutogradTraining) and averaging_callbacks(trainer):
            self.record(model, self.training.report_as_they_are(), self.training.problem)
        if (report := model.fitted_state.report) is not None and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.training.warn_if_short(report, "max_iter" if self.training.done else "the Trainer's max_epochs")
            self.advise(model, report, self.training.problem)

    def teardown(self, trainer: Trainer, model: Model, stage: str) -> None:
        model._ended = model.fitted_state, self.training.state_dict()  # for a checkpoint that is saved afterwards
        super().teardown(trainer, model, stage)

    def _settings(self, trainer: Trainer, model: Model) -> dict[str, Any]:
        """The batch size, the source of the rows and the seed of their split, as far as they are known."""
        module = trainer.datamodule  # type: ignore[attr-defined]
        found = {"batch_size": (model.settings.solver_options or {}).get("batch_size") or self.batch_size}
        if isinstance(module, SplitDataModule):
            found |= {"source": module.source_name, "seed": module.seed}
        elif module is not None:
            found["source"] = type(module).__name__
        return {name: value for name, value in found.items() if value is not None}

    def _report(self, trainer: Trainer, model: Model) -> None:
        """Certify the weights, and measure them on the training rows. Validation may come in mid-epoch."""
        if not self.has_moved:
            return
        self.has_moved, problem, data = False, self.training.problem, self.data
        report = self.training.report(self.is_last_batch or trainer.is_last_batch)
        check_agreement(weights := model.variables.read(), data.comm)
        self.record(model, report, problem)
        if data.windowing:
            metrics = measure_in_blocks(model, data, lambda span: problem.rows.scores_of(span, weights))
        else:
            scored = Scored(to_numpy(problem.rows.scores(weights)), data.target, data.weight, data.comm)
            metrics = model.target_kind.measure(model, scored.plus(data.offset))
        others = {"objective/value": report.objective, "objective/gap": report.gap, "lr": self.training.lr}
        self.logs = {f"{name}/train": value for name, value in metrics.items()}
        self.logs |= {name: value for name, value in others.items() if value is not None}
