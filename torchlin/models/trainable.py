"""The model under a Trainer: Lightning's hooks."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.arrays import TrainingData, as_target, as_tensor
from torchlin.data.batch_forms import Batch, features_of
from torchlin.data.batches import BATCH_SIZE, global_seed
from torchlin.data.loaders import batch_size_of, batches_of, gather, is_sharded
from torchlin.data.shards import communicator_of, gather_shard
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.models.course import Course
from torchlin.models.evaluation import Evaluation
from torchlin.models.facts import FORMAT_VERSION, Facts, check_version
from torchlin.models.fit_loop import given_loader, training_loader
from torchlin.models.incremental import Incremental
from torchlin.models.posing import Posing
from torchlin.models.trainer_checks import check_agreement, check_columns, check_trainer
from torchlin.problem.reporting import warn_if_short
from torchlin.problem.scaling import ScaledProblem
from torchlin.rows import serial_blas


@dataclass
class Run:
    """What one call of `Trainer.fit` needs. It holds the rows, so it is dropped at the end, and never pickled."""

    data: TrainingData
    scaled: ScaledProblem
    facts: Facts
    batch_size: int | None
    course: Course | None = None
    stored: dict[str, Any] | None = None
    """The course's state in the checkpoint that the run resumes."""
    is_open: bool = False
    """Whether the weights have moved since the last report."""
    logs: dict[str, float] = field(default_factory=dict)


