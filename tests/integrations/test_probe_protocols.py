"""Tagging, test scores, few examples per class, other labels, left padding and saving."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from lightning.pytorch import LightningDataModule
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, r2_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import torchlin
from torchlin import InputError, LinearClassifier, LinearProbe, Ridge
from torchlin.cli import main

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(240, 4, generator=RANDOM, dtype=torch.float64)
LOGITS = 2 * X[:, :3] + torch.randn(240, 3, generator=RANDOM)
Y = LOGITS.argmax(dim=1)
TRAIN, VAL, TEST = slice(120), slice(120, 180), slice(180, None)
HEAD = LinearClassifier(alpha=0.01, standardize=False, tol=1e-10)
NETWORK = nn.Sequential(nn.Identity(), nn.Threshold(1.0, 0.0))  # the second layer has lost most of the signal


def splits(target, x=X):
    return [[(x[rows], target[rows])] for rows in (TRAIN, VAL, TEST)]


def reference(x, y, weight=None, alpha=0.01):
    total = len(x) if weight is None else float(weight.sum())
    return LogisticRegression(C=1 / (alpha * total), tol=1e-10, max_iter=999).fit(x, y, weight)


@pytest.fixture
def fits(monkeypatch):
    """The model, the features and the target of each fit of a classifier."""
    calls, fit = [], LinearClassifier.fit
    monkeypatch.setattr(LinearClassifier, "fit", lambda m, x, y, w: calls.append((m, x, y)) or fit(m, x, y, w))
    return calls


# A label per token


class Tokens(nn.Module):
    def forward(self, values, attention_mask):
        return values


MASK = torch.arange(6) < (2 + torch.arange(40) % 5)[:, None]
TAGS = (2 * Y).view(40, 6).where(torch.arange(6) > 0, -100)  # not 0 to K - 1, and the padding has labels too
KEPT = MASK & (TAGS != -100)
VALUES = X.view(40, 6, 4)


def sentences(rows, tags=TAGS, **more):
    parts = {"values": VALUES, "attention_mask": MASK, "labels": tags} | more
    return [{key: value[k] for key, value in parts.items()} for k in range(40)[rows]]


@pytest.mark.parametrize("weights", [None, "example", "token", "sampler"])
def test_a_tagger_is_the_optimum_on_the_tokens_that_count(weights, tmp_path):
    weight = 1 + torch.arange(240.0).view(40, 6) % 7 if weights == "token" else 1 + torch.arange(40.0) % 3
    more = {"weight": weight} if weights in ("example", "token") else {}
    sampler = WeightedRandomSampler(weight[:25], 25) if weights == "sampler" else None
    train, val = DataLoader(sentences(slice(25), **more), 7, sampler=sampler), DataLoader(sentences(slice(25, 40)), 15)
    each = weight.view(40, -1).expand(40, 6)[:25][KEPT[:25]].double() if weights else None
    theirs = reference(VALUES[:25][KEPT[:25]], TAGS[:25][KEPT[:25]], each)
    for _ in ("computed", "cached"):
        probe = LinearProbe(Tokens(), head=HEAD, pooling="tokens", cache_dir=tmp_path).fit(train, val)
        np.testing.assert_allclose(probe.head.coef_, theirs.coef_, atol=1e-4)
    assert probe.results_.score[0] == pytest.approx(theirs.score(VALUES[25:][KEPT[25:]], TAGS[25:][KEPT[25:]]))
    assert probe.predict(val).tolist() == theirs.predict(VALUES[25:][MASK[25:]]).tolist()


def test_the_tokens_of_an_example_stay_together_and_widen_the_interval(fits):
    copies = {"values": X[:60, None].expand(60, 5, 4), "attention_mask": torch.ones(60, 5)}
    batch = copies | {"labels": Y[:60, None].expand(60, 5)}
    row = LinearProbe(Tokens(), head=HEAD, pooling="tokens").fit([batch], [batch]).results_.iloc[0]
    interval = scipy.stats.binomtest(round(60 * row.score), 60).proportion_ci(method="wilson")
    assert [row.lower, row.upper] == pytest.approx(list(interval))
    LinearProbe(Tokens(), head=LinearClassifier(alpha="cv", alphas=2), pooling="tokens").fit([batch])
    search, x, _ = fits[1]
    assert (len(x), len(np.unique(x, axis=0))) == (48 * 5, 48)
    assert not any(set(x[train, 0]) & set(x[held, 0]) for train, held in search.settings.cv)


def test_tokens_may_have_numbers_or_several_labels():
    numbers, several = LOGITS[:, 0].view(40, 6), (LOGITS > 0).view(40, 6, 3).long().where(KEPT[..., None], -100)
    rows = DataLoader(sentences(slice(40), numbers), 9)
    probe = LinearProbe(Tokens(), head=Ridge(), pooling="tokens").fit(rows, rows)
    assert probe.results_.score[0] == pytest.approx(r2_score(numbers[MASK], probe.predict(rows)))
    with pytest.warns(UserWarning, match="-100 as a number"):
        probe.fit(DataLoader(sentences(slice(40), TAGS.float()), 9))
    rows = DataLoader(sentences(slice(40), several), 9)
    probe = LinearProbe(Tokens(), head=HEAD, pooling="tokens").fit(rows, rows)
    expected = average_precision_score(several[KEPT], probe.head.predict_proba(VALUES[KEPT]))
    assert probe.results_.score[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "batches", "words"),
    [
        ({}, DataLoader(sentences(slice(40), (TAGS > 0).long()), 9), 'set pooling="tokens"'),
        ({"pooling": "tokens"}, DataLoader(sentences(slice(40), Y), 9), r"labels of the shape \(9, 6\)"),
        ({"pooling": "tokens"}, DataLoader(sentences(slice(40), TAGS * 0 - 100), 9), "no token with a label"),
        ({"pooling": "tokens"}, [(VALUES, TAGS[:, 1:])], "240 tokens for a batch with 200"),
        ({"pooling": "tokens"}, [(X[:40], TAGS)], r"\(batch, tokens, features\)"),
        ({}, [(X, Y, None, X[:, :3])], "no offsets"),
        ({"shots": 200}, [(X, Y)], "Lower shots"),
        ({"shots": [1, 0]}, [], "at least 1"),
        ({"shots": 1, "head": Ridge()}, [], "needs a classifier"),
    ],
)
def test_bad_input_is_named(options, batches, words):
    with pytest.raises(InputError, match=words):
        LinearProbe(Tokens() if isinstance(batches, DataLoader) else nn.Identity(), **options).fit(batches)


def test_max_pooling_takes_each_channels_largest_value():
    maps = X.view(10, 6, 4, 4)
    found = LinearProbe(nn.Identity(), pooling="max").features(maps, "output")
    assert torch.equal(found, nn.functional.adaptive_max_pool2d(maps, 1).flatten(1))


# Test rows and few examples


def test_the_test_rows_are_read_once_and_choose_nothing(fits):
    class Watched(list):
        def __iter__(self):
            reads.append(len(fits))
            return super().__iter__()

    reads, alphas, (train, val, test) = [], [10, 0.3, 0.01, 1e-5], splits(Y)
    head = LinearClassifier(alpha="cv", alphas=alphas, standardize=False)
    probe = LinearProbe(NETWORK, ["1", "0"], head, alpha_from="validation").fit(train, val, test_loader=Watched(test))
    assert reads == [len(fits)]
    models = [reference(X[TRAIN], Y[TRAIN], alpha=alpha) for alpha in alphas]
    best = np.argmin([log_loss(Y[VAL], model.predict_proba(X[VAL])) for model in models])
    assert (probe.test_["layer"], probe.head.alpha_) == ("0", alphas[best])
    right = round(60 * models[best].score(X[TEST], Y[TEST]))
    expected = [right / 60, *scipy.stats.binomtest(right, 60).proportion_ci(method="wilson")]
    assert [probe.test_[name] for name in ("score", "lower", "upper")] == pytest.approx(expected)
    assert probe.fit(train, val).test_ is None


def test_few_shot_scores_come_from_k_rows_of_each_class(fits):
    train, val, test = splits(Y.where(torch.arange(240) >= 30, -100))
    head = LinearClassifier(**HEAD.arguments | {"ignore_index": -100})
    table = LinearProbe(NETWORK, ["0", "1"], head, shots=[5, 2], seeds=3).fit(train, val, test_loader=test).few_shot_
    assert list(zip(table.shots, table.layer, strict=True)) == [(2, "0"), (2, "1"), (5, "0"), (5, "1")]
    small, large = fits[1:4], fits[4:7]
    assert [np.bincount(y).tolist() for *_, y in small + large] == [[2] * 3] * 3 + [[5] * 3] * 3
    assert all(set(a[1][:, 0]) < set(b[1][:, 0]) for a, b in zip(small, large, strict=True))
    assert len({x.tobytes() for _, x, _ in large}) == 3
    for prefix, rows in (("", VAL), ("test_", TEST)):
        scores = pd.Series([reference(x, y).score(X[rows], Y[rows]) for _, x, y in large])
        assert table.loc[2, [f"{prefix}mean", f"{prefix}std"]].tolist() == pytest.approx([scores.mean(), scores.std()])
    assert table.test_mean.isna().tolist() == [False, True, False, True]


@pytest.mark.parametrize("alpha_from", ["folds", "validation"])
@pytest.mark.parametrize("target", [Y, (LOGITS > 1).float(), LOGITS.softmax(dim=1)])
def test_alpha_is_chosen_for_any_labels_and_any_k(target, alpha_from):
    head = LinearClassifier(alpha="cv", alphas=[1, 0.01])
    probe = LinearProbe(nn.Identity(), head=head, shots=[1, 2], seeds=2, alpha_from=alpha_from, control=True)
    row = probe.fit([(X, target)]).results_.iloc[0]
    assert row.alpha == 0.01
    assert max(row.control, row.baseline) < row.lower < row.score < row.upper
    assert (probe.few_shot_["mean"] > row.baseline).all()


# Other labels


def test_several_labels_are_scored_by_mean_average_precision():
    target = (LOGITS > 0).long()
    target[120:130] = -100
    probe = LinearProbe(nn.Identity(), head=HEAD).fit(*splits(target)[:2])
    scores = np.column_stack([reference(X[TRAIN], y).decision_function(X[130:180]) for y in target[TRAIN].T])
    truth, row = target[130:180].numpy(), probe.results_.iloc[0]
    assert probe.metric == "mean_average_precision"
    assert [row.score, row.baseline] == pytest.approx([average_precision_score(truth, scores), truth.mean()])
    left_out = [average_precision_score(np.delete(truth, k, 0), np.delete(scores, k, 0)) for k in range(50)]
    assert row.score - row.lower == pytest.approx(2 * np.sqrt(49 * np.var(left_out)), rel=0.3)
    assert probe.figure().axes[0].get_ylabel() == "validation mean average precision"


def test_probabilities_are_scored_against_their_likeliest_class():
    shares = LOGITS.softmax(dim=1)
    row = LinearProbe(nn.Identity(), head=HEAD).fit(*splits(shares)[:2]).results_.iloc[0]
    theirs = reference(X[TRAIN].repeat_interleave(3, dim=0), [0, 1, 2] * 120, shares[TRAIN].ravel())
    assert [row.score, row.baseline] == pytest.approx([theirs.score(X[VAL], Y[VAL]), np.bincount(Y[VAL]).max() / 60])


def test_ignored_rows_count_nowhere_and_an_unknown_label_is_an_error():
    target, head = Y.clone(), LinearClassifier(alpha=0.01, ignore_index=9)
    target[::2], target[121] = 9, 7
    marked = LinearProbe(nn.Identity(), head=head).fit(*splits(target)[:2])
    without = LinearProbe(nn.Identity(), head=head).fit(*([(x[1::2], y[1::2])] for ((x, y),) in splits(target)[:2]))
    pd.testing.assert_frame_equal(marked.results_, without.results_, atol=1e-6)
    assert marked.results_.score[0] == pytest.approx((marked.predict(X[121:180:2]) == target[121:180:2]).sum() / 30)


# Left padding


class Positions(nn.Module):
    """Its output is that of the last position, so it relies on left padding."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Identity()

    def forward(self, values, attention_mask, position_ids=None):
        positions = torch.arange(values.shape[1])[None] if position_ids is None else position_ids
        return self.tokens(values + positions[..., None])[:, -1]


