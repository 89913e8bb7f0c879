"""A pretrained model from the hub. It is downloaded once, and is 90 MB."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from torchlin import LinearClassifier, LinearProbe


@pytest.fixture
def minilm(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, f"{sys.prefix}/hub"])  # where `make test` installs transformers
    example = pytest.importorskip("examples.probe_text", reason="transformers is not installed")

    try:
        backbone, tokenizer = (
            kind.from_pretrained(example.MODEL) for kind in (example.AutoModel, example.AutoTokenizer)
        )
    except OSError as error:
        pytest.skip(f"{example.MODEL} cannot be downloaded: {error}")
    return example, backbone, tokenizer


def test_a_probe_of_minilm_is_as_good_as_scikit_learn_at_any_batch_size(minilm):
    example, backbone, tokenizer = minilm
    rows, alpha = example.docstrings(per_package=20), 1e-3
    labels, head = [label for _, label in rows], LinearClassifier(alpha=alpha, standardize=False)
    probes = [LinearProbe(backbone, head=head).fit(example.loader(rows, tokenizer, size)) for size in (3, 100)]

    with torch.no_grad():  # one text at a time has no padding
        tokens = (tokenizer(text, truncation=True, max_length=48, return_tensors="pt") for text, _ in rows)
        features = np.stack([backbone(**each).last_hidden_state[0].mean(dim=0).double() for each in tokens])
    theirs = LogisticRegression(C=1 / (len(rows) * alpha), tol=1e-8, max_iter=1000).fit(features, labels)
    objective = log_loss(labels, theirs.predict_proba(features)) + alpha / 2 * np.square(theirs.coef_).sum()
    for probe in probes:
        assert probe.head.report_.converged
        assert probe.head.report_.objective == pytest.approx(objective, rel=2e-6)


def test_the_tagging_example_runs_and_left_padding_changes_no_token(minilm):
    page = (Path(__file__).parents[2] / "docs/probes.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    exec(code.replace("lines[::2], lines[1::2]", "lines[::6], lines[1::6]"), names := {})
    probe, tokenizer = names["probe"], names["tokenizer"]
    assert probe.results_.converged.all()
    assert probe.results_.score.max() > probe.results_.baseline[0] + 0.2
    texts = ["x = 1", "return self.state  # not yet read"]
    with torch.no_grad():
        alone = [probe.backbone(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    padded = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
    torch.testing.assert_close(probe.features(padded, "output"), torch.cat(alone), rtol=0, atol=1e-4)
