"""`torchlin train`: from a config to a run folder and a summary."""

import json
import logging
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import Callback, LambdaCallback, ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from torchlin.callbacks import AtomicCheckpointIO, Checkpoints, EpochProgress, TensorBoard
from torchlin.callbacks.atomic import write_atomically
from torchlin.callbacks.checkpoints import BEST
from torchlin.cli.config import Config, build_model, read_config, unused_settings
from torchlin.cli.output import shell_path
from torchlin.cli.resuming import check_resumable, folder_to_continue
from torchlin.cli.run_folder import CHECKPOINTS, CONFIG, SUMMARY, create_run_folder
from torchlin.cli.summary import summarise, why_training_ended
from torchlin.cli.summary_text import show_data, show_summary
from torchlin.data import TableDataModule
from torchlin.errors import InputError
from torchlin.models import LinearClassifier, LinearRegressor, load

# Unless `trainer.max_epochs` says otherwise. An exact solver stops by itself long before.
EPOCHS, EXACT_EPOCHS = 100, 1000


def run(arguments: Sequence[str]) -> int:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    config = read_config(arguments, "torchlin train")
    seed_everything(config.settings["seed_everything"], verbose=False)
    model = build_model(config.settings)
    data = TableDataModule(**config.settings["data"] | {"task": model.task})
    data.setup()
    if config.checkpoint:
        check_resumable(load(config.checkpoint), model, data)
    show_data(data, config.notices + unused_settings(config.settings.get("model", {}), model))

    continued = folder_to_continue(config, _root(config))
    folder = continued or create_run_folder(_root(config), config.name)
    try:
        return _train(config, model, data, folder)
    except InputError:
        if not continued and not (folder / CHECKPOINTS).exists():
            shutil.rmtree(folder)  # a refused run leaves nothing for TensorBoard to list
        raise


def _train(config: Config, model: LinearRegressor | LinearClassifier, data: TableDataModule, folder: Path) -> int:
    logger = TensorBoard(folder.parents[1], folder.parent.name, version=folder.name)
    stopping = config.early_stopping
    checkpoints = Checkpoints(folder / CHECKPOINTS, *([stopping.monitor, stopping.mode] if stopping else []))

    def claim_folder(*_: Any) -> None:
        """Not before the Trainer has accepted the run, so that a refused resume leaves its folder as it was."""
        write_atomically(folder / CONFIG, yaml.safe_dump(config.settings, sort_keys=False, allow_unicode=True).encode())
        (folder / SUMMARY).unlink(missing_ok=True)  # that of a resumed run no longer describes best.ckpt

    trainer = _build_trainer(config, model.exact, logger, [LambdaCallback(on_train_start=claim_folder), checkpoints])
    try:
        trainer.fit(model, datamodule=data, ckpt_path=config.checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise InputError(f"The trainer section cannot be used: {error}") from error
    except SystemExit:  # Lightning exits with 0 on SIGTERM, and with 1 on Ctrl-C
        if os.path.exists(checkpoints.last_model_path):
            print(f"Interrupted. Resume with: torchlin train --ckpt_path {shell_path(folder)}", file=sys.stderr)
        return 128 + (signal.SIGTERM if trainer.received_sigterm else signal.SIGINT)
    if not os.path.exists(checkpoints.best_model_path):
        raise InputError("No epoch ran, so there is no model. Raise trainer.max_epochs.")
    claim_folder()  # a resumed run may have had no epoch left

    summary: dict[str, Any] = summarise(load(checkpoints.best_model_path), data) | {
        "epochs": trainer.current_epoch,
        "best_epoch": checkpoints.best_epoch,
        "ended": why_training_ended(trainer, load(checkpoints.last_model_path), stopping),
    }
    write_atomically(folder / SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False).encode())
    results = {f"{name}/{split}": v for split, metrics in summary["metrics"].items() for name, v in metrics.items()}
    step = checkpoints.best_epoch - 1
    logger.log_metrics({tag: value for tag, value in results.items() if tag.endswith("/test")}, step)
    logger.log_results(results | {key: summary[key] for key in ("objective", "gap") if summary[key] is not None}, step)
    show_summary(summary, data, folder, folder / CHECKPOINTS / BEST, config.settings.get("loss_file"))
    return 0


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
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise InputError(f"The trainer section cannot be used: {error}") from error
    if trainer.num_devices * trainer.num_nodes > 1:  # refused here, before each process starts a run of its own
        raise InputError("torchlin trains in one process on one device. Set trainer.devices and num_nodes to 1.")
    return trainer


def _objects(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]


def _root(config: Config) -> Path:
    return Path(os.path.expanduser(config.trainer_options.get("default_root_dir") or "."))
