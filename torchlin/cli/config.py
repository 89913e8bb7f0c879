"""Reads the config files and flags of a run. Only what the user set is kept: each default stays with its class."""

import argparse
import contextlib
import inspect
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer

from torchlin.callbacks import EarlyStopping
from torchlin.callbacks.checkpoints import LAST
from torchlin.cli.building import arguments_of
from torchlin.cli.config_errors import explain
from torchlin.cli.processes import from_torchrun
from torchlin.cli.run_folder import CONFIG, find_checkpoint, run_folder_of, run_name
from torchlin.data import TableDataModule, WindowDataModule
from torchlin.errors import InputError
from torchlin.models import LinearClassifier, LinearRegressor

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # older versions of Lightning make a deprecated call here
    from lightning.pytorch.cli import LightningArgumentParser, LRSchedulerTypeTuple

# Tables are float64, which not every accelerator has, and the compiled solvers run on the CPU.
TRAINER_DEFAULTS = {"accelerator": "cpu", "devices": 1, "enable_model_summary": False, "num_sanity_val_steps": 0}
# These mean something else, or nothing, to another solver.
SOLVER_SETTINGS = ("model.lr", "model.max_iter", "model.solver_options", "optimizer", "lr_scheduler")
# A wheel carries the configs inside the package, and a clone beside it.
_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclass(frozen=True)
class Config:
    name: str
    settings: dict[str, Any]
    """Plain data, which repeats the run when it is read as a config."""
    early_stopping: EarlyStopping | None
    trainer_options: dict[str, Any]
    """The `trainer` section, with objects in place of class paths."""
    checkpoint: Path | None
    """The checkpoint to resume from."""
    notices: list[str]
    folder: Path | None = None
    """Where the run is to go. None is the next version of its name."""
    varied: dict[str, str] = field(default_factory=dict)
    """The flags that tell it from the other runs of a comparison."""

    @property
    def root(self) -> Path:
        return Path(os.path.expanduser(self.trainer_options.get("default_root_dir") or "."))


def read_config(arguments: Sequence[str], prog: str) -> Config:
    parser = _parser(prog)
    with _explained(parser):
        files, checkpoint, flags = _files_and_flags(arguments)
        if not files and not flags:
            raise InputError(f"Name a config, as in: {prog} --config ridge.yaml. {_shipped_names()}")
        parsed, notices = _parse(parser, files, flags)
        settings, objects = _plain(parser, parsed), parser.instantiate(parsed)

    if settings.get("early_stopping"):
        settings["early_stopping"] = _short_form(settings["early_stopping"])
    settings.setdefault("seed_everything", 0)
    if not 0 <= settings["seed_everything"] < 2**32:
        raise InputError(f"seed_everything must be between 0 and {2**32 - 1}, not {settings['seed_everything']}.")
    if written := settings.pop("ckpt_path", None):
        checkpoint = checkpoint or find_checkpoint(written, LAST)
    name = run_name(files[-1]) if files else "default"
    trainer_options = TRAINER_DEFAULTS | from_torchrun() | dict(objects.get("trainer", {}))
    return Config(name, settings, objects.get("early_stopping"), trainer_options, checkpoint, notices)


def read_probe_config(arguments: Sequence[str], prog: str) -> tuple[str, dict[str, Any]]:
    """The run's name and settings."""
    parser = _common_parser(prog, "Fits a linear model on each layer of a network. The model section is the head.")
    _add_class_path(parser, "backbone", "A class or function that gives the network.")
    _add_class_path(parser, "data", "A LightningDataModule.")
    parser.add_argument("--probe.layers", type=str | int | list[str | int] | None, help="Names from named_modules().")
    parser.add_argument("--probe.pooling", type=str, help="mean, max, first, last, tokens, channels or flatten.")
    parser.add_argument("--probe.alpha_from", type=str, help="What chooses alpha: folds or validation.")
    parser.add_argument("--probe.shots", type=int | list[int] | None, help="Also fit so many examples per class.")
    parser.add_argument("--probe.seeds", type=int, help="How often those examples are drawn.")
    parser.add_argument("--probe.test", type=bool, help="Whether to score the best layer on the test rows.")
    parser.add_argument("--probe.cache_dir", type=str | None, help="A folder that keeps the features.")
    parser.add_argument("--probe.control", type=bool, help="Whether to also fit shuffled labels.")
    parser.add_argument("--probe.level", type=float, help="The coverage of the confidence intervals.")
    parser.add_argument("--probe.device", type=str | None, help="Where the network runs, such as cuda.")
    parser.add_argument("--trainer.default_root_dir", type=str | None, help="Where lightning_logs goes.")
    with _explained(parser):
        files, _, flags = _files_and_flags(arguments)
        parsed = parser.parse_args([*(f"--config={file}" for file in files), *flags], defaults=False)
        return run_name(files[-1]) if files else "probe", _plain(parser, parsed)


