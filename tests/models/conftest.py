import pytest
from lightning.pytorch import Trainer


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
