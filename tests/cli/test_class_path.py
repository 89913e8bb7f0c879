import json
import sys
from pathlib import Path

import pytest

from torchlin import load

MODULE = """
import torch
from lightning.pytorch import LightningDataModule

class Pictures(LightningDataModule):
    def __init__(self, rows):
        super().__init__()
        self.count = rows

    def setup(self, stage):
        images = torch.rand(self.count, 2, 2, generator=torch.Generator().manual_seed(0))
        self.rows = [{"scan": image, "grade": "high" if image.sum() > 2 else "low"} for image in images]

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.rows[20:], batch_size=16, shuffle=True)

    def val_dataloader(self):
        return torch.utils.data.DataLoader(self.rows[:20], batch_size=16)

def network(width):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, width))
"""
DATA = "data: {class_path: their_code.Pictures, init_args: {rows: 100}}\n"
MODEL = "model: {loss: logistic, alpha: 0.001, batch_keys: [scan, grade]}\n"


@pytest.fixture(autouse=True)
def their_code(torchlin, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "their_code", raising=False)
    Path("their_code.py").write_text(MODULE)


def test_a_config_names_their_datamodule(torchlin):
    Path("my.yaml").write_text(MODEL + DATA)
    run = torchlin("train --config my.yaml --data.init_args.rows=120")
    assert run.summary["rows"] == {"train": 100, "val": 20, "test": 0}
    assert (run.summary["classes"], run.summary["converged"]) == (["high", "low"], True)
    assert run.summary["metrics"]["val"]["accuracy"] >= 0.9
    assert torchlin(f"train --config {run.folder}/config.yaml").summary["objective"] == run.summary["objective"]
    assert "their_code.Nothing" in torchlin("train --config my.yaml --data.class_path=their_code.Nothing", status=1).err


def test_probing_takes_a_config(torchlin):
    backbone = "backbone: {class_path: their_code.network, init_args: {width: 1}}\nprobe: {layers: [1, 0]}\n"
    Path("my.yaml").write_text(MODEL + DATA + backbone)
    run = torchlin("probe --config my.yaml --probe.control=true")
    summary = json.loads((run.folder / "summary.json").read_text())
    assert (summary["best_layer"], [row["features"] for row in summary["layers"]]) == ("0", [1, 4])
    assert load(run.folder / "checkpoints/best.ckpt").report_.objective == summary["layers"][1]["objective"]
    assert (run.folder / "layers.png").read_bytes().startswith(b"\x89PNG")
    assert "no layer '7'" in torchlin("probe --config my.yaml --probe.layers=7", status=1).err
