import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    result = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_pyproject_lists_every_package_and_the_configs():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("torchlin/**/*.py")}
    assert set(listed) == found | {"torchlin.configs"}


def test_the_wheel_trains_from_a_shipped_config_in_another_folder(tmp_path):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    # A copy, because setuptools leaves a build folder behind, and packs whatever it finds in an old one.
    for folder in ("torchlin", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = (source / "dist").iterdir()
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    shutil.rmtree(source)

    elsewhere.mkdir()
    installed = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import torchlin; print(torchlin.__file__)", **installed).stdout.startswith(
        str(site)
    )
    assert {path.name for path in site.glob("torchlin/configs/*")} == {
        path.name for path in ROOT.glob("configs/*.yaml")
    }
    assert run(sys.executable, site / "bin/torchlin", "train", "--config", "ridge.yaml", **installed).stderr == ""
    assert (elsewhere / "lightning_logs/ridge/version_0/summary.json").is_file()


def test_a_fit_needs_no_folder_for_its_compiled_loops(tmp_path):
    """As in a read-only install. A file stands where each cache would go, which stops root too."""
    shutil.copytree(ROOT / "torchlin", tmp_path / "torchlin", ignore=shutil.ignore_patterns("__pycache__"))
    for path in tmp_path.glob("torchlin/**/__init__.py"):
        (path.parent / "__pycache__").touch()
    (tmp_path / "file").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "file"))
    code = "import torchlin; print(torchlin.LogisticRegression().fit([[0], [1], [2]], [0, 1, 0]).report_.converged)"
    assert run(sys.executable, "-c", code, cwd=tmp_path, env=os.environ | nowhere).stdout == "True\n"
    assert not list(tmp_path.rglob("*.nbi"))
