import copy
import pickle
import re
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchlin import LinearClassifier, LinearRegressor
from torchlin.cli import main

GENERATOR = torch.Generator().manual_seed(0)
X = 10 + 3 * torch.randn(90, 5, generator=GENERATOR)
NOISY = X[:, :3] + 2 * torch.randn(90, 3, generator=GENERATOR)
LABELS, PRICES = NOISY.argmax(dim=1), 1000 * NOISY[:, 0]
TASKS = {"classifier": (LinearClassifier, LABELS), "regressor": (LinearRegressor, PRICES)}


@pytest.fixture(params=TASKS)
def model(request):
    kind, y = TASKS[request.param]
    return kind().fit(X, y)


def assert_same(other, model):
    assert torch.equal(other(X), model(X))
    assert torch.equal(other.predict(X), model.predict(X))
    assert other.report_ == model.report_


def test_the_plain_layer_starts_a_fine_tuning_run_at_the_heads_loss():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        backbone = nn.Sequential(nn.Linear(5, 4), nn.Softplus())
    features = backbone(X / 10).detach()
    head = LinearClassifier(alpha=0.01).fit(features, LABELS)
    network, losses = nn.Sequential(backbone, head.to_linear()), []
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(X / 10), LABELS)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(head.evaluate(features, LABELS)["loss"], rel=1e-5)
    assert losses[-1] < 0.99 * losses[0]
    assert all(parameter.grad.any() for parameter in network.parameters())
    assert head.report_.converged  # the layer was a copy


def test_the_model_compiles_to_one_graph_with_the_same_gradients(model):
    results = []
    for module in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        x = X.clone().requires_grad_()
        scores = module(x)
        results.append((scores, torch.autograd.grad(scores.square().mean(), [x, *model.parameters()])))
    torch.testing.assert_close(*results)


def test_an_exported_program_takes_any_batch(model):
    program = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
    for rows in (X[:1], X[:7], X.repeat(2, 1)):
        torch.testing.assert_close(program(rows), model(rows))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_equal_and_independent(model, duplicate):
    other = duplicate(model)
    assert_same(other, model)
    nn.init.zeros_(other.linear.weight)
    assert model.report_.converged


@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_a_copy_after_a_trainer_run_holds_no_rows(solver, tmp_path):
    rows = TensorDataset(X.repeat(100, 1), LABELS.repeat(100))
    model = LinearClassifier(solver=solver, alpha=0.01)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(max_epochs=20 if model.exact else 1, accelerator="cpu", default_root_dir=tmp_path, **quiet)
    trainer.fit(model, DataLoader(rows, batch_size=1000))
    stored = pickle.dumps(model)
    assert len(stored) < rows.tensors[0].nbytes / 10
    assert_same(pickle.loads(stored), model)
    assert_same(copy.deepcopy(model), model)


def test_a_state_dict_restores_a_blank_model_inside_a_network(model, tmp_path):
    torch.save(nn.Sequential(nn.Identity(), model).state_dict(), tmp_path / "network.pt")
    network = nn.Sequential(nn.Identity(), type(model)())
    network.load_state_dict(torch.load(tmp_path / "network.pt", weights_only=True))
    assert_same(network[1], model)


def test_many_classes_are_fitted_without_a_hessian():
    classes, width, generator = 100, 96, np.random.default_rng(0)
    y = np.arange(5 * classes) % classes
    features = (generator.normal(size=(classes, width))[y] + generator.normal(0, 2, (len(y), width))).astype("float32")
    LinearClassifier(alpha=0.01).fit(features[y < 5], y[y < 5])  # loading the kernels is not part of the measure
    tracemalloc.start()
    try:
        model = LinearClassifier(alpha=0.01).fit(features, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.report_.converged
    assert model.coef_.nbytes < peak < 8 * (classes * width) ** 2 / 40  # the Hessian would take 737 MB


def test_the_examples_of_the_page_run_in_order(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "handing-on.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert all(main(shlex.split(line)[1:]) == 0 for line in code.splitlines())
    assert names["labels"].tolist() == names["model"].predict(names["frame"]).tolist()
    assert names["search"].best_score_ > 0.9