def find_config(name: str) -> Path:
    """The file at `name`. A bare name may also be a shipped config, and `.yaml` may be left off."""
    is_bare = not os.path.dirname(name)
    for folder in [Path(), SHIPPED] if is_bare else [Path()]:
        for suffix in ("", ".yaml"):
            if (path := folder / os.path.expanduser(name + suffix)).is_file():
                return path
    raise InputError(f'There is no config "{name}". Check the path. {_shipped_names()}')


def _shipped_names() -> str:
    return f"The shipped configs are {', '.join(sorted(path.name for path in SHIPPED.glob('*.yaml')))}."


def _files_and_flags(arguments: Sequence[str]) -> tuple[list[Path], Path | None, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path")
    known, flags = parser.parse_known_args(arguments)
    files = [find_config(name) for name in known.config]
    checkpoint = find_checkpoint(known.ckpt_path, LAST) if known.ckpt_path else None
    if checkpoint and not files and (folder := run_folder_of(checkpoint)):
        files = [folder / CONFIG]
    return files, checkpoint, flags


def _parse(parser: LightningArgumentParser, files: list[Path], flags: list[str]) -> tuple[Namespace, list[str]]:
    """Flags replace the files' settings. One that replaces the solver also removes what the files set for the old."""
    configs = [f"--config={file}" for file in files]
    parsed = parser.parse_args([*configs, *flags], defaults=False)
    if not any(flag.partition("=")[0] == "--model.solver" for flag in flags):
        return parsed, []
    written = parser.parse_args(configs, defaults=False)
    solver = written.get("model.solver")
    stale = [key for key in SOLVER_SETTINGS if written.get(key)]
    if solver in (None, parsed["model.solver"]) or not stale:
        return parsed, []
    for key in stale:
        del written[key]
    notice = f"Ignored what the config sets for the solver {solver}: {', '.join(stale)}."
    return parser.parse_args(flags, namespace=written, defaults=False), [notice]


def _common_parser(prog: str, purpose: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(
        prog=prog,
        description=f"{purpose} Flags replace the settings of the config, wherever they stand.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("-c", "--config", action="config", help="A YAML file, or the name of a shipped config.")
    parser.add_argument("--seed_everything", type=int, default=0, help="Decides the splits and the shuffles.")
    parser.add_argument("--loss_file", type=str | None, help="A Python file that defines model.loss or model.penalty.")
    _add_class_path(parser, "model", "Your own subclass of a model. It also gets the section's other keys.")
    parser.add_class_arguments(LinearRegressor, "model", instantiate=False)
    parser.add_class_arguments(LinearClassifier, "model", as_group=False, skip=arguments_of(LinearRegressor))
    return parser


def _add_class_path(parser: LightningArgumentParser, section: str, purpose: str) -> None:
    parser.add_argument(f"--{section}.class_path", type=str | None, help=purpose)
    parser.add_argument(f"--{section}.init_args", type=dict[str, Any] | None, help="Its arguments.")


def _parser(prog: str) -> LightningArgumentParser:
    parser = _common_parser(prog, "Trains a linear model.")
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint or a run folder to resume.")
    _add_class_path(parser, "data", "Your own LightningDataModule, in place of data.source.")
    sources = {"source": "A file, or a bundled data set.", "val_source": "A file of validation rows."}
    sources["test_source"] = "A file of test rows."
    for name, purpose in sources.items():  # by hand, since a config cannot hold a DataFrame
        parser.add_argument(f"--data.{name}", type=str | None, help=purpose)
    parser.add_class_arguments(TableDataModule, "data", instantiate=False, skip=set(sources))
    known = {"series", *inspect.signature(TableDataModule).parameters}
    parser.add_class_arguments(WindowDataModule, "data", as_group=False, skip=known)
    parser.add_argument(
        "--early_stopping",
        type=EarlyStopping | None,
        help="Stops when a metric no longer improves. Takes monitor, patience, min_delta and mode.",
    )
    parser.add_optimizer_args((torch.optim.Optimizer,))
    parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
    parser.add_class_arguments(Trainer, "trainer", instantiate=False)
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    return parser


@contextlib.contextmanager
def _explained(parser: LightningArgumentParser) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (argparse.ArgumentError, ValueError, TypeError) as error:  # the last two come from a section's constructor
        raise InputError(explain(error, parser)) from error


def _plain(parser: LightningArgumentParser, parsed: Namespace) -> dict[str, Any]:
    return json.loads(parser.dump(parsed, format="json", skip_unset=False, skip_validation=True))


def _short_form(section: dict[str, Any]) -> dict[str, Any]:
    """An `early_stopping` section as people write it, without the class path that the parser adds."""
    is_usual = section["class_path"] == "torchlin.callbacks.EarlyStopping"
    return section["init_args"] if is_usual and section.get("init_args") else section
