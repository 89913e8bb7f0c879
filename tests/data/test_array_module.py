import warnings

import numpy as np
import pytest
import scipy.sparse
import torch
from lightning.pytorch import LightningModule, Trainer

from torchlin.data import ArrayDataModule
from torchlin.errors import InputError

X = np.arange(200.0).reshape(100, 2)
ROW = np.arange(100.0)


def ready(*arrays, **options):
    data = ArrayDataModule(*arrays, **options)
    data.setup()
    return data


def rows(data, split):
    return (data.splits[split].features[:, 0] / 2).long().tolist()


class Recorder(LightningModule):
    def __init__(self, task=None):
        super().__init__()
        self.task = task
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen, self.validated = {}, 0

    def training_step(self, batch, _):
        self.seen.setdefault(self.current_epoch, []).extend(batch[1].tolist())
        return self.weight**2

    def validation_step(self, batch, _):
        self.validated += len(batch[1])

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer(epochs=1):
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(max_epochs=epochs, accelerator="cpu", logger=False, num_sanity_val_steps=0, **quiet)


def test_splits_partition_the_rows_in_the_given_shares():
    data = ready(X, ROW, ROW + 1)
    assert [len(rows(data, split)) for split in ("train", "val", "test")] == [70, 20, 10]
    assert sorted(rows(data, "train") + rows(data, "val") + rows(data, "test")) == list(range(100))
    for split, batches in data.splits.items():
        assert batches.target.tolist() == (batches.weight - 1).tolist() == rows(data, split)


def test_setup_twice_keeps_the_loaders():
    data = ready(X, ROW)
    splits = dict(data.splits)
    data.setup("test")
    assert [data.train_dataloader(), data.val_dataloader(), data.test_dataloader()] == list(splits.values())


def test_seed_comes_from_the_argument_then_seed_everything_then_zero(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    zero, seven = rows(ready(X, ROW, seed=0), "val"), rows(ready(X, ROW, seed=7), "val")
    assert rows(ready(X, ROW), "val") == zero != seven
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert rows(ready(X, ROW), "val") == seven
    assert rows(ready(X, ROW, seed=0), "val") == zero


def test_test_rows_do_not_depend_on_the_validation_share():
    assert rows(ready(X, ROW, val_fraction=0), "test") == rows(ready(X, ROW, val_fraction=0.5), "test")


@pytest.mark.parametrize("seed", range(5))
def test_classes_keep_their_shares_and_all_reach_training(seed):
    data = ready(X, [0] * 77 + [1] * 20 + [2] * 2 + [3], seed=seed)
    assert set(data.splits["train"].target.tolist()) == {0, 1, 2, 3}
    assert (data.splits["val"].target == 1).sum() == 4
    assert (data.splits["test"].target == 1).sum() == 2


def test_text_labels_become_positions_and_others_stay():
    data = ready(X[:3], np.array(["b", "a", "b"]), val_fraction=0, test_fraction=0)
    assert data.classes == ["a", "b"]
    assert type(data.classes[0]) is str
    assert data.splits["train"].target.tolist() == [1, 0, 1]
    for labels in ([-1, 1, 1], [True, False, True]):
        data = ready(X[:3], labels, val_fraction=0, test_fraction=0)
        assert (data.classes, data.task) == (None, "classification")
        assert data.splits["train"].target.tolist() == labels


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        (X.astype(np.float32), torch.float32),
        (X.astype(np.uint32), torch.float64),
        (X.tolist(), torch.float64),
        (X[::-1], torch.float64),
        (torch.tensor(X, dtype=torch.bfloat16, requires_grad=True), torch.bfloat16),
        (scipy.sparse.csc_array(X.astype(np.float32)), torch.float32),
        (torch.tensor(X).to_sparse(), torch.float64),
    ],
)
def test_floating_type_is_kept(features, dtype):
    x, y = next(iter(ready(features, np.column_stack([ROW, ROW])).train_dataloader()))
    assert (x.dtype, x.shape, y.shape, x.requires_grad) == (dtype, (32, 2), (32, 2), False)


def spoiled(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((spoiled(X, (7, 1), np.nan), ROW), {}, "X holds NaN at row 7, column 1"),
        ((scipy.sparse.csr_matrix(spoiled(X, (7, 1), -np.inf)), ROW), {}, "X holds infinity at row 7, column 1"),
        ((X, spoiled(ROW, 3, np.inf)), {}, "y holds infinity at row 3"),
        ((X[:2], ["a", np.nan]), {}, "y holds nan at row 1"),
        ((X, ROW[:99]), {}, r"100 rows, but y has shape \(99,\)"),
        ((X, ROW, ROW[:99]), {}, "sample_weight has shape"),
        ((X, ROW, spoiled(ROW, 5, -1)), {}, "negative at row 5"),
        ((ROW, ROW), {}, "reshape"),
        (([[1, 2], [3]], [1, 2]), {}, "rectangular"),
        ((X, X), {"task": "classification"}, "With a column per class"),
        ((X, ROW), {"task": "classification"}, "100 rows in 100 classes"),
        ((X, ["a", "b"] * 50), {"task": "regression"}, "Regression needs numbers"),
        ((X[:2], ROW[:2]), {}, "too few"),
        ((X, ROW), {"val_fraction": 20}, "val_fraction must be"),
        ((X, ROW), {"val_fraction": 0.5, "test_fraction": 0.5}, "no rows to train on"),
    ],
)
def test_bad_input_is_named(arrays, options, message):
    with pytest.raises(InputError, match=message):
        ready(*arrays, **options)


def test_trainer_skips_empty_splits_without_a_warning():
    model, data = Recorder(), ArrayDataModule(X, ROW, val_fraction=0, test_fraction=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer().fit(model, data)
        trainer().test(model, data, verbose=False)
    assert (len(model.seen[0]), model.validated) == (100, 0)
    assert not [warning for warning in caught if "length" in str(warning.message)]


def test_task_comes_from_the_trainers_model():
    model, data = Recorder("classification"), ArrayDataModule(X, ROW % 2)
    trainer().fit(model, data)
    assert (data.task, model.validated) == ("classification", 20)


def test_regressor_is_never_given_positions_of_text_labels():
    with pytest.raises(InputError, match="Regression needs numbers"):
        trainer().fit(Recorder("regression"), ready(X, ["a", "b"] * 50))


def test_resumed_run_sees_the_rows_in_the_same_order(tmp_path):
    unbroken, resumed, interrupted = Recorder(), Recorder(), trainer(2)
    trainer(4).fit(unbroken, ArrayDataModule(X, ROW))
    interrupted.fit(Recorder(), ArrayDataModule(X, ROW))
    interrupted.save_checkpoint(tmp_path / "last.ckpt")
    trainer(4).fit(resumed, ArrayDataModule(X, ROW), ckpt_path=tmp_path / "last.ckpt")
    assert resumed.seen == {2: unbroken.seen[2], 3: unbroken.seen[3]}
    assert unbroken.seen[2] != unbroken.seen[3]
