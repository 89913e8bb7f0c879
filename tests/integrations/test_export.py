import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import torchlin
from torchlin import LinearClassifier, LinearRegressor
from torchlin.cli import main
from torchlin.integrations import export as exporting

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal([0, 2000, 5], [1, 10, 0.01], (200, 3))
SIGNAL = X[:, 0] + (X[:, 1] - 2000) / 10 + GENERATOR.normal(size=200)
TWO, THREE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-1, 1])


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Saves a model as model.ckpt, exports it, and gives what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(model, output, status=0, checkpoint="model.ckpt"):
        torchlin.save(model, checkpoint)
        assert main(["export", checkpoint, "--output", output]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def model():
    return LinearRegressor().fit(X, SIGNAL)


def run_onnx(rows):
    session = onnxruntime.InferenceSession("model.onnx")
    outputs = dict(
        zip((each.name for each in session.get_outputs()), session.run(None, {"features": rows}), strict=True)
    )
    return outputs, {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, TWO.astype(bool)),
        ({"threshold": 0.1, "positive_class": "fraud"}, np.array(["fraud", "økt"])[TWO]),
        ({"loss": "cross_entropy", "threshold": 0.8}, 2.0 * TWO - 1),
        ({"loss": "squared_hinge", "threshold": -0.5}, TWO.astype(np.uint8)),
        ({}, 10 * THREE),
        ({"loss": "cross_entropy"}, np.array(["a", "b", "c"])[THREE]),
        ({"loss": "squared_hinge", "fit_intercept": False}, THREE),
    ],
)
def test_onnx_classifies_as_the_model_does(export, options, y):
    model = LinearClassifier(alpha=0.01, **options).fit(X, y)
    export(model, "model.onnx")
    for rows in (X, X[:1], X * [1e4, 1, 1]):
        outputs, metadata = run_onnx(rows)
        np.testing.assert_allclose(outputs["scores"], model.scores(rows), atol=1e-10)
        assert outputs["labels"].tolist() == model.predict(rows).tolist()
        assert ("probabilities" in outputs) == model.has_probabilities
        if model.has_probabilities:
            np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(rows), atol=1e-10)
    assert metadata["classes"] == model.classes_.tolist()
    assert metadata.get("threshold") == (pytest.approx(options.get("threshold", 0.5)) if len(set(y)) == 2 else None)


def test_onnx_gives_dates_as_text(export):
    model = LinearClassifier().fit(X, np.array(["2024-01-01", "2025-01-01"], dtype="datetime64[D]")[TWO])
    export(model, "model.onnx")
    assert run_onnx(X)[0]["labels"].tolist() == model.predict(X).astype(str).tolist()


@pytest.mark.parametrize("width", [1, 2])
def test_onnx_is_exact_on_timestamps(export, width):
    seconds = np.random.default_rng(0).integers(0, 60, (50, width)).astype(float)
    rows, y = 1.7e15 + seconds, 0.3 * seconds[:, ::-1] + 7
    export(LinearRegressor(penalty="none").fit(rows, y), "model.onnx")
    np.testing.assert_allclose(run_onnx(rows)[0]["scores"], y, atol=1e-9)


