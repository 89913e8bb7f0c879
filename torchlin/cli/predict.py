"""`torchlin predict`: from a checkpoint and a file of rows to a CSV file of predictions."""

import argparse
import csv
import io
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchlin.cli.loss_file import import_losses
from torchlin.cli.output import say
from torchlin.cli.run_folder import find_checkpoint
from torchlin.errors import InputError

if TYPE_CHECKING:
    from torchlin.models import LinearClassifier, LinearRegressor


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="torchlin predict", description="Writes one prediction per input row.")
    parser.add_argument("model", help="a checkpoint, or a run folder, whose best.ckpt is used")
    parser.add_argument("rows", help="a file with the columns that the model was trained on; the target may be absent")
    parser.add_argument("-o", "--output", default="predictions.csv", help="the file to write (default: %(default)s)")
    parser.add_argument("--encoding", default="utf-8", help="the encoding of the rows (default: %(default)s)")
    parser.add_argument("--loss_file", help="the Python file that defines the model's loss, if that is your own")
    options = parser.parse_args(arguments)

    # These import torch, which `--help` and a mistyped flag should not wait for.
    from torchlin.callbacks.atomic import write_atomically
    from torchlin.callbacks.checkpoints import BEST
    from torchlin.data import read_features
    from torchlin.data.files import find_file
    from torchlin.data.table import counted
    from torchlin.models import load

    checkpoint, source = find_checkpoint(options.model, BEST), find_file(options.rows)
    output = os.path.expanduser(options.output)
    if os.path.exists(output) and any(os.path.samefile(output, given) for given in (checkpoint, source)):
        raise InputError(f"Writing to {output} would destroy an input. Give --output another name.")
    if options.loss_file:
        import_losses(options.loss_file)
    try:
        model = load(checkpoint)
    except InputError as error:
        raise InputError(str(error).replace("import its class first", "name its file with --loss_file")) from error
    if model.preparation is None:
        raise InputError(
            f"{checkpoint} was trained on arrays, so it knows no column names. Use torchlin.load(path).predict(X)."
        )
    features, notices = read_features(source, model.preparation, encoding=options.encoding)
    for notice in notices:
        say(notice)
    write_atomically(output, _as_csv(_columns(model, features)).encode())
    say(f"Wrote {counted(features.shape[0], 'prediction')} to {output}.")
    return 0


def _columns(model: "LinearRegressor | LinearClassifier", features: Any) -> dict[str, list[Any]]:
    predictions = model.predict(features).reshape(features.shape[0], -1).T.tolist()
    if len(predictions) > 1:
        assert model.preparation is not None
        return {f"prediction_{name}": v for name, v in zip(model.preparation.target_names, predictions, strict=True)}
    columns = {"prediction": predictions[0]}
    if getattr(model, "has_probabilities", False):
        probabilities = model.predict_proba(features).T.tolist()
        columns |= {f"probability_{label}": v for label, v in zip(model.classes_, probabilities, strict=True)}
    return columns


def _as_csv(columns: dict[str, list[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*(map(_inert, values) for values in columns.values()), strict=True))
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show a label such as =A1 instead of running it."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) and not re.fullmatch(r"[-+][0-9.]*", cell)
    return f"'{cell}" if is_formula else cell
