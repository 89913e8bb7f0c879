"""What `predict` and `evaluate` share: their arguments, the stored model, and the reading of new rows."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from torchlin.cli.loss_file import import_losses
from torchlin.cli.run_folder import find_checkpoint
from torchlin.errors import InputError

# These import torch, which `--help` and a mistyped flag should not wait for.
if TYPE_CHECKING:
    from torchlin.data.new_rows import NewRows
    from torchlin.data.readers.layout import Layout
    from torchlin.data.tables.table import Spelling
    from torchlin.models import LinearClassifier, LinearRegressor


def model_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"torchlin {command}", description=description)
    parser.add_argument("model", help="a checkpoint, or a run folder, whose best.ckpt is used")
    parser.add_argument(
        "--loss_file", help="the Python file that defines the model's loss or penalty, if it is your own"
    )
    return parser


def add_rows_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("rows", help=purpose)
    reading = parser.add_argument_group("reading the rows")
    reading.add_argument("--encoding", help="the text encoding (default: that of the training file)")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help='"." or ",", for cells such as 1,234')
    reading.add_argument("--day_first", choices=["true", "false"], help="whether 03/04/2024 is in April")
    reading.add_argument("--separator", help="the character between cells (default: found from the columns' names)")
    reading.add_argument("--sheet", help="the sheet of a workbook (default: the first that has the columns)")


def open_model(options: argparse.Namespace) -> tuple["LinearRegressor | LinearClassifier", Path]:
    from torchlin.callbacks.checkpoints import BEST
    from torchlin.models import load

    checkpoint = find_checkpoint(options.model, BEST)
    if options.loss_file:
        import_losses(options.loss_file)
    try:
        model = load(checkpoint)
    except InputError as error:
        raise InputError(str(error).replace("import its class first", "name its file with --loss_file")) from error
    if model.fitted_state.report is None and not model.variables.read().any():
        raise InputError(f"{checkpoint} was saved before training began. Resume its run with --ckpt_path first.")
    return model, checkpoint


def open_rows(model: "LinearRegressor | LinearClassifier", options: argparse.Namespace) -> "NewRows":
    from torchlin.data.new_rows import NewRows

    if (preparation := model.preparation) is None:
        raise InputError(
            f"{options.model} was trained on arrays, so it knows no column names. Use torchlin.load(path).predict(X)."
        )
    if model.fitted_state.has_offset and not preparation.offset_names:
        raise InputError(
            f"{options.model} was trained with an offset that no column holds. "
            "Use torchlin.load(path).predict(X, offset=...), or train with the name of a column as the offset."
        )
    return NewRows(options.rows, preparation, *reading(options, preparation.encoding))


def reading(options: argparse.Namespace, encoding: str) -> tuple["Layout", "Spelling"]:
    """How the new rows are written. `encoding` is that of the training file."""
    from torchlin.data.readers.layout import Layout
    from torchlin.data.tables.table import Spelling

    layout = Layout(encoding=options.encoding or encoding, separator=options.separator, sheet=options.sheet)
    day_first = options.day_first and options.day_first == "true"
    return layout, Spelling(decimal=options.decimal, day_first=day_first, prefix="--")
