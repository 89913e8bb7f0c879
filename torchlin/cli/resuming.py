"""Whether a run can go on from a checkpoint, and in which folder."""

import math
from pathlib import Path

from torchlin.callbacks.checkpoints import LAST
from torchlin.cli.config import Config
from torchlin.cli.run_folder import run_folder_of
from torchlin.cli.summary import Model, target_of
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError

MAY_CHANGE = ("tol", "max_iter", "lr", "solver_options")
"""The arguments that leave J as it is. With another J, the earlier epochs could not be compared with the later."""
ADVICE = "Resume it with its own config, or leave out --ckpt_path."


def folder_to_continue(config: Config, root: Path) -> Path | None:
    """A run resumed from its last epoch goes on in its own folder, unless it is sent to another root."""
    folder = run_folder_of(config.checkpoint) if config.checkpoint and config.checkpoint.name == LAST else None
    if folder and config.trainer_options.get("default_root_dir"):
        return folder if folder.resolve().is_relative_to(root.resolve()) else None
    return folder


def check_resumable(saved: Model, model: Model, data: SplitDataModule) -> None:
    for name in dict.fromkeys(["loss", *model.arguments]):
        before, now = saved.arguments.get(name), model.arguments[name]
        if name not in MAY_CHANGE and before != now:
            raise InputError(f'The checkpoint was trained with model.{name} "{before}", not "{now}". {ADVICE}')
    if saved.preparation != data.preparation or not _has_the_same_objective(saved, data):
        raise InputError(f"The checkpoint was trained on other columns or rows. {ADVICE}")


def _has_the_same_objective(saved: Model, data: SplitDataModule) -> bool:
    """Another target, split or seed changes J at the stored weights. One saved in mid-epoch has no J to compare."""
    if saved.facts.report is None or math.isnan(saved.report_.objective):
        return True
    rows = data.splits["train"]
    loss = saved.evaluate(rows.features, target_of(rows, data), rows.weight)["loss"]
    return math.isclose(loss + saved.penalty_value().item(), saved.report_.objective, rel_tol=1e-6, abs_tol=1e-12)
