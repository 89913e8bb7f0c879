import copy
import random

import lightning
import numpy as np
import pytest
import scipy.stats
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchlin import InputError, LinearClassifier, LinearProbe, LinearRegressor, NotFittedError, ProbeCallback

IMAGES = torch.randn(240, 2, 4, 4, generator=torch.Generator().manual_seed(0))
LABELS = (IMAGES[:, 0].mean(dim=(1, 2)) > 0.05).long()
HEAD = LinearClassifier(alpha=0.01)


def loader(rows=slice(160), size=32, target=LABELS, **options):
    return DataLoader(TensorDataset(IMAGES[rows], target[rows]), size, **options)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls += 1
        return x


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 5, 1), nn.ReLU(inplace=True), nn.BatchNorm2d(5), nn.Dropout(), Counting(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(80, 3))


def test_each_layer_gets_the_optimum_on_its_pooled_output_from_one_pass(network):
    passes = []
    network.register_forward_pre_hook(lambda *_: passes.append(1))
    head = LinearClassifier(alpha=0.01, standardize=False)
    probe = LinearProbe(network, ["0", "2", "output"], head, control=True)
    table = probe.fit(loader(shuffle=True, drop_last=True, size=50), loader(slice(160, None), 80)).results_
    assert len(passes) == 4 + 1
    features = network[0](IMAGES).mean(dim=(2, 3)).detach().double().numpy()  # before the ReLU overwrites them
    theirs = LogisticRegression(C=1 / 1.6, tol=1e-10).fit(features[:160], LABELS[:160])
    np.testing.assert_allclose(probe.heads_["0"].coef_, theirs.coef_, atol=2e-3)
    right = int((theirs.predict(features[160:]) == LABELS[160:].numpy()).sum())
    interval = scipy.stats.binomtest(right, 80).proportion_ci(method="wilson")
    assert table.loc[0, ["score", "lower", "upper"]].tolist() == pytest.approx([right / 80, *interval])
    assert table.baseline[0] == pytest.approx(LABELS[160:].bincount().max() / 80)
    assert table.converged.all()
    assert table.control.max() < table.lower[0]
    assert probe.head is probe.heads_[probe.best_layer_]
    assert (probe.predict(IMAGES[160:]) == LABELS[160:]).double().mean() == table.score.max()
    assert torch.equal(
        probe.predict(loader(slice(160, None), shuffle=True, drop_last=True)), probe.predict(IMAGES[160:])
    )
    assert len(probe.figure().axes[0].get_xticklabels()) == 3
    assert not head.has_layer


@pytest.mark.parametrize("fails", [False, True])
def test_the_backbone_is_left_exactly_as_it_was(network, fails):
    network[3].eval()
    before, rng = copy.deepcopy(network), torch.get_rng_state()
    batches = [(IMAGES[:99], LABELS[:99]), (IMAGES[99:, : 2 - fails], LABELS[99:])]
    probe = LinearProbe(network, "*", HEAD)
    if fails:
        with pytest.raises(RuntimeError, match="channels"):
            probe.fit(batches)
        with pytest.raises(NotFittedError):
            probe.predict(IMAGES)
    else:
        assert probe.fit(batches).results_.layer.tolist() == list("0123456")
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in network.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks for m in network.modules())
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert torch.equal(rng, torch.get_rng_state())


class Tokens(nn.Module):
    def forward(self, values, attention_mask):
        return {"extra": None, "last_hidden_state": values}


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("mean", [1.5, 5.5]),
        ("max", [2, 6]),
        ("tokens", [1, 2, 5, 6]),
        ("first", [1, 5]),
        ("last", [2, 6]),
        (lambda x, mask: (x[..., 0] * mask).amax(1), [2, 6]),
    ],
)
def test_padding_at_either_end_counts_for_nothing(pooling, expected):
    batch = {"values": torch.arange(1.0, 7).view(2, 3, 1), "attention_mask": torch.tensor([[1, 1, 0], [0, 1, 1]])}
    probe = LinearProbe(Tokens(), head=HEAD, pooling=pooling)
    assert (
        probe.features(batch | {"label": torch.tensor([0, 1]), "id": torch.ones(2)}, "output")[:, 0].tolist()
        == expected
    )


