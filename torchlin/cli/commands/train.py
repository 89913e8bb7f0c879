"""`torchlin train`: from a config to a run folder and a summary."""

import contextlib
import errno
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import Callback, LambdaCallback, ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from torchlin.atomic import write_atomically
from torchlin.callbacks import AtomicCheckpointIO, Checkpoints, EpochProgress, TensorBoard
from torchlin.callbacks.checkpoints import BEST
from torchlin.cli import Interrupted
from torchlin.cli.building import build_data, build_model, unused_settings
from torchlin.cli.commands.summary import show_standard_errors
from torchlin.cli.config import Config, read_config
from torchlin.cli.forecasting import draw_forecast
from torchlin.cli.intervals import calibrate_run
from torchlin.cli.output import shell_path
from torchlin.cli.processes import StopAtOnce, started
from torchlin.cli.resuming import check_resumable, folder_to_continue
from torchlin.cli.run_folder import CHECKPOINTS, CONFIG, DIAGNOSIS, PAGE, SUMMARY, create_run_folder
from torchlin.cli.summary import feature_deviations, summarise, why_training_ended
from torchlin.cli.summary_text import COEFFICIENT_TITLES, coefficient_rows, show_data, show_summary
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError, TorchlinError
from torchlin.models import LinearClassifier, LinearRegressor, load
from torchlin.training.checks import check_processes
from torchlin.training.overrides import STEP, overridden
from torchlin.training.quiet import quiet_trainer

# Unless `trainer.max_epochs` says otherwise. An exact solver stops by itself long before.
EPOCHS, EXACT_EPOCHS = 100, 1000
LOGGED_COEFFICIENTS = 100
# The options that decide which processes there are.
LAYOUT = ("accelerator", "devices", "num_nodes", "strategy", "plugins")


class Finished(NamedTuple):
    """A run that has ended. `model` is that of best.ckpt."""

    config: Config
    model: LinearRegressor | LinearClassifier
    data: SplitDataModule
    folder: Path
    logger: TensorBoard
    summary: dict[str, Any]
    deviations: np.ndarray


def run(arguments: Sequence[str]) -> int:
    with training(read_config(arguments, "torchlin train")) as done:
        checkpoint, loss_file = done.folder / CHECKPOINTS / BEST, done.config.settings.get("loss_file")
        show_summary(done.summary, done.deviations, done.folder, checkpoint, loss_file)
        show_standard_errors(done.model, done.folder)
    return 0


@contextlib.contextmanager
def training(config: Config, alone: bool = False) -> Iterator[Finished]:
    """Trains. Several processes stay connected until the block ends; with `alone` they are refused."""
    with contextlib.ExitStack() as stack:
        with quiet_trainer():
            seed_everything(config.settings["seed_everything"], verbose=False)
            model = build_model(config.settings)
            data = build_data(config.settings, model)
            layout = _trainer(
                {"logger": False} | {key: value for key, value in config.trainer_options.items() if key in LAYOUT}
            )
            if alone and layout.world_size > 1:
                raise InputError("This command runs in one process. Set trainer.devices and num_nodes to 1.")
            check_processes(layout, model.settings.solver)
            data.comm = stack.enter_context(started(layout))
            done = _train_in_folder(config, model, data)
        yield done


def _train_in_folder(config: Config, model: LinearRegressor | LinearClassifier, data: SplitDataModule) -> Finished:
    data.setup()
    if config.checkpoint:
        check_resumable(load(config.checkpoint), model, data)
    show_data(data, config.notices + unused_settings(config.settings.get("model", {}), model))

    continued = folder_to_continue(config, config.root)
    folder = data.comm.led(lambda: continued or config.folder or create_run_folder(config.root, config.name))
    try:
        return _train(config, model, data, folder)
    except InputError:
        if data.comm.rank == 0 and not continued and folder.exists() and not (folder / CHECKPOINTS / BEST).exists():
            shutil.rmtree(folder)  # a refused run leaves nothing for TensorBoard to list
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TorchlinError(
            f"The run cannot be written to {folder}: {error.strerror}. Make room, and resume it with --ckpt_path."
        ) from error


