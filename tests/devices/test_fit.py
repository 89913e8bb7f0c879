"""A model and its rows may each be on a device or on the CPU, and the results are the CPU's."""

import copy
from itertools import product

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchlin
from tests.devices.cases import EXACT, OFFSET, STEPPED, TARGETS, WEIGHT, Tied, X, assert_same_fit, built, y
from tests.distributed.threads import in_ranks, uneven
from torchlin import InputError, Lasso, LinearProbe, LinearRegressor, LogisticRegression, Ridge, regularization_path
from torchlin.data.arrays import TrainingData
from torchlin.models import fitting
from torchlin.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore:Training ended at an objective")


@pytest.fixture
def passes(monkeypatch):
    """The devices on which sums over the rows have been formed."""
    seen, total = set(), Rows.total
    monkeypatch.setattr(Rows, "total", lambda rows, *a, **k: seen.add(str(rows.share.device)) or total(rows, *a, **k))
    return seen


@pytest.mark.parametrize("name", EXACT)
def test_a_fit_runs_where_its_rows_are(name, device, float64_device, passes):
    model, target = built(EXACT[name])
    model.fit(X.to(device), target.to(device), WEIGHT.to(device))
    assert passes == {str(float64_device)}
    assert model.device == model.linear.weight.device == device
    expected = built(EXACT[name])[0].fit(X, target, WEIGHT)
    assert_same_fit(model, expected)
    measured = model.evaluate(X.to(device), target.to(device), WEIGHT.to(device))
    assert measured["loss"] == pytest.approx(expected.evaluate(X, target, WEIGHT)["loss"], rel=1e-3)


@pytest.mark.parametrize(("name", "moved"), [*product(STEPPED, ["rows"]), *product(["lasso", "softmax"], ["model"])])
def test_steps_run_where_the_model_is(name, moved, device):
    model, target = built(STEPPED[name])
    rows = [part.to(device if moved == "rows" else "cpu") for part in (X, target, WEIGHT)]
    model.to(device if moved == "model" else "cpu").fit(*rows)
    assert {parameter.device for parameter in model.parameters()} == {device}
    assert_same_fit(model, built(STEPPED[name])[0].fit(X, target, WEIGHT), rtol=1e-4)


def test_rows_on_the_cpu_stay_there_and_so_does_the_model_on_its_device(device, passes):
    model = Lasso(alpha=0.2).to(device).fit(X, y)
    assert passes == {"cpu"}
    assert model.linear.weight.device == device
    assert_same_fit(model, Lasso(alpha=0.2).fit(X, y))