def test_a_signal_is_averaged_over_time():
    network, signal = nn.Conv1d(2, 5, 1), IMAGES.flatten(2)
    torch.testing.assert_close(LinearProbe(network).features(signal, "output"), network(signal).mean(dim=2))


def test_a_cache_serves_only_the_same_weights_inputs_and_pooling(network, tmp_path):
    passes = []
    network.register_forward_pre_hook(lambda *_: passes.append(1))

    def fit(rows=slice(160), **options):
        passes.clear()
        cached = LinearProbe(network, "2", HEAD, cache_dir=tmp_path, **options).fit(loader(rows, 80, shuffle=True))
        count = len(passes)
        assert cached.results_.equals(LinearProbe(network, "2", HEAD, **options).fit(loader(rows, 80)).results_)
        return count

    assert [fit(), fit(), fit(slice(1, 161)), fit(pooling="flatten")] == [2, 0, 2, 2]
    assert [fit(pooling=lambda x, k=k: x[..., k, 0]) for k in (0, 0, 1)] == [2, 1, 3]
    network[2].running_var[0] += 1e-3
    assert fit() == 2
    network[2].eps = 0.5
    assert [fit(), fit()] == [2, 0]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:200])
    assert fit() == 2


def test_a_regression_probe_scores_r2_beside_the_mean(network):
    target = IMAGES[:, 0].mean(dim=(1, 2)) + IMAGES[:, 1, 0, 0] / 8
    probe = LinearProbe(network, "0", LinearRegressor(alpha="cv"))
    row = probe.fit(loader(target=target), loader(slice(160, None), target=target)).results_.iloc[0]
    assert row.score == pytest.approx(probe.head.evaluate(probe.features(IMAGES[160:]), target[160:])["r2"])
    assert row.baseline <= 0 < row.lower < row.score < row.upper < 1


@pytest.mark.parametrize(
    ("layers", "words"), [("7", "no layer '7'"), ("0", "more than once"), ("2.idle", "never called")]
)
def test_a_layer_without_one_output_is_refused(layers, words):
    shared, holder = nn.Tanh(), nn.Flatten()
    holder.idle = nn.Tanh()
    with pytest.raises(InputError, match=words):
        LinearProbe(nn.Sequential(shared, shared, holder), layers, HEAD).fit(loader())


class Noisy(LightningModule):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.encoder(batch[0]), batch[1]) * (1 + random.random())

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def train(network, callbacks, epochs, logger=False, **options):
    seed_everything(0, verbose=False)
    module = Noisy(copy.deepcopy(network))
    quiet = {"enable_progress_bar": False, "enable_checkpointing": len(callbacks) > 1, "enable_model_summary": False}
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, logger=logger, **quiet)
    trainer.fit(
        module, loader(shuffle=True, generator=torch.Generator().manual_seed(1)), loader(slice(160, None)), **options
    )
    return module.state_dict(), torch.get_rng_state(), random.random()


