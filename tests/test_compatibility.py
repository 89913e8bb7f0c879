"""What a release promises: its names and arguments stay, and its checkpoints open.

Add to fixtures/ when the interface or the format grows. Never edit what is there.
"""

import importlib
import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin.models.state import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
PACKAGES = ("torchlin", "torchlin.analysis", "torchlin.callbacks", "torchlin.data", "torchlin.integrations.sklearn")
MODEL_METHODS = ("fit", "partial_fit", "predict", "evaluate", "summary", "calibrate", "objective", "to_linear")
METHODS = {
    "torchlin.LinearRegressor": MODEL_METHODS,
    "torchlin.LinearClassifier": (*MODEL_METHODS, "predict_proba", "tune_threshold", "confusion_matrix"),
    "torchlin.LinearProbe": ("fit", "predict", "predict_proba", "features", "figure"),
    "torchlin.data.Preparation": ("transform", "to_dict", "from_dict"),
}


def parameters(function):
    """Each with its position, or None for a keyword, and its default. A class also takes those of its bases."""
    bases = [base for base in getattr(function, "__mro__", ()) if base.__module__.startswith("torchlin")]
    functions = (
        [vars(base)["__init__"] for base in reversed(bases) if "__init__" in vars(base)] if bases else [function]
    )
    takes_more = functions and any(
        p.kind is p.VAR_KEYWORD for p in inspect.signature(functions[-1]).parameters.values()
    )
    found = {}
    for each in functions[0 if takes_more else -1 :]:
        for place, p in enumerate(inspect.signature(each).parameters.values()):
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in ("self", "settings"):
                found[p.name] = [
                    None if p.kind is p.KEYWORD_ONLY else place,
                    "required" if p.default is p.empty else repr(p.default),
                ]
    return found


def interface():
    modules = map(importlib.import_module, PACKAGES)
    public = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    public |= {f"{kind}.{name}": getattr(public[kind], name) for kind, names in METHODS.items() for name in names}
    return {name: parameters(value) for name, value in public.items()}


def test_the_public_names_keep_their_arguments():
    pinned, now = json.loads((FIXTURES / "interface.json").read_text()), interface()
    assert now.keys() == pinned.keys()
    for name, arguments in pinned.items():
        assert {key: now[name].get(key) for key in arguments} == arguments, name
        assert all(now[name][key][1] != "required" for key in now[name].keys() - arguments.keys()), name


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_checkpoint_of_each_format_gives_its_predictions(version, task):
    model = torchlin.load(FIXTURES / f"format_{version}_{task}.ckpt")
    rows, expected = pd.read_csv(FIXTURES / "rows.csv", sep=";"), pd.read_csv(FIXTURES / f"format_{version}_{task}.csv")
    if task == "regression":
        np.testing.assert_allclose(model.predict(rows), expected.prediction, rtol=1e-12)
    else:
        assert model.predict(rows).tolist() == expected.prediction.tolist()
        np.testing.assert_allclose(model.predict_proba(rows), expected.iloc[:, 1:], rtol=1e-12)
    assert model.report_.gap is not None
