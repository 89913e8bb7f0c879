import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from sklearn.linear_model import Ridge
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchlin import LinearRegressor, load
from torchlin.callbacks import EpochProgress, TensorBoard
from torchlin.cli.summary import feature_deviations
from torchlin.data import TableDataModule
from torchlin.models.fitting import fit

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))
HOUSES = "--data.source=houses.csv --data.target=price"


def test_the_main_job_writes_its_run_folder_and_says_what_to_do_next(torchlin):
    run = torchlin("train --config ridge.yaml")
    assert run.folder == Path("lightning_logs/ridge/version_0")
    assert run.err == ""
    summary, model = run.summary, load(run.folder / "checkpoints/best.ckpt")
    assert summary["solver"] == "autograd"
    assert summary["rows"] == {"train": 310, "val": 88, "test": 44}
    assert list(summary["coefficients"].values()) == model.coef_.tolist()

    events = EventAccumulator(str(run.folder)).Reload()
    tags = {"loss/train", "loss/val", "objective/value", "objective/gap", "lr", "r2/val", "r2/test", "final/r2/val"}
    assert tags <= set(events.Tags()["scalars"])
    assert {"custom_scalars", "hparams"} <= {meta.plugin_data.plugin_name for meta in events.summary_metadata.values()}
    losses = events.Scalars("loss/val")
    assert [point.step for point in losses] == list(range(summary["epochs"]))
    assert summary["metrics"]["val"]["loss"] == pytest.approx(min(point.value for point in losses), rel=1e-6)
    assert torch.load(run.folder / "checkpoints/last.ckpt", weights_only=True)["epoch"] + 1 == summary["epochs"]
    for words in ("constant", "bmi", "Training ended", "optimum", "tensorboard --logdir", "torchlin predict"):
        assert words in run.out


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_each_config_learns_its_own_data_and_another_file(torchlin, houses, config):
    summary = torchlin("train --config", config.name).summary
    assert summary["metrics"]["val"]["loss"] < 0.85 * summary["constant_metrics"]["val"]["loss"]
    if "series" in summary:  # houses are no series
        return
    target, metric = ("city", "accuracy") if summary["classes"] else ("price", "r2")
    run = torchlin(f"train --config {config.name} --data.source=houses.csv --data.target={target}")
    assert run.summary["metrics"]["val"][metric] > 0.85
    assert run.err == ""


def test_the_summary_holds_the_optimum_and_an_honest_constant(torchlin, houses):
    flags = "--model.solver=auto --model.standardize=false --model.alpha=0.1 --data.val_fraction=0"
    run = torchlin(f"train --config ridge.yaml {HOUSES} {flags} --data.test_fraction=0")
    features = np.column_stack([houses.area, houses.city == "Bergen", houses.city == "Oslo"])
    expected = Ridge(alpha=300 * 0.1 / 2).fit(features, houses.price)
    summary = run.summary
    assert summary["coefficients"] == pytest.approx(
        dict(zip(["area", "city=Bergen", "city=Oslo"], expected.coef_, strict=True))
    )
    assert summary["intercept"] == pytest.approx(expected.intercept_)
    assert summary["converged"]
    assert summary["constant_metrics"]["train"]["loss"] == pytest.approx(houses.price.var(ddof=0))
    assert summary["metrics"]["val"] == summary["metrics"]["test"] == {}
    assert run.out.index("area") < run.out.index("city=Oslo")  # its coefficient is smaller, but its effect is larger


def test_several_outputs_and_sparse_rows_are_summarised(torchlin):
    summary = torchlin("train --config logistic.yaml --data.source=iris").summary
    assert summary["classes"] == ["setosa", "versicolor", "virginica"]
    assert np.shape(list(summary["coefficients"].values())) == (4, 3)
    assert len(torchlin("train --config huber.yaml --data.source=linnerud").summary["intercept"]) == 3
    Path("rows.svm").write_text("".join(f"{2 * (i % 2) - 1} {1 + i % 2}:1 3:{i % 5}\n" for i in range(40)))
    assert torchlin("train --config hinge.yaml --data.source=rows.svm").summary["metrics"]["val"]["accuracy"] == 1