@pytest.mark.parametrize("home", ["cpu", "device"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_by_row_come_back_where_the_rows_are(dtype, home, device):
    numbers = LinearRegressor(loss="poisson").fit(X.to(dtype), TARGETS["count"], offset=OFFSET)
    numbers.calibrate_interval(X, TARGETS["count"], offset=OFFSET)
    classes = LogisticRegression().fit(X.to(dtype), TARGETS["three"])

    def results(place):
        x, offset, count, label = (part.to(place) for part in (X, OFFSET, TARGETS["count"], TARGETS["three"]))
        found = [numbers.predict(x, offset=offset), *numbers.predict_interval(x, offset=offset)]
        found += [numbers.objective(x, count, WEIGHT.to(place), offset=offset), classes.objective(x, label)]
        return [*found, classes(x), classes.predict(x), classes.predict_proba(x)]

    expected = results("cpu")
    for model in (numbers, classes):
        model.to(device if home == "device" else "cpu")
    for place in (device, torch.device("cpu")):
        for result, wanted in zip(results(place), expected, strict=True):
            assert result.device == place
            assert_allclose(result.numpy(force=True), wanted.numpy(force=True), rtol=1e-4, atol=1e-5)
    assert isinstance(classes.predict(X.numpy()), np.ndarray)
    assert classes.report_.converged


def test_tables_and_paths_are_on_the_cpu(device):
    x, target, offset = X.to(device), TARGETS["count"].to(device), OFFSET.to(device)
    options = {"loss": "poisson", "penalty": "none"}
    groups = torch.arange(120) // 4
    model = LinearRegressor(**options).fit(x, target, offset=offset, groups=groups.to(device))
    expected = LinearRegressor(**options).fit(X, target.cpu(), offset=OFFSET, groups=groups)
    for robust in (False, "cluster"):
        assert_allclose(*(each.summary(robust=robust).table.iloc[:, :2] for each in (model, expected)), rtol=1e-4)
    assert_allclose(model.explain(x, offset=offset), expected.explain(X, offset=OFFSET), atol=1e-4)
    for name in ("lasso", "sparse softmax", "groups"):
        template, target = built(EXACT[name])
        path, wanted = (regularization_path(template, X.to(on), target.to(on), alphas=4) for on in (device, "cpu"))
        assert_allclose(path.objectives, wanted.objectives, rtol=1e-5)
        assert isinstance(path.coefs, np.ndarray)


def test_folds_of_an_own_step_are_refitted_on_the_device(device):
    options = {"alpha": "cv", "alphas": [0.1], "cv": 2, "max_iter": 1, "tol": 0.1}
    model, expected = Tied(**options).to(device).fit(X[:, :1], y), Tied(**options).fit(X[:, :1], y)
    assert_allclose(model.cv_results_["mean_loss"], expected.cv_results_["mean_loss"], rtol=1e-3)


def test_pieces_and_sparse_rows_are_fitted_on_the_cpu(device):
    model, expected = Ridge().to(device), Ridge().fit(X, y)
    for piece in (slice(50), slice(50, None)):
        model.partial_fit(X[piece].to(device), y[piece].to(device))
    assert_same_fit(model, expected)
    assert_same_fit(model.fit(scipy.sparse.csr_array(X.numpy()), y), expected)
    assert model.linear.weight.device == device


def test_shards_on_a_device_give_the_fit_of_one_process(device):
    def work(comm):
        own, whole = uneven(comm, 120), TrainingData.of(X.to(device), TARGETS["three"])
        shard = TrainingData(whole.features[own], whole.target[own], comm=comm)
        return fitting.fit(LogisticRegression(), shard)

    for model in in_ranks(work, 3):
        assert_same_fit(model, LogisticRegression().fit(X, TARGETS["three"]))


def test_float64_is_never_rounded_for_a_device(device, float64_device):
    """In float32, these times would all be the same."""
    times = 1.7e9 + X[:, :1].double()
    model = Ridge().fit(times, y)
    expected = model.predict(times)
    model.to(device)
    assert model.linear.weight.device == model.shift.device == float64_device
    assert model.report_.converged
    assert_allclose(model(times)[:, 0].detach(), expected, rtol=1e-9)
    model.to(device, torch.float32)
    assert (model.linear.weight.device, model.shift.device) == (device, float64_device)
    assert_allclose(model(times)[:, 0].detach(), expected, rtol=1e-6)
    assert model.fit(times, y).linear.weight.device == float64_device
    assert model.fit(X, y).linear.weight.device == device


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_failed_fit_leaves_the_model_where_it_was(is_fitted, device):
    model = Ridge(solver="autograd", max_iter=1, solver_options={"optimizer": "SGD"})
    before = copy.deepcopy(model.fit(X, y) if is_fitted else model)
    with pytest.raises(InputError, match="X holds NaN at row 0, column 0"):
        model.fit((X * torch.nan).to(device), y)
    model.configure_optimizers = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.fit(X.to(device), y)
    assert model.device.type == "cpu"
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_head_trains_a_network_on_the_device(device):
    def gradients(place):
        torch.manual_seed(0)
        network = nn.ModuleList([nn.Linear(4, 3), LogisticRegression(class_weight="balanced")]).to(place)
        features, labels = network[0]((X - X.mean(dim=0)).to(place)), TARGETS["three"].to(place)
        head = network[1].calibrate(features, labels).fit(features, labels)
        assert head.to_linear().weight.device == head.linear.weight.device == features.device
        head.objective(features, labels.flip(0)).backward()
        return [parameter.grad.cpu() for parameter in network.parameters()]

    torch.testing.assert_close(gradients(device), gradients("cpu"), rtol=1e-2, atol=1e-3)


def test_a_file_loads_on_the_cpu_and_into_a_model_on_a_device(device, tmp_path):
    model = Lasso(alpha=0.2).fit(X.to(device), y)
    torchlin.save(model, tmp_path / "model.ckpt")
    loaded, other = torchlin.load(tmp_path / "model.ckpt"), Lasso(alpha=0.2).to(device)
    other.load_state_dict(loaded.state_dict())
    assert (loaded.linear.weight.device.type, other.linear.weight.device) == ("cpu", device)
    assert loaded.report_ == other.report_ == model.report_


@pytest.mark.parametrize("pooling", ["mean", "tokens"])
def test_a_probe_gathers_its_features_on_the_cpu(pooling, device, tmp_path):
    tokens = (X - X.mean(dim=0)).reshape(60, 2, 4)
    labels = TARGETS["two"].reshape(60, 2) if pooling == "tokens" else TARGETS["two"][::2]

    def probe(place):
        torch.manual_seed(0)
        backbone = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).to(place)
        loader = DataLoader(TensorDataset(tokens.to(place), labels.to(place), WEIGHT[:60].to(place)), batch_size=32)
        head = LogisticRegression(alpha=0.1).to(place)
        fitted = LinearProbe(backbone, ["0", "1"], head, pooling=pooling, cache_dir=tmp_path / str(place)).fit(loader)
        return fitted.results_["objective"], fitted.predict_proba(tokens.to(place), "1").numpy()

    for result, expected in zip(probe(device), probe("cpu"), strict=True):
        assert_allclose(result, expected, rtol=1e-4)
