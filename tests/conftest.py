import os
from pathlib import Path

import pytest
from lightning.pytorch import Trainer


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with published answers. They are not part of the repository."""
    folder = Path(os.environ.get("TORCHLIN_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public reference data is missing: set TORCHLIN_REFERENCE_DATA to its folder")
    return folder


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Keeps rows that go to disk out of the user's own cache."""
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("TORCHLIN_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def trainer(tmp_path):
    """Builds a quiet Trainer."""

    def build(**options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        defaults = {
            "accelerator": "cpu",
            "max_epochs": 100,
            "enable_checkpointing": False,
            "default_root_dir": tmp_path,
        }
        return Trainer(**quiet | defaults | options)

    return build
