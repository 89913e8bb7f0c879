"""Reads what format 1 has stored: the classes that its pickles name, and the runs that its checkpoints resume."""

import sys
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

from torchlin.lightning_internals import count_manual_steps_as_automatic
from torchlin.metrics import Ranking
from torchlin.models import incremental, layer
from torchlin.models.state import FittedState
from torchlin.objective import losses
from torchlin.problem.certificate import Report
from torchlin.rows import Communicator
from torchlin.rows.communicator import ProcessGroup
from torchlin.rows.spill import SpillBuffer
from torchlin.training.base import Model
from torchlin.training.copies import builtin_class

MOVED: dict[str, dict[str, Any]] = {
    "models.facts": {"Facts": SimpleNamespace},
    "models.evaluation": {"Evaluation": SimpleNamespace},
    "models.metrics": {"Ranking": Ranking},
    "models.pieces": {"Pieces": incremental.StoredRows, "Summarised": incremental.IncrementalStatistics},
    "objective.certificate": {"Report": Report},
    "objective.losses.kinked": vars(losses),
    "rows.pile": {"Pile": SpillBuffer},
    "rows.team": {"Team": Communicator, "Processes": ProcessGroup},
}
RENAMED = {"pace": "step_multiplier", "promised": "predicted_decrease", "owed": "total", "paid": "applied"}
RENAMED |= {"l1_slope": "penalty_slope", "time": "rate_sum", "pull": "correlation", "stiffness": "lipschitz"}

# A pickle names its model's class first, and importing that imports this module.
for path, names in MOVED.items():
    sys.modules[f"torchlin.{path}"] = module = ModuleType(f"torchlin.{path}")
    vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def upgrade_pickle(model: Model) -> None:
    attributes = model.__dict__
    if "fitted_state" in attributes:
        return
    learnt, arguments = vars(attributes.pop("facts")), attributes.pop("arguments")
    for name in ("_run", "_labels", "_evaluation", "_ended"):
        attributes.pop(name, None)
    model.target_kind = builtin_class(model)(**arguments).target_kind
    ignore_no_label(model)
    model.fitted_state = FittedState(loss_parameters=learnt.pop("delta"), **learnt)
    model.automatic_optimization = True
    if model.has_layer:
        layer.set_state(model, model.fitted_state)
    if model._pieces is not None:
        model._pieces.buffers = model._pieces.__dict__.pop("piles")


def ignore_no_label(model: Model) -> None:
    """In format 1, −100 is a class like any other."""
    if getattr(model.target_kind, "ignore_index", None) == "auto":
        model.target_kind = replace(model.target_kind, ignore_index=None)
        model.hparams["ignore_index"] = None


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    stored = checkpoint["torchlin"]
    if stored["format"] > 1:
        return
    stored["training"] = training = _renamed(stored["course"])
    if stored["settings"]["solver"] != "autograd" and "loops" in checkpoint:
        count_manual_steps_as_automatic(checkpoint)
    elif training is not None:
        training |= training.pop("method")
        if training["optimizer"] == "PreconditionedSGD" and checkpoint.get("optimizer_states"):
            progress = {name: training.pop(name) for name in ("steps", "step_multiplier", "penalty_slope", "moves")}
            epoch = {
                "gradient_sum" if key == "correlation" else key: value
                for key, value in (training["epoch"] or {}).items()
            }
            (optimizer,) = checkpoint["optimizer_states"]
            optimizer["progress"], optimizer["param_groups"][0]["lr"] = progress | epoch, 1.0


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {RENAMED.get(key, key): _renamed(entry) for key, entry in value.items()}
    return list(map(_renamed, value)) if isinstance(value, list) else value
