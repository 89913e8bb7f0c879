"""The results of several runs, of which only those that can be compared are set side by side."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlin.cli.output import say, show_table
from torchlin.cli.summary import Model
from torchlin.data.split_module import SplitDataModule
from torchlin.models.fitting import loss_argument
from torchlin.wording import joined, number

SEEDS = ("seed_everything", "data.seed")
SHOWN = ("loss", "rmse", "mae", "r2", "accuracy", "f1", "auroc", "mean_average_precision", "micro_f1", "macro_f1")
OF_POSITIVE_CLASS = {"precision", "recall", "f1", "average_precision"}


@dataclass(frozen=True)
class Outcome:
    """What is kept of a run. One that has failed has only `varied` and `error`."""

    varied: dict[str, str]
    error: str = ""
    folder: Path | None = None
    converged: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    """By tag, such as "r2/val"."""
    rows: str = ""
    """Equal for runs that are measured on the same rows, with the same target."""
    definitions: dict[str, Any] = field(default_factory=dict)
    """For each metric that depends on the loss, what defines it. Huber's δ, for one, may differ from seed to seed."""
    positive: int = 1
    headline: str = ""

    @classmethod
    def of(
        cls, varied: dict[str, str], folder: Path, summary: dict[str, Any], model: Model, data: SplitDataModule
    ) -> "Outcome":
        metrics = {f"{name}/{split}": v for split, found in summary["metrics"].items() for name, v in found.items()}
        state, headline = model.fitted_state, model.target_kind.headline
        held_out = [split for split in ("val", "test") if summary["metrics"][split]] or ["train"]
        parts = {split: data.rows_of(split) for split in held_out}
        scored = [part for split, rows in parts.items() for part in (data.rows.get(split), rows.target, rows.weight)]
        rows = repr([headline, held_out, model.arguments.get("ignore_index"), _digest(scored)])
        loss = summary["loss"], loss_argument(model)
        definitions = {
            "loss": (loss, state.class_weights, model.arguments.get("label_smoothing")),
            "deviance": loss,
            "deviance_explained": (loss, _digest(part.offset for part in parts.values())),
        }
        return cls(varied, "", folder, summary["converged"], metrics, rows, definitions, state.positive, headline)


def _digest(arrays: Iterable[np.ndarray | None]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"none" if array is None else array.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Group:
    """Combinations of settings that were measured on the same rows, seed by seed. Each is the list of its runs."""

    combinations: list[list[Outcome]]

    @property
    def unlike(self) -> list[str]:
        """The metrics that mean one thing for one run, and another for another."""
        pairs = [pair for runs in self.combinations for pair in zip(self.combinations[0], runs, strict=True)]
        names = {name for a, b in pairs for name in a.definitions if a.definitions[name] != b.definitions[name]}
        if len({run.positive for _, run in pairs}) > 1:
            names |= OF_POSITIVE_CLASS
        return sorted(names & {tag.partition("/")[0] for _, run in pairs for tag in run.metrics})

    def rows(self) -> list[dict[str, Any]]:
        """For each combination, the mean and the standard deviation of each metric that all its runs have."""
        rows, unlike = [], self.unlike
        for runs in self.combinations:
            row = _settings(runs[0]) | {"runs": len(runs), "converged": sum(run.converged for run in runs)}
            for tag, values in pd.DataFrame([run.metrics for run in runs]).dropna(axis="columns").items():
                if str(tag).partition("/")[0] not in unlike:
                    row |= {f"{tag}_mean": values.mean(), f"{tag}_std": values.std()}
            rows.append(row)
        return rows


def groups_of(outcomes: Sequence[Outcome]) -> list[Group]:
    """A combination that has lost a seed is set apart too, since a mean over other seeds is a mean over other rows."""
    combinations, groups = defaultdict(list), defaultdict(list)
    for run in outcomes:
        if not run.error:
            combinations[tuple(_settings(run).values())].append(run)
    for runs in combinations.values():
        groups[tuple(run.rows for run in runs)].append(runs)
    return [Group(members) for members in groups.values()]


def _settings(run: Outcome) -> dict[str, Any]:
    return {key: value for key, value in run.varied.items() if key not in SEEDS}


def combination_table(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """The rows of comparison.csv. A combination with no finished run has only its settings."""
    rows = [{"group": k} | row for k, group in enumerate(groups_of(outcomes), 1) for row in group.rows()]
    for settings in map(_settings, outcomes):
        if not any(settings.items() <= row.items() for row in rows):
            rows.append(settings | {"runs": 0})
    return rows


def run_table(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    return [
        run.varied | ({"error": run.error} if run.error else {"folder": str(run.folder), "error": ""} | run.metrics)
        for run in outcomes
    ]


def show_comparison(outcomes: Sequence[Outcome]) -> None:
    groups = groups_of(outcomes)
    for position, group in enumerate(groups, 1):
        say()
        if len(groups) > 1:
            say(f"Group {position}", "bold")
        _show_group(group)
    if any(len(runs) > 1 for group in groups for runs in group.combinations):
        say("Each cell is the mean ± the standard deviation over the seeds.")
    if len(groups) > 1:
        say("The groups differ in their held-out rows, their target or their finished seeds. Compare only within one.")


def _show_group(group: Group) -> None:
    """The usual metrics of the first split that has rows, and then the main one of the test rows."""
    rows, first = group.rows(), group.combinations[0][0]
    split = next(split for split in ("val", "test", "train") if f"loss/{split}" in first.metrics)
    wanted = dict.fromkeys([*(f"{name}/{split}" for name in SHOWN), f"{first.headline}/test"])
    tags, keys = [tag for tag in wanted if any(f"{tag}_mean" in row for row in rows)], list(_settings(first))
    cells = [
        [*(row[key] for key in keys), f"{row['converged']} of {row['runs']}", *(_cell(row, tag) for tag in tags)]
        for row in rows
    ]
    show_table([*keys, "converged", *(tag.replace("_", " ") for tag in tags)], cells)
    if split == "train":
        say("No rows were held out, so these metrics favour the model that overfits. Set data.val_fraction.")
    if group.unlike:
        say(f"Left out {joined(group.unlike)}, which these runs define in different ways.")


def _cell(row: dict[str, Any], tag: str) -> str:
    if f"{tag}_mean" not in row:
        return "-"
    return number(row[f"{tag}_mean"]) + (f" ± {number(row[f'{tag}_std'], 2)}" if row["runs"] > 1 else "")
