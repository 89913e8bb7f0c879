"""The `torchlin` command. Each subcommand is a module with `run(arguments)`, imported only when it is called."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from torchlin.errors import TorchlinError
from torchlin.wording import printable

__all__ = ["main"]

COMMANDS = {
    "train": "train a model from a config, as in: torchlin train --config ridge.yaml",
    "compare": "train each combination of some settings on the same splits, and print one table",
    "diagnose": "train, and then say whether the model underfits or overfits, and what would help",
    "predict": "write a trained model's predictions for the rows of a file",
    "evaluate": "print a trained model's metrics on the rows of a file",
    "summary": "print a trained model's coefficients, with standard errors, intervals and ratios",
    "export": "write a trained model as JSON, ONNX, the weights of an nn.Linear or a table of coefficients",
    "probe": "fit a linear model on each of a network's layers, from a config",
}


class Interrupted(Exception):
    """A signal ended the run, which has said how to resume."""

    def __init__(self, signal_number: int) -> None:
        self.status = 128 + signal_number


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="torchlin",
        description="Linear models for PyTorch Lightning that reach the optimum and prove it.",
        epilog='"torchlin COMMAND --help" lists the options of a command.',
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(words[:1] or ["--help"]).command

    _reserve_no_memory_under_a_limit()
    from torchlin.cli.output import plain_warnings

    try:
        with plain_warnings():
            return _imported(command).run(words[1:])
    except (TorchlinError, OSError) as error:
        rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0"))
        print(f"Error{f' in rank {rank}' * (rank != '0')}: {printable(str(error))}", file=sys.stderr)
        return 1
    except MemoryError:
        print("Error: Out of memory. To train on a large table, set data.on_disk to true.", file=sys.stderr)
        return 1
    except Interrupted as interruption:
        return interruption.status
    except KeyboardInterrupt:
        return 130


def _imported(command: str) -> ModuleType:
    """Importing torch makes many lasting objects, and the garbage collector would search them again and again."""
    name = f"torchlin.cli.commands.{command}"
    if "torch" in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _reserve_no_memory_under_a_limit() -> None:
    """Arrow's allocator reserves far more than it uses, which `ulimit` counts. It reads this as pyarrow is imported."""
    if sys.platform != "win32":
        import resource

        if any(resource.getrlimit(kind)[0] > 0 for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)):
            os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "0")
