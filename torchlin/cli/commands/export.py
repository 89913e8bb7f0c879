"""`torchlin export`: from a checkpoint to a file that needs no torchlin, and what that file expects."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torchlin.cli.output import say
from torchlin.cli.trained import model_parser, open_model
from torchlin.errors import InputError
from torchlin.wording import counted, listing

if TYPE_CHECKING:
    from torchlin.integrations.export import Model


def run(arguments: Sequence[str]) -> int:
    parser = model_parser(
        "export",
        "Writes a model in a form that needs no torchlin. JSON starts from raw rows, and the others from features.",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help=".json for the way from a raw row to its prediction, .onnx for a graph, .pt for the state_dict of an "
        "nn.Linear, or .csv, .tsv or .parquet for coefficients",
    )
    options = parser.parse_args(arguments)
    output = os.path.expanduser(options.output)
    if (write := _WRITERS.get(Path(output).suffix.lower())) is None:
        raise InputError(f"The name {output} does not say what to write. End --output in one of {', '.join(_WRITERS)}.")

    from torchlin.cli.table_file import refuse_to_replace

    model, checkpoint = open_model(options)
    refuse_to_replace(output, [checkpoint, *filter(None, [options.loss_file])])
    for line in [*write(model, output), *([] if write is _json else _features(model, checkpoint))]:
        say(line)
    return 0


def _json(model: "Model", output: str) -> list[str]:
    from torchlin.integrations.export import offset_terms, write_json

    if model.fitted_state.windowing:
        raise InputError(
            "JSON starts from a table's raw row, but this model takes a series. Export .onnx, .pt or .csv."
        )
    write_json(model, output)
    terms = " + ".join(offset_terms(model))
    return [
        f"Wrote {output}, with the columns' fills and levels, the coefficients and the link.",
        *([f"Each row also needs its offset: {terms}."] if terms else []),
        "docs/handing-on.md describes it, and has the plain Python that goes from a raw row to its prediction.",
    ]


def _onnx(model: "Model", output: str) -> list[str]:
    from torchlin.integrations.export import link_name, offset_terms, write_onnx

    write_onnx(model, output)
    lines = [
        f"Wrote {output}. In onnxruntime it agrees with the model.",
        f'Input "features": float64, of shape (batch, {model.linear.in_features}).',
    ]
    form = f"float64, of shape (batch, {model.linear.out_features})"
    if terms := offset_terms(model):
        lines.append(f'Input "offset": {form}. It is {" + ".join(terms)}, and is added to the scores.')
    lines.append(f'Output "scores": {form}. {_scores(model)}')
    if model.target_kind.has_classes:
        meaning = (
            "1 for each label that a row has" if model.fitted_state.multilabel else "the predicted class of each row"
        )
        lines.append(f'Output "labels": {meaning}.')
        if model.has_probabilities:
            lines.append(f'Output "probabilities": a column for each of {listing(list(map(str, model.classes_)))}.')
    elif link_name(model) in ("log", "logit"):
        lines.append('Output "predictions": those predictions.')
    return lines


def _state_dict(model: "Model", output: str) -> list[str]:
    from torchlin.integrations.export import offset_terms, write_state_dict

    write_state_dict(model, output)
    width, bias = model.linear.in_features, "" if model.settings.fit_intercept else ", bias=False"
    return [
        f"Wrote {output}. To load it:",
        f"    layer = torch.nn.Linear({width}, {model.linear.out_features}{bias}, dtype=torch.float64)",
        f"    layer.load_state_dict(torch.load({output!r}, weights_only=True))",
        f"Input: a tensor of the layer's type, of shape (batch, {width}).",
        f"Output: scores{', once you have added the offset' * bool(offset_terms(model))}. {_scores(model)}",
    ]


def _table(model: "Model", output: str) -> list[str]:
    from torchlin.cli.table_file import table_writer
    from torchlin.integrations.export import coefficient_table, offset_terms

    table = coefficient_table(model)
    with table_writer(output) as write:
        write(table)
    intercept = ", plus its (intercept)" if model.settings.fit_intercept else ""
    return [
        f"Wrote {counted(len(table['coefficient']), 'coefficient')} to {output}.",
        f"An output's score is the sum of coefficient × feature{intercept}. Compute it in float64, with all digits.",
        *(f"{term} is an offset, so its coefficient is 1." for term in offset_terms(model)),
        _scores(model),
    ]


def _scores(model: "Model") -> str:
    from torchlin.integrations.export import link_name, output_names

    names = listing(output_names(model))
    if not model.target_kind.has_classes:
        means = {"identity": "the scores", "log": "exp(score)", "logit": "1 / (1 + exp(-score))"}
        return f"The predictions of {names} are {means.get(link_name(model), 'inverse_link(score), as in the loss')}."
    if model.fitted_state.multilabel:
        return f"The scores are those of the labels {names}. A row has each that is above {model.fitted_state.cut!r}."
    if model.linear.out_features > 1:
        return f"The scores are those of the classes {names}, and the highest wins."
    return f'A score above {model.fitted_state.cut + 0.0!r} means {names}, and any other "{model.classes_[0]}".'


def _features(model: "Model", checkpoint: Path) -> list[str]:
    """Which features a file takes, and how to make them."""
    names, preparation = model.feature_names, model.preparation
    count = counted(model.linear.in_features, "feature")
    if names is None:
        return [f"It takes {count}: the columns of the training matrix, in their order and units, all finite."]
    if model.fitted_state.windowing:
        return [
            f"It takes {count}, in this order: {listing(names)}.",
            "Its inputs and outputs are standardised, as (value − mean) / scale for each channel. Both are in",
            f"    torchlin.load({str(checkpoint)!r}).fitted_state.windowing",
        ]
    lines = [f"It takes {count}, unscaled and finite, in this order: {listing(names)}."]
    if preparation is None or not preparation.has_names:
        return [*lines, f"torchlin.load({str(checkpoint)!r}).feature_names lists them all."]
    return [
        *lines,
        "These are prepared features, not a table's raw rows: the file does not encode text or dates, or fill cells.",
        "A .json file does. To make them from a pandas DataFrame of raw rows:",
        f"    model = torchlin.load({str(checkpoint)!r})  # model.feature_names lists them all",
        "    features = model.preparation.transform(frame)  # float64; if it is sparse, call .toarray()",
        *["    offset = model.preparation.offsets(frame)[:, None]"] * bool(preparation.offset_names),
    ]


_WRITERS: dict[str, Callable[["Model", str], list[str]]] = {
    ".onnx": _onnx,
    ".pt": _state_dict,
    ".csv": _table,
    ".tsv": _table,
    ".parquet": _table,
    ".json": _json,
}
