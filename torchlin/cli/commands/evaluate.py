"""`torchlin evaluate`: a checkpoint's metrics on a file of rows that have the target."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from torchlin.cli.output import progress, say, show_notices
from torchlin.cli.trained import add_rows_arguments, model_parser, open_model, open_rows
from torchlin.wording import counted, printable


def run(arguments: Sequence[str]) -> int:
    parser = model_parser("evaluate", "Prints a trained model's metrics on the rows of a file.")
    add_rows_arguments(parser, "a file with the columns that the model was trained on, and the target")
    parser.add_argument("--json", action="store_true", help="print all metrics as JSON, and notices on standard error")
    options = parser.parse_args(arguments)

    import numpy as np

    from torchlin.cli.metrics_text import show_classes, show_metrics
    from torchlin.cli.summary import decision_of, has_confusion
    from torchlin.data.arrays import TrainingData
    from torchlin.metrics import Scored
    from torchlin.models import LinearClassifier, scoring

    model, _ = open_model(options)
    if model.fitted_state.windowing:
        from torchlin.cli import forecasting

        return forecasting.evaluate(model, options)
    rows, classes = open_rows(model, options), model.fitted_state.classes
    labels = classes.astype(str).tolist() if classes is not None and classes.dtype.kind not in "iuf" else None
    labels = None if model.fitted_state.target_names else labels  # each class is then a column of numbers
    parts, count = [], 0
    with progress("Evaluating") as report:
        for chunk in rows.labelled(labels):
            target: Any = classes[chunk.target] if classes is not None and labels else chunk.target
            parts.append(scoring.scored(model, TrainingData(chunk.features, target, chunk.weight, offset=chunk.offset)))
            count += chunk.features.shape[0]
            report(chunk.share_read, counted(count, "row"))
    scored = Scored.joined(parts)
    result: dict[str, Any] = {"rows": count, "metrics": model.target_kind.measure(model, scored)}
    if isinstance(model, LinearClassifier) and has_confusion(model):
        result |= {"classes": model.classes_.tolist(), "confusion": model.target_kind.confusion(model, scored).tolist()}
        result |= decision_of(model)

    if options.json:
        sys.stderr.writelines(f"{printable(notice)}\n" for notice in rows.notices)
        print(json.dumps(result, indent=2))
        return 0
    say(f"{rows.source}: {counted(count, 'row')}.", "bold")
    show_notices(rows.notices, "  ")
    say()
    show_metrics([("all rows", result["metrics"])], "")
    if "confusion" in result:
        show_classes(result, np.array(result["confusion"]), "")
    return 0