LEFT = {"values": VALUES, "attention_mask": MASK.flip(1)}
ALONE = [values[mask] + torch.arange(mask.sum())[:, None] for values, mask in zip(*LEFT.values(), strict=True)]


@pytest.mark.parametrize(
    ("pooling", "pool"), [("mean", lambda x: x.mean(0)[None]), ("last", lambda x: x[-1:]), ("tokens", lambda x: x)]
)
def test_left_padding_does_not_move_the_positions(pooling, pool):
    with warnings.catch_warnings(action="error"):
        found = LinearProbe(Positions(), "tokens", pooling=pooling).features(LEFT, "tokens")
    torch.testing.assert_close(found, torch.cat([pool(each) for each in ALONE]))


def test_a_network_that_needs_its_left_padding_keeps_it():
    probe, positions = LinearProbe(Positions()), LEFT["attention_mask"].cumsum(dim=1) - 1
    with pytest.warns(UserWarning, match='padded on the left.*"output"'):
        torch.testing.assert_close(probe.features(LEFT, "output"), VALUES[:, -1] + 5)
    with warnings.catch_warnings(action="error"):
        found = probe.features(LEFT | {"position_ids": positions}, "output")
    torch.testing.assert_close(found, torch.stack([each[-1] for each in ALONE]))