def test_the_saved_config_repeats_the_run_and_the_seed_changes_it(torchlin):
    first = torchlin("train --config ridge.yaml --trainer.max_epochs=3 --model.alpha=1e-3").summary
    again = torchlin("train --config lightning_logs/ridge/version_0/config.yaml")
    assert again.folder == Path("lightning_logs/ridge/version_1")
    assert again.summary == first
    assert torchlin("train --config", again.folder / "config.yaml", "--seed_everything=1").summary != first


def test_the_advice_to_solve_exactly_can_be_followed(torchlin):
    line = "train --config sgd.yaml --trainer.max_epochs=2"
    assert "--model.solver=auto" in torchlin(line).out
    run = torchlin(line, "--model.solver=auto")
    assert run.summary["converged"]
    assert "Ignored what the config sets for the solver sgd: model.solver_options." in run.out


def test_early_stopping_is_reported(torchlin):
    run = torchlin("train --config ridge.yaml --early_stopping.patience=2 --early_stopping.min_delta=1e9")
    assert run.summary["epochs"] == 3
    assert "early stopping" in run.out
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["early_stopping"]["patience"] == 2


def test_the_optimizer_and_scheduler_of_the_config_are_used(torchlin):
    flags = "--optimizer=Adam --optimizer.lr=0.08 --lr_scheduler=StepLR --lr_scheduler.step_size=1"
    run = torchlin(f"train --config ridge.yaml {flags} --lr_scheduler.gamma=0.5 --trainer.max_epochs=3")
    rates = [point.value for point in EventAccumulator(str(run.folder)).Reload().Scalars("lr")]
    assert rates == pytest.approx([0.08, 0.04, 0.02])
    (optimizer,) = torch.load(run.folder / "checkpoints/last.ckpt", weights_only=True)["optimizer_states"]
    assert "betas" in optimizer["param_groups"][0]


@pytest.mark.parametrize(
    ("number", "status", "epoch"), [(signal.SIGTERM, 143, 3), (signal.SIGINT, 130, 3), (signal.SIGINT, 130, 0)]
)
def test_an_interrupted_run_says_so_and_resumes_to_the_same_weights(torchlin, monkeypatch, number, status, epoch):
    def interrupt(self, trainer, *batch):
        if trainer.current_epoch == epoch:
            signal.raise_signal(number)

    line = "train --config ridge.yaml --trainer.max_epochs=6"
    unbroken = torchlin(line).summary
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with monkeypatch.context() as patch:
        patch.setattr(EpochProgress, "on_train_batch_start", interrupt)
        advice = torchlin(line, status=status).err
    resumed = torchlin(advice.partition("Resume with: torchlin ")[2])
    assert resumed.folder == Path("lightning_logs/ridge/version_1")
    assert resumed.summary == unbroken
    assert [point.step for point in EventAccumulator(str(resumed.folder)).Reload().Scalars("loss/val")] == [*range(6)]


def test_a_run_resumed_under_another_root_leaves_the_first_alone(torchlin):
    first = torchlin("train --config sgd.yaml --trainer.max_epochs=2").folder
    before = (first / "checkpoints/last.ckpt").read_bytes()
    run = torchlin(f"train --ckpt_path={first} --trainer.max_epochs=4 --trainer.default_root_dir=other")
    assert run.folder == Path("other/lightning_logs/sgd/version_0")
    assert run.summary["epochs"] == 4
    assert (first / "checkpoints/last.ckpt").read_bytes() == before
    for flag, cause in (("--model.loss=huber", "model.loss"), ("--data.drop=age", "other columns")):
        assert cause in torchlin(f"train --ckpt_path={first} {flag}", status=1).err
    assert (first / "summary.json").exists()


