import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from torchlin.cli.run_folder import create_run_folder

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("command", [[], ["predict"]])
def test_help_does_not_wait_for_torch(command):
    result = python("-X", "importtime", "-m", "torchlin", *command, "--help")
    assert "predict" in result.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_the_help_of_train_lists_every_section(torchlin, capsys):
    with pytest.raises(SystemExit, match="0"):
        torchlin("train --help")
    text = capsys.readouterr().out
    flags = ["--model.delta", "--model.class_weight", "--data.target", "--early_stopping", "--trainer.max_epochs"]
    assert [flag for flag in flags if flag not in text] == []


def test_the_scripts_train_quietly_and_draw_the_run(tmp_path):
    result = python(ROOT / "scripts/train.py", "--config", "ridge.yaml", "--trainer.max_epochs=3", cwd=tmp_path)
    assert result.stderr == ""
    python(ROOT / "scripts/plot_curves.py", "lightning_logs/ridge/version_0", "curves.png", cwd=tmp_path)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_runs_started_at_once_get_different_folders(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda _: create_run_folder(tmp_path, "ridge"), range(32)))
    assert {folder.name for folder in folders} == {f"version_{number}" for number in range(32)}
