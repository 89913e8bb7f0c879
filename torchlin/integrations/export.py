"""A trained model in forms that need no torchlin: JSON, ONNX, an `nn.Linear`'s weights, and a table of coefficients.

The JSON file starts from a table's raw row. The others take the model's features, in the order of `feature_names`.
"""

import io
import json
import os
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.atomic import write_atomically
from torchlin.errors import InputError, TorchlinError
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.labels import positions_in
from torchlin.objective.losses import Loss

__all__ = ["coefficient_table", "feature_names", "output_names", "write_json", "write_onnx", "write_state_dict"]

Model = LinearRegressor | LinearClassifier

# Old enough for runtimes from 2022. The default is the newest that `onnx` knows, which onnxruntime may refuse.
OPSET, IR_VERSION = 17, 8
# As shares of an output's scale. A column of years, 2000 ± 10, costs float32 less than this; timestamps cost more.
FLOAT32_TOLERANCE, ONNX_TOLERANCE = 1e-4, 1e-8
# Raise this when a reader of the JSON file would have to change.
JSON_VERSION = 1
INVERSE_LINKS: dict[str, Any] = {"identity": torch.clone, "log": torch.exp, "logit": torch.sigmoid}
OWN_LINK, OWN_OFFSET = "own", "(offset)"


def feature_names(model: Model) -> list[str]:
    """The inputs, in order. Columns without names are x0, x1, …."""
    return model.feature_names or [f"x{j}" for j in range(model.linear.in_features)]


def output_names(model: Model) -> list[str]:
    """The class or the target of each column of scores. Two classes have one column, which speaks for the second."""
    count = model.linear.out_features
    if isinstance(model, LinearClassifier):
        return model.classes_[-count:].astype(str).tolist()
    state = model.fitted_state
    names = (state.target_names if state.windowing else (state.preparation or {}).get("target_names")) or []
    return list(names) if len(names) == count else [f"y{k}" for k in range(count)]


def link_name(model: Model) -> str:
    """A regressor's link: a key of `INVERSE_LINKS`, or "own". It goes by values, so that it knows a user's loss too."""
    probes = torch.tensor([-30, -2, -0.5, 0, 1, 4, 30]).double()[:, None].repeat(1, model.linear.out_features)
    means = model.loss_function.inverse_link(probes)
    alike = (name for name, inverse in INVERSE_LINKS.items() if torch.allclose(means, inverse(probes), 1e-12, 0))
    return next(alike, OWN_LINK)


def offset_terms(model: Model) -> list[str]:
    """What each score needs added, such as "log(years)". An offset that training got as an array is "(offset)"."""
    if not model.fitted_state.has_offset:
        return []
    return getattr(model.preparation, "offset_terms", None) or [OWN_OFFSET]


def coefficient_table(model: Model) -> dict[str, np.ndarray]:
    """The columns `output`, `feature` and `coefficient`, in the user's units. Each output begins with its intercept.

    An offset has the coefficient 1, and a regressor whose scores are not its predictions has a column `link`.
    """
    coefficients, intercepts = model.user_weights()
    names, outputs = feature_names(model), output_names(model)
    if model.settings.fit_intercept:
        names, coefficients = ["(intercept)", *names], np.column_stack([intercepts, coefficients])
    names = [*names, *(offsets := offset_terms(model))]
    coefficients = np.hstack([coefficients, np.ones((len(outputs), len(offsets)))])
    table = {
        "output": np.repeat(np.array(outputs, dtype=object), len(names)),
        "feature": np.tile(np.array(names, dtype=object), len(outputs)),
        "coefficient": coefficients.ravel(),
    }
    if isinstance(model, LinearRegressor) and (link := link_name(model)) != "identity":
        table["link"] = np.full(coefficients.size, link, dtype=object)
    return table


def write_json(model: Model, path: str | os.PathLike) -> None:
    """Writes all that it takes to go from a raw row to the prediction: fills, levels, coefficients, link and offset."""
    from torchlin.data.tables.recipe import matrix_recipe, recipe_of

    names, preparation, (coefficients, intercepts) = feature_names(model), model.preparation, model.user_weights()
    if len(set(names)) < len(names):
        raise InputError("A JSON file finds columns by name, but two have the same one. Rename one, and train again.")
    if not (np.isfinite(coefficients).all() and np.isfinite(intercepts).all()):
        raise InputError("The model's weights are not all finite, so it predicts nothing. Train it again.")
    recipe = recipe_of(preparation) if preparation and preparation.has_names else matrix_recipe(names)
    if model.fitted_state.has_offset and not recipe["offsets"]:
        if len(intercepts) > 1:
            raise InputError("A JSON file has one offset per row, but this model may need one per output. Use ONNX.")
        recipe["offsets"] = [{"name": OWN_OFFSET, "log": False, "replace": []}]
    contents = {
        "version": JSON_VERSION,
        "outputs": output_names(model),
        **_meaning_of_scores(model),
        "intercepts": intercepts.tolist(),
        **recipe,
        "coefficients": dict(zip(names, coefficients.T.tolist(), strict=True)),
    }
    write_atomically(os.path.expanduser(path), json.dumps(contents, indent=1).encode())


