"""`torchlin compare`: a run of `train` for each combination of some settings, and one table of the results."""

import contextlib
import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from torchlin.cli import Interrupted
from torchlin.cli.building import unused_settings
from torchlin.cli.commands.train import training
from torchlin.cli.comparison import Outcome, combination_table, run_table, show_comparison
from torchlin.cli.config import Config, read_config
from torchlin.cli.output import say, shell_path, show_notices
from torchlin.cli.run_folder import COMPARISON, create_run_folder
from torchlin.cli.table_file import table_writer
from torchlin.cli.variations import folder_name, label_of, read_variations
from torchlin.errors import InputError, TorchlinError
from torchlin.wording import counted, joined, printable

PROG, TABLE, RUNS = "torchlin compare", "comparison.csv", "runs.csv"


def run(arguments: Sequence[str]) -> int:
    combinations, shared = read_variations(arguments, PROG)
    configs = [_read(varied, shared) for varied in combinations]
    usable = [config for config in configs if isinstance(config, Config)]
    if not usable:
        raise InputError(str(configs[0]))
    table = usable[0].root / TABLE
    for each in usable:
        _check(each, table)
    folder = create_run_folder(usable[0].root, usable[0].name, COMPARISON)

    outcomes: list[Outcome] = []
    said: set[str] = set()
    try:
        for position, (varied, config) in enumerate(zip(combinations, configs, strict=True), 1):
            say(f"Run {position} of {len(configs)}: {label_of(varied)}")
            if isinstance(config, Config):
                outcomes.append(_train(replace(config, folder=folder / folder_name(position, varied)), said))
            else:
                outcomes.append(Outcome(varied, config))
            if outcomes[-1].error:
                print(f"Error in {printable(f'{label_of(varied)}: {outcomes[-1].error}')}", file=sys.stderr)
            if _any_finished(outcomes):  # after every run, so that a killed process leaves what it has measured
                _write(folder / RUNS, run_table(outcomes))
                _write(table, combination_table(outcomes))
    finally:
        _show(outcomes, table, folder)
    if failed := [label_of(outcome.varied) for outcome in outcomes if outcome.error]:
        raise TorchlinError(
            f"{len(failed):,} of {counted(len(outcomes), 'run')} failed: {joined(failed)}. The messages above say why."
        )
    return 0


def _read(varied: dict[str, str], shared: list[str]) -> Config | str:
    """The run's config, or what is wrong with it."""
    try:
        config = read_config([*shared, *(f"--{key}={value}" for key, value in varied.items())], PROG)
    except InputError as error:
        return str(error)
    return replace(config, varied=varied)


def _check(config: Config, table: Path) -> None:
    if config.checkpoint:
        raise InputError("Each run of a comparison starts afresh. Leave out ckpt_path, and name a config.")
    for key in ("source", "val_source", "test_source"):
        source = config.settings.get("data", {}).get(key)
        if source and Path(source).expanduser().resolve() == table.resolve():
            raise InputError(f"Writing {table} would destroy data.{key}. Choose another --trainer.default_root_dir.")


def _train(config: Config, said: set[str]) -> Outcome:
    """Prints only the notices that no earlier run has `said`."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), training(config, alone=True) as done:
            outcome = Outcome.of(config.varied, done.folder, done.summary, done.model, done.data)
    except Interrupted:
        raise
    except Exception as error:  # even a fault in the user's own class must not cost the other runs
        is_explained = isinstance(error, TorchlinError | OSError)
        return Outcome(config.varied, str(error) if is_explained else f"{type(error).__name__}: {error}")
    sizes = ", ".join(f"{count:,} {split}" for split, count in done.summary["rows"].items())
    notices = [f"Rows of {done.data.source_name}: {sizes}.", *done.data.notices, *config.notices]
    notices += unused_settings(config.settings.get("model", {}), done.model)
    show_notices([notice for notice in notices if notice not in said], "  ")
    said.update(notices)
    return outcome


def _any_finished(outcomes: list[Outcome]) -> bool:
    return not all(outcome.error for outcome in outcomes)


def _write(path: Path, rows: list[dict[str, Any]]) -> None:
    frame = pd.DataFrame(rows, dtype=object)
    with table_writer(str(path)) as write:
        write(dict(frame.where(frame.notna(), None).items()))


def _show(outcomes: list[Outcome], table: Path, folder: Path) -> None:
    if not _any_finished(outcomes):
        with contextlib.suppress(OSError):  # it stays if a run has left a checkpoint there
            folder.rmdir()
        return
    show_comparison(outcomes)
    say()
    say(f"Table:    {shell_path(table)}")
    say(f"Runs:     {shell_path(folder / RUNS)}")
    say(f"Curves:   tensorboard --logdir {shell_path(folder)}")
