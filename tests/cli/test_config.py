from pathlib import Path

import pytest

from torchlin import LinearClassifier
from torchlin.cli.building import build_model
from torchlin.cli.config import read_config


def settings(line):
    return read_config(line.split(), "torchlin train").settings


def test_flags_win_wherever_they_stand():
    for line in ("--model.alpha 3 --config ridge.yaml", "--config=ridge.yaml --model.alpha=3"):
        assert settings(line)["model"]["alpha"] == 3


def test_a_bare_name_is_found_in_the_working_folder_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert settings("--config ridge")["data"]["source"] == "diabetes"
    Path("ridge.yaml").write_text("data: {source: wine}")
    assert settings("--config ridge.yaml")["data"]["source"] == "wine"


def test_numbers_are_read_as_people_write_them(tmp_path):
    (tmp_path / "my.yaml").write_text("model: {alpha: 1e-3, solver: sgd}\ndata: {source: a.csv, target: 2024}")
    read = settings(f"--config {tmp_path}/my.yaml --model.solver_options.t0=5 --model.solver_options.t1=5e1")
    assert read["model"] == {"alpha": 0.001, "solver": "sgd", "solver_options": {"t0": 5, "t1": 50}}


def test_the_loss_decides_the_kind_of_model():
    model = build_model(settings("--config ridge.yaml --model.loss=hinge --model.class_weight=balanced"))
    assert isinstance(model, LinearClassifier)
    assert model.hparams.class_weight == "balanced"


def test_a_flag_that_changes_the_solver_drops_only_what_the_file_set_for_the_old_one(tmp_path):
    (tmp_path / "my.yaml").write_text("model: {solver: autograd, lr: 1, alpha: 2}\noptimizer: Adam")
    line = f"--config {tmp_path}/my.yaml --data.source=wine"
    changed = settings(f"{line} --model.solver sgd --model.solver_options.batch_size=4")
    assert changed["model"] == {"solver": "sgd", "alpha": 2, "solver_options": {"batch_size": 4}}
    assert "optimizer" not in changed
    assert settings(f"{line} --model.solver=autograd") == settings(line)


def test_early_stopping_can_be_turned_off():
    assert read_config(["--config=ridge.yaml", "--early_stopping=null"], "train").early_stopping is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model.alhpa=1", ['"model.alhpa" is not a setting', '"model.alpha"']),
        ("--model.alph=1", ['"model.alph" is not a setting']),
        ("--max_epochs=1", ['"trainer.max_epochs"']),
        ("--early_stopping.patince=1", ['"early_stopping.patince" is not a setting']),
        ("--model.loss=squared", ['"squared"', '"mse"']),
        ("--model.alpha=-1", ["alpha", "-1"]),
        ("--model.alpha=.nan", ["alpha", "nan"]),
        ("--model.class_weight=balanced", ["model.class_weight", '"mse"']),
        ("--trainer.max_epochs=ten", ["trainer.max_epochs cannot be ten", "whole number"]),
        ("--trainer.max_epochs=0", ["trainer.max_epochs"]),
        ("--trainer.accelerator=abacus", ["trainer", "abacus"]),
        ("--trainer.devices=2 --model.solver=sgd", ["one row after another", "autograd"]),
        ("--trainer.devices=2 --trainer.strategy=ddp_spawn", ["Remove trainer.strategy"]),
        ("--trainer.default_root_dir=houses.csv", ["houses.csv", "default_root_dir"]),
        ("--optimizer=Adom", ["optimizer", "Adom"]),
        ("--model.solver=auto --optimizer=Adam", ["optimizer", "model.solver=autograd"]),
        ("--model.alpha=cv --model.cv_split=grouped", ["data.groups"]),
        ("--model.in_features=3", ["3", "10 features"]),
        ("--loss_file=absent.py", ['"absent.py"']),
        ("--loss_file=houses.csv", ["houses.csv", ".py"]),
        ("--lr_scheduler=StepLR", ["lr_scheduler needs", "step_size"]),
        ("--early_stopping.patience=-1", ["patience", "-1"]),
        ("--early_stopping.monitor=val_loss", ['"val_loss"', "loss/val"]),
        ("--seed_everything=-1", ["seed_everything"]),
        ("--config=rigde.yaml", ['"rigde.yaml"', "ridge.yaml"]),
        ("--ckpt_path=last.ckpt", ["no checkpoint last.ckpt"]),
        ("--ckpt_path=houses.csv", ["houses.csv", "checkpoint"]),
        ("--data.source=huoses.csv", ['"huoses.csv"', '"houses.csv"']),
        ("--data.source=houses.csv --data.target=prize", ['"prize"', '"price"']),
        ("--data.source=houses.csv --data.target=city", ["Regression needs numbers"]),
        ("--data.source=same.csv --data.target=y --model.loss=logistic", ["class"]),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(torchlin, houses, flags, words):
    Path("same.csv").write_text("x,y\n" + "".join(f"{x},yes\n" for x in range(20)))
    (message,) = torchlin(f"train --config ridge.yaml {flags}", status=1).err.splitlines()
    assert [word for word in words if word not in message] == []
    assert list(Path().rglob("version_*")) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"data: {source: iris, targte: x}", 'Did you mean "data.target"?'),
        (b"data: {source: iris}\nmodle: {loss: mse}", 'Did you mean "model.loss"?'),
        (b"data: {source: iris, target: no}", "put them in quotes"),
        (b"model: {loss: mse}", "data.source is not set"),
        (b"data: {source: iris", "line 1"),
        (b"", "empty"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_a_bad_config_file_gets_one_message(torchlin, text, words):
    Path("my.yaml").write_bytes(text)
    (message,) = torchlin("train --config my.yaml", status=1).err.splitlines()
    assert words in message


@pytest.mark.parametrize("config", ["ridge.yaml", "gd.yaml"])
def test_a_run_that_diverges_fails_and_names_the_learning_rate(torchlin, config):
    (message,) = torchlin(f"train --config {config} --model.lr=1000", status=1).err.splitlines()
    assert "lr" in message
