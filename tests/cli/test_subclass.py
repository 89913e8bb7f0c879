"""`model.class_path` names a subclass, and every command keeps it."""

import sys
from pathlib import Path

import pytest

from torchlin import load

MODULE = """
from torchlin import Ridge

class Pulled(Ridge):
    def __init__(self, strength=0.0, **options):
        super().__init__(**options)
        self.strength = strength

    def training_step(self, batch, batch_idx=0):
        return super().training_step(batch, batch_idx) + self.strength * self.penalised_weights().square().sum()
"""
CONFIG = """
model: {class_path: their_models.Pulled, init_args: {strength: 1.0}, alpha: 0}
data: {source: houses.csv, target: price}
trainer: {max_epochs: 6}
"""


@pytest.fixture(autouse=True)
def their_models(torchlin, houses, monkeypatch):
    Path("their_models.py").write_text(MODULE)
    Path("pulled.yaml").write_text(CONFIG)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("their_models", None)


def test_the_added_term_trains_and_the_checkpoint_keeps_the_class(torchlin):
    result = torchlin("train --config pulled.yaml")
    summary, model = result.summary, load(result.folder / "checkpoints/last.ckpt")
    # The term doubles the curvature of a standardised column, so it halves the true slope of 3,000.
    assert model.coef_[model.feature_names.index("area")] == pytest.approx(1500, rel=0.1)
    assert (summary["class"], summary["gap"], summary["converged"]) == ("Pulled", None, False)
    assert (type(model).__name__, model.strength) == ("Pulled", 1.0)
    assert "training_step" in result.out + result.err


def test_a_named_solver_says_that_it_cannot_see_the_term(torchlin):
    result = torchlin("train --config pulled.yaml --model.solver=closed_form")
    assert result.summary["coefficients"]["area"] == pytest.approx(3000, rel=0.05)
    assert "training_step" in result.err


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--model.class_path=their_models.Missing", "cannot be imported"),
        ("--model.class_path=torch.nn.Linear", "must be a subclass"),
        ("--model.init_args={strenth: 1}", "strenth"),
    ],
)
def test_a_class_that_cannot_be_built_is_explained(torchlin, flag, cause):
    assert cause in torchlin("train --config pulled.yaml", flag, status=1).err
