"""Probes the layers of DINOv2 on handwritten digits. It needs `pip install transformers`, and downloads the model.

The network never saw a label, yet a linear model on its features reads the digits. Shuffled labels stay at chance.
`torchlin probe --config examples/probe_images.yaml` does the same from a config.
"""

import sys

import torch
from lightning.pytorch import LightningDataModule
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModel

from torchlin import LinearProbe

LAYERS = ["embeddings", "encoder.layer.2", "encoder.layer.5", "encoder.layer.8", "output"]


class Digits(LightningDataModule):
    """scikit-learn's 8 × 8 digits, enlarged to a whole number of the network's 14-pixel patches."""

    def __init__(self, pixels: int = 56, batch_size: int = 64) -> None:
        super().__init__()
        digits = load_digits()
        grey = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
        images = torch.nn.functional.interpolate(grey, pixels, mode="bilinear").expand(-1, 3, -1, -1)
        self.rows = (images - 0.45) / 0.225, torch.tensor(digits.target)  # about ImageNet's mean and spread
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(*(values[:1200] for values in self.rows)), batch_size=self.batch_size)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(*(values[1200:] for values in self.rows)), batch_size=self.batch_size)


def main(output: str = "probe_images.png") -> None:
    data, backbone = Digits(), AutoModel.from_pretrained("facebook/dinov2-small")
    probe = LinearProbe(backbone, LAYERS, control=True).fit(data.train_dataloader(), data.val_dataloader())
    print(probe.results_.to_string(index=False, float_format="{:.3g}".format))
    probe.figure().savefig(output, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
