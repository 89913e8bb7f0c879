import pickle
import re
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.metadata import parse_experiment_plugin_data, parse_session_start_info_plugin_data
from torch.utils.data import DataLoader, TensorDataset

from torchlin import Ridge
from torchlin.callbacks import EpochProgress, TensorBoard
from torchlin.callbacks.tensorboard import RESULTS
from torchlin.data import TableDataModule


def test_training_and_validation_loss_share_a_chart(fit, tmp_path):
    logger = TensorBoard(tmp_path)
    fit([2, 1], logger=logger)
    events = EventAccumulator(logger.log_dir).Reload()
    (stored,) = events.Tensors("custom_scalars__config__")
    chart = Layout.FromString(stored.tensor_proto.string_val[0]).category[0].chart[0]
    drawn = {tag for tag in events.Tags()["scalars"] for pattern in chart.multiline.tag if re.match(pattern, tag)}
    assert drawn == {"loss/train", "loss/val"}


def test_each_split_has_a_sub_run_with_its_curve_under_one_tag(fit, tmp_path):
    logger = TensorBoard(tmp_path)
    fit([5, 3], logger=logger)
    for split, losses in {"train": [1, 0.5], "val": [5, 3]}.items():
        events = EventAccumulator(f"{logger.log_dir}/{split}").Reload()
        assert [point.value for point in events.Scalars("Learning curves/mean loss")] == losses


def test_a_logger_in_use_can_be_sent_to_another_process(tmp_path):
    logger = TensorBoard(tmp_path)
    logger.log_metrics({"loss/val": 1.0}, 0)
    assert pickle.loads(pickle.dumps(logger)).log_dir == logger.log_dir
    logger.finalize("success")


@pytest.mark.parametrize("case", ["table", "own batch size", "loader"])
def test_hyperparameters_have_the_seed_the_batch_size_and_the_source(tmp_path, monkeypatch, case):
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    table = TableDataModule("diabetes", batch_size=50, seed=3)
    loader = DataLoader(TensorDataset(torch.eye(4), torch.arange(4.0)), 2)
    options, data, expected = {
        "table": ({}, table, (3, 50, "diabetes")),
        "own batch size": ({"solver": "sgd", "solver_options": {"batch_size": 8}}, table, (3, 8, "diabetes")),
        "loader": ({}, loader, (7, 2, None)),
    }[case]
    logger, quiet = TensorBoard(tmp_path), {"enable_progress_bar": False, "enable_checkpointing": False}
    Trainer(accelerator="cpu", max_epochs=1, logger=logger, **quiet).fit(Ridge(alpha=1, **options), data)
    logger.log_results({"score": 1})
    record = EventAccumulator(logger.log_dir).Reload().PluginTagToContent("hparams")["_hparams_/session_start_info"]
    logged = {
        name: it.string_value or it.number_value
        for name, it in parse_session_start_info_plugin_data(record).hparams.items()
    }
    assert (logged["seed"], logged["batch_size"], logged.get("source")) == expected
    assert "seed" not in yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())


def test_hyperparameters_appear_with_the_results_and_no_placeholder(fit, tmp_path):
    logger = TensorBoard(tmp_path)
    logger.log_results(fit([2, 1], logger=logger).callback_metrics)
    events = EventAccumulator(logger.log_dir).Reload()
    records = events.PluginTagToContent("hparams")
    metrics = parse_experiment_plugin_data(records["_hparams_/experiment"]).metric_infos
    assert {metric.name.tag for metric in metrics} == {f"final/{name}" for name in ("loss/train", *RESULTS)}
    assert "exact" in parse_session_start_info_plugin_data(records["_hparams_/session_start_info"]).hparams
    assert events.Scalars("final/loss/val")[0].value == 1


def test_piped_progress_is_a_few_plain_lines_with_each_epoch_s_own_values(fit, capsys):
    fit(list(range(101, 113)), EpochProgress(), enable_progress_bar=True)
    header, *lines = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["epoch", "loss/train", "loss/val"]
    assert lines == [[str(epoch), f"{1 / epoch:.6g}", str(100 + epoch)] for epoch in (1, 2, 5, 10, 12)]


def test_a_terminal_gets_a_bar_and_its_cursor_back(fit, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    fit([3, 2, 1], EpochProgress(), enable_progress_bar=True)
    output = capsys.readouterr().out
    assert "/3" in output
    assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l")
