import re

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.metadata import parse_experiment_plugin_data, parse_session_start_info_plugin_data

from torchlin.callbacks import EpochProgress, TensorBoard
from torchlin.callbacks.tensorboard import RESULTS


def test_training_and_validation_loss_share_a_chart(fit, tmp_path):
    logger = TensorBoard(tmp_path)
    fit([2, 1], logger=logger)
    events = EventAccumulator(logger.log_dir).Reload()
    (stored,) = events.Tensors("custom_scalars__config__")
    chart = Layout.FromString(stored.tensor_proto.string_val[0]).category[0].chart[0]
    drawn = {tag for tag in events.Tags()["scalars"] for pattern in chart.multiline.tag if re.match(pattern, tag)}
    assert drawn == {"loss/train", "loss/val"}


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
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    fit([3, 2, 1], EpochProgress(), enable_progress_bar=True)
    output = capsys.readouterr().out
    assert "/3" in output
    assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l")