# Saving, and the command


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (Y, {"head": HEAD, "shots": 2, "seeds": 2, "control": True}),
        ((LOGITS > 0).float(), {"head": HEAD}),
        (LOGITS, {"head": Ridge(alpha="auto", alpha_per_target=True), "level": 0.9}),
    ],
)
def test_a_saved_probe_predicts_reports_and_refits_as_before(target, options, tmp_path):
    train, val, test = splits(target)
    probe = LinearProbe(NETWORK, "*", **options).fit(train, val, test_loader=test)
    probe.save(path := tmp_path / "probe.ckpt")
    assert torch.load(path, weights_only=True)["probe"]["format"] == 1
    assert torch.equal(torchlin.load(path).predict(X), probe.predict(X))
    loaded = LinearProbe.load(path, NETWORK)
    for _ in ("loaded", "refitted"):
        assert all(torch.equal(loaded.predict(X, layer), probe.predict(X, layer)) for layer in "01")
        assert (loaded.metric, loaded.test_, loaded.head.report_.converged) == (probe.metric, probe.test_, True)
        assert loaded.results_.equals(probe.results_)
        assert str(loaded.few_shot_) == str(probe.few_shot_)
        loaded.fit(train, val, test_loader=test)


def test_loading_says_what_does_not_match(tmp_path):
    network, path = nn.Linear(4, 4), tmp_path / "probe.ckpt"
    probe = LinearProbe(network, head=HEAD, pooling=torch.tanh).fit(DataLoader(TensorDataset(X, Y), 99))
    probe.save(path)
    with pytest.raises(InputError, match="pooling function"):
        LinearProbe.load(path, network)
    with pytest.warns(UserWarning, match="weights.*differ"):
        LinearProbe.load(path, nn.Linear(4, 4), pooling=torch.tanh)
    torch.save(torch.load(path, weights_only=True) | {"probe": {"format": 2}}, path)
    with pytest.raises(InputError, match="Upgrade"):
        LinearProbe.load(path, network)
    torchlin.save(probe.head, path)
    with pytest.raises(InputError, match="no probe"):
        LinearProbe.load(path, network)


def labelled_rows():
    parts = (TensorDataset(X[rows], (LOGITS[rows] > 0).float()) for rows in (TRAIN, VAL, TEST))
    return LightningDataModule.from_datasets(*parts, batch_size=60)


def test_the_command_reports_several_labels_shots_and_a_test_score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    parts = f"--backbone.class_path=torch.nn.Identity --data.class_path={__name__}.labelled_rows --model.alpha=0.01"
    assert main(f"probe {parts} --probe.shots=[2,4] --probe.seeds=2 --probe.test=true".split()) == 0
    (file,) = Path().rglob("summary.json")
    summary, probe = (
        json.loads(file.read_text()),
        LinearProbe.load(file.parent / "checkpoints/best.ckpt", nn.Identity()),
    )
    expected = average_precision_score(LOGITS[TEST] > 0, probe.predict_proba(X[TEST]))
    assert (summary["metric"], summary["test"]["score"]) == ("mean_average_precision", pytest.approx(expected))
    assert [row["shots"] for row in summary["few_shot"]] == [2, 4]
    assert f"{summary['few_shot'][1]['test_mean']:.3f} ±" in capsys.readouterr().out