@pytest.fixture
def callback(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what `seed_everything` writes is undone
    return lambda: ProbeCallback(backbone="encoder", layers=["2", "output"], head=HEAD, every_n_epochs=2)


def test_the_callback_logs_and_leaves_training_bit_for_bit(network, callback, tmp_path):
    probing, logger = callback(), CSVLogger(tmp_path)
    torch.testing.assert_close(train(network, [probing], 5, logger), train(network, [], 5), rtol=0, atol=0)
    assert [(row["epoch"], row["layer"]) for row in probing.history] == [
        (2, "2"),
        (2, "output"),
        (4, "2"),
        (4, "output"),
    ]
    logged = np.genfromtxt(f"{logger.log_dir}/metrics.csv", delimiter=",", names=True)
    assert logged["probeaccuracyoutput"].tolist() == [row["score"] for row in probing.history[1::2]]


@pytest.mark.parametrize("at_epoch_end", [False, True])
def test_the_callback_survives_a_resume(network, callback, tmp_path, at_epoch_end):
    first, second = callback(), callback()
    saving = ModelCheckpoint(tmp_path, save_on_train_epoch_end=at_epoch_end)
    train(network, [first, saving], 2)
    train(network, [second, ModelCheckpoint(tmp_path)], 4, ckpt_path=saving.best_model_path)
    assert [row["epoch"] for row in second.history] == [2, 2, 4, 4]
    assert second.history[:2] == first.history


@pytest.mark.parametrize("step", [9, 10, 20])
def test_a_step_checkpoint_loses_no_probe(network, callback, tmp_path, step):
    whole, resumed = callback(), callback()
    train(network, [whole, ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=step, save_top_k=-1)], 4)
    train(network, [resumed], 4, ckpt_path=tmp_path / f"step={step}.ckpt")
    assert [row["epoch"] for row in resumed.history] == [2, 2, 4, 4]
    # Lightning 2.4 repeats the checkpoint's last batch, so an epoch that ends with that batch ends at other weights.
    same_until = step - lightning.__version__.startswith("2.4.")
    assert all(row in whole.history for row in resumed.history if 5 * row["epoch"] <= same_until)


def test_the_callback_logs_the_metric_of_several_labels(network, callback, tmp_path):
    rows, logger = loader(target=(IMAGES.mean(dim=(2, 3)) > 0).float()), CSVLogger(tmp_path)
    train(network, [ProbeCallback(rows, rows, backbone="encoder", head=HEAD, shots=2, seeds=1)], 1, logger)
    header = (tmp_path / "lightning_logs/version_0/metrics.csv").read_text().splitlines()[0].split(",")
    assert header == ["probe/mean_average_precision/output", "probe/mean_average_precision/output/2_shot", "step"]


def test_the_layout_of_three_axes_is_not_told_from_their_sizes():
    signal = IMAGES[:16].flatten(2)  # 16 rows, 16 steps, and a later layer of width 16
    network = nn.Sequential(nn.Conv1d(2, 5, 1), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(5, 16))
    steps = network[0](signal)
    torch.testing.assert_close(LinearProbe(network, "0").features(signal, "0"), steps.mean(dim=2))
    torch.testing.assert_close(LinearProbe(network, "0", pooling="last").features(signal, "0"), steps[..., -1])


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
        self.recurrent, self.columns = nn.GRU(4, 3), [0, 1]

    def forward(self, tokens, **others):
        encoded = self.encoder(tokens, src_key_padding_mask=others["attention_mask"] == 0)
        return self.recurrent(encoded.transpose(0, 1))[0].transpose(0, 1)[..., self.columns]


def test_padding_and_layout_inside_torchs_own_layers(tmp_path):
    network, tokens, lengths = Wrapper(), IMAGES[:4, 0], torch.tensor([4, 2, 3, 1])
    batch = {
        "tokens": tokens,
        "attention_mask": torch.arange(4) < lengths[:, None],
        "label": torch.tensor([0, 1, 0, 1]),
    }
    probe = LinearProbe(network, ["encoder.layers.0", "recurrent", "output"], HEAD, cache_dir=tmp_path)
    alone = {"tokens": tokens[1:2, :2], "attention_mask": torch.ones(1, 2)}
    for layer in ("encoder.layers.0", "recurrent"):
        torch.testing.assert_close(probe.features(batch, layer)[1:2], probe.features(alone, layer))
    network.columns = [2]
    assert probe.fit([batch], [batch]).results_.features.tolist() == [4, 3, 1]
    network.columns = [0, 1]
    assert probe.fit([batch], [batch]).results_.features.tolist() == [4, 3, 2]