class Trainable(Incremental):
    """Under a Trainer, one epoch is one step of a solver, or one pass of `autograd` over the batches."""

    arguments: dict[str, Any]
    """What the constructor needs to build this model again."""
    _run: Run | None = None
    _ended: tuple[Facts, dict[str, Any]] | None = None
    """The facts and the course's state as `Trainer.fit` left them, for a checkpoint that is saved afterwards."""
    _labels: np.ndarray | None = None
    """The text labels that the batches of a torchlin DataModule stand for."""

    def configure_callbacks(self) -> list[Any]:
        # The one hook before Lightning's own checks, whose advice would not fit this model.
        if self.trainer.state.fn == "fit":
            check_trainer(self.trainer, self.settings.solver)
        return []

    def setup(self, stage: str) -> None:
        self.save_hyperparameters(dict(self.hparams))  # for loggers; it searches the stack, too slow for a constructor
        module = self.trainer.datamodule  # type: ignore[attr-defined]
        ours = isinstance(module, SplitDataModule)
        self._labels = np.array(module.classes) if ours and module.classes else None
        self._evaluation = Evaluation(comm := communicator_of(self.trainer))
        if stage != "fit":
            if ours:
                check_columns(module, self.facts)
            return
        whole_epochs = not self.automatic_optimization
        if comm.size == 1:
            data = gather(loader := training_loader(self.trainer, whole_epochs), self._keys)
        else:
            loader, is_common = given_loader(self.trainer)
            data = gather_shard(loader, self._keys, comm, is_common)
        data = replace(data, target=self._labelled(data.target))
        with serial_blas():
            scaled, facts = Posing(self, data, self.read_target(data)).settle()
        if ours:
            preparation = module.preparation and module.preparation.to_dict()
            facts = replace(facts, preparation=preparation, feature_names=module.feature_names)
        if comm.size > 1:
            if not is_sharded(loader):  # their loader would repeat rows, or give the processes unequal numbers of steps
                size, seed = comm.first((batch_size_of(loader) or BATCH_SIZE, global_seed()))
                loader = batches_of(data, facts.classes, size * comm.size, seed)
            training_loader(self.trainer, whole_epochs, instead=loader)
        self._run = Run(data, scaled, facts, batch_size_of(loader))
        self._calibrate_for(self._run)

    @property
    def course(self) -> Course:
        """Begun at its first use, which comes after any checkpoint has been loaded."""
        run = self._run
        if run is None:
            raise InputError("This hook needs Trainer.fit. Inside another module, train on objective(x, y).")
        if run.course is None:
            run.course = self.make_course(
                run.scaled.problem, run.data, bool(self.solver_weights().any()), run.batch_size
            )
            if run.stored is not None:
                run.course.load_state_dict(_convert(run.stored, Tensor, lambda value: value.numpy(force=True)))
        return run.course

    # Training

    def configure_optimizers(self) -> Any:
        return self.course.configure_optimizers(self.trainer)

    def on_train_start(self) -> None:
        self.check_validation(self.trainer.enable_validation and sum(self.trainer.num_val_batches or [1]) > 0)

    def on_train_epoch_start(self) -> None:
        self.course.start_epoch(self.trainer)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """With `autograd`, the batch's loss plus the penalty. Any other solver takes one step on all rows."""
        is_ours = self._current.data.comm.size > 1
        objective = self.course.training_step(Batch(*batch) if is_ours else self._read(batch))
        self._current.is_open = True
        return objective

    def on_validation_start(self) -> None:
        if self._run is not None:
            self._report()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self._report()

    def on_train_epoch_end(self) -> None:
        self._report()
        self._log_epoch(self._current.logs)
        if self.course.done:
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        if self.exact and self.facts.report is not None and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            warn_if_short(self.facts.report, "max_iter" if self.course.done else "the Trainer's max_epochs")

    def teardown(self, stage: str) -> None:
        if self._run is not None and self._run.course is not None:
            self._ended = self.facts, self._run.course.state_dict()
        self._run = self._labels = None

    def _report(self) -> None:
        """Certify the weights, and measure them on the training rows."""
        run = self._current
        if not run.is_open:
            return
        run.is_open, problem = False, run.scaled.problem
        report = self.course.end_epoch()
        check_agreement(self.solver_weights(), run.data.comm)
        self.record(report, problem)
        centred, weight = as_tensor(problem.rows.scores(self.solver_weights())), run.data.weight
        metrics = self.measure(centred, run.data.target, None if weight is None else as_tensor(weight), run.data.comm)
        others = {"objective/value": report.objective, "objective/gap": report.gap, "lr": self.course.lr}
        run.logs = {f"{name}/train": value for name, value in metrics.items()}
        run.logs |= {name: value for name, value in others.items() if value is not None}

    # Validation, testing and prediction

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        x, y, weight = self._read(batch)
        if len(x):
            centred, labels = as_tensor(self.scores(x, centred=True)), self._labelled(as_target(y, len(x)))
            self._evaluation.add(dataloader_idx, centred, labels, weight)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        return self.predict(features_of(batch, self._keys))

    def on_validation_epoch_end(self) -> None:
        self._log_split("val", self.trainer.val_dataloaders)

    def on_test_epoch_end(self) -> None:
        self._log_split("test", self.trainer.test_dataloaders)

    def _log_split(self, split: str, loaders: Any) -> None:
        """Metrics of the whole split. The loss has no penalty."""
        for index, rows in self._evaluation.drain(loaders):
            if self._run is not None and index == 0 and not self.trainer.sanity_checking:
                self.learn_from_validation(*rows)
            metrics = self.measure(*rows)
            self._log_epoch({f"{name}/{split}{f'_{index}' if index else ''}": value for name, value in metrics.items()})

    def _log_epoch(self, values: dict[str, float]) -> None:
        if self._run is not None:
            values = values | {"step": self.current_epoch}  # so that the curves of all solvers share an axis
        tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        self.log_dict(tensors, batch_size=1, sync_dist=self.trainer.world_size > 1, reduce_fx="max")  # all are equal

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("torchlin."))
        state = self._ended[1] if self._ended is not None and self._ended[0] is self.facts else None
        if self._run is not None and self._run.course is not None:
            state = self._run.course.state_dict()
        state = _convert(state, np.ndarray | np.generic, _storable)
        checkpoint["torchlin"] = {
            "format": FORMAT_VERSION,
            "model": name,
            "settings": self.arguments,
            "course": state,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "torchlin" not in checkpoint:
            raise InputError("The checkpoint does not hold a torchlin model.")
        stored, state, run = checkpoint["torchlin"], checkpoint["state_dict"], self._run
        check_version(stored["format"])
        for name in ("loss", "fit_intercept") if run is None else ("loss", "fit_intercept", "solver"):
            if stored["settings"][name] != self.arguments[name]:
                raise InputError(
                    f"The checkpoint has {name}={stored['settings'][name]!r}, not {self.arguments[name]!r}."
                )
        if run is None:
            self.build_like(state)
            return
        if state["linear.weight"].shape != self.linear.weight.shape:
            raise InputError(
                f"The checkpoint has weights of shape {tuple(state['linear.weight'].shape)}, but these rows need "
                f"{tuple(self.linear.weight.shape)}. Resume it with the data that it was trained on."
            )
        self.load_state_dict(state)
        same_scales, old = self.scaling.equals(run.scaled.scaling), self.facts
        self._calibrate_for(run)
        if same_scales and (old.alpha, old.l1_ratio) == (run.facts.alpha, run.facts.l1_ratio):
            run.stored = stored["course"]
            cut = old.cut if isinstance(self.arguments.get("threshold"), str) else run.facts.cut
            self.adopt(replace(run.facts, report=old.report, inference=old.inference, checksum=old.checksum, cut=cut))
        else:
            checkpoint["callbacks"] = {}  # their best epoch belongs to the other J
            warnings.warn(
                "The rows or the penalty differ from the checkpoint's. Only its weights are used.", stacklevel=2
            )
        checkpoint["state_dict"] = state | self.state_dict()  # which Lightning loads next

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_run": None, "_ended": None}

    @property
    def _current(self) -> Run:
        assert self._run is not None
        return self._run

    def _calibrate_for(self, run: Run) -> None:
        self.rescale(run.scaled.scaling, run.facts, run.data.dtype)

    @property
    def _keys(self) -> list[str | int] | None:
        """A torchlin DataModule's batches are tuples, wherever its rows came from."""
        is_ours = isinstance(getattr(self._trainer, "datamodule", None), SplitDataModule)
        return None if is_ours else self.settings.batch_keys

    def _read(self, batch: Any) -> Batch:
        return Batch.of(batch, self._keys)

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        return y if self._labels is None else self._labels[y]


def _storable(value: np.ndarray | np.generic) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value.item()


def _convert(value: Any, kind: Any, function: Any) -> Any:
    """Apply `function` to each value of this kind, in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: _convert(entry, kind, function) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(entry, kind, function) for entry in value]
    return function(value) if isinstance(value, kind) else value