def test_names_that_look_like_markup_are_printed_as_they_are(torchlin, houses):
    houses.rename(columns={"area": "[/bold]:smile:\x1b[2J"}).to_csv("houses.csv", index=False)
    output = torchlin(f"train --config huber.yaml {HOUSES}").out
    assert r"[/bold]:smile:\x1b[2J" in output
    assert "\x1b" not in output


def test_housing_needs_only_its_file_and_target(torchlin, reference_data):
    source = reference_data / "tables/housing.csv"
    run = torchlin("train --config ridge.yaml --data.target=median_house_value", f"--data.source={source}")
    assert run.summary["metrics"]["val"]["r2"] > 0.6


def test_the_split_is_the_one_that_python_gives(torchlin):
    run = torchlin("train --config huber.yaml --seed_everything=7")
    os.environ.pop("PL_GLOBAL_SEED")
    data = TableDataModule("diabetes", seed=7)
    data.setup()
    rows = data.splits["test"]
    errors = load(run.folder / "checkpoints/best.ckpt").predict(rows.features).flatten() - rows.target.flatten()
    assert run.summary["metrics"]["test"]["mae"] == pytest.approx(float(errors.abs().mean()))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--model.alpha=10", "model.alpha"),
        ("--model.penalty=l1", "model.penalty"),
        ("--data.source=thousands.csv", "other columns or rows"),
        ("--data.drop=city", 'it had "city=Bergen", "city=Oslo"'),
        ("--model.loss=huber", 'model.loss "mse", not "huber"'),
        ("--trainer.max_epochs=2", "max_epochs"),
    ],
)
def test_a_refused_resume_leaves_the_run_as_it_was(torchlin, houses, flag, cause):
    houses.assign(price=houses.price / 1000).to_csv("thousands.csv", index=False)
    folder = torchlin(f"train --config ridge.yaml {HOUSES} --trainer.max_epochs=4").folder
    files = [folder / "summary.json", folder / "config.yaml", *folder.glob("checkpoints/*")]
    before = [path.read_bytes() for path in files]
    assert cause in torchlin(f"train --ckpt_path={folder} {flag}", status=1).err
    assert [path.read_bytes() for path in files] == before


def test_a_monitored_score_is_maximised(torchlin):
    line = "train --config ridge.yaml --trainer.max_epochs=12"
    assert torchlin(line, "--early_stopping.monitor=r2/val").summary["metrics"] == torchlin(line).summary["metrics"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("absolute.yaml --model.quantile=0.9", "Ignored model.quantile, which needs model.loss=quantile."),
        ("lasso.yaml --model.alpha=1e6", "Try a lower model.alpha"),
        ("sgd.yaml --model.max_iter=3", "it reached model.max_iter"),
        ("ridge.yaml --trainer.max_steps=3", "it reached trainer.max_steps"),
        ("logistic.yaml --data.source=diabetes", "A quantity needs a regression loss."),
    ],
)
def test_the_output_explains_a_surprise(torchlin, flags, words):
    assert words in torchlin(f"train --config {flags}").out


def test_labels_keep_their_leading_zeros(torchlin, houses):
    houses.assign(city=np.where(houses.city == "Oslo", "007", "010")).to_csv("houses.csv", index=False)
    run = torchlin("train --config logistic.yaml --data.source=houses.csv --data.target=city")
    assert run.summary["classes"] == ["007", "010"]


def test_a_disk_that_fills_under_the_logger_is_named(torchlin, monkeypatch):
    def write(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(TensorBoard, "log_metrics", write)
    assert "version_0: No space left on device. Make room" in torchlin("train --config ridge.yaml", status=1).err


def test_effects_are_per_unweighted_standard_deviation(houses):
    frame = houses.assign(weight=np.where(houses.area > 150, 50.0, 1.0))
    data = TableDataModule(frame, "price", weight="weight", val_fraction=0, test_fraction=0)
    data.setup()
    model = fit(LinearRegressor(), data.rows_of("train"))
    assert feature_deviations(model, data)[0] == pytest.approx(houses.area.std(ddof=0))
