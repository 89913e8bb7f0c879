"""Whether a run can go on from a checkpoint, and in which folder."""

import math
from pathlib import Path

from torchlin.callbacks.checkpoints import LAST
from torchlin.cli.config import Config
from torchlin.cli.run_folder import run_folder_of
from torchlin.cli.summary import Model
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.models.scoring import scored
from torchlin.training.copies import builtin_class
from torchlin.training.overrides import STEP, overridden
from torchlin.wording import listing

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
    if type(saved) is not type(model) and {type(saved), type(model)} != {builtin_class(saved), builtin_class(model)}:
        raise InputError(
            f"The checkpoint was trained as a {type(saved).__name__}, not a {type(model).__name__}. {ADVICE}"
        )
    for name in dict.fromkeys(["loss", *model.arguments]):
        before, now = saved.arguments.get(name), model.arguments[name]
        if name not in MAY_CHANGE and before != now:
            raise InputError(f'The checkpoint was trained with model.{name} "{before}", not "{now}". {ADVICE}')
    if difference := _difference(saved, data):
        raise InputError(f"The checkpoint was trained on other columns or rows: {difference}. {ADVICE}")


def _difference(saved: Model, data: SplitDataModule) -> str:
    before, now = saved.feature_names or [], data.feature_names or []
    old, width = saved.preparation, data.splits["train"].features.shape[1]
    if old is not None and old.target_names != data.target_names:
        return f"its target was {listing(old.target_names)}, not {listing(data.target_names)}"
    if gone := sorted(set(before) - set(now)):
        return f"it had {listing(gone, 5)}"
    if added := sorted(set(now) - set(before)):
        return f"it did not have {listing(added, 5)}"
    if before != now or saved.linear.in_features != width:
        return "its features had another order or number"
    if old is not None and data.preparation is not None:
        for mine, theirs in zip(old.columns, data.preparation.columns, strict=True):
            if mine != theirs:
                return f'the median or the levels of "{getattr(mine, "name", "its columns")}" differ'
    return "" if _has_the_same_objective(saved, data) else "its weights give another objective on these rows"


def _has_the_same_objective(saved: Model, data: SplitDataModule) -> bool:
    """Another target, split or seed changes J at the stored weights. Not every report has a J to compare."""
    if saved.fitted_state.report is None or math.isnan(saved.report_.objective) or overridden(saved, STEP):
        return True
    loss = saved.target_kind.measure(saved, scored(saved, data.rows_of("train")))["loss"]
    return math.isclose(loss + saved.penalty_value().item(), saved.report_.objective, rel_tol=1e-6, abs_tol=1e-12)
