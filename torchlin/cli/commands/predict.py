"""`torchlin predict`: from a checkpoint and a file of rows to a file of predictions."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchlin.cli.output import progress, say, show_notices
from torchlin.cli.trained import add_rows_arguments, model_parser, open_model, open_rows
from torchlin.errors import InputError
from torchlin.wording import counted

if TYPE_CHECKING:
    from torchlin.models import LinearClassifier, LinearRegressor


def run(arguments: Sequence[str]) -> int:
    parser = model_parser("predict", "Writes one prediction per input row, or the steps that follow a series.")
    add_rows_arguments(parser, "a file with the columns that the model was trained on; the target may be absent")
    parser.add_argument(
        "-o", "--output", default="predictions.csv", help="a .csv, .tsv or .parquet file (default: %(default)s)"
    )
    parser.add_argument("--keep", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns to copy")
    parser.add_argument(
        "--interval", type=float, metavar="LEVEL", help="add intervals that hold this share, such as 0.9"
    )
    parser.add_argument(
        "--calibration", metavar="FILE", help="held-out rows that size them (default: the run's validation rows)"
    )
    options = parser.parse_args(arguments)

    from torchlin.cli.intervals import interval_columns, prepare_intervals
    from torchlin.cli.table_file import refuse_to_replace, table_writer

    model, checkpoint = open_model(options)
    if model.fitted_state.windowing:
        from torchlin.cli import forecasting

        return forecasting.predict(model, checkpoint, options)
    rows, output, count = open_rows(model, options), os.path.expanduser(options.output), 0
    refuse_to_replace(output, [checkpoint, rows.source, *filter(None, [options.loss_file, options.calibration])])
    prepare_intervals(model, options)
    with table_writer(output) as write, progress("Predicting") as report:
        for chunk in rows.unlabelled(options.keep):
            columns = _columns(model, chunk.features, chunk.offset)
            columns |= interval_columns(model, chunk.features, options.interval, chunk.offset)
            for name in columns.keys() & chunk.carried.keys():
                raise InputError(f'--keep names "{name}", which is also a column of the output. Rename it in the file.')
            write(chunk.carried | columns)
            count += chunk.features.shape[0]
            report(chunk.share_read, counted(count, "row"))
    show_notices(rows.notices)
    say(f"Wrote {counted(count, 'prediction')} to {output}.")
    return 0


def _columns(model: "LinearRegressor | LinearClassifier", features: Any, offset: Any) -> dict[str, Any]:
    from torchlin.integrations.export import output_names

    given = {} if offset is None else {"offset": offset}  # a subclass's `predict` may take none
    predictions = model.predict(features, **given).reshape(features.shape[0], -1).T
    columns = {"prediction": predictions[0]}
    if len(predictions) > 1:
        columns = {f"prediction_{name}": v for name, v in zip(output_names(model), predictions, strict=True)}
    if getattr(model, "has_probabilities", False):
        probabilities = model.predict_proba(features, **given).T
        columns |= {f"probability_{label}": v for label, v in zip(model.classes_, probabilities, strict=True)}
    return columns