def _train(config: Config, model: LinearRegressor | LinearClassifier, data: SplitDataModule, folder: Path) -> Finished:
    logger = TensorBoard(folder.parents[1], folder.parent.name, version=folder.name)
    stopping = config.early_stopping
    checkpoints = Checkpoints(folder / CHECKPOINTS, *([stopping.monitor, stopping.mode] if stopping else []))

    def claim_folder(*_: Any) -> None:
        """Not before the Trainer has accepted the run, so that a refused resume leaves its folder as it was."""
        if data.comm.rank:
            return
        write_atomically(folder / CONFIG, yaml.safe_dump(config.settings, sort_keys=False, allow_unicode=True).encode())
        for name in (SUMMARY, DIAGNOSIS, PAGE):  # those of a resumed run no longer describe best.ckpt
            (folder / name).unlink(missing_ok=True)

    trainer = _build_trainer(
        config,
        model.exact and not overridden(model, [*STEP, "configure_optimizers"]),
        logger,
        [LambdaCallback(on_train_start=claim_folder), StopAtOnce(), checkpoints],
    )
    try:
        trainer.fit(model, datamodule=data, ckpt_path=config.checkpoint)  # `load` has found it to be plain data
    except MisconfigurationException as error:
        raise InputError(f"The trainer section cannot be used: {error}") from error
    except SystemExit as stop:  # Lightning exits with 0 on SIGTERM, and with 1 on Ctrl-C
        if data.comm.rank == 0 and os.path.exists(checkpoints.last_model_path):
            print(f"Interrupted. Resume with: torchlin train --ckpt_path {shell_path(folder)}", file=sys.stderr)
        raise Interrupted(
            signal.SIGTERM if trainer.received_sigterm or isinstance(stop, SIGTERMException) else signal.SIGINT
        ) from None
    if not data.comm.first(os.path.exists(checkpoints.best_model_path)):
        raise InputError("No epoch ran, so there is no model. Raise trainer.max_epochs.")
    claim_folder()  # a resumed run may have had no epoch left

    best, last = data.comm.led(lambda: (load(checkpoints.best_model_path), load(checkpoints.last_model_path)))
    calibrate_run(best, data, checkpoints)
    summary: dict[str, Any] = summarise(best, data) | {
        "epochs": trainer.current_epoch,
        "best_epoch": checkpoints.best_epoch,
        "ended": why_training_ended(trainer, last, stopping),
    }
    done = Finished(config, best, data, folder, logger, summary, feature_deviations(best, data))
    if data.comm.rank == 0:
        write_atomically(folder / SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False).encode())
        draw_forecast(best, data, folder, logger)
        _log_results(done)
    return done


def _log_results(done: Finished) -> None:
    logger, summary, data = done.logger, done.summary, done.data
    results = {f"{name}/{split}": v for split, metrics in summary["metrics"].items() for name, v in metrics.items()}
    step = summary["best_epoch"] - 1
    marks = {tag: value for tag, value in results.items() if tag.endswith("/test")}
    logger.log_metrics(marks | {"loss/best": results.get("loss/val", results["loss/train"])}, step)
    rows = [COEFFICIENT_TITLES, *coefficient_rows(summary, done.deviations, LOGGED_COEFFICIENTS)]
    width = max(len(row[0]) for row in rows)
    logger.log_lines("coefficients", [f"{name:{width}}{value:>14}{effect:>25}" for name, value, effect in rows], step)
    used = {name: summary[name] for name in ("alpha", "l1_ratio", "solver")}
    logger.log_hyperparams(used | {"source": data.source_name, "degree": getattr(data, "degree", 1)})
    others = {name: summary[name] for name in ("objective", "gap", "best_epoch") if summary[name] is not None}
    varied = {re.sub(r"^(model|data)\.|_everything$", "", key): value for key, value in done.config.varied.items()}
    logger.log_results(results | others, step, varied=varied)


def _build_trainer(config: Config, exact: bool, logger: TensorBoard, own: list[Callback]) -> Trainer:
    """The `trainer` section's callbacks, loggers and plugins join those that the run folder needs."""
    options = dict(config.trainer_options)
    if options.get("enable_checkpointing") is False:
        raise InputError("The result of a run is its checkpoint. Remove trainer.enable_checkpointing.")
    if options.get("max_epochs") is None:
        options["max_epochs"] = EXACT_EPOCHS if exact else EPOCHS
    callbacks, plugins, loggers = (_objects(options.get(key)) for key in ("callbacks", "plugins", "logger"))
    callbacks += [*_objects(config.early_stopping), *own]
    if options.get("enable_progress_bar") is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(EpochProgress())
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    options |= {"callbacks": callbacks, "plugins": plugins}
    options["logger"] = False if options.get("logger") is False else [logger, *loggers]
    return _trainer(options)


def _trainer(options: dict[str, Any]) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise InputError(f"The trainer section cannot be used: {error}") from error


def _objects(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]
