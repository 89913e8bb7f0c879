"""`torchlin summary`: the table of `model.summary()`, for a checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchlin.cli.output import say, shell_path
from torchlin.cli.trained import model_parser, open_model
from torchlin.errors import InputError

SHOWN_AFTER_TRAINING = 40
AS_OPTIONS = {
    "reference={}": "--reference",
    'penalty="none"': "--model.penalty=none",
    'solver="auto"': "--model.solver=auto",
}


def run(arguments: Sequence[str]) -> int:
    parser = model_parser(
        "summary", "Prints a trained model's coefficients, with standard errors where they are valid."
    )
    parser.add_argument(
        "--robust",
        nargs="?",
        const="true",
        default="false",
        choices=["true", "false", "cluster"],
        help='sandwich errors; with "cluster", by the groups of data.groups',
    )
    parser.add_argument("--level", type=float, default=0.95, help="the coverage of the intervals (default: 0.95)")
    parser.add_argument(
        "--reference",
        nargs="*",
        action="extend",
        metavar="COLUMN=LEVEL",
        help="compare each category's levels with this one, or with its first",
    )
    options = parser.parse_args(arguments)

    model, _ = open_model(options)
    robust = options.robust if options.robust == "cluster" else options.robust == "true"
    reference = None if options.reference is None else dict(_pair(model, text) for text in options.reference)
    _show(model.summary(robust=robust, level=options.level, reference=reference))
    return 0


def show_standard_errors(model: Any, folder: Path) -> None:
    """For `torchlin train`. Without reference levels, a category would have no errors."""
    from torchlin.models.levels import level_positions

    if "classical" not in (model.fitted_state.inference or ()):
        return
    has_levels = bool(level_positions(model))
    say(f"Table:    torchlin summary {shell_path(folder)}{' --reference' * has_levels}")
    summary = model.summary(reference={}) if has_levels else model.summary()
    if len(summary.table) <= SHOWN_AFTER_TRAINING:
        say()
        _show(summary)


def _pair(model: Any, text: str) -> tuple[str, str]:
    """A column's name and its level may both hold "=", as the level ">=50" does."""
    from torchlin.models.levels import categories

    if "=" not in text:
        raise InputError(f'--reference takes COLUMN=LEVEL, such as race=white, not "{text}".')
    name = max((name for name in categories(model) if text.startswith(f"{name}=")), key=len, default=text.split("=")[0])
    return name, text[len(name) + 1 :]


def _show(summary: Any) -> None:
    text = summary.to_string()
    for keyword, option in AS_OPTIONS.items():
        text = text.replace(keyword, option)
    say(text)