def _meaning_of_scores(model: Model) -> dict[str, Any]:
    if isinstance(model, LinearRegressor):
        if (link := link_name(model)) == OWN_LINK:
            raise InputError(
                f"A JSON file names the link, but that of the loss {model.settings.loss!r} is none of "
                f"{', '.join(INVERSE_LINKS)}. Write another form, and apply the loss's inverse_link to its scores."
            )
        return {"link": link}
    loss, state = model.loss_function, model.fitted_state
    is_separate = state.multilabel or model.linear.out_features == 1
    link = "logit" if is_separate else "softmax" if loss.coupled else "one_vs_rest"
    is_known = loss.log_odds is not None and type(loss).inverse_link is Loss.inverse_link
    return {
        "link": link if is_known else None,
        "log_odds": float(loss.log_odds or 0) if is_known else None,
        "classes": _labels(model).tolist(),
        "multilabel": state.multilabel,
        "cut": float(state.cut),
    }


def write_state_dict(model: Model, path: str | os.PathLike) -> None:
    """Writes the `state_dict` of an `nn.Linear` that gives the model's scores, and warns if float32 would spoil them.

    The weights are float64 whatever the model's type: they load into a layer of any type, and a float64 one is exact.
    """
    if terms := offset_terms(model):
        warnings.warn(f"An nn.Linear has no offset. Add {' + '.join(terms)} to its output.", stacklevel=2)
    weight, bias = (torch.tensor(values) for values in model.user_weights())
    state = OrderedDict(weight=weight, bias=bias) if model.settings.fit_intercept else OrderedDict(weight=weight)
    _warn_if_float32_is_coarse(model, weight, bias)
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(os.path.expanduser(path), buffer.getvalue())


