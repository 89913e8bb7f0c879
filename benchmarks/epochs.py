"""The cost of one epoch of the stochastic methods."""

import logging
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from lightning.pytorch import LightningModule, Trainer
from sklearn.linear_model import SGDRegressor
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.datasets import load
from benchmarks.race import Result, fastest
from torchlin import Ridge
from torchlin.data import ArrayDataModule

ALPHA = 1e-4
REAL_ROWS = {f"sgd_20_epochs_{source}": source for source in ("news", "a9a", "flights")}


class Plain(LightningModule):
    """Ridge regression as people write it by hand."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(features, 1)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        x, y = batch
        loss = torch.nn.functional.mse_loss(self.linear(x)[:, 0], y) + ALPHA / 2 * self.linear.weight.square().sum()
        self.log("loss/train", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


def sgd_epoch(seed: int, size: float, repeats: int) -> Result:
    return _race_sgd("sgd_epoch", *_rows(seed, size), repeats)


def sgd_epoch_sparse(seed: int, size: float, repeats: int) -> Result:
    return _race_sgd("sgd_epoch_sparse", *_sparse_rows(seed, size), repeats)


def sgd_20_epochs_sparse(seed: int, size: float, repeats: int) -> Result:
    """Over so many epochs, what a fit does only once counts for little."""
    return _race_sgd("sgd_20_epochs_sparse", *_sparse_rows(seed, size), repeats, epochs=20)


def sgd_on_real_rows(name: str, folder: Path | None, repeats: int) -> Result:
    """20 epochs of least squares on one of `REAL_ROWS`, whose first class is told from the others."""
    X, y = load(REAL_ROWS[name], folder)
    return _race_sgd(name, sp.csr_array(X).sorted_indices(), (y == 0).astype(float), repeats, epochs=20)


def _race_sgd(name: str, X: np.ndarray | sp.csr_array, y: np.ndarray, repeats: int, epochs: int = 1) -> Result:
    settings = {"alpha": ALPHA, "solver": "sgd", "max_iter": epochs, "solver_options": {"batch_size": 1}}
    if Ridge(**settings).fit(X, y).report_.iterations != epochs:
        raise RuntimeError(f"torchlin did not run all {epochs} epochs of {name}.")
    ours = fastest(lambda: Ridge(**settings).fit(X, y), repeats)
    theirs = fastest(lambda: SGDRegressor(alpha=ALPHA / 2, max_iter=epochs, tol=None).fit(X, y), repeats)
    return Result(name, "{:,} × {:,}".format(*X.shape), ours, "SGDRegressor", theirs, "batch 1")


def autograd_epoch(seed: int, size: float, repeats: int) -> Result:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    X, y = (torch.tensor(values, dtype=torch.float32) for values in _rows(seed, size))

    def train(model: LightningModule, rows: object) -> None:
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        Trainer(max_epochs=1, accelerator="cpu", logger=False, **quiet).fit(model, rows)

    def module() -> ArrayDataModule:
        return ArrayDataModule(X, y, val_fraction=0, test_fraction=0, batch_size=32)

    ours = fastest(lambda: train(Ridge(alpha=ALPHA, solver="autograd"), module()), repeats)
    theirs = fastest(lambda: train(Plain(50), DataLoader(TensorDataset(X, y), 32, shuffle=True)), repeats)
    return Result("autograd_epoch", f"{len(X):,} × 50", ours, "plain LightningModule", theirs, "batch 32")


def _rows(seed: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((int(100_000 * size), 50))
    return X, X @ rng.standard_normal(50) + rng.standard_normal(len(X))


def _sparse_rows(seed: int, size: float) -> tuple[sp.csr_array, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = sp.random_array((int(100_000 * size), 100_000), density=3e-4, format="csr", rng=rng)
    return X, X @ rng.standard_normal(100_000) + rng.standard_normal(X.shape[0])
