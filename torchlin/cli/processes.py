"""A run in several processes. They start before the data is read, so that each reads its own shard."""

import contextlib
import io
import os
import signal
import subprocess
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from torchlin.data.shards import communicator_of
from torchlin.errors import InputError
from torchlin.lightning_internals import child_processes
from torchlin.rows import LOCAL, Communicator
from torchlin.rows.communicator import naming_a_lost_process

GRACE_SECONDS = 2.0
"""How long a failed run waits for each of its other processes to say why it has failed."""


def from_torchrun() -> dict[str, int]:
    """Trainer options that match its flags. With one device, each of its processes would start a run of its own."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}


@contextlib.contextmanager
def started(trainer: Trainer) -> Iterator[Communicator]:
    """Has Lightning start and connect the Trainer's processes, as `fit` would. Rank 0 alone prints, but for errors."""
    launcher: Any = trainer.strategy.launcher
    if trainer.world_size == 1:
        yield LOCAL
        return
    if not hasattr(launcher, "cluster_environment"):
        raise InputError('The command runs itself in each process. Remove trainer.strategy, or set it to "ddp".')
    try:
        launcher.launch(trainer.strategy.setup_environment)
    except ValueError as error:
        raise InputError(f"The trainer section does not match the processes that were started: {error}") from error
    try:
        with naming_a_lost_process(), contextlib.nullcontext() if trainer.is_global_zero else _silent():
            yield communicator_of(trainer)
    except BaseException:
        # Once a child has ended, Lightning's watcher would kill this process, and so hide its message and its status.
        children = list(watched := child_processes(trainer))
        watched.clear()
        for child in children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            child.kill()
        raise


class StopAtOnce(Callback):
    """Lightning answers SIGTERM with a broadcast, which hangs if it falls between two other messages."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def stop(*_: Any) -> NoReturn:
            raise SIGTERMException

        if trainer.world_size > 1:
            signal.signal(signal.SIGTERM, stop)


@contextlib.contextmanager
def _silent() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.showwarning = lambda *_, **__: None
        yield
