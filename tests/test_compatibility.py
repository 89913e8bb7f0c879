"""What a release promises: its names and arguments stay, and its checkpoints open.

Add to fixtures/ when the interface or the format grows. Never edit what is there.
"""

import copy
import importlib
import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchlin
from tests.fixtures import record
from torchlin.models.state import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = (1, 2)
RELEASE = json.loads((FIXTURES / "release_1/results.json").read_text())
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
    pinned = {
        key: value for path in FIXTURES.glob("interface*.json") for key, value in json.loads(path.read_text()).items()
    }
    now = interface()
    assert now.keys() == pinned.keys()
    for name, arguments in pinned.items():
        assert {key: now[name].get(key) for key in arguments} == arguments, name
        assert all(now[name][key][1] != "required" for key in now[name].keys() - arguments.keys()), name


@pytest.mark.parametrize("version", FORMATS)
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
    assert FORMATS[-1] == FORMAT_VERSION


@pytest.fixture(scope="module")
def unpickled():
    pytest.importorskip("pandas", minversion="3")  # which wrote the tables in the file
    return pickle.loads((FIXTURES / "release_1/models.pickle").read_bytes())


def test_the_pickles_and_the_fits_of_the_first_release_give_its_predictions(unpickled):
    for models, tolerance in ((unpickled, 1e-12), (record.fitted_models(), 1e-7)):
        for name, expected in RELEASE["predictions"].items():
            is_numbers = isinstance(expected[0], float)
            assert record.predictions(models[name]) == (pytest.approx(expected, tolerance) if is_numbers else expected)


def test_a_pickle_of_the_first_release_trains_on(unpickled, trainer, tmp_path):
    X, Y = record.X, record.Y
    for name, target in (("least squares in pieces", Y), ("logistic in pieces", record.CLASSES)):
        model = unpickled[name]
        whole = type(model)(alpha=0.1).fit(X, target)
        np.testing.assert_allclose(copy.deepcopy(model).partial_fit(X[60:], target[60:]).coef_, whole.coef_, atol=1e-7)
    trainer().fit(lasso := unpickled["unfitted"], torchlin.data.ArrayDataModule(X, Y))
    assert (lasso.alpha_, lasso.report_.converged) == (3.0, True)
    torchlin.save(unpickled["huber"], tmp_path / "huber.ckpt")
    assert torchlin.load(tmp_path / "huber.ckpt").delta_ == unpickled["huber"].delta_ > 10


@pytest.mark.parametrize("name", RELEASE["runs"])
def test_a_run_of_the_first_release_resumes_to_its_result(name):
    trainer, model = record.train(name, checkpoint=FIXTURES / f"release_1/{name}.ckpt")
    expected = RELEASE["runs"][name]
    assert (trainer.current_epoch, trainer.global_step) == (expected["epochs"], expected["steps"])
    np.testing.assert_allclose(model.coef_, expected["coef"], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("cli", "main"),
        ("integrations.export", "coefficient_table feature_names output_names write_onnx write_state_dict"),
        ("objective.losses", "LOSSES Absolute CrossEntropy Hinge Huber Kinked Logistic Loss Quantile Smoothed Softmax"),
        ("analysis.style", "BLACK BLUE COLOURS GREEN GREY RED as_png panels"),
        ("rows", "ALONE Rows Team serial_blas"),
        ("solvers", "SOLVERS Problem Solver make_solver solver_class"),
    ],
)
def test_what_the_first_release_exported_keeps_its_path(module, names):
    assert set(names.split()) <= vars(importlib.import_module(f"torchlin.{module}")).keys()