def test_a_graph_that_disagrees_is_not_written(export, model, monkeypatch):
    build, other = exporting._onnx_model, LinearRegressor().fit(X, SIGNAL + 1e-5)
    monkeypatch.setattr(exporting, "_onnx_model", lambda _: build(other))
    Path("model.onnx").write_text("old")
    assert "scores differ" in export(model, "model.onnx", status=1).err
    assert Path("model.onnx").read_text() == "old"


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_only_onnx_needs_the_extra(export, model, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert 'pip install ".[onnx]"' in export(model, "model.onnx", status=1).err
    export(model, "model.pt")


def test_the_printed_recipe_turns_raw_rows_into_predictions(export):
    frame = pd.DataFrame({"area": X[:, 0], "city": np.array(["Bergen", "Oslo", "Bodø"])[THREE], "price": SIGNAL})
    model = LinearRegressor().fit(frame, "price")
    printed = export(model, "model.pt").out
    assert "not a table's raw rows" in printed
    assert ", ".join(f'"{name}"' for name in model.feature_names) in printed
    names = {"torch": torch, "torchlin": torchlin, "frame": frame}
    exec("\n".join(line.strip() for line in printed.splitlines() if line.startswith("    ")), names)
    np.testing.assert_allclose(names["layer"](torch.tensor(names["features"])).detach()[:, 0], model.predict(frame))
    export(model, "model.onnx")
    outputs, metadata = run_onnx(names["features"])
    np.testing.assert_allclose(outputs["scores"][:, 0], model.predict(frame))
    assert (metadata["feature_names"], metadata["score_names"]) == (model.feature_names, ["price"])


@pytest.mark.parametrize("bias", [True, False])
def test_the_state_dict_loads_into_a_bare_layer(export, bias):
    rows = torch.tensor(X - [0, 2000, 5]).float()
    model = LinearClassifier(fit_intercept=bias).fit(rows, THREE)
    assert export(model, "model.pt").err == ""
    layer = torch.nn.Linear(3, 3, bias=bias)
    layer.load_state_dict(torch.load("model.pt", weights_only=True))
    torch.testing.assert_close(layer(rows), model(rows))


@pytest.mark.parametrize(("column", "target", "cause"), [(1.7e9, 0, 'the feature "x1"'), (0, 1e7, "the target")])
def test_a_loss_of_accuracy_in_float32_draws_a_warning_whose_remedy_works(export, column, target, cause):
    rows = X + np.array([0, column, 0])
    model = LinearRegressor().fit(rows, SIGNAL + target)
    assert cause in export(model, "model.pt").err
    errors = {}
    for dtype in (torch.float32, torch.float64):
        layer = torch.nn.Linear(3, 1, dtype=dtype)
        layer.load_state_dict(torch.load("model.pt", weights_only=True))
        errors[dtype] = abs(layer(torch.tensor(rows, dtype=dtype)).detach().numpy()[:, 0] - model.predict(rows)).max()
    assert errors[torch.float32] > 0.1
    assert errors[torch.float64] < 1e-6


@pytest.mark.parametrize("output", ["model.pt", "model.csv", "model.onnx"])
def test_the_threshold_is_printed_as_a_score(export, output):
    model = LinearClassifier(threshold=0.2, positive_class="no").fit(X, np.array(["no", "yes"])[TWO])
    cut, meaning = export(model, output).out.split("A score above ")[1].split(" ", 1)
    assert float(cut) == pytest.approx(np.log(4))
    assert meaning.startswith('means "yes", and any other "no"')


@pytest.mark.parametrize("output", ["table.csv", "table.tsv", "table.parquet"])
def test_the_table_reproduces_the_scores_and_keeps_formulas_as_text(export, output):
    model = LinearClassifier().fit(pd.DataFrame(X, columns=["=A1", "year", "size"]), THREE)
    export(model, output)
    is_text = not output.endswith("parquet")
    table = pd.read_csv(output, sep="\t" if "tsv" in output else ",") if is_text else pd.read_parquet(output)
    assert table.feature.tolist() == ["(intercept)", "'=A1" if is_text else "=A1", "year", "size"] * 3
    assert table.output.astype(int).tolist() == [0] * 4 + [1] * 4 + [2] * 4
    weights = table.coefficient.to_numpy().reshape(3, 4)
    np.testing.assert_allclose(X @ weights[:, 1:].T + weights[:, 0], model.scores(X), atol=1e-9)


def test_the_checkpoint_is_never_replaced(export, model):
    Path("link.onnx").symlink_to("model.pt")
    for output in ("model.pt", "link.onnx"):
        assert "destroy an input" in export(model, output, status=1, checkpoint="model.pt").err
        assert torchlin.load("model.pt").report_.converged


def test_an_unknown_suffix_lists_the_known(export, model):
    assert ".onnx, .pt, .csv, .tsv, .parquet, .json" in export(model, "model.xml", status=1).err


def test_help_does_not_import_torch():
    code = "import sys; sys.modules['torch'] = None; from torchlin.cli import main; main(['export', '--help'])"
    assert ".onnx" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
