"""Fits under a Trainer, each of which returns its figures. `torchrun` runs this file in two processes."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils import data

import torchlin
from torchlin.callbacks import Checkpoints
from torchlin.data import ArrayDataModule, TableDataModule

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
generator = np.random.default_rng(0)
X = torch.tensor(generator.standard_normal((201, 5)) + 3)
Y = X @ torch.arange(5.0).double() + torch.tensor(generator.standard_normal(201))
X, Y = X[Y.argsort()], Y.sort().values
LABELS = torch.bucketize(Y + torch.tensor(generator.standard_normal(201)), Y[[60, 170]])
WEIGHT = torch.tensor(generator.integers(1, 4, 201)).double()


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "max_epochs": 60}
    return Trainer(accelerator="cpu", devices=SIZE, enable_model_summary=False, **quiet | options)


def loader(*tensors, **options):
    return data.DataLoader(data.TensorDataset(*tensors), 16, **options)


def figures(model, run, **more):
    logged = {name: float(value) for name, value in run.callback_metrics.items() if name.endswith(("train", "val"))}
    return {"coef": model.coef_, "objective": model.report_.objective} | logged | more


def an_odd_number_of_rows_is_not_padded(folder):
    model, run = torchlin.Lasso(alpha=0.1, tol=1e-12), trainer()
    run.fit(model, loader(X, Y, WEIGHT, shuffle=True, drop_last=True), loader(X[:33], Y[:33]))
    found = figures(model, run)
    return found | run.test(model, loader(X[:1], Y[:1]), verbose=False)[0]


def one_rank_never_sees_a_class(folder):
    model, run = torchlin.LogisticRegression(alpha=0.01, tol=1e-12), trainer(use_distributed_sampler=False)
    own = slice(None) if SIZE == 1 else slice(*[0, 40, 201][RANK:][:2])
    run.fit(model, loader(X[own], LABELS[own]), loader(X[own], LABELS[own]))
    return figures(model, run)


class OnRankZero(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True) if RANK == 0 else iter(())


def one_shard_is_empty(folder):
    model, run = torchlin.Ridge(alpha=0.1), trainer()
    run.fit(model, data.DataLoader(OnRankZero(), 16), data.DataLoader(OnRankZero(), 16))
    return figures(model, run)


def a_line_search_agrees(folder):
    model, run = torchlin.Ridge(alpha=0.1, solver="autograd", solver_options={"optimizer": "LBFGS"}), trainer()
    run.fit(model, ArrayDataModule(X, Y, WEIGHT, batch_size=500))
    return figures(model, run)


def autograd_sums_the_gradients_of_uneven_shards(folder):
    model, run = torchlin.Ridge(alpha=0.1, solver="autograd", lr=0.1), trainer(max_epochs=3)
    run.fit(model, data.DataLoader(OnRankZero(), 500))
    return figures(model, run)


class Pulled(torchlin.Ridge):
    def training_step(self, batch, batch_idx=0):
        return super().training_step(batch, batch_idx) + 50 * (self.penalised_weights()[0, 0] - 2) ** 2


def a_subclass_trains_on_its_own_step(folder):
    model, run = Pulled(alpha=0.1), trainer(max_epochs=3)
    run.fit(model, ArrayDataModule(X, Y, WEIGHT, batch_size=500))
    assert model.report_.gap is None
    return figures(model, run)


def levels_and_threshold_come_from_all_rows(folder):
    model, run = torchlin.LogisticRegression(alpha=0.01, threshold="f1", tol=1e-12), trainer()
    run.fit(model, TableDataModule(folder / "rows.csv", "y", on_disk=True, cache_dir=str(folder / "cache")))
    return figures(model, run, threshold=model.threshold_)


def each_process_prepares_its_own_files(folder):
    model, run = torchlin.Ridge(alpha=0.01), trainer()
    data = TableDataModule(folder / "parts", "y", on_disk=True, cache_dir=str(folder / "cache"))
    run.fit(model, data)
    assert data.notices[-1].endswith(f"-{RANK + 1}of2.") == (SIZE == 2)
    return figures(model, run)


def a_resumed_run_repeats(folder):
    def fit(name, stop=None, **options):
        model = torchlin.Lasso(alpha=0.1, solver="autograd")
        stopping = LambdaCallback(
            on_train_epoch_end=lambda run, _: setattr(run, "should_stop", run.current_epoch == stop)
        )
        run = trainer(max_epochs=5, enable_checkpointing=True, callbacks=[stopping, Checkpoints(folder / name)])
        run.fit(model, loader(X, Y), **options)
        return model.coef_

    whole, broken = fit(f"whole{SIZE}"), fit(name := f"broken{SIZE}", stop=1)
    assert (whole != broken).any()
    assert (whole == fit(name, ckpt_path=folder / name / "last.ckpt")).all()
    return {}


def an_error_in_one_rank_is_raised_in_all(folder):
    class Broken(data.IterableDataset):
        def __iter__(self):
            if RANK == SIZE - 1:
                raise OSError("the disk is gone")
            return zip(X, Y, strict=True)

    try:
        trainer().fit(torchlin.Ridge(), data.DataLoader(Broken(), 16))
    except (OSError, torchlin.TorchlinError) as error:
        return {"is_named": float("the disk is gone" in str(error))}


SCENARIOS = [
    an_odd_number_of_rows_is_not_padded,
    one_rank_never_sees_a_class,
    one_shard_is_empty,
    a_line_search_agrees,
    autograd_sums_the_gradients_of_uneven_shards,
    a_subclass_trains_on_its_own_step,
    levels_and_threshold_come_from_all_rows,
    each_process_prepares_its_own_files,
    a_resumed_run_repeats,
    an_error_in_one_rank_is_raised_in_all,
]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / f"{RANK}.pickle").write_bytes(pickle.dumps([scenario(folder) for scenario in SCENARIOS]))