def write_onnx(model: Model, path: str | os.PathLike) -> None:
    """Writes a graph from float64 `features`, of shape (batch, features), once onnxruntime has agreed with the model.

    A model with an offset has a second input, `offset`, in the shape of the scores. The outputs are `scores`; with a
    log or logit link, `predictions`; and for a classifier, `labels` and, where the loss has them, `probabilities`.
    """
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise TorchlinError(
            f'Writing ONNX needs onnx and onnxruntime ({error}). In torchlin\'s folder, run: pip install ".[onnx]"'
        ) from error
    if 8 * model.linear.weight.numel() >= onnx.checker.MAXIMUM_PROTOBUF:
        raise TorchlinError("The weights exceed the 2 GB that an ONNX file holds. Write a .pt file instead.")
    contents = _onnx_model(model).SerializeToString()
    onnx.checker.check_model(contents, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # starting a pool takes longer than the check
    _check_agreement(model, onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"]))
    write_atomically(os.path.expanduser(path), contents)


class _Graph:
    """Collects the parts of an ONNX graph. A value is known by its name, and an array becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        from onnx import helper

        name = f"{operator.lower()}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        from onnx import helper

        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))

    def _constant(self, value: Any) -> str:
        from onnx import numpy_helper

        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _onnx_model(model: Model) -> Any:
    from onnx import TensorProto, helper

    graph, scaling, weights = _Graph(), model.scaling, model.variables.read()
    coefficients = model.user_weights()[0]
    outputs, width = coefficients.shape
    # The shift stays a step of its own: folded into the bias, it would cancel against a column such as a timestamp.
    products = graph("MatMul", graph("Sub", "features", scaling.shift), coefficients.T)
    scores = graph("Add", products, scaling.target_shift + (weights[:, -1] if scaling.intercept else 0.0))
    inputs = [helper.make_tensor_value_info("features", TensorProto.DOUBLE, ["batch", width])]
    if terms := offset_terms(model):
        inputs.append(helper.make_tensor_value_info("offset", TensorProto.DOUBLE, ["batch", outputs]))
        scores = graph("Add", scores, "offset")
    graph.output("scores", scores, np.float64, outputs)
    metadata = {"feature_names": feature_names(model), "score_names": output_names(model), "loss": model.settings.loss}
    if isinstance(model, LinearClassifier):
        metadata |= _add_decision(graph, scores, model)
    elif (link := link_name(model)) != "identity":
        metadata["link"] = link
        if link != OWN_LINK:
            means = graph("Exp", scores if link == "log" else _log_sigmoid(graph, scores))
            graph.output("predictions", means, np.float64, outputs)
    if terms:
        metadata["offset"] = terms
    built = helper.make_model(
        helper.make_graph(graph.nodes, "torchlin", inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="torchlin",
        doc_string="Takes finite, unscaled features in the order of the metadata's feature_names, not a table's rows.",
    )
    helper.set_model_props(built, {key: json.dumps(value) for key, value in metadata.items()})
    return built


def _add_decision(graph: _Graph, scores: str, model: LinearClassifier) -> dict[str, Any]:
    """Adds the labels and the probabilities, and returns the metadata that explains them."""
    from onnx import TensorProto

    labels, loss = _labels(model), model.loss_function
    metadata: dict[str, Any] = {"classes": labels.tolist()}
    if model.fitted_state.multilabel:
        above = graph("Greater", scores, float(model.fitted_state.cut))
        graph.output("labels", graph("Cast", above, to=TensorProto.INT64), np.int64, len(labels))
        if loss.log_odds is not None:
            log_p = _log_sigmoid(graph, graph("Mul", scores, float(loss.log_odds)))
            graph.output("probabilities", graph("Exp", log_p), np.float64, len(labels))
        return metadata | {"multilabel": True, "threshold": model.threshold_}
    if is_binary := len(labels) == 2:
        above = graph("Greater", graph("Gather", scores, np.int64(0), axis=1), float(model.fitted_state.cut))
        positions = graph("Cast", above, to=TensorProto.INT64)
        metadata |= {"positive_class": labels.tolist()[model.fitted_state.positive], "threshold": model.threshold_}
    else:
        positions = graph("ArgMax", scores, axis=1, keepdims=0)
    graph.output("labels", graph("Gather", labels, positions), labels.dtype)
    if loss.log_odds is not None:
        odds = graph("Mul", scores, float(loss.log_odds))
        if is_binary:
            odds = graph("Concat", graph("Neg", odds), odds, axis=1)
        odds = odds if loss.coupled else _log_sigmoid(graph, odds)
        graph.output("probabilities", graph("Softmax", odds, axis=1), np.float64, len(labels))
    return metadata


def _log_sigmoid(graph: _Graph, odds: str) -> str:
    """ln σ(z) = min(z, 0) − ln(1 + exp(−|z|)), which cannot overflow."""
    tail = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", odds))), 1.0))
    return graph("Sub", graph("Min", odds, 0.0), tail)


def _labels(model: LinearClassifier) -> np.ndarray:
    """ONNX has numbers, booleans and text. Other labels, such as dates, become text."""
    classes = model.classes_
    return classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)


def _check_agreement(model: Model, session: Any) -> None:
    rows = _typical_rows(model)
    offset = np.random.default_rng(0).standard_normal((len(rows), model.linear.out_features))
    given: dict[str, Any] = {"offset": offset} if model.fitted_state.has_offset else {}
    values = session.run(None, {"features": rows} | given)
    found = dict(zip((each.name for each in session.get_outputs()), values, strict=True))
    scores = model.scores(rows, **given)
    # The order of a sum moves its last digits, and so may the label of a row on the boundary.
    slack = ONNX_TOLERANCE * (model.scaling.target_scale + abs(scores - model.scaling.target_shift).max(axis=0))
    agrees = {"scores": np.allclose(found["scores"], scores, rtol=1e-15, atol=slack)}
    if "predictions" in found:
        means = model.loss_function.inverse_link(torch.from_numpy(found["scores"])).numpy()
        agrees["predictions"] = np.allclose(found["predictions"], means, rtol=ONNX_TOLERANCE, atol=1e-300)
    if isinstance(model, LinearClassifier):
        decided = model.target_kind.predictions(model, torch.from_numpy(found["scores"]))
        if not model.fitted_state.multilabel:
            decided = _labels(model)[positions_in(model.classes_, decided)]
        agrees["labels"] = np.array_equal(found["labels"], decided)
        if model.has_probabilities:
            probabilities = model.predict_proba(rows, **given)
            agrees["probabilities"] = np.allclose(found["probabilities"], probabilities, 0, slack.max())
    if wrong := [name for name, agreed in agrees.items() if not agreed]:
        raise TorchlinError(
            f"onnxruntime's {wrong[0]} differ from the model's, so nothing was written. If the model's weights are "
            "finite, try another version of onnxruntime, or write a .pt file instead."
        )


def _warn_if_float32_is_coarse(model: Model, weight: Tensor, bias: Tensor) -> None:
    rows = _typical_rows(model)
    rounded = (torch.tensor(rows).float() @ weight.float().T + bias.float()).numpy()
    errors = abs(rounded - model.scores(rows, offset=np.zeros((len(rows), model.linear.out_features)))).max(axis=0)
    if (errors <= FLOAT32_TOLERANCE * model.scaling.target_scale).all():
        return
    terms = abs(weight.numpy() * model.scaling.shift).max(axis=0)
    is_column = terms.max() > abs(model.scaling.target_shift).max()
    cause = f'the feature "{feature_names(model)[terms.argmax()]}"' if is_column else "the target"
    warnings.warn(
        f"In float32, the default of nn.Linear, these weights give scores that are off by up to {errors.max():.2g} on "
        f"typical rows. The largest values come from {cause}. Build the layer with dtype=torch.float64 and give it "
        "float64 features, or use ONNX.",
        stacklevel=3,
    )


def _typical_rows(model: Model) -> np.ndarray:
    """Random rows with the training columns' centres and spreads, as far as the model's scales record them."""
    scaling = model.scaling
    count = np.clip(2**20 // len(scaling.gain), 4, 256)  # a few megabytes, unless the model is very wide
    noise = np.random.default_rng(0).standard_normal((count, len(scaling.gain)))
    return scaling.shift + noise / np.where(scaling.gain > 0, scaling.gain, 1.0)
